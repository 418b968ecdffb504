"""Selects, configures and launches the CUDA kernels that replace `reference.sum_moments`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like
from ...backends.cuda import C_TYPES, Gpu, Kernel, compute_max_error, get_dtype_name
from ...backends.utils import ceil_div
from ...chunking.batches import MAX_BATCH_COMPONENTS, PaddedBatch
from ..contrasts import AnyContrast, Contrast
from ..score_table import N_BINS, ScoreTable
from . import half, reference, wide
from .wide import N_ROW_SUMS, ContrastArguments

_PLAIN_THREADS = 128  # also the samples per tile
_REDUCTION_THREADS = 256
_MAX_REDUCTION_LANES = 32
_MIN_PARTS_PER_LANE = 8
_MIN_SAMPLES_PER_BLOCK = 512
_MAX_SAMPLES_PER_SUM = 8192  # in one float32 register; the partial sums are added in float64
_MIN_TENSOR_CHANNELS = 9
_TABLE_ROW_BYTES = (3 * N_BINS + 2) * 4
_MAX_TABLE_ROWS = 32  # of a block, in shared memory
_TOLERANCE = {"float16": 1e-3, "float32": 2e-5, "float64": 1e-12}


class FusedKernel(NamedTuple):
    """A kernel that projects, applies the contrast and reduces, and the geometry of its blocks."""

    kernel: Kernel
    dtype: str  # of the operands
    max_channels: int
    has_likelihood: bool
    n_threads: int
    tile_bytes: int  # of shared memory
    block_rows: tuple[int, ...]  # supported rows per block; its other threads split the samples
    blocks_per_multiprocessor: int  # that the grid should have


class FusedPass(NamedTuple):
    """A pass that is bound to its arrays. Each launch reads their current values."""

    partials: Array  # (n_parts, n_rows, n_channels + N_ROW_SUMS), in the dtype of the samples
    means: Array  # (n_rows, n_channels + N_ROW_SUMS), in float64
    launch_pass: Callable[[], None]  # fills `partials`
    launch_reduction: Callable[[], None]  # fills `means`


class PassInput(NamedTuple):
    whitened: Array  # (n_channels, n_samples), or the 3-D samples of a `PaddedBatch`
    rows: Array  # (..., n_channels), in float64
    contrast: ContrastArguments
    weight: float  # of each sample in the means
    packed: Array | None = None  # from `pack_for_fused_pass`, which is otherwise called if needed
    active: Array | None = None  # an int32 flag for each index on the first axis of `rows`


def can_run(gpu: Gpu, kernel: Kernel) -> bool:
    if (fused := _FUSED.get(kernel)) is None:
        return gpu.has_tensor_cores or kernel not in (half.PACK, UNFUSED["float16"])
    if fused.dtype == "float16" and not gpu.has_tensor_cores:
        return False
    return _get_shared_bytes(fused, fused.block_rows[0], True) <= gpu.max_shared_bytes


def gains_from_tensor_cores(gpu: Gpu, whitened: Array) -> bool:
    n_channels, n_samples = whitened.shape
    is_in_range = n_channels >= _MIN_TENSOR_CHANNELS and n_samples <= half.MAX_SAMPLES
    return gpu.has_tensor_cores and is_in_range


def select_kernel(gpu: Gpu, whitened: Array, tensor_cores: bool, likelihood: bool) -> Kernel:
    """The narrowest fused kernel for `(..., n_channels, n_samples)`, or else the unfused one.

    It is verified, with the kernels that its pass also launches.
    """
    storage_dtype = get_dtype_name(whitened)
    dtype = "float16" if tensor_cores else storage_dtype
    kernel = UNFUSED[dtype]
    for fused in _FUSED.values():
        is_capable = whitened.shape[-2] <= fused.max_channels and fused.has_likelihood >= likelihood
        if fused.dtype == dtype and is_capable:
            kernel = fused.kernel if can_run(gpu, fused.kernel) else kernel
            break
    if tensor_cores:
        gpu.verify_kernel(half.PACK, whitened)
    if is_fused(kernel):
        gpu.verify_kernel(REDUCTION[storage_dtype], whitened)
    gpu.verify_kernel(kernel, whitened)
    return kernel


def is_fused(kernel: Kernel) -> bool:
    return kernel in _FUSED


def pack_for_fused_pass(gpu: Gpu, whitened: Array) -> Array | None:
    """The float16 copy that the fused kernels read, or None if they hold too few channels."""
    width = next((width for width in _HALF_WIDTHS if width >= whitened.shape[-2]), None)
    return None if width is None else half.pack_samples(gpu, whitened, width)


def compute_means(gpu: Gpu, kernel: Kernel, inputs: PassInput) -> Array:
    """`FusedPass.means`, by any kernel. The unfused kernels need 2-D samples and rows."""
    if is_fused(kernel):
        fused_pass = bind_pass(gpu, kernel, inputs)
        fused_pass.launch_pass()
        fused_pass.launch_reduction()
        return fused_pass.means
    is_half = kernel == UNFUSED["float16"]
    sum_moments = wide.sum_in_half_precision if is_half else wide.sum_in_full_precision
    return sum_moments(gpu, kernel, inputs.whitened, inputs.rows, inputs.contrast) * inputs.weight


def bind_pass(gpu: Gpu, kernel: Kernel, inputs: PassInput) -> FusedPass:
    fused, (whitened, rows, contrast, weight, packed, active) = _FUSED[kernel], inputs
    *batch_shape, n_channels, n_samples = whitened.shape
    n_rows, has_table = math.prod(rows.shape[:-1]), contrast.pieces is not None
    set_rows = n_rows // math.prod(batch_shape)
    block_rows = _select_block_rows(gpu, fused, set_rows, has_table)
    n_row_blocks = math.prod(batch_shape) * ceil_div(set_rows, block_rows)
    if fused.dtype == "float16":
        samples = pack_for_fused_pass(gpu, whitened) if packed is None else packed
        n_lanes = n_outputs = fused.block_rows[-1] // block_rows
    else:  # each warp adds up its lanes
        samples = gpu.make_contiguous(whitened)
        n_lanes, n_outputs = fused.n_threads // block_rows, fused.n_threads // 32
    n_chunks = _count_chunks(gpu, fused, n_row_blocks, n_lanes, n_samples)

    shape = (n_chunks * n_outputs, n_rows, n_channels + N_ROW_SUMS)
    partials = gpu.allocate_array(shape, whitened)
    sizes = (n_rows, n_channels, n_samples, set_rows, block_rows, n_rows // rows.shape[0])
    arguments = (rows, samples, partials, active, *sizes, *contrast)
    grid, shared_bytes = (n_row_blocks, n_chunks), _get_shared_bytes(fused, block_rows, has_table)
    launch_pass = gpu.bind_kernel(kernel, grid, fused.n_threads, shared_bytes, arguments)
    means, launch_reduction = _bind_reduction(gpu, partials, weight)
    return FusedPass(partials, means, launch_pass, launch_reduction)


def _get_shared_bytes(fused: FusedKernel, block_rows: int, has_table: bool) -> int:
    holds_table = has_table and fused.has_likelihood and fused.dtype == "float16"
    return fused.tile_bytes + holds_table * block_rows * _TABLE_ROW_BYTES


def _select_block_rows(gpu: Gpu, fused: FusedKernel, set_rows: int, has_table: bool) -> int:
    """The fewest rows per block that cover `set_rows`, or else the most that are supported."""
    sizes = [
        size
        for size in fused.block_rows
        if not (has_table and size > _MAX_TABLE_ROWS)
        and _get_shared_bytes(fused, size, has_table) <= gpu.max_shared_bytes
    ]
    return next((size for size in sizes if size >= set_rows), sizes[-1])


def _count_chunks(
    gpu: Gpu, fused: FusedKernel, n_row_blocks: int, n_lanes: int, n_samples: int
) -> int:
    """Into how many blocks to split the samples, so that the grid is a whole number of waves."""
    wave_size = fused.blocks_per_multiprocessor * gpu.multiprocessors
    min_chunks = ceil_div(n_samples, _MAX_SAMPLES_PER_SUM * n_lanes)
    n_chunks = ceil_div(min_chunks * n_row_blocks, wave_size) * wave_size // n_row_blocks
    return min(n_chunks, ceil_div(n_samples, _MIN_SAMPLES_PER_BLOCK), 65535)


def _bind_reduction(gpu: Gpu, partials: Array, weight: float) -> tuple[Array, Callable[[], None]]:
    """An array for the weighted sum over the first axis of `partials`, and the call to fill it."""
    n_parts, size = partials.shape[0], math.prod(partials.shape[1:])
    totals = gpu.allocate_array(partials.shape[1:], partials, "float64")
    n_lanes = min(1 << (n_parts // _MIN_PARTS_PER_LANE).bit_length(), _MAX_REDUCTION_LANES)
    grid = (ceil_div(size * n_lanes, _REDUCTION_THREADS), 1)
    kernel = REDUCTION[get_dtype_name(partials)]
    arguments = (partials, totals, n_parts, size, n_lanes, weight)
    shared_bytes = 8 * _REDUCTION_THREADS
    return totals, gpu.bind_kernel(kernel, grid, _REDUCTION_THREADS, shared_bytes, arguments)


def _measure_reduction_error(gpu: Gpu, kernel: Kernel, probe: Array) -> float:
    partials = np.random.default_rng(0).normal(size=(75, 3, 7)).astype(kernel.parameters[0][:-1])
    totals, launch_reduction = _bind_reduction(gpu, asarray_like(partials, probe), 0.25)
    launch_reduction()
    return compute_max_error(totals, 0.25 * partials.sum(axis=0, dtype=float))


def _measure_error(gpu: Gpu, kernel: Kernel, probe: Array) -> float:
    """The maximum error of the means over all contrasts, at sizes that leave partial tiles."""
    fused, n_samples, rng = _FUSED.get(kernel), 5 * _PLAIN_THREADS + 37, np.random.default_rng(0)
    n_channels = fused.max_channels - 1 if fused else 5
    dtype, likelihood = kernel.parameters[-1][:-1], fused is None or fused.has_likelihood

    def round_to_half(values: np.ndarray) -> np.ndarray:
        return values.astype(np.float16).astype(float)  # exact inputs leave more margin in the test

    # Each row count partitions a block's threads differently.
    cases: list[tuple[int, AnyContrast]]
    cases = [(75, Contrast("logcosh", 1.5)), (19, Contrast("exp")), (10, Contrast("cube"))]
    cases += [(37, _make_smooth_table(rng, 37))] if likelihood else []
    errors = []
    for n_rows, contrast in cases:
        rows = round_to_half(rng.normal(size=(n_rows, n_channels)) / n_channels**0.5)
        samples = round_to_half(rng.laplace(size=(n_channels, n_samples), scale=0.5**0.5))
        if contrast.fun == "cube":
            samples[:, 400] = round_to_half(50 * rows[0] / (rows[0] @ rows[0]))  # g exceeds float16
            if fused and n_channels < MAX_BATCH_COMPONENTS:
                samples = np.stack([samples, samples[::-1]])
        whitened = PaddedBatch(samples) if samples.ndim == 3 else samples
        sum_g_z, *row_sums = reference.sum_moments(whitened, rows, contrast, likelihood)
        if isinstance(contrast, ScoreTable):
            contrast = ScoreTable(*[asarray_like(part.astype(dtype), probe) for part in contrast])
        arrays = asarray_like(samples.astype(dtype), probe), asarray_like(rows, probe)
        inputs = PassInput(*arrays, wide.encode_contrast(gpu, contrast, likelihood), 1 / n_samples)
        means = asarray_like(compute_means(gpu, kernel, inputs), rows)
        errors.append(compute_max_error(means[:, :n_channels], sum_g_z / n_samples))
        for column, expected in enumerate(row_sums, n_channels):
            errors.append(compute_max_error(means[:, column], expected / n_samples))
    return float(np.max(errors))


def _make_smooth_table(rng: np.random.Generator, n_rows: int) -> ScoreTable:
    """A table whose adjacent bins differ little, since rounding may move a sample between them."""
    wave = np.sin(rng.normal(size=(n_rows, 3, 1)) + np.linspace(0, 1, N_BINS))
    return ScoreTable(rng.uniform([-1, 0.5], [1, 2], size=(n_rows, 2)), wave)


def _define_kernel(name: str, template: str, dtype: str, parameters: tuple[str, ...]) -> Kernel:
    """A kernel with operands of `dtype`, whose `parameters` are followed by the contrast's."""
    real = "float32" if dtype == "float16" else dtype
    parameters = (*parameters, "int32", real, "int32", f"{real}*", f"{real}*")
    return Kernel(name, template, parameters, _measure_error, _TOLERANCE[dtype])


def _get_fused_parameters(samples_dtype: str, dtype: str) -> tuple[str, ...]:
    arrays = ("float64*", f"{samples_dtype}*", f"{dtype}*", "int32*")
    return (*arrays, "int32", "int32", "int64", "int32", "int32", "int32")


def _define_plain(dtype: str, width: int) -> FusedKernel:
    template, parameters = f"{C_TYPES[dtype]}, {width}", _get_fused_parameters(dtype, dtype)
    kernel = _define_kernel("moments_plain", template, dtype, parameters)
    tile_bytes = _PLAIN_THREADS * ((width * np.dtype(dtype).itemsize // 16) | 1) * 16
    block_rows = (1, 2, 4, 8, 16, 32)
    return FusedKernel(kernel, dtype, width, True, _PLAIN_THREADS, tile_bytes, block_rows, 8)


def _define_half(width: int, likelihood: bool) -> FusedKernel:
    """The geometry with the most rows per warp, and the most blocks, that spills no registers."""
    n_bands, n_warps, n_blocks = (2, 4, 3) if width <= 64 and not likelihood else (1, 8, 1)
    tile_length = 64 if width * n_bands * n_blocks >= 256 else 128
    geometry = (width, n_bands, n_warps, tile_length, n_blocks)
    template = ", ".join(map(str, geometry)) + f", {str(likelihood).lower()}"
    parameters = _get_fused_parameters("uint16", "float32")
    kernel = _define_kernel("moments_half", template, "float16", parameters)
    block_rows = (16, 32, 64, 128) if likelihood else (32, 64, 128)
    tile_bytes = 2 * tile_length * (width + 8) * 2
    return FusedKernel(
        kernel, "float16", width, likelihood, 32 * n_warps, tile_bytes, block_rows, n_blocks
    )


def _define_unfused(dtype: str) -> Kernel:
    if dtype == "float16":
        parameters = ("float32*", "uint16*", "float32*", "float32*", "int32", "int32")
        return _define_kernel("contrast_half", str(wide.HALF_WARPS), dtype, parameters)
    return _define_kernel("contrast_rows", C_TYPES[dtype], dtype, (*[f"{dtype}*"] * 2, "int32"))


def _define_reduction(dtype: str) -> Kernel:
    parameters = (f"{dtype}*", "float64*", "int32", "int64", "int32", "float64")
    return Kernel("reduce_partials", C_TYPES[dtype], parameters, _measure_reduction_error, 1e-12)


# Each family ends at the channel count whose rows and sums still fit in a thread's registers.
PLAIN = [_define_plain("float32", width) for width in (4, 8, 16, 32, 64)]
PLAIN += [_define_plain("float64", width) for width in (4, 8, 16, 32)]
_HALF_WIDTHS = (32, 64, 128, 256)  # with fewer channels, the contrast costs more than the products
HALF = [_define_half(width, likelihood) for width in _HALF_WIDTHS for likelihood in (False, True)]
UNFUSED = {dtype: _define_unfused(dtype) for dtype in _TOLERANCE}
REDUCTION = {dtype: _define_reduction(dtype) for dtype in C_TYPES}
_FUSED = {fused.kernel: fused for fused in (*PLAIN, *HALF)}
KERNELS = [*REDUCTION.values(), half.PACK, *_FUSED, *UNFUSED.values()]
