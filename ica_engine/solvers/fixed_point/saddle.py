"""The saddle-point test of FastICA (Tichavský, Koldovský and Oja, 2006).

There is a saddle point halfway between two sources, and a plateau between two sparse ones, where
small updates resemble convergence. The test applies a Givens rotation to the pair, and checks
whether its non-Gaussianity increases. Testing every pair would cost more than the fit, so only
outputs with correlated magnitudes are tested.

The iteration ascends the sum of the rows' absolute non-Gaussianity, so the test compares that sum.
The sum of squares would prefer the sum and difference of two overlapping sources to the sources.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...backends.arrays import Array, get_device, get_namespace, may_have_true
from ...backends.elementwise import row_dot
from ...backends.loop import tree_where, while_loop
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples, subsample_strided
from ...reductions.moments.pairs import compute_abs_covariance
from .._pair_screening import SCREENING_SAMPLES, match_pairs, threshold_dependence
from .._precision import PrecisionStage
from ..optimize.jacobi import compute_moment_angle
from .update import FastICAState, compute_update

_MAX_SCREENING_STRIDE = 5
_MIN_RELATIVE_GAIN = 0.025  # with less, sampling noise would rotate pairs that have converged
_SAME_ROW_COSINE = 0.99
_ROTATION_ERROR = 1 - math.sqrt(0.5)  # the `1 - |cos|` of a 45° rotation


class SaddleState(NamedTuple):
    iterate: FastICAState
    partner: Array  # (n_restarts, n), as from `match_pairs`
    dependence: Array  # (n_restarts, n, n)


def escape_saddles(
    initial: FastICAState,
    schedule: Sequence[PrecisionStage],
    contrast: Contrast,
    run_schedule: Callable[[FastICAState, Sequence[PrecisionStage]], FastICAState],
) -> FastICAState:
    """Rotate the stalled pairs of converged restarts and rerun, while that makes progress."""
    xp, samples = get_namespace(initial.unmixing), schedule[0].samples
    stride = min(samples.whitened.shape[1] // SCREENING_SAMPLES, _MAX_SCREENING_STRIDE) | 1
    subsample, tol = subsample_strided(samples, stride), schedule[-1].criteria.tol
    indices = xp.arange(initial.unmixing.shape[1], device=get_device(initial.unmixing))

    def compute_dependence(whitened: Array, unmixing: Array) -> Array:
        covariance, n_samples = compute_abs_covariance(whitened, unmixing), whitened.shape[1]
        return threshold_dependence(covariance, indices, n_samples, ridge=1e-3, critical_value=6)

    def has_pairs(state: SaddleState) -> Array:
        return xp.any(state.partner != indices, axis=1)

    def step(state: SaddleState, subsample: Samples, *schedule: PrecisionStage) -> SaddleState:
        old, sign = state.iterate, xp.sign(state.partner - indices)
        rotated = _rotate_pairs(state, sign, schedule[0].samples, contrast)
        is_rotated = row_dot(rotated, old.unmixing) < _SAME_ROW_COSINE
        needs_rerun = xp.any(is_rotated, axis=1)
        if not may_have_true(needs_rerun):
            return state._replace(partner=xp.broadcast_to(indices, state.partner.shape))
        unmixing = xp.where(is_rotated[..., None], rotated, old.unmixing)
        error = xp.where(needs_rerun, max(_ROTATION_ERROR, tol), old.convergence_error)
        new = run_schedule(old._replace(unmixing=unmixing, convergence_error=error), schedule)
        # A point to which the iteration returns is an attractor, and not a saddle point.
        has_escaped = is_rotated & (xp.abs(row_dot(new.unmixing, old.unmixing)) < _SAME_ROW_COSINE)
        gain = xp.sum(xp.abs(new.nongaussianity) - xp.abs(old.nongaussianity), axis=1)
        is_improved = xp.any(has_escaped, axis=1) & (gain > 0)
        is_converged = new.convergence_error < tol
        is_accepted = needs_rerun & (is_improved | ~is_converged)
        iterate = tree_where(is_accepted, new, old)
        dependence = compute_dependence(subsample.whitened, iterate.unmixing)
        partner = match_pairs(dependence, is_accepted & is_converged, indices)
        return SaddleState(iterate, partner, dependence)

    dependence = compute_dependence(subsample.whitened, initial.unmixing)
    if not may_have_true(dependence):
        return initial
    partner = match_pairs(dependence, initial.convergence_error < tol, indices)
    state = SaddleState(initial, partner, dependence)
    return while_loop(step, state, has_pairs, operands=(subsample, *schedule)).iterate


def _rotate_pairs(state: SaddleState, sign: Array, samples: Samples, contrast: Contrast) -> Array:
    """The unmixing with each pair at its best Givens angle: 0, 45° or that of fourth moments."""
    xp, (iterate, partner, dependence) = get_namespace(sign), state
    unmixing, sign = iterate.unmixing, xp.astype(sign, iterate.unmixing.dtype)

    def score_pairs(nongaussianity: Array) -> Array:
        magnitudes = xp.abs(nongaussianity)
        return magnitudes + xp.take_along_axis(magnitudes, partner, axis=1)

    partner_rows = xp.take_along_axis(unmixing, partner[..., None], axis=1)
    # Sparse sources saturate the contrast, so the required gain falls as the dependence rises.
    min_gain = _MIN_RELATIVE_GAIN * (1 - xp.sqrt(xp.max(dependence, axis=-1))) ** 2
    best, best_score = unmixing, score_pairs(iterate.nongaussianity) * (1 + min_gain)
    moment_angle = compute_moment_angle(samples.whitened, unmixing, partner, sign)
    for angle in (math.pi / 4 * sign, moment_angle):
        trial = xp.cos(angle)[..., None] * unmixing + xp.sin(angle)[..., None] * partner_rows
        score = score_pairs(compute_update(samples, trial, contrast)[1])
        best = xp.where((score > best_score)[..., None], trial, best)
        best_score = xp.maximum(score, best_score)
    return best
