"""The level of white sensor noise in a mixture of sparse sources."""

import numpy as np
from scipy.special import chdtri

from ...backends.arrays import Array, to_host
from ..base.preprocessing import WhiteningTransform
from .domains import Domain


def estimate_noise_std(
    mixtures: Array, transform: WhiteningTransform, domain: Domain
) -> np.ndarray:
    """`(n_channels,)`, from the weakest groups of adjacent bins, where no source is active."""
    channels, _, dewhitening = transform
    n_bins = 1 if domain.frame_length == 1 else 16
    values = to_host(mixtures).reshape(mixtures.shape[0], -1)
    values = values[:, : values.shape[1] // n_bins * n_bins]
    standardized = (dewhitening * channels.weights[:, None]) @ values
    groups = standardized.reshape(len(standardized), -1, n_bins)
    variances = np.quantile(np.vecdot(groups, groups), 0.2, axis=1) / chdtri(n_bins, 1 - 0.2)
    std: np.ndarray = channels.scale * np.sqrt(variances / domain.noise_gain)
    return std
