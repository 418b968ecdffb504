"""Higher-order cumulants and moments of `(n, n_samples)` whitened samples, by matrix products."""

import numpy as np

from ..backends import native
from ..backends.arrays import Array, asarray_like, get_namespace
from ..backends.elementwise import matmul_transposed, row_dot
from ..backends.host_state import offload_to_samples
from ..backends.linalg import get_identity
from ..backends.settings import jit_if_jax
from ..chunking.tiles import ArrayTuple, compute_gram, split_range, sum_tiles
from ..cpu_kernels.layout import BLOCK_ROWS
from .packed import get_triangle, multiply_row_pairs, pack_outer_products
from .strips import get_workspace

_GROUP_SIZE = 4
_KERNEL_NAME = "cumulants.sum_fourth_moments"
_MAX_KERNEL_CHANNELS = 64  # with more, each thread's sums take tens of megabytes


@jit_if_jax()
def compute_cumulants(whitened: Array) -> Array:
    """The symmetric `(n_packed, n_packed)` matrix cum(z_i, z_j, z_k, z_l) over packed pairs."""
    n, n_samples = whitened.shape
    row, column, weight, _ = get_triangle(n)
    is_fused = n <= _MAX_KERNEL_CHANNELS and native.select_kernels(whitened)
    is_fused = is_fused and native.get_kernel(_KERNEL_NAME, whitened.dtype) is not None
    cumulants = (compute_fused_moments if is_fused else compute_reference_moments)(whitened)
    weights = asarray_like(weight, cumulants, cumulants.dtype)
    trace = asarray_like(row == column, cumulants, cumulants.dtype)
    cumulants *= weights[:, None] / n_samples
    cumulants *= weights
    cumulants -= trace[:, None] * trace
    cumulants -= 2 * get_identity(len(row), cumulants)
    return cumulants


def compute_reference_moments(whitened: Array) -> Array:
    """The sums of z_a z_b z_c z_d over packed pairs, without their weights.

    A moment does not depend on the order of its four channels, so only those with
    a ≤ b ≤ c ≤ d are summed, for a group of b at a time. That is a third of the work of
    multiplying all pairs by all pairs.
    """
    xp, n = get_namespace(whitened), whitened.shape[0]
    position, groups = get_triangle(n).position, split_range(n, _GROUP_SIZE)

    def reduce_tile(z: Array) -> ArrayTuple:
        products = multiply_row_pairs(z)
        return tuple(
            xp.reshape(z[start:stop, None, :] * z[:stop, :], (-1, z.shape[1]))
            @ products[int(position[start, start]) :, :].mT
            for start, stop in groups
        )

    # The footprint is understated, since with short tiles the accumulation would dominate.
    blocks = sum_tiles(reduce_tile, (whitened,), 1, 4 * n)
    sums = xp.concat([xp.reshape(block, (-1,)) for block in blocks])
    starts, offset, n_packed = np.zeros((n, n), dtype=np.intp), 0, n * (n + 1) // 2
    for start, stop in groups:
        skipped = position[start, start]
        block_rows = np.arange((stop - start) * stop).reshape(-1, stop)
        starts[start:stop, :stop] = offset + block_rows * (n_packed - skipped) - skipped
        offset += block_rows.size * (n_packed - skipped)
    lower_pair, upper_pair = _sort_quadruples(n, sums)
    indices = xp.take(asarray_like(starts.ravel(), sums), lower_pair)
    indices += xp.take(asarray_like(position.ravel(), sums), upper_pair)
    return xp.reshape(xp.take(sums, indices), (n_packed, n_packed))


def compute_fused_moments(whitened: Array) -> np.ndarray:
    """`compute_reference_moments` by the Numba kernel, for float32 NumPy samples."""
    n = whitened.shape[0]
    indices, n_sums = _index_kernel_sums(n)

    def reduce_tile(tile: np.ndarray) -> ArrayTuple:
        sums = np.zeros(n_sums)
        if (kernel := native.get_kernel(_KERNEL_NAME, tile.dtype)) is None:  # on a Dask worker
            sums[indices] = compute_reference_moments(tile)
            return (sums,)
        if tile.strides[1] != tile.itemsize or not tile.flags.aligned:
            tile = tile.copy()
        addresses = tile.ctypes.data, get_workspace()[0], sums.ctypes.data
        kernel(*addresses, tile.strides[0] // tile.itemsize, *tile.shape)
        return (sums,)

    return np.asarray(sum_tiles(reduce_tile, (whitened,), 1, 4 * n)[0].take(indices))


def _index_kernel_sums(n: int) -> tuple[np.ndarray, int]:
    """The index of each pair of packed pairs in the kernel's results, and their number."""
    position, n_packed = get_triangle(n).position, n * (n + 1) // 2
    block_sizes = (np.arange(n) // 3 * 3 + 3) * BLOCK_ROWS
    sizes = -(-(n_packed - position.diagonal()) // BLOCK_ROWS) * block_sizes
    block, row = np.divmod(position.ravel() - position.diagonal()[:, None], BLOCK_ROWS)
    starts = (sizes.cumsum() - sizes)[:, None] + block * block_sizes[:, None] + row  # [b, c n + d]
    lower_pair, upper_pair = _sort_quadruples(n, position)
    b = lower_pair // n
    indices = starts.take(b * n**2 + upper_pair) + (lower_pair - b * n) * BLOCK_ROWS
    return indices.reshape(n_packed, n_packed), int(sizes.sum())


@offload_to_samples
@jit_if_jax()
def compute_kurtosis(cumulants: Array, rows: Array) -> Array:
    """The excess kurtosis of the output of each of the `(n_rows, n)` rows."""
    outer = pack_outer_products(rows)
    return row_dot(outer @ cumulants, outer)


@offload_to_samples
def compute_pair_moments(whitened: Array, rows: Array) -> ArrayTuple:
    """The means of u³v and u²v² for all pairs of outputs u, v, each `(n_rows, n_rows)`."""
    unmixing = get_namespace(rows).asarray(rows, dtype=whitened.dtype)

    def reduce_tile(tile: Array) -> ArrayTuple:
        outputs = unmixing @ tile
        powers = outputs * outputs
        m22 = compute_gram(powers)
        powers *= outputs
        return matmul_transposed(powers, outputs), m22

    m31, m22 = sum_tiles(reduce_tile, (whitened,), 1, 2 * whitened.shape[0])
    return m31 / whitened.shape[1], m22 / whitened.shape[1]


def _sort_quadruples(n: int, reference: Array) -> tuple[Array, Array]:
    """b n + a and c n + d, for the channels a ≤ b ≤ c ≤ d of each pair of packed pairs."""
    xp, (row, column, _, _) = get_namespace(reference), get_triangle(n)
    low, high = asarray_like(row, reference, xp.int32), asarray_like(column, reference, xp.int32)
    max_low, min_high = xp.maximum(low[:, None], low), xp.minimum(high[:, None], high)
    lower_pair = xp.minimum(max_low, min_high) * n + xp.minimum(low[:, None], low)
    upper_pair = xp.maximum(max_low, min_high) * n + xp.maximum(high[:, None], high)
    return xp.reshape(lower_pair, (-1,)), xp.reshape(upper_pair, (-1,))


@offload_to_samples
def compute_third_moments(whitened: Array, rows: Array) -> Array:
    """The mean cube of each output of `rows`, `(n_rows, n)`."""
    rows = asarray_like(rows, whitened, whitened.dtype)

    def reduce_tile(tile: Array) -> ArrayTuple:
        y = rows @ tile
        return (row_dot(y * y, y),)

    return sum_tiles(reduce_tile, (whitened,), 1, 2 * rows.shape[0])[0] / whitened.shape[1]
