"""Reductions over the rows of `X`, `(n_samples, n_channels)`, in a host `mask` (None for all)."""

import numpy as np

from ..backends.arrays import Array, asarray_like, get_namespace, get_widest_float, to_host
from ..backends.elementwise import add_row, apply_inplace, can_fold, fold_rows, row_dot, sum_columns
from ..backends.settings import jit_if_jax
from ..backends.utils import prefers_static_shapes
from ..chunking.streams import ArrayTuple, Stream
from ..chunking.tiles import compute_gram, sum_tiles

MAX_FETCHED_ROWS = 1024


@jit_if_jax()
def sum_column_squares(X: Array) -> Array:
    if not can_fold(X):
        return row_dot(X.mT, X.mT)
    folded, rest = (np.einsum("ij,ij->j", part, part) for part in fold_rows(X, 64))
    return folded.reshape(-1, len(rest)).sum(axis=0) + rest


def _shift_tile(tile: Array, shift: Array, mask: Array | None = None) -> Array:
    """`tile + shift`, with zeros in the rows outside `mask`, even if they are not finite."""
    shifted = add_row(tile, shift)
    return shifted if mask is None else get_namespace(tile).where(mask, shifted, 0.0)


def _to_columns(X: Array, *arrays: np.ndarray | None) -> list[Array]:
    return [asarray_like(array[:, None], X) for array in arrays if array is not None]


def compute_mean_and_scale(X: Array, mask: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """Each column's mean, and a scale that is zero only if the column is constant.

    No value is squared, so nothing overflows. Both are finite only if all the values are.
    """
    count, row = (X.shape[0], 0) if mask is None else (np.count_nonzero(mask), int(mask.argmax()))
    first, total, abs_total = map(to_host, _sum_offsets(X, mask, row))
    return first + total / count, abs_total / count


@jit_if_jax()
def _sum_offsets(X: Array, mask: Array | None, row: int) -> ArrayTuple:
    """`X[row]`, and the column sums of `X - X[row]` and of its absolute value."""
    xp = get_namespace(X)
    first = xp.astype(X[row, :], get_widest_float(X))

    def reduce_tile(tile: Array, *tile_mask: Array) -> ArrayTuple:
        offsets = _shift_tile(tile, -first, *tile_mask)
        return sum_columns(offsets), sum_columns(apply_inplace(xp.abs, offsets))

    return first, *sum_tiles(reduce_tile, (X, *_to_columns(X, mask)), 0, 2 * X.shape[1])


def compute_column_moments(X: Array) -> ArrayTuple:
    """Each column's mean, standard deviation and kurtosis over all rows, without overflow."""
    xp, count, (first, total, abs_total) = get_namespace(X), X.shape[0], _sum_offsets(X, None, 0)
    mean, deviation = first + total / count, abs_total / count

    def reduce_tile(tile: Array) -> ArrayTuple:
        squares = add_row(tile, -mean)
        squares /= deviation
        squares *= squares
        return sum_columns(squares), sum_column_squares(squares)

    sum2, sum4 = sum_tiles(reduce_tile, (X,), 0, 2 * X.shape[1])
    scale = xp.where(deviation == 0, deviation, deviation * xp.sqrt(sum2 / count))
    return mean, scale, count * sum4 / (sum2 * sum2)


@jit_if_jax()
def sum_target_products(
    X: Array, mask: Array | None, mean: Array, scale: Array | None, target: Array
) -> ArrayTuple:
    """The column sums of `z * target[:, None]` and of `z * z`, for `z = (X - mean) / scale`."""
    shift = asarray_like(-mean, X)

    def reduce_tile(tile: Array, target_tile: Array, *tile_mask: Array) -> ArrayTuple:
        centered = _shift_tile(tile, shift, *tile_mask)
        centered = centered if scale is None else centered / asarray_like(scale, X)
        return target_tile[:, 0] @ centered, sum_column_squares(centered)

    return sum_tiles(reduce_tile, (X, *_to_columns(X, target, mask)), 0, 2 * X.shape[1])


def compute_class_moments(
    X: Array, mask: np.ndarray, center: np.ndarray, transform: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of `transform @ (x - center)` over the rows in `mask`."""
    total, products = map(to_host, _sum_class_moments(X, mask, -center, transform))
    mean = total / (count := np.count_nonzero(mask))
    return mean, products / count - mean[:, None] * mean


@jit_if_jax()
def _sum_class_moments(X: Array, mask: Array, shift: Array, transform: Array | None) -> ArrayTuple:
    shift = asarray_like(shift, X)
    transform = None if transform is None else asarray_like(transform, X)

    def reduce_tile(tile: Array, tile_mask: Array) -> ArrayTuple:
        if prefers_static_shapes(tile):
            y = _shift_tile(tile, shift, tile_mask).mT
        else:
            y = add_row(tile.compress(tile_mask[:, 0], axis=0), shift).mT
        y = y if transform is None else transform @ y
        return sum_columns(y.mT), compute_gram(y)

    return sum_tiles(reduce_tile, (X, *_to_columns(X, mask)), 0, 2 * X.shape[1])


def fetch_rows(X: Array, rows: np.ndarray) -> np.ndarray:
    """Copy the rows at up to `MAX_FETCHED_ROWS` ascending indices to the host."""
    if isinstance(X, Stream):
        return to_host(X.check(X.source[rows]))
    if not prefers_static_shapes(X):
        return np.asarray(X[rows])
    # The indices are padded to a fixed length, so that the gather compiles only once.
    return to_host(_take_rows(X, np.resize(rows, MAX_FETCHED_ROWS)))[: len(rows)]


@jit_if_jax()
def _take_rows(X: Array, rows: Array) -> Array:
    return get_namespace(X).take(X, asarray_like(rows, X), axis=0)
