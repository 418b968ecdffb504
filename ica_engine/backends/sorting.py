"""Sorting, by the method that is fastest in each library."""

import numpy as np

from . import threads
from .arrays import Array, asarray_like, get_namespace, is_jax, is_numpy, is_traced
from .cuda import is_on_gpu


def sort_rows(x: Array) -> Array:
    """Sort along the last axis. It may overwrite `x`."""
    if is_numpy(x):
        rows = x.reshape(-1, x.shape[-1])
        list(threads.parallel_map(np.ndarray.sort, list(rows)))
        return rows.reshape(x.shape)
    if is_jax(x) and not is_traced(x) and not is_on_gpu(x):
        return asarray_like(np.sort(np.asarray(x)), x)  # zero-copy, and 30 times faster than XLA
    return get_namespace(x).sort(x, stable=False)
