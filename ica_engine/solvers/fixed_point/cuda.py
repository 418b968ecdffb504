"""A stage of symmetric FastICA on a GPU, by the kernels that replace `symmetric.step`.

The state is on the host between stages, and on the device within one. An iteration is two
launches: the pass, and an update that also clears the flag of a finished restart, so the host need
only poll every few iterations. For a small problem, one launch runs all the iterations. Above 128
channels the update is spread over many blocks, and takes a launch for each Newton-Schulz step.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from ...backends import cuda
from ...backends.arrays import Array, get_namespace, get_reference_array, to_host
from ...backends.loop import StepCallback, tree_where
from ...chunking.streams import Stream
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples, compute_moments, prepare_pass
from .._interface import StoppingCriteria
from . import cuda_launch
from .cuda_launch import ERROR, N_ITER, NONGAUSSIANITY, DeviceState, Launch, SlotArrays, StageKernel
from .cuda_verification import measure_error
from .update import FastICAState

_Polls: TypeAlias = Iterator[np.ndarray]  # runs the iterations, and yields each fetched status

_MAX_CHANNELS = 256
_MIN_POLL_INTERVAL, _MAX_POLL_INTERVAL = 4, 8  # iterations
# In units of `n * n_samples * (width + 8)`: about what one block computes during two launches.
_MAX_SINGLE_BLOCK_COST = 2**21
_MAX_SINGLE_BLOCK_VALUES = 2**18  # with enough restarts to fill the device
_PANELS_VERIFICATION_SIZE = 43  # several panels and warps, the last of each partial
_TOLERANCE = {"float32": 2e-5, "float64": 1e-12}


def supports_samples(whitened: Array) -> bool:
    """Whether `run_stage` applies: `whitened` is on a GPU, and has few enough channels."""
    return cuda.get_gpu(whitened) is not None and whitened.shape[0] <= _MAX_CHANNELS


def can_run(gpu: cuda.Gpu, kernel: cuda.Kernel) -> bool:
    return kernel not in STAGE_KERNELS or STAGE_KERNELS[kernel].shared_bytes <= gpu.max_shared_bytes


def run_stage(
    state: FastICAState,
    samples: Samples,
    contrast: Contrast,
    criteria: StoppingCriteria,
    on_step: StepCallback = None,
) -> FastICAState:
    """Iterate from a `state` on the host until no restart should continue."""
    is_active = criteria.should_continue(state.n_iter, state.convergence_error)
    if not is_active.any():
        return state
    gpu, n_iter = cuda.get_gpu(samples.whitened), state.n_iter
    assert gpu is not None
    kernel = _select_kernel(gpu, samples.whitened, contrast, len(n_iter))
    gpu.verify_kernel(kernel.kernel, get_reference_array(samples.whitened))
    device = cuda_launch.upload_state(gpu, state, samples, criteria)
    if kernel.includes_pass:
        launch = cuda_launch.bind_solve(gpu, kernel, device, samples.whitened, contrast)
        polls = _iterate_in_blocks(launch, device)
    else:
        bind_iteration = partial(_bind_iteration, gpu, kernel, contrast)
        polls = _iterate_by_passes(bind_iteration, device, samples, n_iter, is_active)
    for status in polls:
        previous, n_iter = n_iter, status[:, N_ITER].astype(n_iter.dtype)
        if on_step is not None:
            for _ in range(np.max(n_iter - previous)):
                on_step()
    unmixing = to_host(device.unmixing)
    final = FastICAState(unmixing, status[:, NONGAUSSIANITY:], n_iter, status[:, ERROR])
    return final if is_active.all() else tree_where(is_active, final, state)


def refine_orthogonality(unmixing: np.ndarray) -> np.ndarray:
    """One Newton-Schulz step, which squares the error of the kernels' float32 matrices."""
    refined: np.ndarray = 1.5 * unmixing - 0.5 * (unmixing @ unmixing.mT) @ unmixing
    return refined


def _select_kernel(
    gpu: cuda.Gpu, whitened: Array, contrast: Contrast, n_restarts: int
) -> StageKernel:
    (n, n_samples), dtype = whitened.shape, cuda.get_dtype_name(whitened)

    def suits_one_block(width: int) -> bool:
        if callable(contrast.fun) or isinstance(whitened, Stream):
            return False
        if n_restarts >= gpu.multiprocessors and n * n_samples <= _MAX_SINGLE_BLOCK_VALUES:
            return True
        return bool(n * n_samples * (width + 8) <= _MAX_SINGLE_BLOCK_COST)

    return next(
        kernel
        for kernel in STAGE_KERNELS.values()
        if kernel.dtype == dtype and n <= kernel.max_channels and can_run(gpu, kernel.kernel)
        if not kernel.includes_pass or suits_one_block(kernel.max_channels)
    )


def _iterate_in_blocks(launch: Launch, device: DeviceState) -> _Polls:
    while True:
        launch()
        status, is_active = device.fetch_status()
        yield status
        if not is_active.any():
            return


def _iterate_by_passes(
    bind_iteration: Callable[[DeviceState, SlotArrays, Samples], tuple[Launch, bool]],
    device: DeviceState,
    samples: Samples,
    n_iter: np.ndarray,
    is_active: np.ndarray,
) -> _Polls:
    """Finished restarts are dropped from time to time, so that the others get all the blocks."""
    xp, restarts, n_steps = get_namespace(device.status), np.arange(len(is_active)), 0
    while is_active.any():
        kept = np.flatnonzero(is_active[restarts])
        is_compacted, restarts, active_samples = len(kept) < len(restarts), restarts[kept], samples
        slots = cuda_launch.upload_slots(restarts, kept, device.status)
        if is_compacted:
            lookahead = xp.take(device.lookahead, slots.previous_slots, axis=0)
            device = device._replace(lookahead=lookahead)
            active_samples = samples._replace(covariance=None).take_active(slots.restarts)
        launch, has_flags = bind_iteration(device, slots, active_samples)
        # Without flags, a pass costs as much for a finished restart as for any other.
        min_active = len(restarts) // 2 + 1 if has_flags else len(restarts)
        while np.count_nonzero(is_active) >= min_active:
            interval = min(max(n_steps, _MIN_POLL_INTERVAL), _MAX_POLL_INTERVAL) if has_flags else 1
            for _ in range(min(interval, device.max_iter - int(n_iter[is_active].min()))):
                launch()
            status, is_active = device.fetch_status()
            n_iter, n_steps = status[:, N_ITER], n_steps + interval
            yield status


def _bind_iteration(
    gpu: cuda.Gpu,
    kernel: StageKernel,
    contrast: Contrast,
    device: DeviceState,
    slots: SlotArrays,
    samples: Samples,
) -> tuple[Launch, bool]:
    """A function that launches an iteration, and whether its pass skips the finished restarts."""
    rows, n = device.lookahead, device.n
    if (fused := prepare_pass(samples, rows, contrast, active=slots.active)) is not None:
        padding = samples.whitened.shape[1], float(contrast.compute_derivatives(np.zeros(1))[1])
        launch_update = cuda_launch.bind_update(
            gpu, kernel, device, slots, fused.partials, *padding
        )

        def launch_fused() -> None:
            fused.launch_pass()
            launch_update()

        return launch_fused, True
    xp, means = (
        get_namespace(rows),
        gpu.allocate_array((1, rows.shape[0] * n, n + 1), rows, kernel.dtype),
    )
    launch_update = cuda_launch.bind_update(gpu, kernel, device, slots, means)

    def launch_unfused() -> None:
        mean_g_z, mean_g_prime, _, _ = compute_moments(samples, rows, contrast)
        columns = xp.concat([mean_g_z, mean_g_prime[..., None]], axis=-1)
        means[...] = xp.asarray(xp.reshape(columns, means.shape), dtype=means.dtype)
        launch_update()

    return launch_unfused, False


def _measure_error(gpu: cuda.Gpu, kernel: cuda.Kernel, probe: Array) -> float:
    stage_kernel, contrasts = STAGE_KERNELS[kernel], [Contrast("logcosh", 1.5)]
    if stage_kernel.includes_pass:
        contrasts += [Contrast("exp"), Contrast("cube")]
    n = _PANELS_VERIFICATION_SIZE if stage_kernel.has_panels else stage_kernel.max_channels - 1
    return float(np.max([measure_error(gpu, stage_kernel, probe, each, n) for each in contrasts]))


def _define_kernel(
    name: str, template: str, dtype: str, width: int, *parameters: str
) -> StageKernel:
    parameters = (*["float64*"] * 5, "int32", "int32", "float64", "float64", *parameters)
    kernel = cuda.Kernel(name, template, parameters, _measure_error, _TOLERANCE[dtype])
    return StageKernel(kernel, dtype, width)


def _define_solve(width: int) -> StageKernel:
    parameters = ("float32*", "int64", "int32", "int32", "float32", "int32")
    return _define_kernel("fastica_solve", str(width), "float32", width, *parameters)


def _define_update(dtype: str, width: int) -> StageKernel:
    parameters = (f"{dtype}*", *["int32"] * 3, "float64", "float64", "float64*", *["int32*"] * 3)
    template = f"{cuda.C_TYPES[dtype]}, {width // 16}"
    return _define_kernel("fastica_update", template, dtype, width, *parameters)


def _define_panels(dtype: str) -> StageKernel:
    layout = (f"{dtype}*", "int32", "int32", "float64", "int32")
    parameters = (*layout, f"{dtype}*", "float64*", *["int32*"] * 3)
    return _define_kernel("fastica_panels", cuda.C_TYPES[dtype], dtype, _MAX_CHANNELS, *parameters)


_SOLVE = [_define_solve(width) for width in (4, 8, 16)]
_UPDATE = [_define_update(*each) for each in (("float32", 64), ("float32", 128), ("float64", 64))]
_PANELS = [_define_panels(dtype) for dtype in cuda.C_TYPES]
STAGE_KERNELS = {each.kernel: each for each in (*_SOLVE, *_UPDATE, *_PANELS)}
KERNELS = [each.kernel for each in (*_UPDATE, *_PANELS, *_SOLVE)]
