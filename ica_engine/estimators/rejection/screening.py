"""A test that most clean data passes at a small fraction of the detector's cost."""

import math

import numpy as np

from ...backends.arrays import (
    Array,
    get_namespace,
    get_widest_float,
    is_floating,
    to_host,
    to_jit_operand,
)
from ...backends.elementwise import column_dot, sum_columns
from ...backends.settings import jit_if_jax
from ...chunking.stacks import apply_where
from ...chunking.tiles import map_tiles
from .baseline import FLAT_TOLERANCE
from .detector import MIN_SAMPLES
from .outliers import raise_threshold
from .windows import WINDOW_LENGTH, get_tail_bound

_BLOCK_LENGTH = 64
_N_SORTED = 256
_MAX_POSITIONS = 1024
_MAX_LEVERAGE = 0.1  # of a row, for the whitening to stand in for the inlier model


def may_have_artifacts(X: Array, whitened: Array, scale: np.ndarray) -> np.ndarray:
    """Whether to run the detector on `X`, given its (n_components, n_samples) `whitened` copy.

    Artifacts inflate the whitening, but then they also lower the median distance. `X` may be
    a stack.
    """
    n_components, n_samples = whitened.shape[-2:]
    if n_samples < max(MIN_SAMPLES, X.shape[-1]):
        return np.zeros(X.shape[:-2], dtype=bool)
    distances, summary = _summarize_distances(whitened)
    summary = to_host(summary).astype(float)
    max_distance, max_power, ordered = summary.T[0], summary.T[1], summary[..., 2:]
    ordered.sort()
    # Clean data has a median above 0.75 times that of a chi-squared variable.
    median = ordered.T[ordered.shape[-1] // 2]
    unit = np.minimum(median / (0.75 * (n_components - 0.8)), 1.0)
    # The mean over a block of Laplace sources has a relative deviation of 0.28 / sqrt(n).
    is_loud = max_power > _BLOCK_LENGTH * n_components * unit * (1 + 2.5 / math.sqrt(n_components))
    has_recurring_row = (ordered[..., 2:] == ordered[..., :-2]).any(axis=-1)
    tolerance = to_jit_operand(FLAT_TOLERANCE * scale[..., None, :], X, get_widest_float(X))
    has_flat_channel = to_host(_count_flat_positions(X, tolerance)).max(axis=-1) > 2
    is_suspect = is_loud | has_recurring_row | has_flat_channel
    threshold = unit * get_tail_bound(n_components / 2, n_components, n_samples)
    is_adaptive = (threshold < max_distance) & (max_distance < _MAX_LEVERAGE * n_samples)
    arrays = threshold, distances, ordered, median
    threshold = apply_where(is_adaptive & ~is_suspect, _adapt_threshold, arrays, threshold)
    return np.asarray(is_suspect | (max_distance > threshold))


def _adapt_threshold(
    threshold: float, distances: Array, ordered: np.ndarray, median: float
) -> float:
    peaks = get_namespace(distances).max(_split_blocks(distances, WINDOW_LENGTH), axis=1)
    return raise_threshold(threshold, ordered, to_host(peaks) - median)


@jit_if_jax()
def _summarize_distances(whitened: Array) -> tuple[Array, Array]:
    """The distances, and a vector of their maximum, their largest block sum and a subsample."""
    xp, (*stack_shape, n_components, n_samples) = get_namespace(whitened), whitened.shape
    layout = whitened.ndim - 1, n_components, (*stack_shape, 1, -1), whitened.dtype
    distances = map_tiles(lambda tile: column_dot(tile, tile)[..., None, :], (whitened,), *layout)
    distances = distances[..., 0, :]
    power = sum_columns(_split_blocks(distances, _BLOCK_LENGTH).mT)
    maxima = [xp.max(values, axis=-1, keepdims=True) for values in (distances, power)]
    return distances, xp.concat((*maxima, distances[..., :: n_samples // _N_SORTED | 1]), axis=-1)


@jit_if_jax()
def _count_flat_positions(X: Array, tolerance: Array) -> Array:
    """A channel that is flat for long enough to matter is so at several evenly spaced positions."""
    xp, n_samples = get_namespace(X), X.shape[-2]
    step, stop = max(37, n_samples // _MAX_POSITIONS | 1), n_samples - 8
    first, middle, last = [
        xp.asarray(X[..., i : stop + i : step, :], dtype=tolerance.dtype) for i in (0, 4, 8)
    ]
    is_flat = abs(middle - first) + abs(middle - last) < tolerance
    if is_floating(X):  # a shorter dropout is recognized by its zeros
        is_flat |= first * middle * last == 0
    return sum_columns(xp.asarray(is_flat, dtype=xp.float32))


def _split_blocks(values: Array, length: int) -> Array:
    shape = (*values.shape[:-1], -1, length)
    return get_namespace(values).reshape(values[..., values.shape[-1] % length :], shape)
