"""Loud segments among sources whose level varies, from the covariances of long blocks.

Independent sources peak at different times, and the covariance of any passage of them is diagonal
in one basis. An artifact is louder in several directions at once than any one direction is
elsewhere for the same duration, or is nearly as loud and not diagonal.
"""

from typing import NamedTuple

import numpy as np

from ...chunking.spans import (
    NO_SPANS,
    count_rows,
    count_rows_before,
    find_covered,
    mask_to_spans,
    merge_spans,
)
from ...reductions.packed import pack_symmetric
from ...solvers._joint_diagonalization import run_jacobi_sweeps

# Above this rank the sources' levels average out, and a direction rarely recurs by chance.
MAX_LOW_RANK = 8
_MAX_BLOCKS = 256
_MIN_REFERENCE_BLOCKS = 8
_MIN_SEGMENT_BLOCKS = 3  # an impact or a heartbeat that is shorter than a block touches two
_MAX_ITER = 4
_RIDGE = 1e-3  # in units of the inliers' variance, for directions that the data does not span
# Noise of three times the channels' amplitude has at least 4.5 times the mean power in half of the
# directions. Half of that, to allow for sampling error, makes a block a candidate.
_MIN_LEVEL = 2.25
# A source that is as loud as it is elsewhere has an excess of 1. Over three blocks, the ratio of
# two variances has a standard error of 0.2, so these bounds are 2.5 standard errors from it.
_ORDINARY_EXCESS, _CERTAIN_EXCESS = 0.5, 1.5
_MIN_OFF_DIAGONAL = 0.1  # three standard errors of a basis that is estimated from 1,000 rows


class Blocks(NamedTuple):
    start: np.ndarray  # (n_blocks,), in rows
    scatter: np.ndarray  # (n_blocks, n_dimensions, n_dimensions), of the whitened rows


def merge_blocks(parts: Blocks, n_samples: int) -> Blocks:
    """Sum the `parts` that start in the same one of `_MAX_BLOCKS` equal ranges of rows."""
    first = np.flatnonzero(np.diff(parts.start * _MAX_BLOCKS // n_samples, prepend=-1))
    return Blocks(parts.start[first], np.add.reduceat(parts.scatter, first))


def revise_loud_spans(
    blocks: Blocks, loud_spans: np.ndarray, excluded: np.ndarray, rank: int, n_samples: int
) -> tuple[np.ndarray, np.ndarray]:
    """The `loud_spans` that sources do not account for, and the loud spans that they miss.

    The reference is the blocks outside all candidates and outside the `excluded` spans.
    """
    bounds, indices = np.append(blocks.start, n_samples), np.arange(len(blocks.start))
    known = merge_spans(np.concatenate([loud_spans, excluded]))
    is_usable = np.diff(count_rows_before(bounds, known)) == 0
    if np.count_nonzero(is_usable) < _MIN_REFERENCE_BLOCKS or rank < 2:
        return loud_spans, NO_SPANS
    covariances, middle = blocks.scatter / np.diff(bounds)[:, None, None], rank // 2
    candidates = _find_candidates(covariances, is_usable, middle)
    # Sources that rise and fall together, as tone bursts do, are loud repeatedly and mostly.
    if len(candidates) > 1 and count_rows(candidates) > len(indices) / 2:
        candidates = NO_SPANS
    is_reference = is_usable & ~find_covered(indices, candidates)
    # The blocks inside each span. One that contains none is too short to be judged here.
    inner = np.searchsorted(bounds, loud_spans + np.array([1, -1])) - [0, 1]
    is_judged = inner[:, 1] > inner[:, 0]
    segments = np.concatenate([candidates + np.array([1, -1]), inner[is_judged]])
    if not len(segments) or np.count_nonzero(is_reference) < _MIN_REFERENCE_BLOCKS:
        return loud_spans, NO_SPANS

    # In these units, a source that is active mainly within the segments is no louder than another.
    whitened = _whiten_covariances(covariances, is_usable | find_covered(blocks.start, loud_spans))
    excess = _compute_excess(whitened, is_reference, segments)
    if (is_ordinary := excess[: len(candidates), 1] < _ORDINARY_EXCESS).any():
        is_reference |= is_usable & find_covered(indices, candidates[is_ordinary])
        excess = _compute_excess(whitened, is_reference, segments)
    is_artifact = excess[:, middle] > _CERTAIN_EXCESS
    is_uncertain = excess[:, middle] > _ORDINARY_EXCESS
    # The windows' residuals also find artifacts that are loud in only two directions.
    is_uncertain[len(candidates) :] |= excess[len(candidates) :, 1] > _CERTAIN_EXCESS
    if (is_uncertain := is_uncertain & ~is_artifact).any():
        is_artifact[is_uncertain] = _test_off_diagonal(
            whitened, is_reference, segments[is_uncertain]
        )
    is_confirmed = ~is_judged
    is_confirmed[is_judged] = is_artifact[len(candidates) :]
    return loud_spans[is_confirmed], bounds[candidates[is_artifact[: len(candidates)]]]


def _whiten_covariances(covariances: np.ndarray, is_reference: np.ndarray) -> np.ndarray:
    variances, axes = np.linalg.eigh(covariances[is_reference].mean(axis=0))
    whitening = axes / np.sqrt(abs(variances) + _RIDGE)
    return np.asarray(whitening.T @ covariances @ whitening)


def _find_candidates(covariances: np.ndarray, is_usable: np.ndarray, index: int) -> np.ndarray:
    """Spans of blocks whose eigenvalue at `index`, from the largest, exceeds `_MIN_LEVEL`.

    The unit is the mean covariance of the other blocks, which starts as that of the quieter half.
    """
    padded = np.concatenate([covariances[:1], covariances, covariances[-1:]])
    smoothed, indices = (padded[:-2] + covariances + padded[2:]) / 3, np.arange(len(covariances))
    power = np.einsum("bii->b", smoothed)
    is_reference = is_usable & (
        power <= np.sort(power[is_usable])[np.count_nonzero(is_usable) // 2]
    )
    for _ in range(_MAX_ITER):
        whitened = _whiten_covariances(smoothed, is_reference)
        is_loud = np.einsum("bii->b", whitened) > (index + 1) * _MIN_LEVEL  # necessary, and cheap
        is_loud[is_loud] = np.linalg.eigvalsh(whitened[is_loud])[:, -1 - index] > _MIN_LEVEL
        segments = merge_spans(mask_to_spans(is_loud), 1)
        # The smoothing extends a segment by one block on each side.
        segments = segments[segments[:, 1] - segments[:, 0] >= _MIN_SEGMENT_BLOCKS + 2]
        is_reference, previous = is_usable & ~find_covered(indices, segments), is_reference
        if not (len(segments) and is_reference.any()) or (is_reference == previous).all():
            break
    return segments


def _compute_moving_means(covariances: np.ndarray, length: int) -> np.ndarray:
    """The means of `length` consecutive `covariances`, at steps of a quarter of that."""
    length = min(length, len(covariances))
    totals = np.concatenate([0 * covariances[:1], covariances.cumsum(axis=0)])
    return np.asarray((totals[length:] - totals[:-length])[:: length // 4 + 1] / length)


def _compute_excess(
    covariances: np.ndarray, is_reference: np.ndarray, segments: np.ndarray
) -> np.ndarray:
    """Each segment's eigenvalues, descending, over the largest of as many reference blocks."""
    reference, lengths = covariances[is_reference], (segments[:, 1] - segments[:, 0]).tolist()
    peak_levels = {
        length: max(np.linalg.eigvalsh(_compute_moving_means(reference, length)).max(), 1)
        for length in set(lengths)
    }
    levels = np.linalg.eigvalsh([covariances[start:stop].mean(axis=0) for start, stop in segments])
    return np.asarray(levels[:, ::-1] / np.array([[peak_levels[length]] for length in lengths]))


def _test_off_diagonal(
    covariances: np.ndarray, is_reference: np.ndarray, segments: np.ndarray
) -> list[bool]:
    """Whether each segment is twice as far from diagonal as 90% of the reference's passages are.

    The basis diagonalizes the reference blocks, with equal weights so that none dominates.
    """
    n_dimensions, covariances = covariances.shape[1], _whiten_covariances(covariances, is_reference)
    powers = np.einsum("bii->b", covariances)[:, None, None] / n_dimensions + _RIDGE
    normalized = _whiten_covariances(covariances / powers, is_reference)
    sweeps = run_jacobi_sweeps(pack_symmetric(normalized[is_reference]), n_dimensions, 0.01, 10)
    rotated = sweeps.unmixing @ normalized @ sweeps.unmixing.mT * powers

    def measure_off_diagonal(matrices: np.ndarray) -> np.ndarray:
        squares = matrices**2 + 1e-300
        return np.asarray(np.sqrt(1 - np.einsum("...ii", squares) / squares.sum(axis=(-2, -1))))

    results = []
    for start, stop in segments.tolist():
        ordinary = measure_off_diagonal(_compute_moving_means(rotated[is_reference], stop - start))
        limit = max(2 * np.quantile(ordinary, 0.9), _MIN_OFF_DIAGONAL)
        results.append(bool(measure_off_diagonal(rotated[start:stop].mean(axis=0)) > limit))
    return results
