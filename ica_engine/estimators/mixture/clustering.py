"""A Gaussian mixture of a subsample's windows, by EM from several random starts at once.

`subsample` is `(n + 1, n_samples)` with a last row of ones, so that one scatter matrix holds the
count, the sum and the second moments of its samples.
"""

import numpy as np

from ...backends.elementwise import column_dot
from ...dsp.stft import pad_zeros
from ...reductions.mixture import normalize_log_joint

CLUSTERING_TOL = 1e-3  # in log likelihood, for each sample and component
_N_STARTS = 3
_MAX_ITER = 40
_MIN_ITER = 8  # leaves the saddle point at which the clusters are equal
_MIN_VARIANCE = 1e-10  # of a cluster in any direction, where all the samples have a variance of 1
_MIN_RELATIVE_VARIANCE = 1e-7  # about the rounding error of float32 moments
_MAX_SCATTER_VALUES = 2**21  # reading more takes longer than the products with the samples


class _Windows:
    """The two passes of EM, which read each window's scatter matrix where that is faster."""

    def __init__(self, subsample: np.ndarray, length: int) -> None:
        self.subsample, self.length, (n_rows, n_samples) = subsample, length, subsample.shape
        self.count, self.scatter = -(-n_samples // length), None
        if length > 1 and self.count * n_rows**2 <= _MAX_SCATTER_VALUES:
            z = pad_zeros(subsample.astype(float), 0, -n_samples % length)
            z = z.reshape(n_rows, self.count, length)
            self.scatter = np.vecdot(z[:, None], z).reshape(-1, self.count)

    def sum_moments(self, weights: np.ndarray) -> np.ndarray:
        """The weighted scatter, (k, n + 1, n + 1), for `weights` of shape (k, n_windows)."""
        z = self.subsample
        if self.scatter is not None:
            return np.asarray(weights @ self.scatter.T).reshape(-1, len(z), len(z))
        weights = weights.astype(z.dtype, copy=False)
        if self.length > 1:
            weights = weights.repeat(self.length, axis=1)[:, : z.shape[1]]
        return np.array([(z * row) @ z.T for row in weights], dtype=float)

    def sum_log_densities(self, maps: np.ndarray, log_factors: np.ndarray) -> np.ndarray:
        """Each window's sum of `log_factors - |maps @ z|² / 2`, of shape (k, n_windows)."""
        if self.scatter is not None:
            forms = maps.mT @ maps / -2
            forms[:, -1, -1] += log_factors
            return np.asarray(forms.reshape(len(forms), -1) @ self.scatter)
        outputs = (matrix @ self.subsample for matrix in maps.astype(np.float32))
        squares = np.array([column_dot(y, y) for y in outputs])
        return sum_windows(log_factors.astype(np.float32)[:, None] - squares / 2, self.length)


def sum_windows(values: np.ndarray, length: int) -> np.ndarray:
    """Sum (k, n_samples) over consecutive windows, of which the last may be shorter."""
    starts = np.arange(0, values.shape[1], length)
    return np.add.reduceat(values, starts, axis=1) if length > 1 else values


def compute_whitening(covariance: np.ndarray, offset: np.ndarray | float = 0.0) -> np.ndarray:
    """The symmetric inverse root of (..., n, n) moments, from which `offset` was subtracted."""
    variances, axes = np.linalg.eigh(covariance)
    floor = np.maximum(_MIN_VARIANCE, _MIN_RELATIVE_VARIANCE * (variances[..., -1:] + offset))
    return np.asarray((axes / np.sqrt(np.maximum(variances, floor))[..., None, :]) @ axes.mT)


def cluster_windows(
    subsample: np.ndarray, n_models: int, window_length: int, generator: np.random.Generator
) -> np.ndarray:
    """The posteriors, (n_models, n_windows), from the start with the highest likelihood."""
    windows, (n_rows, n_samples) = _Windows(subsample, window_length), subsample.shape
    posteriors = generator.dirichlet(np.full(n_models, 0.3), (_N_STARTS, windows.count)) + 1e-6
    posteriors, totals = posteriors.transpose(2, 0, 1), np.full(_N_STARTS, -np.inf)
    for iteration in range(_MAX_ITER):
        moments = windows.sum_moments(posteriors.reshape(-1, windows.count))
        sizes = moments[:, -1:, -1:]
        centers = moments[:, :-1, -1:] / sizes
        covariances = moments[:, :-1, :-1] / sizes - centers * centers.mT
        whitening = compute_whitening(covariances, (centers**2).sum(axis=1))
        log_factors = np.log(sizes[:, 0, 0] / n_samples) / window_length
        log_factors += np.linalg.slogdet(whitening).logabsdet
        maps = np.concatenate([whitening, -whitening @ centers], axis=2)
        log_joint = windows.sum_log_densities(maps, log_factors).reshape(n_models, -1)
        posteriors, log_likelihood = normalize_log_joint(log_joint)
        previous, totals = totals, log_likelihood.reshape(_N_STARTS, -1).sum(axis=1, dtype=float)
        gain = (totals - previous).max() / ((n_rows - 1) * n_samples)
        if iteration >= _MIN_ITER and gain < CLUSTERING_TOL:
            break
    return np.asarray(posteriors.reshape(n_models, _N_STARTS, -1)[:, totals.argmax()])
