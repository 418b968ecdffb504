"""Configures and launches the CUDA kernels that replace `reference.compute_dependence`."""

import numpy as np

from ...backends.arrays import Array, asarray_like, get_device, get_namespace
from ...backends.cuda import Gpu, Kernel, compute_max_error
from ...backends.utils import ceil_div
from . import reference
from .reference import count_bins, get_bins_per_range, prepare_pairs

_THREADS = 1024  # a histogram's shared memory may allow only one block per multiprocessor
_WARPS = _THREADS // 32
_MIN_SAMPLES_PER_BLOCK = 4 * _THREADS
_BLOCKS_PER_MULTIPROCESSOR = 2


def compute_dependence(gpu: Gpu, samples: Array, candidates: Array, shared_bytes: int) -> Array:
    """Find the ranges, count in bands that fit `shared_bytes`, and score, all asynchronously."""
    xp, n_samples = get_namespace(samples), samples.shape[2]
    n_pairs, population = candidates.shape[:2]
    n_total, n_bins = n_pairs * population, count_bins(n_samples)
    n_bands = ceil_div(n_bins, shared_bytes // (4 * n_bins))
    band_rows = ceil_div(n_bins, n_bands)

    def get_grid(n_blocks: int) -> tuple[int, int]:
        occupancy_chunks = _BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors // n_blocks
        return n_blocks, max(1, min(occupancy_chunks, n_samples // _MIN_SAMPLES_PER_BLOCK))

    inputs = gpu.make_contiguous(samples), gpu.make_contiguous(candidates)
    n_parts = get_grid(n_total)[1] * _WARPS
    extrema = gpu.allocate_array((n_total, n_parts, 4), samples)
    arguments = (*inputs, extrema, population, n_samples)
    gpu.launch_kernel(RANGE, get_grid(n_total), _THREADS, 0, arguments)

    counts = xp.zeros((n_total, n_bins, n_bins), dtype=xp.int32, device=get_device(samples))
    sizes = (population, n_samples, n_parts, get_bins_per_range(n_samples), n_bins, band_rows)
    grid, band_bytes = get_grid(n_total * n_bands), 4 * band_rows * n_bins
    gpu.launch_kernel(COUNT, grid, _THREADS, band_bytes, (*inputs, extrema, counts, *sizes))

    scores = gpu.allocate_array((n_pairs, population), samples)
    grid, totals_bytes = (n_total, 1), 8 * (_WARPS + n_bins)
    gpu.launch_kernel(SCORE, grid, _THREADS, totals_bytes, (counts, scores, n_samples, n_bins))
    return scores


def _measure_error(gpu: Gpu, _: Kernel, probe: Array) -> float:
    """The error of the three kernels together, on two chunks of samples and two uneven bands."""
    rng, n_samples = np.random.default_rng(0), 2 * _MIN_SAMPLES_PER_BLOCK + 37
    pairs = prepare_pairs(rng.laplace(size=(1, 2, n_samples)))
    candidates = rng.uniform(-1, 1, size=(1, 1, 2, 2)).astype(np.float32)
    samples, shared_bytes = asarray_like(pairs.samples, probe), 3 * count_bins(n_samples) ** 2
    actual = compute_dependence(gpu, samples, asarray_like(candidates, probe), shared_bytes)
    return compute_max_error(actual, reference.compute_dependence(pairs, candidates))


def _define_kernel(name: str, *parameters: str) -> Kernel:
    # Rounding may move a sample or two across the edge of a bin.
    return Kernel(name, str(_THREADS), parameters, _measure_error, 5e-4)


RANGE = _define_kernel("histogram_range", *["float32*"] * 3, "int32", "int32")
COUNT = _define_kernel(
    "histogram_count", *["float32*"] * 3, "int32*", *["int32"] * 3, "float32", "int32", "int32"
)
SCORE = _define_kernel("histogram_score", "int32*", "float32*", "int32", "int32")
KERNELS = [RANGE, COUNT, SCORE]
