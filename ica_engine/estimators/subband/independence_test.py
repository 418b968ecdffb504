"""Tests for nonlinear correlation between outputs, as from a component shared in every band."""

import math

import numpy as np
from scipy.special import stdtrit

from ...backends.arrays import Array, asarray_like, to_host
from ...chunking.subsampling import subsample_blocks
from ...chunking.tiles import ArrayTuple, sum_tiles

_MAX_SAMPLES = 2**17
_MIN_BLOCKS = 16
_N_FEATURES = 3
_CORRELATION_TOL = 0.012  # between outputs that are nearly Gaussian
_GAUSSIAN_VARIANCE = 0.173  # of the first feature
_PEAK_WIDTH = 0.35  # in standard deviations; near the optimum for Laplace sources at any gain
_PEAK_BLOCK_LENGTH = 32
_SIGNIFICANCE_LEVEL = 5e-4  # for all pairs together


def has_residual_dependence(unmixing: np.ndarray, signals: Array, bandwidth: float) -> bool:
    """Whether bounded functions of any two outputs `unmixing @ signals` correlate significantly.

    `signals`, of shape `(rank, n_samples)`, occupies the fraction `bandwidth` of the spectrum. The
    standard error comes from batch means, so it allows for autocorrelation and nonstationarity.
    """
    blocks = _split_outputs(unmixing, signals, max(64, round(16 / bandwidth)))
    rank, n_blocks, length = blocks.shape
    if n_blocks < _MIN_BLOCKS:
        return False
    bounded = np.tanh(blocks / 2)
    blocks = np.stack([bounded, bounded**2, bounded**2 * bounded], axis=1)
    blocks -= blocks.mean(axis=3, keepdims=True)  # a common envelope does not prevent separation
    features = blocks.reshape(rank, _N_FEATURES, -1)
    ridge = 1e-6 * np.eye(_N_FEATURES, dtype=np.float32)
    covariances = features @ features.mT / features.shape[2] + ridge
    features = np.linalg.inv(np.linalg.cholesky(covariances)) @ features

    def reduce_tile(tile: np.ndarray) -> ArrayTuple:
        batch = tile.reshape(len(tile), -1, length)
        correlations = batch @ batch.mT / length
        return correlations.sum(axis=0), (correlations * correlations).sum(axis=0)

    by_block = features.reshape(-1, n_blocks, length).swapaxes(0, 1).reshape(n_blocks, -1)
    total, sum_squares = sum_tiles(reduce_tile, (by_block,), 0, 2 * (rank * _N_FEATURES) ** 2)
    mean = total / n_blocks
    std_error = np.sqrt(abs(sum_squares / n_blocks - mean * mean) / (n_blocks - 1))
    output_indices = np.arange(len(mean)) // _N_FEATURES
    is_cross = output_indices[:, None] < output_indices
    threshold = (1 + math.sqrt(2 * math.log(is_cross.sum()))) * (1 + 6 / n_blocks) * std_error
    # Down-weight heavy-tailed outputs: between them, even an accurate fit leaves large correlation.
    weights = covariances[output_indices, 0, 0] / _GAUSSIAN_VARIANCE
    excess = (abs(mean) - threshold) * np.outer(weights, weights)
    return bool(excess[is_cross].max() > _CORRELATION_TOL)


def has_dominant_shared_component(unmixing: np.ndarray, signals: Array) -> bool:
    """Whether the peak of one output's density flattens where another output is large.

    A shared component that dominates the whole spectrum takes one output, with a weak sum of the
    sources added. That blurs the peak, and more so when the other outputs, which are differences of
    the same sources, are large. The effect is too small for `has_residual_dependence`.
    """
    blocks = _split_outputs(unmixing, signals, _PEAK_BLOCK_LENGTH)
    rank, n_blocks, _ = blocks.shape
    if n_blocks < _MIN_BLOCKS:
        return False
    features = np.stack([np.exp(-0.5 * np.square(blocks / _PEAK_WIDTH)), abs(blocks)])
    features -= features.mean(axis=3, keepdims=True)
    peaks, magnitudes = features.swapaxes(1, 2)
    products = peaks @ magnitudes.mT
    z_scores = -products.mean(axis=0) * math.sqrt(n_blocks) / (products.std(axis=0) + 1e-12)
    threshold = -float(stdtrit(n_blocks - 1, _SIGNIFICANCE_LEVEL / (rank * (rank - 1))))
    return bool(z_scores[~np.eye(rank, dtype=bool)].max() > threshold)


def _split_outputs(unmixing: np.ndarray, signals: Array, length: int) -> np.ndarray:
    """A subsample of the outputs at unit variance, of shape `(rank, n_blocks, length)`."""
    subsample = subsample_blocks(signals, _MAX_SAMPLES)
    outputs = to_host(asarray_like(unmixing, subsample, subsample.dtype) @ subsample)
    n_blocks = outputs.shape[1] // length
    outputs = (outputs / outputs.std(axis=1, keepdims=True))[:, : n_blocks * length]
    return np.asarray(outputs.reshape(len(outputs), n_blocks, length))
