"""The arguments of the kernels `kernels/fastica_*.cu`, and their launch."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from ...backends import cuda
from ...backends.arrays import Array, asarray_like, get_namespace, get_reference_array, to_host
from ...backends.host_state import upload_tree
from ...backends.linalg import BLOCK_MATRIX_THREADS, get_block_matrix_bytes
from ...backends.utils import ceil_div
from ...chunking.batches import PaddedBatch, get_sample_counts
from ...reductions.contrasts import BUILT_IN, Contrast
from ...reductions.moments.dispatch import Samples
from .._interface import StoppingCriteria
from .update import FastICAState

Launch: TypeAlias = Callable[[], None]

N_ITER, ERROR, LENGTH, NONGAUSSIANITY = range(4)  # StatusColumn in kernels/fixed_point.cuh
_MAX_PARTS_PER_THREAD = 32
_MAX_STEPS_PER_LAUNCH = 256  # bounds how long Ctrl-C waits
_PANEL_ROWS, _PANEL_RESULTS = 8, 3  # PANEL and PANEL_RESULTS in kernels/fastica_panels.cu
# A well-conditioned update needs about 12. One that needs more continues after the next pass.
_PHASES_PER_PASS = 16


class StageKernel(NamedTuple):
    kernel: cuda.Kernel
    dtype: str  # of the samples
    max_channels: int

    @property
    def includes_pass(self) -> bool:
        return self.kernel.name == "fastica_solve"

    @property
    def has_panels(self) -> bool:
        return self.kernel.name == "fastica_panels"

    @property
    def shared_bytes(self) -> int:
        width, itemsize = self.max_channels, np.dtype(self.dtype).itemsize
        if self.has_panels:
            return 2 * _PANEL_ROWS * (width + 16) * itemsize
        if not self.includes_pass:
            return get_block_matrix_bytes(width, self.dtype)
        sums_bytes = (width + 1) * (8 * width + 4 * BLOCK_MATRIX_THREADS)
        return sums_bytes + get_block_matrix_bytes(16, self.dtype)

    def bind_launch(self, gpu: cuda.Gpu, grid: cuda.Grid, *arguments: object) -> Launch:
        return gpu.bind_kernel(
            self.kernel, grid, BLOCK_MATRIX_THREADS, self.shared_bytes, arguments
        )


class DeviceState(NamedTuple):
    """The first arguments of each kernel. The arrays are float64."""

    lookahead: Array  # (n_slots, n, n), the rows of a pass, which may omit finished restarts
    unmixing: Array  # (n_restarts, n, n)
    momentum: Array  # (n_restarts, 2, n, n): the last update and the last step
    status: Array  # (n_restarts, NONGAUSSIANITY + n)
    covariance: Array | None
    covariance_stride: int
    n: int
    tol: float
    max_iter: int

    def fetch_status(self) -> tuple[np.ndarray, np.ndarray]:
        """`status`, and the mask of the unfinished restarts. This synchronizes."""
        status, criteria = to_host(self.status).copy(), StoppingCriteria(self.tol, self.max_iter)
        return status, criteria.should_continue(status[:, N_ITER], status[:, ERROR])


class SlotArrays(NamedTuple):
    """int32 arrays with one entry for each matrix of `DeviceState.lookahead`."""

    active: Array
    tickets: Array
    restarts: Array
    previous_slots: Array


def upload_state(
    gpu: cuda.Gpu, state: FastICAState, samples: Samples, criteria: StoppingCriteria
) -> DeviceState:
    """The counterpart of `symmetric.init`, for a `state` on the host."""
    (n_restarts, n, _), reference = state.unmixing.shape, get_reference_array(samples.whitened)
    xp, lengths = get_namespace(reference), get_sample_counts(samples.whitened, n_restarts)
    status = np.column_stack([state.n_iter, state.convergence_error, lengths, state.nongaussianity])
    arrays = (np.asarray(state.unmixing, float), status, samples.covariance)
    lookahead, device_status, covariance = upload_tree(arrays, reference)
    return DeviceState(
        lookahead,
        gpu.allocate_array(lookahead.shape, lookahead),
        xp.zeros((n_restarts, 2, n, n), dtype=xp.float64, device=reference.device),
        device_status,
        None if covariance is None else gpu.make_contiguous(covariance),
        0 if covariance is None or covariance.ndim == 2 else n * n,
        n,
        *criteria,
    )


def upload_slots(restarts: np.ndarray, previous_slots: np.ndarray, reference: Array) -> SlotArrays:
    rows = [np.ones_like(restarts), np.zeros_like(restarts), restarts, previous_slots]
    packed = asarray_like(np.array(rows, np.int32), reference)
    return SlotArrays(*[packed[index, :] for index in range(len(rows))])


def bind_solve(
    gpu: cuda.Gpu, kernel: StageKernel, device: DeviceState, whitened: Array, contrast: Contrast
) -> Launch:
    (n, length), samples = whitened.shape, gpu.make_contiguous(get_reference_array(whitened))
    sample_args = (samples, n * length if isinstance(whitened, PaddedBatch) else 0, length)
    contrast_args = (BUILT_IN.index(str(contrast.fun)), contrast.alpha)
    grid = (device.status.shape[0], 1)
    return kernel.bind_launch(
        gpu, grid, *device, *sample_args, *contrast_args, _MAX_STEPS_PER_LAUNCH
    )


def bind_update(
    gpu: cuda.Gpu,
    kernel: StageKernel,
    device: DeviceState,
    slots: SlotArrays,
    partials: Array,
    padded_length: int = 0,
    g_prime_at_zero: float = 0.0,
) -> Launch:
    """`partials` are sums over `padded_length` samples, or by default means."""
    (n_slots, n, _), (n_parts, _, partial_stride) = device.lookahead.shape, partials.shape
    leading, flags = (*device, partials, n_parts, partial_stride), slots[:3]
    if not kernel.has_panels:
        min_lanes = ceil_div(n_parts, _MAX_PARTS_PER_THREAD)
        part_lanes = min(1 << (min_lanes - 1).bit_length(), BLOCK_MATRIX_THREADS)
        sums = gpu.allocate_array((n_slots, n, n + 1), device.lookahead)
        grid = (n_slots, ceil_div(n * (n + 1) * part_lanes, BLOCK_MATRIX_THREADS))
        padding = (padded_length, g_prime_at_zero)
        return kernel.bind_launch(gpu, grid, *leading, part_lanes, *padding, sums, *flags)
    xp, grid = get_namespace(partials), (n_slots, ceil_div(n, _PANEL_ROWS))
    matrices = gpu.allocate_array((n_slots, 2, 2, n, n), partials)
    shape = (n_slots, _PANEL_RESULTS + 2 * grid[1])
    trailing = (matrices, xp.zeros(shape, dtype=xp.float64, device=partials.device), *flags)
    first, later = (
        kernel.bind_launch(gpu, grid, *leading, padded_length or 1, follows_pass, *trailing)
        for follows_pass in (True, False)
    )

    def launch_phases() -> None:
        first()
        for _ in range(_PHASES_PER_PASS - 1):
            later()

    return launch_phases
