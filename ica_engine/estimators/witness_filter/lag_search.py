"""The choice of each term's delay and filter length, and the check of a given `lags`.

A term enters with one tap, at the peak of its correlation with the residual. Its range of delays
then doubles on each side where the residual still correlates with it.
"""

from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from ...dsp.welch import compute_cospectra
from . import leftover
from .design_matrix import NO_WHITENING
from .normal_equations import find_significant_terms, solve_regularized, solve_with_selection
from .problem import DelayRanges, WienerProblem
from .spectral_weights import design_whitening

MAX_COEFS = 6144  # the Gram matrix then takes 300 MB
_MIN_ROWS_PER_COEF = 16  # a fit removes `n_coefs / n_rows` of the signal's power
_SEARCH_SUBSAMPLE_SIZE = 2**18
_MAX_FRAME_LENGTH = 2**15
MAX_DELAY = _MAX_FRAME_LENGTH // 3
_MAX_ITER = 40
_SHORTLIST_SIZE = 8
_MIN_NEW_TERMS = 4
_ENTRY_SIGNIFICANCE = 1e-3  # for all terms together
_GROWTH_SIGNIFICANCE = 1e-2  # for each term
# A tap costs a score of 1/2 in overfitting, spread over all frequencies. An extension is worthwhile
# if its gain exceeds that cost within a band of 1/64 of them.
_SCORE_PER_TAP = 1 / 128
_ROUNDING_VARIANCE = 1e-20  # of a residual, relative to the target's
_CHECK_FRAME_LENGTH = 4096
_CHECK_FRAMES = 16
_MAX_CHECKED_TARGETS = 4
_MIN_REPORTED_COHERENCE = 0.5  # the residual's amplitude in that band is 1.4 times the noise floor


class SearchResult(NamedTuple):
    ranges: DelayRanges
    whitening: np.ndarray  # for the residual of the last fit


class LeftoverCoupling(NamedTuple):
    term: int
    delay: int
    coherence: float


def search_delay_ranges(problem: WienerProblem) -> SearchResult:
    """The terms that couple to the one target of `problem`, and their delays."""
    problem = problem.subsample_blocks(_SEARCH_SUBSAMPLE_SIZE)
    length = leftover.select_search_frame_length(problem, _MAX_FRAME_LENGTH)
    n_terms, n_rows, (target,) = problem.regressors.n_terms, problem.grid.n_rows, problem.targets
    if length < leftover.MIN_FRAME_LENGTH:
        return _select_undelayed_terms(problem)
    max_coefs = min(MAX_COEFS, n_rows // _MIN_ROWS_PER_COEF)
    ranges: DelayRanges = {}
    current, residual, whitening, terms = problem, target, NO_WHITENING, np.arange(n_terms)
    for _ in range(_MAX_ITER):
        starts = problem.grid.segments.get_frame_starts(length, length // 4, current.grid.lags)
        z_scores = leftover.measure_leftover(problem.select_terms(terms), residual, starts, length)[
            0
        ]
        scores = leftover.score_delays(z_scores)
        extended = _extend_ranges(ranges, terms, z_scores, scores, problem, max_coefs)
        if extended == ranges:
            if len(terms) == n_terms:
                break
            terms = np.arange(n_terms)
            continue
        # Until the ranges stop growing, only the most promising other terms are examined.
        ranges = extended
        terms = np.union1d(list(ranges), terms[np.argsort(-scores)[:_SHORTLIST_SIZE]])
        current = problem.with_delay_ranges(ranges)
        whitening = _design_residual_whitening(current, residual)
        residual = target - current.predict_noise(solve_delay_ranges(current, whitening))
        interior = current.grid.segments.get_interior_mask(current.grid.lags, current.grid.lags)
        if residual[interior].var() <= _ROUNDING_VARIANCE * target.var():
            break
    if not ranges:
        return SearchResult(ranges, whitening)
    return _drop_redundant_terms(problem, ranges, _design_residual_whitening(current, residual))


def solve_delay_ranges(problem: WienerProblem, whitening: np.ndarray) -> np.ndarray:
    """Taps of shape `(n_terms, n_taps)`, which are zero outside `problem.delay_ranges`."""
    gram, n_rows = problem.compute_gram(whitening, with_trends=True), problem.grid.n_rows
    coefs = solve_regularized(gram, problem.n_coefs, n_rows, problem.grid.in_band.mean())
    return problem.scatter_coefs(coefs)


def find_leftover_coupling(problem: WienerProblem, taps: np.ndarray) -> LeftoverCoupling | None:
    """The strongest coupling beyond the delays of `(n_targets, n_terms, n_taps)` `taps`, if any."""
    # The cost stays that of a few targets: each witness's spectra are computed again for each.
    indices = np.argsort(-np.sum(taps**2, axis=(1, 2)))[:_MAX_CHECKED_TARGETS]
    found = (_check_target(problem, problem.targets[i], taps[i]) for i in indices)
    return max(filter(None, found), key=lambda coupling: coupling.coherence, default=None)


def _check_target(
    problem: WienerProblem, target: np.ndarray, taps: np.ndarray
) -> LeftoverCoupling | None:
    lags = problem.grid.lags
    length = leftover.select_search_frame_length(problem, max(_CHECK_FRAME_LENGTH, 8 * lags))
    if length < max(leftover.MIN_FRAME_LENGTH, 2 * lags):
        return None
    starts = problem.grid.segments.get_frame_starts(length, length // 2, lags)
    if len(starts := starts[:: len(starts) // (_CHECK_FRAMES + 1) + 1]) < _CHECK_FRAMES // 2:
        return None
    residual = target - problem.predict_noise(taps)
    if residual[starts + length // 2].var() <= _ROUNDING_VARIANCE:
        return None
    witnesses = problem.with_pairs(problem.regressors.pairs[:0])
    z_scores, coherence = leftover.measure_leftover(
        witnesses, residual, starts, length, _MIN_REPORTED_COHERENCE
    )
    significance = _ENTRY_SIGNIFICANCE**2 / len(coherence)
    threshold = leftover.get_score_threshold(z_scores.shape[1], significance)
    for term in np.argsort(-coherence)[: np.count_nonzero(coherence > _MIN_REPORTED_COHERENCE)]:
        delays = np.flatnonzero(taps[term]) - lags
        first, last = delays[[0, -1]] if len(delays) else (-lags, lags)
        if leftover.score_sides(z_scores[term], first, last).max() > threshold:
            delay = int(abs(z_scores[term]).argmax()) - z_scores.shape[1] // 2
            return LeftoverCoupling(int(term), delay, float(coherence[term]))
    return None


def _extend_ranges(
    ranges: DelayRanges,
    terms: np.ndarray,
    z_scores: np.ndarray,
    scores: np.ndarray,
    problem: WienerProblem,
    max_coefs: int,
) -> DelayRanges:
    """Add and lengthen ranges, in order of `scores`. The arrays have a row for each of `terms`."""
    n_delays, n_terms = z_scores.shape[1], problem.regressors.n_terms
    threshold = leftover.get_score_threshold(n_delays, _ENTRY_SIGNIFICANCE / n_terms)
    extended, n_new = dict(ranges), max(_MIN_NEW_TERMS, len(ranges))
    n_free = max_coefs - sum(last - first + 1 for first, last in ranges.values())
    top_score = 0.0
    for row in np.argsort(-scores):
        if (term := int(terms[row])) in ranges:
            first, last = ranges[term]
            # Short filters are cheap, so they may quadruple.
            step = max(
                last - first + 1, min(3 * (last - first + 1), problem.grid.n_rows // 1000), 2
            )
            before, after = _measure_growth(z_scores[row], first, last, step)
            if before + after > n_free:
                before, after = (n * n_free // (before + after) for n in (before, after))
            extended[term], n_free = (first - before, last + after), n_free - before - after
            top_score = max(top_score, scores[row] * bool(before + after))
        # A weaker term waits, because it may only be correlated with a stronger one.
        elif n_new and n_free and scores[row] > max(threshold, top_score / 4):
            delay = _locate_coupling(z_scores[row], threshold)
            extended[term], top_score = (delay, delay), max(top_score, scores[row])
            n_new, n_free = n_new - 1, n_free - 1
    return extended


def _locate_coupling(z_scores: np.ndarray, threshold: float) -> int:
    """The delay of the peak, or if none is significant, the least delay in the densest part."""
    delays, energy = np.arange(len(z_scores)) - len(z_scores) // 2, z_scores.astype(float) ** 2
    if energy.max() > 2 * threshold:
        return int(delays[energy.argmax()])
    density = uniform_filter1d(energy - 1, max(len(energy) // 16, 1), mode="constant")
    return int(min(delays[density >= min(density.max() / 2, density.max())], key=abs))


def _measure_growth(z_scores: np.ndarray, first: int, last: int, step: int) -> tuple[int, int]:
    """The numbers of taps to add before `first` and after `last`."""
    max_delay, counts = len(z_scores) // 2, []
    threshold = leftover.get_score_threshold(len(z_scores), _GROWTH_SIGNIFICANCE)
    threshold += _SCORE_PER_TAP * step
    scores = leftover.score_sides(z_scores, first, last)
    sides = z_scores[: max_delay + first][::-1], z_scores[max_delay + last + 1 :]
    for side, score in zip(sides, scores, strict=True):
        # Whitening spreads a strong coupling to both sides.
        if score <= max(threshold, scores.max() / 3):
            counts.append(0)
            continue
        peak = int(abs(side).argmax())
        is_echo = side[peak] ** 2 / 2 > max(threshold, score / 2)
        counts.append(min(max(step, is_echo * (peak + 1)), len(side)))
    return counts[0], counts[1]


def _design_residual_whitening(problem: WienerProblem, residual: np.ndarray) -> np.ndarray:
    spectrum = compute_cospectra(problem.grid.compute_stft(residual))[:, 0, 0]
    return design_whitening(problem.grid, spectrum)


def _select_undelayed_terms(problem: WienerProblem) -> SearchResult:
    """For a recording that is too short or too fragmented to search."""
    gram, n_terms = problem.compute_gram(NO_WHITENING, with_trends=True), problem.n_coefs
    taps = solve_with_selection(gram, n_terms, 1, problem.grid.n_rows, 1)
    return SearchResult({int(term): (0, 0) for term in np.flatnonzero(taps)}, NO_WHITENING)


def _drop_redundant_terms(
    problem: WienerProblem, ranges: DelayRanges, whitening: np.ndarray
) -> SearchResult:
    if len(ranges) > 1:
        problem = problem.with_delay_ranges(ranges)
        gram, grid = problem.compute_gram(whitening, with_trends=True), problem.grid
        is_kept = find_significant_terms(gram, problem.lengths, grid.n_rows, grid.in_band.mean())
        ranges = {term: ranges[term] for term in compress(sorted(ranges), is_kept)}
    return SearchResult(ranges, whitening)
