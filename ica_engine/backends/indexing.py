"""Counting and gathering by integer index, which the Array API does slowly or not at all."""

from collections.abc import Callable

import numpy as np

from .arrays import Array, get_device, get_namespace, is_jax, is_numpy


def bincount(values: Array, length: int, weights: Array | None = None) -> Array:
    """The count, or sum of `weights`, of each integer in `range(length)` in the 1-D `values`."""
    xp = get_namespace(values)
    if is_jax(values):
        return xp.bincount(values, weights, length=length)
    if hasattr(xp, "bincount"):
        return xp.bincount(values, weights, minlength=length)
    boundaries = xp.searchsorted(xp.sort(values), xp.arange(length + 1, device=get_device(values)))
    if weights is not None:
        totals = xp.cumulative_sum(xp.take(weights, xp.argsort(values)), include_initial=True)
        boundaries = xp.take(totals, boundaries)
    return boundaries[1:] - boundaries[:-1]


def gather(table: Array, indices: Array) -> Array:
    """`table[indices]` for a 1-D `table`, and `indices` of any shape that are all in bounds."""
    if is_numpy(table):
        return table.take(indices, mode="clip")  # the mode with the cheapest bounds check
    xp = get_namespace(table)
    return xp.reshape(xp.take(table, xp.reshape(indices, (-1,))), indices.shape)


def apply_to_selected(function: Callable[[Array], Array], values: Array, mask: Array) -> Array:
    """`function(values)`, which NumPy may replace with zeros where the 2-D `mask` is False.

    `function` must map each `values[i, j]` independently. It receives all of the first axis.
    """
    if not is_numpy(mask):  # the shapes must not depend on values on a device or in a trace
        return function(values)
    column_count = max(np.count_nonzero(mask, axis=1).max(), 1)
    index = np.arange(len(mask))[:, None], np.argsort(~mask, axis=1)[:, :column_count]
    selected = function(values[index])
    result = np.zeros((*mask.shape, *selected.shape[2:]), selected.dtype)
    result[index] = selected
    return result
