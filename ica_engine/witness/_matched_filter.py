"""The matched filter for a sinusoid of unknown phase."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.fft

from ..backends.arrays import Array, asarray_like, get_namespace, to_host
from ..backends.elementwise import row_dot
from ..backends.settings import configure_backend, enable_float64, jit_if_jax
from ..backends.signal import get_fft_module
from ..dsp.stft import pad_zeros
from ..validation import signals
from ..validation.arrays import get_result_dtype
from ._noise_level import estimate_noise, fit_power_law

_MIN_SAMPLES = 32
_SIGNAL_TAPER = 0.08  # fraction of the samples: stops far leakage, and costs 1.5% of the SNR
_NOISE_TAPER = 0.75
_KERNEL_RADIUS = 12  # in bins, for an interpolation error of 1e-11
_KERNEL_VARIANCE = _KERNEL_RADIUS / (1.5 * np.pi)  # of the Gaussian kernel, in bins squared
_FREQUENCIES_PER_CHUNK = 2048  # their neighboring bins then fit in the cache
_MIN_SPECTRAL_SLOPE = -1.5
_MAX_DIFFERENCES = 2


class Peak(NamedTuple):
    """The result of `peak_frequency`: a frequency in Hz, and its SNR."""

    frequency: float
    snr: float


def snr_scan(x: Any, fs: float, frequencies: Any) -> Array:
    """The matched-filter SNR of a sinusoid of unknown phase, at each frequency.

    An amplitude A over T seconds, in noise of one-sided density S, gives A √(T / S). Noise
    alone gives a mean square of 2. S is estimated from `x` itself excluding spectral lines, so
    any narrow line counts as a signal.

    Parameters
    ----------
    x : array of shape (n_samples,) or (n_samples, n_channels)
    fs : float
        The sampling rate in Hz.
    frequencies : float or array
        In Hz, on any grid.

    Returns
    -------
    array with the shape of `frequencies`, and then the channels of a 2-D `x`

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import witness
    >>> noise = np.random.default_rng(0).normal(size=20_000)
    >>> x = witness.inject(noise, fs=100, frequency=7.3, amplitude=0.2)
    >>> witness.snr_scan(x, 100, [7.2, 7.3]) > 15
    array([False,  True])
    """
    X = signals.as_signals(x, "x", _MIN_SAMPLES)
    normalized, dtype = signals.normalize_frequencies(frequencies, fs), get_result_dtype(X.data)
    with enable_float64(X.data), configure_backend(X.data, 1):
        scanner = _SNRScanner(X, normalized.min(initial=0.5), normalized.max(initial=0))
        snr = scanner.compute_snr(normalized.ravel()).T.reshape(*normalized.shape, X.data.shape[1])
        return asarray_like(snr[..., 0] if X.is_1d else snr, X.data, dtype)


def peak_frequency(x: Any, fs: float, band: tuple[float, float] | None = None) -> Peak:
    """The frequency in Hz at which `snr_scan` is highest, within `band` if one is given.

    It is the maximum-likelihood estimate of a sinusoid's frequency.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import witness
    >>> noise = np.random.default_rng(0).normal(size=20_000)
    >>> x = witness.inject(noise, fs=100, frequency=7.3, amplitude=0.2)
    >>> round(witness.peak_frequency(x, 100).frequency, 3)
    7.3
    """
    fs = signals.as_sampling_rate(fs)
    X = signals.as_signal(x, "x", _MIN_SAMPLES)
    n_samples = X.data.shape[0]
    low, high = signals.normalize_band(band, fs) or (1 / n_samples, 0.5 - 1 / n_samples)
    with enable_float64(X.data), configure_backend(X.data, 1):
        scanner = _SNRScanner(X, low, high)
        low, high = np.clip(scanner.bracket_peak(), low, high)
        grid = np.linspace(low, high, 201)
        snr = scanner.compute_snr(grid)[0]
    return Peak(float(grid[snr.argmax()] * fs), float(snr.max()))


class _SNRScanner:
    """Each channel's SNR from `low` to `high`. All frequencies are in cycles per sample."""

    def __init__(self, X: signals.Signals, low: float, high: float) -> None:
        n_samples = X.data.shape[0]
        segments = signals.mask_to_segments(None, n_samples)
        regressors = signals.build_regressors(X, segments, "Interpolate the gap, or crop x.")
        self.n_fft = n_fft = scipy.fft.next_fast_len(n_samples, real=True)
        self.band, self.time = (low, high), np.arange(n_samples) - (n_samples - 1) / 2
        x = regressors.read_slice(0, n_samples)
        noise_window = _build_window(n_samples, _NOISE_TAPER)
        for n_differences in range(_MAX_DIFFERENCES + 1):
            # A steeper spectrum would leak through the signal window. Filtering preserves the SNR.
            x = _detrend_linear(x, self.time, difference=n_differences > 0)
            powers = _compute_power(to_host(_compute_rfft(x, noise_window, n_fft)))
            trends = [fit_power_law(power) for power in powers]
            if min(np.log(t[12] / t[3]) for t in trends) > _MIN_SPECTRAL_SLOPE * np.log(4):
                break
        self.x, self.window = x, _build_window(n_samples, _SIGNAL_TAPER)
        bins = int(min(low, high) * n_fft), int(high * n_fft) + 2
        self.levels = [estimate_noise(*args, *bins) for args in zip(powers, trends, strict=True)]

    def compute_snr(self, frequencies: np.ndarray) -> np.ndarray:
        """Shape `(n_channels, n_frequencies)`, interpolated from one oversampled FFT."""
        offsets, n_fft = np.arange(1 - _KERNEL_RADIUS, _KERNEL_RADIUS + 1), 2 * self.n_fft
        phases = np.exp(2j * np.pi * self.time[-1] / n_fft * offsets)  # centers the time origin
        windows = np.lib.stride_tricks.sliding_window_view(self._spectrum, len(offsets), axis=1)
        power = np.empty((len(windows), len(frequencies)))
        for i in range(0, len(frequencies), _FREQUENCIES_PER_CHUNK):
            fraction, bins = np.modf(frequencies[i : i + _FREQUENCIES_PER_CHUNK] * n_fft)
            neighbors = windows[:, bins.astype(int) + 1]
            neighbors *= np.exp((fraction[:, None] - offsets) ** 2 / (-2 * _KERNEL_VARIANCE))
            power[:, i : i + _FREQUENCIES_PER_CHUNK] = _compute_power(neighbors @ phases)
        return np.asarray(np.sqrt(power / self._interpolate_noise(frequencies)))

    def bracket_peak(self) -> np.ndarray:
        """Two frequencies that bracket the first channel's highest SNR."""
        n_fft, (low, high) = 4 * self.n_fft, self.band
        bins = np.arange(round(low * n_fft), round(high * n_fft) + 1)
        spectrum = to_host(_compute_rfft(self.x, self.window, n_fft))[0, bins[0] : bins[-1] + 1]
        ratio = _compute_power(spectrum) / self._interpolate_noise(bins / n_fft)[0]
        return np.asarray((bins[ratio.argmax()] + np.array([-1, 1])) / n_fft)

    def _interpolate_noise(self, frequencies: np.ndarray) -> np.ndarray:
        indices = frequencies * self.n_fft
        return np.exp([np.interp(indices, bins, np.log(level)) for bins, level in self.levels])

    @cached_property
    def _spectrum(self) -> np.ndarray:
        """The twice oversampled FFT, extended by `_KERNEL_RADIUS` bins past zero and Nyquist.

        The signal is divided by a Gaussian, so that convolving the FFT with that Gaussian's
        transform interpolates it: the nonuniform FFT of Dutt and Rokhlin (1993).
        """
        n_fft = 2 * self.n_fft
        window = np.exp(2 * _KERNEL_VARIANCE * (np.pi / n_fft) ** 2 * self.time**2)
        window *= self.window / np.sqrt(np.pi * _KERNEL_VARIANCE)
        spectrum = to_host(_compute_rfft(self.x, window, n_fft))
        below, above = spectrum[:, _KERNEL_RADIUS:0:-1], spectrum[:, -2 : -2 - _KERNEL_RADIUS : -1]
        return np.concatenate([below.conj(), spectrum, above.conj()], axis=1)


def _compute_power(spectrum: np.ndarray) -> np.ndarray:
    return np.asarray(spectrum.real**2 + spectrum.imag**2)


def _build_window(n_samples: int, taper_fraction: float) -> np.ndarray:
    """A flat window of unit energy, with smooth tapers over `taper_fraction` of its length."""
    taper_length = taper_fraction * n_samples / 2
    t = np.arange(0.5, taper_length) / taper_length
    window = np.ones(n_samples)
    window[: len(t)] = window[: -len(t) - 1 : -1] = t - np.sin(2 * np.pi * t) / (2 * np.pi)
    window /= np.sqrt(window @ window)
    return window


@jit_if_jax("difference")
def _detrend_linear(x: Array, time: Array, difference: bool) -> Array:
    """Detrend each row of `x`, `(n_channels, n_samples)`, or with `difference` its increments."""
    x = pad_zeros(x[:, 1:] - x[:, :-1], 1, 0) if difference else x
    time = asarray_like(time, x)
    x = x - (row_dot(x, time) / row_dot(time, time))[:, None] * time
    x -= get_namespace(x).sum(x, axis=1, keepdims=True) / x.shape[1]
    return x


@jit_if_jax("n_fft")
def _compute_rfft(x: Array, window: Array, n_fft: int) -> Array:
    return get_fft_module(x).rfft(x * asarray_like(window, x), n=n_fft)
