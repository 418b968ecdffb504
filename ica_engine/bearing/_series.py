"""Search for a harmonic series in the envelope spectra of all signals and bands."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ._lines import MAIN_LOBE_BINS, MAX_ALIAS_RATIO, compute_neg_log_p, take_bins
from ._scan import BandScan

_MAX_HARMONICS = 8
_MAX_SMEARED_HARMONICS = 3
_MIN_SNR = 2.0  # of the fundamental; in a long recording any ripple is statistically significant
_MIN_NEG_LOG_P = 3  # of one harmonic; noise exceeds it with a probability of about 1/200
_MAX_CANDIDATES = 8


class SearchRange(NamedTuple):
    expected: float  # in Hz, like the next two
    low: float
    high: float
    width: float = 0.0  # of each line, relative to its frequency; 0 for the window's own
    is_speed_known: bool = True


class Series(NamedTuple):
    score: float  # -log10 of the p-value, corrected for the search
    expected: float
    frequency: float
    orders: tuple[int, ...]  # of the significant harmonics
    row: int  # signal_index * n_bands + band_index
    width: float


def find_series(spectra: np.ndarray, scan: BandScan, search: SearchRange) -> Iterator[Series]:
    """Yield the best distinct series in `(n_signals * n_bands, n_bins)` `spectra`, in order."""
    step, (expected, low, high, width, _) = scan.step, search
    max_harmonics = _MAX_SMEARED_HARMONICS if width else _MAX_HARMONICS
    orders = np.arange(1, min(max_harmonics, int((spectra.shape[1] - 1) * step / high)) + 1)
    line_bins = width * expected / step
    if width and line_bins < 2 * MAIN_LOBE_BINS:
        return
    spacing = step * (line_bins / 4 if width else 1 / len(orders))
    candidates = np.linspace(low, high, int((high - low) / spacing) + 2)
    bins = np.outer(candidates, orders) / step

    fundamentals = _measure_lines(spectra, bins[:, 0], line_bins)
    offset = max(2, line_bins / 2)
    sides = [_measure_lines(spectra, bins[:, 0] + sign * offset, line_bins) for sign in (-1, 1)]
    # Peaks far below the maximum of their band or signal are sidelobes and aliases.
    min_snr = np.maximum(MAX_ALIAS_RATIO * scan.peak_snr, _MIN_SNR).reshape(-1, 1)
    rows, indices = np.nonzero(fundamentals >= np.maximum(np.maximum(*sides), min_snr))
    if not len(rows):
        return
    if width:
        lines = [_measure_lines(spectra, bins[:, k - 1], k * line_bins) for k in orders]
        heights = np.stack([line[rows, indices] for line in lines], axis=1)
    else:
        heights = spectra[rows[:, None], np.rint(bins).astype(int)[indices]]
    counts = scan.n_segments * np.maximum(1, orders * line_bins / MAIN_LOBE_BINS)
    # Harmonics are clipped to the fundamental, so that one spurious line cannot form a series.
    clipped = np.minimum(heights, heights[:, :1])
    means = (clipped * counts).cumsum(axis=1) / counts.cumsum()
    neg_log_p = compute_neg_log_p(means, counts.cumsum()).max(axis=1)
    # Bonferroni correction for the rows, the frequencies and the number of harmonics
    scores = (neg_log_p - math.log(fundamentals.size * len(orders))) / math.log(10)

    for _ in range(_MAX_CANDIDATES):
        best = int(scores.argmax())
        if scores[best] <= 0:
            return
        is_near = abs(candidates[indices] - candidates[indices[best]]) < offset * step
        same_peak = np.flatnonzero(is_near & (rows == rows[best]))
        peak = same_peak[np.log1p(heights[same_peak]).sum(axis=1).argmax()]
        significant = orders[compute_neg_log_p(heights[peak], counts) > _MIN_NEG_LOG_P]
        hz, row = float(candidates[indices[peak]]), int(rows[best])
        yield Series(float(scores[best]), expected, hz, tuple(significant.tolist()), row, width)
        scores[is_near] = 0


def _measure_lines(spectra: np.ndarray, bins: np.ndarray, line_bins: float) -> np.ndarray:
    """The mean of `(n_rows, n_bins)` `spectra` over `line_bins` around each of ascending `bins`."""
    if not line_bins:
        return take_bins(spectra, bins)
    start, stop = max(int(bins[0] - line_bins), 0), int(bins[-1] + line_bins)
    # One narrow line must not pass for a smeared one, so each bin is clipped.
    smoothed = uniform_filter1d(np.minimum(spectra[:, start:stop], 20), round(line_bins))
    return take_bins(smoothed, bins - start)
