"""Launches the CUDA kernel that replaces `density.fit_density`, which has 900 array operations."""

import numpy as np

from ...backends import cuda, native
from ...backends.arrays import Array, asarray_like
from ...backends.host_state import offload_to_samples
from ...reductions.histogram.outputs import compute_bin_fractions
from ...reductions.score_table import N_BINS, ScoreTable
from .density import (
    NEWTON_STEPS,
    Density,
    fit_density,
    init_density,
    pack_constants,
    unpack_density,
)
from .density_cpu import fit_on_cpu

_THREADS = 128
SHARED_BYTES = 92 * 1024  # more than GPUs before Ampere have, except the V100


def refit_density(whitened: Array, rows: Array, density: Density) -> tuple[Density, ScoreTable]:
    """`fit_density` for the outputs `rows @ whitened`. The result is where `density` is."""
    histogram = compute_bin_fractions(whitened, rows, density.location_scale)
    return fit_histogram(whitened, histogram, density, whitened.shape[1])


def fit_histogram(
    whitened: Array, histogram: Array, density: Density, n_samples: int
) -> tuple[Density, ScoreTable]:
    """`fit_density`, by the kernel for the device of `whitened`, if it has one."""
    if native.select_kernels(whitened):
        return fit_on_cpu(histogram, density, n_samples)
    if (gpu := cuda.get_gpu(whitened)) is None or gpu.max_shared_bytes < SHARED_BYTES:
        return fit_density(histogram, density, n_samples)
    gpu.verify_kernel(KERNEL, whitened)
    constants = asarray_like(pack_constants(n_samples), histogram)
    return unpack_density(_launch_fit(whitened, gpu, histogram, density, constants), density)


@offload_to_samples
def _launch_fit(
    whitened: Array, gpu: cuda.Gpu, histogram: Array, density: Density, constants: Array
) -> Array:
    n_rows, n_knots = density.scores.shape
    results = gpu.allocate_array((n_rows, 2 * n_knots + 1 + 3 * N_BINS), histogram)
    inputs = map(gpu.make_contiguous, (histogram, *density, constants))
    gpu.launch_kernel(KERNEL, (n_rows, 1), _THREADS, SHARED_BYTES, (*inputs, results, n_knots))
    return results


def _measure_error(gpu: cuda.Gpu, _: cuda.Kernel, probe: Array) -> float:
    """The error of every field, for a skewed output and for one with a point mass."""
    rng, n_samples = np.random.default_rng(0), 500
    spikes = rng.normal(size=n_samples) * np.where(rng.random(n_samples) < 0.1, 3, 1e-3)
    outputs = np.stack([rng.gamma(3, size=n_samples) - 2, spikes])
    density = init_density(np.array([[0.5, 1.3], [0.0, 0.3]]), n_samples)
    histogram = compute_bin_fractions(outputs, np.eye(2), density.location_scale)
    packed = _launch_fit(probe, gpu, histogram, density, pack_constants(n_samples))
    actual, expected = unpack_density(packed, density), fit_density(histogram, density, n_samples)
    fields = zip((*actual[0], *actual[1]), (*expected[0], *expected[1]), strict=True)
    return float(np.max([cuda.compute_max_error(*pair) for pair in fields]))


KERNEL = cuda.Kernel(
    "spline_density",
    f"{NEWTON_STEPS}, {SHARED_BYTES}",
    (*["float64*"] * 7, "int32"),
    _measure_error,
    1e-7,
)
