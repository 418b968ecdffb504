"""Envelope spectra, in which periodic impacts appear as harmonics of their rate."""

from typing import Any, NamedTuple

import numpy as np
from scipy import fft

from ..backends.arrays import is_array, to_host
from ..validation.arrays import as_matrix, raise_not_finite
from ..validation.parameters import check_parameter
from ._geometry import check_positive

_GUARD_BINS = 128
_MIN_DECIMATION = 4  # three FFTs cost less than one above a factor of 3


class EnvelopeSpectrum(NamedTuple):
    frequencies: np.ndarray
    """In Hz."""
    amplitude: np.ndarray
    band: tuple[float, float]
    """The band that was demodulated, in Hz."""


def as_channels(X: Any) -> np.ndarray:
    """Convert a vector or matrix to a finite `(n_samples, n_channels)` NumPy array."""
    if np.ndim(X) == 1:
        X = (X if is_array(X) else np.asarray(X))[:, None]
    data = to_host(as_matrix(X, min_samples=2))
    if not np.isfinite(data).all():
        raise_not_finite(data)
    return data


def envelope_spectrum(
    x: Any, fs: float, band: tuple[float, float] | None = None
) -> EnvelopeSpectrum:
    """The amplitude spectrum of a signal's mean-removed Hilbert envelope, with a Hann window.

    Parameters
    ----------
    x : array of shape (n_samples,)
    fs : float
        The sampling rate in Hz.
    band : (float, float), optional
        The band to demodulate, in Hz: ideally a resonance that the impacts excite. By default,
        the full band. The spectrum extends up to the bandwidth.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.bearing import envelope_spectrum
    >>> t = np.arange(8000) / 8000
    >>> x = (1 + 0.5 * np.cos(2 * np.pi * 70 * t)) * np.cos(2 * np.pi * 2000 * t)
    >>> frequencies, amplitude, _ = envelope_spectrum(x, 8000, band=(1500, 2500))
    >>> float(frequencies[amplitude.argmax()]), float(amplitude.max().round(3))
    (70.0, 0.5)
    """
    check_positive("fs", fs)
    data = as_channels(x)
    check_parameter("The shape of x", data.shape, data.shape[1] == 1, "that of one signal")
    low, high = map(float, (0, fs / 2) if band is None else band)
    check_parameter("band", band, 0 <= low < high <= fs / 2, f"(low, high) in 0 to {fs / 2:g} Hz")
    n_samples, n_fft = len(data), fft.next_fast_len(len(data), real=True)
    frequencies = fft.rfftfreq(n_fft, 1 / fs)
    spectrum = fft.rfft(data[:, 0] - data.mean(dtype=float), n_fft)
    in_band = spectrum[slice(*frequencies.searchsorted((low, high), "right"))]
    if (n_bins := len(in_band)) < 4:
        raise ValueError(f"x has {n_samples} samples, too few to resolve band=({low:g}, {high:g}).")
    n_ifft = fft.next_fast_len(2 * n_bins)
    analytic = fft.ifft(in_band, n_ifft)[: round(n_ifft * n_samples / n_fft)]
    envelope = abs(analytic) * (2 * n_ifft / n_fft)
    amplitude = abs(transform_envelopes(envelope[None], n_ifft, n_bins)[0])
    return EnvelopeSpectrum(frequencies[:n_bins], amplitude, (low, high))


def transform_envelopes(envelopes: np.ndarray, n_fft: int, n_bins: int) -> np.ndarray:
    """The first `n_bins` of the Hann-windowed FFT of mean-removed `(n_rows, length)` envelopes.

    The result is in amplitude units.
    """
    n_rows, length = envelopes.shape
    window = np.sin(np.arange(length, dtype=envelopes.dtype) * (np.pi / length)) ** 2
    window *= 2 / window.sum()
    # Zero padding costs less after decimation. The window makes the envelopes periodic, so that
    # truncating their spectra, a guard band above `n_bins`, decimates them without edge effects.
    n_decimated = fft.next_fast_len(n_bins + _GUARD_BINS, real=True)
    is_decimated = n_fft % 2 == 0 and n_fft >= max(2 * length, _MIN_DECIMATION * 2 * n_decimated)
    padded = allocate_fft_batch(n_rows, n_fft // 2 if is_decimated else n_fft, window.dtype)
    centered = np.subtract(envelopes, (envelopes @ window / 2)[:, None], padded[:n_rows, :length])
    centered *= window
    spectra = fft.rfft(padded)
    if is_decimated:
        spectra = fft.rfft(fft.irfft(spectra, n_decimated), 2 * n_decimated)
    return np.asarray(spectra[:n_rows, :n_bins])


def allocate_fft_batch(n_rows: int, length: int, dtype: np.dtype) -> np.ndarray:
    """Zeros of at least `n_rows` rows: SciPy transforms four rows by SIMD faster than two."""
    return np.zeros((n_rows + -n_rows % 4 * (n_rows % 4 > 1), length), dtype)
