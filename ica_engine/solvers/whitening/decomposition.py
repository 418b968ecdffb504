"""Channel statistics, and the SVD and numerical rank of standardized X, (n_samples, n_channels)."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, get_namespace, get_widest_float, is_floating, may_have_true
from ...backends.host_state import place_state
from ...backends.loop import cond
from ...backends.settings import jit_if_jax
from ...chunking.stacks import slice_rows
from ...reductions import covariance as tall
from ...reductions import gram as wide

_FLOAT32_EPS = 2.0**-23
_AVERAGE_REFERENCE_MARGIN = 8
MIN_AVERAGE_ALIGNMENT = 0.999


class ChannelStatistics(NamedTuple):
    mean: Array  # (n_channels,)
    scale: Array  # (n_channels,), the standard deviation, or zero if it is within rounding error
    weights: Array  # (n_channels,), `1 / scale`, or zero for a constant channel
    correlation: Array | None  # (n_channels, n_channels), or None for wide data: it is too large


class SingularDecomposition(NamedTuple):
    singular: Array  # (max_rank,), descending, and zero where it is only rounding error
    axes: Array  # singular vectors: (n_channels, max_rank), or (n_samples, max_rank) for wide data


def is_wide(X: Array) -> bool:
    return bool(X.shape[-1] > X.shape[-2])


def get_max_rank(X: Array) -> int:
    return int(min(X.shape[-2] - 1, X.shape[-1]))  # centering removes one degree of freedom


def safe_reciprocal(x: Array) -> Array:
    """`1 / x` for a non-negative `x`, and zero where `x` is zero."""
    xp = get_namespace(x)
    return 1 / xp.where(x > 0, x, xp.inf)


@jit_if_jax()
def measure_channels(X: Array) -> ChannelStatistics:
    """One pass over `X`. A channel with a non-finite value gets a non-finite mean.

    Tall `X` may be a stack, and its statistics are where `place_state` puts them.
    """
    if is_wide(X):
        xp, correlation = get_namespace(X), None
        mean, scale = wide.compute_mean_and_std(X)
    else:
        mean, prescale, covariance = _compute_scaled_covariance(X)
        xp = get_namespace(mean)
        scale = prescale * xp.sqrt(xp.abs(xp.linalg.diagonal(covariance)))
    scale = xp.where(scale <= _get_eps(X) * xp.abs(mean), 0.0, scale)
    weights = safe_reciprocal(scale)
    if not is_wide(X):
        rescale = weights * prescale
        correlation = covariance * rescale[..., None, :] * rescale[..., None]
    return ChannelStatistics(mean, scale, weights, correlation)


def decompose_gram(
    gram: Array, compute_gram: Callable[[Array], Array], n_components: int
) -> SingularDecomposition:
    """The singular values and left singular vectors of data `Y`, given `gram = Y Y'`.

    Squaring loses the small singular values. If that affects the first `n_components`, a second
    pass computes `compute_gram(P) = (P Y)(P Y)'`, with a preconditioner `P` that amplifies them.
    """
    xp = get_namespace(gram)
    eps = float(xp.finfo(gram.dtype).eps)
    values, vectors = xp.linalg.eigh(gram)
    values, vectors = xp.maximum(values[::-1], 0.0), vectors[:, ::-1]

    def run_second_pass() -> SingularDecomposition:
        scale = xp.sqrt(xp.maximum(values, eps * values[0]))
        inner = xp.linalg.eigh(compute_gram((vectors * safe_reciprocal(scale)).mT))
        inner_root = inner.eigenvectors * xp.sqrt(xp.maximum(inner.eigenvalues, 0.0))
        axes, singular, _ = xp.linalg.svd((vectors * scale) @ inner_root)
        return SingularDecomposition(singular, axes)

    is_inaccurate = values[n_components - 1] < math.sqrt(eps) * values[0]
    return cond(is_inaccurate, run_second_pass, SingularDecomposition(xp.sqrt(values), vectors))


@jit_if_jax("n_components")
def decompose_standardized(
    X: Array, channels: ChannelStatistics, n_components: int | None
) -> SingularDecomposition:
    """The SVD of standardized `X`, with the singular values within rounding error set to zero.

    Data in float64 has often been stored in float32, so by default the threshold is that of
    float32. With an explicit `n_components`, it is that of the dtype of `X`.
    """
    max_rank, (mean, _, weights, correlation) = get_max_rank(X), channels
    xp = get_namespace(mean)
    n_accurate = max_rank if n_components is None else min(n_components, max_rank)
    if correlation is None:
        compute_gram = partial(wide.compute_sample_gram, X, mean, weights)
        singular, axes = decompose_gram(compute_gram(), compute_gram, n_accurate)
    else:
        singular, axes = decompose_gram(
            correlation, lambda P: tall.compute_covariance(X, mean, P * weights)[1], n_accurate
        )
    singular, axes = singular[:max_rank], axes[:, :max_rank]
    eps = max(_get_eps(X), _FLOAT32_EPS) if n_components is None else _get_eps(X)
    if may_have_true(is_noise := singular <= _estimate_rank_threshold(X, channels, axes, eps)):
        singular = xp.where(is_noise, 0.0, singular)
        order = xp.argsort(-singular, stable=True)
        singular, axes = xp.take(singular, order), xp.take(axes, order, axis=1)
    return SingularDecomposition(singular, axes)


def get_rounding_bound(X: Array, channels: ChannelStatistics) -> Array:
    """An upper bound on `_estimate_rank_threshold` for any axis, from `channels` on the host."""
    eps, (n_samples, n_channels) = _get_eps(X), X.shape[-2:]
    offset = eps * abs(channels.mean * channels.weights).max(axis=-1)
    offset *= 1 + math.sqrt(n_channels / n_samples) if is_wide(X) else 1
    return offset + max(eps, _FLOAT32_EPS) * (_AVERAGE_REFERENCE_MARGIN + 2) * n_channels


@jit_if_jax()
def estimate_float32_threshold(X: Array, channels: ChannelStatistics, axes: Array) -> Array:
    """The singular value that storage in float32, or a coarser dtype of `X`, could give an axis."""
    return _estimate_rank_threshold(X, channels, axes, max(_get_eps(X), _FLOAT32_EPS))


def compute_average_alignment(scale: Array, axes: Array) -> Array:
    """The squared cosine between each standardized axis and the sum of the unscaled channels."""
    xp = get_namespace(scale)
    relative_scale = scale / xp.max(scale)
    return (relative_scale @ axes) ** 2 / xp.sum(relative_scale * relative_scale)


def _get_eps(X: Array) -> float:
    return float(get_namespace(X).finfo(X.dtype if is_floating(X) else get_widest_float(X)).eps)


def _compute_scaled_covariance(X: Array) -> tuple[Array, Array, Array]:
    """The mean, channel scales that prevent overflow and underflow, and the scaled covariance."""
    n_samples, n_channels = X.shape[-2:]
    # Shifting by an approximate mean avoids catastrophic cancellation from a large offset.
    subsample = place_state(slice_rows(X, np.s_[:: max(1, n_samples // 32)]), X, n_channels**2)
    xp = get_namespace(subsample)
    subsample = xp.asarray(subsample, dtype=get_widest_float(subsample))
    shift = xp.sum(subsample, axis=-2) / subsample.shape[-2]
    if math.prod(X.shape[:-1]) > 10_000 and n_channels > 3:
        # Skipping the subtraction saves more than this test costs.
        mean_abs_deviation = xp.mean(xp.abs(subsample - shift[..., None, :]), axis=-2)
        shift = xp.where(xp.abs(shift) < 4 * mean_abs_deviation, 0.0, shift)
    offset, covariance = tall.compute_covariance(X, shift)

    def recompute_scaled() -> tuple[Array, Array, Array]:
        scale = tall.compute_mean_abs_deviation(X, shift)
        offset, covariance = tall.compute_covariance(X, shift, safe_reciprocal(scale))
        return shift + offset * scale, scale, covariance

    max_log_variance = 60.0 if shift.dtype == xp.float32 else 500.0  # 70% of the exponent's range
    is_in_range = xp.max(xp.abs(xp.log(xp.linalg.diagonal(covariance)))) < max_log_variance
    return cond(~is_in_range, recompute_scaled, (shift + offset, xp.ones_like(shift), covariance))


def _estimate_rank_threshold(
    X: Array, channels: ChannelStatistics, axes: Array, storage_eps: float
) -> Array:
    """The singular value that rounding alone could give each axis, with a margin of about 3."""
    xp, eps, (n_samples, n_channels) = get_namespace(axes), _get_eps(X), X.shape
    # The error of the arithmetic that produced X, and of this SVD, grows with `n_channels`.
    arithmetic_error = (eps / 4 + 2 * float(xp.finfo(axes.dtype).eps)) * math.sqrt(n_channels)
    if eps < _FLOAT32_EPS:
        arithmetic_error *= 16  # in float64, a wide margin discards no source
    offset_variance = (eps * channels.mean * channels.weights) ** 2
    if is_wide(X):
        threshold = xp.sqrt(xp.mean(offset_variance)) + arithmetic_error + storage_eps
        return threshold * (1 + math.sqrt(n_channels / n_samples))
    # Re-referencing gives all channels a common-mode error, which accumulates along their sum.
    common_mode = 0.5 * xp.sum(axes, axis=0) ** 2
    # The rounding error of an average reference is proportional to the reference, which may have
    # been far larger than the remaining signal. A source rarely lies along exactly that axis.
    is_average = compute_average_alignment(channels.scale, axes) > MIN_AVERAGE_ALIGNMENT
    gain = xp.where(is_average, common_mode + _AVERAGE_REFERENCE_MARGIN * n_channels, common_mode)
    offset_error = xp.sqrt(offset_variance @ (axes * axes))
    return offset_error + (arithmetic_error + storage_eps * (0.75 + gain))
