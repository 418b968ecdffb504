"""The STFT and the MDCT along the last axis, and their exact inverses.

Frames have an even `length`, overlap by half, and use the sine window, whose squares sum to one.
They form a tight frame: energy is preserved, white noise stays white, and the inverse is the
least-squares one.
"""

from functools import lru_cache

import numpy as np

from ..backends.arrays import Array, asarray_like, get_device, get_namespace
from ..backends.settings import jit_if_jax
from ..backends.signal import get_fft_module


@jit_if_jax("length")
def stft(x: Array, length: int) -> Array:
    """Transform floats of shape `(..., n_samples)` to `(..., n_frames, length // 2 + 1)`.

    Each sample is in two frames, so the first and last frames are zero-padded.
    """
    return compute_unpadded_stft(_pad_ends(x, length), length)


def compute_unpadded_stft(x: Array, length: int) -> Array:
    """`stft` without the padded frames. `n_samples` must be a multiple of `length // 2`."""
    return get_fft_module(x).rfft(_split_windowed_frames(x, length), norm="ortho")


@jit_if_jax("n_samples")
def istft(spectra: Array, n_samples: int) -> Array:
    """The signals of shape `(..., n_samples)` whose `stft` is nearest to `spectra`."""
    return _overlap_add(get_fft_module(spectra).irfft(spectra, norm="ortho"), n_samples)


def mdct(x: Array, length: int) -> Array:
    """The orthonormal lapped DCT, from `(..., n_samples)` to `(..., n_frames, length // 2)`."""
    pre, post = _compute_twiddles(length, x)
    frames = _split_windowed_frames(_pad_ends(x, length), length)
    spectra = get_fft_module(x).fft(frames * pre, norm="ortho")
    return get_namespace(x).real(spectra[..., : length // 2] * post)


def imdct(spectra: Array, n_samples: int) -> Array:
    length = 2 * spectra.shape[-1]
    pre, post = _compute_twiddles(length, spectra)
    frames = get_fft_module(spectra).fft(spectra * post, n=length, norm="ortho") * pre
    return _overlap_add(get_namespace(spectra).real(frames), n_samples)


def _compute_twiddles(length: int, reference: Array) -> tuple[Array, Array]:
    """The pre- and post-twiddle factors that compute the MDCT with an FFT."""
    xp, phase_step = get_namespace(reference), -2j * np.pi / length
    pre = np.exp(phase_step * np.arange(length) / 2)
    post = 2 * np.exp(phase_step * (np.arange(length // 2) + 0.5) * (0.5 + length / 4))
    dtype = xp.result_type(reference.dtype, xp.complex64)
    return asarray_like(pre, reference, dtype), asarray_like(post, reference, dtype)


def _pad_ends(x: Array, length: int) -> Array:
    hop = length // 2
    return pad_zeros(x, hop, hop + -x.shape[-1] % hop)


def _split_windowed_frames(x: Array, length: int) -> Array:
    xp = get_namespace(x)
    hops = xp.reshape(x, (*x.shape[:-1], -1, length // 2))
    frames = xp.concat([hops[..., :-1, :], hops[..., 1:, :]], axis=-1)
    frames *= asarray_like(get_sine_window(length), x, x.dtype)
    return frames


def _overlap_add(frames: Array, n_samples: int) -> Array:
    """From `(..., n_frames, length)` to `(..., n_samples)`. It may overwrite `frames`."""
    xp, (*batch_shape, _, length) = get_namespace(frames), frames.shape
    frames *= asarray_like(get_sine_window(length), frames, frames.dtype)
    hops = frames[..., 1:, : length // 2] + frames[..., :-1, length // 2 :]
    return xp.reshape(hops, (*batch_shape, -1))[..., :n_samples]


@lru_cache(maxsize=16)
def get_sine_window(length: int) -> np.ndarray:
    return np.sin(np.pi * (np.arange(length) + 0.5) / length)


def pad_zeros(x: Array, before: int, after: int) -> Array:
    xp, device = get_namespace(x), get_device(x)
    zeros = [xp.zeros((*x.shape[:-1], n), dtype=x.dtype, device=device) for n in (before, after)]
    return xp.concat([zeros[0], x, zeros[1]], axis=-1)
