"""Statistics of each window of `WINDOW_LENGTH` rows, under the inlier model.

A distance is a squared Mahalanobis distance, and a window's peak is its row of the largest one.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backends.arrays import (
    Array,
    asarray_like,
    get_device,
    get_namespace,
    may_have_true,
    to_host,
)
from ...backends.elementwise import add_row, row_dot
from ...backends.host_state import place_state
from .baseline import InlierModel
from .blocks import MAX_LOW_RANK, Blocks, merge_blocks

WINDOW_LENGTH = 32


class WindowStatistics(NamedTuple):
    """One entry for each window."""

    start: np.ndarray
    peak_index: np.ndarray
    peak_distance: np.ndarray
    level: np.ndarray  # the median distance
    residual: np.ndarray  # the median distance off the window's principal axis
    peak_residual: np.ndarray  # the largest such distance
    is_extreme: np.ndarray  # (n_windows, 4): a bit for each row beyond `get_tail_bound`
    peaks: np.ndarray  # (n_large, n_dimensions), whitened: those beyond `get_large_distance`


def get_tail_bound(median: float, rank: int, n_samples: int) -> float:
    """The distance that Laplace sources exceed in at most 2% of recordings."""
    return (math.log(n_samples * rank) + 4) ** 2 / 2 + 2 * median


def get_noise_distance(inliers: InlierModel) -> float:
    """A bound on the distance between two rows that differ only by ordinary values."""
    return 3 * inliers.median + 6


def get_large_distance(inliers: InlierModel) -> float:
    """The distance from which ordinary values turn a row by under 45°, so it has a direction."""
    return 2 * get_noise_distance(inliers)


def _sum_squares(windows: Array) -> Array:
    xp, n_dimensions = get_namespace(windows), windows.shape[-1]
    if n_dimensions > MAX_LOW_RANK:
        return row_dot(windows, windows)
    # One matrix-vector product is several times faster than a dot product for each short row.
    ones = xp.ones(n_dimensions, dtype=windows.dtype, device=get_device(windows))
    return xp.reshape(windows * windows, (-1, n_dimensions)) @ ones


def measure_windows(
    tile: Array, first_row: int, is_fill: Array, inliers: InlierModel, n_samples: int
) -> tuple[WindowStatistics, Blocks]:
    xp, device = get_namespace(tile), get_device(tile)
    shift, whitening = (asarray_like(x, tile, tile.dtype) for x in (-inliers[0], inliers[1]))
    whitened = add_row(tile, shift) @ whitening
    if n_missing := -tile.shape[0] % WINDOW_LENGTH:
        zeros = xp.zeros((n_missing, whitened.shape[1]), dtype=tile.dtype, device=device)
        whitened = xp.concat((whitened, zeros))
        is_fill = xp.concat((is_fill, zeros[:, 0] == 0))
    windows = xp.reshape(whitened, (-1, WINDOW_LENGTH, whitened.shape[1]))
    is_fill = xp.reshape(is_fill, windows.shape[:2])
    if may_have_true(is_fill):
        windows = xp.where(is_fill[..., None], 0.0, windows)
    distances = xp.reshape(_sum_squares(windows), is_fill.shape)
    peak_index = xp.argmax(distances, axis=1)
    peak_index += xp.arange(0, whitened.shape[0], WINDOW_LENGTH, device=device)
    peaks = xp.take(whitened, peak_index, axis=0)
    # One power iteration from the peak.
    start = first_row + WINDOW_LENGTH * np.arange(windows.shape[0])
    if windows.shape[2] <= MAX_LOW_RANK:
        scatter = windows.mT @ windows
        axes = peaks[:, None, :] @ scatter
        blocks = merge_blocks(Blocks(start, to_host(scatter)), n_samples)
    else:
        axes = (windows @ peaks[..., None]).mT @ windows
        blocks = Blocks(start[:0], np.empty((0, 0, 0)))
    along = (windows @ axes.mT)[..., 0] / xp.sqrt(row_dot(axes, axes) + 1e-300)
    residuals = place_state(distances - along * along, tile, whitened.shape[0])
    ordered = get_namespace(residuals).sort(residuals, axis=1)
    residual, peak_residual = to_host(
        ordered[:, WINDOW_LENGTH // 2 :: WINDOW_LENGTH // 2 - 1]
    ).T.copy()

    peak_index, distances = to_host(peak_index), to_host(distances)
    peak_distance = distances.ravel()[peak_index]
    is_extreme = distances > get_tail_bound(inliers.median, inliers.rank, n_samples)
    statistics = WindowStatistics(
        start,
        first_row + peak_index,
        peak_distance if np.isfinite(distances.sum()) else peak_distance * np.nan,
        np.sort(distances, axis=1)[:, WINDOW_LENGTH // 2].copy(),
        residual,
        peak_residual,
        np.packbits(is_extreme, axis=1),
        to_host(peaks)[peak_distance > get_large_distance(inliers)],
    )
    return statistics, blocks
