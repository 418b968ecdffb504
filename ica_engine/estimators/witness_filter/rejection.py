"""The samples to keep out of a fit: glitches of the witnesses, outliers of the targets, dropouts.

Dropping a span splits the recording, and each segment loses as many rows as the filter and its
whitening have taps. So only the longest glitches are dropped, and the others are imputed.
"""

from dataclasses import replace

import numpy as np

from ...backends.arrays import Array, to_host
from ...chunking.spans import NO_SPANS, count_rows, count_rows_before, merge_spans
from ...dsp.regressors import Regressors
from ..rejection.detector import MIN_SAMPLES, find_artifact_spans
from . import glitches, transients
from .glitches import MIN_ENERGY_CHANGE, RESIDUAL_ORDER, Event
from .problem import WienerProblem

# Energies are relative to that of all the signal's ordinary samples.
_MIN_LEVERAGE = 0.5  # of a witness's transients: they would shrink the taps by a third
_MIN_OUTLIER_ENERGY = 2.0  # of a residual's outliers: they would triple the taps' variance
_TIER_RATIO = 100.0  # an outlier can distort the fit at others that are this much weaker
_ORDINARY_MARGIN = 4.0  # χ² of 10 degrees of freedom exceeds 4 times its mean with p = 2e-5
_MAX_FLAT_CHANNELS = 32
_MAX_DROPPED_GLITCHES = 12
_N_IMPUTATIONS = 2  # the first uses taps that the glitch has biased


class Rejection:
    """The state of the rejection, which `update` revises after each fit."""

    def __init__(self, problem: WienerProblem, targets: Array, max_delay: int) -> None:
        """`targets`, of shape `(n_samples, n_targets)`, are not standardized."""
        self._problem, self._is_suspect, self._is_provisional = problem, False, False
        self._glitches: dict[int, Event] = {}  # by index into the candidates
        self.dropped_spans = NO_SPANS  # of positions
        regressors, zeros = problem.regressors, np.zeros(len(problem.targets))
        if (n_positions := len(regressors.rows)) < MIN_SAMPLES:
            return
        series = Regressors.from_data(problem.targets.T, np.arange(n_positions), zeros, zeros + 1)
        is_suspect, is_suspect_target = map(transients.screen_terms, (regressors, series))
        if not (is_suspect.any() or is_suspect_target.any()):
            return
        self._is_suspect, self._candidates = True, glitches.find_candidates(regressors, is_suspect)
        self._targets = to_host(targets)[regressors.rows].T.astype(float, order="C")
        self._n_imputations = np.zeros(len(self._candidates.events), int)
        self._drop_flat_spans(regressors.columns[is_suspect], self._targets[is_suspect_target])
        self._reject_isolated_transients(self._targets[is_suspect_target], max_delay)

    @property
    def spans(self) -> np.ndarray:
        """The positions that are dropped or replaced."""
        replaced = glitches.get_spans(self._glitches.values())
        return merge_spans(np.concatenate([self.dropped_spans, replaced]))

    def replace_glitches(self, regressors: Regressors) -> Regressors:
        return glitches.apply_events(
            regressors, [self._glitches[i] for i in sorted(self._glitches)]
        )

    def examine_residuals(self, regressors: Regressors, taps: np.ndarray) -> bool:
        """Examine the residuals of a fit, and return whether it must be repeated.

        `taps`, of shape `(n_targets, n_terms, n_taps)`, map `regressors` to the targets' units.
        """
        if not self._is_suspect:
            return False
        regressors = regressors.with_rows(self._problem.regressors.rows).with_patches([])
        events, lags = self._candidates.events, taps.shape[2] // 2
        patched = replace(self._problem, regressors=glitches.apply_events(regressors, events))
        is_valid = patched.grid.segments.get_interior_mask(lags + RESIDUAL_ORDER, lags)
        is_coupled, repairs = np.zeros(len(events), bool), {}
        outliers, lengths = [(NO_SPANS, np.empty(0))], np.diff(glitches.get_spans(events))[:, 0]
        for target, target_taps in zip(self._targets, taps, strict=True):
            noise, used = patched.predict_noise(target_taps), target_taps.any(axis=1)
            values = target - noise
            terms, target_taps = regressors.select_terms(used), target_taps[used]
            if result := glitches.examine_events(
                terms, self._candidates, target_taps, values, is_valid
            ):
                # At a sample of high leverage, each tap can fit the noise of one residual.
                threshold = MIN_ENERGY_CHANGE + 2 * np.count_nonzero(target_taps)
                # The ordinary values beneath a glitch couple too.
                noise_energy = result.model.whiten_signal(
                    noise + result.model.center, is_valid
                ).var()
                excess = result.gains - _ORDINARY_MARGIN * noise_energy * lengths
                is_coupled |= glitches.find_coupled_events(events, result.gains, excess, threshold)
                repairs.update(result.repairs)
                outliers.append(transients.find_transients(values, result.model, is_valid))
        spans, energies = map(np.concatenate, zip(*outliers, strict=True))
        return self._revise_events(is_coupled, repairs, spans, energies, lags)

    def _revise_events(
        self,
        is_coupled: np.ndarray,
        repairs: dict[int, Event],
        outliers: np.ndarray,
        energies: np.ndarray,
        lags: int,
    ) -> bool:
        events, previous, dropped = self._candidates.events, set(self._glitches), self.dropped_spans
        leverage = np.array([event.leverage for event in events])
        leverage[is_coupled], leverage[list(previous)] = 0, 0
        energies[_count_overlap(outliers, dropped) > 0] = 0
        min_energy = max(leverage.max(initial=0), energies.max(initial=0)) / _TIER_RATIO
        # A dominant glitch shrinks the taps until it has no effect. Only its leverage reveals it.
        if leverage[leverage > min_energy].sum() > _MIN_LEVERAGE:
            self._glitches |= {i: events[i] for i in np.flatnonzero(leverage > min_energy).tolist()}
        repairs = {i: event for i, event in repairs.items() if not is_coupled[i]}
        if len(dropped) < _MAX_DROPPED_GLITCHES:
            longest = sorted(repairs.values(), key=lambda event: event.start - event.stop)
            self._drop_spans(glitches.get_spans(longest[:_MAX_DROPPED_GLITCHES]), lags)
        spans = glitches.get_spans(events)
        self._n_imputations[_count_overlap(spans, self.dropped_spans) > 0] = _N_IMPUTATIONS
        imputed = [i for i in repairs if self._n_imputations[i] < _N_IMPUTATIONS]
        self._n_imputations[imputed] += 1
        self._glitches |= repairs
        self._glitches = {i: event for i, event in self._glitches.items() if not is_coupled[i]}
        if self._is_provisional:
            self._glitches = {
                i: e for i, e in self._glitches.items() if i in repairs or i not in previous
            }
            self._is_provisional = False
        # While a witness's glitch biases the taps, or at one that couples, the residual is misfit.
        is_outlier = (energies > min_energy) & (_count_overlap(outliers, spans[is_coupled]) == 0)
        is_settled = not imputed and set(self._glitches) == previous
        if is_settled and energies[is_outlier].sum() > _MIN_OUTLIER_ENERGY:
            self._drop_spans(outliers[is_outlier], lags)
        return not (is_settled and np.array_equal(self.dropped_spans, dropped))

    def _drop_spans(self, spans: np.ndarray, lags: int = 0) -> None:
        """Add `spans` to `dropped_spans`, unless under half of the rows could then be fitted."""
        spans, grid = merge_spans(np.concatenate([self.dropped_spans, spans])), self._problem.grid
        history = 2 * max(lags, grid.lags)
        if count_rows(spans) + history * len(spans) < grid.segments.count_positions(history) / 2:
            self.dropped_spans = spans

    def _drop_flat_spans(self, columns: np.ndarray, targets: np.ndarray) -> None:
        """Padding, lost packets and dead sensors. One that biases the fit begins with a jump."""
        regressors, selected = self._problem.regressors, slice(_MAX_FLAT_CHANNELS)
        signals = [
            glitches.read_column(regressors, i, 0, targets.shape[1]) for i in columns[selected]
        ]
        with np.errstate(all="ignore"):
            X = np.column_stack([*signals, *targets[selected]])
            self._drop_spans(find_artifact_spans(X, outliers=False))

    def _reject_isolated_transients(self, targets: np.ndarray, max_delay: int) -> None:
        """Keep the dominant transients that have no counterpart out of the first fit.

        It would otherwise spend many taps on filtering them out. Those of the witnesses are
        restored unless that fit confirms them.
        """
        is_valid = self._problem.grid.segments.get_interior_mask(RESIDUAL_ORDER, 0)
        events, margin = self._candidates.events, np.array([-max_delay, max_delay])
        event_spans = glitches.get_spans(events)
        is_glitch = np.array([event.leverage for event in events]) > _MIN_LEVERAGE
        for target in targets:
            if model := transients.fit_noise_model(target, is_valid, RESIDUAL_ORDER):
                spans, energies = transients.find_transients(target, model, is_valid)
                spans = spans[energies > _MIN_OUTLIER_ENERGY]
                self._drop_spans(spans[_count_overlap(spans + margin, event_spans) == 0])
                is_glitch &= _count_overlap(event_spans + margin, spans) == 0
        if np.count_nonzero(is_glitch) <= _MAX_DROPPED_GLITCHES:
            self._glitches = {i: events[i] for i in np.flatnonzero(is_glitch).tolist()}
            self._is_provisional = bool(self._glitches)


def _count_overlap(spans: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each of `spans`, the number of its rows that lie in the sorted, disjoint `others`."""
    return np.asarray(np.diff(count_rows_before(spans, others)).ravel())
