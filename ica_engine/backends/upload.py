"""Copies large host arrays to a GPU at the speed of the bus.

One thread fills pinned memory several times more slowly than the bus drains it. So threads stage
chunks concurrently, and each chunk's transfer overlaps the staging of the others.
"""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import ModuleType
from typing import Any

import numpy as np

_CHUNK_BYTES = 2**23
_MIN_CHUNKS = 4
_MAX_THREADS = 12
_NARROW_DTYPES = (np.dtype(np.int16), np.dtype(np.float32))  # as recordings are stored


def upload_array(cupy: ModuleType, x: np.ndarray) -> Any:
    """`cupy.asarray(x)`. Chunks travel in the narrowest dtype that holds their values exactly."""
    if x.nbytes < _MIN_CHUNKS * _CHUNK_BYTES or not x.dtype.isnative:
        return cupy.asarray(x)
    if x.flags.f_contiguous and not x.flags.c_contiguous:
        return upload_array(cupy, x.T).T
    result, stream = cupy.empty(x.shape, x.dtype), cupy.cuda.get_current_stream()
    length = max(1, _CHUNK_BYTES * len(x) // x.nbytes)

    def upload_chunk(start: int) -> None:
        with result.device, stream, np.errstate(all="ignore"):
            chunk, target = x[start : start + length], result[start : start + length]
            staged = _stage_chunk(chunk, cupy.cuda.alloc_pinned_memory(chunk.nbytes))
            if staged.dtype == x.dtype:
                target.set(staged)
            else:
                narrow = cupy.empty(staged.shape, staged.dtype)
                narrow.set(staged)
                target[...] = narrow
            stream.synchronize()  # before another chunk reuses the pinned memory

    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MAX_THREADS), "ica-engine-upload") as pool:
        deque(pool.map(upload_chunk, range(0, len(x), length)), maxlen=0)
    return result


def _stage_chunk(chunk: np.ndarray, buffer: Any) -> np.ndarray:
    """Copy `chunk` into `buffer`, in C order and in the narrowest dtype that loses nothing."""

    def cast_into_buffer(dtype: np.dtype) -> np.ndarray:
        staged: np.ndarray = np.frombuffer(buffer, dtype, chunk.size).reshape(chunk.shape)
        np.copyto(staged, chunk, casting="unsafe")
        return staged

    for dtype in _NARROW_DTYPES if chunk.dtype.kind == "f" else ():
        # The first row rules out most data at no cost.
        is_candidate = dtype.itemsize < chunk.itemsize and np.all(
            chunk[0].astype(dtype) == chunk[0]
        )
        if is_candidate and np.array_equal(staged := cast_into_buffer(dtype), chunk):
            return staged
    return cast_into_buffer(chunk.dtype)
