"""The Wiener filter from witnesses to a target: unweighted, or weighted by the residual spectrum.

Passes over the witnesses run on their device. The normal equations and the spectra of single
signals are small, and are computed on the host.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends import threads
from ...backends.arrays import Array, asarray_like, to_host
from ...dsp.regressors import Regressors
from ...dsp.segments import Segments
from ...dsp.welch import compute_coherence, compute_cospectra, transform_frames
from .band_constraint import adds_drift, increases_band_power, is_gain_significant, optimize_blend
from .design_matrix import NO_WHITENING, apply_taps
from .extrapolation import extrapolate_segments
from .lag_search import search_delay_ranges, solve_delay_ranges
from .normal_equations import solve_least_squares, solve_with_selection
from .problem import AnalysisGrid, WienerProblem
from .spectral_weights import design_flat_whitening, design_whitening, should_refit

_MAX_REWEIGHTINGS = 8
_WEIGHT_SUBSAMPLE_SIZE = 2**17
_SCREENING_SUBSAMPLE_SIZE = 2**16
_N_SCREENED_PAIRS = 16
_PAIRS_PER_CHUNK = 256
_SMALL_SYSTEM_COEFS = 400


class WienerResult(NamedTuple):
    taps: np.ndarray  # (n_targets, n_terms, n_taps), between standardized signals
    held_back: np.ndarray  # (n_targets,): whether the band constraint was active
    detrended: np.ndarray  # (n_targets,): whether the prediction has a trend that the target lacks
    unremoved_power_fraction: float = 0.0  # of a residual, due to the constraint; the maximum


class _TargetResult(NamedTuple):
    taps: np.ndarray  # (n_terms, n_taps)
    held_back: bool
    detrended: bool
    whitening: np.ndarray
    unremoved_power_fraction: float


class _Candidate(NamedTuple):
    taps: np.ndarray  # (n_terms, n_taps)
    noise: np.ndarray  # (n_positions,), predicted by `taps`
    stft: np.ndarray  # (n_frames, n_bins), of `noise`


def fit_unweighted(problem: WienerProblem, precision: float) -> WienerResult:
    """Least squares on every term. Terms that are equal within `precision` split their taps."""
    whitening = NO_WHITENING
    if problem.grid.band:
        whitening = design_flat_whitening(problem.subsample_blocks(_WEIGHT_SUBSAMPLE_SIZE))

    def solve(targets: np.ndarray) -> tuple[np.ndarray, bool]:
        gram = replace(problem, targets=targets).compute_gram(whitening, with_trends=False)
        group_size = problem.n_taps if problem.delay_ranges is None else 1
        coefs, needs_refit = solve_least_squares(gram, problem.n_coefs, group_size, precision)
        return np.array([problem.scatter_coefs(x.ravel()) for x in coefs]), needs_refit

    taps, needs_refit = solve(problem.targets)
    if needs_refit:
        taps += solve(problem.targets - [problem.predict_noise(row) for row in taps])[0]
    return WienerResult(taps, np.zeros(len(taps), bool), np.zeros(len(taps), bool))


def fit_weighted(problem: WienerProblem, pairs: np.ndarray) -> WienerResult:
    """Fit each target with separate weights, from the significant witnesses and `pairs`."""
    problems = [replace(problem, targets=target[None]) for target in problem.targets]
    # In a small system each target's spectra take most of the time, so targets run in parallel.
    is_small = problem.n_coefs + len(pairs) * problem.n_taps < _SMALL_SYSTEM_COEFS
    map_targets = threads.parallel_map if is_small else map
    return _stack_results(map_targets(partial(_fit_stepwise, pairs=pairs), problems))


def fit_searched(problem: WienerProblem, precision: float | None) -> WienerResult:
    """Fit each target at its own delay ranges. With a `precision`, as `fit_unweighted` does."""

    def fit_target(target: np.ndarray) -> tuple[list[int], WienerResult]:
        single = replace(problem, targets=target[None])
        ranges, whitening = search_delay_ranges(single)
        if not ranges:
            return [], WienerResult(np.zeros((1, 0, 1)), np.zeros(1, bool), np.zeros(1, bool))
        single = single.with_delay_ranges(ranges)
        if precision is not None:
            return sorted(ranges), fit_unweighted(single, precision)
        return sorted(ranges), _stack_results([_fit_reweighted(single, whitening)])

    terms, results = zip(*map(fit_target, problem.targets), strict=True)
    all_taps, held_back, detrended, unremoved = zip(*results, strict=True)
    n_taps = max(x.shape[2] for x in all_taps)
    taps = np.zeros((len(results), problem.regressors.n_terms, n_taps))
    for padded, indices, (x,) in zip(taps, terms, all_taps, strict=True):
        padded[indices, (n_taps - x.shape[1]) // 2 : (n_taps + x.shape[1]) // 2] = x
    return WienerResult(taps, np.concatenate(held_back), np.concatenate(detrended), max(unremoved))


def _stack_results(results: Iterable[_TargetResult]) -> WienerResult:
    taps, held_back, detrended, _, unremoved = zip(*results, strict=True)
    return WienerResult(np.array(taps), np.array(held_back), np.array(detrended), max(unremoved))


def apply_filter(regressors: Regressors, taps: Array, predictors: Array, detrended: Array) -> Array:
    """The predicted noise, of shape `(n_samples, n_targets)`. It is NaN outside `regressors.rows`.

    `taps` and `detrended` are as in `WienerResult`, and `predictors` come from `fit_predictors`.
    """
    data, segments, lags = regressors.data, Segments.from_rows(regressors.rows), taps.shape[2] // 2
    shape = data.shape[0], len(taps)
    if not (regressors.n_terms and len(segments.rows)):
        return asarray_like(np.full(shape, np.nan if regressors.n_terms else 0.0), data)
    if lags:
        regressors, is_original = extrapolate_segments(regressors, segments, predictors, lags)
    noise = apply_taps(regressors, taps)
    if len(segments.rows) == data.shape[0] and not detrended.any():
        return noise[:, lags : lags + data.shape[0]].mT
    grid, result = AnalysisGrid(segments), np.full(shape, np.nan)
    for column, x in enumerate(to_host(noise)[:, is_original] if lags else to_host(noise)):
        result[segments.rows, column] = x - grid.fit_trend(x) if detrended[column] else x
    return asarray_like(result, data)


def _fit_stepwise(problem: WienerProblem, pairs: np.ndarray) -> _TargetResult:
    """Forward selection of `pairs`, since hundreds of products would make the system too large."""
    if len(pairs) * problem.n_taps <= _SMALL_SYSTEM_COEFS:
        return _fit_reweighted(problem.with_pairs(pairs))
    result, n_linear = _fit_reweighted(problem), problem.regressors.n_terms
    selected, remaining = np.empty(0, dtype=int), np.arange(len(pairs))
    # A strong coupling masks weaker ones, so each iteration screens the previous one's residual.
    while len(remaining):
        subsample = problem.with_pairs(pairs[selected]).subsample_blocks(_SCREENING_SUBSAMPLE_SIZE)
        screened = _screen_pairs(subsample, result.taps, pairs[remaining])
        tested = np.append(selected, remaining[screened])
        active = np.append(result.taps[:n_linear].any(axis=1), np.ones(len(tested), bool))
        regressors = problem.regressors.with_pairs(pairs[tested]).select_terms(active)
        trial = replace(problem, regressors=regressors)
        pair_taps = _solve_taps(trial, result.whitening)[-len(tested) :]
        if not pair_taps[len(selected) :].any():
            break
        selected = tested[pair_taps.any(axis=1)]
        remaining = np.setdiff1d(remaining, selected)
        result = _fit_reweighted(problem.with_pairs(pairs[selected]))
    taps = np.zeros((n_linear + len(pairs), problem.n_taps))
    taps[np.append(np.arange(n_linear), n_linear + selected)] = result.taps
    return result._replace(taps=taps)


def _screen_pairs(problem: WienerProblem, taps: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """The indices of the `pairs` whose products are most coherent with the residual of `taps`."""
    grid, residual = problem.grid, problem.targets[0] - problem.predict_noise(taps)
    no_terms = problem.regressors.select_terms(np.zeros(problem.regressors.n_terms, bool))
    length = grid.frame_length
    starts = grid.segments.get_frame_starts(length, max(length // 2, 1), grid.lags)
    stft = transform_frames(residual - grid.fit_trend(residual), starts, length)
    # Single precision is enough for a ranking, and coherence is invariant to each bin's scale.
    stft = (stft / np.fmax(abs(stft).max(axis=0), np.finfo(float).tiny)).astype(np.complex64)
    log_unexplained = []
    for chunk in np.split(pairs, range(_PAIRS_PER_CHUNK, len(pairs), _PAIRS_PER_CHUNK)):
        coherence = compute_coherence(no_terms.with_pairs(chunk), stft, starts, length)
        log_unexplained.append(np.log1p(1e-9 - coherence[:, grid.in_band]).sum(axis=1))
    return np.argsort(np.concatenate(log_unexplained))[:_N_SCREENED_PAIRS]


def _fit_reweighted(
    problem: WienerProblem, initial_whitening: np.ndarray | None = None
) -> _TargetResult:
    """Iterated generalized least squares for one target: alternate between weights and taps."""
    subsample = problem.subsample_blocks(
        max(_WEIGHT_SUBSAMPLE_SIZE, 40 * problem.n_coefs, 64 * problem.grid.lags)
    )
    grid, (target,) = subsample.grid, subsample.targets

    def fit_candidate(training_set: WienerProblem, whitening: np.ndarray) -> _Candidate:
        taps = _solve_taps(training_set, whitening)
        noise = subsample.predict_noise(taps)
        return _Candidate(taps, noise, grid.compute_stft(noise))

    whitening, target_stft = design_flat_whitening(subsample), grid.compute_stft(target)
    weighted = flat = fit_candidate(subsample, whitening)
    if initial_whitening is not None and len(initial_whitening) > 1:
        whitening, weighted = initial_whitening, fit_candidate(subsample, initial_whitening)
    for _ in range(_MAX_REWEIGHTINGS):
        spectrum = compute_cospectra(target_stft - weighted.stft)[:, 0, 0]
        new_whitening = design_whitening(grid, spectrum)
        if not should_refit(subsample, spectrum, whitening, new_whitening):
            break
        whitening, weighted = new_whitening, fit_candidate(subsample, new_whitening)
    if subsample is not problem:
        weighted = fit_candidate(problem, whitening)

    # If no filter of this length fits every band, the weights determine which bands it fits.
    candidates, spectra = [weighted], compute_cospectra(target_stft, weighted.stft, flat.stft)
    if held_back := increases_band_power(grid, spectra, 0):
        candidates.append(fit_candidate(subsample, design_whitening(grid, spectra[:, 0, 0])))
    if flat_is_better := is_gain_significant(grid, spectra, int(np.count_nonzero(flat.taps))):
        candidates.append(flat)
        held_back |= increases_band_power(grid, spectra, 1)
    taps, noise, _ = weighted
    if len(candidates) > 1:
        all_taps, noises, stfts = zip(*candidates, strict=True)
        blend = optimize_blend(grid, compute_cospectra(target_stft, *stfts))
        taps, noise = np.tensordot(blend, all_taps, 1), blend @ noises
    unremoved = 0.0
    if held_back:
        unconstrained = flat if flat_is_better else weighted
        unremoved = float(1 - np.var(target - unconstrained.noise) / np.var(target - noise))
    return _TargetResult(taps, held_back, adds_drift(grid, target, noise), whitening, unremoved)


def _solve_taps(problem: WienerProblem, whitening: np.ndarray) -> np.ndarray:
    if problem.delay_ranges is not None:
        return solve_delay_ranges(problem, whitening)
    grid, gram = problem.grid, problem.compute_gram(whitening, with_trends=True)
    n_rows = grid.segments.count_positions(2 * grid.lags + len(whitening) - 1)
    return solve_with_selection(gram, problem.n_coefs, problem.n_taps, n_rows, grid.in_band.mean())
