"""The artifact detector, for any array or stream of shape (n_samples, n_channels)."""

from collections.abc import Callable
from functools import partial

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, get_widest_float, may_have_true
from ...backends.elementwise import add_row, sum_columns
from ...chunking.row_selection import collect_tiles, read_spread_rows
from ...chunking.spans import NO_SPANS, count_rows, merge_spans
from .baseline import MAX_DIMENSIONS, fit_baseline
from .blocks import Blocks, merge_blocks, revise_loud_spans
from .flat_runs import FlatStatistics, find_flat_spans, measure_flat_runs
from .outliers import find_outlier_spans
from .short_events import find_multidirectional_events
from .windows import WINDOW_LENGTH, WindowStatistics, measure_windows

MIN_SAMPLES = 64
_MIN_SUBSAMPLE_ROWS = 1024
_SUBSAMPLE_ROWS_PER_DIMENSION = 24


def find_artifact_spans(
    X: Array, *, flat: bool = True, outliers: bool = True, loud: bool = True
) -> np.ndarray:
    """The rows of `X` that hold artifacts, as `[start, stop)` spans of shape (n_spans, 2).

    It reads a subsample, and then makes one pass. Call it within `configure_backend`. Input that is
    wide, short or not finite gives no spans.

    Parameters
    ----------
    flat : bool
        Whether to include padding, lost packets and dead sensors.
    outliers : bool
        Whether to include glitches and high-amplitude segments.
    loud : bool
        Whether `outliers` includes those segments. Their test assumes instantaneous mixing: with
        echoes, a single loud source is loud in every direction.
    """
    n_samples, n_channels = X.shape
    if n_samples < max(MIN_SAMPLES, n_channels):
        return NO_SPANS
    n_rows = _SUBSAMPLE_ROWS_PER_DIMENSION * min(n_channels, MAX_DIMENSIONS)
    indices, rows = read_spread_rows(X, max(n_rows, _MIN_SUBSAMPLE_ROWS))
    if not np.isfinite(rows := np.asarray(rows, dtype=float)).all():
        return NO_SPANS
    baseline = fit_baseline(rows)
    inliers = baseline.inliers if outliers else None

    def measure_tile(
        tile: Array, first_row: int
    ) -> tuple[FlatStatistics, tuple[WindowStatistics, Blocks] | None]:
        xp = get_namespace(tile)
        tile = xp.asarray(tile, dtype=get_widest_float(tile))
        fill_row = asarray_like(baseline.fill_row, tile, tile.dtype)
        is_fill = tile[:, 0] == fill_row[0]
        if may_have_true(is_fill):  # `all` along short rows takes five times as long
            is_fill = sum_columns(xp.abs(add_row(tile, -fill_row)).mT) == 0
        windows = inliers and measure_windows(tile, first_row, is_fill, inliers, n_samples)
        return measure_flat_runs(tile, first_row, is_fill, baseline), windows

    flat_tiles, outlier_tiles = zip(*collect_tiles(measure_tile, X), strict=True)
    flat_spans = find_flat_spans(list(flat_tiles), baseline, n_samples, n_channels)
    spans = flat_spans if flat else NO_SPANS
    if inliers is None:
        return spans
    window_tiles, block_tiles = zip(*outlier_tiles, strict=True)
    windows = WindowStatistics(*map(np.concatenate, zip(*window_tiles, strict=True)))
    if np.isnan(windows.peak_distance).any():
        return NO_SPANS
    blocks = merge_blocks(Blocks(*map(np.concatenate, zip(*block_tiles, strict=True))), n_samples)
    find_outliers = partial(
        find_outlier_spans, windows, inliers, baseline.is_discrete, (indices, rows), n_samples
    )
    if loud:
        outlier_spans = _revise_outlier_spans(
            find_outliers, blocks, flat_spans, inliers.rank, n_samples
        )
        event_spans = find_multidirectional_events(windows, inliers, flat_spans, n_samples)
        outlier_spans = merge_spans(np.concatenate([outlier_spans, event_spans]))
    else:
        _, outlier_spans = find_outliers(flat_spans)
    if count_rows(outlier_spans) > (n_samples - count_rows(flat_spans)) / 2:  # not exceptions
        return spans
    return merge_spans(np.concatenate([spans, outlier_spans]))


def _revise_outlier_spans(
    find_outliers: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    blocks: Blocks,
    flat_spans: np.ndarray,
    rank: int,
    n_samples: int,
) -> np.ndarray:
    """Combine the windows' evidence, `find_outliers(excluded_spans)`, with that of the `blocks`."""
    loud_spans, glitch_spans = find_outliers(flat_spans)
    # Short lost packets may be in every block, and add nothing to its scatter matrix.
    long_spans = flat_spans[flat_spans[:, 1] - flat_spans[:, 0] >= WINDOW_LENGTH // 2]
    excluded = np.concatenate([long_spans, glitch_spans])
    confirmed, missed = revise_loud_spans(blocks, loud_spans, excluded, rank, n_samples)
    spans = merge_spans(np.concatenate([confirmed, missed]))
    if count_rows(spans) > count_rows(confirmed):  # the missed rows raised the glitches' threshold
        _, further_spans = find_outliers(merge_spans(np.concatenate([flat_spans, spans])))
        glitch_spans = np.concatenate([glitch_spans, further_spans])
    return merge_spans(np.concatenate([spans, glitch_spans]))
