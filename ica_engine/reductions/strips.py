"""Runs a pass of `cpu_kernels.passes`: divides it into jobs for the threads, and binds buffers."""

import math
import threading

import numpy as np

from ..backends import native, threads
from ..backends.arrays import Array
from ..backends.utils import ceil_div
from ..cpu_kernels.layout import STRIP_LENGTH, STRIP_STRIDE, WORKSPACE_ROWS

MAX_CHANNELS = 256  # with more, a strip exceeds the L2 cache, and BLAS's blocking is faster
_CONTRAST_COST = 16  # of one output, in channels
_JOB_OVERHEAD = 2**20  # a job's dispatch and partial sums, in multiply-adds of one product
_MAX_JOB_COST = 2**29  # bounds how long Ctrl-C waits
_CACHE_LINE_BYTES = 64


class _Workspace(threading.local):
    """Each thread's scratch memory, of which a pass touches only the rows that it needs."""

    def __init__(self) -> None:
        row_bytes = 8 * STRIP_STRIDE
        self.buffer = np.empty((MAX_CHANNELS + WORKSPACE_ROWS + 2) * row_bytes, np.uint8)
        bins = ceil_div(self.buffer.ctypes.data, _CACHE_LINE_BYTES) * _CACHE_LINE_BYTES
        self.addresses = bins + row_bytes, bins


_workspace = _Workspace()


def get_workspace() -> tuple[int, int]:
    """The addresses of the calling thread's `workspace` and `bins`."""
    return _workspace.addresses


def can_fuse_pass(whitened: Array) -> bool:
    """Whether a Numba kernel should run a pass over `whitened`."""
    return native.select_kernels(whitened) and whitened.shape[0] <= MAX_CHANNELS


def run_pass(
    kernel: native.Kernel,
    samples: np.ndarray,
    operands: tuple[np.ndarray, ...],
    result_shape: tuple[int, ...],
    options: tuple[int, ...] = (),
) -> np.ndarray:
    """The float64 sums of `kernel`, with shape `(n_batch, *result_shape)`.

    `samples` is `(n_channels, n_samples)` for `n_batch = 1`, or `(n_batch, n_channels, n_samples)`.
    The `operands` have its dtype and C order, and an entry for each row, grouped by batch element.
    The first holds the rows themselves.
    """
    batch = samples if samples.ndim == 3 else samples[None]
    n_batch, n_channels, n_samples = batch.shape
    n_rows = len(operands[0]) // n_batch
    assert operands[0].shape == (n_batch * n_rows, n_channels)
    assert operands[0].dtype == samples.dtype
    cost = n_batch * n_samples * n_rows * (n_channels + _CONTRAST_COST)
    if n_batch == 1:
        spans = _split_jobs(n_samples, cost, STRIP_LENGTH // 8)
        jobs = [(batch[..., span], 0, index) for index, span in enumerate(spans)]
    else:
        jobs = [(batch[span], span.start, span.start) for span in _split_jobs(n_batch, cost, 1)]
    results = np.zeros((max(n_batch, len(jobs)), *result_shape))
    results_address = results.ctypes.data
    pointers = [(operand.ctypes.data, operand.nbytes // n_batch) for operand in operands]

    def run_job(job: tuple[np.ndarray, int, int]) -> None:
        part, element, result_index = job
        if part.strides[2] != part.itemsize or not part.flags.aligned:
            part = part.copy()
        kernel(
            part.ctypes.data,
            *get_workspace(),
            results_address + result_index * results.strides[0],
            *[address + element * stride for address, stride in pointers],
            part.strides[0] // part.itemsize,
            part.strides[1] // part.itemsize,
            *part.shape,
            n_rows,
            *options,
        )

    if len(jobs) == 1:
        run_job(jobs[0])
        return results
    list(threads.parallel_map(run_job, jobs))
    return results if n_batch > 1 else results.sum(axis=0, keepdims=True)


def _split_jobs(length: int, cost: int, unit: int) -> list[slice]:
    """Slices of `range(length)` in multiples of `unit`, for work of `cost` multiply-adds in all.

    They do not depend on the number of threads, so neither does the order of the additions.
    """
    # With a thread each, this count minimizes the serial overheads plus the time of one job.
    n_jobs = min(math.isqrt(cost // _JOB_OVERHEAD), threads.MAX_THREADS)
    if n_jobs < 2:
        return [slice(0, length)]
    n_jobs = 1 << (n_jobs.bit_length() - 1)  # a power of two balances most thread counts
    n_jobs *= ceil_div(cost, n_jobs * _MAX_JOB_COST)
    step = ceil_div(length, n_jobs * unit) * unit
    return [slice(start, start + step) for start in range(0, length, step)]
