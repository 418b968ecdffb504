"""Reductions of a wide `X`, `(n_samples, n_channels)`, tiled along the channels."""

from functools import partial

from ..backends.arrays import Array, get_device, get_namespace, get_widest_float
from ..chunking.tiles import ArrayTuple, map_tiles, sum_tiles


def _project_tile(transform: Array | None, tile: Array, mean: Array, weights: Array) -> Array:
    centered = get_namespace(tile).asarray(tile, dtype=mean.dtype) - mean
    centered *= weights
    return centered if transform is None else transform @ centered


def compute_mean_and_std(X: Array) -> ArrayTuple:
    """Each channel's mean and standard deviation, rescaled to avoid overflow and underflow."""
    xp, dtype = get_namespace(X), get_widest_float(X)
    weights = xp.full(X.shape[0], 1 / X.shape[0], dtype=dtype, device=get_device(X))

    def transform_tile(tile: Array) -> Array:
        first = xp.asarray(tile[0, :], dtype=dtype)
        offsets = xp.asarray(tile, dtype=dtype) - first
        scale = xp.maximum(xp.max(offsets, axis=0), -xp.min(offsets, axis=0))
        offsets /= xp.where(scale > 0, scale, 1.0)
        mean = weights @ offsets
        offsets *= offsets
        variance = weights @ offsets - mean * mean
        return xp.stack((first + scale * mean, scale * xp.sqrt(variance)))

    statistics = map_tiles(transform_tile, (X,), 1, 2 * X.shape[0], (2, -1), dtype)
    return statistics[0, :], statistics[1, :]


def compute_sample_gram(X: Array, mean: Array, weights: Array, transform: Array = None) -> Array:
    """`Y @ Y.T / n_samples`, for `Y = transform @ ((X - mean) * weights)`."""

    def reduce_tile(*tiles: Array) -> ArrayTuple:
        y = _project_tile(transform, *tiles)
        return (y @ y.mT,)

    (products,) = sum_tiles(reduce_tile, (X, mean[None, :], weights[None, :]), 1, 2 * X.shape[0])
    return products / X.shape[0]


def compute_loadings(X: Array, mean: Array, weights: Array, transform: Array) -> Array:
    """`transform @ ((X - mean) * weights)`, of shape `(n_components, n_channels)`."""
    arrays, shape = (X, mean[None, :], weights[None, :]), (transform.shape[0], -1)
    project_tile = partial(_project_tile, transform)
    return map_tiles(project_tile, arrays, 1, 2 * X.shape[0], shape, mean.dtype)
