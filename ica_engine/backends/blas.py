"""Limits BLAS to one thread during fits, and divides its former thread limit among them.

BLAS threads cannot run the elementwise part of a pass, and they contend with the thread pool.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, NamedTuple

from joblib import cpu_count
from threadpoolctl import ThreadpoolController

_count_cores = cache(cpu_count)  # unlike os.cpu_count, it respects a container's quota


class _Controllers(NamedTuple):
    per_thread: Any  # one controller for the libraries that keep a limit per calling thread
    process_wide: list[Any]  # a controller for each other library


@cache
def _get_controllers() -> _Controllers:
    blas = ThreadpoolController().select(user_api="blas")
    per_thread = blas.select(internal_api="mkl", threading_layer="openmp")
    process_wide = [lib for lib in blas.lib_controllers if lib not in per_thread.lib_controllers]
    return _Controllers(per_thread, process_wide)


@cache
def has_small_kernels() -> bool:
    """Whether BLAS runs small products without packing them, as OpenBLAS does with AVX-512."""
    architectures = {getattr(lib, "architecture", None) for lib in _get_controllers().process_wide}
    return not architectures.isdisjoint({"SkylakeX", "Cooperlake", "SapphireRapids"})


class _ActiveFits:
    """Counts running fits. The first lowers the process-wide limits; the last restores them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.count = 0
        self.saved_limits: dict[Any, int] = {}

    def register_fit(self) -> None:
        if not self.count:
            for library in _get_controllers().process_wide:
                limit = library.get_num_threads()
                library.set_num_threads(1)
                # threadpoolctl ignores the call while another thread has a limit in force.
                if library.get_num_threads() == 1:
                    self.saved_limits[library] = limit
        self.count += 1

    def unregister_fit(self) -> None:
        self.count -= 1
        while self.saved_limits and not self.count:
            library, limit = self.saved_limits.popitem()
            library.set_num_threads(limit)

    def reset_after_fork(self) -> None:
        """Restore the limits in a forked child, which inherits none of the fitting threads."""
        self.lock = threading.Lock()
        if self.count:
            self.count = 1
            with _get_controllers().per_thread.limit():
                self.unregister_fit()


_fits = _ActiveFits()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_fits.reset_after_fork)


def _get_openmp_limit() -> int:
    """The first entry of OMP_NUM_THREADS, which lists a count for each level of nesting."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return (int(outermost) if outermost.isdecimal() else 0) or int(_count_cores())


@contextmanager
def limit_to_one_thread() -> Iterator[int]:
    """Limit BLAS to one thread, and yield the number of threads that the caller may use instead."""
    per_thread, process_wide = _get_controllers()
    limits = [library.get_num_threads() for library in per_thread.lib_controllers]
    with ExitStack() as thread_limits:
        with _fits.lock:
            thread_limits.enter_context(per_thread.limit(limits=1))
            _fits.register_fit()
            limits += [_fits.saved_limits.get(library, 1) for library in process_wide]
        try:
            # Apple's BLAS reports no limit, so fall back to the variable that joblib sets.
            limits = limits or [_get_openmp_limit()]
            yield min(_count_cores(), *limits)
        finally:
            with _fits.lock:
                _fits.unregister_fit()
                # Only now does threadpoolctl let another thread set the process-wide limits.
                thread_limits.close()


def limit_worker_threads() -> None:
    """Limit BLAS to one thread for the lifetime of a worker started in `limit_to_one_thread`."""
    _get_controllers().per_thread.limit(limits=1)


def get_thread_share(max_threads: int) -> int:
    """The thread count of one fit, when `max_threads` is divided among all running fits."""
    return max(1, max_threads // max(1, _fits.count))
