"""Each output's histogram over the bins of a score table, by Array API or by a kernel."""

import numpy as np

from ...backends import cuda, native
from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...backends.host_state import offload_to_samples
from ...chunking.batches import PaddedBatch, batched_matmul
from ...chunking.tiles import ArrayTuple, sum_blocks, sum_tiles
from ..score_table import N_BINS, count_output_bins
from ..strips import can_fuse_pass, run_pass

_THREADS = 512


@offload_to_samples
def compute_bin_fractions(whitened: Array, rows: Array, location_scale: Array) -> Array:
    """The fraction of the outputs `rows @ whitened` in each bin: `(n_rows, N_BINS)`."""
    xp, dtype = get_namespace(whitened), whitened.dtype
    operands = xp.astype(rows, dtype), xp.astype(location_scale, dtype)
    if can_fuse_pass(whitened):
        (counts,) = sum_blocks(lambda block: _count_on_cpu(block, *operands), whitened)
    else:
        (counts,) = _count_by_tile(whitened, *operands)
    return counts / whitened.shape[1]


def _count_on_cpu(samples: np.ndarray, rows: np.ndarray, location_scale: np.ndarray) -> ArrayTuple:
    """`_count_by_tile`, by the Numba kernel."""
    if (kernel := native.get_kernel("passes.count_bins", samples.dtype)) is None:
        whitened = samples if samples.ndim == 2 else PaddedBatch(samples)
        return _count_by_tile(whitened, rows, location_scale)
    operands = np.ascontiguousarray(rows), np.ascontiguousarray(location_scale)
    n_rows = len(rows) if samples.ndim == 2 else len(rows) // len(samples)
    return (run_pass(kernel, samples, operands, (n_rows, N_BINS)).reshape(-1, N_BINS),)


def _count_by_tile(whitened: Array, rows: Array, location_scale: Array) -> ArrayTuple:
    def reduce_tile(tile: Array) -> ArrayTuple:
        return (count_tile_bins(batched_matmul(rows, tile), location_scale),)

    footprint = rows.shape[0] * (4 if cuda.get_gpu(whitened) is None else 1)
    return sum_tiles(reduce_tile, (whitened,), 1, footprint)


def count_tile_bins(outputs: Array, location_scale: Array, weights: Array | None = None) -> Array:
    """`count_output_bins` for one tile, by the kernel on a GPU. `weights` must be in [0, 1]."""
    if (gpu := cuda.get_gpu(outputs)) is None:
        return count_output_bins(outputs, location_scale, weights)
    kernel = KERNELS[cuda.get_dtype_name(outputs)]
    gpu.verify_kernel(kernel, outputs)
    return _launch_histogram(gpu, kernel, outputs, location_scale, weights)


def _launch_histogram(
    gpu: cuda.Gpu, kernel: cuda.Kernel, outputs: Array, location_scale: Array, weights: Array | None
) -> Array:
    n_rows, n_samples = outputs.shape
    counts = gpu.allocate_array((n_rows, N_BINS), outputs, "float64")
    inputs = [
        x if x is None else gpu.make_contiguous(x) for x in (outputs, location_scale, weights)
    ]
    arguments = (*inputs, counts, n_samples, 1 if weights is None else n_rows // weights.shape[0])
    gpu.launch_kernel(kernel, (n_rows, 1), _THREADS, 4 * N_BINS, arguments)
    return counts


def _measure_error(gpu: cuda.Gpu, kernel: cuda.Kernel, probe: Array) -> float:
    """The fraction of the samples that are in the wrong bin, without and with weights."""
    rng, dtype, n_samples = np.random.default_rng(0), kernel.parameters[0][:-1], 2 * _THREADS + 37
    outputs = rng.standard_cauchy((4, n_samples)).astype(dtype)
    location_scale = rng.uniform([-1, 0.5], [1, 2], size=(4, 2)).astype(dtype)
    on_device = asarray_like(outputs, probe), asarray_like(location_scale, probe)
    errors = []
    for weights in (None, rng.random((2, n_samples)).astype(dtype)):
        device_weights = None if weights is None else asarray_like(weights, probe)
        counts = to_host(_launch_histogram(gpu, kernel, *on_device, device_weights))
        errors.append(abs(counts - count_output_bins(outputs, location_scale, weights)).sum())
    return float(np.max(errors) / outputs.size)


# Rounding may move a sample or two across the edge of a bin.
KERNELS = {
    dtype: cuda.Kernel(
        "output_histogram",
        c_type,
        (*[f"{dtype}*"] * 3, "float64*", "int32", "int32"),
        _measure_error,
        2e-3,
    )
    for dtype, c_type in cuda.C_TYPES.items()
}
