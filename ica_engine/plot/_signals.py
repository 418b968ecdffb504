"""Plots of signals in the time and frequency domains, and of their distributions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from ._axes import BLUE, GRAY, add_legend, as_signals, draw_scatter, get_axes, get_freq_label
from ._series import check_rate, decimate_min_max

_N_TRACE_BINS = 1500  # about the width of a screen in pixels


def signals(
    X: Any, fs: float | None = None, names: Sequence[str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot sources or mixtures as stacked traces, each scaled to the same height.

    A long signal is min-max decimated, and redrawn at higher resolution on zooming.

    Parameters
    ----------
    X : array of shape (n_samples,) or (n_samples, n_signals), or dict of named signals
    fs : float, optional
        The sampling rate in Hz.
    names : sequence of str, optional
    ax : Axes, optional
        By default, those of a new figure.

    Examples
    --------
    >>> import numpy as np
    >>> from matplotlib.figure import Figure
    >>> from ica_engine import plot
    >>> plot.signals(np.eye(100, 3), fs=50, ax=Figure().subplots()).get_xlabel()
    'Time (s)'
    """
    rows, names = as_signals(X, names)
    ax = get_axes(ax)
    _draw_stacked_traces(ax, [rows], [BLUE], fs, names)
    return ax


def before_after(
    before: Any,
    after: Any,
    fs: float | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot each channel before and after cleaning, on one scale. See `signals` for arguments."""
    (original, names), (cleaned, _) = as_signals(before, names), as_signals(after)
    if original.shape != cleaned.shape:
        raise ValueError(f"before has shape {original.T.shape}, but after has {cleaned.T.shape}.")
    ax = get_axes(ax)
    layers = _draw_stacked_traces(ax, [original, cleaned], [GRAY, BLUE], fs, names)
    style = {"ncols": 2, "bbox_to_anchor": (1, 1), "borderaxespad": 0, "frameon": False}
    ax.legend([lines[0] for lines in layers], ["before", "after"], loc="lower right", **style)
    return ax


def _draw_stacked_traces(
    ax: Axes, layers: list[np.ndarray], colors: list[str], fs: float | None, names: list[str]
) -> list[list[Line2D]]:
    """Overlay `(n_signals, n_samples)` layers on a common scale. Returns each layer's lines."""
    check_rate(fs)
    rate, n_samples, offsets = fs or 1, layers[0].shape[1], np.arange(len(names))
    decimated = [decimate_min_max(rows, _N_TRACE_BINS) for rows in layers]
    finite = np.ma.masked_invalid(np.hstack([values for _, values in decimated], dtype=float))
    low, high = (reduce(finite, axis=1).filled(0)[:, None] for reduce in (np.min, np.max))
    gain = 0.9 / np.where(high > low, high - low, 1)

    def to_axis_units(values: np.ndarray) -> Any:
        return (values.astype(float) - (low + high) / 2) * gain - offsets[:, None]

    lines = [
        ax.plot(indices / rate, to_axis_units(values).T, color=color, linewidth=0.7)
        for (indices, values), color in zip(decimated, colors, strict=True)
    ]
    ax.set_yticks(-offsets, names)
    ax.set_xlim(0, (n_samples - 1) / rate)
    ax.set(xlabel="Time (s)" if fs else "Sample", ylim=(0.45 - len(names), 0.55))

    def redraw_traces(ax: Axes) -> None:
        start, stop = np.clip(np.sort(ax.get_xlim()) * rate, 0, n_samples).astype(int)
        for rows, layer in zip(layers, lines, strict=True):
            indices, values = decimate_min_max(rows[:, start : stop + 2], _N_TRACE_BINS)
            for line, heights in zip(layer, to_axis_units(values), strict=True):
                line.set_data((start + indices) / rate, heights)

    ax.callbacks.connect("xlim_changed", redraw_traces)
    return lines


def spectra(
    X: Any,
    fs: float | None = None,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
    *,
    band: tuple[float, float] | None = None,
    mask: Any = None,
) -> Axes:
    """Plot each column's amplitude spectral density, on logarithmic axes.

    `band` is the range of frequencies to show, and `mask` is True on the samples to use. The
    other arguments are as for `signals`.
    """
    from ..witness import amplitude_spectrum

    check_rate(fs)
    rows, names = as_signals(X, names)
    ax, lines = get_axes(ax), []
    for row in rows:
        frequencies, density = amplitude_spectrum(row, fs or 1.0, mask)
        low, high = band or (0, np.inf)
        in_band = (frequencies > 0) & (low <= frequencies) & (frequencies <= high)
        if not in_band.any():
            raise ValueError(f"band={band} lies outside the range 0 to {frequencies[-1]:g}.")
        lines += ax.plot(frequencies[in_band], density[in_band], linewidth=0.8)
    ax.set(xscale="log", yscale="log", ylabel="Amplitude spectral density")
    ax.set_xlabel(get_freq_label(fs))
    ax.margins(x=0)
    add_legend(ax, lines, names)
    return ax


def histograms(X: Any, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Plot each standardized column's density and a Gaussian's, on a logarithmic axis."""
    rows, names = as_signals(X, names)
    ax, curves = get_axes(ax), []
    for row in rows:
        values = row[np.isfinite(row)].astype(float)
        z_scores = (values - values.mean()) / (values.std() or 1)
        density, edges = np.histogram(z_scores, min(int(len(row) ** 0.5), 80), density=True)
        curves += ax.step(edges, np.r_[density[0], density], linewidth=1)
    ax.set(yscale="log", xlabel="Standard deviations", ylabel="Density")
    grid = np.linspace(-6, 6, 200)
    gaussian = np.exp(-(grid**2) / 2) / np.sqrt(2 * np.pi)
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    add_legend(ax, curves + ax.plot(grid, gaussian, "k:"), [*names, "Gaussian"])
    return ax


def pair(
    X: Any,
    which: tuple[int, int] = (0, 1),
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Scatter one column against another. Independent columns align with the axes.

    For large inputs, it draws a random subset and all samples outside that subset's bounds.
    """
    rows, names = as_signals(X, names)
    ax = get_axes(ax)
    draw_scatter(ax, rows[list(which)], BLUE)
    ax.set(xlabel=names[which[0]], ylabel=names[which[1]])
    return ax
