"""Whitening, and PCA reduction, from the SVD of the standardized data."""

import math
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...backends.arrays import (
    Array,
    asarray_like,
    get_namespace,
    get_widest_float,
    may_have_true,
    to_host,
)
from ...backends.host_state import upload_tree
from ...backends.linalg import get_identity, host_eigh
from ...backends.loop import cond, vmap
from ...backends.settings import configure_backend, jit_if_jax
from ...backends.tensors import accept_tensors
from ...reductions import covariance as tall
from ...reductions import gram as wide
from .decomposition import (
    ChannelStatistics,
    SingularDecomposition,
    decompose_gram,
    decompose_standardized,
    get_max_rank,
    get_rounding_bound,
    is_wide,
    measure_channels,
    safe_reciprocal,
)

Standardize: TypeAlias = bool | Literal["auto"]

# The scales of channels in one unit can span a wide range, but a change of unit leaves a gap.
_MAX_SCALE_GAP = 50
_MAX_SCALE_RANGE = 1e5


class Whitener(NamedTuple):
    whitening: Array  # (n_components, n_channels)
    dewhitening: Array  # (n_channels, n_components)
    strengths: Array  # (rank,), the relative singular values, including the discarded ones


class Whitened(NamedTuple):
    """The result of `whiten`."""

    white: Array
    """`(X - mean) @ whitening.mT`, of shape `(..., n_samples, n_components)`."""
    whitening: Array
    """Shape `(..., n_components, n_channels)`."""
    dewhitening: Array
    """Shape `(..., n_channels, n_components)`: maps whitened samples back to the channels."""
    mean: Array
    """Shape `(..., n_channels)`."""


@accept_tensors
def whiten(
    X: Array, n_components: int | None = None, *, standardize: Standardize = "auto"
) -> Whitened:
    """Center and whiten data, keeping its leading principal components.

    Parameters
    ----------
    X : array of shape (..., n_samples, n_channels)
        Each leading index is a separate data set.
    n_components : int, optional
        By default, as many as the shape allows. The result's shape cannot depend on the data
        under `jax.jit`, so components beyond the data's rank are returned as zeros.
    standardize : bool or "auto"
        Whether the reduction works on standardized channels, as for the estimators.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import solvers
    >>> X = np.random.default_rng(0).normal(size=(500, 3)) * [1e-9, 1, 1e9]
    >>> Z = solvers.whiten(X).white
    >>> np.allclose(Z.T @ Z / 500, np.eye(3))
    True
    """
    if X.ndim > 2:
        return vmap(lambda data: whiten(data, n_components, standardize=standardize), X)
    with configure_backend(X, min(X.shape)):
        return _whiten_data_set(X, n_components, standardize)


@jit_if_jax("n_components", "standardize")
def _whiten_data_set(X: Array, n_components: int | None, standardize: Standardize) -> Whitened:
    xp, rank, channels = get_namespace(X), get_max_rank(X), upload_tree(measure_channels(X), X)
    dtype = xp.float32 if X.dtype == xp.float32 else get_widest_float(X)
    svd = decompose_standardized(X, channels, n_components)
    n_components = min(n_components or rank, rank)
    whitener = build_whitener(X, channels, svd, rank, n_components, standardize)
    is_nonzero = svd.singular[:n_components] > 0
    whitening = xp.where(is_nonzero[:, None], whitener.whitening, 0.0)
    dewhitening = xp.where(is_nonzero, whitener.dewhitening, 0.0)
    parameters = [xp.astype(array, dtype) for array in (whitening, dewhitening, channels.mean)]
    return Whitened(tall.unmix(X, channels.mean, whitening, dtype), *parameters)


@jit_if_jax("rank", "n_components", "standardize")
def build_whitener(
    X: Array,
    channels: ChannelStatistics,
    svd: SingularDecomposition,
    rank: int,
    n_components: int,
    standardize: Standardize,
) -> Whitener:
    """The matrices to and from the leading principal components of data of the given `rank`."""
    xp, same_unit = get_namespace(svd.axes), has_common_unit(channels.scale)
    svd = SingularDecomposition(svd.singular[:rank], svd.axes[:, :rank])
    keep_units = same_unit if standardize == "auto" else xp.full_like(same_unit, not standardize)
    build = _build_wide_whitener if is_wide(X) else _build_tall_whitener
    whitening, dewhitening, strengths = build(X, channels, svd, n_components, keep_units)
    # scikit-learn's sign convention, so that `w_init` means the same there and on every backend.
    first_nonconstant = xp.argmax(xp.astype(channels.scale > 0, xp.int8), keepdims=True)
    loading = xp.take(dewhitening, first_nonconstant, axis=0)
    signs = xp.copysign(xp.ones_like(loading), loading)
    return Whitener(whitening * signs.mT, dewhitening * signs, strengths)


def build_full_rank_whitener(
    X: Array, channels: ChannelStatistics, n_components: int, standardize: Standardize
) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """The matrices of `build_whitener` from one host `eigh`, and whether they are accurate.

    This fast path applies to most data, and skips two thirds of the linear algebra. `X` may be a
    stack of tall recordings. The result is None if the path applies to none of them.
    """
    mean, scale, _, correlation = channels
    if n_components > get_max_rank(X) or standardize not in ("auto", False):
        return None
    needs_common_unit = n_components < scale.shape[-1] and (standardize or correlation is None)
    if needs_common_unit and not may_have_true(is_applicable := has_common_unit(scale)):
        return None
    max_scale, is_nonconstant = scale.max(axis=-1, keepdims=True), scale > 0
    if correlation is None:
        mean = asarray_like(mean, X)
        weights = asarray_like(is_nonconstant / max_scale, X, get_widest_float(X))
        gram = to_host(wide.compute_sample_gram(X, mean, weights))
    else:
        relative_scale = scale / max_scale
        gram = correlation * relative_scale[..., None, :] * relative_scale[..., None]
    values, vectors = host_eigh(gram, n_components, X)
    largest, least = values.T[0], values.T[-1]
    is_accurate = least > math.sqrt(np.finfo(values.dtype).eps) * largest
    is_accurate &= least > get_rounding_bound(X, channels) ** 2
    if needs_common_unit:
        is_accurate &= is_applicable
    if not may_have_true(is_accurate):
        return None
    singular = np.sqrt(values)[..., None, :]
    if correlation is None:  # from singular vectors over the samples to those over the channels
        projection = asarray_like((vectors / singular).T / math.sqrt(X.shape[0]), X)
        vectors = to_host(wide.compute_loadings(X, mean, weights, projection)).T
    first_nonconstant = np.arange(scale.shape[-1]) == is_nonconstant.argmax(-1)[..., None, None]
    signed_std = np.copysign(singular * max_scale[..., None], first_nonconstant @ vectors)
    vectors = vectors * is_nonconstant[..., None]
    return (vectors / signed_std).mT, vectors * signed_std, is_accurate


def has_common_unit(scale: Array) -> Array:
    """Whether the nonzero channel scales, (..., n_channels), are consistent with one unit."""
    xp = get_namespace(scale)
    ordered = xp.sort(scale)
    lower, upper = ordered[..., :-1], ordered[..., 1:]
    has_gap = (upper > _MAX_SCALE_GAP * lower) | (ordered[..., -1:] > _MAX_SCALE_RANGE * lower)
    return ~xp.any(has_gap & (lower > 0), axis=-1)


def _build_tall_whitener(
    X: Array, channels: ChannelStatistics, svd: SingularDecomposition, n: int, keep_units: Array
) -> Whitener:
    xp, (singular, axes) = get_namespace(svd.axes), svd
    whitening = (axes * safe_reciprocal(singular)).mT * channels.weights
    dewhitening = axes * singular * channels.scale[:, None]

    def rotate_to_unscaled_pca() -> Whitener:
        # This SVD only rotates the whitened space, so the result is white even where the scales
        # differ too much for the SVD to be accurate.
        max_scale = xp.max(channels.scale)
        U, strengths, Vt = xp.linalg.svd(dewhitening / max_scale, full_matrices=False)
        rotation = Vt[:n, :]
        rotated = rotation @ whitening
        if singular.shape[0] < X.shape[1]:  # new data may leave the span: project it orthogonally
            pinv = (U[:, :n] * safe_reciprocal(strengths[:n] * max_scale)).mT
            pinv = xp.where(channels.scale > 0, pinv, 0.0)
            rotated = xp.where(has_common_unit(channels.scale), pinv, rotated)
        return Whitener(rotated, dewhitening @ rotation.mT, strengths)

    standardized = Whitener(whitening[:n, :], dewhitening[:, :n], singular)
    return cond(keep_units, rotate_to_unscaled_pca, standardized)


def _build_wide_whitener(
    X: Array, channels: ChannelStatistics, svd: SingularDecomposition, n: int, keep_units: Array
) -> Whitener:
    xp, (mean, scale, inverse_scale, _) = get_namespace(X), channels
    uniform_weights = xp.astype(scale > 0, scale.dtype) / xp.max(scale)

    def decompose_unscaled() -> SingularDecomposition:
        compute_gram, U = partial(wide.compute_sample_gram, X, mean, uniform_weights), svd.axes
        gram = U.mT @ compute_gram() @ U
        singular, rotation = decompose_gram(gram, lambda P: compute_gram(P @ U.mT), n)
        return SingularDecomposition(singular, U @ rotation)

    strengths, axes = cond(keep_units, decompose_unscaled, svd)
    weights = xp.where(keep_units & has_common_unit(scale), uniform_weights, inverse_scale)
    projection = axes[:, :n].mT / math.sqrt(X.shape[0])
    loadings = wide.compute_loadings(X, mean, weights, projection)
    # The rows are nearly orthogonal, so the normal equations give an accurate pseudo-inverse.
    gram = loadings @ loadings.mT
    inverse_norms = safe_reciprocal(xp.sqrt(xp.linalg.diagonal(gram)))
    scaling = inverse_norms * inverse_norms[:, None]
    cosines = xp.where(scaling > 0, gram * scaling, get_identity(n, scaling))
    whitening = (xp.linalg.inv(cosines) * scaling) @ loadings
    whitening *= weights
    loadings *= safe_reciprocal(weights)
    return Whitener(whitening, loadings.mT, strengths)
