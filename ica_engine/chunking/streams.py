"""Out-of-core arrays: a source of rows, and the transforms to apply lazily to each block.

`sum_tiles` reduces over a stream's blocks, and `map_tiles` returns a new lazy stream, so code that
accesses samples only through those two functions supports streams unchanged.
"""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self, TypeAlias

import numpy as np

from ..backends.arrays import Array, ArrayProxy, DType, asarray_like, get_namespace, to_host
from ..backends.memory import check_available_memory, get_cache_limit_bytes, get_memory_budget
from ..backends.prefetch import prefetch_blocks

ArrayTuple: TypeAlias = tuple[Array, ...]
BlockTransform: TypeAlias = Callable[[Array, int], Array]  # takes a block and its start index

_BLOCKS_PER_BUDGET = 8
_MAX_BLOCK_BYTES = 2**25  # larger blocks are no faster, and delay Ctrl-C
_MIN_STRIDED_READ_STEP = 64  # for a smaller step, a contiguous read is faster
_MAX_SMALL_SUBSET = 8192  # samples


def sum_partials(partials: Iterable[ArrayTuple]) -> ArrayTuple:
    return reduce(lambda a, b: tuple([x + y for x, y in zip(a, b, strict=True)]), partials)


def slice_axis(axis: int, span: slice) -> tuple[slice, ...]:
    return (span, slice(None)) if axis == 0 else (*[slice(None)] * axis, span)


def _get_block_bytes() -> int:
    return min(get_memory_budget() // _BLOCKS_PER_BUDGET, _MAX_BLOCK_BYTES)


@dataclass(frozen=True, eq=False)
class Stream(ArrayProxy):
    """The rows of any sliceable array, such as a memory map or an HDF5 or Zarr array."""

    source: Any  # (n_rows, n_columns)
    rows: range  # the selected rows of `source`
    check: Callable[[Any], Array]  # validates a slice of `source`, and converts it to an array
    reference: Array
    dtype: DType  # after the transforms, as are `width` and `axis`
    width: int  # values per sample
    axis: int = 0  # the sample axis
    transforms: tuple[BlockTransform, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        return (len(self.rows), self.width) if self.axis == 0 else (self.width, len(self.rows))

    @property
    def nbytes(self) -> int:
        empty = get_namespace(self).zeros(0, dtype=self.dtype, device=self.device)
        return len(self.rows) * self.width * to_host(empty).itemsize

    def __getitem__(self, index: tuple[slice, slice]) -> Array:
        """Slice the sample axis. A small result is an array, and a large one is a stream."""
        assert index[1 - self.axis] == slice(None)
        subset = replace(self, rows=self.rows[index[self.axis]])
        return subset.materialize() if self.can_materialize(subset.rows) else subset

    def can_materialize(self, rows: range) -> bool:
        """Whether the samples at `rows` are few enough to load as an array."""
        is_few = len(rows) <= max(_MAX_SMALL_SUBSET, len(self.rows) // 8)
        return is_few and replace(self, rows=rows).nbytes <= 2 * _get_block_bytes()

    def __array__(self, dtype: DType = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(to_host(self.materialize()), dtype)

    def map_blocks(self, transform: BlockTransform, shape: tuple[int, int], dtype: DType) -> Self:
        """Append `transform` lazily. `shape` is that of its result, with -1 for the sample axis."""
        axis, transforms = shape.index(-1), (*self.transforms, transform)
        return replace(self, transforms=transforms, axis=axis, width=shape[1 - axis], dtype=dtype)

    def to_device(self, reference: Array) -> Self:
        """The same stream, with each block copied to the device of `reference` as it is read."""
        dtype = self.dtype
        if self.on_host:
            dtype = asarray_like(np.zeros(0, dtype), reference).dtype
        return replace(self, reference=reference, dtype=dtype)

    def sum(self, function: Callable[..., ArrayTuple], *arrays: Array) -> ArrayTuple:
        """Sum `function(block, *slices)` over the blocks, with the matching slices of `arrays`."""
        axis = self.axis

        def reduce_block(block: Array, start: int) -> ArrayTuple:
            span = slice_axis(axis, slice(start, start + block.shape[axis]))
            return function(block, *[array[span] for array in arrays])

        return self._sum_over_blocks(reduce_block)

    def collect_blocks(self, function: Callable[[Array, int], list[Any]]) -> list[Any]:
        """Concatenate the lists that `function(block, first_row)` returns, in order."""
        return list(self._sum_over_blocks(lambda block, start: (function(block, start),))[0])

    def write(self, out: Any) -> Any:
        """Fill `out`, which has the stream's shape, block by block."""
        with closing(self._iter_blocks()) as blocks:
            for start, block in blocks:
                out[slice_axis(self.axis, slice(start, start + block.shape[self.axis]))] = block
        return out

    def materialize(self) -> Array:
        if self.on_host:
            hint = "Pass a memory map, or an HDF5 or Zarr array, as `out`."
            check_available_memory(self.nbytes, f"An array of shape {self.shape}", hint)
        xp = get_namespace(self)
        return self.write(xp.empty(self.shape, dtype=self.dtype, device=self.device))

    def persist(self) -> Array:
        """Materialize the samples if they fit the cache limit, so that the transforms run once."""
        return self.materialize() if self.nbytes <= get_cache_limit_bytes(self.reference) else self

    def to_array(self) -> Any:
        """The value to return to the user."""
        return self.materialize()

    @property
    def on_host(self) -> bool:
        return isinstance(self.reference, np.ndarray)

    def _sum_over_blocks(self, transform: BlockTransform) -> ArrayTuple:
        with closing(self._iter_blocks()) as blocks:
            return sum_partials(transform(block, start) for start, block in blocks)

    def _iter_blocks(self) -> Generator[tuple[int, Array]]:
        step = self.rows.step
        length = max(1, _get_block_bytes() // (8 * max(self.source.shape[1], self.width)))
        chunk_length = (getattr(self.source, "chunks", None) or (1,))[0]
        if chunk_length <= 2 * length:  # a chunk shared by two blocks is decompressed twice
            length = max(chunk_length, length - length % chunk_length)
        stride = step if step < _MIN_STRIDED_READ_STEP else 1  # the step applied after reading
        length = max(1, length // (stride if chunk_length == 1 else step))  # chunks are read whole

        def read_block(start: int) -> Array:
            rows = self.rows[start : start + length]
            return self.check(self.source[rows[0] : rows[-1] + 1 : step // stride][::stride])

        starts = range(0, len(self.rows), length)
        with closing(prefetch_blocks(read_block, starts, self.reference)) as blocks:
            for start, block in zip(starts, blocks, strict=True):
                yield start, apply_transforms(self.transforms, block, start)


def apply_transforms(transforms: tuple[BlockTransform, ...], block: Array, start: int) -> Array:
    for transform in transforms:
        block = transform(block, start)
    return block
