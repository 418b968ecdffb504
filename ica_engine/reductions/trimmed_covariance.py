"""Reductions of `(n_channels, n_samples)` samples that lie inside a Mahalanobis ellipsoid."""

from typing import NamedTuple

from ..backends.arrays import Array, get_namespace
from ..backends.host_state import offload_to_samples, upload_tree
from ..chunking.tiles import ArrayTuple, compute_gram, map_tiles, sum_tiles


class Ellipsoid(NamedTuple):
    center: Array  # (n_channels, 1)
    whitening: Array  # (n_channels, n_channels)

    def whiten_tile(self, tile: Array) -> tuple[Array, Array]:
        """The whitened tile with its outliers set to zero, and the inlier mask as floats."""
        xp, dtype = get_namespace(tile), tile.dtype
        whitened = xp.astype(self.whitening, dtype) @ (tile - xp.astype(self.center, dtype))
        # Six standard deviations for a few channels; with many, the distance varies less.
        is_inlier = xp.astype(xp.sum(whitened * whitened, axis=0) < 30 + 3 * tile.shape[0], dtype)
        whitened *= is_inlier
        return whitened, is_inlier


def compute_inlier_moments(samples: Array, ellipsoid: Ellipsoid) -> ArrayTuple:
    """The `(n_channels, 1)` mean and the covariance of the whitened inliers."""
    total, products, n_inliers = _sum_inlier_moments(samples, ellipsoid)
    n_inliers = get_namespace(total).maximum(n_inliers, 1.0)
    mean = total / n_inliers
    return mean, products / n_inliers - mean * mean.mT


@offload_to_samples
def _sum_inlier_moments(samples: Array, ellipsoid: Ellipsoid) -> ArrayTuple:
    xp = get_namespace(samples)

    def reduce_tile(tile: Array) -> ArrayTuple:
        whitened, is_inlier = ellipsoid.whiten_tile(tile)
        return xp.sum(whitened, axis=1, keepdims=True), compute_gram(whitened), xp.sum(is_inlier)

    return sum_tiles(reduce_tile, (samples,), 1, 3 * samples.shape[0])


@offload_to_samples
def count_outliers(samples: Array, ellipsoid: Ellipsoid) -> Array:
    xp = get_namespace(samples)

    def reduce_tile(tile: Array) -> ArrayTuple:
        return (xp.sum(1 - ellipsoid.whiten_tile(tile)[1]),)

    return sum_tiles(reduce_tile, (samples,), 1, 3 * samples.shape[0])[0]


def whiten_inliers(samples: Array, ellipsoid: Ellipsoid) -> Array:
    """The whitened `(n_channels, n_samples)` samples, with the outliers set to zero."""
    n, dtype, ellipsoid = samples.shape[0], samples.dtype, upload_tree(ellipsoid, samples)
    return map_tiles(lambda x: ellipsoid.whiten_tile(x)[0], (samples,), 1, 3 * n, (n, -1), dtype)
