"""The properties of a group of principal directions that distinguish a source from noise."""

import math
from functools import cached_property

import numpy as np

from ...solvers.whitening.decomposition import ChannelStatistics
from . import signal_statistics as statistics

_MIN_PROBE_ROWS = 64  # with fewer, no property holds
_MAX_RIPPLE = 0.08  # a Butterworth filter of order 4, or a windowed sinc, gives under 0.05
_MAX_STOPBAND_GAIN = 0.1  # for white noise, about chi-squared(8) / 8 < 0.1: probability 0.001
_UNIFORM_KURTOSIS = -1.2
# A sum of uniform errors is within this range if one of them has 93% of the variance.
_UNIFORM_KURTOSIS_RANGE = 0.15
_MAX_KURTOSIS = 1.0  # with the envelope removed; floating-point steps vary with the value
_MIN_MAGNITUDE_CORRELATION = 0.15  # of noise whose varying step explains a kurtosis of 0.3
_N_SIGMAS = 4.5


class Evidence:
    """Each property tests the median of a statistic over the group, when it is first read."""

    def __init__(
        self, probe: np.ndarray, channels: ChannelStatistics, axes: np.ndarray, singular: np.ndarray
    ) -> None:
        self._probe, self._channels, self._axes, self._singular = probe, channels, axes, singular
        self._is_testable = len(probe) >= _MIN_PROBE_ROWS

    @cached_property
    def is_colored(self) -> bool:
        """Whether the spectrum is not flat in its passband."""
        if not self._is_testable:
            return False
        spectra, n_frames = self._welch_spectra
        ripple = np.median(statistics.compute_passband_ripple(spectra))
        return bool(ripple > _MAX_RIPPLE + 3 / n_frames)  # a Welch estimate adds 1 / n_frames

    @cached_property
    def is_filtered(self) -> bool:
        """Whether the spectrum has a stopband."""
        if not self._is_testable:
            return False
        gains = statistics.compute_stopband_gain(self._signals, self._welch_spectra[0])
        return bool(np.median(gains) < _MAX_STOPBAND_GAIN)

    @property
    def is_uniform(self) -> bool:
        """Whether it is filtered and uniform: a source, or the error of one coarse channel."""
        return (
            self.is_filtered and abs(self._kurtosis - _UNIFORM_KURTOSIS) < _UNIFORM_KURTOSIS_RANGE
        )

    @property
    def is_nongaussian(self) -> bool:
        """Whether it is significantly so, in a way that rounding does not explain."""
        return self._is_testable and (self._is_extreme or self._is_heavy_tailed)

    @property
    def is_strongly_nongaussian(self) -> bool:
        """Whether it is more so than noise with a slowly changing step can be."""
        return self.is_nongaussian and (self._is_extreme or self._local_kurtosis > _MAX_KURTOSIS)

    @property
    def is_sparse(self) -> bool:
        return self._is_testable and (
            self._is_intermittent or (self._kurtosis > 10 and self._is_heavy_tailed)
        )

    @property
    def follows_magnitude(self) -> bool:
        """Whether the variance grows with the values, as a float's step does."""
        return self._is_testable and self._magnitude_correlation > self._margin / 1.5

    @cached_property
    def _raw_signals(self) -> np.ndarray:
        scaled = (self._probe - self._channels.mean) * self._channels.weights
        return np.asarray((self._axes / self._singular).T @ scaled.T)

    @cached_property
    def _signals(self) -> np.ndarray:
        return statistics.standardize_rows(self._raw_signals)

    @cached_property
    def _welch_spectra(self) -> tuple[np.ndarray, int]:
        return statistics.compute_spectra(self._signals)

    @cached_property
    def _margin(self) -> float:
        # A narrow passband leaves fewer independent samples, and so larger standard errors.
        inflation = np.median(np.mean(self._welch_spectra[0] ** 2, axis=1))
        return _N_SIGMAS * math.sqrt(inflation / len(self._probe))

    @cached_property
    def _kurtosis(self) -> float:
        return float(np.median(statistics.compute_kurtosis(self._signals)))

    @cached_property
    def _local_kurtosis(self) -> float:
        signals = statistics.remove_envelope(self._signals)
        return float(np.median(statistics.compute_kurtosis(signals)))

    @cached_property
    def _magnitude_correlation(self) -> float:
        magnitudes = (self._axes**2).T @ np.square(self._probe * self._channels.weights).T
        powers = statistics.standardize_rows(np.stack([self._signals**2, magnitudes]))
        return float(np.median(np.mean(powers[0] * powers[1], axis=1)))

    @cached_property
    def _is_intermittent(self) -> bool:
        # Each has unit variance over all samples, so a low variance means events outside the probe.
        return bool(np.median(self._raw_signals.var(axis=1)) < 0.25)

    @property
    def _is_heavy_tailed(self) -> bool:
        is_significant = self._kurtosis > math.sqrt(24) * self._margin
        return is_significant and self._magnitude_correlation < _MIN_MAGNITUDE_CORRELATION

    @cached_property
    def _is_extreme(self) -> bool:
        skewness = np.median(abs(np.mean(self._signals**2 * self._signals, axis=1)))
        is_skewed = bool(skewness > math.sqrt(15 * max(1, 1 + self._kurtosis)) * self._margin)
        is_light_tailed = self._kurtosis < _UNIFORM_KURTOSIS + _UNIFORM_KURTOSIS_RANGE
        return self._is_intermittent or is_skewed or (is_light_tailed and not self.is_uniform)
