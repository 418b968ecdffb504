"""The canonical order and signs of components, which do not depend on the channels' units."""

from typing import Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from ...backends.arrays import Array, to_host
from ...reductions.cumulants import compute_third_moments

Sign: TypeAlias = Literal["loading", "skew"]

SIGNS = get_args(Sign)


class CanonicalComponents(NamedTuple):
    unmixing: np.ndarray  # (n_restarts, n_components, n_components), in the whitened space
    patterns: np.ndarray  # (n_restarts, n_components, n_channels), the transposed mixing matrices
    order: np.ndarray  # (n_restarts, n_components), the original index of each component
    explained_variance_ratio: np.ndarray  # (n_restarts, n_components)


def canonicalize_components(
    unmixing: np.ndarray,
    patterns: np.ndarray,
    weights: np.ndarray,
    tie_break: np.ndarray,
    skewness: np.ndarray | None = None,
) -> CanonicalComponents:
    """Sort each matrix's rows by explained variance, and make each one's largest loading positive.

    Both use the channels as standardized by `weights`, which broadcast against `patterns`. Equal
    variances sort by `|tie_break|`. If `skewness`, (n_restarts, n_components), is given, that is
    made positive instead.
    """
    standardized = patterns * weights
    variance = np.vecdot(standardized, standardized) / (weights != 0).sum(axis=-1)
    restarts = np.arange(len(unmixing))[:, None]
    order = (-variance).argsort(axis=1, kind="stable")
    variance_ratio = variance[restarts, order]
    # On data that is white already, every direction explains the same.
    is_tied = variance_ratio[:, -1] > (1 - 1e-4) * variance_ratio[:, 0]
    if np.count_nonzero(is_tied):
        order[is_tied] = (-abs(tie_break[is_tied])).argsort(axis=1, kind="stable")
        variance_ratio = variance[restarts, order]
    polarity = standardized.max(axis=2) + standardized.min(axis=2) if skewness is None else skewness
    signs = np.copysign(1.0, polarity)[..., None]
    unmixing, patterns = (unmixing * signs)[restarts, order], (patterns * signs)[restarts, order]
    return CanonicalComponents(unmixing, patterns, order, variance_ratio)


def measure_skewness(whitened: Array, unmixing: np.ndarray) -> np.ndarray:
    """The third moment of each output, for `unmixing` of shape (n_restarts, n, n) on the host."""
    moments = compute_third_moments(whitened, unmixing.reshape(-1, unmixing.shape[-1]))
    return to_host(moments).reshape(unmixing.shape[:2])
