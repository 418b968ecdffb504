"""Axes, label and input handling shared by the plots."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from sklearn.utils.validation import check_is_fitted

from ..backends.arrays import to_host
from ..validation.arrays import as_matrix
from ._series import resolve_names

ORANGE, BLUE, GRAY = "#e39a45", "#1f5fa8", "#a3abb7"
_MAX_POINTS = 20_000
_MAX_LEGEND_ENTRIES = 11  # the color cycle repeats after ten


def get_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(layout="constrained")[1]


def make_labels(names: Sequence[object] | None, n_labels: int) -> list[str]:
    """`resolve_names`, with `$` escaped so that matplotlib does not parse it as mathtext."""
    return [name.replace("$", r"\$") for name in resolve_names(names, n_labels)]


def as_signals(X: Any, names: Sequence[object] | None = None) -> tuple[np.ndarray, list[str]]:
    """Convert a vector, matrix or mapping to NumPy `(n_signals, n_samples)`, and its labels."""
    if isinstance(X, Mapping):
        return as_signals(np.stack([to_host(x) for x in X.values()]).T, names or list(X))
    data = to_host(as_matrix(to_host(X)[:, None] if np.ndim(X) == 1 else X, min_samples=2))
    if data.shape[1] > max(data.shape[0], 1000):
        raise ValueError(f"X must be (n_samples, n_signals), not {data.shape}. Is it transposed?")
    names = getattr(X, "columns", None) if names is None else names
    return data.T, make_labels(names, data.shape[1])


def add_legend(ax: Axes, handles: Sequence[Artist], names: list[str], **style: Any) -> None:
    if names and names != ["0"] and len(names) <= _MAX_LEGEND_ENTRIES:
        ax.legend(handles, names, loc="best", fontsize="small", ncols=len(names) // 7 + 1, **style)


def draw_scatter(ax: Axes, points: np.ndarray, color: str) -> Artist:
    """Scatter `(2, n_points)`; if large, a random subset and all points outside its bounds."""
    if points.shape[1] > _MAX_POINTS:
        subset = points[:, np.random.default_rng(0).choice(points.shape[1], _MAX_POINTS, False)]
        low, high = (ufunc.reduce(subset, axis=1, keepdims=True) for ufunc in (np.fmin, np.fmax))
        points = np.hstack([subset, points[:, ((points < low) | (points > high)).any(axis=0)]])
    return ax.plot(*points, ".", color=color, markersize=3, markeredgewidth=0, alpha=0.5)[0]


def get_freq_label(fs: float | None) -> str:
    return "Frequency (Hz)" if fs else "Frequency (cycles a sample)"


def get_fitted(model: Any, name: str, hint: str = "") -> Any:
    """The fitted attribute `name` on the host: an array, or a named tuple of arrays."""
    check_is_fitted(model)
    if not hasattr(model, name):
        raise ValueError(f"This {type(model).__name__} has no {name} to plot. {hint}".strip())
    value: Any = getattr(model, name)
    return type(value)(*map(to_host, value)) if hasattr(value, "_fields") else to_host(value)
