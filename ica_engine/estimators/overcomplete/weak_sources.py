"""Detection of a source that dominates no time-frequency region of a two-channel mixture.

Express the mixture in the basis of two adjacent directions. Every other known source has
coordinates of opposite signs there, so the two coordinates can only correlate negatively. A source
between the two directions makes them correlate positively wherever it exceeds the other known
sources, however loud the two adjacent ones are. For a real mixing matrix, the imaginary part of
the same products has the null distribution.
"""

import math

import numpy as np

from ...dsp.stft import stft

_CELL_SIZE = 4  # in frames, and in bins
# In cells along time and frequency: for onsets, for vowels and for notes. None is one band wide,
# because two tones in one band can keep their relative phase.
_WINDOW_SHAPES = ((1, 12), (1, 32), (2, 12), (3, 3), (12, 2))
_LEAKAGE_POWER = 1e-3  # between the coordinates, from an error of two degrees in a direction
_MIN_VARIANCE = 0.3  # of a normalized product: 0.5 at equal powers, and near 0 for mere leakage
_BACKGROUND_DIVISOR = 4  # the background is the quarter of a band's cells with the lowest power
_MAX_MEAN_CORRELATION = 0.1  # above it, sensor noise fills the gap between the two directions
_MIN_Z_SCORE = 5.7  # a normal exceeds it with a probability of 6e-9, in each of up to 1e4 windows
_MIN_NULL_RATIO = 1.1  # to the largest imaginary z-score, which steady tones and delays raise


def has_weak_source(whitened: np.ndarray, mixing: np.ndarray, frame_length: int) -> bool:
    """Whether `whitened`, (2, n_samples), holds a source that is no column of `mixing`."""
    # Shorter frames resolve the pauses of the other sources. Pre-emphasis limits spectral leakage.
    spectra = stft(np.diff(whitened), max(32, frame_length // 8 * 2))[:, 1:-2, 1:]
    if spectra.shape[1] < _CELL_SIZE**2:
        return False
    angles = np.sort(np.arctan2(mixing[1], mixing[0]) % np.pi)
    pairs = np.column_stack([angles, np.r_[angles[1:], angles[0] + np.pi]])
    unmixings = np.linalg.pinv(np.stack([np.cos(pairs), np.sin(pairs)], axis=1))
    z_scores = [_compute_z_scores(spectra, unmixing) for unmixing in unmixings]
    z_score, null_z_score = np.max(z_scores, axis=0)
    return bool(z_score > max(_MIN_Z_SCORE, _MIN_NULL_RATIO * null_z_score))


def _compute_z_scores(spectra: np.ndarray, unmixing: np.ndarray) -> tuple[float, float]:
    """The largest z-scores of the real and of the imaginary correlation of `unmixing @ spectra`."""
    coordinates = np.tensordot(unmixing.astype(np.float32), spectra, 1)
    power = np.square(abs(coordinates))
    power += _LEAKAGE_POWER * power.sum(axis=0) + 1e-12
    products = coordinates[0] * coordinates[1].conj() / np.sqrt(power[0] * power[1])
    if products.real.mean() > _MAX_MEAN_CORRELATION:
        return 0.0, 0.0
    parts = np.stack([products.real, products.imag, np.square(abs(products)) / 2])
    cells, z_score, null_z_score = _sum_windows(parts, _CELL_SIZE, _CELL_SIZE), 0.0, 0.0
    # Sensor noise may correlate positively too, but it does so in the quietest cells of each band.
    energy = _sum_windows(power, _CELL_SIZE, _CELL_SIZE).sum(axis=0)
    quietest = energy.argsort(axis=0)[: len(energy) // _BACKGROUND_DIVISOR]
    cells[0] -= np.maximum(np.take_along_axis(cells[0], quietest, axis=0).mean(axis=0), 0)
    for shape in _WINDOW_SHAPES:
        real, imaginary, variance = _sum_windows(cells, *shape)
        scale = 1 / np.sqrt(np.maximum(variance, _MIN_VARIANCE * math.prod(shape) * _CELL_SIZE**2))
        z_score = max(z_score, (real * scale).max(initial=0))
        null_z_score = max(null_z_score, abs(imaginary * scale).max(initial=0))
    return z_score, null_z_score


def _sum_windows(values: np.ndarray, height: int, width: int) -> np.ndarray:
    """Sum (n, n_frames, n_bins) over complete, disjoint windows of `height` by `width`."""
    n_rows, n_columns = values.shape[1] // height, values.shape[2] // width
    windows = values[:, : n_rows * height, : n_columns * width]
    rows = windows.reshape(len(values), n_rows, height, n_columns, width).sum(axis=2)
    return np.asarray(rows @ np.ones(width, values.dtype))
