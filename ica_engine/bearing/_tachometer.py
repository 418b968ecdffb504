"""The shaft angle from a tachometer channel: a pulse train, or a speed in any unit."""

import math
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from ..validation.parameters import check_parameter
from ._envelope import as_channels
from ._resampling import normalize_warp
from ._speed import MAX_SPEED_ERROR

_MIN_PULSES = 8
_MAX_SPEED_RATIO = 1.5  # of the highest speed to the lowest
_MAX_INTERVAL_ERROR = 0.25  # from a whole number of pulse periods
_MAX_IRREGULAR_FRACTION = 0.1


def read_tachometer(
    tachometer: Any, n_samples: int, fs: float, shaft_hz: float
) -> tuple[np.ndarray, float | None]:
    """The time warp, and the mean shaft frequency near `shaft_hz` if the pulses determine it."""
    period = fs / shaft_hz
    data = as_channels(tachometer)
    expected = f"({n_samples},), one value for each sample of X"
    check_parameter(
        "The shape of tachometer", np.shape(tachometer), data.shape == (n_samples, 1), expected
    )
    values = data[:, 0].astype(float)
    if (pulses := _find_pulses(values, period)) is not None:
        times, counts = pulses
        inside = np.clip(indices := np.arange(n_samples), times[0], times[-1])
        spline = PchipInterpolator(times, counts)
        angle = spline(inside) + (indices - inside) * spline(inside, 1)
        pulse_hz = float(angle[-1] - angle[0]) / (n_samples - 1) * fs
        return normalize_warp(angle), _convert_pulse_rate(pulse_hz, shaft_hz)
    speed = ndimage.uniform_filter1d(values * np.sign(values.mean()), round(period))
    if not 0 < speed.max() < _MAX_SPEED_RATIO * speed.min() or values.std() > 0.2 * speed.mean():
        raise ValueError(
            f"tachometer is neither a regular train of at least {_MIN_PULSES} pulses, nor a speed "
            f"that varies by less than a factor of {_MAX_SPEED_RATIO}. Its values range from "
            f"{values.min():.4g} to {values.max():.4g}. Is it the right channel?"
        )
    return normalize_warp(np.cumsum(speed)), None


def _convert_pulse_rate(pulse_hz: float, shaft_hz: float) -> float | None:
    """The shaft frequency, or None if several numbers of pulses per revolution fit `shaft_hz`."""
    low, high = (pulse_hz / (shaft_hz * (1 + sign * MAX_SPEED_ERROR)) for sign in (1, -1))
    if not (counts := range(math.ceil(low), math.floor(high) + 1)):
        raise ValueError(
            f"tachometer has {pulse_hz:.4g} pulses per second, which is not a whole number per "
            f"revolution within {MAX_SPEED_ERROR:.0%} of the given speed of {shaft_hz:.4g} Hz "
            f"({60 * shaft_hz:.0f} rpm). Check the speed and the sampling rate."
        )
    return pulse_hz / counts[0] if len(counts) == 1 else None


def _find_pulses(values: np.ndarray, period: float) -> tuple[np.ndarray, np.ndarray] | None:
    """Times in samples and cumulative counts of about one pulse per revolution, or None."""
    # The extremes of a typical revolution, which a glitch or a dropout does not change
    length = min(round(2.5 * period), len(values))
    blocks = values[: len(values) // length * length].reshape(-1, length)
    low, high = np.median(blocks.min(axis=1)), np.median(blocks.max(axis=1))
    if high == low:
        return None
    scaled = (values - low) / (high - low)
    # A Schmitt trigger: noise on an edge must not count as further pulses.
    decided = np.flatnonzero(abs(scaled - 0.5) > 0.15)
    edges = np.flatnonzero(np.diff((scaled[decided] > 0.5).astype(int)) > 0)
    before, after = decided[edges], decided[edges + 1]
    if len(edges) < _MIN_PULSES:
        return None
    times = before + (after - before) * (0.5 - scaled[before]) / (scaled[after] - scaled[before])
    # Count pulse periods, not pulses, since some are missed and some are spurious.
    intervals = np.diff(times)
    periods = intervals / ndimage.median_filter(intervals, 9, mode="mirror")
    is_regular = abs(periods - 1) < _MAX_INTERVAL_ERROR
    if is_regular.mean() < 1 - _MAX_IRREGULAR_FRACTION:
        return None
    is_kept = np.r_[is_regular, False] | np.r_[False, is_regular]
    times, cumulative = times[is_kept], np.r_[0, periods.cumsum()][is_kept]
    counts = np.r_[0, np.maximum(np.rint(np.diff(cumulative)), 1).cumsum()]
    # One pulse per revolution: the sampling error of closer ones would modulate the signal.
    stride = max(1, round(period / np.median(intervals)))
    return times[::stride], counts[::stride]
