"""The number of sources above the noise floor, for `n_components="auto"`.

The shorter axis of X gives a covariance matrix, to which `noise_floor` fits the noise's structure.
The longer axis gives the observations. Dependence among those lowers their effective number, and
is filtered out where too few would remain.
"""

import math

import numpy as np

from ...backends.arrays import Array, asarray_like, to_host
from ...backends.linalg import host_eigh
from ...reductions.gram import compute_sample_gram
from ...solvers.whitening.decomposition import (
    ChannelStatistics,
    SingularDecomposition,
    get_max_rank,
    is_wide,
)
from ...solvers.whitening.whiten import has_common_unit
from .noise_floor import NoiseFloor, fit_noise_floor
from .signal_statistics import compute_kurtosis, read_probe, standardize_rows

_MAX_PROBE_VALUES = 2**21  # of wide data
_N_NOISE_SIGNALS = 16
_MIN_BULK_SIZE = 20  # noise eigenvalues, whose variance is then known to 10%
_DEFAULT_SKEW = 1.5  # of the spectrum of slow AR(1) noise; Gaussian smoothing in 3-D gives 1.54
_MIN_OBSERVATIONS_PER_DIMENSION = 100  # below this, correlated noise is far from Marchenko-Pastur
_MIN_POLE = 0.2  # it inflates variances by 8%
_N_POLE_STEPS = 8
_MAX_PASSES = 8
# A floor of d directions needs d (d + 1) / 2 - 1 coincidences, less the noise model's parameters.
_MAX_CHANCE_FLOOR_SIZE = 4
_MIN_KURTOSIS_Z_SCORE = 5.0


def estimate_source_count(X: Array, channels: ChannelStatistics, svd: SingularDecomposition) -> int:
    """The count, from the host's `channels` and the `svd` of standardized `X` up to its rank.

    Data without a noise floor has as many sources as its rank.
    """
    rank, scale = len(svd.singular), channels.scale
    weights = (scale > 0) / scale.max() if has_common_unit(scale) else channels.weights
    if is_wide(X):
        columns = slice(min(X.shape[1], max(_MAX_PROBE_VALUES // X.shape[0], X.shape[0])))
        probe = (to_host(X[:, columns]) - channels.mean[columns]) * weights[columns]
        gram = compute_sample_gram(X, asarray_like(channels.mean, X), asarray_like(weights, X))
        values, basis = _decompose_covariance(to_host(gram), rank)
        probe, n_observations = probe[:, scale[columns] > 0], int(np.count_nonzero(scale))
    else:
        is_varying = scale > 0
        probe = ((read_probe(X) - channels.mean) * weights).T[is_varying]
        factor = (svd.axes * svd.singular * (scale * weights)[:, None])[is_varying]
        basis, singular, _ = np.linalg.svd(factor, full_matrices=False)
        values, n_observations = singular**2, X.shape[0] - 1
    if probe.shape[1] >= n_observations >= rank:  # the probe holds every observation
        pole = _estimate_pole(basis.T @ probe)
        n_effective = n_observations * (1 - pole**2) / (1 + pole**2)
        if abs(pole) > _MIN_POLE and n_effective < _MIN_OBSERVATIONS_PER_DIMENSION * rank:
            probe = probe[:, 1:] - pole * probe[:, :-1]  # this preserves the sources' subspace
            values, basis = _decompose_covariance(probe @ probe.T, min(rank, probe.shape[1]))
    floor = _fit_dependent_observations(basis, values, probe, n_observations)
    n_null = min(get_max_rank(X), int(np.count_nonzero(scale))) - rank
    # Any one eigenvalue is a noise floor, and noise would have filled a larger null space.
    if rank - floor.n_sources <= max(n_null, 1) or _may_hold_sources(floor, probe):
        return rank
    return max(floor.n_sources, 1)


def _may_hold_sources(floor: NoiseFloor, probe: np.ndarray) -> bool:
    """Whether the floor is small enough to fit the weakest sources by chance, and not Gaussian."""
    filters = floor.filters[:, floor.n_sources :]
    if filters.shape[1] > _MAX_CHANCE_FLOOR_SIZE:
        return False
    noise = standardize_rows(filters.T @ probe)
    # The variance of a Gaussian's kurtosis is 24 / n times the sum of r⁴, at most that of r².
    inflation = max(1, _estimate_spectral_moments(noise)[0])
    std = math.sqrt(24 * inflation / noise.shape[1])
    return bool(abs(compute_kurtosis(noise)).max() > _MIN_KURTOSIS_Z_SCORE * std)


def _decompose_covariance(covariance: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = host_eigh(covariance.astype(float), rank)
    return np.maximum(values, np.finfo(float).eps * values[0]), vectors


def _estimate_pole(signals: np.ndarray) -> float:
    """The AR(1) coefficient that the rows share, by alternating maximum likelihood.

    Each direction is weighted by the inverse variance of its innovations, so that a few strong
    sources do not dominate. The weights are capped at the median's, as the least are overfitted.
    """
    current, previous = signals[:, 1:], signals[:, :-1]
    power, cross, pole = previous @ previous.T, current @ previous.T, 0.0
    cross, next_power = (cross + cross.T) / 2, current @ current.T
    for _ in range(_N_POLE_STEPS):
        values, vectors = np.linalg.eigh(next_power - 2 * pole * cross + pole**2 * power)
        min_value = max(np.median(values), np.finfo(float).eps * values[-1])
        precision = (vectors / np.maximum(values, min_value)) @ vectors.T
        last_pole, pole = (
            pole,
            2 * np.vdot(precision, cross) / np.vdot(precision, power + next_power),
        )
        if abs(pole - last_pole) < 0.02 * (1 - abs(pole)):
            break
    return float(pole)


def _fit_dependent_observations(
    basis: np.ndarray, values: np.ndarray, probe: np.ndarray, n_observations: int
) -> NoiseFloor:
    """Alternate between the count and the dependence of the noise along the columns of `probe`."""
    # The first pass has no count: it takes the smallest quarter of the eigenvalues as noise.
    floor = NoiseFloor(len(values) - max(1, len(values) // 4), basis, np.ones_like(values), 0)
    inflation = 0.0
    for _ in range(_MAX_PASSES):
        last_inflation, inflation = inflation, _estimate_inflation(floor, probe, n_observations)
        if abs(inflation - last_inflation) < 0.05 * inflation:
            break
        floor = fit_noise_floor(basis, values, n_observations / inflation)
    return floor


def _mix_noise_filters(floor: NoiseFloor) -> np.ndarray:
    """A few orthogonal mixtures of the noise directions. A single one is biased by its rank."""
    filters = floor.filters[:, floor.n_sources :]
    mixtures = np.random.default_rng(0).normal(size=(filters.shape[1], _N_NOISE_SIGNALS))
    return np.asarray((filters @ np.linalg.qr(mixtures).Q).T)


def _estimate_inflation(floor: NoiseFloor, probe: np.ndarray, n_observations: int) -> float:
    """The factor by which dependence along `probe`'s rows lowers the number of observations.

    Autocorrelation multiplies the variance of a sample covariance by the mean squared spectrum
    (Bartlett's formula), and a changing variance by its own mean square.
    """
    noise = standardize_rows(_mix_noise_filters(floor) @ probe)
    second, third = _estimate_spectral_moments(noise)
    inflation, bulk = second, floor.values[floor.n_sources :]
    if len(noise) > 1:
        inflation *= max(1, _estimate_moments(noise * noise)[0])
    skew = max(1, third / second**2)
    if len(bulk) >= _MIN_BULK_SIZE:  # their spread shows dependence in any order, as among voxels
        n_dof = n_observations - floor.n_sources * inflation
        bulk_inflation = np.var(bulk / bulk.mean()) * n_dof / len(bulk)
        if bulk_inflation > 1.3 * inflation:  # by three standard errors: the spectrum missed it
            skew = max(skew, _DEFAULT_SKEW)
        inflation = max(inflation, bulk_inflation)
    # A skewed spectrum moves the Marchenko-Pastur edge from 1 + 2s + s² to 1 + 2s + skew * s².
    spread = math.sqrt(len(bulk) * max(1, inflation) / n_observations)
    return float(max(1, inflation * (1 + (skew - 1) * spread / (1 + spread))))


def _estimate_spectral_moments(noise: np.ndarray) -> tuple[float, float]:
    return _estimate_moments(abs(np.fft.rfft(noise)[:, 1:]) ** 2 / noise.shape[1])


def _estimate_moments(power: np.ndarray) -> tuple[float, float]:
    """The mean square and mean cube of the profile that the rows of `power` each measure.

    Products of different rows are unbiased. With too few rows, each value is taken as exponential.
    """
    n_rows, (p1, p2, p3) = len(power), [np.sum(power**order, axis=0) for order in (1, 2, 3)]
    second = np.mean(p1 * p1 - p2) / math.perm(n_rows, 2) if n_rows > 1 else p2.mean() / 2
    if n_rows < 3:
        return second, second**2
    return second, np.mean(p1**3 - 3 * p1 * p2 + 2 * p3) / math.perm(n_rows, 3)
