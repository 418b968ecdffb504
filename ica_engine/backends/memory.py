"""The memory budget, and checks that reject an operation before it exhausts the host's memory."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from numbers import Real
from pathlib import Path

import psutil

from .arrays import Array, is_cupy

_MAX_UNCHECKED_BYTES = 2**26
_MIN_BUDGET = 10**6
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_CGROUP_LIST, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
# By controller, which is "" in cgroup v2: the limit file, the usage file, the prefix in memory.stat
_CGROUP_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}

_budget = ContextVar("memory_budget", default=256 * 10**6)


@contextmanager
def memory_budget(n_bytes: float) -> Iterator[None]:
    """Within the block, and in this thread, set how much memory may hold samples at one time.

    It applies to data on disk and in Dask, and to the batches of `fit_many`. The default is
    256 MB. A file whose samples fit is read once; a larger one is read again for each pass.

    Parameters
    ----------
    n_bytes : float
        At least a million.

    Examples
    --------
    >>> from ica_engine import memory_budget
    >>> with memory_budget(4e9):
    ...     pass  # fit, transform or remove
    """
    if not (isinstance(n_bytes, Real) and _MIN_BUDGET <= n_bytes < math.inf):
        raise ValueError(f"n_bytes must be a finite number of bytes >= 1e6, not {n_bytes!r}.")
    token = _budget.set(int(n_bytes))
    try:
        yield
    finally:
        _budget.reset(token)


def get_memory_budget() -> int:
    return _budget.get()


def get_cache_limit_bytes(reference: Array) -> int:
    """Bytes for cached samples on the device of `reference`. The other half is for temporaries."""
    return (int(reference.device.mem_info[0]) if is_cupy(reference) else get_memory_budget()) // 2


@contextmanager
def suspend_malloc_trim() -> Iterator[None]:
    """Suspend Dask's `MALLOC_TRIM_THRESHOLD_`, which returns every freed tile to the system.

    The resulting page faults multiply a worker's CPU time by 2.4, for FastICA at 400,000 × 32.
    """
    trim_threshold = os.environ.get("MALLOC_TRIM_THRESHOLD_", "")
    if not (trim_threshold.isdigit() and platform.libc_ver()[0] == "glibc"):
        yield
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_M_MMAP_THRESHOLD, 2**24)
    mallopt(_M_TRIM_THRESHOLD, 2**25)
    try:
        yield
    finally:
        mallopt(_M_MMAP_THRESHOLD, int(os.environ.get("MALLOC_MMAP_THRESHOLD_", 2**17)))
        mallopt(_M_TRIM_THRESHOLD, int(trim_threshold))


def get_available_memory() -> int:
    """Return the bytes that this process can allocate, within its cgroup and ulimit limits."""
    available = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        usage = process.memory_info()
        for resource, used in (psutil.RLIMIT_AS, usage.vms), (psutil.RLIMIT_DATA, usage.data):
            if (limit := process.rlimit(resource)[0]) != psutil.RLIM_INFINITY:
                available.append(limit - used)
        with suppress(OSError):
            available += _iter_cgroup_available_bytes()
    return max(int(min(available)), 0)


def _iter_cgroup_available_bytes() -> Iterator[int]:
    """Yield limit minus usage of this process's cgroup and its ancestors. Page cache is free."""
    for line in _CGROUP_LIST.read_text().splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in _CGROUP_FILES:
            continue
        *files, prefix = _CGROUP_FILES[controller]
        for group in (leaf := Path(name.lstrip("/")), *leaf.parents):
            directory = _CGROUP_ROOT / controller / group
            with suppress(OSError, ValueError):  # not mounted in this container, or "max"
                limit, usage = (int((directory / file).read_text()) for file in files)
                rows = map(str.split, (directory / "memory.stat").read_text().splitlines())
                keys = f"{prefix}active_file", f"{prefix}inactive_file"
                yield limit - usage + sum(int(value) for key, value in rows if key in keys)


def check_available_memory(n_bytes: int, operation: str, hint: str) -> None:
    """Raise a MemoryError that names `operation` unless `n_bytes` of host memory are free."""
    if n_bytes > _MAX_UNCHECKED_BYTES and n_bytes > (free := get_available_memory()):
        shortage = f"{n_bytes / 1e9:,.2f} GB of memory, and {free / 1e9:,.2f} GB is free"
        raise MemoryError(f"{operation} needs about {shortage}. {hint}")
