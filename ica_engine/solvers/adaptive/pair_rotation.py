"""Givens rotation of dependent pairs of outputs to the angle of minimum entropy.

A density that is fitted to a mixture makes that mixture a local optimum. This happens after
outliers, and to sources that FastICA's contrast cannot detect, such as some skewed ones.
"""

import math
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_device, get_namespace, may_have_true
from ...backends.elementwise import row_dot
from ...backends.indexing import apply_to_selected
from ...backends.loop import while_loop
from ...reductions import score_table
from ...reductions.histogram.outputs import compute_bin_fractions
from ...reductions.moments.dispatch import Samples
from .._pair_screening import match_pairs, threshold_dependence

_ANGLES = np.arange(8) * math.pi / 16
_BANDWIDTH = 0.15  # in units of the output's scale
_CRITICAL_VALUE = 2.25 * score_table.N_FEATURES**2
_BUDGET, _FAILURE_COST = 12, 4  # a step costs 1 if it rotates a pair, and otherwise _FAILURE_COST
_MIN_GAIN = 10  # in log likelihood, over all the samples


class _RotationState(NamedTuple):
    rows: Array  # (n_restarts, n, n + 1), as from `augment_with_location`
    dependence: Array  # (n_restarts, n, n), zero for pairs tested since their last rotation
    budget: Array  # (n_restarts,)
    is_rotated: Array  # (n_restarts, n)


def rotate_dependent_pairs(
    samples: Samples, unmixing: Array, location_scale: Array
) -> tuple[Array, Array, Array]:
    """The rotated `unmixing` and `location_scale`, and a mask of the rows that changed."""
    xp = get_namespace(unmixing)
    indices = xp.arange(unmixing.shape[1], device=get_device(unmixing))

    def should_continue(state: _RotationState) -> Array:
        return (state.budget > 0) & xp.any(state.dependence > 0, axis=(1, 2))

    def step(state: _RotationState, samples: Samples) -> _RotationState:
        whitened = samples.whitened
        partner = match_pairs(state.dependence, state.budget > 0, indices)
        rows, is_changed = _scan_angles(whitened, state.rows, partner, xp.sign(partner - indices))
        is_rotated, dependence = xp.any(is_changed, axis=1), state.dependence
        if may_have_true(is_rotated):
            is_stale = is_changed[..., None] | is_changed[:, None, :]
            dependence = xp.where(
                is_stale, _compute_dependence(whitened, rows, indices), dependence
            )
        dependence = xp.where(partner[..., None] == indices, 0.0, dependence)
        budget = state.budget - xp.where(is_rotated, 1, _FAILURE_COST + 0 * state.budget)
        return _RotationState(rows, dependence, budget, state.is_rotated | is_changed)

    rows = augment_with_location(unmixing, location_scale)
    budget = xp.full(rows.shape[0], _BUDGET, device=get_device(rows))
    is_rotated = xp.zeros_like(rows[..., 0], dtype=xp.bool)
    dependence = _compute_dependence(samples.whitened, rows, indices)
    initial = _RotationState(rows, dependence, budget, is_rotated)
    final = while_loop(step, initial, should_continue, operands=[samples])
    return final.rows[..., :-1], _get_location_scale(final.rows), final.is_rotated


def augment_with_location(unmixing: Array, location_scale: Array) -> Array:
    """Unit-scale rows (..., n + 1) that end in their location, so that it rotates with them."""
    rows = get_namespace(unmixing).concat((unmixing, location_scale[..., :1]), axis=-1)
    return rows / location_scale[..., 1:]


def estimate_entropies(whitened: Array, rows: Array) -> Array:
    """Each output's entropy plus a constant, for `rows` as from `augment_with_location`."""
    xp = get_namespace(rows)
    flat = xp.reshape(rows, (-1, rows.shape[-1]))
    histogram = compute_bin_fractions(whitened, flat[:, :-1], _get_location_scale(flat))
    density = histogram @ asarray_like(_build_kde_kernel(), rows, rows.dtype)
    return xp.reshape(-row_dot(histogram, xp.log(density + 1e-30)), rows.shape[:-1])


def _compute_dependence(whitened: Array, rows: Array, indices: Array) -> Array:
    covariance = score_table.compute_feature_covariance(whitened, rows[..., :-1], rows[..., -1:])
    indices, n_samples = asarray_like(indices, covariance), whitened.shape[1]
    dependence = threshold_dependence(covariance, indices, n_samples, 0.02, _CRITICAL_VALUE)
    return asarray_like(dependence, rows)


def _scan_angles(whitened: Array, rows: Array, partner: Array, sign: Array) -> tuple[Array, Array]:
    """`rows` with each pair at its minimum entropy over `_ANGLES`, and a mask of changed rows."""
    xp = get_namespace(rows)
    sign = xp.astype(sign, rows.dtype)  # of each row's angle: opposite within a pair
    partner_rows = xp.take_along_axis(rows, partner[..., None], axis=1)
    angles = sign[..., None, None] * asarray_like(_ANGLES[:, None], rows, rows.dtype)
    trials = xp.cos(angles) * rows[..., None, :] + xp.sin(angles) * partner_rows[..., None, :]
    entropy = apply_to_selected(partial(estimate_entropies, whitened), trials, sign != 0)
    entropy = entropy + xp.take_along_axis(entropy, partner[..., None], axis=1)
    is_significant = entropy < entropy[..., :1] - _MIN_GAIN / whitened.shape[1]
    best = xp.argmin(xp.where(is_significant, entropy, entropy[..., :1]), axis=-1)
    return xp.take_along_axis(trials, best[..., None, None], axis=2)[..., 0, :], best > 0


def _get_location_scale(rows: Array) -> Array:
    xp, location = get_namespace(rows), rows[..., -1:]
    return xp.concat((location, xp.ones_like(location)), axis=-1)


@cache
def _build_kde_kernel() -> np.ndarray:
    """The (N_BINS, N_BINS) matrix from a histogram to a Gaussian kernel density estimate.

    The bandwidth does not shrink with the central bins. Otherwise a point mass there, as in the
    sum of two binary sources, would have a lower entropy than the sources themselves.
    """
    centers, widths = score_table.BIN_CENTERS, score_table.BIN_WIDTHS
    bandwidth = np.maximum(_BANDWIDTH, 2 * widths)[:, None]
    distances = np.minimum(abs(centers - centers[:, None]) / bandwidth, 8)
    kernel: np.ndarray = np.exp(-(distances**2) / 2) / bandwidth
    return kernel
