import numpy as np

from . import contrast_rows

_MAX_HALF_SCORE = 32768


def run_kernel(launch, outputs, scores, partials, units, n_samples, n_padded, *contrast):
    g = outputs[:, :n_samples].copy()
    contrast_rows.run_kernel(launch, g, partials.swapaxes(0, 1), n_samples, *contrast)
    if units.ndim:  # a null pointer is a scalar
        units[...] = np.maximum(abs(g).max(axis=1, keepdims=True) / _MAX_HALF_SCORE, 1)
        g /= units
    scores[...] = 0
    scores.view(np.float16)[:, :n_samples] = g
