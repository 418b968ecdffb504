"""The constraint that subtraction increases the target's power in no frequency band.

`spectra`, of shape `(n_bins, n_signals, n_signals)`, are the real cross-spectra of the target,
at index 0, and of one or more predictions of its noise.
"""

from typing import NamedTuple

import numpy as np

from ...dsp.welch import MAIN_LOBE_BINS
from .problem import AnalysisGrid

_MAX_POWER_RATIO = 1.08  # 4% in amplitude
_NULL_EXCESS = 12.0  # the excess power of a band with one degree of freedom, at 3.5 sigma
_MIN_BANDS = 32  # limits a band's width to `n_bins // _MIN_BANDS`
_GRID_STEPS = 40  # per blend weight


class _Bands(NamedTuple):
    """Quadratic forms in the coefficients of the target and of each prediction, one per band."""

    power: np.ndarray  # (n_bands, n_signals, n_signals)
    power_ratio: np.ndarray  # relative to the target's power, divided by the maximum allowed
    octaves: np.ndarray  # (n_bands,)


def _compute_bands(grid: AnalysisGrid, spectra: np.ndarray) -> _Bands:
    """Half octaves, wider than the main lobe, and narrow enough not to mask a local increase."""
    bins = np.flatnonzero(grid.in_band)
    edges, stop = [int(bins[0])], int(bins[-1]) + 1
    while edges[-1] < stop:
        width = max(min(int(0.41 * edges[-1]), len(spectra) // _MIN_BANDS), MAIN_LOBE_BINS + 1)
        edges.append(edges[-1] + width if edges[-1] + 2 * width <= stop else stop)
    starts, widths = np.array(edges[:-1]), np.diff(edges)
    spectra = spectra[:stop]
    target_power = spectra[:, :1, :1] + np.finfo(float).tiny ** 0.5
    ratio = np.add.reduceat(spectra / target_power, starts) / widths[:, None, None]
    # Slow drift dominates the first bins, however few of its cycles the recording contains.
    dof = np.where(starts > 0, widths * grid.n_rows / grid.frame_length, 2 * MAIN_LOBE_BINS)
    max_ratio = _MAX_POWER_RATIO + _NULL_EXCESS / dof
    octaves = np.log2((starts + widths) / np.maximum(starts, 2))
    return _Bands(np.add.reduceat(spectra, starts), ratio / max_ratio[:, None, None], octaves)


def _evaluate_forms(forms: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Shape `(n_bands, n_blends)`, for the residuals of `(n_blends, n_predictions)` `weights`."""
    coefficients = np.vstack([np.ones(len(weights)), -weights.T])
    return np.asarray(np.sum(coefficients * (forms @ coefficients), axis=1))


def increases_band_power(grid: AnalysisGrid, spectra: np.ndarray, prediction_index: int) -> bool:
    one_hot = np.eye(spectra.shape[1] - 1)[[prediction_index]]
    return bool(_evaluate_forms(_compute_bands(grid, spectra).power_ratio, one_hot).max() > 1)


def is_gain_significant(grid: AnalysisGrid, spectra: np.ndarray, n_taps: int) -> bool:
    """Whether prediction 2 beats prediction 1 by more than `n_taps` can overfit the peak noise."""
    target_power, *cross = spectra[grid.in_band, 0].T
    prediction_power = spectra.diagonal(0, 1, 2)[grid.in_band, 1:].T
    first_residual, second_residual = target_power - 2 * np.array(cross) + prediction_power
    gain = grid.n_rows * np.sum(first_residual - second_residual) / len(spectra)
    return bool(gain > (12 + 2 * n_taps) * first_residual.max())


def optimize_blend(grid: AnalysisGrid, spectra: np.ndarray) -> np.ndarray:
    """Grid search for the predictions' weights, of shape `(n_predictions,)`, under the constraint.

    The cost is the residual's total power in decibels plus its average per octave in decibels.
    """
    bands, n_predictions = _compute_bands(grid, spectra), spectra.shape[1] - 1
    steps = np.indices((_GRID_STEPS + 1,) * n_predictions).reshape(n_predictions, -1).T
    weights = steps[steps.sum(axis=1) <= _GRID_STEPS] / _GRID_STEPS
    weights = weights[_evaluate_forms(bands.power_ratio, weights).max(axis=0) <= 1]
    power = np.maximum(_evaluate_forms(bands.power, weights), 1e-15 * bands.power[:, :1, 0])
    cost = np.log(power.sum(axis=0)) + np.average(np.log(power), axis=0, weights=bands.octaves)
    return np.asarray(weights[np.argmin(cost)])


def adds_drift(grid: AnalysisGrid, target: np.ndarray, noise: np.ndarray) -> bool:
    """Whether subtracting `noise` would greatly increase the variance of the trend of `target`."""
    before, after = grid.fit_trend(target).var(), grid.fit_trend(target - noise).var()
    return bool(after > 10 * before + (_MAX_POWER_RATIO - 1) * target.var())
