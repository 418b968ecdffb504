"""The distinction between the extremes of a source and an artifact.

Independent sources reach their extremes one at a time, so a source's extreme rows recur along one
direction. Those of an artifact point anywhere.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import bdtrc

from ...backends.elementwise import row_dot
from .baseline import InlierModel
from .windows import get_noise_distance

_MIN_RECURRENCES = 2
_BATCH_SIZE = 32
_MAX_BATCHES = 64
_MAX_REFERENCE_PEAKS = 2048


class Peaks(NamedTuple):
    vectors: np.ndarray  # (n_peaks, n_dimensions), whitened
    events: np.ndarray  # (n_peaks,): peaks whose values differ by at most 1 are the same event
    is_eligible: np.ndarray  # (n_peaks,): whether a single source could account for the peak
    is_isolated: np.ndarray  # (n_peaks,): whether it is extreme relative to the adjacent rows
    is_burst: np.ndarray  # (n_peaks,): whether its own window shows that it is a source's


def compute_unexplained_distances(
    peaks: Peaks, inliers: InlierModel, tail_bound: float, predicted_max: float
) -> np.ndarray:
    """The distances of `peaks`, once the inlier model includes the ones that recur.

    Each recurring peak beyond `tail_bound` widens the covariance along its direction. That accounts
    for the smaller peaks of its source, and for the rows in which several such sources coincide.
    """
    vectors, noise = peaks.vectors, get_noise_distance(inliers)
    whitened, distances, updates = vectors, row_dot(vectors, vectors), vectors[:0]
    eligible, is_pending = np.flatnonzero(peaks.is_eligible), peaks.is_eligible.copy()
    references = eligible[:: len(eligible) // _MAX_REFERENCE_PEAKS + 1]
    # One false recurrence keeps a glitch. Among n peaks, its probability is at most 1 / n.
    n_extreme = int(np.count_nonzero(distances[eligible] > tail_bound))
    significance = 1 / max(n_extreme, 6) ** 2
    for batch_index in range(_MAX_BATCHES):
        if not len(pending := np.flatnonzero(is_pending & (distances > tail_bound))):
            break
        # The largest explain the most, but they may all be artifacts: take some of each size.
        pending = pending[np.argsort(-distances[pending])]
        batch = pending[:: len(pending) // _BATCH_SIZE + 1]
        is_pending[batch] = False
        others = np.union1d(references, pending[:_MAX_REFERENCE_PEAKS])
        p_values = _test_recurrence(peaks, batch, others, inliers, tail_bound, predicted_max)
        p_values[peaks.is_burst[batch]] = 0
        # Glitches leave some peak without evidence. If none does, each needs only p < 1/4.
        is_unanimous = batch_index == 0 and p_values.max() < 0.25
        if len(recurring := batch[is_unanimous | (p_values < significance)]):
            # Collinear peaks share one update, which brings the largest to half the bound's radius.
            unit = whitened[recurring] / distances[recurring, None]
            multiplicity = ((unit @ whitened[recurring].T) ** 2).sum(axis=1, keepdims=True)
            scale = np.sqrt(multiplicity * max(noise, tail_bound / 4))
            updates = np.concatenate([updates, vectors[recurring] / scale])
            whitened = _whiten_with_updates(vectors, updates)
            distances = row_dot(whitened, whitened)
    if 0 < np.count_nonzero(distances[eligible] > tail_bound) < n_extreme / 10:
        # Nearly all extremes recur, so the rest are probably coincidences of sources. Admit 8 times
        # the largest recurring amplitude, which the maximum of 7 in 8 Cauchy samples is within.
        whitened = _whiten_with_updates(vectors, 4 * updates)
    return np.asarray(row_dot(whitened, whitened))


def _whiten_with_updates(vectors: np.ndarray, updates: np.ndarray) -> np.ndarray:
    """Whiten for the covariance `I + updates.T @ updates`, by QR, which does not square it."""
    factor = np.linalg.qr(np.concatenate([updates, np.eye(vectors.shape[1])]), mode="r")
    return np.asarray(vectors @ np.linalg.inv(factor))


def _test_recurrence(
    peaks: Peaks,
    tested: np.ndarray,
    others: np.ndarray,
    inliers: InlierModel,
    tail_bound: float,
    predicted_max: float,
) -> np.ndarray:
    """For each `tested` peak, the p-value of the number of `others` that are collinear with it.

    Two peaks are collinear if the smaller is within noise of the line through the larger. If the
    directions have a smooth density, a fraction `4**(1 - rank)` of the peaks within four times
    that radius is collinear.
    """
    first, second, noise = peaks.vectors[tested], peaks.vectors[others], get_noise_distance(inliers)
    first_distance, second_distance = row_dot(first, first)[:, None], row_dot(second, second)
    products = first @ second.T
    squared_sines = 1 - products / first_distance * products / second_distance
    offsets = np.minimum(first_distance, second_distance) * squared_sines
    # A peak is evidence for one of 3 times its amplitude. If it is extreme itself, then for one of
    # 20 times, or for any that the tail of the distribution makes plausible.
    is_plausible = first_distance < np.maximum(400 * second_distance, 100 * predicted_max)
    is_comparable = peaks.is_isolated[others] & is_plausible
    is_comparable |= second_distance > first_distance / 9
    is_comparable &= abs(peaks.events[tested, None] - peaks.events[others]) > 1
    is_collinear = is_comparable & (offsets < noise)
    n_collinear, n_near = is_collinear.sum(axis=1), (is_comparable & (offsets < 16 * noise)).sum(1)
    # Inliers on a line leave every other direction free, so the minimum of recurrences suffices.
    p_values = bdtrc(n_collinear - 1, n_near, 4.0 ** (1 - inliers.rank) * (inliers.rank > 1))

    # Together, the collinear peaks give a direction more precisely than each of them does.
    axes = (products * is_collinear) @ second
    offset = first_distance[:, 0] - row_dot(first, axes) ** 2 / row_dot(axes, axes)
    is_on_axis = offset < noise * (1 + first_distance[:, 0] / (is_collinear @ second_distance))
    return np.where(is_on_axis & (n_collinear >= _MIN_RECURRENCES), p_values, 1.0)
