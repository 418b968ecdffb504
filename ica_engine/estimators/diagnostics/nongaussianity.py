"""Tests of whether outputs are less Gaussian than a search of Gaussian noise would make them.

The null hypothesis is a stationary Gaussian process with the output's own spectrum. The tests are
step-down: each accepted output reduces the dimension of the search, and so the threshold, for the
rest. A single remaining Gaussian is identifiable too, as the orthogonal complement.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np

from ...backends.arrays import Array, asarray_like, get_widest_float, to_host
from ...chunking.stacks import apply_where, slice_columns
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples
from ...solvers.fixed_point.update import compute_update
from .effective_size import (
    bound_effective_size,
    compute_autocorrelation,
    compute_variance_inflation,
    estimate_size_from_batches,
    find_periodic,
)
from .outputs import MAX_VALUES, fetch_output_blocks, fetch_strided_outputs, unmix_subsample

_GRID = np.linspace(-8, 8, 321)
_GAUSSIAN_WEIGHTS = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_TAIL_POINTS = 2 * 1.05 ** np.arange(80)
_SCREENING_SAMPLES_PER_OUTPUT = 32
_MIN_SCREENING_SAMPLES = 512
_MAX_STRIDED_SAMPLES = 2**13
_MAX_BLOCK_SAMPLES = 2**14
_MIN_BATCHED_SAMPLES = 128
# Outputs have unit variance. A subsample of the whole recording with less power has missed
# the events of a sparse source, and its smooth remainder is not representative.
_MIN_POWER = 0.25
# A search in n dimensions can give n samples any values, so near that size no threshold holds.
_MIN_SIZE_PER_DIMENSION = 5
# For an output that is known not to be Gaussian noise, such as a periodic one.
_MAX_STRUCTURED_INFLATION = 4.0
_MIN_UPDATE_COSINE = 0.95
# How much more non-Gaussian noise appears under a learned density than under a fixed contrast, by
# the dimension of the search. In simulations it reaches 1.1 at 16 dimensions, and 1.37 from 32 on.
_OVERFITTING_DIMENSIONS, _OVERFITTING_FACTORS = (16, 32), (1.3, 1.5)

# Maps the dimension of the search and the effective sample sizes to a mask of significant outputs.
_Criterion: TypeAlias = Callable[[int, np.ndarray | float], np.ndarray]


class _NullModel(NamedTuple):
    """The term y g(y) - g'(y) for Gaussian y, less the Hermite terms that whitening fixes."""

    std: float
    kurtosis_gain: float  # has the sign that heavy tails give the statistic
    tail_residuals: np.ndarray  # the term at each of `_TAIL_POINTS`
    residuals: np.ndarray  # the term at each point of `_GRID`


def _build_null_model(contrast: Contrast, reference: Array) -> _NullModel:
    values = np.concatenate([_GRID, _TAIL_POINTS])
    y = asarray_like(values, reference, reference.dtype)
    g, g_prime = contrast.compute_derivatives(y[:, None] * 1)
    residuals, central = to_host(y * g[:, 0] - g_prime), slice(len(_GRID))
    for hermite in (values, (values**2 - 1) / math.sqrt(2)):
        residuals = residuals - hermite * (_GAUSSIAN_WEIGHTS @ (residuals * hermite)[central])
    std = math.sqrt(_GAUSSIAN_WEIGHTS @ residuals[central] ** 2)
    kurtosis_gain = float(_GAUSSIAN_WEIGHTS @ (residuals[central] * _GRID**4))
    return _NullModel(std, kurtosis_gain, residuals[len(_GRID) :], residuals[central])


@lru_cache(maxsize=16)
def _get_cached_null_model(contrast: Contrast) -> _NullModel:
    return _build_null_model(contrast, _GRID)


def find_nongaussian(
    nongaussianity: np.ndarray, unmixing: np.ndarray, whitened: Array, contrast: Contrast
) -> np.ndarray:
    """Mask the outputs whose `nongaussianity`, the mean of y g(y) - g'(y), is significant.

    `whitened` may be a stack.
    """
    if callable(contrast.fun):  # it may accept only the user's array type
        model = _build_null_model(contrast, whitened)
    else:
        model = _get_cached_null_model(contrast)

    def test_outputs(statistic: np.ndarray, unmixing: np.ndarray, whitened: Array) -> np.ndarray:
        criterion = _create_contrast_criterion(statistic, model, whitened.shape[1])
        return _TemporalStructure(whitened, unmixing).test_outputs([(criterion, 4)], model)

    criterion = _create_contrast_criterion(nongaussianity, model, whitened.shape[-1])
    needs_test = ~_passes_screening(criterion, 4, unmixing, whitened)
    arrays, accepted = (nongaussianity, unmixing, whitened), np.ones(unmixing.shape[:-1], bool)
    return np.asarray(apply_where(needs_test, test_outputs, arrays, accepted))


def find_high_negentropy(
    negentropy: np.ndarray, unmixing: np.ndarray, whitened: Array
) -> np.ndarray:
    """`find_nongaussian` for the methods that detect any departure from a Gaussian."""
    # Skewness, the lowest order that negentropy detects, is of order 3.
    needs_test = ~_passes_screening(_create_negentropy_criterion(negentropy), 3, unmixing, whitened)
    arrays, accepted = (negentropy, unmixing, whitened), np.ones(unmixing.shape[:-1], bool)
    return np.asarray(apply_where(needs_test, _test_negentropy, arrays, accepted))


def _create_negentropy_criterion(negentropy: np.ndarray) -> _Criterion:
    def has_high_negentropy(n_dims: int, sizes: np.ndarray | float) -> np.ndarray:
        # Twice a log likelihood ratio is a squared z-score.
        factor = np.interp(n_dims, _OVERFITTING_DIMENSIONS, _OVERFITTING_FACTORS)
        threshold = (factor * _get_search_z_score(n_dims)) ** 2 / (2 * sizes)
        return np.asarray((negentropy > threshold) & (sizes > _MIN_SIZE_PER_DIMENSION * n_dims))

    return has_high_negentropy


def _test_negentropy(negentropy: np.ndarray, unmixing: np.ndarray, whitened: Array) -> np.ndarray:
    # In short data, a fixed contrast is the more powerful test.
    rows = asarray_like(unmixing, whitened, get_widest_float(whitened))
    statistic = to_host(compute_update(Samples(whitened), rows, Contrast())[1])
    model = _get_cached_null_model(Contrast())
    has_high_contrast = _create_contrast_criterion(statistic, model, whitened.shape[1])
    criteria = [(_create_negentropy_criterion(negentropy), 3), (has_high_contrast, 4)]
    return _TemporalStructure(whitened, unmixing).test_outputs(criteria, model)


def _get_search_z_score(n_dims: int) -> float:
    """A bound on the maximum of a smooth unit Gaussian field over the sphere of directions.

    The expected maximum grows as the root of `n_dims`. The constants are from simulation.
    """
    return 2.2 + 1.55 * math.sqrt(n_dims)


def _create_contrast_criterion(
    statistic: np.ndarray, model: _NullModel, n_samples: int
) -> _Criterion:
    magnitude, is_heavy_tailed = abs(statistic), statistic * model.kurtosis_gain > 0

    def is_significant(n_dims: int, sizes: np.ndarray | float) -> np.ndarray:
        # In short data an output can seem heavy-tailed by pointing at the farthest sample.
        distance = min(math.sqrt(n_dims) + math.sqrt(2 * math.log(n_samples)), n_samples**0.5)
        outlier = model.tail_residuals[_TAIL_POINTS[:-1].searchsorted(distance, "right")]
        # A peak is briefer than the correlation time, so its size lies between these two.
        outlier_error = is_heavy_tailed * (outlier / (n_samples * sizes) ** 0.25)
        bulk = model.std * _get_search_z_score(n_dims)
        is_large = magnitude * sizes**0.5 > np.hypot(bulk, outlier_error)
        return np.asarray(is_large & (sizes > _MIN_SIZE_PER_DIMENSION * n_dims))

    return is_significant


def _passes_screening(
    criterion: _Criterion, order: int, unmixing: np.ndarray, whitened: Array
) -> np.ndarray:
    """Whether all outputs pass with a lower bound on their effective size, as white ones do."""
    n_outputs, n_samples = whitened.shape[-2:]
    if n_outputs == 1:
        return np.ones(unmixing.shape[:-2], dtype=bool)
    length = max(_MIN_SCREENING_SAMPLES, _SCREENING_SAMPLES_PER_OUTPUT * n_outputs)
    length = min(length, n_samples, MAX_VALUES // n_outputs)
    outputs = unmix_subsample(to_host(slice_columns(whitened, slice(length))), unmixing, whitened)
    return np.asarray(criterion(n_outputs, bound_effective_size(outputs, n_samples, order)).all(-1))


class _TemporalStructure:
    """The autocorrelation of the outputs: at short lags from blocks, and at long ones strided."""

    def __init__(self, whitened: Array, unmixing: np.ndarray) -> None:
        self._n_samples = whitened.shape[1]
        self._strided, self._step = fetch_strided_outputs(whitened, unmixing, _MAX_STRIDED_SAMPLES)
        self._blocks = self._strided[:, None, :]
        self._long_lags = compute_autocorrelation(self._blocks, _MIN_POWER)
        self._short_lags = self._long_lags[:, :1]
        if self._step > 1:
            self._blocks = fetch_output_blocks(whitened, unmixing, _MAX_BLOCK_SAMPLES)
            short_lags = compute_autocorrelation(self._blocks, _MIN_POWER)
            self._short_lags = short_lags[:, : self._step // 2 + 1]

    def test_outputs(
        self, criteria: Sequence[tuple[_Criterion, int]], model: _NullModel
    ) -> np.ndarray:
        """Mask the outputs that pass any of `criteria`, each paired with its Hermite order."""
        accepted = np.zeros(len(self._strided), dtype=bool)

        def accept_outputs(min_sizes: np.ndarray | float) -> bool:
            tests = [(test, np.maximum(self._estimate_sizes(k), min_sizes)) for test, k in criteria]
            while (n_left := np.count_nonzero(~accepted)) > 1:
                for criterion, sizes in tests:
                    accepted[criterion(int(n_left), sizes)] = True
                if np.count_nonzero(~accepted) == n_left:
                    return False
            accepted[:] = True
            return True

        if accept_outputs(0):
            return accepted
        # The autocorrelation overstates the sampling error of a signal that is not Gaussian noise.
        is_structured = find_periodic(self._long_lags) | self._test_increments(accepted)
        max_size = self._n_samples / _MAX_STRUCTURED_INFLATION
        min_sizes = is_structured * max_size
        if self._n_samples >= _MIN_BATCHED_SAMPLES:
            positions = (self._strided - _GRID[0]) / (_GRID[1] - _GRID[0]) + 0.5
            terms = model.residuals.take(positions.astype(np.intp), mode="clip")
            sizes = estimate_size_from_batches(terms, model.std)
            min_sizes = np.maximum(min_sizes, np.minimum(sizes, self._n_samples))
        accept_outputs(min_sizes)
        return accepted

    def _estimate_sizes(self, order: int) -> np.ndarray:
        long_range = compute_variance_inflation(self._long_lags, order) - 1
        short_range = compute_variance_inflation(self._short_lags, order)
        return np.asarray(self._n_samples / (short_range + self._step * long_range))

    def _test_increments(self, accepted: np.ndarray) -> np.ndarray:
        """Mask the outputs whose first differences are a non-Gaussian independent component.

        The differences of a Gaussian process are Gaussian. Those of an image or of a slow step
        signal are sparse, and have a far larger effective size than the signal itself.
        """
        n_outputs, n_blocks, length = self._blocks.shape
        if n_blocks * (length - 1) <= 2 * n_outputs:
            return np.zeros(n_outputs, dtype=bool)
        increments = np.diff(self._blocks).reshape(n_outputs, -1)
        increments -= increments.mean(axis=1, keepdims=True)
        n_increments = increments.shape[1]
        covariance = (exact := increments.astype(float)) @ exact.T / n_increments
        # Slight leakage from a rough source dominates the differences of a smooth Gaussian output.
        # Gram-Schmidt in order of decreasing roughness removes it.
        order = np.lexsort((-covariance.diagonal(), ~accepted))
        ridge = 1e-6 * np.diag(covariance.diagonal()[order] + 1e-6)
        factor = np.linalg.cholesky(covariance[np.ix_(order, order)] + ridge)
        increments = np.linalg.inv(factor)[:, order.argsort()].astype(np.float32) @ increments
        g, sum_g_prime = Contrast().compute_derivatives(increments.copy())
        update = (g @ increments.T - np.diag(sum_g_prime)) / n_increments  # one step of FastICA
        statistic = update.diagonal()
        is_fixed_point = abs(statistic) > _MIN_UPDATE_COSINE * np.linalg.norm(update, axis=1)
        sizes = np.ones(n_outputs)
        if (is_candidate := is_fixed_point & ~accepted[order]).any():
            blocks = increments[is_candidate].reshape(-1, n_blocks, length - 1)
            inflation = compute_variance_inflation(compute_autocorrelation(blocks), 4)
            sizes[is_candidate] = n_increments / inflation
        model = _get_cached_null_model(Contrast())
        criterion = _create_contrast_criterion(statistic, model, n_increments)
        return np.asarray((criterion(n_outputs, sizes) & is_candidate)[order.argsort()])
