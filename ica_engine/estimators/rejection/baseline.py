"""The baseline: a robust model of a recording's ordinary rows, from a subsample on the host."""

import math
from typing import NamedTuple

import numpy as np

from ...backends.elementwise import row_dot
from ...backends.linalg import host_eigh
from ...chunking.spans import mask_to_spans, merge_spans

FLAT_TOLERANCE = 0.02  # of a channel's scale: the noise floor of a disconnected sensor is below it
MAX_DIMENSIONS = 128  # more channels are projected at random, which preserves distances and angles
_ROUNDING_TOLERANCE = 1e-9  # of a channel's scale: filtering leaves this much of a constant
_MIN_RELATIVE_VARIANCE = 1e-10
_MIN_ROWS_PER_DIMENSION = 5
_MIN_ROWS = 64
_MAX_TRIMMING_ITER = 6
_MAX_OUTAGE_GAP = 3  # one value above the noise floor interrupts this many flat rows
_PERCENTILES = np.array([5, 25, 50, 75, 95])


class InlierModel(NamedTuple):
    center: np.ndarray  # (n_channels,)
    whitening: np.ndarray  # (n_channels, n_dimensions)
    rank: int
    median: float  # of the squared distances

    def compute_distances(self, rows: np.ndarray) -> np.ndarray:
        """The squared Mahalanobis distance of each of `rows`."""
        whitened = (rows - self.center) @ self.whitening
        return np.asarray(row_dot(whitened, whitened))


class Baseline(NamedTuple):
    tolerance: np.ndarray  # (n_channels,): a channel that changes by no more than this is flat
    fill_row: np.ndarray  # (n_channels,): by far the most frequent row, or else zeros
    nonzero_channels: np.ndarray  # the indices of those in which an exact zero is a dropout
    is_discrete: bool  # whether sparse or discrete sources account for `fill_row` and flat rows
    inliers: InlierModel | None  # None if too few rows vary


def fit_baseline(rows: np.ndarray) -> Baseline:
    """Fit to finite float64 `rows`, of shape (n_rows, n_channels) and in order of time."""
    fill_row = _find_modal_row(rows)
    is_varying = (rows != fill_row).any(axis=1)
    is_varying[1:] &= (rows[1:] != rows[:-1]).any(axis=1)
    if len(rows := rows[is_varying]) < 3:
        return Baseline(np.zeros_like(fill_row), fill_row, np.arange(0), False, None)
    ordered = np.sort(rows.T)
    low, lower_quartile, center, upper_quartile, high = ordered.T[len(rows) * _PERCENTILES // 100]
    scale = (high - low) / 3.3  # the standard deviation of a Gaussian
    scale = np.where(scale > 0, scale, ordered[:, -1] - ordered[:, 0])
    weights = 1 / np.where(scale > 0, scale, np.inf)
    origin = fill_row if (abs(fill_row - center) * weights).max() < 6 else center
    is_discrete = _has_discrete_sources((rows - origin) * weights)
    spread = upper_quartile - lower_quartile
    is_offset = (abs(center) > 5 * spread) & (spread > 0)
    is_continuous = not is_discrete and len(rows) >= _MIN_ROWS
    is_nonzero = (is_offset | _find_zero_filled(ordered, scale)) & is_continuous

    changes = abs(rows[1:] - rows[:-1]) * weights
    is_small = changes <= FLAT_TOLERANCE
    is_flat = np.zeros(rows.shape, dtype=bool)
    is_flat[1:-1] = is_small[1:] & is_small[:-1] & (scale > 0)
    # By chance, three values agree so closely in well under 1% of the rows.
    candidates = np.flatnonzero(is_flat.sum(axis=0) > 2 + 0.01 * len(rows)).tolist()
    # A smooth signal changes by little more elsewhere.
    suspects = [i for i in candidates if _get_live_change(changes[:, i]) > 8 * FLAT_TOLERANCE]
    tolerance = _ROUNDING_TOLERANCE * scale
    inliers = None
    if len(suspects) and not is_discrete:
        inliers = _fit_inliers(rows[~is_flat[:, suspects].any(axis=1)], center, weights)
    if inliers is not None:
        # When a source pauses, the other channels predict the flat one. If it is dead they do
        # not, and its rows are farther from the center than the others, instead of nearer.
        distances = inliers.compute_distances(rows)
        dead = [
            i
            for i in suspects
            if np.median(distances[is_flat[:, i]]) > inliers.median or _has_outage(rows, is_flat, i)
        ]
        tolerance[dead] = 2 * FLAT_TOLERANCE * scale[dead]
    if inliers is None or not dead:
        # Each value of a channel that is mostly constant, such as a rare pixel, would be extreme.
        inliers = _fit_inliers(rows, center, weights * ((spread > 0) | is_discrete))
    return Baseline(tolerance, fill_row, np.flatnonzero(is_nonzero), is_discrete, inliers)


def _find_zero_filled(ordered: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Mask the continuous channels that hold some zeros, given (n_channels, n_rows) sorted rows."""
    is_zero, n_rows = ordered == 0, ordered.shape[1]
    if not (is_filled := ((n_zeros := is_zero.sum(axis=1)) > 1) & (n_zeros < n_rows / 4)).any():
        return np.asarray(is_filled)
    n_ties = (ordered[:, 1:] == ordered[:, :-1]).sum(axis=1) - (n_zeros - 1)
    # The zeros of a rectified signal are the end of its range.
    is_one_sided = (ordered[:, 0] == 0) | (ordered[:, -1] == 0)
    is_rectified = is_one_sided & ((abs(ordered) < scale[:, None] / 4).sum(axis=1) > n_zeros + 2)
    return np.asarray(is_filled & (n_ties <= n_rows / 200) & ~is_rectified)


def _has_outage(rows: np.ndarray, is_flat: np.ndarray, channel: int) -> bool:
    """Whether 75% of the flat rows of `channel` are one run, in which it follows no other.

    Sources pause repeatedly. A pause of all of them flattens every channel, and a pause of some
    leaves crosstalk from the others.
    """
    runs = merge_spans(mask_to_spans(is_flat[:, channel]), _MAX_OUTAGE_GAP)
    start, stop = runs[np.argmax(runs[:, 1] - runs[:, 0])]
    is_partial = is_flat[start:stop, channel] & ~is_flat[start:stop].all(axis=1)
    if np.count_nonzero(is_partial) <= 0.75 * np.count_nonzero(is_flat[:, channel]):
        return False
    # Between independent channels, the sum of n products of signs has a deviation of sqrt(n).
    signs = np.sign(np.diff(rows[start:stop][is_partial], axis=0))
    agreements = np.delete(signs[:, channel] @ signs, channel)
    return bool(abs(agreements).max() < 4.5 * math.sqrt(len(signs)))


def _get_live_change(changes: np.ndarray) -> float:
    live = changes[changes > FLAT_TOLERANCE]
    return float(np.median(live)) if len(live) else 0.0


def _get_projection(n_channels: int, n_dimensions: int) -> np.ndarray:
    """A fixed matrix in general position, at a fraction of the cost of seeding a generator."""
    return np.sin(np.arange(1.0, n_channels * n_dimensions + 1) ** 2).reshape(n_channels, -1)


def _find_modal_row(rows: np.ndarray) -> np.ndarray:
    # Unlike BLAS, an elementwise product and sum round equal rows equally.
    keys = (rows * _get_projection(rows.shape[1], 1).T).sum(axis=1)
    _, first_indices, counts = np.unique(keys, return_index=True, return_counts=True)
    is_dominant = counts.max() > 3 * np.sort(counts)[:-1].max(initial=1)
    return np.asarray(rows[first_indices[counts.argmax()]] * is_dominant)


def _has_discrete_sources(offsets: np.ndarray) -> bool:
    """Whether independent sources can put an atom at the origin of `offsets`, (n_rows, n_channels).

    That needs an atom in every source, and so rows in which only one source is off its atom. Such
    rows are exactly collinear with others, and together they span the data.
    """
    if offsets.shape[1] > MAX_DIMENSIONS:
        offsets = offsets @ _get_projection(offsets.shape[1], MAX_DIMENSIONS)
    # Unit rows, so that a glitch does not determine the rank.
    offsets = np.nan_to_num(offsets / abs(offsets).max(axis=1, keepdims=True))
    rank, projected = _compute_rank(offsets), offsets @ _get_projection(offsets.shape[1], 3)
    angles = np.arctan(projected[:, 1:] / projected[:, :1])
    order = angles[:, 0].argsort()
    # Two rows agree in two angles to within float32's rounding by a chance of under 1e-6. In a
    # plane the angles are redundant, and it takes five rows.
    ordered, lag = angles[order], 1 if rank > 2 else 4
    is_collinear = (abs(ordered[lag:] - ordered[:-lag]) < 1e-5).all(axis=1)
    if np.count_nonzero(is_collinear) < max(0.01 * len(offsets), 2):
        return False
    # With many sources, a subsample can miss the rarest ones.
    return _compute_rank(offsets[order[lag:][is_collinear]]) >= rank / 2


def _compute_rank(rows: np.ndarray) -> int:
    values, _ = host_eigh(rows.T @ rows, rows.shape[1])
    return int(np.count_nonzero(values > 1e-7 * values[0]))


def _fit_inliers(rows: np.ndarray, center: np.ndarray, weights: np.ndarray) -> InlierModel | None:
    """Trim from the outside, relative to the median distance, which outliers cannot inflate."""
    n_rows, n_channels = rows.shape
    n_dimensions = min(n_channels, MAX_DIMENSIONS)
    if n_rows < max(_MIN_ROWS, _MIN_ROWS_PER_DIMENSION * n_dimensions) or not weights.any():
        return None
    is_projected = n_channels > n_dimensions
    basis = _get_projection(n_channels, n_dimensions) if is_projected else np.eye(n_channels)
    basis *= weights[:, None]
    points, is_inlier = (rows - center) @ basis, np.ones(n_rows, dtype=bool)
    for _ in range(_MAX_TRIMMING_ITER):
        fractions = is_inlier / np.count_nonzero(is_inlier)
        centered = points - fractions @ points
        covariance = (centered.T * fractions) @ centered
        if not 0 < covariance.trace() < math.inf:
            return None
        variances, axes = host_eigh(covariance, n_dimensions)
        floor = _MIN_RELATIVE_VARIANCE * variances[0]
        whitening = axes / np.sqrt(np.maximum(variances, floor))
        whitened, rank = centered @ whitening, int(np.count_nonzero(variances > floor))
        distances = row_dot(whitened, whitened)
        median = float(np.partition(distances, n_rows // 2)[n_rows // 2])
        # A chi-squared variable exceeds this multiple of its median with a probability below 0.2%.
        is_within = distances <= median * (2 + 20 / rank)
        # Stop when the trimmed rows hold too little variance to have hidden any outlier.
        trimmed = whitened[is_inlier & ~is_within]
        if np.vdot(trimmed, trimmed) < 0.25 * n_rows:
            break
        is_inlier = is_within
    return InlierModel(fractions @ rows, basis @ whitening, rank, median)
