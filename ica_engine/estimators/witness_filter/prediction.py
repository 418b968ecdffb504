"""The application of a fitted filter to witnesses, which may have gaps and glitches."""

from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...dsp.regressors import Regressors
from ...dsp.segments import Segments
from ...reductions.covariance import unmix
from ...validation import signals
from ...validation.arrays import all_finite
from ..rejection.detector import MIN_SAMPLES
from .glitches import RESIDUAL_ORDER, apply_events, examine_events, find_candidates
from .transients import screen_terms
from .wiener import apply_filter

GAPS_HINT = "To clean a recording with gaps, pass a mask to fit."


def unstandardize_taps(taps: np.ndarray, scale: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    return np.asarray(taps / np.concatenate([scale, scale[pairs].prod(axis=1)])[:, None])


class FittedFilter(NamedTuple):
    """The state of a `WitnessFilter`, on the host."""

    taps: np.ndarray  # (n_targets, n_terms, n_taps), for standardized witnesses
    mean: np.ndarray
    scale: np.ndarray
    pairs: np.ndarray
    predictors: np.ndarray
    detrended: np.ndarray  # (n_targets,)
    allows_gaps: bool

    def predict_noise(self, X: signals.Signals, targets: Array | None = None) -> Array:
        """Shape `(n_samples, n_targets)`, in float64. With `targets`, glitches are repaired."""
        data, used = X.data, self.taps.any(axis=(0, 2))
        regressors = Regressors.from_data(data, np.arange(data.shape[0]), self.mean, self.scale)
        regressors = regressors.with_pairs(self.pairs).select_terms(used)
        if (noise := self._apply_matrix(data)) is None:
            if not self.allows_gaps:
                signals.check_finite(X, regressors.rows, GAPS_HINT)
            elif not all_finite(data):
                columns = asarray_like(regressors.factors.columns, data)
                factors = get_namespace(data).take(data, columns, axis=1)
                is_finite = signals.get_finite_row_mask(factors)
                regressors = regressors.with_rows(np.flatnonzero(is_finite))
            noise = apply_filter(regressors, self.taps[:, used], self.predictors, self.detrended)
        if targets is None or not used.any() or len(regressors.rows) < MIN_SAMPLES:
            return noise
        return self._repair_noise(noise, regressors, self.taps[:, used], targets)

    def _apply_matrix(self, data: Array) -> Array | None:
        """One matrix product suffices without lags, unless the taps underflow or data has gaps."""
        if self.taps.shape[2] > 1 or len(self.pairs) or self.detrended.any():
            return None
        xp, raw = get_namespace(data), unstandardize_taps(self.taps, self.scale, self.pairs)
        if not np.all(abs(raw)[self.taps != 0] > 1e-300):
            return None
        center, gains = (asarray_like(x, data, xp.float64) for x in (self.mean, raw[..., 0]))
        return noise if all_finite(noise := unmix(data, center, gains, xp.float64)) else None

    def _repair_noise(
        self, noise: Array, regressors: Regressors, taps: np.ndarray, targets: Array
    ) -> Array:
        """Predict again for each target that would receive a glitch from `noise`."""
        candidates = find_candidates(regressors.factors, screen_terms(regressors.factors))
        if not candidates.events:
            return noise
        patched = apply_events(regressors, candidates.events)
        baseline = apply_filter(patched, taps, self.predictors, self.detrended)
        residuals = (to_host(targets) - to_host(baseline))[regressors.rows].T.copy()
        result = to_host(noise).copy()
        for i, residual in enumerate(residuals):
            is_valid = np.isfinite(residual)
            residual[~is_valid], segments = 0, Segments.from_rows(regressors.rows[is_valid])
            is_valid[is_valid.copy()] = segments.get_interior_mask(RESIDUAL_ORDER, 0)
            tests = examine_events(regressors, candidates, taps[i], residual, is_valid)
            if tests and tests.repairs:
                repaired = apply_events(regressors, tests.repairs.values())
                arguments = taps[[i]], self.predictors, self.detrended[[i]]
                result[:, [i]] = to_host(apply_filter(repaired, *arguments))
        return asarray_like(result, noise)
