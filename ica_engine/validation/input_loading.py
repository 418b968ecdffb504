"""The choice between in-memory and streamed input, and streaming of results to `out`."""

import math
from functools import partial
from typing import Any

import numpy as np

from ..backends.arrays import (
    Array,
    asarray_like,
    get_namespace,
    import_backend,
    is_cupy,
    is_dask,
    is_numpy,
    to_backend,
    to_host,
)
from ..backends.memory import get_cache_limit_bytes
from ..chunking.dask import DaskStream, rechunk_by_rows
from ..chunking.streams import Stream
from .arrays import as_matrix, check_memory_budget, check_shape, is_out_of_core


def as_array_or_stream(X: Any, min_samples: int) -> Array:
    """Like `as_matrix`, but a Dask array, or a file beyond the budget, becomes a `Stream`."""
    if not is_out_of_core(X):
        return as_matrix(X, min_samples)
    if is_dask(X):
        if any(map(math.isnan, X.shape)):
            X = X.copy().compute_chunk_sizes()
        check_shape(X.shape, min_samples)
        return _create_stream(DaskStream, rechunk_by_rows(X), X._meta)
    check_shape(X.shape, min_samples)
    stream = _create_stream(Stream, X, np.empty(0))
    fits_cache = stream.nbytes <= get_cache_limit_bytes(stream.reference)
    return as_matrix(X, min_samples) if fits_cache else stream


def _create_stream(stream_type: type[Stream], source: Any, reference: Array) -> Stream:
    row = as_matrix(get_namespace(reference).zeros((1, 1), dtype=source.dtype), 1)
    check = partial(as_matrix, min_samples=0)
    n_samples, n_channels = source.shape
    return stream_type(source, range(n_samples), check, row[0, :0], row.dtype, n_channels)


def load_into_memory(X: Array, operation: str, allow_memmap: bool = False) -> Array:
    """Load a `Stream`, or raise a MemoryError if it exceeds the memory budget.

    With `allow_memmap`, a memory map of any size is used as an array.
    """
    if not isinstance(X, Stream):
        return X
    if not (allow_memmap and is_numpy(X.source)):
        check_memory_budget(X.source, operation)
    return as_matrix(X.source, 0)


def move_to_backend(X: Array, backend: str, may_stream: bool) -> Array:
    """Move `X` to `backend`: whole, or block by block if it streams or is too large."""
    if backend == "cupy" and may_stream and is_numpy(X):
        if X.nbytes <= get_cache_limit_bytes(import_backend(backend).zeros(0)) // 2:
            return to_backend(X, backend)
        X = _create_stream(Stream, X, X)
    if not isinstance(X, Stream):
        return to_backend(X, backend)
    stream = X.persist() if isinstance(X, DaskStream) else X
    return stream.to_device(to_backend(X.reference, backend))


def as_stream(X: Array) -> Stream:
    if isinstance(X, Stream):
        return X
    X = X if is_cupy(X) else to_host(X)
    return _create_stream(Stream, X, X)


def write_stream(result: Stream, out: Any) -> Any:
    """Write `result` to `out`, after checking its shape, dtype and overlap with the input."""
    if is_dask(out):
        raise TypeError("out cannot be a Dask array. Leave it out, and store the lazy result.")
    if not hasattr(out, "dtype") or tuple(out.shape) != result.shape or out.dtype.kind != "f":
        actual = f"{out.dtype} and {out.shape}" if hasattr(out, "dtype") else type(out).__name__
        raise ValueError(f"out must be an array of floats with shape {result.shape}, not {actual}.")
    if is_numpy(out) and is_numpy(source := result.source) and np.may_share_memory(out, source):
        same_rows = out.ctypes.data == source.ctypes.data and out.strides == source.strides
        if not same_rows:
            raise ValueError("out overlaps X, so rows would be overwritten before they are read.")
    reference = out if is_cupy(out) else np.empty(0)

    def convert_block(block: Array, _: int) -> Array:
        return asarray_like(block, reference)

    return result.map_blocks(convert_block, (-1, result.width), out.dtype).write(out)
