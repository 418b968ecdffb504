"""Access to the rows of an array or a stream by index. A stream drops rows lazily."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np

from ..backends import threads
from ..backends.arrays import Array, asarray_like, get_namespace, is_numpy, to_host
from ..backends.memory import check_available_memory
from ..backends.utils import get_chunk_size
from .dask import DaskStream
from .spans import (
    count_rows,
    count_rows_before,
    find_covered,
    invert_spans,
    restore_indices,
    spans_to_indices,
)
from .streams import Stream
from .tiles import Span, split_range

T = TypeVar("T")

_TILE_ALIGNMENT = 256
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_MAX_SCATTERED_ROWS = 2**20
_N_CLUSTERS = 32
_CLUSTER_LENGTH = 2**14


def take_rows(X: Array, indices: np.ndarray) -> Array:
    if is_numpy(X):  # `take` would first copy all of an array that is not C-contiguous
        return X[indices]
    return get_namespace(X).take(X, asarray_like(indices, X), axis=0)


def drop_rows(X: Array, spans: np.ndarray) -> Array:
    """`X` without the rows in `spans`. A stream must be neither sliced nor transformed."""
    if not len(spans):
        return X
    if not isinstance(X, Stream):
        kept = invert_spans(spans, X.shape[0])
        if len(kept) == 1:
            return X[int(kept[0, 0]) : int(kept[0, 1]), :]
        if is_numpy(X):
            n_bytes = count_rows(kept) * X.shape[1] * X.itemsize
            check_available_memory(n_bytes, "Copying the rows to fit", "Fit on part of X.")
        return take_rows(X, spans_to_indices(kept))
    source = (_drop_from_chunks if isinstance(X, DaskStream) else _RowSubset)(X.source, spans)
    return replace(X, source=source, rows=range(source.shape[0]))


class _RowSubset:
    """A sliceable view of a file-backed array without some of its rows."""

    def __init__(self, source: Any, dropped: np.ndarray) -> None:
        self._source, self._dropped = source, dropped
        self.shape = (source.shape[0] - count_rows(dropped), source.shape[1])
        self.chunks = getattr(source, "chunks", None)

    def __getitem__(self, rows: slice | tuple[np.ndarray, slice]) -> Array:
        if isinstance(rows, tuple):
            return self._source[restore_indices(rows[0], self._dropped), rows[1]]
        indices = restore_indices(np.arange(*rows.indices(self.shape[0])), self._dropped)
        if (rows.step or 1) > 1:
            return self._source[indices, :]
        # Contiguous reads are the fastest. Split at long gaps, so that none is read into memory.
        windows = (indices - indices[0]) // (2 * len(indices))
        groups = np.split(indices, np.flatnonzero(np.diff(windows)) + 1)
        parts = [self._source[group[0] : group[-1] + 1][group - group[0]] for group in groups]
        return get_namespace(parts[0]).concat(parts) if parts[1:] else parts[0]


def _drop_from_chunks(source: Any, dropped: np.ndarray) -> Any:
    """A lazy Dask array with known chunk lengths, which boolean indexing would not give."""
    bounds = np.cumsum([0, *source.chunks[0]])
    chunks = (
        tuple(np.diff(bounds - count_rows_before(bounds, dropped)).tolist()),
        source.chunks[1],
    )
    return source.map_blocks(partial(_drop_from_chunk, dropped), chunks=chunks, meta=source._meta)


def _drop_from_chunk(dropped: np.ndarray, chunk: Array, block_info: Any) -> Array:
    rows = np.arange(*block_info[0]["array-location"][0])
    is_dropped = find_covered(rows, dropped)
    return take_rows(chunk, np.flatnonzero(~is_dropped)) if is_dropped.any() else chunk


def collect_tiles(function: Callable[[Array, int], T], X: Array) -> list[T]:
    """`function(tile, first_row)` for consecutive tiles of rows, in one pass over `X`."""
    n_values = get_chunk_size(X, cpu=2**17, gpu=2**24, xla=2**22)
    length = max(n_values // X.shape[1] // _TILE_ALIGNMENT, 1) * _TILE_ALIGNMENT

    def collect_block(block: Array, first_row: int) -> list[T]:
        def apply_function(span: Span) -> T:
            return function(block[span[0] : span[1], :], first_row + span[0])

        spans = split_range(block.shape[0], length)
        return list((threads.parallel_map if is_numpy(block) else map)(apply_function, spans))

    return X.collect_blocks(collect_block) if isinstance(X, Stream) else collect_block(X, 0)


def read_spread_rows(X: Array, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The indices of about `n_rows` rows from all parts of `X`, and those rows on the host."""
    # An irrational step cannot alias with a period of the data, as a constant stride can.
    n_total = X.shape[0]
    indices = np.arange(min(n_rows, n_total))
    if n_total > n_rows:
        indices = ((indices + indices * _GOLDEN_RATIO % 1) * (n_total / n_rows)).astype(np.int64)
    if not isinstance(X, Stream):
        return indices, to_host(take_rows(X, indices))
    if n_total > _MAX_SCATTERED_ROWS:  # each row costs a whole chunk, so read them in clusters
        period = n_total // _N_CLUSTERS
        indices = indices // period * period + indices % period * _CLUSTER_LENGTH // period
    indices = np.unique(indices)
    # Zarr decompresses the chunks of one read concurrently, which would exceed the memory budget.
    groups = np.array_split(indices, 1 if isinstance(X, DaskStream) else _N_CLUSTERS)
    parts = [X.source[group, :] for group in groups if len(group)]
    return indices, np.concatenate([to_host(X.check(part)) for part in parts])
