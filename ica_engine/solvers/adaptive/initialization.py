"""Initialization that is robust to outliers.

A few outliers can dominate the whitening, and FastICA then converges to their directions. But they
may also be the only evidence of a sparse source. So if they affect the covariance, FastICA runs
with and without them, and the likelihood selects the result, unless they are spike trains.
"""

import math
from typing import NamedTuple

from ...backends.arrays import Array, get_namespace, may_have_true
from ...backends.elementwise import row_dot
from ...backends.linalg import get_identity
from ...backends.loop import cond, tree_where, vmap, while_loop
from ...chunking.batches import PaddedBatch
from ...reductions.moments.dispatch import Samples, subsample_strided
from ...reductions.moments.reference import compute_abs_covariance
from ...reductions.trimmed_covariance import (
    Ellipsoid,
    compute_inlier_moments,
    count_outliers,
    whiten_inliers,
)
from .._interface import SolverOptions
from .._likelihood import initialize_with_fastica
from .pair_rotation import augment_with_location, estimate_entropies

_GAUSSIAN_SCALE = math.sqrt(2 / math.pi)  # the mean absolute deviation of N(0, 1)
_MAX_TRIMMING_ITER = 8
_CONVERGED_VARIANCE_RATIO = 0.9
_MIN_INLIER_VARIANCE = 0.5  # with less in some direction, FastICA also runs on the inliers
_EMPTY_VARIANCE = 1e-3  # with less in some direction, the inliers hold no source there
_MAX_SPARSE_MAGNITUDE = 0.3  # E[|y|] at unit variance: 0.8 for a Gaussian, 0.7 for Laplace
_MAX_MAGNITUDE_CORRELATION = 0.3  # isotropic outliers give about 2 / pi


class Initialization(NamedTuple):
    unmixing: Array  # (n_restarts, n, n)
    location_scale: Array  # (n_restarts, n, 2), of each output
    n_iter: Array  # (n_restarts,)
    has_point_mass: Array  # (n_restarts, n, 1), as in `Density`


class _TrimmingState(NamedTuple):
    center: Array  # (1, n, 1)
    whitening: Array  # (1, n, n)
    variance_ratio: Array  # (1,), the smallest factor by which the last step scaled a variance
    n_iter: Array  # (1,)


def initialize_standard(unmixing: Array, n_iter: Array) -> Initialization:
    """Assume standard normal outputs. The rows of `unmixing` must have unit norm."""
    xp = get_namespace(unmixing)
    zeros = xp.zeros_like(unmixing[..., :1])
    location_scale = xp.concat((zeros, zeros + _GAUSSIAN_SCALE), axis=-1)
    return Initialization(unmixing, location_scale, n_iter, zeros)


def initialize_robust(samples: Samples, initial: Array, options: SolverOptions) -> Initialization:
    """Run FastICA from `initial`, (n_restarts, n, n), on all samples or only on the inliers."""
    standard = initialize_standard(*initialize_with_fastica(samples.whitened, initial, options))
    if not isinstance(samples.whitened, PaddedBatch):
        return _correct_for_outliers(samples, initial, standard, options)

    def correct_element(whitened: Array, *arrays: Array) -> Initialization:
        initial, *fields = (array[None, ...] for array in arrays)
        result = _correct_for_outliers(Samples(whitened), initial, Initialization(*fields), options)
        return Initialization(*(field[0, ...] for field in result))

    assert samples.whitened.lengths is None  # trimming would count the padding as inliers
    return vmap(correct_element, samples.whitened.reference, initial, *standard)


def _correct_for_outliers(
    samples: Samples, initial: Array, standard: Initialization, options: SolverOptions
) -> Initialization:
    """`standard`, or FastICA's solution on the inliers of one recording if that is more likely."""
    xp, (n_components, n_samples) = get_namespace(initial), samples.whitened.shape
    subsample = subsample_strided(samples, n_samples // max(4096, 200 * n_components) | 1).whitened
    center, whitening = ellipsoid = _trim_outliers(subsample, get_identity(n_components, initial))

    def estimate_location_scale(unmixing: Array) -> Array:
        inlier_unmixing = unmixing @ xp.linalg.inv(whitening)
        scale = _GAUSSIAN_SCALE * xp.sqrt(row_dot(inlier_unmixing, inlier_unmixing))[..., None]
        return xp.concat((unmixing @ center, scale), axis=-1)

    def estimate_loss(unmixing: Array, location_scale: Array) -> Array:
        rows = augment_with_location(unmixing, location_scale)
        entropy = xp.sum(estimate_entropies(subsample, rows), axis=-1)
        return entropy - xp.linalg.slogdet(rows[..., :-1]).logabsdet

    def select_by_likelihood() -> Initialization:
        inliers, no_callback = whiten_inliers(subsample, ellipsoid), SolverOptions(options.criteria)
        rotation, n_iter = initialize_with_fastica(inliers, initial, no_callback)
        unmixing = rotation @ whitening
        location_scale = estimate_location_scale(unmixing)
        robust = Initialization(unmixing, location_scale, n_iter, standard.has_point_mass)
        standard_loss = estimate_loss(standard.unmixing, estimate_location_scale(standard.unmixing))
        is_better = estimate_loss(unmixing, robust.location_scale) < standard_loss
        is_spike_train = _find_spike_trains(samples.whitened, ellipsoid, standard.unmixing)
        flagged = standard._replace(has_point_mass=xp.astype(is_spike_train, unmixing.dtype))
        return tree_where(is_better & ~xp.any(is_spike_train, axis=(1, 2)), robust, flagged)

    has_outliers = xp.max(row_dot(whitening, whitening)) > 1 / _MIN_INLIER_VARIANCE
    return cond(has_outliers, select_by_likelihood, standard)


def _find_spike_trains(whitened: Array, ellipsoid: Ellipsoid, unmixing: Array) -> Array:
    """A mask (n_restarts, n, 1) of the outputs whose outliers are the only evidence of a source.

    The inliers say nothing about those rows, yet give them an almost infinite likelihood.
    Glitches differ: a few take one direction each, and many make the magnitudes correlate.
    """
    xp = get_namespace(unmixing)
    is_empty = xp.linalg.svdvals(ellipsoid.whitening) ** -2 < _EMPTY_VARIANCE
    if not may_have_true(is_empty):
        return xp.zeros_like(unmixing[..., :1], dtype=xp.bool)
    n_empty = xp.sum(xp.astype(is_empty, unmixing.dtype))
    recurs = (n_empty > 0) & (count_outliers(whitened, ellipsoid) > 2 * n_empty)
    covariance = compute_abs_covariance(whitened, unmixing)
    variance = xp.linalg.diagonal(covariance)[..., None]  # 1 - E[|y|]²
    is_sparse = variance > 1 - _MAX_SPARSE_MAGNITUDE**2
    is_correlated = is_sparse & is_sparse.mT & (covariance > _MAX_MAGNITUDE_CORRELATION)
    n_entries = xp.sum(xp.astype(is_correlated, n_empty.dtype), axis=(1, 2), keepdims=True)
    n_sparse = xp.sum(xp.astype(is_sparse, n_empty.dtype), axis=(1, 2), keepdims=True)
    return is_sparse & recurs & (n_entries - n_sparse < xp.maximum(n_sparse, 2.0))


def _trim_outliers(whitened: Array, identity: Array) -> Ellipsoid:
    """The inliers' center (n, 1) and whitening (n, n), by iterative trimming from `identity`."""
    xp, identity = get_namespace(identity), identity[None, ...]

    def step(state: _TrimmingState) -> _TrimmingState:
        center, whitening = state.center[0, ...], state.whitening[0, ...]
        mean, covariance = compute_inlier_moments(whitened, Ellipsoid(center, whitening))
        variances, axes = xp.linalg.eigh(covariance)
        rotated = axes.mT @ whitening
        # Without its spikes, a sparse source may have zero variance.
        variances = xp.maximum(variances, 1e-6 * row_dot(rotated, rotated))
        center = center + xp.linalg.solve(whitening, mean)
        whitening = (axes / xp.sqrt(variances)).mT @ whitening
        ratio = xp.min(variances, keepdims=True)
        return _TrimmingState(center[None, ...], whitening[None, ...], ratio, state.n_iter + 1)

    def should_continue(state: _TrimmingState) -> Array:
        is_shrinking = state.variance_ratio < _CONVERGED_VARIANCE_RATIO
        return is_shrinking & (state.n_iter < _MAX_TRIMMING_ITER)

    zero = 0 * identity[:, 0, 0]
    initial = _TrimmingState(0 * identity[..., :1], identity, zero, zero)
    final = while_loop(step, initial, should_continue)
    return Ellipsoid(final.center[0, ...], final.whitening[0, ...])
