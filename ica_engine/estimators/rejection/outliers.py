"""Glitches and high-amplitude segments: extreme rows that no source accounts for."""

import math

import numpy as np

from ...chunking.spans import NO_SPANS, find_covered, indices_to_spans, mask_to_spans, merge_spans
from .baseline import InlierModel
from .blocks import MAX_LOW_RANK
from .recurrence import Peaks, compute_unexplained_distances
from .short_events import find_source_bursts
from .windows import WINDOW_LENGTH, WindowStatistics, get_large_distance, get_tail_bound

_MIN_WINDOWS = 8
_MAX_IMPACT_WINDOWS = 4  # a shorter loud segment may be an impact that rings in several modes


def find_outlier_spans(
    windows: WindowStatistics,
    inliers: InlierModel,
    is_discrete: bool,
    subsample: tuple[np.ndarray, np.ndarray],
    n_samples: int,
    flat_spans: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The spans of loud segments and of glitches. `subsample` is the baseline's (indices, rows)."""
    start, peak_index, distances, level, residual, _, is_extreme, vectors = windows
    bounds = np.append(start, n_samples)
    is_valid = ~find_covered(peak_index, flat_spans) & (distances > 0)
    is_complete = is_valid & ~find_covered(start + WINDOW_LENGTH // 2, flat_spans)
    segments = _find_loud_segments(residual, is_complete, 2 * inliers.median + 1)
    tail_bound = get_tail_bound(inliers.median, inliers.rank, n_samples)
    threshold = min_threshold = max(tail_bound, get_large_distance(inliers))
    is_beyond = is_valid & (distances > min_threshold)
    if not (len(segments) or is_beyond.any()):
        return NO_SPANS, NO_SPANS

    events, lengths = np.arange(len(start)), segments[:, 1] - segments[:, 0]
    is_loud = find_covered(events, segments)
    excluded = merge_spans(np.concatenate([flat_spans, bounds[segments]]))
    indices, rows = (values[~find_covered(subsample[0], excluded)] for values in subsample)
    excess = distances[is_valid & ~is_loud] - inliers.median
    row_distances = inliers.compute_distances(rows)
    threshold = raise_threshold(threshold, row_distances, excess)
    gain, thresholds = np.ones(len(start)), np.full(len(start), threshold)
    if inliers.rank <= MAX_LOW_RANK and inliers.median > 0:
        padded = np.concatenate([[0], level / inliers.median, [0]])
        gain = np.max([padded[:-2], padded[1:-1], padded[2:], gain], axis=0)
        relative = row_distances / gain[np.searchsorted(start, indices, side="right") - 1]
        # If the level's variation is what widens the distribution, as in speech, then a glitch is
        # extreme relative to its window's level. Independent rows leave the two predictions equal.
        if (predicted := _extrapolate_rows(relative)) < _extrapolate_rows(row_distances) / 1.5:
            thresholds = np.minimum(gain * max(predicted, min_threshold), threshold)
    if not (len(segments) or (is_valid & (distances > thresholds)).any()):
        return NO_SPANS, NO_SPANS

    # A loud window is explained if sources account for most of it, or for all but an ordinary peak.
    loud_limits = np.clip(2 * np.median(distances[is_valid]), distances / 10, distances / 2)
    limits = np.where(is_loud, np.minimum(loud_limits, threshold), threshold)
    is_sustained = find_covered(events, segments[lengths > _MAX_IMPACT_WINDOWS])
    events[is_loud] = np.repeat(segments[:, 0], lengths)
    large = np.flatnonzero(distances > get_large_distance(inliers))
    vectors, large = vectors[is_valid[large]], large[is_valid[large]]
    if not is_discrete:  # a value that repeats is a missing-data code or a rail, so one event too
        keys = _get_dominant_values(vectors, inliers)
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        events[large] = events[large[first_indices[inverse]]]
    is_isolated = distances > gain * min_threshold
    is_burst = find_source_bursts(windows, large, vectors, inliers)
    peaks = Peaks(vectors, events[large], ~is_sustained[large], is_isolated[large], is_burst)
    unexplained = distances.copy()
    unexplained[large] = compute_unexplained_distances(
        peaks, inliers, min_threshold, thresholds.min()
    )
    # Impacts that are no larger than many others merely straddle the level that counts as loud.
    is_exceptional = is_sustained | (distances > 2 * np.quantile(np.append(excess, 0), 0.95))
    is_artifact = is_valid & is_exceptional & (unexplained > limits)

    segments = segments[_sum_over_spans(is_artifact, segments) > lengths / 2]
    # A segment begins and ends within the adjacent windows.
    loud_spans = bounds[np.clip(segments + np.array([-1, 1]), 0, len(start))]
    # A peak at the level of its segment is an artifact only if that segment is confirmed.
    is_separate = is_isolated | ~find_covered(np.arange(len(start)), segments)
    glitches = np.flatnonzero(is_valid & is_separate & (unexplained > thresholds))
    window_indices, offsets = np.unpackbits(is_extreme[glitches], axis=1).nonzero()
    glitch_spans = indices_to_spans(start[glitches][window_indices] + offsets)
    return merge_spans(loud_spans), glitch_spans


def _get_dominant_values(vectors: np.ndarray, inliers: InlierModel) -> np.ndarray:
    """For each of the whitened `vectors`, its most extreme channel + 1j * that channel's value."""
    whitening = inliers.whitening / (abs(inliers.whitening).max(axis=1, keepdims=True) + 1e-300)
    offsets = vectors @ np.linalg.pinv(whitening)
    channels = abs(offsets).argmax(axis=1)
    return np.asarray(channels + 1j * offsets[np.arange(len(offsets)), channels], np.complex64)


def _find_loud_segments(residual: np.ndarray, is_valid: np.ndarray, min_level: float) -> np.ndarray:
    """Spans of windows in which most rows are far out in more than one direction.

    `min_level` keeps a jump in smooth signals, whose residual is otherwise zero, from being loud.
    """
    ordered = np.sort(residual[is_valid])
    if len(ordered) < _MIN_WINDOWS or not (quartile := ordered[len(ordered) // 4]) > 1e-3:
        return NO_SPANS
    # The lower half gives the natural variation of the level, which is wide in speech and music.
    # For a log-normal level, five interquartile half-ranges are 3.4 standard deviations.
    median = ordered[len(ordered) // 2]
    ratio = 2 * (median / quartile) ** 5
    # Neither has a tenth of its windows, or a quarter, this far below the rest.
    upper_levels = 10 * ordered[len(ordered) * 9 // 10], 64 * ordered[len(ordered) * 3 // 4]
    ratio = max(min(ratio, min(upper_levels) / median), min_level / median)
    if ordered[-1] <= ratio * median:
        return NO_SPANS
    # Hysteresis: a segment extends while it is above the geometric mean of the two levels.
    segments = merge_spans(mask_to_spans(is_valid & (residual > math.sqrt(ratio) * median)), 1)
    # It needs two loud windows, or one that is four times as loud.
    scores = is_valid * np.digitize(residual, [ratio * median, 4 * ratio * median])
    return np.asarray(segments[_sum_over_spans(scores, segments) >= 2])


def _sum_over_spans(values: np.ndarray, spans: np.ndarray) -> np.ndarray:
    totals = np.append(0, values.cumsum())[spans]
    return np.asarray(totals[:, 1] - totals[:, 0])


def raise_threshold(threshold: float, distances: np.ndarray, peak_excess: np.ndarray) -> float:
    """Raise `threshold` to the extremes that the distribution of ordinary distances predicts."""
    ordinary = _extrapolate_peaks(peak_excess[peak_excess <= threshold], 0.5)
    predicted = max(_extrapolate_rows(distances), ordinary if ordinary < math.inf else 0)
    # A wide distribution may still end abruptly, as that of speech does.
    observed = min(_extrapolate_peaks(peak_excess, fraction) for fraction in (0.5, 0.1, 0.02))
    return max(threshold, min(predicted, 3 * observed))


def _extrapolate_rows(distances: np.ndarray) -> float:
    """The 99.99th percentile, if the distances are log-normal above their median.

    It is far out where the whole distribution is wide, as for image patches.
    """
    ordered = np.sort(distances)
    if not len(ordered) or not (median := ordered[len(ordered) // 2]) > 0:
        return math.inf
    return float(median * (ordered[len(ordered) * 9 // 10] / median) ** (3.72 / 1.28))


def _extrapolate_peaks(distances: np.ndarray, fraction: float) -> float:
    """The distance that one recording in five exceeds, if the top `fraction` is a Pareto tail."""
    ordered, count = np.sort(distances)[::-1], int(fraction * len(distances))
    if count < 5 or not (lower := ordered[count]) > 0:
        return math.inf
    # Each step multiplies the distance by this ratio, and divides its probability by 5.
    return float(lower * (ordered[count // 5] / lower) ** math.log(5 * count, 5))
