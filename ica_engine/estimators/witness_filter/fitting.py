"""A whole fit: standardization, the choice of solver, and refits without glitches."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ...chunking.spans import NO_SPANS, find_covered, indices_to_spans, spans_to_indices
from ...dsp.regressors import NO_PAIRS
from ...dsp.segments import Segments
from ...validation import signals
from .extrapolation import fit_predictors
from .lag_search import MAX_DELAY, LeftoverCoupling, find_leftover_coupling
from .problem import AnalysisGrid, WienerProblem
from .rejection import Rejection
from .wiener import WienerResult, fit_searched, fit_unweighted, fit_weighted

_DUPLICATE_ULPS = 16  # witnesses that are proportional within this rounding error are duplicates
_MAX_REFITS = 5


class FitOptions(NamedTuple):
    lags: int | None  # None to search
    bilinear: bool
    is_weighted: bool
    band: tuple[float, float] | None  # in cycles per sample
    reject: bool
    dtype: Any  # of the witnesses' mean


class FilterFit(NamedTuple):
    result: WienerResult  # its taps are in target units, for the witnesses and then `pairs`
    pairs: np.ndarray  # those that have a nonzero tap
    mean: np.ndarray
    scale: np.ndarray
    predictors: np.ndarray
    rejected_spans: np.ndarray
    leftover: LeftoverCoupling | None


def fit_filter(
    X: signals.Signals, y: signals.Signals, segments: Segments, options: FitOptions
) -> FilterFit:
    """Fit the rows in `segments`. Call it within `configure_backend`."""
    n_witnesses = X.data.shape[1]
    pairs = np.transpose(np.triu_indices(n_witnesses)) if options.bilinear else NO_PAIRS
    problem, target_scale = _build_problem(X, y, segments, options)
    max_delay = MAX_DELAY if options.lags is None else options.lags
    rejection = Rejection(problem, y.data, max_delay) if options.reject else None
    for n_refits_left in reversed(range(_MAX_REFITS + 1)):
        if rejection and len(rejection.spans):
            problem, target_scale = _exclude_rejected(X, y, segments, options, rejection)
        result = _solve_problem(problem, pairs, options)
        taps = result.taps * target_scale[:, None, None]
        regressors, spans = problem.regressors.with_pairs(pairs), NO_SPANS
        if rejection is None or not (
            n_refits_left and rejection.examine_residuals(regressors, taps)
        ):
            break
        if not len(rejection.spans):
            problem, target_scale = _build_problem(X, y, segments, options)
    if rejection and len(rejection.spans):
        spans = indices_to_spans(segments.rows[spans_to_indices(rejection.spans)])

    used = np.asarray(taps.any(axis=(0, 2)))
    if (lags := taps.shape[2] // 2) != problem.grid.lags:  # a new grid recomputes its caches
        problem = replace(problem, grid=replace(problem.grid, lags=lags))
    predictors = fit_predictors(regressors.select_terms(used), problem)
    pairs, used[:n_witnesses] = pairs[used[n_witnesses:]], True
    leftover = None
    # Unweighted least squares without lags is the correlation method, and expects no delay.
    if options.is_weighted or options.lags != 0:
        leftover = find_leftover_coupling(problem.with_pairs(pairs), result.taps[:, used])
    mean, scale, result = regressors.mean, regressors.scale, result._replace(taps=taps[:, used])
    return FilterFit(result, pairs, mean, scale, predictors, spans, leftover)


def _build_problem(
    X: signals.Signals, y: signals.Signals, segments: Segments, options: FitOptions
) -> tuple[WienerProblem, np.ndarray]:
    """The standardized problem, and each target's scale."""
    regressors = signals.build_regressors(X, segments)
    mean = regressors.mean.astype(options.dtype).astype(float)  # rounded like `mean_`
    targets, target_scale = signals.standardize_on_host(y, segments)
    grid = AnalysisGrid(segments, options.lags or 0, options.band)
    return WienerProblem(replace(regressors, mean=mean), targets, grid), target_scale


def _exclude_rejected(
    X: signals.Signals,
    y: signals.Signals,
    segments: Segments,
    options: FitOptions,
    rejection: Rejection,
) -> tuple[WienerProblem, np.ndarray]:
    """`_build_problem` without the dropped rows, and with the witnesses' glitches replaced."""
    positions = np.arange(len(segments.rows))
    clean, kept = (
        Segments.from_rows(segments.rows[~find_covered(positions, spans)])
        for spans in (rejection.spans, rejection.dropped_spans)
    )
    problem, target_scale = _build_problem(X, y, clean, options)
    if len(kept.rows) > len(clean.rows):
        targets, target_scale = signals.standardize_on_host(y, kept)
        regressors = rejection.replace_glitches(problem.regressors.with_rows(kept.rows))
        problem = WienerProblem(regressors, targets, replace(problem.grid, segments=kept))
    return problem, target_scale


def _solve_problem(problem: WienerProblem, pairs: np.ndarray, options: FitOptions) -> WienerResult:
    precision = _DUPLICATE_ULPS * float(np.finfo(options.dtype).eps)
    if options.lags is None:
        return fit_searched(problem.with_pairs(pairs), None if options.is_weighted else precision)
    if options.is_weighted:
        return fit_weighted(problem, pairs)
    return fit_unweighted(problem.with_pairs(pairs), precision)
