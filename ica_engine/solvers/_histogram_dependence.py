"""The histogram fitness function of Li et al. (2013), for any two signals and 2 × 2 matrices."""

import math

from ..backends.arrays import (
    Array,
    asarray_like,
    get_namespace,
    get_widest_float,
    to_common_namespace,
)
from ..backends.settings import configure_backend, jit_if_jax
from ..backends.tensors import accept_tensors
from ..reductions.histogram.dispatch import compute_dependence
from ..reductions.histogram.reference import prepare_pairs


@accept_tensors
def histogram_dependence(Z: Array, candidates: Array) -> Array:
    """Measure the dependence of the two outputs `Z @ candidate.T`, from 0 (independent) to 2.

    It is the sum of `|joint - product of marginals|` over their joint histogram. Each output's
    bins start at its minimum, and their width is its range over `1.87 (n_samples - 1) ** 0.4`.
    Sampling noise keeps the sum well above zero, so compare only values for the same samples.

    Parameters
    ----------
    Z : array of shape (n_samples, 2)
        It need not be whitened.
    candidates : array of shape (..., 2, 2)
        A population of unmixing matrices. One that is not finite scores NaN.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import solvers
    >>> Z = np.random.default_rng(0).laplace(size=(40_000, 2))
    >>> solvers.histogram_dependence(Z, [[[1, 0], [0, 1]], [[1, 1], [1, -1]]]).round(2)
    array([0.17, 0.38])
    """
    Z, candidates = to_common_namespace(Z, candidates)
    if Z.ndim != 2 or Z.shape[0] < 2 or Z.shape[1] != 2 or candidates.shape[-2:] != (2, 2):
        raise ValueError(
            f"The shape of Z must be (n_samples, 2) with n_samples >= 2, got {Z.shape}, "
            f"and that of candidates must be (..., 2, 2), got {candidates.shape}."
        )
    with configure_backend(Z, 2, math.prod(candidates.shape[:-2])):
        return _score_candidates(Z, candidates)


@jit_if_jax()
def _score_candidates(Z: Array, candidates: Array) -> Array:
    xp, dtype = get_namespace(Z), get_widest_float(Z)
    # Binning is in float32. A Gram-Schmidt step first keeps its rounding from hiding a weak source.
    x, x_scale = _center_and_scale(asarray_like(Z[:, 0], Z, dtype))
    y, y_scale = _center_and_scale(asarray_like(Z[:, 1], Z, dtype))
    power = xp.sum(x * x)
    slope = xp.sum(x * y) / xp.where(power > 0, power, 1.0)
    residual, residual_scale = _center_and_scale(y - slope * x)
    unmixing = xp.reshape(asarray_like(candidates, Z, dtype), (1, -1, 2, 2))
    y_weight = unmixing[..., 1] * y_scale
    x_weight = unmixing[..., 0] * x_scale + y_weight * slope
    unmixing = _scale_by_max_abs(xp.stack([x_weight, y_weight * residual_scale], axis=3))[0]

    is_finite = xp.all(xp.isfinite(unmixing), axis=(2, 3))  # a NaN in Z propagates to it too
    signals = xp.where(xp.isfinite(residual_scale), xp.stack([x, residual]), 0.0)
    unmixing = xp.astype(xp.where(is_finite[..., None, None], unmixing, 0.0), xp.float32)
    scores = compute_dependence(prepare_pairs(signals[None, ...]), unmixing)
    scores = xp.where(is_finite, scores, xp.nan)
    output_dtype = xp.float32 if Z.dtype == xp.float32 else dtype
    return xp.reshape(xp.astype(scores, output_dtype), candidates.shape[:-2])


def _center_and_scale(signal: Array) -> tuple[Array, Array]:
    return _scale_by_max_abs(signal - get_namespace(signal).mean(signal))


def _scale_by_max_abs(x: Array) -> tuple[Array, Array]:
    """`x` divided by its largest magnitude along the last axis, and that magnitude."""
    xp = get_namespace(x)
    max_abs = xp.max(xp.abs(x), axis=-1, keepdims=True)
    return x / xp.where(max_abs > 0, max_abs, 1.0), max_abs
