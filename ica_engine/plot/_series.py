"""Signal utilities shared by the plots and the report. Does not import matplotlib."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..validation.parameters import check_parameter, is_real


def check_rate(fs: Any) -> None:
    is_valid = fs is None or (is_real(fs) and 0 < fs < np.inf)
    check_parameter("fs", fs, is_valid, "a positive rate in Hz")


def resolve_names(names: Sequence[object] | None, n_columns: int) -> list[str]:
    """One name per column; by default, its index."""
    if names is None:
        return [str(index) for index in range(n_columns)]
    if len(names) != n_columns:
        raise ValueError(f"Got {len(names)} names for {n_columns} columns.")
    return [str(name) for name in names]


def decimate_min_max(signals: np.ndarray, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Reduce `(..., n_samples)` to the minimum and maximum of each bin, which preserves peaks.

    Returns sample indices `(n_points,)` and values `(..., n_points)`, `n_points <= 2 * n_bins`.
    """
    n_samples = signals.shape[-1]
    if n_samples <= 2 * n_bins:
        return np.arange(n_samples), signals
    edges = np.arange(n_bins + 1) * n_samples // n_bins
    extrema = [ufunc.reduceat(signals, edges[:-1], axis=-1) for ufunc in (np.fmin, np.fmax)]
    indices = np.stack([edges[:-1], edges[1:] - 1], axis=-1)
    return indices.ravel(), np.stack(extrema, axis=-1).reshape(*signals.shape[:-1], -1)
