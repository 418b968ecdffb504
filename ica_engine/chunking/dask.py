"""Streams over the chunks of a Dask array. Transforms run on the workers, which return sums."""

import math
from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from itertools import accumulate
from typing import Any, Self
from uuid import uuid4

from ..backends.arrays import Array, asarray_like, get_namespace
from ..backends.memory import suspend_malloc_trim
from ..backends.settings import configure_task
from .streams import ArrayTuple, BlockTransform, Stream, apply_transforms, sum_partials

_FAN_IN = 32
_MIN_CHUNK_BYTES = 2**21  # a smaller task costs more to schedule than to run
_MAX_MEMORY_FRACTION = 0.3  # each for raw and whitened samples; workers spill to disk from 0.6


def _run_task(transforms: tuple[BlockTransform, ...], block: Array, start: int) -> Any:
    with configure_task(block), suspend_malloc_trim():
        return apply_transforms(transforms, block, start)


def _get_cluster_memory() -> int:
    """The workers' total memory in bytes, or zero for an in-process scheduler."""
    client: Any = getattr(import_module("dask.base").get_scheduler(), "__self__", None)
    return client.scheduler_info()["total_memory"] if hasattr(client, "scheduler_info") else 0


def rechunk_by_rows(X: Any) -> Any:
    """`X` in chunks of whole rows, which hold no more values than its largest chunk does."""
    (n_rows, n_columns), max_rows = X.shape, math.prod(X.chunksize) // X.shape[1]
    max_rows = max(max_rows, _MIN_CHUNK_BYTES // (n_columns * X.dtype.itemsize), 1)
    if X.chunksize[0] <= max_rows:
        return X.rechunk({1: -1})
    # Optimized alone, a slice is fused into the read of a file. `rechunk` would read whole columns.
    dask, starts = import_module("dask"), range(0, n_rows, max_rows)
    slices = [dask.optimize(X[start : start + max_rows])[0].rechunk(-1) for start in starts]
    return import_module("dask.array").concatenate(slices)


@dataclass(frozen=True, eq=False)
class DaskStream(Stream):
    """A stream whose `source` is a Dask array that is chunked along the rows only."""

    def _sum_over_blocks(self, transform: BlockTransform) -> ArrayTuple:
        dask = import_module("dask")
        partials = self._build_tasks(transform)
        while len(partials) > _FAN_IN:
            groups = range(0, len(partials), _FAN_IN)
            partials = [dask.delayed(sum_partials)(partials[i : i + _FAN_IN]) for i in groups]
        return sum_partials(dask.compute(*partials, optimize_graph=False))

    def materialize(self) -> Array:
        blocks = import_module("dask").compute(*self._build_tasks(), optimize_graph=False)
        return get_namespace(self.reference).concat(blocks, axis=self.axis)

    def persist(self) -> Self:
        """Cache the samples on the workers if they fit. Dask recomputes a lost chunk."""
        if self.nbytes > _MAX_MEMORY_FRACTION * _get_cluster_memory():
            return self
        if not self.transforms:
            return replace(self, source=self.source.persist())
        stream = self
        if self.axis:
            stream = self.map_blocks(_transpose_block, (-1, self.width), self.dtype)
        source, rows = stream.to_array().persist(), range(len(self.rows))
        transforms = (_transpose_block,) * self.axis
        return replace(self, source=source, rows=rows, check=lambda x: x, transforms=transforms)

    def to_array(self) -> Any:
        """A lazy Dask array. The sample axis must be 0."""
        transforms, lengths = self._get_transforms(), self._array.chunks[0]

        def transform_chunk(chunk: Array, block_info: Any) -> Array:
            return _run_task(transforms, chunk, block_info[0]["array-location"][0][0])

        meta = get_namespace(self.reference).zeros((0, 0), dtype=self.dtype)
        chunks, name = (lengths, (self.width,)), f"ica-engine-{uuid4().hex}"
        return self._array.map_blocks(transform_chunk, chunks=chunks, meta=meta, name=name)

    def _iter_blocks(self) -> Generator[tuple[int, Array]]:
        for (start, _), task in zip(self._chunks, self._build_tasks(), strict=True):
            yield start, task.compute(optimize_graph=False)

    @cached_property
    def _array(self) -> Any:
        return self.source[self.rows.start : self.rows.stop : self.rows.step]

    @cached_property
    def _chunks(self) -> list[tuple[int, Any]]:
        lengths = self._array.chunks[0]
        chunks = zip(accumulate([0, *lengths]), self._array.to_delayed()[:, 0], strict=False)
        return [chunk for chunk, length in zip(chunks, lengths, strict=True) if length]

    def _get_transforms(self) -> tuple[BlockTransform, ...]:
        check, reference = self.check, self.reference  # the closure must not capture `source`
        return (lambda chunk, _: asarray_like(check(chunk), reference), *self.transforms)

    def _build_tasks(self, *extra: BlockTransform) -> list[Any]:
        function = partial(_run_task, (*self._get_transforms(), *extra))
        # As a single node of the graph, the matrices in the transforms are serialized once.
        task = import_module("dask").delayed(function, traverse=False, pure=False)
        return [task(chunk, start) for start, chunk in self._chunks]


def _transpose_block(block: Array, start: int) -> Array:
    return block.mT
