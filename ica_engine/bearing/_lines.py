"""Significance of spectral lines, and their removal once they have a known cause."""

import numpy as np

# The median of 64 bins, 16 of them independent, has the variance of a mean of 8 exponential
# powers. The noise floor is the greater of two such medians, or of wider ones.
_FLOOR_COUNT = 16
MAIN_LOBE_BINS = 4.7  # half width: a Hann window over 85% of a segment, zero-padded twofold
MIN_SPACING_BINS = 6  # of two lines that the window resolves
DOMINANT_SNR = 1000  # of lines so strong that tone limiting mostly amplifies what lies between
MAX_ALIAS_RATIO = 0.02  # in power; weaker lines may be sidelobes or aliases of the strongest
MAINS_HZ = np.array([100.0, 120.0])  # magnetic forces act at twice the supply frequency
MAINS_RTOL = 0.001  # power grids hold their frequency to about 0.05 Hz


def take_bins(snr: np.ndarray, bins: float | np.ndarray) -> np.ndarray:
    return snr.take(np.rint(bins).astype(int), axis=-1, mode="clip")


def compute_neg_log_p(
    mean: np.ndarray, count: float | np.ndarray, floor_ratio: float = _FLOOR_COUNT
) -> np.ndarray:
    """Chernoff bound on -log P(the mean of `count` noise powers over their floor >= `mean`).

    Noise powers are exponential, and the floor is estimated from `floor_ratio * count` others, so
    the ratio has an F distribution. The bound is their log likelihood ratio.
    """
    excess = np.maximum(mean, 1) - 1
    pooled = (1 + floor_ratio) * np.log1p(excess / (1 + floor_ratio))
    return np.asarray(count * (pooled - np.log1p(excess)))


def remove_lines(
    snr: np.ndarray, bins: np.ndarray, heights: np.ndarray, half_widths: np.ndarray
) -> np.ndarray:
    """Add lines of `(n_rows, n_lines)` `heights` to the noise floor of `(n_rows, n_bins)` `snr`.

    Each is flat within its `half_widths` bins and then decays like the window. Unlike a mask, this
    keeps a strong line next to a weak one that has a known cause.
    """
    distances = np.arange(snr.shape[1], dtype=np.float32) - bins.astype(np.float32)[:, None]
    excess = np.maximum(abs(distances) - half_widths.astype(np.float32)[:, None], 0)
    squared = np.square(excess * np.float32(2.5 / MAIN_LOBE_BINS))
    shapes = 1 / (1 + squared * squared * squared)
    floor = np.maximum(heights - 1, 0, dtype=np.float32) @ shapes
    floor += 1
    return np.asarray(np.divide(snr, floor, out=floor))
