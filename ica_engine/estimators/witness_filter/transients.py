"""Transients in single signals: samples that are extreme in value or in prediction error.

The artifact detector of the ICA estimators keeps extremes that recur along one direction, as those
of one faulty sensor do, and ignores the order of the rows. Here the target decides what is a
glitch, so every extreme is a candidate, even one that only temporal whitening reveals.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

from ...backends import threads
from ...backends.arrays import Array, get_namespace, to_host
from ...backends.elementwise import apply_inplace
from ...backends.settings import jit_if_jax
from ...chunking.spans import NO_SPANS, count_rows, find_covered, mask_to_spans, merge_spans
from ...dsp.regressors import Regressors
from ..rejection.windows import get_tail_bound

_MAX_MODEL_ROWS = 4096
_MIN_ROWS_PER_COEF = 16
_MAD_TO_STD = 1.4826
_MEAN_DEVIATION_TO_STD = 1.2533
_TRIMMING_LEVEL = 6.0  # in standard deviations, like `_EXTENT_LEVEL`
_EXTENT_LEVEL = 3.0
_MAX_EXTENT_GAP = 16
_MIN_RELATIVE_STD = 1e-7  # of the prediction error; below it lies the rounding of float32
_MAX_INTERPOLATED = 2**14  # Levinson's recursion is quadratic in the length
_TOEPLITZ_RIDGE = 1e-12


class NoiseModel(NamedTuple):
    """An autoregressive model of a signal's ordinary samples."""

    center: float
    std: float
    whitening: np.ndarray  # a prediction error filter, scaled to give unit variance

    def whiten_signal(self, x: np.ndarray, is_valid: np.ndarray) -> np.ndarray:
        """The prediction errors of `x`, and zero where `is_valid` is False."""
        return np.asarray(np.convolve(x - self.center, self.whitening)[: len(x)] * is_valid)


def get_outlier_level(n_samples: int) -> float:
    """In standard deviations: the level from which the ICA estimators reject a sample."""
    return float(np.sqrt(get_tail_bound(1, 1, n_samples)))


def screen_terms(regressors: Regressors) -> np.ndarray:
    """The mask of the terms that have an outlier in value or in second difference, in one pass."""

    def reduce_chunk(chunk: tuple[int, int]) -> np.ndarray:
        stop = min(chunk[1], len(regressors.rows))
        return to_host(_measure_extremes(regressors.read_slice(min(chunk[0], stop - 3), stop)))

    n_samples = len(regressors.rows)
    chunks = [(max(a - 2, 0), b) for a, b in regressors.get_chunks(regressors.n_terms, 64)]
    parts = np.array(list(threads.parallel_map(reduce_chunk, chunks)))
    std = _MEAN_DEVIATION_TO_STD * parts[:, 2:].sum(axis=0) / n_samples
    limits = np.maximum(get_outlier_level(n_samples) * std, _MIN_RELATIVE_STD)
    is_extreme = parts[:, :2].max(axis=0) > limits
    return np.asarray(is_extreme.any(axis=0))


@jit_if_jax()
def _measure_extremes(x: Array) -> Array:
    """Shape `(4, n_terms)`: the maxima of `|x|` and `|second difference|`, then their sums.

    It may overwrite `x`.
    """
    xp, slopes = get_namespace(x), x[:, 1:] - x[:, :-1]
    curvatures = slopes[:, 1:] - slopes[:, :-1]
    magnitudes = apply_inplace(xp.abs, x), apply_inplace(xp.abs, curvatures)
    return xp.stack([reduce(y, axis=1) for reduce in (xp.max, xp.sum) for y in magnitudes])


def fit_noise_model(x: np.ndarray, is_valid: np.ndarray, max_order: int) -> NoiseModel | None:
    """Fit at the positions in `is_valid`, which need `max_order` earlier samples.

    The result is None if there are too few, or if most are equal.
    """
    positions = np.flatnonzero(is_valid)
    if len(positions) < 2 * _MIN_ROWS_PER_COEF:
        return None
    positions = positions[:: len(positions) // _MAX_MODEL_ROWS + 1]
    order = min(max_order, len(positions) // _MIN_ROWS_PER_COEF)
    center = float(np.median(x[positions]))
    rows = x[positions[:, None] - np.arange(order + 1)] - center
    if not (std := _estimate_std(rows[:, 0])) > 0:
        return None
    rows = np.clip(rows / std, -1e100, 1e100)  # their squares are finite
    curvature = abs(np.diff(rows, 2))
    is_ordinary = curvature.max(axis=1) <= _TRIMMING_LEVEL * _estimate_std(curvature[:, 0])
    is_ordinary &= abs(rows).max(axis=1) <= _TRIMMING_LEVEL
    ordinary = rows[is_ordinary] if is_ordinary.mean() > 0.25 else rows
    coefs = scipy.linalg.lstsq(ordinary[:, 1:], ordinary[:, 0], lapack_driver="gelsy")[0]
    taps = np.append(1, -coefs)
    return NoiseModel(
        center, std, taps / (std * max(_estimate_std(rows @ taps), _MIN_RELATIVE_STD))
    )


def _estimate_std(centered: np.ndarray) -> float:
    return float(_MAD_TO_STD * np.median(abs(centered)))


def find_transients(
    x: np.ndarray, model: NoiseModel, is_valid: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The spans of positions around the outliers of `x`, and the energy of each.

    An energy is that of the prediction errors, relative to that of all the ordinary samples.
    `is_valid` is as for `whiten`.
    """
    errors = np.minimum(abs(model.whiten_signal(x, is_valid)), 1e100)
    levels = np.maximum(errors, abs(x - model.center) / model.std)
    if levels.max() <= (outlier_level := get_outlier_level(len(x))):
        return NO_SPANS, np.empty(0)
    spans = merge_spans(mask_to_spans(levels > _EXTENT_LEVEL), _MAX_EXTENT_GAP)
    spans = spans[np.maximum.reduceat(levels, spans[:, 0]) > outlier_level]
    # A smooth burst continues below `_EXTENT_LEVEL`.
    spans = merge_spans(np.clip(spans + np.diff(spans) // 4 * [-1, 1], 0, len(x)))
    if count_rows(spans) > len(x) / 2:  # not exceptions
        return NO_SPANS, np.empty(0)
    return spans, np.array([errors[a:b] @ errors[a:b] for a, b in spans]) / len(x)


def interpolate_spans(
    x: np.ndarray, spans: np.ndarray, model: NoiseModel, is_valid: np.ndarray
) -> np.ndarray:
    """A copy of `x` whose values in `spans` minimize the prediction errors of `model`."""
    x, is_known = x.copy(), ~find_covered(np.arange(len(x)), spans)
    x[~is_known] = np.interp(np.flatnonzero(~is_known), np.flatnonzero(is_known), x[is_known])
    errors = model.whiten_signal(x, is_valid)
    for start, stop in spans:
        x[start:stop] += solve_correction(stop - start, (model.whitening, errors[start:]))
    return x


def solve_correction(length: int, *systems: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The `length` values `u` that minimize the sum of `|errors + convolve(response, u)|^2`.

    Each of `systems` is `(response, errors)`. Errors beyond the given ones count as zero.
    """
    autocorrelation, gradient = np.zeros((2, length))
    if length > _MAX_INTERPOLATED:
        return gradient
    for response, errors in systems:
        n_errors = length + len(response) - 1
        for total, signal in ((autocorrelation, response), (gradient, errors[:n_errors])):
            padded = np.concatenate([signal, np.zeros(n_errors - len(signal))])
            total += np.correlate(padded, response)
    autocorrelation[0] *= 1 + _TOEPLITZ_RIDGE
    if not (autocorrelation[0] > 0 and np.isfinite([autocorrelation, gradient]).all()):
        return np.zeros(length)
    return np.asarray(-scipy.linalg.solve_toeplitz(autocorrelation, gradient))
