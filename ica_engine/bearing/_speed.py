"""The mean shaft speed, from the shaft's harmonics in the spectra and envelope spectra."""

import math

import numpy as np

from ._geometry import FaultFrequencies
from ._lines import (
    DOMINANT_SNR,
    MAIN_LOBE_BINS,
    MAINS_HZ,
    MAINS_RTOL,
    MAX_ALIAS_RATIO,
    compute_neg_log_p,
    take_bins,
)
from ._scan import BandScan

MAX_SPEED_ERROR = 0.04  # relative; a nameplate speed is up to 3% off
_N_HARMONICS = 12
_NULL_ERRORS = np.outer([-1, 1], np.linspace(0.07, 0.3, 32)).ravel()
_MIN_NEG_LOG_P = math.log(1e3)
_MIN_ALIASING_SNR = 2e4
_MIN_STEADY_ORDER, _MIN_PEAK_RATIO = 4, 100
_MIN_TONE_SNR = 20  # which locates a peak to about a third of a bin
_MIN_LOW_ORDER_RATIO = 0.003  # to the strongest harmonic, in power
_PEAK_ERROR_BINS, _PEAK_RTOL = 0.5, 0.0005  # of the location of a peak: by noise, and by drift
# The variance of a peak's location in bins is the first over its SNR, plus the second. The first is
# the Cramer-Rao bound for a tone, 3 / (2 pi^2), at 2.35 bins per resolution cell, and 1.5 times
# that for the Hann window. The second is for the parabolic interpolation.
_LOCATION_VARIANCE, _MIN_LOCATION_VARIANCE = 1.25, 0.02**2
_MIN_SIDEBAND_SNR = 8  # noise exceeds it with a probability of exp(-8)
_MIN_Z_SCORE = 3


def refine_shaft_speed(scan: BandScan, frequencies: FaultFrequencies) -> float | None:
    """The fundamental of the harmonic series within 4% of `frequencies.shaft`, or None."""
    center = frequencies.shaft / scan.step
    n_harmonics = min(_N_HARMONICS, int(scan.snr.shape[2] / (center * (1 + MAX_SPEED_ERROR))))
    orders = np.arange(1, n_harmonics + 1)
    n_offsets = math.ceil(3 * MAX_SPEED_ERROR * center * n_harmonics)
    errors = MAX_SPEED_ERROR * np.linspace(-1, 1, 2 * n_offsets + 1)
    bins = center * np.outer(1 + np.r_[errors, _NULL_ERRORS], orders)
    # Signals may share their noise, so their mean counts as one spectrum.
    unlimited = np.stack([scan.unlimited_snr.mean(axis=0), scan.tone_snr.mean(axis=0)])
    # Tone limiting removes the beats of a gear's sidebands, which show the speed.
    spectra = np.maximum(scan.snr[:, 0].mean(axis=0), unlimited[0] / 4), unlimited[1]
    matches = [_match_peaks(spectrum, bins, scan.step) for spectrum in spectra]
    heights, weights, locations = np.stack(matches, axis=1)
    # The logarithm prefers many lines to a single strong one.
    log_heights = (weights * np.log(heights)).sum(axis=0)
    # The harmonics of a fault near order k are near every k-th shaft harmonic. The others decide.
    is_other = orders[:, None] % np.arange(2, n_harmonics + 2) > 0
    scores = (log_heights @ is_other).min(axis=1) + log_heights.sum(axis=1) / 2
    index = int(scores[: len(errors)].argmax())
    neg_log_p = weights * compute_neg_log_p(heights, scan.n_segments)
    # Each line has a cost of log(2), for the choice of whether it is present.
    evidence = (np.maximum(neg_log_p - math.log(2), 0).sum(axis=0) @ is_other).min(axis=1)
    # Where lines are dense, any speed matches some. Wrong speeds show how many.
    if evidence[index] - 3 * np.quantile(evidence[len(errors) :], 0.75) < _MIN_NEG_LOG_P + math.log(
        len(errors)
    ):
        return None
    # Unbalance, misalignment and the load zone act at orders 1 and 2. A series without them is a
    # coincidence among the sidebands of a fault.
    lines = take_bins(unlimited, bins[index])
    if (lines[:, :2].max(axis=1) / lines.max(axis=1)).max() < _MIN_LOW_ORDER_RATIO:
        return None
    # Exactly periodic impacts in little noise have dense aliases, which match any speed.
    peak = unlimited[0].max()
    is_matched = (heights[:, index] > _MIN_TONE_SNR) & (weights[:, index] > 0.1)
    min_peak = _MIN_ALIASING_SNR if is_matched[:, :4].any(axis=0).sum() >= 3 else DOMINANT_SNR
    if peak > min_peak and lines[0].max() < MAX_ALIAS_RATIO * peak:
        return None
    # Tones are synchronous, unlike the sidebands of a fault that lie near them in the envelope.
    is_tone = is_matched[1]
    fundamental = float(bins[index, 0])
    if is_tone.sum() >= 3:
        fundamentals = (locations[1, index] / orders)[is_tone]
        fundamental = float(np.average(fundamentals, weights=orders[is_tone] ** 2))
    inner_order = frequencies.inner / frequencies.shaft
    return scan.step * _correct_sideband_bias(scan, fundamental, orders, inner_order)


def _correct_sideband_bias(
    scan: BandScan, fundamental: float, orders: np.ndarray, inner_order: float
) -> float:
    """The spacing of the envelope lines in bins, if significantly different from `fundamental`.

    If `inner_order` is near an integer k, an inner race fault and its shaft sidebands resemble the
    harmonics of the fault frequency over k. The sidebands are still one shaft frequency apart, so
    the spacing is the slope of the peak locations over `orders`, with a separate intercept for
    each harmonic of the fault. The intercept of the lowest orders is 0.
    """
    if abs(math.remainder(inner_order, 1)) > MAX_SPEED_ERROR * inner_order:  # more than any slip
        return fundamental
    bins, spectra = fundamental * orders, scan.snr.reshape(-1, scan.snr.shape[2])
    row = np.log1p(take_bins(spectra, bins)).sum(axis=1).argmax()
    heights, _, locations = _match_peaks(spectra[row], bins, scan.step)
    is_line = (heights > _MIN_SIDEBAND_SNR) & (abs(locations - bins) < 2 * MAIN_LOBE_BINS)
    carriers = np.rint(orders / inner_order).astype(int)[is_line]
    if not is_line[0] or carriers[0] or np.count_nonzero(carriers == 1) < 2:
        return fundamental
    weights = (_LOCATION_VARIANCE / heights[is_line] + _MIN_LOCATION_VARIANCE) ** -0.5
    design = np.c_[orders[is_line], carriers[:, None] == np.unique(carriers[carriers > 0])]
    design, deviations = weights[:, None] * design, weights * (locations - bins)[is_line]
    inverse = np.linalg.pinv(design)
    coefficients = inverse @ deviations
    # Lines that do not fit the model increase the standard error.
    chi_square = np.sum((deviations - design @ coefficients) ** 2)
    dispersion = max(chi_square / (len(design) - len(coefficients)), 1)
    standard_error = math.sqrt(dispersion * (inverse[0] @ inverse[0]))
    is_biased = abs(coefficients[0]) > _MIN_Z_SCORE * standard_error
    return fundamental + float(coefficients[0]) if is_biased else fundamental


def _match_peaks(snr: np.ndarray, bins: np.ndarray, step: float) -> np.ndarray:
    """The height, proximity from 0 to 1, and location of the peak nearest to each of `bins`."""
    log_snr = np.log(np.maximum(snr, 1e-6, dtype=float))
    left, middle, right = log_snr[:-2], log_snr[1:-1], log_snr[2:]
    peaks = np.flatnonzero((middle > left) & (middle >= right) & (middle > 0))
    left, middle, right = left[peaks], middle[peaks], right[peaks]
    locations = 1 + peaks + (right - left) / (2 * (2 * middle - left - right))  # of a parabola
    # A two-pole motor runs within 4% of the supply frequency, whose harmonics must not count.
    supply_bins = MAINS_HZ[:, None] / 2 / step
    distances = abs(locations - supply_bins * np.maximum(np.rint(locations / supply_bins), 1))
    is_kept = (distances > MAINS_RTOL * locations + _PEAK_ERROR_BINS / 2).all(axis=0)
    locations, heights = np.r_[-np.inf, locations[is_kept]], np.r_[1, np.exp(middle[is_kept])]
    nearest = np.searchsorted((locations[:-1] + locations[1:]) / 2, bins)
    deviations = (locations[nearest] - bins) / (_PEAK_ERROR_BINS + _PEAK_RTOL * bins)
    return np.stack(
        [heights[nearest], np.exp(-0.5 * np.minimum(deviations**2, 100)), locations[nearest]]
    )


def is_speed_steady(scan: BandScan, shaft_hz: float) -> bool:
    """Whether several high harmonics of the shaft are as narrow as the window allows."""
    bins = shaft_hz / scan.step * np.arange(_MIN_STEADY_ORDER, _N_HARMONICS + 1)
    spectra = np.stack([scan.snr[:, 0].mean(axis=0), scan.tone_snr.mean(axis=0)])
    heights = take_bins(spectra, bins)
    # A variation of the speed moves power from a line into sidebands within a few main lobes.
    offsets = np.outer([-1, 1], MAIN_LOBE_BINS * np.linspace(1, 3, 7)).ravel()
    sidebands = take_bins(spectra, bins[:, None] + offsets).mean(axis=2)
    is_narrow = heights > np.maximum(_MIN_TONE_SNR / 2, _MIN_PEAK_RATIO * (sidebands - 1))
    return bool(is_narrow.any(axis=0).sum() >= 3)
