"""Frequency weights, as a short FIR whitening filter. Each spectrum has shape `(n_bins,)`."""

import math

import numpy as np
import scipy.fft

from ...backends.arrays import Array
from ...dsp.welch import compute_cospectra
from .design_matrix import NO_WHITENING
from .problem import AnalysisGrid, WienerProblem

_MIN_IMPROVEMENT = 1.01  # the ratio of whitened residual powers that justifies a refit
_FREE_ROW_FRACTION = 0.25
_SPECTRUM_FLOOR = 1e-13
_OUT_OF_BAND_WEIGHT = 0.05  # the total weight outside the band, relative to that inside


def design_flat_whitening(problem: WienerProblem) -> np.ndarray:
    """Uniform weights in the band. Outside it, power above the band's mean is attenuated."""
    grid, in_band = problem.grid, problem.grid.in_band
    if in_band.all():
        return NO_WHITENING
    spectra = [compute_cospectra(grid.compute_stft(target))[:, 0, 0] for target in problem.targets]
    spectrum = np.mean(spectra, axis=0)
    level = spectrum[in_band].mean()
    return design_whitening(grid, np.where(in_band, level, np.maximum(spectrum, level)))


def design_whitening(grid: AnalysisGrid, spectrum: np.ndarray) -> np.ndarray:
    return _fit_prediction_error_filter(grid, _compute_inverse_weights(grid, spectrum))


def should_refit(problem: WienerProblem, spectrum: Array, old: Array, new: Array) -> bool:
    """Whether the filter `new` whitens `spectrum` significantly better than `old`."""
    if len(old) == len(new) == 1:
        return False
    spectrum = _compute_inverse_weights(problem.grid, spectrum)
    # Each fit biases the residual's spectrum, in proportion to its number of coefficients.
    margin = _MIN_IMPROVEMENT + problem.n_coefs / problem.grid.n_rows
    return _compute_filtered_power(spectrum, old) > margin * _compute_filtered_power(spectrum, new)


def _compute_inverse_weights(grid: AnalysisGrid, spectrum: np.ndarray) -> np.ndarray:
    """Outside the band the weight is small but nonzero, or the taps could add noise there."""
    weight = _OUT_OF_BAND_WEIGHT * grid.in_band.mean()
    scaled = np.where(grid.in_band, spectrum, spectrum / weight)
    return scaled / scaled.max() + _SPECTRUM_FLOOR if scaled.any() else scaled + 1


def _fit_prediction_error_filter(grid: AnalysisGrid, spectrum: np.ndarray) -> np.ndarray:
    """Levinson-Durbin recursion, with the order that minimizes the penalized log error.

    Unlike weights on an FFT, a short filter is exact next to gaps and the recording's ends.
    """
    if grid.frame_length < 4:
        return NO_WHITENING
    autocorrelation = scipy.fft.irfft(spectrum)[: grid.frame_length // 4 + 1]
    taps, best = np.zeros(len(autocorrelation)), NO_WHITENING
    taps[0], error, min_cost = 1, float(autocorrelation[0]), math.log(autocorrelation[0])
    # Each additional tap overfits slightly, and removes one row from every segment. A few lost rows
    # matter less than an unresolved spectral line, next to which the taps' error would concentrate.
    orders = np.arange(len(autocorrelation)) / grid.n_rows
    lost_fraction = np.maximum((len(grid.segments.lengths) - 1) * orders - _FREE_ROW_FRACTION, 0)
    penalties = (5 * orders + lost_fraction).tolist()
    # Kolmogorov's formula gives the lower bound on the log error of any filter.
    bound = float(np.trapezoid(np.log(spectrum)) / (len(spectrum) - 1))
    for order in range(1, len(autocorrelation)):
        reflection = -float(taps[:order].dot(autocorrelation[order:0:-1])) / error
        cannot_improve = order > 4 * len(best) + 128 or bound + penalties[order] > min_cost
        if cannot_improve or not abs(reflection) < 1:
            break
        taps[1 : order + 1] += reflection * taps[order - 1 :: -1]
        error *= 1 - reflection**2
        if (cost := math.log(error) + penalties[order]) < min_cost:
            min_cost, best = cost, taps[: order + 1].copy()
    return best


def _compute_filtered_power(spectrum: np.ndarray, taps: np.ndarray) -> float:
    power = spectrum * np.abs(scipy.fft.rfft(taps, max(2 * len(spectrum) - 2, 1))) ** 2
    return float(np.trapezoid(power))
