"""Initial mixtures: cluster a subsample by its covariance, and run FastICA on each cluster.

Regimes usually last for many samples, and windows of samples cluster far more reliably than single
ones do. But regimes may also alternate from sample to sample, so both are tried.
"""

import numpy as np

from ...backends.arrays import Array
from ...chunking.tiles import compute_gram, map_tiles
from ...reductions.mixture import compute_log_joint, normalize_log_joint
from ...reductions.score_table import count_output_bins
from ...solvers._interface import SolverOptions, StoppingCriteria
from ...solvers._likelihood import initialize_with_fastica
from ...solvers.adaptive.density import init_density
from .clustering import CLUSTERING_TOL, cluster_windows, compute_whitening, sum_windows
from .model import Mixture, fit_densities
from .solver import get_min_model_size

_MAX_REASSIGNMENTS = 12
_N_BATCHES = 32
_MAX_INFLATION = 32.0  # a slow envelope, as of speech, still leaves many independent samples
_FASTICA_OPTIONS = SolverOptions(StoppingCriteria(1e-3, 60))


def initialize_mixture(
    samples: Array,
    subsample: np.ndarray,
    n_models: int,
    window_length: int,
    generator: np.random.Generator,
) -> Mixture:
    """A mixture for `samples`, from their `subsample` on the host, with one model for each window.

    After the clustering, the windows are reassigned by the ICA models for as long as that gains.
    This separates regimes that have the same covariance.
    """
    whitened, n = subsample[:-1], len(subsample) - 1
    posteriors = cluster_windows(subsample, n_models, window_length, generator)
    unmixing, best, best_total = generator.normal(size=(n_models, n, n)), None, -np.inf
    for iteration in range(_MAX_REASSIGNMENTS):
        posteriors = posteriors.repeat(window_length, axis=1)[:, : whitened.shape[1]]
        labels = _fill_small_clusters(draw_labels(posteriors, generator), n_models, n)
        clusters = [whitened.compress(labels == index, axis=1) for index in range(n_models)]
        mixture = _fit_clusters(samples, clusters, unmixing)
        if window_length == 1:
            return mixture
        log_joint = compute_host_log_joint(subsample, mixture)
        log_joint -= np.log(mixture.weights)[:, None] * (1 - 1 / window_length)
        posteriors, log_likelihood = normalize_log_joint(sum_windows(log_joint, window_length))
        total = float(log_likelihood.sum())
        gain, unmixing = (total - best_total) / whitened.size, mixture.unmixing
        if best is None or gain > 0:
            best, best_total = mixture, total
        if iteration > 1 and not gain > CLUSTERING_TOL:
            break
    assert best is not None
    return best


def compute_host_log_joint(subsample: np.ndarray, mixture: Mixture) -> np.ndarray:
    """log p(sample, model) for `subsample`: (n_models, n_samples)."""
    rows, table, log_factors, _ = mixture.upload_operands(subsample)

    def transform_tile(tile: np.ndarray) -> Array:
        return compute_log_joint(rows @ tile, table, log_factors)[0]

    shape = len(log_factors), -1
    return np.asarray(map_tiles(transform_tile, (subsample,), 1, 8 * len(rows), shape, float))


def _fill_small_clusters(labels: np.ndarray, n_models: int, n_components: int) -> np.ndarray:
    """Give each cluster that is too small for a model the first half of the largest one."""
    for index in range(n_models):
        sizes = np.bincount(labels, minlength=n_models)
        if sizes[index] < get_min_model_size(n_components):
            labels[np.flatnonzero(labels == sizes.argmax())[: sizes.max() // 2]] = index
    return labels


def draw_labels(posteriors: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A model for each sample. The most probable ones would truncate the models' densities."""
    thresholds = posteriors[:-1].cumsum(axis=0)
    return np.asarray((generator.random(posteriors.shape[1]) > thresholds).sum(axis=0))


def _fit_clusters(samples: Array, clusters: list[np.ndarray], initial: np.ndarray) -> Mixture:
    """One model for each of the `(n, size)` clusters, by FastICA from the `initial` matrices."""
    unmixing, centers, location_scales, counts, inflations = [], [], [], [], []
    for cluster, initial_unmixing in zip(clusters, initial, strict=True):
        center = cluster.mean(axis=1, keepdims=True, dtype=float)
        deviations = cluster - center.astype(np.float32)
        whitening = compute_whitening(compute_gram(deviations).astype(float) / cluster.shape[1])
        rewhitened = (whitening @ deviations).astype(np.float32)
        start = (initial_unmixing @ np.linalg.inv(whitening))[None]
        (rotation,), _ = initialize_with_fastica(rewhitened, start, _FASTICA_OPTIONS)
        outputs = rotation.astype(np.float32) @ rewhitened
        scale = np.maximum(abs(outputs).mean(axis=1, dtype=float), 1e-3)
        location_scales.append(np.stack([0 * scale, scale], axis=1))
        counts.append(count_output_bins(outputs, np.float32(location_scales[-1])))
        unmixing.append(rotation @ whitening)
        centers.append(center[:, 0])
        inflations.append(_estimate_inflation(abs(outputs)))
    density = init_density(np.stack(location_scales), samples.shape[1] // len(clusters))
    inflation = float(np.average(inflations, weights=[cluster.shape[1] for cluster in clusters]))
    return fit_densities(
        samples, np.stack(unmixing), np.stack(centers), density, np.stack(counts), inflation
    )


def _estimate_inflation(magnitudes: np.ndarray) -> float:
    """By how much autocorrelation inflates the variance of a typical row's mean, by batch means."""
    length = max(magnitudes.shape[1] // _N_BATCHES, 1)
    batches = magnitudes[:, : magnitudes.shape[1] // length * length].reshape(
        len(magnitudes), -1, length
    )
    ratios = length * batches.mean(axis=2).var(axis=1) / (magnitudes.var(axis=1) + 1e-12)
    return float(np.clip(np.median(ratios), 1, _MAX_INFLATION))
