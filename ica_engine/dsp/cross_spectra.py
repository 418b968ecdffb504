"""Covariances of `whitened`, of shape `(n_components, n_samples)`, in cells of its STFT.

`length` is the frame length. Each symmetric matrix is packed into `n_packed` values.
"""

import math
from collections.abc import Iterator
from functools import reduce
from operator import add

from ..backends import threads
from ..backends.arrays import Array, get_namespace, get_widest_float
from ..backends.elementwise import row_dot
from ..backends.settings import jit_if_jax
from ..backends.signal import as_real, get_fft_module
from ..backends.utils import ceil_div, get_chunk_size
from ..chunking.tiles import compute_gram
from ..reductions.packed import pack_symmetric
from .stft import compute_unpadded_stft, pad_zeros

_CPU_VALUES_PER_CHUNK = 2**17
_GPU_VALUES_PER_CHUNK = 2**24


def compute_cell_covariances(whitened: Array, length: int, n_frames: int, n_bins: int) -> Array:
    """Shape `(n_times, n_bands, n_packed)`, for the complete cells of `n_frames` by `n_bins`.

    Zero-padded frames are excluded, since the discontinuity at an end has power in every bin.
    """
    xp, n_samples = get_namespace(whitened), whitened.shape[1]
    n_times = (n_samples - length // 2) // (n_frames * length // 2)
    step = ceil_div(_get_frames_per_chunk(whitened, length), n_frames) * n_frames
    chunks = range(1, 1 + n_times * n_frames, step)
    sums = xp.concat(list(_iter_cell_sums(whitened, length, chunks, n_frames, n_bins)))
    return xp.reshape(sums, (n_times, -1, sums.shape[1])) * (2 / (n_frames * n_bins))


def compute_cross_spectrum(whitened: Array, length: int, pad_ends: bool = True) -> Array:
    """Welch's estimate of the real cross-spectrum, of shape `(length // 2 + 1, n_packed)`.

    `pad_ends` includes the zero-padded frames at both ends, so that all samples have equal weight.
    """
    (n_components, n_samples), hop = whitened.shape, length // 2
    # With fewer frames than components, a chunk's sums would be larger than its samples.
    step = max(_get_frames_per_chunk(whitened, length), n_components)
    first, stop = (0, ceil_div(n_samples, hop) + 1) if pad_ends else (1, n_samples // hop)
    chunks = range(first, stop, step)
    return reduce(add, _iter_cell_sums(whitened, length, chunks, None, 1)) * (length / n_samples)


@jit_if_jax("length")
def compute_power_products(whitened: Array, unmixing: Array, length: int) -> Array:
    """The mean product of each two sources' powers in `length` samples: 1 if independent."""
    xp, (n_components, n_samples) = get_namespace(whitened), whitened.shape
    rows, split = xp.asarray(unmixing, dtype=whitened.dtype), n_samples // length * length

    def sum_products(samples: Array, frame_length: int) -> Array:
        frames = xp.reshape(rows @ samples, (n_components, -1, frame_length))
        energy = row_dot(frames, frames)
        return energy @ energy.mT / frame_length

    total = sum_products(whitened[:, :split], length)
    if split < n_samples:  # the last, partial frame may hold much of the power
        total = total + sum_products(whitened[:, split:], n_samples - split)
    return total / n_samples


@jit_if_jax()
def compute_lagged_covariances(spectrum: Array, lags: Array) -> Array:
    """Symmetrized covariances of shape `(n_lags, n_packed)`, from `compute_cross_spectrum`."""
    xp, length = get_namespace(spectrum), 2 * (spectrum.shape[0] - 1)
    covariances = get_fft_module(spectrum).irfft(xp.astype(spectrum, xp.complex128), axis=0)
    # The sine window attenuates a lagged product by this factor.
    taper = xp.cos(xp.astype(lags, spectrum.dtype) * (math.pi / length))
    return xp.take(covariances, lags, axis=0) / taper[:, None]


def _get_frames_per_chunk(whitened: Array, length: int) -> int:
    n_values = get_chunk_size(whitened, _CPU_VALUES_PER_CHUNK, _GPU_VALUES_PER_CHUNK)
    return max(8, n_values // (whitened.shape[0] * length // 2))


def _iter_cell_sums(
    whitened: Array, length: int, chunks: range, n_frames: int | None, n_bins: int
) -> Iterator[Array]:
    """`chunks` holds each chunk's first frame. With `n_frames=None`, a cell spans its chunk."""
    hop, n_samples = length // 2, whitened.shape[1]

    def reduce_chunk(first_frame: int) -> Array:
        chunk_frames = min(chunks.step, chunks.stop - first_frame)
        start, stop = (first_frame - 1) * hop, (first_frame + chunk_frames) * hop
        samples = whitened[:, max(start, 0) : min(stop, n_samples)]
        padding = max(-start, 0), max(stop - n_samples, 0)
        return _sum_cells(samples, padding, length, n_frames or chunk_frames, n_bins)

    return threads.parallel_map(reduce_chunk, chunks)


@jit_if_jax("padding", "length", "n_frames", "n_bins")
def _sum_cells(
    x: Array, padding: tuple[int, int], length: int, n_frames: int, n_bins: int
) -> Array:
    """The real part of each cell's Gram matrix, of shape `(n_cells, n_packed)`."""
    xp, n_signals, n_bands = get_namespace(x), x.shape[0], (length // 2 + 1) // n_bins
    spectra = compute_unpadded_stft(pad_zeros(x, *padding) if any(padding) else x, length)
    cells = xp.reshape(spectra[..., : n_bands * n_bins], (n_signals, -1, n_frames, n_bands, n_bins))
    cells = xp.reshape(xp.permute_dims(cells, (1, 3, 0, 2, 4)), (-1, n_signals, n_frames * n_bins))
    return xp.astype(pack_symmetric(compute_gram(as_real(cells))), get_widest_float(x))
