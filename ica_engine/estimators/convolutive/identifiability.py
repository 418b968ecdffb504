"""Tests for outputs whose variance is constant over time, or whose alignment is ambiguous."""

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ...backends.arrays import to_host
from ...validation.warnings import IdentifiabilityWarning, emit_warning
from .realignment import find_ambiguous_outputs
from .solver import Solution, measure_bands
from .source_models import SourceModelName
from .spectrogram import compute_band_power

_BIN_DISTANCE = 2  # the sine window leaves stationary noise uncorrelated from this distance
_Z_SCORE = 5.0
_OVERFITTING_FACTOR = 4.0  # on stationary Gaussian mixtures it is at most 3.5


def measure_comodulation(solution: Solution) -> tuple[np.ndarray, float]:
    """Each output's covariance of the power in nearby bins, and its threshold."""
    spectrogram, unmixing = solution
    power = to_host(compute_band_power(spectrogram.products, unmixing, 1))
    power = power - power.mean(axis=2, keepdims=True)
    n, n_frames = power.shape[1:]
    covariances = np.vecdot(power[_BIN_DISTANCE:], power[:-_BIN_DISTANCE]) / n_frames
    weights = spectrogram.bin_weights[1:-1] / spectrogram.bin_weights[1:-1].sum()
    # The power of stationary Gaussian noise is exponential with unit variance, so a product has
    # unit variance too. The fit raises the mean, in proportion to its parameters per frame.
    std = np.sqrt(weights @ weights / n_frames)
    return weights @ covariances, _Z_SCORE * std + _OVERFITTING_FACTOR * (n - 1) / n_frames


def find_unidentifiable(solution: Solution, model_name: SourceModelName) -> np.ndarray:
    """Two masks, `(2, n)`: of the stationary outputs, and of those that may have swapped bands.

    A single stationary output is identifiable, as the remainder of the others.
    """
    comodulation, threshold = measure_comodulation(solution)
    is_stationary = comodulation <= threshold
    is_stationary &= np.count_nonzero(is_stationary) > 1
    return np.stack([is_stationary, find_ambiguous_outputs(measure_bands(solution, model_name))])


def warn_about_result(
    is_stationary: np.ndarray, is_ambiguous: np.ndarray, converged: bool, max_iter: int
) -> None:
    if is_stationary.any():
        subject = f"Components {np.flatnonzero(is_stationary).tolist()} are not"
        emit_warning(
            f"{'No component is' if is_stationary.all() else subject} identifiable: their variance "
            "does not change over time, as for stationary Gaussian noise, so their separation from "
            "one another is arbitrary. If X has fewer sources, lower n_components.",
            IdentifiabilityWarning,
        )
    elif not converged:
        message = f"ConvolutiveICA did not converge in {max_iter=}. Raise max_iter or tol."
        emit_warning(message, ConvergenceWarning)
    if (indices := np.flatnonzero(is_ambiguous & ~is_stationary).tolist()) and converged:
        emit_warning(
            f"Components {indices} may have swapped frequency ranges: a range with over 10% of "
            "one's energy fits another about as well. Use a longer recording or more microphones.",
            IdentifiabilityWarning,
        )
