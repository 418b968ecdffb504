"""Selection of the frequency bands in which the sources are independent.

Such bands have one unmixing matrix, so `W_p inv(W_q)` is a scaled permutation. But a narrow band is
short and nearly Gaussian, so its fit is imprecise. Bands that agree therefore only initialize a
set: they are fitted as one signal, and every band that this fit decorrelates is added.

A `mask` has shape `(n_bands,)`, a `signal` `(n_samples, rank)`, and an `unmixing` `(rank, rank)`.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...chunking.tiles import compute_gram
from ...dsp.filter_bank import FilterBank
from ...metrics._amari import amari_index
from ..batch.fit_many import FitManyError, fit_many
from ..diagnostics.model_violation import skip_model_test
from ..overcomplete.sparse_model import SparseModel
from .independence_test import has_dominant_shared_component, has_residual_dependence

_AMARI_TOL = 0.1  # two fits agree if their Amari index is below this
_MAX_REFITS = 4
_MIN_POWER = 1e-12  # relative to the strongest band; a band below it is empty


class BandFit(NamedTuple):
    unmixing: np.ndarray  # float64, on the host
    identifiable: np.ndarray  # (rank,)
    n_iter: int
    converged: bool


class BandSelection(NamedTuple):
    mask: np.ndarray
    fit: BandFit
    is_valid: bool  # the bands agree, and the outputs are identifiable and independent
    score: float


def fit_signals(estimator: Any, signals: list[Array]) -> list[BandFit | None]:
    """Fit `signals` as one batch. A rank-deficient signal, such as an empty band, gives None."""
    try:
        with skip_model_test():  # some bands are expected to be dependent
            models = fit_many(estimator, signals)
    except FitManyError as error:
        if len(error.errors) == len(signals):
            raise error.errors[0] from None
        models = error.results
    return [_extract_fit(model) for model in models]


def _extract_fit(model: Any) -> BandFit | None:
    is_linear = hasattr(model, "components_") and not isinstance(model, SparseModel)
    if not is_linear or len(set(model.components_.shape)) > 1:
        return None
    unmixing = to_host(model.components_).astype(float)
    identifiable = to_host(getattr(model, "identifiable_", np.ones(len(unmixing), dtype=bool)))
    n_iter, converged = getattr(model, "n_iter_", 0), getattr(model, "converged_", True)
    return BandFit(unmixing, identifiable, n_iter, converged)


def _compute_disagreement(fits: list[BandFit | None]) -> np.ndarray:
    """The `(n_fits, n_fits)` Amari indices of `W_p inv(W_q)`; 1 where either fit is None."""
    unmixing_by_index = {i: fit.unmixing for i, fit in enumerate(fits) if fit}
    distances = np.ones((len(fits), len(fits)))
    if unmixing_by_index:
        unmixing = np.array(list(unmixing_by_index.values()))
        gains = abs(unmixing[:, None] @ np.linalg.inv(unmixing))
        # Balance the gains, so that a source whose power differs between bands does not dominate.
        gains /= np.sqrt(gains.max(axis=-1, keepdims=True) * gains.max(axis=-2, keepdims=True))
        amari = amari_index(gains, np.eye(gains.shape[-1]))
        distances[np.ix_(list(unmixing_by_index), list(unmixing_by_index))] = (amari + amari.T) / 2
    np.fill_diagonal(distances, 0)
    return distances


def _compute_fourth_moments(unmixing: np.ndarray, signal: Array) -> np.ndarray:
    """The `(rank, rank)` means of `y_i**2 * y_j**2`, for the standardized outputs `y`."""
    squares = (asarray_like(unmixing, signal, signal.dtype) @ signal.mT) ** 2
    power = to_host(get_namespace(signal).mean(squares, axis=1))
    moments: np.ndarray = to_host(compute_gram(squares)) / signal.shape[0] / np.outer(power, power)
    return moments


class BandSearch:
    def __init__(self, estimator: Any, bank: FilterBank) -> None:
        self._estimator, self._bank = estimator, bank
        self._fits = fit_signals(estimator, bank.bands)
        self.disagreement = _compute_disagreement(self._fits)
        # A fit with no identifiable component is arbitrary, and agrees with another only by chance.
        self._reliable = np.array([bool(fit and fit.identifiable.any()) for fit in self._fits])
        affinity = np.maximum(_AMARI_TOL - self.disagreement, 0)
        self._affinity = affinity * np.outer(self._reliable, self._reliable)
        self._candidates: list[BandSelection] = []
        self._eligible = np.ones(len(self._fits), dtype=bool)

    def select_bands(self) -> BandSelection | None:
        """Return the best set of bands with a common unmixing matrix, if there is one."""
        best = self._select_above_noise()
        if best is None or not best.is_valid:
            return best
        # This more sensitive test must not rank candidates: a dominant shared component gets its
        # own output, and that wrong fit looks more independent than a slightly biased correct one.
        signal = self._merge_bands(best.mask, best.fit.unmixing).mT
        is_dependent = has_residual_dependence(best.fit.unmixing, signal, float(best.mask.mean()))
        if best.mask.all() and not is_dependent:  # a shared component is in no band, or in all
            is_dependent = has_dominant_shared_component(best.fit.unmixing, signal)
        return best._replace(is_valid=not is_dependent)

    def _select_above_noise(self) -> BandSelection | None:
        best, noisy = self._select_among_eligible(), self._find_noisy_bands()
        if best is None or not noisy[best.mask].any():
            return best
        self._candidates, self._eligible = [], ~noisy
        if not noisy[best.mask].all():  # a band above the noise floor confirms the selection
            revised = self._expand_band_set(best.mask & ~noisy)
            return revised if revised and revised.is_valid else best
        revised = self._select_among_eligible()
        return revised if revised and revised.is_valid else best._replace(is_valid=False)

    def _find_noisy_bands(self) -> np.ndarray:
        """Mask of the bands in which noise dominates a source. They agree, but on a biased matrix.

        A band is at the noise floor if it has a Gaussian output, while a band with more power on
        every axis has none. A band is noisy if, on some axis, it has under twice a floor's power.
        """
        min_kurtosis = np.full(len(self._fits), np.nan)
        for i, (fit, band) in enumerate(zip(self._fits, self._bank.bands, strict=True)):
            if fit:
                min_kurtosis[i] = np.diagonal(_compute_fourth_moments(fit.unmixing, band)).min() - 3
        fitted = np.isfinite(min_kurtosis)
        covariances, min_kurtosis = self._bank.covariances[fitted], min_kurtosis[fitted]
        quotients = np.linalg.inv(covariances)[:, None] @ covariances
        # Entry (p, q) is the minimum over all axes of the power of band q over that of band p.
        power_ratio = np.linalg.eigvals(quotients).real.min(axis=-1)
        below_non_gaussian = ((power_ratio > 2) & (min_kurtosis > 0.6)).any(axis=1)
        at_floor = (abs(min_kurtosis) < 0.3) & below_non_gaussian
        noisy = np.zeros(len(fitted), dtype=bool)
        noisy[fitted] = (power_ratio[at_floor] < 2).any(axis=0)
        return noisy

    def _select_among_eligible(self) -> BandSelection | None:
        for mask in self._generate_initial_masks():
            if candidate := self._expand_band_set(mask & self._eligible):
                self._candidates.append(candidate)
        return max(self._candidates, key=lambda each: (each.is_valid, each.score), default=None)

    def _generate_initial_masks(self) -> Iterator[np.ndarray]:
        """Each cluster of agreeing bands, then the weakest bands: a shared component adds power."""
        affinity = self._affinity * np.outer(self._eligible, self._eligible)
        while (cluster := affinity[affinity.sum(axis=1).argmax()] > 0).sum() > 1:
            yield cluster
            affinity = affinity * np.outer(~cluster, ~cluster)
        # The weakest bands may be too Gaussian to fit individually, and still be separable jointly.
        log_dets = np.linalg.slogdet(self._bank.covariances).logabsdet
        log_dets[~self._eligible | [fit is None for fit in self._fits]] = np.inf
        indices, n_weak = np.arange(len(log_dets)), max(2, len(log_dets) * 3 // 8)
        yield log_dets.argsort().argsort() < n_weak
        if not any(each.is_valid for each in self._candidates) and np.isfinite(log_dets).all():
            # Rank the bands again after removing the spectral slope of the sources.
            yield (log_dets - np.median(np.diff(log_dets)) * indices).argsort().argsort() < n_weak

    def _expand_band_set(self, mask: np.ndarray) -> BandSelection | None:
        """Refit and update `mask` to a fixed point. A failure or repeated candidate gives None."""
        unmixing = np.eye(self._bank.covariances.shape[1])
        for n_remaining in reversed(range(_MAX_REFITS)):
            if mask.sum() < 2 or any(np.array_equal(mask, each.mask) for each in self._candidates):
                break
            signal = self._merge_bands(mask, unmixing)
            (fit,) = fit_signals(self._estimator, [signal])
            if fit is None:
                break
            unmixing, consistent = fit.unmixing, self._find_consistent_bands(mask, fit)
            if np.array_equal(consistent, mask) or not n_remaining:
                return self._score_selection(mask, fit, signal)
            mask = consistent
        return None

    def _score_selection(self, mask: np.ndarray, fit: BandFit, signal: Array) -> BandSelection:
        """Score by kurtosis as well as band count: bands full of a shared component can agree too.

        Their outputs are mixtures of the sources, so closer to Gaussian, and dependent.
        """
        moments = _compute_fourth_moments(fit.unmixing, signal)
        n_effective, diagonal = signal.shape[0] * mask.mean(), np.diagonal(moments)
        kurtosis = abs(diagonal - 3)
        cross_kurtosis = abs(moments - 1) - 4 * np.sqrt(np.outer(diagonal, diagonal) / n_effective)
        np.fill_diagonal(cross_kurtosis, 0)
        is_independent = np.all(cross_kurtosis <= 0.12 * np.sqrt(np.outer(kurtosis, kurtosis)))
        # Any two covariances are jointly diagonalizable, so two bands' own fits must agree as well.
        bands_agree = mask.sum() > 2 or self._affinity[np.ix_(mask, mask)].all()
        is_valid = bool(bands_agree and is_independent and fit.identifiable.any())
        score = np.log1p(kurtosis * math.sqrt(n_effective / 24)).mean() + math.log(mask.sum()) / 2
        # A wrong fit isolates the shared component in one output, far stronger than the others.
        log_power = np.log(np.maximum(self._compute_power(fit.unmixing), _MIN_POWER))
        penalty = math.sqrt((log_power - log_power.mean(axis=1, keepdims=True)).var(axis=0).mean())
        return BandSelection(mask, fit, is_valid, float(score - penalty))

    def _compute_power(self, unmixing: np.ndarray) -> np.ndarray:
        """The `(n_bands, rank)` power of the outputs, relative to its maximum."""
        power: np.ndarray = np.vecdot(unmixing @ self._bank.covariances, unmixing)
        power /= power.max()
        return power

    def _merge_bands(self, mask: np.ndarray, unmixing: np.ndarray) -> Array:
        """Sum the bands at equal power: a flat spectrum maximizes the effective sample size."""
        band_power = self._compute_power(unmixing).sum(axis=1)
        return self._bank.merge_bands(mask / np.sqrt(band_power + _MIN_POWER))

    def _find_consistent_bands(self, mask: np.ndarray, fit: BandFit) -> np.ndarray:
        """Mask of the bands that `fit` decorrelates, less those whose reliable fits disagree."""
        unmixing, (n_samples, rank) = fit.unmixing, self._bank.bands[0].shape
        covariances = unmixing @ self._bank.covariances @ unmixing.T
        power = np.linalg.diagonal(covariances)
        # The geometric mean would exaggerate slight leakage from a strong output into a weak one.
        scale = (power[:, :, None] + power[:, None]) / 2
        correlation = (abs(covariances) / scale * (1 - np.eye(rank))).max(axis=(1, 2))
        null_threshold = (1.5 + 2 * math.sqrt(math.log(rank))) / math.sqrt(n_samples)
        tol = max(null_threshold, min(2.5 * float(np.median(correlation[mask])), 0.1))
        consistent: np.ndarray = self._eligible & (correlation <= tol)
        distances = _compute_disagreement([fit, *self._fits])[0, 1:]
        if fit.identifiable.any() and (self._reliable & mask).any():
            median_distance = np.median(distances[self._reliable & mask])
            consistent &= ~self._reliable | (distances < max(2 * _AMARI_TOL, 4 * median_distance))
        consistent &= self._compute_power(unmixing).max(axis=1) > _MIN_POWER
        return consistent
