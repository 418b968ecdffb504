"""Plots of a fitted estimator's components, convergence and stability."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ..backends.arrays import to_host
from ..validation.models import check_single_model
from ._axes import BLUE, GRAY, ORANGE, add_legend, draw_scatter, get_axes, get_fitted, make_labels

_MAX_TICKS = 32


def mixing(model: Any, names: Sequence[str] | None = None, ax: Axes | None = None) -> Axes:
    """Plot the mixing matrix, or its magnitude if complex, with each column at unit peak."""
    patterns = _get_patterns(model).T
    names = getattr(model, "feature_names_in_", None) if names is None else names
    names, step = make_labels(names, len(patterns)), math.ceil(len(patterns) / _MAX_TICKS)
    ax = get_axes(ax)
    image = ax.imshow(patterns, "RdBu_r", vmin=-1, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax)
    ax.set_yticks(range(0, len(names), step), names[::step], fontsize="small")
    return _label_integer_axes(ax, "Component", "Channel")


def bases(model: Any, shape: tuple[int, ...], ax: Axes | None = None) -> Axes:
    """Plot each mixing column as an image tile, for a model fitted to flattened images.

    `shape` is an image's `(height, width)`, or `(height, width, 3)`.
    """
    patterns = _get_patterns(model)
    n_tiles, n_channels = patterns.shape
    if len(shape) < 2 or math.prod(shape) != n_channels:
        raise ValueError(f"The model has {n_channels} channels, which do not fill shape={shape}.")
    n_columns = math.ceil(math.sqrt(n_tiles))
    n_rows = math.ceil(n_tiles / n_columns)
    tiles = np.ones((n_rows * n_columns, shape[0] + 1, shape[1] + 1, *shape[2:]))
    tiles[:n_tiles, :-1, :-1] = (patterns.reshape(n_tiles, *shape) + 1) / 2
    rows = [np.hstack(row) for row in tiles.reshape(n_rows, n_columns, *tiles.shape[1:])]
    ax = get_axes(ax)
    ax.imshow(np.vstack(rows)[:-1, :-1], "gray", vmin=0, vmax=1, interpolation="nearest")
    ax.set_axis_off()
    return ax


def convergence(model: Any, ax: Axes | None = None) -> Axes:
    """Plot each restart's final score against its iteration count.

    Restarts with equal scores reached the same solution. Unconverged restarts are crosses.
    """
    _, score, n_iter, converged = get_fitted(model, "restarts_")
    ax = get_axes(ax)
    handles = ax.plot(n_iter[converged], score[converged], "o", color=BLUE, alpha=0.6)
    handles += ax.plot(n_iter[~converged], score[~converged], "x", color=ORANGE)
    add_legend(ax, handles, ["converged", "not converged"])
    return _label_integer_axes(ax, "Iterations", "Score")


def stability(model: Any, ax: Axes | None = None) -> Axes:
    """Plot each component's agreement across restarts, in gray if it is not identifiable."""
    hint = "Fit ICA, FastICA, Infomax or GeneticICA with n_restarts above 1."
    values = get_fitted(model, "stability_", hint)
    colors = np.where(get_fitted(model, "identifiable_"), BLUE, GRAY)
    ax = get_axes(ax)
    ax.bar(range(len(values)), values, color=colors)
    ax.set_ylim(0, 1.02)
    return _label_integer_axes(ax, "Component", "Stability")


def stability_sweep(sweep: Any, ax: Axes | None = None) -> Axes:
    """Plot the reliable component count against `n_components`, from `stability_sweep`."""
    ax = get_axes(ax)
    ax.plot(sweep.n_components, sweep.n_reliable, "o-", color=BLUE)
    if sweep.best:
        ax.axvline(sweep.best, color=ORANGE, zorder=0)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    return _label_integer_axes(ax, "Components fitted", "Reliable components")


def fitness(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the minimum dependence in each generation of a `GeneticICA`."""
    history = get_fitted(model, "fitness_history_")
    ax = get_axes(ax)
    ax.plot(np.arange(1, len(history) + 1), history, color=BLUE)
    return _label_integer_axes(ax, "Generation", "Dependence")


def classes(
    model: Any, X: Any, y: Any, which: tuple[int, int] = (0, 1), ax: Axes | None = None
) -> Axes:
    """Plot the background and signal classes along two axes of a `QSVD`."""
    ratios, projected = get_fitted(model, "std_ratios_"), to_host(model.transform(X))
    if max(which) >= len(ratios):
        raise ValueError(f"which={which}, but the model kept only {len(ratios)} axes.")
    ax, y = get_axes(ax), to_host(y).ravel()
    handles = [
        draw_scatter(ax, projected[y == label][:, list(which)].T, color)
        for label, color in zip(model.classes_, (ORANGE, BLUE), strict=True)
    ]
    handles[int(ratios[list(which)].prod() < 1)].set_zorder(3)  # lower-variance class on top
    background, signal = make_labels(model.classes_, 2)
    add_legend(ax, handles, [f"background ({background})", f"signal ({signal})"], markerscale=4)
    xlabel, ylabel = (f"Axis {axis}: ratio of spreads {ratios[axis]:.2f}" for axis in which)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax


def _get_patterns(model: Any) -> np.ndarray:
    """The columns of `mixing_` as rows of unit peak. Complex entries become their magnitudes."""
    check_single_model(model)
    rows = get_fitted(model, "mixing_").T
    rows = abs(rows) if np.iscomplexobj(rows) else rows
    peaks = abs(rows).max(axis=1, keepdims=True)
    return np.asarray(rows / np.where(peaks > 0, peaks, 1))


def _label_integer_axes(ax: Axes, xlabel: str, ylabel: str) -> Axes:
    """Label both axes, and restrict the x ticks to integers."""
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.set(xlabel=xlabel, ylabel=ylabel)
    return ax
