"""The FIR filters that apply frequency-domain matrices to signals."""

import numpy as np
import scipy.fft

from ...backends.arrays import Array, DType, asarray_like, get_namespace, get_widest_float
from ...backends.settings import jit_if_jax
from ...backends.signal import get_fft_module, split_blocks
from ...backends.threads import parallel_map
from ...backends.utils import ceil_div, get_chunk_size
from ...dsp.stft import pad_zeros

_MIN_HOP = 1024


def design_filters(responses: np.ndarray) -> np.ndarray:
    """From `(n_bins, n_outputs, n_inputs)` to `(n_outputs, n_inputs, n_taps)`, centered on lag 0.

    The Nyquist bin repeats the last one. The taper interpolates between the bins without the
    ringing of a truncation, and is exactly one at lag 0, so an identity stays one.
    """
    n_taps = 2 * len(responses)
    responses = np.concatenate([responses, responses[-1:]]).transpose(1, 2, 0)
    taps: np.ndarray = scipy.fft.fftshift(scipy.fft.irfft(responses), axes=2)
    taps *= np.sin(np.pi * np.arange(n_taps) / n_taps)
    return taps


def apply_filters(X: Array, mean: np.ndarray, taps: np.ndarray, dtype: DType) -> Array:
    """Filter `X - mean`, `(n_samples, n_inputs)`, with no delay, in chunks of bounded size.

    Samples beyond either end count as equal to the mean.
    """
    xp, (n_samples, n_inputs), n_taps = get_namespace(X), X.shape, taps.shape[2]
    hop = max(3 * n_taps, _MIN_HOP) if n_samples > 2 * n_taps else n_taps
    gains = get_fft_module(X).rfft(asarray_like(taps, X, dtype), n=hop + n_taps)
    offsets = asarray_like(mean[:, None], X, get_widest_float(X))
    chunk_length = hop * ceil_div(get_chunk_size(X, 2**18, 2**25, 2**22), hop * n_inputs)

    def filter_chunk(start: int) -> Array:
        length = min(chunk_length, n_samples - start)
        first, stop = start - n_taps // 2, min(start + length + n_taps // 2, n_samples)
        padding = max(-first, 0), first + ceil_div(length, hop) * hop + n_taps - stop
        signals = xp.astype(X[max(first, 0) : stop, :].mT - offsets, dtype, copy=False)
        return _convolve_blocks(signals, gains, padding, hop)[:, :length].mT

    return xp.concat(list(parallel_map(filter_chunk, range(0, n_samples, chunk_length))), axis=0)


@jit_if_jax("padding", "hop")
def _convolve_blocks(signals: Array, gains: Array, padding: tuple[int, int], hop: int) -> Array:
    """Overlap-save convolution with the `(n_outputs, n_inputs, n_frequencies)` spectra `gains`."""
    xp, fft, n_taps = get_namespace(signals), get_fft_module(signals), 2 * gains.shape[2] - 2 - hop
    padded = pad_zeros(signals, padding[0], padding[1] + hop - n_taps)
    spectra = fft.rfft(split_blocks(padded, hop, n_taps))
    outputs = gains[:, 0, None, :] * spectra[0, ...]
    for i in range(1, spectra.shape[0]):
        outputs += gains[:, i, None, :] * spectra[i, ...]
    return xp.reshape(fft.irfft(outputs)[..., n_taps:], (gains.shape[0], -1))
