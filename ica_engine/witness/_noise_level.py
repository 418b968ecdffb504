"""The noise floor of a periodogram `power`, of shape `(n_bins,)`, excluding spectral lines."""

import numpy as np
from scipy.ndimage import maximum_filter1d, median_filter, uniform_filter1d

from ..dsp.median import compute_median
from ..dsp.welch import MAIN_LOBE_BINS

_MAX_WIDTH = 257  # of the smoothing window, in bins
_LINE_THRESHOLD = 7.0  # times the local level: noise exceeds it once in a thousand bins
_KNEES = np.array([1.0, 4, 8, 16, 32, 64, 128])  # in bins
_LOG_FREQUENCIES = np.log(np.hypot(_KNEES[:, None], np.arange(_MAX_WIDTH)))  # a row per knee
_NULL_THRESHOLD = 25.0  # the sum of squares that a slope explains in white noise, at 3 sigma
_TINY = np.finfo(float).tiny


def estimate_noise(
    power: np.ndarray, trend: np.ndarray, start: int, stop: int
) -> tuple[np.ndarray, np.ndarray]:
    """A range of bins that includes `start:stop`, and the noise power in each."""
    width = _get_window_width(power)
    margin = width + MAIN_LOBE_BINS
    bins = np.arange(max(start - margin, 0), min(stop + margin, len(power)))
    # A running median would flatten the low-frequency `trend`, so that is divided out first.
    trend, power = trend.take(bins, mode="clip"), power[bins[0] : bins[-1] + 1]
    level = trend * median_filter(power / trend, width, mode="mirror") / np.log(2)
    # The mean of the bins without lines has less variance than the median, and no bias from lines.
    ratio = power / np.maximum(level, _TINY)
    is_noise = _exclude_lines(ratio > _LINE_THRESHOLD, 2)
    total, count = uniform_filter1d(np.array([ratio * is_noise, is_noise]), width, mode="mirror")
    return bins, level * (total + 1e-3) / (count + 1e-3) + _TINY


def fit_power_law(power: np.ndarray) -> np.ndarray:
    """A power law with a knee, fitted to the lowest bins and scaled to 1 at the last of them."""
    # Linear detrending has removed the power of the first two bins.
    y = np.log(power[2 : _get_window_width(power)] + _TINY)
    x, split = _LOG_FREQUENCIES[:, 2 : 2 + len(y)], len(y) // 3
    (x_low, x_high), (y_low, y_high) = (
        (compute_median(v[:split]), compute_median(v[split:])) for v in (x[0], y)
    )
    # A median-based slope locates the lines, and each refit without them locates them better.
    fit = x[0] * (y_high - y_low) / (x_high - x_low)
    # The lowest bins have the most leverage, so they are included only if they agree with the fit.
    for n_skipped in (len(y) // 16, 0, 0):
        residual = y - fit
        is_noise = _exclude_lines(
            residual - compute_median(residual) > np.log(_LINE_THRESHOLD / np.log(2)),
            MAIN_LOBE_BINS,
        )
        is_noise[:n_skipped] = False
        if 2 * (count := np.count_nonzero(is_noise)) < len(y):
            return np.ones(2 + len(y))
        centered = (x - (x @ is_noise / count)[:, None]) * is_noise
        slopes = centered @ y / np.vecdot(centered, centered)
        explained = slopes * (centered @ y)
        best = (explained - _NULL_THRESHOLD / 3 * (_KNEES > 1)).argmax()  # penalizes a knee
        fit = slopes[best] * x[best]
    slope = slopes[best] if explained[best] > _NULL_THRESHOLD else 0
    return np.asarray(np.exp(slope * (_LOG_FREQUENCIES[best, : 2 + len(y)] - x[best, -1])))


def _get_window_width(power: np.ndarray) -> int:
    return min(max(len(power) // 4, 32) | 1, _MAX_WIDTH)


def _exclude_lines(is_line: np.ndarray, radius: int) -> np.ndarray:
    """The mask of the bins that are more than `radius` from every line."""
    return np.asarray(maximum_filter1d(is_line, 2 * radius + 1) == 0)
