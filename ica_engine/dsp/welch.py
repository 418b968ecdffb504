"""Welch's method, over frames of `length` samples that begin at the positions `starts`.

The sin⁴ window suits any recording's dynamic range: a spectral line spreads over three bins each
way, and then decays by 30 dB per octave. White noise of variance v has power v in every bin.
"""

from functools import lru_cache
from itertools import combinations_with_replacement, product

import numpy as np
import scipy.fft

from ..backends import threads
from ..backends.arrays import Array, asarray_like, get_namespace, to_host
from ..backends.settings import jit_if_jax
from ..backends.signal import gather_frames, get_fft_module, sum_real_products
from ..backends.utils import ceil_div, prefers_static_shapes
from ..chunking.streams import ArrayTuple, sum_partials
from .regressors import Regressors
from .segments import Segments
from .stft import get_sine_window

MAIN_LOBE_BINS = 3  # the half-width of the window's main lobe
_MIN_TERMS_PER_CHUNK = 8  # a row of the data is read one cache line at a time
_MIN_FRAMES_PER_CHUNK = 4


def select_frame_length(segments: Segments, max_length: float, margin: int = 0) -> int:
    """An even length, at most `max_length`, whose frames cover at least half of the samples."""
    lengths = np.sort(np.maximum(segments.lengths - 2 * margin, 0))
    weighted_median = lengths[lengths.cumsum().searchsorted(lengths.sum() / 2)]
    half_length = int(min(max_length, weighted_median)) // 2
    return 2 * int(scipy.fft.prev_fast_len(half_length, real=True)) or 1


@lru_cache(2)
def get_window(length: int) -> np.ndarray:
    window = np.square(np.square(get_sine_window(length)))
    return np.asarray(window / np.linalg.norm(window))


def transform_frames(x: Array, starts: Array, length: int) -> Array:
    """The windowed FFT of each frame, from `(..., n_samples)` to `(..., n_frames, n_bins)`."""
    frames = gather_frames(x, starts, length)
    frames *= asarray_like(get_window(length), x, x.dtype)
    return get_fft_module(x).rfft(frames)


def compute_cospectra(*stfts: np.ndarray) -> np.ndarray:
    """Real cross-spectra, of shape `(n_bins, n_signals, n_signals)`, from `transform_frames`."""
    n_frames, n_bins = stfts[0].shape
    spectra = np.empty((len(stfts), len(stfts), n_bins))
    for i, j in combinations_with_replacement(range(len(stfts)), 2):
        spectra[i, j] = spectra[j, i] = sum_real_products(stfts[i], stfts[j]) / n_frames
    return spectra.transpose(2, 0, 1)


def compute_power_spectra(regressors: Regressors, starts: np.ndarray, length: int) -> np.ndarray:
    """Shape `(n_terms, n_bins)`, on the host."""
    return np.asarray(_sum_spectra(regressors, None, starts, length)[0] / len(starts))


def compute_coherence(regressors: Regressors, stft: Array, starts: Array, length: int) -> Array:
    """Magnitude-squared coherence with a target's `stft`, in its precision: `(n_terms, n_bins)`."""
    coherency = compute_coherency(regressors, stft, starts, length)
    return np.minimum(coherency.real**2 + coherency.imag**2, 1)


def compute_coherency(regressors: Regressors, stft: Array, starts: Array, length: int) -> Array:
    """The normalized mean of each term's spectrum times the conjugate of a target's `stft`."""
    power, real, imag = _sum_spectra(regressors, stft, starts, length)
    norm = power * sum_real_products(stft, stft)
    return (real + 1j * imag) / np.sqrt(np.where(norm > 0, norm, 1))


def _sum_spectra(regressors: Regressors, stft: Array | None, starts: Array, length: int) -> Array:
    """Shape `(1 or 3, n_terms, n_bins)`: power, then both parts of the product with any `stft`."""
    data, n_terms, chunk_size = regressors.data, regressors.n_terms, regressors.values_per_chunk
    max_terms = max(chunk_size // (_MIN_FRAMES_PER_CHUNK * length), _MIN_TERMS_PER_CHUNK)
    labels = np.arange(n_terms) // max_terms
    groups = [regressors.select_terms(labels == i) for i in range(ceil_div(n_terms, max_terms))]
    max_frames = max(chunk_size // (groups[0].n_terms * length), _MIN_FRAMES_PER_CHUNK)
    chunks = np.array_split(np.arange(len(starts)), ceil_div(len(starts), max_frames))
    # On a device all chunks are read at one length, so that they share a compiled function.
    min_extent = max(int(np.ptp(starts[i])) for i in chunks) if prefers_static_shapes(data) else 0

    def reduce_chunk(task: tuple[Regressors, np.ndarray]) -> ArrayTuple:
        group, chunk = task
        first, last = int(starts[chunk[0]]), int(starts[chunk[-1]])
        x = group.read_slice(first, max(last, first + min_extent) + length)
        target_stft = None if stft is None else stft[chunk[0] : chunk[-1] + 1]
        return _sum_frames(x, starts[chunk] - first, target_stft, length)

    partials = threads.parallel_map(reduce_chunk, list(product(groups, chunks)))
    sums = [[to_host(x) for x in sum_partials(next(partials) for _ in chunks)] for _ in groups]
    return np.concatenate(sums, axis=1, dtype=float)


@jit_if_jax("length")
def _sum_frames(x: Array, starts: Array, target_stft: Array | None, length: int) -> ArrayTuple:
    xp = get_namespace(x)
    if target_stft is not None and target_stft.dtype == np.complex64:
        x = xp.astype(x, xp.float32)
    spectra = transform_frames(x, starts, length)
    power = sum_real_products(spectra, spectra)
    if target_stft is None:
        return (power,)
    spectra *= xp.conj(asarray_like(target_stft, x))
    cross = xp.sum(spectra, axis=1)
    return power, xp.real(cross), xp.imag(cross)
