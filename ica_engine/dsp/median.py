"""The median of short rows on the host, by the vectorized sort of NumPy."""

import numpy as np


def compute_median(values: np.ndarray) -> np.ndarray:
    """Along the last axis. `numpy.median` makes `bearing.diagnose` 13 to 46% slower."""
    ordered, count = np.sort(values), values.shape[-1]
    middle: np.ndarray = (ordered[..., count // 2] + ordered[..., (count - 1) // 2]) / 2
    return middle
