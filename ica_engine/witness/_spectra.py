"""Amplitude spectra, and the ranking of witnesses."""

from typing import Any, NamedTuple

import numpy as np

from ..backends.arrays import Array, asarray_like, to_host
from ..backends.settings import configure_backend, enable_float64
from ..dsp import welch
from ..dsp.regressors import Regressors
from ..dsp.segments import Segments
from ..reductions.masked import sum_target_products
from ..validation import signals
from ..validation.arrays import get_result_dtype
from ..validation.parameters import check_parameter, is_real
from ..validation.time_series import align_inputs, as_hertz

_MIN_FRAME_LENGTH = 8


class Spectrum(NamedTuple):
    """The result of `amplitude_spectrum`."""

    frequencies: Array
    density: Array
    """One-sided, in the signal's unit per √Hz."""


class Ranking(NamedTuple):
    """The result of `rank_channels`."""

    order: Array
    """Column indices, the best witness first."""
    score: Array
    """From 0 to 1, in the original column order."""


def amplitude_spectrum(
    x: Any, fs: float, mask: Any = None, *, resolution: float | None = None
) -> Spectrum:
    """The amplitude spectral density, by Welch's method with a sin⁴ window.

    Parameters
    ----------
    x : array of shape (n_samples,) or (n_samples, n_channels)
    fs : float
        The sampling rate in Hz.
    mask : boolean array of shape (n_samples,), optional
        True for the samples to use.
    resolution : float, optional
        The spacing of the frequencies in Hz. By default a frame is about an eighth of the
        recording, and at most 16,384 samples.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import witness
    >>> noise = np.random.default_rng(0).normal(size=100_000)
    >>> frequencies, density = witness.amplitude_spectrum(noise, fs=200)
    >>> print(np.median(density).round(2))  # √(2 / fs)
    0.1
    """
    fs = signals.as_sampling_rate(fs)
    X = signals.as_signals(x, "x", 2)
    data, dtype = X.data, get_result_dtype(X.data)
    segments = signals.mask_to_segments(mask, data.shape[0])
    if resolution is None:
        length = _select_frame_length(segments, min(len(segments.rows) / 8, 2**14))
    else:
        min_resolution = fs / segments.lengths.max()
        valid = is_real(resolution) and min_resolution * (1 - 1e-9) <= resolution <= fs / 2
        expected = f"from {min_resolution:g} to {fs / 2:g} Hz for this recording"
        check_parameter("resolution", resolution, valid, expected)
        length = round(fs / resolution)
    with enable_float64(data), configure_backend(data, signals.PASS_COST):
        regressors = signals.build_regressors(X, segments)
        starts = segments.get_frame_starts(length, max(length // 4, 1))
        power = welch.compute_power_spectra(regressors, starts, length)
        bins = np.arange(power.shape[1])
        power = power * np.where((bins > 0) & (2 * bins < length), 2, 1)
        density = signals.convert_output(np.sqrt(power.T / fs) * regressors.scale, X, dtype)
    return Spectrum(asarray_like(np.fft.rfftfreq(length, 1 / fs), data, dtype), density)


def rank_channels(
    witnesses: Any,
    target: Any,
    fs: float | None = None,
    band: tuple[float, float] | None = None,
    *,
    mask: Any = None,
) -> Ranking:
    """Rank witnesses by their correlation or coherence with a target.

    The score is the magnitude of Pearson's correlation. That reflects only the strongest
    frequencies at zero delay, so with a `band` it is the mean squared coherence there instead.

    Parameters
    ----------
    witnesses : array of shape (n_samples, n_witnesses)
    target : array of shape (n_samples,)
    fs : float, optional
        The sampling rate in Hz, which `band` needs unless the inputs are gwpy time series.
    band : (float, float), optional
    mask : boolean array of shape (n_samples,), optional
        True for the samples to use.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import witness
    >>> W = np.random.default_rng(0).normal(size=(5000, 3))
    >>> witness.rank_channels(W, W[:, 2] - 2 * W[:, 1]).order
    array([1, 2, 0])
    """
    witnesses, target, grid, *_ = align_inputs(witnesses, target, as_hertz(fs, "fs"))
    normalized_band = signals.normalize_band(band, grid.rate if grid else fs)
    X, y = signals.as_signals(witnesses, "witnesses", 2), signals.as_signal(target, "target")
    signals.check_same_length(X, y)
    data, dtype = X.data, get_result_dtype(X.data)
    segments = signals.mask_to_segments(mask, data.shape[0])
    with enable_float64(data), configure_backend(data, signals.PASS_COST):
        regressors = signals.build_regressors(X, segments)
        (standardized,), _ = signals.standardize_on_host(y, segments)
        if normalized_band is None:
            score = _compute_correlation(regressors, standardized, segments)
        else:
            score = _compute_mean_coherence(regressors, standardized, segments, *normalized_band)
    order = np.argsort(-score, kind="stable")
    return Ranking(asarray_like(order, data), asarray_like(score, data, dtype))


def _compute_correlation(regressors: Regressors, y: np.ndarray, segments: Segments) -> np.ndarray:
    """Each term's absolute Pearson correlation with the centered `y`, `(n_positions,)`."""
    data, mean, scale = regressors.data, regressors.mean, regressors.scale
    padded, mask = np.zeros(data.shape[0]), segments.to_mask(data.shape[0])
    padded[regressors.rows] = y
    divisor = scale if abs(np.log10(scale)).max() > 100 else None  # only if squares could overflow
    cross, power = map(to_host, sum_target_products(data, mask, mean, divisor, padded))
    norm = power * (y @ y)
    return np.asarray(np.minimum(abs(cross) / np.sqrt(np.where(norm > 0, norm, 1)), 1))


def _select_frame_length(segments: Segments, max_length: float) -> int:
    if (length := welch.select_frame_length(segments, max_length)) < _MIN_FRAME_LENGTH:
        raise ValueError(
            f"A spectrum needs several gap-free frames of {_MIN_FRAME_LENGTH} samples or more, "
            "which cover half of the samples. Use a longer recording, or a mask with fewer gaps."
        )
    return length


def _compute_mean_coherence(
    regressors: Regressors, y: np.ndarray, segments: Segments, low: float, high: float
) -> np.ndarray:
    # Many short frames reduce the bias of coherence, but a narrow band needs long ones.
    n_samples = len(segments.rows)
    preferred_length = max(min(n_samples / 16, 8192), 4 * welch.MAIN_LOBE_BINS / (high - low))
    length = _select_frame_length(segments, min(preferred_length, n_samples / 4))
    starts = segments.get_frame_starts(length, length // 3)
    stft = welch.transform_frames(y, starts, length)
    coherence = welch.compute_coherence(regressors, stft, starts, length)
    return np.asarray(coherence[:, round(low * length) : round(high * length) + 1].mean(axis=1))
