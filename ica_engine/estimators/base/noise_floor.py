"""The number of eigenvalues of a covariance matrix that lie above a fitted noise floor.

The test is that of Kritchman and Nadler (2009): the largest remaining eigenvalue is a source if
it exceeds the Tracy-Widom bound of white noise. Noise that is correlated along the matrix's axis,
or of unequal variance, is whitened first, by a covariance that is fitted to the residual by EM.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg

_TRACY_WIDOM_QUANTILE = 3.27  # the 99.9% point, for real data
_MODEL_TOLERANCE = 1.03  # the factor on the bound for the error of a fitted noise covariance
_MAX_AR_ORDER = 8
_MIN_SIGNIFICANT_CHI2 = 11  # one degree of freedom, probability 0.001
_MAX_STEPS = 60  # of EM, for each trial count
_MIN_RELATIVE_GAIN = 0.03  # of a step, in the misfit of the noise eigenvalues
_RIDGE = 1e-10


class NoiseFloor(NamedTuple):
    n_sources: int
    filters: np.ndarray  # (size, rank), by descending eigenvalue; they whiten the noise
    values: np.ndarray  # (rank,), the variances of the filters' outputs
    n_parameters: float  # of the noise covariance and the sources' subspace


def fit_noise_floor(basis: np.ndarray, values: np.ndarray, n_effective: float) -> NoiseFloor:
    """The model with the fewest parameters that explains `basis @ diag(values) @ basis.T`.

    `basis`, (size, rank), is orthonormal, `values` descend, and `n_effective` is the number of
    independent observations in that covariance.
    """
    rank = len(values)
    n_sources = _count_above_bound(values, n_effective, 1)
    best = NoiseFloor(n_sources, basis, values, _count_subspace_parameters(n_sources, rank))
    for has_unequal_variances in (False, True):
        model = _NoiseModel(basis, values, n_effective, has_unequal_variances)
        if model.count_parameters(0, 0) < best.n_parameters:
            best = model.search_count(best)
    return best


def _count_subspace_parameters(n_sources: int, rank: int) -> float:
    return n_sources * (rank - (n_sources - 1) / 2)


def _count_above_bound(values: np.ndarray, n_effective: float, tolerance: float) -> int:
    """The index of the first of the descending `values` that is within the bound of the rest."""
    n_noise = np.arange(len(values), 0, -1)
    mean = np.cumsum(values[::-1])[::-1] / n_noise
    # Johnstone's (2001) center and scale, for a Wishart matrix without the sources' dimensions.
    n_dof = np.maximum(
        n_effective * (1 - np.arange(len(values)) / max(n_effective, len(values))), 1
    )
    rows, columns = np.sqrt(n_dof - 0.5), np.sqrt(n_noise - 0.5)
    scale = (rows + columns) * (1 / rows + 1 / columns) ** (1 / 3)
    bound = ((rows + columns) ** 2 + _TRACY_WIDOM_QUANTILE * scale) / n_dof
    return int(np.argmax(values <= tolerance * mean * bound))


class _NoiseModel:
    """A stationary autoregressive noise covariance, optionally scaled along its diagonal."""

    def __init__(
        self, basis: np.ndarray, values: np.ndarray, n_effective: float, is_scaled: bool
    ) -> None:
        self._basis, self._data, self._n_effective = basis, np.diag(values), n_effective
        self._is_scaled, self._order = is_scaled, 0
        self._covariance, self._values, self._filters = np.eye(len(basis)), values, basis

    def search_count(self, best: NoiseFloor) -> NoiseFloor:
        """This model at the least count that passes the test, if it is simpler than `best`."""
        trial = self._find_largest_gap(0, min(best.n_sources, len(self._values) // 2))
        while (count := self._refit_noise(trial)) > trial:
            trial = self._find_largest_gap(trial, min(count, 2 * trial + 1))
            if self.count_parameters(trial // 2, 0) >= best.n_parameters:
                return best
        while count <= trial:
            if (n_parameters := self.count_parameters(count, self._order)) < best.n_parameters:
                best = NoiseFloor(count, self._filters, self._values, n_parameters)
            if (trial := count - 1) < 0:
                break
            count = self._refit_noise(trial)
        return best

    def _find_largest_gap(self, start: int, stop: int) -> int:
        """The count in `(start, stop]` after which the eigenvalues fall by the largest ratio."""
        ratios = self._values[start:stop] / self._values[start + 1 : stop + 1]
        return start + 1 + int(ratios.argmax())

    def count_parameters(self, n_sources: int, order: int) -> float:
        n_variances = (len(self._basis) - 1) * self._is_scaled
        return _count_subspace_parameters(n_sources, len(self._values)) + n_variances + order

    def _refit_noise(self, n_sources: int) -> int:
        """Run EM with the first `n_sources` directions as missing data, and test the result."""
        misfit = np.inf
        for _ in range(_MAX_STEPS):
            values = self._values[n_sources:] / self._values[n_sources:].mean()
            previous, misfit = misfit, -np.log(values).sum()  # the deviance per observation
            if previous - misfit <= _MIN_RELATIVE_GAIN * misfit + 0.1 / self._n_effective:
                break
            patterns = self._covariance @ self._filters[:, n_sources:]
            expected = self._covariance + (patterns * (values - 1)) @ patterns.T
            self._update_covariance(expected, self._n_effective * len(values))
        tolerance = _MODEL_TOLERANCE if self._order else 1
        return _count_above_bound(self._values, self._n_effective, tolerance)

    def _update_covariance(self, expected: np.ndarray, n_observations: float) -> None:
        variances = np.maximum(expected.diagonal(), _RIDGE)
        std = np.sqrt(variances / variances.mean()) if self._is_scaled else np.ones(1)
        correlation, self._order = _fit_autoregression(
            expected / std / std[:, None], n_observations
        )
        self._covariance = correlation * std * std[:, None] + _RIDGE * np.eye(len(correlation))
        noise = self._basis.T @ self._covariance @ self._basis
        values, vectors = scipy.linalg.eigh(self._data, noise, check_finite=False)
        self._values = np.maximum(values[::-1], np.finfo(float).eps * values[-1])
        self._filters = self._basis @ vectors[:, ::-1]


def _fit_autoregression(covariance: np.ndarray, n_observations: float) -> tuple[np.ndarray, int]:
    """The Toeplitz correlation matrix that Burg's method fits to `covariance`, and its order."""
    size = len(covariance)
    error_filter, autocorrelation = np.ones(1), np.eye(1, size)[0]
    for order in range(1, min(_MAX_AR_ORDER, size // 4) + 1):
        windows = np.lib.stride_tricks.sliding_window_view(covariance, (order + 1, order + 1))
        products = np.trace(windows)
        forward = np.append(error_filter, 0)
        backward = forward[::-1]
        energy = forward @ products @ forward + backward @ products @ backward
        reflection = -2 * (forward @ products @ backward) / energy
        if not _MIN_SIGNIFICANT_CHI2 / n_observations < reflection**2 < 1:
            break
        error_filter = forward + reflection * backward
        autocorrelation[order] = -error_filter[1:] @ autocorrelation[:order][::-1]
    if order := len(error_filter) - 1:
        for lag in range(order + 1, size):
            autocorrelation[lag] = -error_filter[:0:-1] @ autocorrelation[lag - order : lag]
    return scipy.linalg.toeplitz(autocorrelation), order
