"""Runs small FastICA problems in one call of `cpu_kernels.fixed_point`."""

import numpy as np

from ...backends import native, threads
from ...backends.arrays import get_reference_array
from ...backends.loop import StepCallback
from ...backends.utils import ceil_div
from ...chunking.batches import get_sample_counts
from ...chunking.streams import Stream
from ...chunking.tiles import split_range
from ...reductions.contrasts import BUILT_IN, Contrast
from ...reductions.moments.dispatch import Samples
from ...reductions.strips import can_fuse_pass, get_workspace
from .._interface import StoppingCriteria
from .symmetric import SymmetricState
from .update import MOMENTUM_CONSTANTS, FastICAState, MomentumState, init_momentum

_MAX_COMPONENTS = 40  # a multiple of any vector's length
_MAX_ELEMENT_VALUES = 2**18  # with more, threads that share a pass save more than NumPy's overhead
_MIN_JOB_VALUES = 2**16  # several passes over these outlast waking a thread
_MAX_STEPS = 256  # bounds how long Ctrl-C waits
_MATRIX_BYTES = 8 * _MAX_COMPONENTS**2


def advance_state(
    state: SymmetricState,
    samples: Samples,
    contrast: Contrast,
    criteria: StoppingCriteria,
    on_step: StepCallback,
    kernel_name: str = "iterate_symmetric",
) -> SymmetricState:
    """Take as many of the loop's steps as the kernel can, which may be none."""
    (unmixing, nongaussianity, n_iter, error), whitened = state.iterate, samples.whitened
    if (kernel := _select_kernel(kernel_name, samples, contrast)) is None:
        return state
    n_batch, n, _ = unmixing.shape
    # A row for each element: five matrices, the non-Gaussianity, n_iter, the error and the length.
    states = np.empty((n_batch, 5 * n * n + n + 3))
    matrices = states[:, : 5 * n * n].reshape(n_batch, 5, n, n).swapaxes(0, 1)
    matrices[:4] = unmixing, *state.momentum
    matrices[4] = np.eye(n) if samples.covariance is None else samples.covariance
    states[:, -3 - n : -3] = nongaussianity
    states.T[-3:] = n_iter, error, get_sample_counts(whitened, n_batch)
    constants = np.array([*criteria, contrast.alpha, *MOMENTUM_CONSTANTS], dtype=float)
    array = np.ascontiguousarray(get_reference_array(whitened))
    n_values, kind = n * array.shape[-1], BUILT_IN.index(contrast.fun)
    batch_stride = n_values if array.ndim == 3 else 0  # restarts share their samples
    assert array.ndim == 2 or len(array) == n_batch

    def run_job(span: tuple[int, int]) -> None:
        # One matrix for the kernel's `rows`, and four and a vector for its `scratch`.
        (start, stop), buffer = span, np.empty(6 * _MATRIX_BYTES, np.uint8)
        rows = buffer.ctypes.data
        source = array.ctypes.data + start * batch_stride * array.itemsize
        inputs = source, states.ctypes.data + start * states.strides[0], constants.ctypes.data
        sizes = batch_stride, array.shape[-1], stop - start, n
        kernel(*inputs, rows + _MATRIX_BYTES, rows, *get_workspace(), *sizes, kind, _MAX_STEPS)

    job_size = max(ceil_div(_MIN_JOB_VALUES, n_values), ceil_div(n_batch, threads.MAX_THREADS))
    list(threads.parallel_map(run_job, split_range(n_batch, job_size)))
    new_n_iter = states[:, -3].astype(n_iter.dtype)
    if on_step is not None:
        for _ in range((new_n_iter - n_iter).max()):
            on_step()
    iterate = FastICAState(matrices[0].copy(), states[:, -3 - n : -3], new_n_iter, states[:, -2])
    return SymmetricState(iterate, MomentumState(matrices[1], matrices[2], matrices[3]))


def solve_deflation(
    state: FastICAState,
    samples: Samples,
    contrast: Contrast,
    criteria: StoppingCriteria,
    on_step: StepCallback,
) -> FastICAState:
    """Extract one row at a time. The elements that the kernel cannot finish are unchanged."""
    if _select_kernel("iterate_deflation", samples, contrast) is None:
        return state
    initial = SymmetricState(state, init_momentum(state.unmixing))
    return advance_state(initial, samples, contrast, criteria, on_step, "iterate_deflation").iterate


def _select_kernel(name: str, samples: Samples, contrast: Contrast) -> native.Kernel | None:
    whitened, (n, n_samples) = samples.whitened, samples.whitened.shape
    is_small = n <= _MAX_COMPONENTS and n * n_samples <= _MAX_ELEMENT_VALUES
    if not is_small or callable(contrast.fun) or isinstance(whitened, Stream):
        return None
    if not can_fuse_pass(whitened):
        return None
    return native.get_kernel(f"fixed_point.{name}", whitened.dtype)
