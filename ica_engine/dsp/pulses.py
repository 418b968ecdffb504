"""Detection of regular pulses, such as heartbeats."""

from typing import NamedTuple

import numpy as np
import scipy  # which loads scipy.signal lazily

_MIN_PULSE_INTERVAL = 0.15  # seconds
_BEAT_SECONDS = (-0.2, 0.4)  # from the P wave to the end of the T wave, relative to the R peak


class Pulses(NamedTuple):
    rate_per_minute: float
    regularity: float  # the fraction of the time in intervals within 15% of the median


def find_regular_pulses(source: np.ndarray, fs: float) -> Pulses | None:
    """The pulses of a unit-variance `source`, or None if the peak intervals are irregular."""
    min_interval = max(_MIN_PULSE_INTERVAL * fs, 2)
    intervals = np.diff(_find_peaks(source, min_interval))
    if len(intervals) < 6:
        return None
    inliers = intervals[abs(intervals / np.median(intervals) - 1) < 0.15]
    regularity = float(inliers.sum() / len(source))
    # Noise gives regular intervals too, but only close to `min_interval`.
    is_regular = regularity > 0.7 and inliers.mean() > 1.4 * min_interval
    return Pulses(float(60 * fs / inliers.mean()), regularity) if is_regular else None


def compute_beat_fraction(source: np.ndarray, fs: float) -> float:
    """The fraction of the variance of a unit-variance `source` that its mean heartbeat explains."""
    lags = np.arange(*(round(seconds * fs) for seconds in _BEAT_SECONDS))
    peaks = _find_peaks(source, lags[-1])
    indices = peaks[(peaks + lags[0] >= 0) & (peaks + lags[-1] < len(source)), None] + lags
    if len(indices) < 2:
        return 0.0
    beats, residual = source[indices], source.copy()
    # Each beat is predicted by the mean of the others, so that noise explains nothing.
    np.subtract.at(residual, indices, (beats.sum(axis=0) - beats) / (len(beats) - 1))
    return float(1 - residual.var())


def _find_peaks(source: np.ndarray, min_interval: float) -> np.ndarray:
    magnitude = abs(source)
    height = max(2.0, np.quantile(magnitude[:: len(magnitude) // 2**14 + 1], 0.998) / 2)
    return np.asarray(scipy.signal.find_peaks(magnitude, height, distance=min_interval)[0])
