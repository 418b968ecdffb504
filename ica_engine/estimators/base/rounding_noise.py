"""Which principal directions hold only rounding noise, and which a weak source.

A direction is noise if the grid of the stored values predicts its variance. Filtering or mixing
channels destroys that grid. Noise is then recognized below a gap in the singular values: it is
symmetric and nearly Gaussian, and its spectrum is flat in the passband.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, may_have_true
from ...chunking.stacks import slice_rows
from ...solvers.whitening.decomposition import (
    MIN_AVERAGE_ALIGNMENT,
    ChannelStatistics,
    SingularDecomposition,
    compute_average_alignment,
    is_wide,
)
from ..diagnostics.identifiability import find_quantization_noise
from . import signal_statistics as statistics
from .direction_evidence import Evidence
from .storage_precision import estimate_rounding_std, may_have_grid

# Ratios of consecutive singular values. A random square mixing matrix has a gap above g with a
# probability of about 1 / g, so a smaller gap needs more other evidence.
MIN_GRID_GAP = 1.3
MIN_GAP = 100
_MIN_GAP_WITH_PARTIAL_EVIDENCE = 1000
_MIN_GAP_ALONE = 100_000
_GROUP_GAP = 3  # directions of similar variance are mixtures of each other, and are tested together
_MIN_NOISE_GAIN = 8  # 1 / singular value; a step of over 0.4 standard deviations is discrete data
_N_GATE_ROWS = 1024
_N_TESTED_DIRECTIONS = 15  # of a group, evenly spaced
_MAX_SOURCE_GAIN = 3000  # above it, the full test runs with or without a gap
_N_PROBE_CHANNELS = 256  # of wide data


class RoundingNoise(NamedTuple):
    """Masks over the singular values."""

    is_noise: np.ndarray
    is_certain: np.ndarray  # False where a weak Gaussian source would have the same statistics


def may_hold_rounding_noise(
    X: Array, whitening: np.ndarray, scale: np.ndarray, margin: float = 2
) -> np.ndarray:
    """A test that most data fails in microseconds, from the host's `whitening` and `scale`.

    `margin` is the factor by which a gap in the gains of `whitening` may understate that in the
    standardized singular values, as it does for a PCA of channels with unequal scales.
    `X` may be a stack.
    """
    filters = whitening * scale[..., None, :]
    squared_gains = np.vecdot(filters, filters)
    squared_gains.sort()
    max_gain = squared_gains.T[-1]
    is_suspect: np.ndarray = max_gain >= _MIN_NOISE_GAIN**2
    if not may_have_true(is_suspect):
        return is_suspect
    is_gap = squared_gains[..., 1:] > (MIN_GAP / margin) ** 2 * squared_gains[..., :-1]
    has_evidence = is_gap.any(axis=-1) | (max_gain > _MAX_SOURCE_GAIN**2)
    if may_have_true(~has_evidence):
        first_rows = slice_rows(X, slice(min(_N_GATE_ROWS, X.shape[-2])))
        has_evidence |= find_quantization_noise(first_rows, whitening, scale).any(axis=-1)
    return np.asarray(is_suspect & has_evidence)


def find_rounding_noise(
    X: Array, channels: ChannelStatistics, svd: SingularDecomposition, float32_threshold: np.ndarray
) -> RoundingNoise:
    """Classify the directions of `svd`, whose singular values are positive. All is on the host.

    `float32_threshold` is the singular value that storage in float32 could give each direction.
    """
    singular, is_below_float32 = svd.singular, svd.singular <= float32_threshold
    gaps = np.append(1, singular[:-1] / singular[1:])
    max_gaps = np.maximum.accumulate(gaps)  # the largest gap above each direction
    if is_wide(X):  # too few samples for statistics
        is_certain = (max_gaps > _GROUP_GAP) & (singular < 2 * _predict_wide_noise(X, channels))
        return RoundingNoise(is_certain | is_below_float32, is_certain)

    probe = statistics.read_probe(X)
    is_noise = is_below_float32 & (probe.astype(np.float32) == probe).all()
    alignment = compute_average_alignment(channels.scale, svd.axes) * (X.shape[1] > 2)
    is_predicted = np.zeros_like(is_noise)
    if may_have_grid(probe, channels.scale, singular[-1]):
        rounding_std = estimate_rounding_std(probe, channels.scale) * channels.weights
        is_match = _match_rounding_variance(svd, rounding_std, alignment, X.shape[0])
        is_predicted = _trim_runs_to_gaps(is_match, gaps)
    is_candidate = (max_gaps > MIN_GAP) | is_below_float32
    is_noise |= is_candidate & (alignment > MIN_AVERAGE_ALIGNMENT)
    is_candidate = (is_candidate | is_predicted) & ~is_noise
    is_certain = is_noise.copy()
    is_strong = ~(is_candidate | is_noise)
    if not (is_candidate.any() and is_strong.any()):
        return RoundingNoise(is_noise, is_certain)

    def describe_group(indices: np.ndarray) -> Evidence:
        tested = indices[:: math.ceil(len(indices) / _N_TESTED_DIRECTIONS)]
        return Evidence(probe, channels, svd.axes[:, tested], singular[tested])

    strong = describe_group(np.flatnonzero(is_strong))
    labels = np.cumsum((gaps > _GROUP_GAP) | np.diff(is_predicted, prepend=False))
    for label in np.unique(labels[is_candidate]):
        group = np.flatnonzero(is_candidate & (labels == label))
        weak, middle = describe_group(group), group[len(group) // 2]
        if is_predicted[middle]:  # an exact integer mixture of sparse sources can match by chance
            is_noise[group] = is_certain[group] = not weak.is_sparse
        elif is_below_float32[middle]:
            is_noise[group], is_certain[group] = _classify_unresolved(strong, weak)
        else:
            is_noise[group], is_certain[group] = _classify_resolved(
                strong, weak, max_gaps[middle], len(group)
            )
        is_certain[group] &= is_predicted[middle] or not weak.is_uniform
    return RoundingNoise(is_noise, is_noise & is_certain)


def _predict_wide_noise(X: Array, channels: ChannelStatistics) -> float:
    """The Marchenko-Pastur edge of the rounding noise's singular values, from a few channels."""
    columns = slice(None, None, max(1, X.shape[1] // _N_PROBE_CHANNELS))
    rounding_std = estimate_rounding_std(
        statistics.read_probe(X[:, columns]), channels.scale[columns]
    )
    variance = np.mean((rounding_std * channels.weights[columns]) ** 2)
    return math.sqrt(variance) * (1 + math.sqrt(X.shape[1] / X.shape[0]))


def _match_rounding_variance(
    svd: SingularDecomposition, rounding_std: np.ndarray, alignment: np.ndarray, n_samples: int
) -> np.ndarray:
    """Mask the directions whose variance is that of independent errors of `rounding_std`."""
    errors = svd.axes * rounding_std[:, None]
    variance, independent = svd.singular**2, np.sum(errors * errors, axis=0)
    # Subtracting an average from integers gives every channel the same rounding error.
    common_mode = np.where(alignment > 0.99, np.sum(errors, axis=0) ** 2, 0)
    is_match = svd.singular < 1 / _MIN_NOISE_GAIN
    # The Marchenko-Pastur interval, widened for channels that were derived from exact others. Its
    # width depends on the number of noise directions, which the first iteration bounds.
    for _ in range(2):
        spread = math.sqrt(np.count_nonzero(is_match) / n_samples)
        is_match &= variance < 1.5 * (1 + spread) ** 2 * (independent + common_mode)
    return np.asarray(is_match & (variance > 0.1 * (1 - spread) ** 2 * independent))


def _trim_runs_to_gaps(is_match: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """Keep each run of matches from its first gap on. A gradual decay into the noise has none."""
    trimmed, is_below_gap = is_match.copy(), False
    for index, gap in enumerate(gaps):
        is_below_gap = trimmed[index] = is_match[index] and (is_below_gap or gap > MIN_GRID_GAP)
    return trimmed


def _is_source(strong: Evidence, weak: Evidence) -> bool:
    """Whether the distribution rules out noise. Among colored directions, it must be extreme."""
    return weak.is_strongly_nongaussian if strong.is_colored else weak.is_nongaussian


def _classify_resolved(
    strong: Evidence, weak: Evidence, gap: float, size: int
) -> tuple[bool, bool]:
    """`is_noise` and `is_certain` for `size` directions below `gap` that float32 would resolve."""
    min_gaps = _MIN_GAP_ALONE, _MIN_GAP_WITH_PARTIAL_EVIDENCE, MIN_GAP
    if gap <= min_gaps[1 + weak.is_filtered] or weak.is_colored:  # whatever `strong` is like
        return False, False
    # An ill-conditioned mixture has one such direction, with the spectrum of the others.
    is_unlike_mixture = size > 1 or strong.is_colored
    if gap <= min_gaps[is_unlike_mixture + weak.is_filtered] or _is_source(strong, weak):
        return False, False
    return True, strong.is_colored and (weak.is_filtered or weak.follows_magnitude)


def _classify_unresolved(strong: Evidence, weak: Evidence) -> tuple[bool, bool]:
    """`is_noise` and `is_certain` for a group at or below the resolution of float32."""
    if weak.is_colored:  # so is filtered noise, and the arithmetic error of a recursive filter
        may_be_filtered = strong.is_colored or strong.is_filtered
        return may_be_filtered and not weak.is_strongly_nongaussian, False
    return not _is_source(strong, weak), weak.is_filtered or weak.follows_magnitude
