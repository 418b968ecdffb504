"""The plot of a mixture's model probabilities over time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..backends.arrays import to_host
from ._axes import add_legend, get_axes, make_labels
from ._series import check_rate

_MAX_BINS = 500  # about a third of the width of a screen in pixels


def model_probabilities(
    probabilities: Any,
    fs: float | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the result of `MixtureICA.predict_proba` as stacked areas over time.

    A long recording is averaged in 500 bins. Rows of NaN are left blank.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from ica_engine import plot
    >>> probabilities = np.repeat(np.eye(2), 100, axis=0)
    >>> plot.model_probabilities(probabilities, fs=50, ax=Figure().subplots()).get_xlim()[1].item()
    4.0
    """
    check_rate(fs)
    values = to_host(probabilities).astype(float)
    if values.ndim != 2 or not values.size or (abs(values.sum(axis=1) - 1) > 0.01).any():
        raise ValueError(
            "probabilities must have shape (n_samples, n_models) and rows that sum to 1, as from "
            f"predict_proba. Its shape is {values.shape}."
        )
    (n_samples, n_models), n_bins = values.shape, min(len(values), _MAX_BINS)
    labels = make_labels(
        [f"model {i}" for i in range(n_models)] if names is None else names, n_models
    )
    edges = np.arange(n_bins + 1) * n_samples // n_bins
    totals = np.add.reduceat(np.nan_to_num(values), edges[:-1])
    means = totals / np.maximum(totals.sum(axis=1, keepdims=True), 0.5)
    times, ax = edges / (fs or 1), get_axes(ax)
    areas = ax.stackplot(times, np.vstack([means, means[-1]]).T, step="post", linewidth=0)
    add_legend(ax, areas, labels)
    ax.set(xlim=(0, times[-1]), ylim=(0, 1), ylabel="Probability")
    ax.set_xlabel("Time (s)" if fs else "Sample")
    return ax
