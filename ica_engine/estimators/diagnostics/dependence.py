"""Measures of the dependence between the outputs of a fit, computed on the host.

`outputs` has shape (n_outputs, n_samples), and `spectra` (n_bins, n_outputs, n_frames).
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy import fft

from ...backends.elementwise import matmul_transposed, sum_columns
from ...backends.linalg import host_eigh

_N_FRAMES = 64
_N_BATCHES = 16
_FRAME_QUANTILE = 0.8
_RIDGE = 1e-3  # relative to a bin's mean power
_BIN_POWER_FLOOR = 0.1  # of the mean over frames; weaker coefficients are mostly noise
# Poisson pulses spend 16% of the time in intervals within the tolerance, and a sinusoid 33%.
_INTERVAL_TOLERANCE, _MIN_REGULARITY, _MIN_INTERVALS = 0.15, 0.6, 6


class Coherence(NamedTuple):
    """Squared coherency less its sampling bias, summed over the other outputs."""

    total: np.ndarray  # (n_outputs,), averaged over frequency with the outputs' spectra as weights
    imaginary: float  # averaged over outputs and bins, and invariant to the unmixing matrix
    imaginary_z_score: float


def compute_whiteness_z_score(signals: np.ndarray) -> np.ndarray:
    """A portmanteau test along the last axis: a white signal's periodogram is exponential."""
    spectra = fft.rfft(signals[..., : fft.prev_fast_len(signals.shape[-1], real=True)])
    power, n_bins = np.square(abs(spectra), dtype=float), spectra.shape[-1]
    # For an exponential, the second moment is twice the squared mean. Half that ratio has a
    # variance of 1 / n_bins.
    ratio = n_bins * np.vecdot(power, power) / (2 * power.sum(axis=-1) ** 2 + 1e-30)
    return np.asarray((ratio - 1) * math.sqrt(n_bins))


def correlate_magnitudes(outputs: np.ndarray, lag: int = 0) -> np.ndarray:
    """The correlations of `abs(outputs)` at `lag`, with zeros on the diagonal. It takes a stack."""
    magnitudes, (n_outputs, n_samples) = abs(outputs), outputs.shape[-2:]
    magnitudes -= sum_columns(magnitudes.mT)[..., None] / n_samples
    products = matmul_transposed(magnitudes[..., lag:], magnitudes[..., : n_samples - lag])
    variances = np.vecdot(magnitudes, magnitudes) if lag else products.diagonal(0, -2, -1)
    scale = np.sqrt(variances) + 1e-15
    correlations: np.ndarray = products / (scale[..., None] * scale[..., None, :])
    correlations.reshape(-1, n_outputs**2)[:, :: n_outputs + 1] = 0
    return correlations


def compute_frame_spectra(blocks: np.ndarray) -> np.ndarray:
    """The spectra of Hann-windowed frames that do not overlap, so that they are independent."""
    n_outputs, n_blocks, block_length = blocks.shape
    length = 2 ** int(math.log2(n_blocks * block_length / _N_FRAMES))
    frames = blocks[:, :, : block_length // length * length].reshape(n_outputs, -1, length)
    spectra = fft.rfft(frames * np.hanning(length).astype(np.float32))
    # The window leaks an offset into bin 1, and the last bin has no phase.
    return np.ascontiguousarray(spectra[:, :, 2:-1].transpose(2, 0, 1))


def compute_coherence(spectra: np.ndarray) -> Coherence:
    """The imaginary part is zero for any instantaneous mixture, whatever the number of sources."""
    n_bins, n_outputs, _ = spectra.shape
    off_diagonal, power = 1 - np.eye(n_outputs), np.square(abs(spectra))
    # Normalizing each frame keeps a few loud ones from dominating the estimates.
    total = power.sum(axis=1, keepdims=True)
    total += _BIN_POWER_FLOOR * total.mean(axis=2, keepdims=True) + 1e-20
    normalized, fractions = spectra / np.sqrt(total), power / total
    cross = (normalized @ normalized.conj().mT).astype(complex)
    auto = np.linalg.diagonal(cross).real + 1e-20
    squared = (abs(cross) ** 2 - fractions @ fractions.mT) / (auto[:, :, None] * auto[:, None])
    amplitude = np.sqrt(total.mean(axis=2) * auto)
    amplitude /= np.linalg.norm(amplitude, axis=0)
    coherence = (squared * amplitude[:, :, None] * amplitude[:, None] * off_diagonal).sum((0, 2))

    # Whitening by the real part of each bin's cross-spectrum cancels the unmixing matrix.
    ridge = _RIDGE * auto.mean(axis=1)[:, None, None] * np.eye(n_outputs)
    whitened = np.linalg.inv(np.linalg.cholesky(cross.real + ridge)).astype(np.float32) @ normalized
    real, imaginary = np.ascontiguousarray(whitened.real), np.ascontiguousarray(whitened.imag)
    rows, columns = np.triu_indices(n_outputs, 1)
    terms = imaginary[:, rows] * real[:, columns] - real[:, rows] * imaginary[:, columns]
    # Without the products of a frame with itself, the squared sum is unbiased.
    variance = np.vecdot(terms, terms)
    excess = float((terms.sum(axis=2) ** 2 - variance).sum())
    # A squared normal has twice the squared variance, and the window correlates adjacent bins.
    z_score = excess / math.sqrt(4 * float(np.square(variance).sum()) + 1e-30)
    return Coherence(coherence, 2 * excess / (n_outputs * n_bins), z_score)


def compute_sparsity(spectra: np.ndarray) -> np.ndarray:
    """Each output's log ratio of arithmetic to geometric mean power over time.

    The bins are weighted by their amplitude. For stationary noise it is Euler's constant, 0.58.
    """
    power = np.square(abs(spectra))
    mean = power.mean(axis=2, keepdims=True) + 1e-20
    log_ratios, weights = -np.log(power / mean + 1e-4).mean(axis=2), np.sqrt(mean[:, :, 0])
    return np.asarray(np.average(log_ratios, axis=0, weights=weights))


def compute_flatness(spectra: np.ndarray) -> np.ndarray:
    """Each output's ratio of geometric to arithmetic mean power over frequency: 1 if white."""
    power = np.square(abs(spectra)).mean(axis=2) + 1e-20
    return np.asarray(np.exp(np.log(power).mean(axis=0)) / power.mean(axis=0))


def compute_phase_locking(spectra: np.ndarray) -> float:
    """The largest correlation between two outputs' squared coefficients.

    Independent sources have a uniform relative phase, whatever their envelopes. A source that
    reaches two outputs does so in phase or in antiphase, and squaring makes the two alike.
    """
    total = np.square(abs(spectra)).sum(axis=1, keepdims=True)
    squares = spectra * spectra / (total + total.mean() + 1e-20)
    parts = np.ascontiguousarray(squares.T).view(np.float32)  # (n_frames, n_outputs, 2 n_bins)
    products = parts @ parts.mT
    # A click is in phase in all outputs too, so limit the contribution of the largest frames.
    products = np.minimum(products, np.sort(products, axis=0)[int(_FRAME_QUANTILE * len(products))])
    products = products.sum(axis=0)
    scale = np.sqrt(products.diagonal()) + 1e-15
    return float(np.triu(products / np.outer(scale, scale), 1).max())


def has_synchronous_pulses(outputs: np.ndarray) -> bool:
    """Whether two outputs are pulse trains of one interval, as the components of a heart are."""
    intervals = np.sort([x for output in outputs if (x := _measure_pulse_interval(output))])
    return bool((intervals[1:] < (1 + _INTERVAL_TOLERANCE) * intervals[:-1]).any())


def _measure_pulse_interval(output: np.ndarray) -> int | None:
    """The typical number of samples between two pulses, or None if that is irregular."""
    # NumPy's vectorized sort is several times as fast as its median and quantile.
    magnitude = abs(output - np.sort(output)[len(output) // 2])
    peak = np.sort(magnitude)[int(0.998 * len(output))]
    gaps = np.sort(np.diff(np.flatnonzero(magnitude >= peak / 2)))
    if not len(gaps):
        return None
    interval = gaps[np.cumsum(gaps).searchsorted(gaps.sum() / 2)]  # the median over time
    regular = gaps[abs(gaps / interval - 1) < _INTERVAL_TOLERANCE]
    is_regular = len(regular) >= _MIN_INTERVALS and regular.sum() > _MIN_REGULARITY * len(output)
    return int(interval) if is_regular and interval > 1 else None


@cache
def _get_pair_indices(n_outputs: int) -> tuple[np.ndarray, ...]:
    return np.triu_indices(n_outputs)


def measure_excess_cumulant_rank(outputs: np.ndarray) -> tuple[float, float]:
    """Eigenvalue n + 1 of the quadricovariance of n outputs: relative to the n-th, and as z-score.

    That matrix of fourth-order cumulants has one nonzero eigenvalue for each source with kurtosis,
    whatever the unmixing matrix, and Gaussian noise adds none (Cardoso, 1991).
    """
    n_outputs, length = len(outputs), outputs.shape[1] // _N_BATCHES
    batches = outputs[:, : length * _N_BATCHES].reshape(n_outputs, _N_BATCHES, -1).swapaxes(0, 1)
    batches = batches.astype(float)
    i, j = _get_pair_indices(n_outputs)
    products, covariance = batches[:, i], batches @ batches.mT / length
    products *= batches[:, j]
    means = covariance[:, i, j]
    cumulants = products @ products.mT / length - means[:, :, None] * means[:, None]
    cumulants -= covariance[:, i[:, None], i] * covariance[:, j[:, None], j]
    cumulants -= covariance[:, i[:, None], j] * covariance[:, j[:, None], i]
    weights = np.where(i == j, 1, math.sqrt(2))
    cumulants *= weights[:, None] * weights
    values, vectors = host_eigh(cumulants.sum(axis=0) / _N_BATCHES, len(i))
    last, extra = np.argsort(-abs(values))[n_outputs - 1 : n_outputs + 1]
    deviations = cumulants @ vectors[:, extra] @ vectors[:, extra] - values[extra]
    std = math.sqrt(deviations @ deviations / (_N_BATCHES * (_N_BATCHES - 1)))
    magnitude = abs(float(values[extra]))
    return magnitude / (abs(float(values[last])) + 1e-30), magnitude / (std + 1e-30)
