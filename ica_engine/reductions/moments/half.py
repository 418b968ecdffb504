"""Samples in float16, for tensor cores. The Array API has no float16, so they are uint16 bits."""

import math

import numpy as np

from ...backends.arrays import Array, asarray_like, to_host
from ...backends.cuda import Gpu, Kernel, compute_max_error
from ...backends.utils import ceil_div

SAMPLE_ALIGNMENT = 128  # `SET_ALIGNMENT` in kernels/moments_half.cu
CHANNEL_ALIGNMENT = 32
# A whitened value is at most the square root of the sample count, so up to here none overflows.
MAX_SAMPLES = int(np.finfo(np.float16).max) ** 2
_THREADS = 128


def pack_samples(
    gpu: Gpu, samples: Array, width: int, span: tuple[int, int] | None = None, padded: bool = True
) -> Array:
    """Convert float32 `(..., n_channels, n_samples)`, or a `span` of them, to `(..., n, width)`.

    `width` is a multiple of `CHANNEL_ALIGNMENT`. With `padded`, `n` is one of `SAMPLE_ALIGNMENT`.
    """
    *batch_shape, n_channels, n_samples = samples.shape
    start, stop = span or (0, n_samples)
    alignment = SAMPLE_ALIGNMENT if padded else 1
    n_packed = ceil_div(stop - start, alignment) * alignment
    packed = gpu.allocate_array((*batch_shape, n_packed, width), samples, "uint16")
    grid = (math.prod(batch_shape) * ceil_div(n_packed, _THREADS), width // CHANNEL_ALIGNMENT)
    sizes = (n_channels, n_samples, start, stop - start, n_packed)
    gpu.launch_kernel(PACK, grid, _THREADS, 0, (gpu.make_contiguous(samples), packed, *sizes))
    return packed


def _measure_error(gpu: Gpu, kernel: Kernel, probe: Array) -> float:
    samples = np.random.default_rng(0).laplace(size=(2, 37, 150)).astype(np.float32)
    expected = np.zeros((2, 2 * SAMPLE_ALIGNMENT, 64))
    expected[:, :140, :37] = samples[..., 3:143].mT.astype(np.float16)
    packed = pack_samples(gpu, asarray_like(samples, probe), 64, (3, 143))
    return compute_max_error(to_host(packed).view(np.float16), expected)


_PARAMETERS = ("float32*", "uint16*", "int32", *["int64"] * 4)
PACK = Kernel("pack_half", str(CHANNEL_ALIGNMENT), _PARAMETERS, _measure_error, 0)
