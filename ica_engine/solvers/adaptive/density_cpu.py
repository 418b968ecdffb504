"""Calls the Numba kernel that replaces `density.fit_density`."""

import numpy as np

from ...backends import native, threads
from ...chunking.tiles import Span, split_range
from ...cpu_kernels.layout import DENSITY_WORKSPACE, MAX_KNOTS
from ...reductions.score_table import BIN_CENTERS, BIN_EDGES, BIN_WIDTHS, N_BINS, ScoreTable
from .density import (
    N_STEP_SIZES,
    NEWTON_STEPS,
    Density,
    build_smoothing_kernel,
    fit_density,
    pack_constants,
    unpack_density,
)

_GRID = np.concatenate([BIN_CENTERS, np.log(BIN_WIDTHS), np.arcsinh(BIN_EDGES[1:-1])])
_ROWS_PER_JOB = 4  # which outlast waking a thread


def fit_on_cpu(
    histogram: np.ndarray, density: Density, n_samples: int
) -> tuple[Density, ScoreTable]:
    """`fit_density` on NumPy."""
    if (kernel := native.get_kernel("density.fit_splines", histogram.dtype)) is None:
        return fit_density(histogram, density, n_samples)
    n_rows, n_knots = density.scores.shape
    assert n_knots <= MAX_KNOTS
    smoothed, constants = histogram @ build_smoothing_kernel(), pack_constants(n_samples)
    results = np.empty((n_rows, 2 * n_knots + 1 + 3 * N_BINS))
    np.concatenate(density, axis=1, out=results[:, : -3 * N_BINS])

    def fit_rows(span: Span) -> None:
        start, stop = span
        arrays = smoothed[start:], results[start:], constants, _GRID, np.zeros(DENSITY_WORKSPACE)
        sizes = stop - start, n_knots, NEWTON_STEPS, N_STEP_SIZES
        kernel(*[array.ctypes.data for array in arrays], *sizes)

    list(threads.parallel_map(fit_rows, split_range(n_rows, _ROWS_PER_JOB)))
    return unpack_density(results, density)
