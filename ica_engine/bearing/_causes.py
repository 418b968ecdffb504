"""Causes of envelope spectrum lines other than the fault that is being tested."""

import math

import numpy as np

from ..dsp.median import compute_median
from ._lines import (
    DOMINANT_SNR,
    MAIN_LOBE_BINS,
    MAINS_HZ,
    MAINS_RTOL,
    MIN_SPACING_BINS,
    compute_neg_log_p,
    remove_lines,
    take_bins,
)
from ._scan import BandScan
from ._series import SearchRange, Series

_SPEED_RTOL = 0.001  # the speed variation that order tracking may leave
_MAX_SHAFT_RATIO = 4  # of a shaft harmonic's power to that of its strongest neighbor
_MAX_FLANK_RATIO = 6  # of the window's power at its center to that 2.5 bins away
_MAX_SIDEBAND_RATIO = 8  # of a sideband's power to the median of comparable ones
_MIN_CARRIER_RATIO = 30
_MAX_LOBE_FRACTION = 0.7
_SUBHARMONIC_RATIO = 0.25  # power ratio above which lines count as equally strong


def remove_shaft_harmonics(spectra: np.ndarray, shaft_bins: float) -> np.ndarray:
    """Remove the shaft's harmonics from `(n_rows, n_bins)` `spectra`.

    A line that is far above the adjacent harmonics may be a fault, and keeps its excess.
    """
    bins = shaft_bins * np.arange(1, spectra.shape[1] // shaft_bins + 1)
    heights = _measure_centered_lines(spectra, bins)
    padded = np.pad(heights, ((0, 0), (1, 1)))
    # The ratio applies to the neighbor's power above the noise floor, which is 1.
    limits = 1 + _MAX_SHAFT_RATIO * (np.maximum(padded[:, :-2], padded[:, 2:]) - 1)
    limits[:, 0] = np.inf
    return remove_lines(spectra, bins, np.minimum(heights, limits), _SPEED_RTOL * bins)


def bound_sidebands(
    spectra: np.ndarray, fundamental: float, offsets: np.ndarray, shaft_bins: float
) -> np.ndarray:
    """The `(n_rows, n_offsets)` maximum SNR of a race's sidebands. Frequencies are in bins.

    The races' frequencies sum to a shaft harmonic, so each is a high-order sideband of the other,
    folded at 0 Hz. But a modulation gives each harmonic the same sidebands on both sides, and one
    that reaches a high order also fills the lower ones. A line far above both has another cause.
    """
    bins = abs(np.outer(offsets, [-1, 1, -1, 1]) + fundamental * np.array([1, 1, 2, 2]))
    same_order = compute_median(_measure_centered_lines(spectra, bins))
    low_offsets = np.outer([-1, 1], np.arange(shaft_bins, 1.5 * fundamental, shaft_bins)).ravel()
    low_order = compute_median(_measure_centered_lines(spectra, abs(fundamental + low_offsets)))
    reference = np.maximum(same_order, low_order[:, None])
    return np.where(offsets == 0, np.inf, 1 + _MAX_SIDEBAND_RATIO * (reference - 1))


def _measure_centered_lines(spectra: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """The heights of lines centered on `bins`. Unlike a neighbor's flank, they are symmetric."""
    sides = np.minimum(take_bins(spectra, bins - 2), take_bins(spectra, bins + 2))
    return np.asarray(np.minimum(take_bins(spectra, bins), _MAX_FLANK_RATIO * sides))


def find_other_cause(
    series: Series, scan: BandScan, shaft_hz: float, races: list[SearchRange]
) -> str:
    """Describe a cause of `series` other than a bearing fault, or return ""."""
    hz, step = series.frequency, scan.step
    snr = _pool_bands(series, scan)
    order = max(round(hz / shaft_hz), 1)
    peak_bin = _find_peak_bin(snr, hz / step, series.width) if series.width else hz / step
    if subharmonic_order := _find_harmonic_order(snr, peak_bin, shaft_hz / step, scan.n_segments):
        return f"harmonic {subharmonic_order} of {peak_bin * step / subharmonic_order:.1f} Hz"
    if not series.width:
        unlimited = scan.unlimited_snr[series.row // len(scan.bands)]
        if _is_shaft_sideband(snr, unlimited, hz / step, shaft_hz / step):
            return "a sideband of a harmonic of the shaft"
        if carrier_hz := _find_carrier(snr, hz, shaft_hz, step, races):
            return f"a sideband of {carrier_hz:.1f} Hz"
    mains = np.outer(MAINS_HZ, [0.5, 1, 2, 3]).ravel()
    mains_hz = mains[abs(mains - hz).argmin()]
    for name, tone_hz, rtol in ("shaft", order * shaft_hz, 0), ("mains", mains_hz, MAINS_RTOL):
        # The k-th harmonic locates the fundamental k times as precisely.
        tolerance = step * max(1.5 / max(series.orders, default=1), 0.5) + rtol * hz
        tolerance = max(tolerance, series.width * hz / 4)
        is_predicted = (
            abs(series.expected - tone_hz) < tolerance
            and len(series.orders) >= 3
            and name == "shaft"
        )
        if abs(hz - tone_hz) < tolerance and not (is_predicted and not series.width):
            return f"a harmonic of the {name}"
    return ""


def is_smeared(series: Series, snr: np.ndarray, step: float) -> bool:
    """Whether the power of the fundamental in `(n_bins,)` `snr` is not that of one narrow line."""
    center = series.frequency / step
    bins = np.arange(round(center * (1 - series.width)), round(center * (1 + series.width)))
    excess = snr[bins] - 1
    is_main_lobe = abs(bins - bins[excess.argmax()]) < MAIN_LOBE_BINS
    return bool(excess[is_main_lobe].sum() < _MAX_LOBE_FRACTION * excess.sum())


def _find_peak_bin(snr: np.ndarray, center: float, width: float) -> float:
    """The strongest fundamental, by two harmonics, within a relative `width` of `center`."""
    bins = np.arange(center * (1 - width), center * (1 + width), 0.25)
    return float(bins[take_bins(snr, np.outer(bins, [1, 2])).prod(axis=1).argmax()])


def _is_shaft_sideband(
    snr: np.ndarray, unlimited: np.ndarray, line_bin: float, shaft_bins: float
) -> bool:
    """Whether the shaft's harmonics are far stronger than `line_bin`, and each has such a line."""
    height = take_bins(snr, line_bin)
    neighbors = abs(line_bin + shaft_bins * np.array([-2, -1, 1, 2, 3, 4]))
    harmonics = shaft_bins * (round(line_bin / shaft_bins) + np.arange(3))
    is_comb = np.median(take_bins(snr, neighbors)) > _SUBHARMONIC_RATIO * height
    ratio = np.median(take_bins(unlimited, harmonics)) / take_bins(unlimited, line_bin)
    return bool(is_comb and ratio > _MIN_CARRIER_RATIO)


def _pool_bands(series: Series, scan: BandScan) -> np.ndarray:
    """The `(n_bins,)` spectrum in which to compare `series` with other lines.

    The best band alone would favor the series, since it was selected for it.
    """
    signal_index, bins = series.row // len(scan.bands), series.frequency / scan.step * np.r_[1, 2]
    unlimited = scan.unlimited_snr[signal_index]
    # If the lines dominate without tone limiting, it only amplifies the weak ones between them.
    if take_bins(unlimited, bins).min() > DOMINANT_SNR:
        return np.asarray(unlimited)
    heights = take_bins(scan.snr[signal_index], bins).sum(axis=1)
    return compute_median(scan.snr[signal_index, heights > heights.max() / 4].T)


def _find_harmonic_order(
    snr: np.ndarray, line_bin: float, shaft_bins: float, n_segments: int
) -> int:
    """The order of `line_bin` in a series with a lower fundamental, such as the shaft's, or 0.

    Such a series stays about as strong midway between multiples of `line_bin`; sidebands decay.
    """
    multiples = np.array([1, 2])
    log_snr = np.log(take_bins(snr, line_bin * multiples) + 1).mean()
    orders = np.arange(2, min(int(line_bin / MIN_SPACING_BINS), 128) + 1)[:, None]
    numerators = -(-orders // 3) + np.arange(orders.max(initial=0) // 3 + 1)
    is_midway = numerators <= 2 * orders // 3
    heights = take_bins(snr, line_bin * np.add.outer(multiples, numerators / orders))
    counts = len(multiples) * is_midway.sum(axis=1)
    means = (np.minimum(heights, 5) * is_midway).sum(axis=(0, 2)) / counts
    log_means = (np.log(heights + 1) * is_midway).sum(axis=(0, 2)) / counts
    exists = compute_neg_log_p(means, n_segments * counts) > 3
    # If the shaft fits into the series, the fault's shaft sidebands would fill it too.
    shaft_orders = 2 * shaft_bins / line_bin * orders[:, 0]
    has_sidebands = (abs(shaft_orders - np.rint(shaft_orders)) < 0.05) & (shaft_orders > 3)
    is_strong = log_snr > math.log(DOMINANT_SNR / 3)
    ratios = np.where(has_sidebands & is_strong, 2, 1) * _SUBHARMONIC_RATIO
    matches = orders[exists & (log_means > log_snr + np.log(ratios)), 0]
    return int(matches[0]) if len(matches) else 0


def _find_carrier(
    snr: np.ndarray, hz: float, shaft_hz: float, step: float, races: list[SearchRange]
) -> float:
    """The fundamental of a stronger series of which `hz` is a shaft sideband, or 0.

    No Fourier coefficient of a nonnegative modulation exceeds its mean, so impacts have more
    power at their own harmonics than at the sidebands. A factor of 2 allows for noise, in
    favor of a series at the frequency of one of the `races`, which the shaft does modulate.
    """
    carriers = hz + shaft_hz * np.array([0, -3, -2, -1, 1, 2, 3])
    carriers = carriers[(carriers == hz) | (carriers > 1.5 * shaft_hz)]
    bins = np.outer(carriers, [1, 2, 3]) / step
    log_snr = np.log(take_bins(snr, bins) + 1).mean(axis=1)
    is_race = np.any([(race.low <= carriers) & (carriers <= race.high) for race in races], axis=0)
    log_snr += math.log(2) * is_race
    log_snr[0] += math.log(2) * (not is_race.any())
    return float(carriers[index]) if (index := log_snr.argmax()) else 0.0
