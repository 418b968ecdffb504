"""Extrapolation of witnesses past the ends of a segment, where a lagged filter needs values.

Zero padding would be a step, which a filter turns into a transient if the witness drifts or
nearly cancels another. Multichannel linear prediction preserves both drift and cancellation.
"""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpotrs

from ...backends.arrays import to_host
from ...backends.memory import check_available_memory
from ...dsp.regressors import Regressors
from ...dsp.segments import Segments
from .design_matrix import compute_design_gram
from .normal_equations import compute_cholesky
from .problem import WienerProblem

_MAX_ORDER = 32
_MAX_UNKNOWNS = 384
_MIN_ROWS_PER_UNKNOWN = 10
_SUBSAMPLE_SIZE = 2**14
_RIDGE = 1e-11


def fit_predictors(regressors: Regressors, problem: WienerProblem) -> np.ndarray:
    """Backward and forward autoregression weights, of shape `(2, n_factors, order, n_factors)`.

    They predict the next sample of each factor from the previous `order` samples, oldest first.
    """
    if not (problem.grid.lags and regressors.n_terms):
        return np.zeros((2, 0, 0, 0))
    segments = problem.subsample_blocks(_SUBSAMPLE_SIZE).grid.segments
    regressors = regressors.factors.with_rows(segments.rows)
    n_factors = regressors.n_terms
    order = min(_MAX_ORDER, max(_MAX_UNKNOWNS // n_factors, 2))
    while order and segments.count_positions(order) < _MIN_ROWS_PER_UNKNOWN * n_factors * order:
        order -= 1
    if not order:
        return np.zeros((2, n_factors, 0, n_factors))
    gram = compute_design_gram(regressors, None, segments, order)
    norms = np.sqrt(gram.diagonal()) + np.finfo(float).tiny ** 0.25
    gram /= norms * norms[:, None]
    by_delay, weights = np.arange(n_factors * (order + 1)).reshape(n_factors, -1), []
    for indices in (by_delay, by_delay[:, ::-1]):
        inputs, outputs = indices[:, :-1].ravel(), indices[:, -1]
        lower = compute_cholesky(gram, inputs, _RIDGE)
        solution = dpotrs(lower, gram[inputs[:, None], outputs], 1)[0]
        weights.append(solution * norms[outputs] / norms[inputs, None])
    return np.reshape(weights, (2, n_factors, order, n_factors))


def extrapolate_segments(
    regressors: Regressors, segments: Segments, predictors: np.ndarray, n_steps: int
) -> tuple[Regressors, np.ndarray]:
    """Add `n_steps` samples at both ends of each segment. Also return the original ones' mask."""
    data, lengths, (_, n_factors, order, _) = regressors.data, segments.lengths, predictors.shape
    n_bytes, n_gaps = 64 * len(lengths) * n_factors * (order + n_steps), len(lengths) - 1
    check_available_memory(n_bytes, f"Filtering across {n_gaps:,} gaps", "Split the recording.")
    # A segment shorter than `order` is extended by reflection.
    wrapped = np.arange(max(order, 1))[::-1] % (2 * lengths[:, None])
    offsets = np.minimum(wrapped, 2 * lengths[:, None] - 1 - wrapped)
    starts = segments.starts[:, None]
    positions = np.stack([starts + offsets, starts + lengths[:, None] - 1 - offsets])
    edges = to_host(regressors.factors.read_rows(regressors.rows[positions.ravel()]))
    edges = edges.reshape(n_factors, *positions.shape).transpose(1, 2, 0, 3)
    # Without this bound, an outlier at the end of a smooth witness makes the recursion diverge.
    bound = 3 * np.abs(edges).max(axis=-1) + 10
    values = np.concatenate([edges[..., :order], np.empty((*bound.shape, n_steps))], axis=-1)
    weights = predictors.reshape(2, n_factors * order, n_factors)
    for step in range(n_steps):
        past = values[..., step : step + order].reshape(2, len(lengths), n_factors * order)
        values[..., order + step] = np.minimum(np.maximum(past @ weights, -bound), bound)
    before, after = values[..., order:]
    samples = np.concatenate([before[..., ::-1], after], axis=-1)
    samples = samples.transpose(1, 0, 2).reshape(n_factors, -1)

    is_original = Segments(segments.rows, lengths + 2 * n_steps).get_interior_mask(n_steps, n_steps)
    rows = np.empty(len(is_original), dtype=int)
    rows[is_original] = segments.rows
    rows[~is_original] = data.shape[0] + np.arange(samples.shape[1])
    return replace(regressors, rows=rows, extrapolated_samples=samples), is_original
