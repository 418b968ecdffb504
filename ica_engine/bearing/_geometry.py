"""Characteristic fault frequencies from the bearing geometry."""

import math
from typing import Any, NamedTuple

from ..validation.parameters import check_parameter, is_real


class FaultFrequencies(NamedTuple):
    """Fault frequencies in Hz, for a rotating inner race and a stationary outer race."""

    inner: float
    """Ball pass frequency of the inner race (BPFI)."""
    outer: float
    """Ball pass frequency of the outer race (BPFO)."""
    ball: float
    """Ball spin frequency (BSF). A ball defect strikes both races, so mostly shows at 2 × BSF."""
    cage: float
    """Fundamental train frequency (FTF): the rotation rate of the cage."""

    @property
    def shaft(self) -> float:
        """The shaft frequency that gives these frequencies."""
        return self.cage * (self.inner + self.outer) / self.outer


def check_positive(name: str, value: Any) -> None:
    check_parameter(name, value, is_real(value) and 0 < value < math.inf, "a positive number")


def fault_frequencies(
    shaft_hz: float,
    n_balls: int,
    ball_diameter: float,
    pitch_diameter: float,
    contact_angle: float = 0,
) -> FaultFrequencies:
    """The characteristic frequencies of a bearing whose balls or rollers do not slip.

    Parameters
    ----------
    shaft_hz : float
        Revolutions per second: rpm / 60.
    n_balls : int
        In one row.
    ball_diameter, pitch_diameter : float
        Of a ball, and of the circle through the ball centers, in the same unit.
    contact_angle : float
        In degrees: 0 for a radial bearing, 90 for a thrust bearing.

    Examples
    --------
    >>> from ica_engine.bearing import fault_frequencies
    >>> [round(hz, 1) for hz in fault_frequencies(52.3, 8, 15, 65)]
    [257.5, 160.9, 107.3, 20.1]
    """
    check_positive("shaft_hz", shaft_hz)
    check_positive("ball_diameter", ball_diameter)
    check_positive("pitch_diameter", pitch_diameter)
    is_valid = is_real(n_balls) and n_balls >= 3 and float(n_balls).is_integer()
    check_parameter("n_balls", n_balls, is_valid, "an integer of at least 3")
    is_valid = is_real(contact_angle) and 0 <= contact_angle <= 90
    check_parameter("contact_angle", contact_angle, is_valid, "from 0 to 90 degrees")
    diameter_ratio = float(ball_diameter / pitch_diameter)
    if diameter_ratio > math.sin(math.pi / n_balls):
        raise ValueError(
            f"{n_balls} balls of ball_diameter={ball_diameter} do not fit on a circle of "
            f"pitch_diameter={pitch_diameter}. Are the two swapped, or in different units?"
        )
    shaft, ratio = float(shaft_hz), diameter_ratio * math.cos(math.radians(contact_angle))
    cage = shaft * (1 - ratio) / 2
    inner, outer = int(n_balls) * (shaft - cage), int(n_balls) * cage
    return FaultFrequencies(inner, outer, shaft * (1 - ratio**2) / (2 * diameter_ratio), cage)
