"""Symmetric `(n, n)` matrices packed as `n_packed = n (n + 1) / 2` upper-triangle entries.

This halves the cost of a product. Off-diagonal entries are weighted by √2, so that dot products
equal those of the full matrices.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..backends import cuda
from ..backends.arrays import Array, asarray_like, get_namespace
from ..backends.host_state import offload_to_samples
from ..chunking.tiles import ArrayTuple, sum_tiles

_MAX_UNPACKED_VALUES = 2**26  # above this, the products take longer than their launches


class Triangle(NamedTuple):
    """The layout of a packed matrix, on the host."""

    row: np.ndarray  # (n_packed,), as are `column` and `weight`
    column: np.ndarray
    weight: np.ndarray
    position: np.ndarray  # (n, n): the packed index of each entry


@lru_cache(maxsize=8)
def get_triangle(n: int) -> Triangle:
    row, column = np.triu_indices(n)
    position = np.empty((n, n), dtype=np.intp)
    position[row, column] = position[column, row] = np.arange(len(row))
    return Triangle(row, column, np.where(row == column, 1, math.sqrt(2)), position)


def pack_symmetric(matrices: Array) -> Array:
    """Pack the symmetric parts of `(n_matrices, n, n)` into `(n_matrices, n_packed)`."""
    xp, (n_matrices, n, _) = get_namespace(matrices), matrices.shape
    row, column, weight, _ = get_triangle(n)
    flat = xp.reshape(matrices + matrices.mT, (n_matrices, -1))
    upper = xp.take(flat, asarray_like(row * n + column, flat), axis=1)
    return upper * asarray_like(weight / 2, flat, flat.dtype)


def unpack_symmetric(packed: Array, n: int) -> Array:
    xp, (_, _, weight, position) = get_namespace(packed), get_triangle(n)
    entries = packed / asarray_like(weight, packed, packed.dtype)
    return xp.reshape(xp.take(entries, asarray_like(position.ravel(), packed), axis=1), (-1, n, n))


def unpack_batch_last(packed: Array, n: int) -> Array:
    """Unpack to `(n, n, n_matrices)`, the layout that `apply_congruence` takes."""
    xp, (_, _, weight, position) = get_namespace(packed), get_triangle(n)
    entries = packed.mT / asarray_like(weight[:, None], packed, packed.dtype)
    return xp.reshape(xp.take(entries, asarray_like(position.ravel(), packed), axis=0), (n, n, -1))


def apply_congruence(matrices: Array, rows: Array) -> tuple[Array, Array]:
    """`rows @ C @ rows.T` for each C in `(n, n, n_matrices)`, and the diagonals of the results."""
    xp, n = get_namespace(rows), rows.shape[0]
    entries = rows @ xp.reshape(rows @ xp.reshape(matrices, (n, -1)), matrices.shape)
    return entries, xp.reshape(entries, (n * n, -1))[:: n + 1, :]


def multiply_row_pairs(signals: Array) -> Array:
    """The unweighted products of all pairs of rows: `(n, length)` to `(n_packed, length)`."""
    xp, (row, column, _, _) = get_namespace(signals), get_triangle(signals.shape[0])
    products = xp.take(signals, asarray_like(row, signals), axis=0)
    products *= xp.take(signals, asarray_like(column, signals), axis=0)
    return products


def pack_outer_products(rows: Array) -> Array:
    """Each row's w w', packed. Its dot product with a packed matrix C is w' C w."""
    weight = asarray_like(get_triangle(rows.shape[1]).weight, rows, rows.dtype)
    return multiply_row_pairs(rows.mT).mT * weight


def to_diagonal_layout(packed: Array, n: int) -> Array:
    """The operand of `sum_diagonal_terms`. On a GPU, unpacked matrices need half the launches."""
    if cuda.get_gpu(packed) is None or packed.shape[0] * n * n > _MAX_UNPACKED_VALUES:
        return packed
    return unpack_batch_last(packed, n)


@offload_to_samples
def sum_diagonal_terms(
    matrices: Array, rows: Array, compute_terms: Callable[[Array], ArrayTuple]
) -> ArrayTuple:
    """Sums over the matrices C of functions of the diagonal d of `D = rows @ C @ rows.T`.

    With `weight, *values = compute_terms(d)`, they are those of `weight[i] * D[i, j]`, of
    `weight[i] * d[j]` and of each value. Forming D would take several times as long.
    """
    xp, n = get_namespace(rows), rows.shape[0]
    if matrices.ndim == 3:  # unpacked by `to_diagonal_layout`
        projected = xp.reshape(rows @ xp.reshape(matrices, (n, -1)), matrices.shape)
        diagonals = (rows[:, None, :] @ projected)[:, 0, :]
        weight, *values = compute_terms(diagonals)
        return (projected @ weight[..., None])[..., 0] @ rows.mT, weight @ diagonals.mT, *values
    outer = pack_outer_products(rows)

    def reduce_tile(tile: Array) -> ArrayTuple:
        diagonals = outer @ tile.mT
        weight, *values = compute_terms(diagonals)
        return weight @ tile, weight @ diagonals.mT, *values

    weighted, *other_sums = sum_tiles(reduce_tile, (matrices,), 0, 16 * n)
    return (unpack_symmetric(weighted, n) @ rows[..., None])[..., 0] @ rows.mT, *other_sums
