"""Tiled execution along a long axis, so that no temporary grows with the data.

`arrays` are 2-D, or NumPy stacks, and have the same length along `axis`. `footprint` is the
number of 4-byte temporary values that `function` needs per index along that axis.
"""

from collections import deque
from collections.abc import Callable
from importlib import import_module
from itertools import pairwise
from typing import TypeAlias

import numpy as np

from ..backends import blas, cuda, threads
from ..backends.arrays import (
    Array,
    DType,
    get_device,
    get_namespace,
    get_reference_array,
    get_widest_float,
    is_jax,
    is_numpy,
)
from ..backends.elementwise import matmul_transposed, prefers_vecdot
from ..backends.sharding import count_devices
from ..backends.utils import ceil_div
from .batches import PaddedBatch
from .streams import ArrayTuple as ArrayTuple
from .streams import Stream, slice_axis, sum_partials

Span: TypeAlias = tuple[int, int]

_STRIP_LENGTH = 256
_MAX_SMALL_KERNEL_COST = 10**6
_MAX_SMALL_KERNEL_ROWS = 60
_MAX_UNTILED_VALUES = 2**16
_CPU_TILE_VALUES = 2**19  # smaller tiles fit the cache better, but contend more for the GIL
_SMALL_KERNEL_TILE_VALUES = 2**18  # with small-matrix kernels, the cache matters more
_XLA_TILE_VALUES = 2**20  # XLA parallelizes only large operations
_GPU_TILE_VALUES = 2**24
_MAX_TILE_LENGTH = 2**18  # a float32 sum over many more samples loses accuracy
_MIN_THREADED_COST = 10**7  # multiply-adds, which take several times as long as waking a thread
_MAX_TILES_PER_JOB = 32  # bounds how long Ctrl-C waits for the other threads


def _split_strips(tile: Array, n_rows: int) -> Array:
    """View `(n_channels, length)` as `(n_strips, n_channels, 256)`, for a product with `n_rows`.

    BLAS's small-matrix kernels are up to twice as fast for few channels, and one batched call uses
    them for every strip. Where they do not apply, `tile` is returned unchanged.
    """
    n_channels, length = tile.shape
    cost = n_rows * n_channels  # multiply-adds per sample
    strips_help = cost * _STRIP_LENGTH <= _MAX_SMALL_KERNEL_COST < cost * length
    if strips_help and length % _STRIP_LENGTH == 0 and is_numpy(tile) and blas.has_small_kernels():
        return tile.reshape(n_channels, -1, _STRIP_LENGTH).transpose(1, 0, 2)
    return tile


def compute_gram(y: Array) -> Array:
    """`y @ y.mT`, for `y` of shape `(..., n_rows, n_samples)`."""
    y = get_reference_array(y)
    n_rows = y.shape[-2]
    is_small = is_numpy(y) and n_rows <= _MAX_SMALL_KERNEL_ROWS and blas.has_small_kernels()
    if not is_small or prefers_vecdot(y, y):
        return matmul_transposed(y, y)
    # NumPy dispatches `y @ y.T` to SYRK, which has no small-matrix kernels. Multiplying by a
    # copy, or by half the rows at a time, makes it use GEMM.
    strips = _split_strips(y, n_rows) if y.ndim == 2 else y
    if n_rows < 8:
        products = strips @ strips.copy(order="K").mT
    else:
        halves = strips[..., : n_rows // 2, :], strips[..., n_rows // 2 :, :]
        products = np.concatenate([half @ strips.mT for half in halves], axis=-2)
    return products if strips is y else products.sum(axis=0)


def sum_tiles(
    function: Callable[..., ArrayTuple], arrays: ArrayTuple, axis: int, footprint: int
) -> ArrayTuple:
    """Sum the tuples that `function(*tiles)` returns, in the widest float.

    The order of the additions does not depend on the number of threads.
    """
    data = arrays[0]
    if isinstance(data, Stream):
        return data.sum(lambda *blocks: sum_tiles(function, blocks, axis, footprint), *arrays[1:])
    if isinstance(data, PaddedBatch):
        footprint = max(footprint, data.reference.shape[0] * data.shape[0])
        return data.sum(
            lambda x: sum_tiles(lambda tile: function(PaddedBatch(tile)), (x,), 2, footprint)
        )
    xp, dtype = get_namespace(data), get_widest_float(data)

    def reduce_tile(*tiles: Array) -> ArrayTuple:
        return tuple([xp.asarray(part, dtype=dtype) for part in function(*tiles)])

    if data.shape[axis] * footprint <= _MAX_UNTILED_VALUES:
        return reduce_tile(*arrays)
    if is_jax(data):
        return _sum_on_devices(reduce_tile, arrays, axis, _get_tile_length(data, footprint))

    def reduce_spans(spans: list[Span]) -> ArrayTuple:
        return sum_partials(reduce_tile(*_slice_tiles(arrays, axis, span)) for span in spans)

    jobs = _plan_jobs(data, axis, footprint, for_sums=True)
    return sum_partials(threads.parallel_map(reduce_spans, jobs))


def sum_blocks(function: Callable[[Array], ArrayTuple], samples: Array) -> ArrayTuple:
    """`function(samples)` for a kernel: summed over a stream's blocks, and in 3-D for a batch."""
    return samples.sum(function) if isinstance(samples, Stream | PaddedBatch) else function(samples)


def map_tiles(
    function: Callable[..., Array],
    arrays: ArrayTuple,
    axis: int,
    footprint: int,
    shape: tuple[int, ...],
    dtype: DType,
    takes_out: bool = False,
) -> Array:
    """Concatenate the results of `function(*tiles)` along the axis that is -1 in `shape`.

    With `takes_out`, on NumPy `function` also receives the tile's slice of the output array.
    """
    if isinstance(arrays[0], Stream):
        (stream,) = arrays
        options = axis, footprint, shape, dtype, takes_out
        shape = shape[0], shape[1]
        return stream.map_blocks(lambda x, _: map_tiles(function, (x,), *options), shape, dtype)
    xp, n_total = get_namespace(arrays[0]), arrays[0].shape[axis]
    if is_jax(arrays[0]):  # JAX arrays are immutable, and XLA fuses away the temporaries
        return xp.astype(function(*arrays), dtype)
    out_axis = shape.index(-1)
    shape = (*shape[:out_axis], n_total, *shape[out_axis + 1 :])
    result = xp.empty(shape, dtype=dtype, device=get_device(arrays[0]))

    def fill_spans(spans: list[Span]) -> None:
        for span in spans:
            index, tiles = slice_axis(out_axis, slice(*span)), _slice_tiles(arrays, axis, span)
            part = function(*tiles, *[result[index]] if takes_out and is_numpy(result) else ())
            # NumPy casts on assignment, which saves a copy; the standard does not guarantee it.
            result[index] = part if is_numpy(part) else xp.asarray(part, dtype=dtype)

    if n_total * footprint <= _MAX_UNTILED_VALUES:
        fill_spans([(0, n_total)])
    else:
        deque(threads.parallel_map(fill_spans, _plan_jobs(arrays[0], axis, footprint)), maxlen=0)
    return result


def map_groups(function: Callable[[Array], Array], x: Array, group_size: int) -> Array:
    """Concatenate `function` of each `group_size` leading entries of `x`, to bound temporaries."""
    if is_jax(x):
        lax = import_module("jax.lax")
        return lax.map(lambda entry: function(entry[None])[0], x, batch_size=group_size)
    groups = [x[start:stop, ...] for start, stop in split_range(x.shape[0], group_size)]
    return get_namespace(x).concat(list(threads.parallel_map(function, groups)))


def can_group_rows(samples: Array) -> bool:
    """False for JAX, whose program would grow per group, and for a batch, which needs all rows."""
    return not (is_jax(samples) or isinstance(samples, PaddedBatch))


def split_range(stop: int, length: int) -> list[Span]:
    return list(pairwise([*range(0, stop, length), stop]))


def _get_tile_length(data: Array, footprint: int) -> int:
    """The tile length at which the temporaries fit a CPU's cache, or saturate a GPU."""
    cpu_values = _XLA_TILE_VALUES if is_jax(data) else _CPU_TILE_VALUES
    # In a batch, each element makes separate BLAS calls, which need longer tiles.
    if is_numpy(data) and data.ndim == 2 and blas.has_small_kernels():
        cpu_values = _SMALL_KERNEL_TILE_VALUES
    n_values = _GPU_TILE_VALUES if cuda.is_on_gpu(data) else cpu_values
    length = min(n_values // footprint, _MAX_TILE_LENGTH)
    # With a large footprint, exceed the cache: matrix products are slow on very short tiles.
    return length // _STRIP_LENGTH * _STRIP_LENGTH or max(min(_STRIP_LENGTH, 4 * length), 1)


def _plan_jobs(data: Array, axis: int, footprint: int, for_sums: bool = False) -> list[list[Span]]:
    """The spans of the tiles, grouped into jobs for `parallel_map`."""
    n_total, n_rows = data.shape[axis], data.shape[0 if axis == 1 else 1]
    length = _get_tile_length(data, footprint)
    if for_sums and footprint <= 2 * n_rows:  # or accumulation costs as much as the products
        length = max(length, 2 * n_rows // _STRIP_LENGTH * _STRIP_LENGTH)
    if not is_numpy(data):
        return [split_range(n_total, length)]
    threaded = n_total * footprint * (12 + n_rows) >= _MIN_THREADED_COST
    aligned = n_total - n_total % _STRIP_LENGTH if length >= _STRIP_LENGTH else 0
    if threaded and aligned:  # an even number of equal tiles balances two threads
        n_tiles = 2 * ceil_div(aligned, 2 * length)
        length = ceil_div(aligned, n_tiles * _STRIP_LENGTH) * _STRIP_LENGTH
    spans = list(pairwise(sorted({*range(0, n_total, length), aligned, n_total})))
    if not threaded:
        return [spans]
    job_size = min(ceil_div(len(spans), threads.MAX_THREADS), _MAX_TILES_PER_JOB)
    return [spans[i : i + job_size] for i in range(0, len(spans), job_size)]


def _slice_tiles(arrays: ArrayTuple, axis: int, span: Span) -> list[Array]:
    return [array[slice_axis(axis, slice(*span))] for array in arrays]


def _sum_on_devices(
    function: Callable[..., ArrayTuple], arrays: ArrayTuple, axis: int, length: int
) -> ArrayTuple:
    """Reduce each device's shard separately. Tiling the whole array would gather the samples."""
    n_total, n_devices = arrays[0].shape[axis], count_devices(arrays[0])
    if n_devices == 1 or n_total < n_devices:
        return _sum_traced(function, arrays, axis, length)
    n_even = n_total - n_total % n_devices
    shards = [
        part.reshape(*part.shape[:axis], n_devices, -1, *part.shape[axis + 1 :])
        for part in _slice_tiles(arrays, axis, (0, n_even))
    ]
    vmap = import_module("jax").vmap
    shard_sums = vmap(lambda *shard: _sum_traced(function, shard, axis, length), axis)(*shards)
    sums = tuple([part.sum(axis=0) for part in shard_sums])
    if n_even == n_total:
        return sums
    return sum_partials((sums, function(*_slice_tiles(arrays, axis, (n_even, n_total)))))


def _sum_traced(
    function: Callable[..., ArrayTuple], arrays: ArrayTuple, axis: int, length: int
) -> ArrayTuple:
    lax = import_module("jax.lax")
    n_total = arrays[0].shape[axis]
    first_length = n_total % length or length

    def add_tile(index: Array, sums: ArrayTuple) -> ArrayTuple:
        start = first_length + index * length
        tiles = [lax.dynamic_slice_in_dim(array, start, length, axis) for array in arrays]
        return sum_partials((sums, function(*tiles)))

    sums = function(*_slice_tiles(arrays, axis, (0, first_length)))
    if n_total > first_length:
        sums = lax.fori_loop(0, (n_total - first_length) // length, add_tile, sums)
    return sums
