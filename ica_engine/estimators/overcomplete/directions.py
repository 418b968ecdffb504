"""Mixing matrix estimation from time-frequency regions in which a single source is active.

A region's residual is its energy orthogonal to a direction. The potential function of Bofill and
Zibulevsky (2001) here sums, over the regions, the log of the factor by which a direction reduces
the residual of the earlier directions. So it needs no angular bandwidth, and weights weak and
strong sources equally. The number of directions depends on the data, so this runs on the host.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backends.elementwise import normalize_rows

_N_CANDIDATES = 256
_NOISE_QUANTILE = 0.2  # of the region energies
_MIN_LOG_GAIN = 2.0  # the log residual reduction above which a region adds to the potential
_MIN_POTENTIAL = 4.0
_MAX_NULL_POTENTIAL = 100.0
_MIN_PEAK_Z_SCORE = 4.0
_MAX_REJECTIONS = 2  # consecutive insignificant peaks that end the search
_COSINE_TOL = 1e-9  # a rotation of a few thousandths of a degree


class _Regions(NamedTuple):
    scatter: np.ndarray  # (n_channels**2, n_regions): flattened scatter matrices
    energy: np.ndarray  # (n_regions,): includes the noise floor, which no direction removes

    def compute_residuals(self, directions: np.ndarray) -> np.ndarray:
        """The energy orthogonal to each row of `directions`: `(n_directions, n_regions)`."""
        outer = directions[:, :, None] * directions[:, None, :]
        projected = outer.reshape(len(outer), -1) @ self.scatter
        return np.asarray(np.subtract(self.energy, projected, projected))

    def compute_principal_axes(self) -> np.ndarray:
        """`(n_regions, n_channels)`, by power iteration: near rank one, a few steps suffice."""
        n_channels = math.isqrt(len(self.scatter))
        matrices = (self.scatter / self.energy).T.reshape(-1, n_channels, n_channels)
        vectors = matrices[np.arange(len(matrices)), np.linalg.diagonal(matrices).argmax(axis=1)]
        for _ in range(4):
            vectors = np.einsum("zij,zj->zi", matrices, vectors)
        axes: np.ndarray = normalize_rows(vectors + 1e-100)
        return axes

    def take_subset(self, indices: np.ndarray) -> "_Regions":
        return _Regions(self.scatter[:, indices], self.energy[indices])


def find_directions(
    scatter: np.ndarray, n_sources: int | None, noise_covariance: np.ndarray, pointwise: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Greedily find `n_sources` directions; by default the significant ones, or else `n_channels`.

    `scatter` is `(n_channels, n_channels, n_regions)`. `noise_covariance` is that of whitened
    sensor noise, up to scale. With `pointwise`, each region is one sample, so always of rank one.
    Returns unit columns `(n_channels, n_sources)`, and the mask of the significant ones.
    """
    regions, min_residual = _add_noise_floor(scatter, noise_covariance, pointwise)
    residual, n_regions = regions.energy, len(min_residual)
    pool_size = max(min(_N_CANDIDATES, n_regions // 4 + 1), n_regions // 8 if pointwise else 0)
    peaks: list[np.ndarray] = []
    significant: list[bool] = []
    used = np.zeros(n_regions, dtype=bool)
    min_peaks = n_sources or len(scatter)
    while len(peaks) < min_peaks or (not n_sources and any(significant[-_MAX_REJECTIONS:])):
        pool = (min_residual / residual).argpartition(pool_size - 1)[:pool_size]
        used[pool] = True
        candidates = np.sort(pool)[:: max(1, pool_size // (2 * _N_CANDIDATES))]
        peak, potential = _find_peak(regions.take_subset(candidates), residual[candidates])
        if pointwise:
            significant.append(potential > _MIN_POTENTIAL and _is_mode(regions, peak, residual))
        else:  # overlapping sources can give regions of rank one, but with random directions
            max_gains = np.log(residual[candidates] / min_residual[candidates]) - _MIN_LOG_GAIN
            null_potential = min(np.maximum(max_gains, 0).sum() / 4, _MAX_NULL_POTENTIAL)
            significant.append(potential > _MIN_POTENTIAL + null_potential)
        residual = np.minimum(residual, regions.compute_residuals(peak)[0])
        peaks.append(peak[0])
    directions, is_significant = np.array(peaks), np.array(significant)
    if any(significant) and not n_sources:
        directions, is_significant = directions[is_significant], is_significant[is_significant]
    if not any(significant):  # the directions are arbitrary, but must still span the channels
        u, singular_values, vh = np.linalg.svd(directions, full_matrices=False)
        directions = normalize_rows((u * np.maximum(singular_values, 0.5)) @ vh)
    elif len(directions) > 1:
        directions = _refine_directions(regions.take_subset(np.flatnonzero(used)), directions)
    return directions.T, is_significant


def _add_noise_floor(
    scatter: np.ndarray, noise_covariance: np.ndarray, pointwise: bool
) -> tuple[_Regions, np.ndarray]:
    """Return the regions and their `(n_regions,)` minimum residuals, plus the noise energy.

    Whitening can make the sensor noise nearly rank one, which would otherwise resemble a source.
    """
    energy, flattened = np.trace(scatter), scatter.reshape(noise_covariance.size, -1)
    # Where one eigenvalue dominates, the Frobenius norm approximates it.
    min_residual = energy - np.sqrt(np.einsum("ij,ij->j", flattened, flattened))
    subsample = slice(None, None, max(1, len(energy) // 4096))
    noise = energy[subsample]
    if not pointwise:  # an estimate from the residuals excludes a stationary broadband source
        projected = noise_covariance.ravel() @ flattened[:, subsample] / np.trace(noise_covariance)
        noise = np.fmin(noise, min_residual[subsample] * noise / abs(noise - projected))
    floor = np.quantile(noise, _NOISE_QUANTILE) + 1e-9 * energy.mean()
    return _Regions(flattened, energy + floor), min_residual + floor


def _find_peak(regions: _Regions, residual: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the `(1, n_channels)` direction of maximum potential, and that potential."""
    axes = regions.compute_principal_axes()
    log_gains = np.divide(residual, regions.compute_residuals(axes), dtype=np.float32)
    np.log(log_gains, log_gains)
    np.fill_diagonal(log_gains, 0)  # a region is no evidence for its own axis
    best = np.maximum(log_gains - 1, 0).sum(axis=1).argmax()
    potential = float(np.maximum(log_gains[best] - _MIN_LOG_GAIN, 0).sum())
    return _refine_directions(regions, axes[best : best + 1], residual), potential


def _refine_directions(
    regions: _Regions, directions: np.ndarray, baseline: np.ndarray | None = None
) -> np.ndarray:
    """K-lines clustering of the rows of `directions`: reweighted steps on the summed log residuals.

    Each moves to the mode of the regions where its residual is far below `baseline`, of shape
    `(n_regions,)`, which defaults to the second smallest residual.
    """
    n_channels = directions.shape[1]
    for _ in range(5):
        residuals = regions.compute_residuals(directions)
        reference = np.partition(residuals, 1, axis=0)[1] if baseline is None else baseline
        weights = np.maximum(1 - math.e * residuals / reference, 0) ** 2 / residuals
        sums = (weights @ regions.scatter.T).reshape(-1, n_channels, n_channels)
        axes = np.linalg.eigh(sums).eigenvectors[:, :, -1]
        updated = np.where(weights.any(axis=1)[:, None], axes, directions)
        directions, cosines = updated, abs(np.vecdot(updated, directions))
        if cosines.min() > 1 - _COSINE_TOL:
            break
    return directions


def _is_mode(regions: _Regions, direction: np.ndarray, residual: np.ndarray) -> bool:
    """Whether, at some angular width, more high-energy samples lie on `direction` than near it."""
    # 0 on the direction, 1 on an earlier one, and approximately linear in the angle between them.
    offsets = 1 / (1 + np.sqrt(residual / regions.compute_residuals(direction)[0]))
    near = offsets < 0.5
    offsets, energy, edges = offsets[near], regions.energy[near], 0.5 * 2 ** (-np.arange(24) / 2)
    for threshold in 4 * regions.energy.min(), regions.energy.mean(), 10 * regions.energy.mean():
        counts = np.searchsorted(np.sort(offsets[energy > threshold]), edges)
        inner, outer = counts[2:], counts[:-2] - counts[2:]
        if np.any(inner - outer > _MIN_PEAK_Z_SCORE * np.sqrt(inner + outer + 1)):
            return True
    return False
