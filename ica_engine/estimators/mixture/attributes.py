"""The fitted arrays of `MixtureICA`: canonical, unit-variance components in the channels' units."""

import math

import numpy as np
from scipy.optimize import linear_sum_assignment

from ...backends.arrays import Array, to_host
from ...backends.elementwise import normalize_rows
from ...reductions.mixture import normalize_log_joint, sum_weighted_powers
from ...reductions.score_table import BIN_CENTERS, BIN_WIDTHS
from ..base.component_order import Sign, canonicalize_components
from ..base.preprocessing import WhiteningTransform, rewhiten_subset
from ..diagnostics.nongaussianity import find_high_negentropy
from .initialization import compute_host_log_joint, draw_labels
from .model import Mixture, evaluate_bin_centers


def compute_fitted_arrays(
    samples: Array,
    subsample: np.ndarray,
    mixture: Mixture,
    transform: WhiteningTransform,
    sign: Sign,
) -> dict[str, np.ndarray]:
    """The models are sorted by weight, and their components are matched with the first one's."""
    channels, whitening, dewhitening = transform
    operands = mixture.upload_operands(samples, regularize=False)
    sums = to_host(sum_weighted_powers(samples, operands)).astype(float)
    mean, second, third = sums[1:] / sums[0]
    std = np.sqrt(np.maximum(second - mean**2, (1e-3 * mixture.scales) ** 2))
    skewness = third - 3 * mean * second + 2 * mean**3 if sign == "skew" else None
    inverse = np.linalg.inv(mixture.unmixing)
    centers = mixture.centers + (inverse @ mean[..., None])[..., 0]
    patterns = (inverse * std[:, None, :]).mT @ dewhitening.T

    # The canonical form of an identity matrix is the signed permutation.
    identity = np.broadcast_to(np.eye(std.shape[1]), mixture.unmixing.shape)
    permutation, patterns, order, variance = canonicalize_components(
        identity, patterns, channels.weights, std, skewness
    )
    models = np.argsort(-mixture.weights, kind="stable")[:, None]
    matched = models, _match_components(patterns[models[:, 0]] * channels.weights)
    original = models, order[matched]
    gains = permutation.sum(axis=2)[matched] / std[original]
    volume = compute_log_volume(dewhitening)
    unmixing = mixture.unmixing[original] * gains[..., None]
    return {
        "components_": unmixing @ whitening,
        "mixing_": np.ascontiguousarray(patterns[matched].mT),
        "means_": channels.mean + centers[models[:, 0]] @ dewhitening.T,
        "weights_": mixture.weights[models[:, 0]],
        "explained_variance_ratio_": (variance / variance.sum(axis=1, keepdims=True))[matched],
        "identifiable_": _test_identifiability(subsample, mixture)[original],
        "log_determinants_": np.linalg.slogdet(unmixing).logabsdet - volume,
        "density_locations_": -mean[original] * gains,
        "density_scales_": mixture.scales[original] * abs(gains),
        "density_pieces_": _rescale_pieces(mixture.pieces[original], gains),
    }


def compute_log_volume(dewhitening: np.ndarray) -> float:
    """The log of the factor by which `dewhitening`, (n_channels, n), scales a volume."""
    # With the largest rows first, Householder QR is accurate for channels of any units.
    ordered = dewhitening[np.argsort(-abs(dewhitening).max(axis=1))]
    if len(ordered) == ordered.shape[1]:
        row_scales = abs(ordered).max(axis=1, keepdims=True)
        return float(np.linalg.slogdet(ordered / row_scales).logabsdet + np.log(row_scales).sum())
    return float(np.log(abs(np.diagonal(np.linalg.qr(ordered, mode="r")))).sum())


def _match_components(patterns: np.ndarray) -> np.ndarray:
    """For (n_models, n, n_channels) `patterns`, the orders most collinear with the first model."""
    directions = normalize_rows(patterns)
    cosines = abs(directions[0] @ directions.mT)
    return np.stack([linear_sum_assignment(matrix, maximize=True)[1] for matrix in cosines])


def _rescale_pieces(pieces: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """The tables of the outputs times `gains`. A negative gain mirrors the bins."""
    gains = gains[..., None]
    constant, linear, quadratic = np.moveaxis(pieces, 2, 0)
    scaled = np.stack([constant + np.log(abs(gains)), linear / gains, quadratic / gains**2], axis=2)
    return np.where(gains[..., None] < 0, scaled[..., ::-1], scaled)


def _test_identifiability(subsample: np.ndarray, mixture: Mixture) -> np.ndarray:
    """`ICA`'s test on each model's share of `subsample`: a mask of shape (n_models, n)."""
    posteriors = normalize_log_joint(compute_host_log_joint(subsample, mixture))[0]
    labels = draw_labels(posteriors, np.random.default_rng(0))
    contrast = evaluate_bin_centers(mixture.scales, mixture.pieces)
    masses = np.exp(-contrast) * mixture.scales[..., None] * BIN_WIDTHS
    distances = mixture.scales[..., None] * BIN_CENTERS
    variance = np.vecdot(masses, distances**2) - np.vecdot(masses, distances) ** 2
    negentropy = np.log(2 * math.pi * math.e * variance) / 2 - np.vecdot(masses, contrast)

    identifiable = np.zeros(negentropy.shape, dtype=bool)
    for index, unmixing in enumerate(mixture.unmixing):
        if len(indices := np.flatnonzero(labels == index)) > 2 * len(unmixing) + 2:
            whitened, whitening = rewhiten_subset(subsample[:-1], indices)
            rows = normalize_rows(unmixing @ np.linalg.inv(whitening))
            identifiable[index] = find_high_negentropy(negentropy[index], rows, whitened)
    return identifiable
