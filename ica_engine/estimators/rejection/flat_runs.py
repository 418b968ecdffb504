"""Padding, lost packets and dead sensors: rows in which all channels, or one, do not change."""

import math
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...backends.elementwise import add_row
from ...chunking.spans import NO_SPANS, count_rows, mask_to_spans, merge_spans
from .baseline import Baseline

MIN_FILL_FRACTION = 0.01  # fewer fill rows do not affect a fit, unless they are outliers
_MIN_RUN_LENGTH = 16
_MAX_DROPOUTS = 8  # a channel that is flat more often, and most of the time, is a gated signal


class FlatStatistics(NamedTuple):
    """Of one tile. A repeat equals the row before it. The last column stands for whole rows."""

    n_repeats: np.ndarray  # (n_channels + 1,)
    n_runs: np.ndarray  # (n_channels + 1,), of consecutive repeats
    repeat_spans: dict[int, np.ndarray]  # by column: the long runs, and those at the tile's ends
    fill_spans: np.ndarray  # the rows that equal `Baseline.fill_row`
    zero_spans: np.ndarray  # those with a zero in one of `Baseline.nonzero_channels`


def measure_flat_runs(
    tile: Array, first_row: int, is_fill: Array, baseline: Baseline
) -> FlatStatistics:
    xp, n_rows = get_namespace(tile), tile.shape[0]
    changes = xp.abs(tile[1:, :] - tile[:-1, :])
    is_repeat = add_row(changes, asarray_like(-baseline.tolerance, tile, tile.dtype), True) <= 0
    fill_spans = mask_to_spans(to_host(is_fill)) + first_row
    zero_spans = NO_SPANS
    if len(baseline.nonzero_channels) and xp.any(is_zero := tile == 0):
        is_zero = to_host(is_zero)[:, baseline.nonzero_channels]
        zero_spans = mask_to_spans(np.asarray(is_zero.any(axis=1))) + first_row
    n_repeats, n_runs = np.zeros((2, tile.shape[1] + 1), dtype=np.int64)
    repeat_spans = {}
    if n_rows > 1 and xp.any(is_repeat):
        # The first row's predecessor is in another tile. Assume that it continues a run.
        is_repeat = to_host(xp.concat((is_repeat[:1, :], is_repeat))).T
        is_repeat = np.ascontiguousarray(is_repeat)
        is_repeat = np.vstack([is_repeat, is_repeat.all(axis=0)])
        for column in np.flatnonzero(is_repeat.any(axis=1)).tolist():
            spans = mask_to_spans(is_repeat[column])
            lengths = spans[:, 1] - spans[:, 0]
            n_repeats[column], n_runs[column] = lengths.sum(), len(spans)
            is_needed = (lengths >= _MIN_RUN_LENGTH - 1) | (spans % n_rows == 0).any(axis=1)
            if is_needed.any():
                repeat_spans[column] = spans[is_needed] + first_row
    return FlatStatistics(n_repeats, n_runs, repeat_spans, fill_spans, zero_spans)


def find_flat_spans(
    tiles: list[FlatStatistics], baseline: Baseline, n_samples: int, n_channels: int
) -> np.ndarray:
    """The spans of padding, lost packets and dead sensors."""
    n_repeats, n_runs = np.sum([(tile.n_repeats, tile.n_runs) for tile in tiles], axis=0)

    def find_long_runs(column: int) -> np.ndarray:
        parts = [tile.repeat_spans.get(column, NO_SPANS) for tile in tiles]
        spans = merge_spans(np.concatenate(parts))
        return _select_improbable(
            spans, n_repeats[column], n_runs[column], n_samples, baseline.is_discrete
        )

    spans = _select_fill_spans(tiles, baseline, n_samples)
    zero_spans = [tile.zero_spans for tile in tiles]
    spans = merge_spans(np.concatenate([spans, find_long_runs(n_channels), *zero_spans]))
    if (n_valid := n_samples - count_rows(spans)) < max(_MIN_RUN_LENGTH, 2 * n_channels):
        return NO_SPANS
    # With under 5 samples for each entry of the unmixing matrix, losing one component to a dead
    # sensor does less harm than losing the rows.
    min_remaining = min(n_valid / 2, max(5 * n_channels**2, 500))
    columns = {column for tile in tiles for column in tile.repeat_spans} - {n_channels}
    for dropouts in sorted(map(find_long_runs, sorted(columns)), key=count_rows):
        union = merge_spans(np.concatenate([spans, dropouts]))
        is_gated = len(dropouts) > _MAX_DROPOUTS and count_rows(dropouts) > n_samples / 2
        if not is_gated and n_samples - count_rows(union) >= min_remaining:
            spans = union
    return spans


def _select_fill_spans(
    tiles: list[FlatStatistics], baseline: Baseline, n_samples: int
) -> np.ndarray:
    spans, inliers = merge_spans(np.concatenate([t.fill_spans for t in tiles])), baseline.inliers
    if baseline.is_discrete or inliers is None or not len(spans):
        return NO_SPANS
    is_outlier = inliers.compute_distances(baseline.fill_row) > 30 + 3 * inliers.median
    is_frequent = count_rows(spans) > 2 + MIN_FILL_FRACTION * n_samples
    return spans if is_outlier or is_frequent else NO_SPANS


def _select_improbable(
    repeat_spans: np.ndarray, n_repeats: int, n_runs: int, n_samples: int, is_discrete: bool
) -> np.ndarray:
    """The runs that are too long for quantization, or for a slow or sparse signal, to explain."""
    lengths, n_distinct = repeat_spans[:, 1] - repeat_spans[:, 0], max(n_samples - n_repeats, 1)
    min_length = np.full(len(lengths), _MIN_RUN_LENGTH - 1.0)
    if (probability := n_runs / n_distinct) < 0.1 and not is_discrete:
        # If values repeat independently with this probability, one recording in 1,000 has a run
        # of half this length.
        min_length += 2 * math.log(1e-3 / n_distinct) / math.log(max(probability, 1e-9)) - 8
    else:
        # A geometric length exceeds 20 times its mean with a probability of 2e-9.
        min_length += 20 * (n_repeats - lengths) / max(n_runs - 1, 1)
    spans = repeat_spans[lengths >= np.maximum(min_length, _MIN_RUN_LENGTH - 1)]
    return np.asarray(np.maximum(spans - [1, 0], 0))  # with the row that is repeated
