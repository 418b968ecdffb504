"""Stacks: recordings of one shape along a leading axis of a NumPy array.

A function that takes a stack broadcasts over that axis, and takes one recording without it. Only
its screening is vectorized: `apply_where` runs the remainder on the few recordings that need it.
"""

from collections.abc import Callable

import numpy as np

from ..backends.arrays import Array
from .streams import slice_axis


def slice_rows(x: Array, span: slice) -> Array:
    """`x[..., span, :]`, for a `Stream` too."""
    return x[slice_axis(len(x.shape) - 2, span)]


def slice_columns(x: Array, span: slice) -> Array:
    """`x[..., span]`, for a `Stream` too."""
    return x[slice_axis(len(x.shape) - 1, span)]


def apply_where(
    mask: np.ndarray, function: Callable[..., Array], arrays: tuple[Array, ...], default: Array
) -> Array:
    """`function` of each recording's `arrays` where `mask` is True, written over `default`.

    `mask` has the shape (n_recordings,) for a stack, and is a scalar for one recording.
    """
    if not mask.ndim:
        return function(*arrays) if mask else default
    for index in np.flatnonzero(mask):
        default[index] = function(*[array[index] for array in arrays])
    return default
