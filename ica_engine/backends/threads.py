"""A thread pool for NumPy, whose size is the user's BLAS thread limit."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np

from . import blas

S = TypeVar("S")
T = TypeVar("T")

# Each NumPy call reacquires the GIL, so more threads would only contend for it.
MAX_THREADS = 16


@cache
def _raise_malloc_thresholds() -> None:
    """Free a large block: until then, glibc returns each freed tile to the system.

    A process's first FastICA fit at 100,000 × 32 then has 75% fewer page faults.
    """
    np.empty(2**24, dtype=np.uint8)


class _PoolState(threading.local):
    max_threads = 0  # of the current `use_thread_pool` block; zero outside one
    pool: ThreadPoolExecutor | None = None


_state = _PoolState()


@contextmanager
def use_thread_pool() -> Iterator[None]:
    """Let `parallel_map` use threads within the block. They are joined when it exits."""
    if _state.max_threads:
        yield
        return
    _raise_malloc_thresholds()
    with blas.limit_to_one_thread() as max_threads:
        try:
            _state.max_threads = max_threads
            yield
        finally:
            pool, _state.pool, _state.max_threads = _state.pool, None, 0
            if pool is not None:
                pool.shutdown()


@contextmanager
def use_calling_thread() -> Iterator[None]:
    """Run BLAS and `parallel_map` serially within the block, even inside `use_thread_pool`."""
    max_threads, _state.max_threads = _state.max_threads, 0
    try:
        with blas.limit_to_one_thread():
            yield
    finally:
        _state.max_threads = max_threads


def parallel_map(job: Callable[[S], T], items: Sequence[S]) -> Iterator[T]:
    """Yield `job(item)` for each item in order, using threads within `use_thread_pool`."""
    for start in range(0, len(items), MAX_THREADS):  # in batches, to bound the results in memory
        batch = items[start : start + MAX_THREADS]
        n_workers = min(blas.get_thread_share(_state.max_threads), len(batch)) - 1
        yield from _map_in_threads(job, batch, n_workers) if n_workers else map(job, batch)


def _map_in_threads(job: Callable[[S], T], items: Sequence[S], n_workers: int) -> list[T]:
    """Unlike in `Executor.map`, the caller runs jobs too, and `n_workers` can vary per call."""
    if _state.pool is None:
        max_workers = max(min(_state.max_threads, MAX_THREADS) - 1, n_workers)
        _state.pool = ThreadPoolExecutor(max_workers, "ica-engine", blas.limit_worker_threads)
    results: dict[int, T] = {}
    pending = list(reversed(range(len(items))))
    lock = threading.Lock()
    error_state: Any = np.geterr()

    def run_jobs() -> None:
        try:
            with np.errstate(**error_state):
                while True:
                    with lock:
                        if not pending:
                            return
                        index = pending.pop()
                    results[index] = job(items[index])
        finally:
            with lock:  # after an error or Ctrl-C, no thread starts another job
                pending.clear()

    futures = [_state.pool.submit(run_jobs) for _ in range(n_workers)]
    try:
        run_jobs()
    finally:
        for future in futures:
            if not future.cancel():  # do not wait for a worker that has not started
                future.result()
    return [results[index] for index in range(len(items))]
