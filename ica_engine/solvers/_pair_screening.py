"""Screening for pairs of outputs that are still dependent, to avoid rotating every pair."""

import math

from ..backends.arrays import Array, get_namespace

SCREENING_SAMPLES = 4096


def threshold_dependence(
    covariance: Array, indices: Array, n_samples: int, ridge: float, critical_value: float
) -> Array:
    """The summed squared feature correlations, (n_restarts, n, n), or zero if not significant.

    `covariance` has a block of n rows for each feature, and `indices` is `arange(n)`. `ridge` is
    added to each variance, for nearly constant features such as a square wave's magnitude.
    `critical_value` is `n_samples` times the sum that one independent pair rarely exceeds.
    """
    xp, n = get_namespace(covariance), indices.shape[0]
    normalized = covariance / (xp.linalg.diagonal(covariance)[..., None] + ridge)
    dependence = normalized * normalized.mT
    if (n_features := covariance.shape[-1] // n) > 1:
        dependence = xp.sum(xp.reshape(dependence, (-1, n_features, n, n_features, n)), axis=(1, 3))
    null_threshold = (critical_value + 4 * math.log(n)) / n_samples
    return xp.where((indices[:, None] != indices) & (dependence > null_threshold), dependence, 0.0)


def match_pairs(dependence: Array, is_eligible: Array, indices: Array) -> Array:
    """Each row's partner, (n_restarts, n): its mutually most dependent row, or else itself."""
    xp = get_namespace(dependence)
    is_dependent = (xp.max(dependence, axis=-1) > 0) & is_eligible[:, None]
    partner = xp.where(is_dependent, xp.argmax(dependence, axis=-1), indices)
    return xp.where(xp.take_along_axis(partner, partner, axis=1) == indices, partner, indices)
