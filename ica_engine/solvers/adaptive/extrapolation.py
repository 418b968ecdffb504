"""Momentum between the rounds of `ICA`, as in Nesterov's accelerated gradient method.

A density that is fitted to an output penalizes any change to that output. For weakly non-Gaussian
pairs, most of the curvature is due to that, so successive rounds take short steps in one direction.
Each round evaluates the loss under its new densities anyway, so a step between two rounds is free.
"""

from typing import NamedTuple

from ...backends.arrays import Array, get_namespace
from ...backends.linalg import get_identity
from ..optimize.lbfgs import LBFGSState
from .stopping import SHARP_CURVATURE

_MOMENTUM = 0.85
# A pair's 2 × 2 Hessian block has the determinant 0 for Gaussian sources, and about 3 for Laplace
# ones. Above this value rounds converge quickly, so the momentum falls in inverse proportion.
_MAX_WEAK_DETERMINANT = 2.0
_SHARP_GAIN_WEIGHT = 3.0  # each step lets the next density be sharper, and so gain more


class RoundSteps(NamedTuple):
    """Relative steps E, as in `LBFGS`, of shape (n_restarts, n, n)."""

    taken: Array  # by the round's line searches
    proposed: Array  # the next trial, which the round did not evaluate


def compute_relative_step(start: Array, end: Array) -> Array:
    """The E for which `end` is exp(E) `start`, to second order."""
    return get_namespace(start).linalg.solve((end + start).mT / 2, (end - start).mT).mT


def estimate_unmixing_gain(steps: RoundSteps, start: LBFGSState, end: LBFGSState) -> Array:
    """The decrease in loss along both `steps`, without the part due to the rows' scales.

    A sharp density is smoothed at each refit, and rescaling its row regains that loss in every
    round without separating anything. The estimate is the trapezoidal rule on the gradients,
    with a zero gradient after the proposed step, and more weight on sharp densities.
    """
    xp, gradient = get_namespace(end.unmixing), end.evaluation.gradient
    slopes = steps.taken * (start.evaluation.gradient + gradient) + steps.proposed * gradient
    slopes = xp.where(
        end.evaluation.curvature > SHARP_CURVATURE, _SHARP_GAIN_WEIGHT * slopes, slopes
    )
    return -xp.sum(slopes * (1 - get_identity(slopes.shape[-1], slopes)), axis=(1, 2)) / 2


def compute_momentum_step(previous: Array, steps: RoundSteps, curvature: Array) -> Array:
    """A fraction of the round's displacement, which began with the extrapolation `previous`."""
    xp, off_diagonal = get_namespace(curvature), 1 - get_identity(curvature.shape[-1], curvature)
    damping = xp.maximum((curvature * curvature.mT - 1) / _MAX_WEAK_DETERMINANT, 1.0)
    return (previous + steps.taken + steps.proposed) * (_MOMENTUM * off_diagonal / damping)
