"""The peak memory use of a call, above the level before it."""

import ctypes
import gc
import platform
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from threading import Event

import numpy as np
import psutil


def measure_peak_bytes(call, traced):
    return _trace_peak_bytes(call) if traced else _sample_peak_bytes(call)


def _trace_peak_bytes(call):
    """Use tracemalloc, which is exact but does not see JAX, Polars or other processes."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _make_malloc_counter():
    """Return a function that gives the bytes allocated by glibc's malloc, or 0 without glibc."""
    library = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
    if not hasattr(library, "mallinfo2"):
        return lambda: 0

    class Mallinfo2(ctypes.Structure):
        _fields_ = (("values", ctypes.c_size_t * 10),)

    library.mallinfo2.restype = Mallinfo2
    return lambda: sum(library.mallinfo2().values[4:8:3])  # hblkhd (mmap) + uordblks (heap)


def _sample_peak_bytes(call):
    """Sample the resident memory of this process and its children about every millisecond.

    Reused pages do not increase it, so return the growth of malloc's count if that is larger.
    """
    process, get_malloc_bytes, finished = psutil.Process(), _make_malloc_counter(), Event()

    def sample_usage():
        resident = process.memory_info().rss
        for child in process.children():
            with suppress(psutil.NoSuchProcess):
                if child.cmdline() != process.cmdline():  # before exec, it shares our pages
                    resident += child.memory_info().rss
        return np.array([resident, get_malloc_bytes()])

    def poll_peak():
        peak = initial
        while not finished.wait(0.001):
            peak = np.maximum(peak, sample_usage())
        return peak

    gc.collect()
    initial = sample_usage()
    with ThreadPoolExecutor(1) as pool:
        peak = pool.submit(poll_peak)
        try:
            _result = call()  # kept, so that the last sample counts it
        finally:
            finished.set()
        return int((np.maximum(peak.result(), sample_usage()) - initial).max())
