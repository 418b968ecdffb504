"""A second alignment of the strongest bins, in bands as narrow as the partials of a note.

`permutations` aligns wide bands by their average dependence. A note is narrower than those, and
its envelope matches only a few other bands, such as its harmonics. So this similarity is the
squared correlation, which a few close matches dominate, plus the continuity of the mixing vectors.
The weights are a logistic regression of true against swapped ranges, in 30 simulated rooms.
"""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from .permutations import compute_directions, order_bands, solve_assignments

_BAND_WIDTH, _MAX_BANDS = 4, 192
_POWER_FLOOR = 0.03  # of the mean power, so that silence does not dominate the logarithm
_ENVELOPE_DECAY_BINS, _FAR_ENVELOPE_WEIGHT = 40, 0.027
_DIRECTION_WEIGHT, _GAIN_WEIGHT = 0.2, 0.17
_N_RESTARTS = 2
_MIN_ENERGY_FRACTION = 0.1  # a swap of less leaves an SDR above 7 dB
# The loss of similarity from swapping a range, over the square root of its number of bands. In
# those rooms, every fit with over 20% of a source's energy in a wrong output has a smaller one.
_MIN_MARGIN = 28


class Bands(NamedTuple):
    bins: np.ndarray  # (n_bands, _BAND_WIDTH)
    similarity: np.ndarray  # (n_bands, n, n_bands, n), times the number of frames
    energy: np.ndarray  # (n_bands, n), as a fraction of each output's total


def compare_bands(
    power: np.ndarray, mixing: np.ndarray, bin_weights: np.ndarray, is_broadband: bool
) -> Bands:
    """Compare the outputs of the strongest bands. The arrays are those of `find_permutations`.

    `is_broadband` means that all bins of a source share one envelope, which then decides alone.
    """
    _, n, n_frames = power.shape
    indices = np.sort(np.argsort(-bin_weights.reshape(-1, _BAND_WIDTH).sum(axis=1))[:_MAX_BANDS])
    bins = _BAND_WIDTH * indices[:, None] + np.arange(_BAND_WIDTH)
    shape, gains = (len(bins), n, len(bins), n), np.square(abs(mixing)).sum(axis=1)
    envelopes = np.log(power[bins].mean(axis=1) + _POWER_FLOOR).reshape(-1, n_frames)
    envelopes -= envelopes.mean(axis=1, keepdims=True)
    envelopes /= np.sqrt(np.vecdot(envelopes, envelopes) + 1e-12)[:, None]
    similarity = np.square(np.maximum(envelopes @ envelopes.T, 0)).reshape(shape)
    gaps = (abs(indices[:, None] - indices) - 1).astype(np.float32) * _BAND_WIDTH
    kernel = 1 if is_broadband else np.exp(-gaps / _ENVELOPE_DECAY_BINS) + _FAR_ENVELOPE_WEIGHT
    similarity *= (kernel * (gaps >= 0))[:, None, :, None]
    if not is_broadband:
        first, second = np.nonzero((gaps >= 0) & (gaps <= 2 * _BAND_WIDTH))
        directions = compute_directions(mixing)[bins].mean(axis=1)
        log_gains = np.log(gains[bins]).mean(axis=1)
        continuity = _DIRECTION_WEIGHT * n * directions[first] @ directions[second].mT
        continuity -= _GAIN_WEIGHT * abs(log_gains[first, :, None] - log_gains[second, None])
        decay = np.exp(-gaps[first, second] / _BAND_WIDTH)
        similarity[first, :, second] += decay[:, None, None] * continuity
    # What the outputs of a band share does not depend on their order.
    centering = np.eye(n, dtype=np.float32) - np.float32(1 / n)
    similarity = (similarity.reshape(-1, n) @ centering).reshape(len(bins), n, -1)
    similarity = (n_frames * centering @ similarity).reshape(shape)
    return Bands(bins, similarity, gains[bins].sum(axis=1) / gains.sum(axis=0))


def find_band_order(bands: Bands, n_bins: int) -> np.ndarray:
    """For each bin, the outputs in the order of the sources: `(n_bins, n)` indices."""
    n, band_order = bands.energy.shape[1], order_bands(bands.similarity, _N_RESTARTS)
    # The other bins keep their order, so most of these bands must too.
    labels = solve_assignments(np.eye(n)[band_order].sum(axis=0).T[None])[0]
    order = np.tile(np.arange(n), (n_bins, 1))
    order[bands.bins] = band_order[:, None, labels]
    return order


def find_ambiguous_outputs(bands: Bands) -> np.ndarray:
    """Mask the outputs with a strong range of bands that fits about as well in another output."""
    bins, similarity, energy = bands
    start, stop = np.triu_indices(len(bins) + 1, 1)
    start, stop = start[is_short := stop - start <= len(bins) // 2], stop[is_short]
    cumulative = np.pad(energy.cumsum(axis=0), ((1, 0), (0, 0))).T
    fractions = cumulative[:, stop] - cumulative[:, start]
    is_large = np.minimum(fractions, 1 - fractions) > _MIN_ENERGY_FRACTION
    is_ambiguous, totals = np.zeros(energy.shape[1], bool), np.zeros((len(bins) + 1,) * 2)
    for i, j in combinations(range(energy.shape[1]), 2):
        contrast = similarity[:, i] - similarity[:, j]
        totals[1:, 1:] = (contrast[..., i] - contrast[..., j]).cumsum(axis=0).cumsum(axis=1)
        # A swap loses the similarity between the range and all other bands.
        within = totals[stop, stop] - 2 * totals[start, stop] + totals[start, start]
        margins = (totals[stop, -1] - totals[start, -1] - within) / np.sqrt(stop - start)
        is_ambiguous[[i, j]] |= (margins[is_large[i] | is_large[j]] < _MIN_MARGIN).any()
    return is_ambiguous
