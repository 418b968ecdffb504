"""Covariance and projections of `X`, `(n_samples, n_channels)`, without copying or changing it.

The functions that whitening uses also take a stack of recordings.
"""

import numpy as np

from ..backends.arrays import Array, DType, get_namespace, may_have_true
from ..backends.elementwise import add_row, center_transposed, sum_rows
from ..backends.host_state import offload_to_samples, upload_tree
from ..backends.settings import jit_if_jax
from ..chunking.tiles import ArrayTuple, compute_gram, map_tiles, sum_tiles


def compute_covariance(X: Array, center: Array, transform: Array | None = None) -> ArrayTuple:
    """The mean and covariance of `transform @ (x - center)`. A 1-D `transform` is a diagonal."""
    total, products = _sum_centered(X, center, transform, may_have_true(center))
    mean = total / X.shape[-2]
    return mean, products / X.shape[-2] - mean[..., None] * mean[..., None, :]


@offload_to_samples
def _sum_centered(X: Array, center: Array, transform: Array | None, has_offset: bool) -> ArrayTuple:
    xp, dtype = get_namespace(X), center.dtype

    def reduce_tile(tile: Array) -> ArrayTuple:
        y = center_transposed(tile, center) if has_offset else xp.asarray(tile, dtype=dtype).mT
        if transform is not None:
            y = transform[..., None] * y if transform.ndim == center.ndim else transform @ y
        return sum_rows(y), compute_gram(y)

    return sum_tiles(reduce_tile, (X,), center.ndim - 1, 2 * X.shape[-1])


@offload_to_samples
def compute_mean_abs_deviation(X: Array, center: Array) -> Array:
    """Each channel's mean of `abs(x - center)`: a scale estimate with no squares to overflow."""
    xp, weight = get_namespace(X), 1 / X.shape[-2]

    def reduce_tile(tile: Array) -> ArrayTuple:
        return (xp.sum(xp.abs(center_transposed(tile, center)) * weight, axis=-1),)

    return sum_tiles(reduce_tile, (X,), center.ndim - 1, 2 * X.shape[-1])[0]


@jit_if_jax("dtype")
def apply_whitening(X: Array, mean: Array, whitening: Array, dtype: DType) -> Array:
    """`whitening @ (X - mean).T`, `(n_components, n_samples)`, computed in `whitening.dtype`."""
    xp = get_namespace(X)
    whitening, shift = upload_tree((whitening, whitening @ mean[..., None]), X)

    def transform_tile(tile: Array, out: Array = None) -> Array:
        # Subtracting the mean afterwards adds no more error than storing x in this dtype.
        tile = xp.asarray(tile, dtype=whitening.dtype).mT
        whitened = whitening @ tile if out is None else np.matmul(whitening, tile, out)
        whitened -= shift
        return whitened

    shape, takes_out = (*whitening.shape[:-1], -1), whitening.dtype == dtype
    return map_tiles(transform_tile, (X,), mean.ndim - 1, 2 * X.shape[-1], shape, dtype, takes_out)


@jit_if_jax("dtype")
def unmix(X: Array, mean: Array, components: Array, dtype: DType) -> Array:
    """`(X - mean) @ components.T`."""
    if mean.dtype == get_namespace(X).float32:  # center first: a large mean would cancel digits
        return _apply_affine(X, components, dtype, before=-mean)
    return _apply_affine(X, components, dtype, after=-(components @ mean))


@jit_if_jax("dtype")
def mix(S: Array, mean: Array, mixing: Array, dtype: DType) -> Array:
    """`S @ mixing.T + mean`."""
    return _apply_affine(S, mixing, dtype, after=mean)


def _apply_affine(
    X: Array, matrix: Array, dtype: DType, before: Array = None, after: Array = None
) -> Array:
    """`(X + before) @ matrix.T + after`, computed in the dtype of `matrix`."""
    xp, shape, takes_out = get_namespace(X), (-1, matrix.shape[0]), matrix.dtype == dtype

    def transform_tile(tile: Array, out: Array = None) -> Array:
        tile = xp.asarray(tile, dtype=matrix.dtype) if before is None else add_row(tile, before)
        product = tile @ matrix.mT if out is None else np.matmul(tile, matrix.mT, out)
        return product if after is None else add_row(product, after, overwrite=True)

    return map_tiles(transform_tile, (X,), 0, sum(matrix.shape), shape, dtype, takes_out)


@jit_if_jax("dtype")
def remove_components(
    X: Array, mean: Array, components: Array, mixing: Array, dtype: DType
) -> Array:
    """`X - (X - mean) @ components.T @ mixing.T`."""
    xp = get_namespace(X)

    def transform_tile(tile: Array) -> Array:
        removed = (add_row(tile, -mean) @ components.mT) @ mixing.mT
        return xp.asarray(tile, dtype=mean.dtype) - removed

    return map_tiles(transform_tile, (X,), 0, 2 * X.shape[1], (-1, X.shape[1]), dtype)
