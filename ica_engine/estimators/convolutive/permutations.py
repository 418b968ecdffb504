"""Alignment of the outputs between frequency bins, each of which is separated in its own order.

A source dominates the same frames in related bins (Sawada, Araki and Makino, 2011), and arrives
from the same direction. Adjacent bins are aligned within bands, then all bands jointly, which
repairs swapped ranges of any width, and then each bin again with the bands around it.
"""

from functools import cache
from itertools import permutations

import numpy as np
from scipy.ndimage import uniform_filter1d
from scipy.optimize import linear_sum_assignment

_MIN_BANDS, _MAX_BANDS = 64, 256
_BAND_WIDTH = 16  # bins, if that gives a number of bands between those bounds
_MAX_ENUMERATED_OUTPUTS = 5
# Relative to the envelope. Echoes scatter the direction in one bin, but average out in a band.
_BIN_DIRECTION_WEIGHT, _BAND_DIRECTION_WEIGHT = 0.4, 1.0
_N_BIN_PASSES = 3
_N_ANNEALING_RESTARTS = 6
_INVERSE_TEMPERATURES = np.geomspace(0.5, 10, 16, dtype=np.float32)
_TINY = 1e-12


def find_permutations(power: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """For each bin, the outputs in the order of the sources: `(n_bins, n)` indices.

    `power` is `(n_bins, n, n_frames)`, and `mixing` is `(n_bins, rank, n)`.
    """
    n_bins, n, n_frames = power.shape
    features = _compute_features(power, mixing)
    n_bands = min(max(n_bins // _BAND_WIDTH, _MIN_BANDS), _MAX_BANDS, n_bins)
    width = n_bins // n_bands
    order = _align_within_bands(features, width)
    features = _reorder_outputs(features, order)

    # The dependence of two bands decays with their distance, in units of 1/128 of the spectrum.
    distances = abs(np.arange(n_bands)[:, None] - np.arange(n_bands)) * 128 / n_bands
    kernel = np.exp(-distances / 2) + 0.3 * np.exp(-distances / 8) + 0.02
    kernel = (kernel * (distances > 0)).astype(np.float32)
    centroids = features.reshape(n_bands, width, n, -1).mean(axis=1)
    weighted = centroids.copy()
    weighted[..., n_frames:] *= _BAND_DIRECTION_WEIGHT / _BIN_DIRECTION_WEIGHT
    rows = weighted.reshape(n_bands * n, -1)
    similarity = (rows @ rows.T).reshape(n_bands, n, n_bands, n) * kernel[:, None, :, None]
    band_order = order_bands(similarity, _N_ANNEALING_RESTARTS)
    step, centroids = band_order.repeat(width, axis=0), _reorder_outputs(centroids, band_order)

    np.fill_diagonal(kernel, kernel.max())
    context = np.tensordot(kernel / kernel.sum(axis=1, keepdims=True), centroids, 1)
    context = context.repeat(width, axis=0)
    for _ in range(_N_BIN_PASSES):
        features, order = _reorder_outputs(features, step), _reorder_outputs(order, step)
        neighbors = _average_neighbors(features, max(1, width // 4))
        step = solve_assignments((context + neighbors) @ features.mT)
    return _reorder_outputs(order, step)


def _average_neighbors(features: np.ndarray, width: int) -> np.ndarray:
    """For each bin, the mean of the others in its group of `width` bins and the adjacent two."""
    sums = features.reshape(-1, width, *features.shape[1:]).sum(axis=1)
    windows = sums.copy()
    windows[1:] += sums[:-1]
    windows[:-1] += sums[1:]
    neighbors: np.ndarray = windows.repeat(width, axis=0)
    neighbors -= features
    neighbors /= 3 * width
    return neighbors


def _compute_features(power: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Each output's envelope relative to the others, and its direction: `(n_bins, n, n_values)`."""
    gains = np.square(abs(mixing)).sum(axis=1)
    envelopes = np.maximum(power, _TINY) * (gains / gains.max(axis=1)[:, None])[..., None]
    envelopes = np.sqrt(envelopes / envelopes.sum(axis=1, keepdims=True))
    envelopes -= envelopes.mean(axis=2, keepdims=True)
    envelopes /= np.sqrt(np.vecdot(envelopes, envelopes) + _TINY)[..., None]
    parts = [_contrast_outputs(envelopes), _BIN_DIRECTION_WEIGHT * compute_directions(mixing)]
    features: np.ndarray = np.concatenate(parts, axis=2, dtype=np.float32)
    return features


def compute_directions(mixing: np.ndarray) -> np.ndarray:
    """Real features of each output's direction, without its phase: `(n_bins, n, rank**2)`."""
    n_bins, rank, n = mixing.shape
    # Whitening by the directions' local covariance separates them where microphones are close.
    directions = mixing / np.linalg.norm(mixing, axis=1, keepdims=True)
    n_groups = min(n_bins // 4, 64)
    grouped = directions.mT.reshape(n_groups, -1, rank)
    covariance = grouped.mT @ grouped.conj() * (n / grouped.shape[1])
    covariance = uniform_filter1d(covariance, 3, axis=0) + 1e-4 * np.eye(rank, dtype=np.float32)
    whitened = (grouped @ np.linalg.inv(np.linalg.cholesky(covariance)).mT).reshape(n_bins, n, -1)
    whitened /= np.linalg.norm(whitened, axis=2, keepdims=True)
    outer = (whitened[..., None] * whitened[:, :, None].conj()).reshape(n_bins, n, -1)
    return _contrast_outputs(outer.real + outer.imag)


def _contrast_outputs(features: np.ndarray) -> np.ndarray:
    """Subtract what the outputs of a bin share, and scale the rest to unit norm."""
    contrasts: np.ndarray = features - features.mean(axis=1, keepdims=True)
    contrasts /= np.sqrt(np.vecdot(contrasts, contrasts).sum(axis=1) + _TINY)[:, None, None]
    return contrasts


def _reorder_outputs(values: np.ndarray, order: np.ndarray) -> np.ndarray:
    reordered: np.ndarray = values[np.arange(len(values))[:, None], order]
    return reordered


def _align_within_bands(features: np.ndarray, width: int) -> np.ndarray:
    """Merge adjacent groups of 1, 2, 4, ... bins, until they are `width` bins wide."""
    n_bins, n, _ = features.shape
    order, group_width = np.tile(np.arange(n), (n_bins, 1)), 1
    while group_width < width:
        lower, upper = features[::2], features[1::2]
        step = solve_assignments(lower @ upper.mT)
        features = lower + _reorder_outputs(upper, step)
        upper_order = order.reshape(-1, 2, group_width, n)[:, 1]
        upper_order[...] = np.take_along_axis(upper_order, step[:, None], axis=2)
        group_width *= 2
    return order


def order_bands(similarity: np.ndarray, n_restarts: int) -> np.ndarray:
    """The `(n_bands, n)` order that maximizes the sum of `(n_bands, n, n_bands, n)` `similarity`.

    This is a quadratic assignment, solved by deterministic annealing with a batch of restarts.
    """
    n_bands, n = similarity.shape[:2]
    similarity = similarity.reshape(n_bands * n, -1)
    similarity = similarity / (np.linalg.norm(similarity) / len(similarity) ** 0.5 + _TINY)

    def compute_scores(assignments: np.ndarray) -> np.ndarray:
        """Both arrays are indexed [source, output, restart, band]."""
        columns = assignments.transpose(3, 1, 0, 2).reshape(n_bands * n, -1)
        scores = (similarity @ columns).reshape(n_bands, n, n, -1)
        return np.ascontiguousarray(scores.transpose(2, 1, 3, 0))

    shape = n, n, n_restarts, n_bands
    assignments = 0.01 * np.random.default_rng(0).standard_normal(shape, np.float32)
    assignments[:, :, 0] = np.eye(n)[..., None]  # the current order
    for inverse_temperature in _INVERSE_TEMPERATURES:
        scores = compute_scores(assignments)
        soft = np.exp(inverse_temperature * (scores - scores.max(axis=0))) + _TINY
        for axis in (0, 1) * 4:  # Sinkhorn's iteration toward doubly stochastic matrices
            soft /= soft.sum(axis=axis, keepdims=True)
        assignments = 0.3 * assignments + 0.7 * soft
    orders = solve_assignments(scores.reshape(n, n, -1).transpose(2, 0, 1)).reshape(-1, n_bands, n)
    assignments = np.eye(n, dtype=np.float32)[orders].transpose(2, 3, 0, 1)
    best: np.ndarray = orders[(compute_scores(assignments) * assignments).sum((0, 1, 3)).argmax()]
    return best


def solve_assignments(scores: np.ndarray) -> np.ndarray:
    """For each `(n, n)` matrix of `scores`, the column of each row that maximizes their sum."""
    n = scores.shape[1]
    if n > _MAX_ENUMERATED_OUTPUTS:
        return np.array([linear_sum_assignment(matrix, maximize=True)[1] for matrix in scores])
    orders, matrices = _enumerate_permutations(n)
    best: np.ndarray = orders[(scores.reshape(-1, n * n) @ matrices).argmax(axis=1)]
    return best


@cache
def _enumerate_permutations(n: int) -> tuple[np.ndarray, np.ndarray]:
    """All orders, `(n!, n)`, and their flattened permutation matrices, `(n * n, n!)`."""
    orders = np.array(list(permutations(range(n))))
    return orders, np.eye(n, dtype=np.float32)[orders].reshape(-1, n * n).T
