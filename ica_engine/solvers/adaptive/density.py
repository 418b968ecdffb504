"""Log-spline density estimation from each output's histogram, by penalized maximum likelihood.

The score function, minus the derivative of the log density, is piecewise linear between knots, and
constant beyond them. The penalty is on its slope changes, so it shrinks toward a Gaussian. The
penalty weight is estimated for each knot (Wood and Fasiolo, 2017), so that a bounded density can
have sharp edges and a smooth interior.

An output that is mostly one value, such as a spike train, has an unbounded likelihood: its learned
density would have flat tails, and nothing would fix its row's scale. It gets a Laplace density.
"""

from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_device, get_namespace, may_have_true
from ...backends.elementwise import row_dot
from ...backends.linalg import get_identity
from ...chunking.tiles import map_tiles
from ...cpu_kernels.layout import MAX_KNOTS
from ...reductions.score_table import BIN_CENTERS, BIN_EDGES, BIN_WIDTHS, N_BINS, ScoreTable

_LOG_BIN_WIDTHS = np.log(BIN_WIDTHS)
NEWTON_STEPS = 3
_MIN_PRIOR_VARIANCE, _MAX_PRIOR_VARIANCE = 1e-4, 100.0
_RIDGE = 0.01  # determines the scores at knots that have no samples nearby
_SAMPLES_BEYOND_KNOTS = 3
_STEP_SIZES = np.array([1, 0.5, 0.2, 0.03, 0])[:, None]  # the trials of the line search
N_STEP_SIZES = len(_STEP_SIZES)
_NEIGHBOR_WEIGHT = 0.5
_POINT_MASS_WIDTH = 0.05  # in mean absolute deviations, about 13 bins; also rounds the Laplace peak
_POINT_MASS_LOG_LIKELIHOOD = 16.0  # -log(eps) of float32, for infinity: above any learned density's
_MIN_POINT_MASS = 0.65  # well above either half of a binary source, whose two values fix its scale


class Density(NamedTuple):
    """The warm start of the next fit. Only `location_scale` is in the units of the outputs."""

    location_scale: Array  # (n_rows, 2), by which each output is binned
    scores: Array  # (n_rows, n_knots), the score function at each knot, times the knot spacing
    prior_variance: Array  # (n_rows, n_knots - 2), of each slope change
    has_point_mass: Array  # (n_rows, 1), 0 or 1, and never reset


def init_density(location_scale: Array, n_samples: int) -> Density:
    """A heavy-tailed initial density, which is robust to outliers."""
    xp, n_knots = get_namespace(location_scale), min(max(round(3 * n_samples**0.22), 5), MAX_KNOTS)
    scores = _cast_like(np.tanh(np.linspace(-2.5, 2.5, n_knots)) * 7 / n_knots, location_scale)
    scores = xp.ones_like(location_scale[..., :1]) * scores
    return Density(location_scale, scores, xp.ones_like(scores[..., 2:]), 0 * scores[..., :1])


def fit_density(histogram: Array, density: Density, n_samples: int) -> tuple[Density, ScoreTable]:
    """Refit `density` to bin fractions (n_rows, N_BINS). The table holds minus the log density."""
    xp, n_knots = get_namespace(histogram), density.scores.shape[1]

    def fit_tile(histogram: Array, *fields: Array) -> Array:
        return xp.concat(_fit_spline(histogram, Density(*fields), n_samples), axis=1)

    values_per_row, shape = 2 * n_knots * N_BINS, (-1, 2 * n_knots + 1 + 3 * N_BINS)
    packed = map_tiles(fit_tile, (histogram, *density), 0, values_per_row, shape, histogram.dtype)
    return unpack_density(packed, density)


def unpack_density(packed: Array, previous: Density) -> tuple[Density, ScoreTable]:
    """Split rows that hold the fields of a `Density`, and then a table in the `previous` bins."""
    xp = get_namespace(packed)
    offsets = accumulate([0, *[field.shape[1] for field in previous], 3 * N_BINS])
    *fields, coefficients = (packed[:, start:stop] for start, stop in pairwise(offsets))
    table = ScoreTable(previous.location_scale, xp.reshape(coefficients, (-1, 3, N_BINS)))
    return Density(*fields), table


def pack_constants(n_samples: int) -> np.ndarray:
    """The constants of this module, in the order that the CUDA and Numba kernels read."""
    prior = _RIDGE, _NEIGHBOR_WEIGHT, _MIN_PRIOR_VARIANCE, _MAX_PRIOR_VARIANCE
    point_mass = _POINT_MASS_WIDTH, _MIN_POINT_MASS, _POINT_MASS_LOG_LIKELIHOOD
    scalars = n_samples, _get_tail_mass(n_samples), *prior, *point_mass
    return np.concatenate([scalars, BIN_EDGES, build_smoothing_kernel()[0], _STEP_SIZES[:, 0]])


def _get_tail_mass(n_samples: int) -> float:
    return min(_SAMPLES_BEYOND_KNOTS / n_samples, 0.25)


def _cast_like(values: np.ndarray, reference: Array) -> Array:
    return asarray_like(values, reference, reference.dtype)


def _fit_spline(histogram: Array, density: Density, n_samples: int) -> tuple[Array, ...]:
    """The columns of the new `Density`, followed by those of the table's three coefficients."""
    xp, (location_scale, scores, variance, had_point_mass) = get_namespace(histogram), density
    edges, centers = _cast_like(BIN_EDGES, histogram), _cast_like(BIN_CENTERS, histogram)
    histogram = histogram @ _cast_like(build_smoothing_kernel(), histogram)
    cdf = xp.cumulative_sum(histogram, axis=1)[:, :-1]
    knot_indices = _select_knots(cdf, scores.shape[1], n_samples)
    knots = xp.reshape(xp.take(edges, xp.reshape(knot_indices, (-1,))), knot_indices.shape)
    gaps = knots[:, 1:] - knots[:, :-1]
    spacing = xp.concat((gaps[:, :1], (gaps[:, 1:] + gaps[:, :-1]) / 2, gaps[:, -1:]), axis=1)

    basis = _integrate_hat_functions(centers, knots, gaps)
    basis /= spacing[..., None]
    basis -= basis @ histogram[..., None]
    to_scores = get_identity(knots.shape[1], knots) / spacing[:, None, :]
    to_slopes = (to_scores[:, 1:, :] - to_scores[:, :-1, :]) / gaps[..., None]
    D = (to_slopes[:, 1:, :] - to_slopes[:, :-1, :]) * (gaps[:, 1:] * gaps[:, :-1])[..., None]
    for _ in range(NEWTON_STEPS):
        scores, variance, entropy = _run_newton_step(basis, D, scores, variance, n_samples)

    median = xp.take(centers, xp.count_nonzero(cdf < 0.5, axis=1))[:, None]
    deviations = xp.abs(centers - median)
    mean_abs_deviation = row_dot(deviations, histogram)[:, None]
    width = _POINT_MASS_WIDTH * mean_abs_deviation
    central_mass = xp.sum(xp.where(2 * deviations < width, histogram, 0.0), axis=1, keepdims=True)
    has_point_mass = central_mass + had_point_mass > _MIN_POINT_MASS
    if may_have_true(has_point_mass):
        laplace = spacing * xp.tanh((knots - median) / width) / mean_abs_deviation
        scores = xp.where(has_point_mass, laplace, scores)
        entropy = _compute_softmax(scores[:, None, :], basis)[1]
        entropy = xp.where(has_point_mass, entropy - _POINT_MASS_LOG_LIKELIHOOD, entropy)

    location, scale = location_scale[:, :1], location_scale[:, 1:]
    entropy = entropy + xp.log(scale)
    constant, linear, quadratic = _tabulate_spline(centers, knots, scores / spacing)
    constant += (scores[:, None, :] @ basis)[:, 0, :] + entropy
    fields = (location + scale * median, scale * mean_abs_deviation, scores, variance)
    return (
        *fields,
        xp.astype(has_point_mass, scale.dtype),
        constant,
        linear / scale,
        quadratic / scale**2,
    )


@cache
def build_smoothing_kernel() -> np.ndarray:
    """A (N_BINS, N_BINS) smoother, which keeps a density from being sharper than its bins."""
    distances = abs(np.arange(N_BINS) - np.arange(N_BINS)[:, None])
    weights = 1 / np.cosh(2 * np.minimum(distances, 20))
    kernel: np.ndarray = weights / weights.sum(axis=1, keepdims=True)
    return kernel


def _select_knots(cdf: Array, n_knots: int, n_samples: int) -> Array:
    """Indices (n_rows, n_knots) into `BIN_EDGES`, from the `cdf` at the N_BINS - 1 inner edges.

    The knots are uniform in a weighted sum of the quantile, which resolves peaks, its logit, which
    resolves bounds, and the log of the distance, which resolves gaps and tails.
    """
    xp, tail = get_namespace(cdf), _get_tail_mass(n_samples)
    first = xp.count_nonzero(cdf < tail, axis=1, keepdims=True)
    last = xp.maximum(xp.count_nonzero(cdf <= 1 - tail, axis=1, keepdims=True) - 1, first)
    first, last = xp.minimum(first, N_BINS - 2), xp.minimum(last, N_BINS - 2)
    quantile = xp.minimum(xp.maximum(cdf, tail), 1 - tail)
    warped = 6 * quantile + 0.6 * xp.log(quantile / (1 - quantile))
    warped += _cast_like(np.arcsinh(BIN_EDGES[1:-1]), cdf)
    low, high = (xp.take_along_axis(warped, index, axis=1) for index in (first, last))
    levels = low + (high - low) * _cast_like(np.linspace(0, 1, n_knots), cdf)
    levels = xp.minimum(levels, high)  # otherwise rounding would decide the last knot's bin
    indices = 1 + xp.count_nonzero(warped[:, None, :] < levels[..., None], axis=2)

    # Separate coincident knots symmetrically: average a running maximum and a reverse minimum.
    rank = xp.arange(n_knots, dtype=indices.dtype, device=get_device(indices))
    slack = (indices - rank)[:, None, :]
    upper = xp.max(xp.where(rank <= rank[:, None], slack, -N_BINS), axis=2)
    lower = -xp.max(xp.where(rank >= rank[:, None], -slack, -N_BINS), axis=2)
    return xp.minimum(xp.maximum((upper + lower) // 2, 1), N_BINS - n_knots) + rank


def _integrate_hat_functions(points: Array, knots: Array, gaps: Array) -> Array:
    """The antiderivative of each knot's hat function at `points`: (n_rows, n_knots, n_points)."""
    xp, gaps = get_namespace(knots), gaps[..., None]
    falling = xp.minimum(xp.maximum(points - knots[:, :-1, None], 0.0), gaps)
    rising = falling * falling
    rising *= 0.5 / gaps
    falling -= rising
    first = xp.minimum(points - knots[:, :1, None], 0.0) + falling[:, :1, :]
    last = xp.maximum(points - knots[:, -1:, None], 0.0) + rising[:, -1:, :]
    return xp.concat((first, rising[:, :-1, :] + falling[:, 1:, :], last), axis=1)


def _compute_softmax(scores: Array, basis: Array) -> tuple[Array, Array]:
    """The bin probabilities of (n_rows, n_trials, n_knots) scores, and their log partition."""
    xp = get_namespace(basis)
    logits = _cast_like(_LOG_BIN_WIDTHS, basis) - scores @ basis
    max_logit = xp.max(logits, axis=2, keepdims=True)
    mass = xp.exp(xp.maximum(logits - max_logit, -60.0))  # subnormal numbers are slow
    total = xp.sum(mass, axis=2, keepdims=True)
    return mass / total, (max_logit + xp.log(total))[..., 0]


def _run_newton_step(
    basis: Array, D: Array, scores: Array, prior_variance: Array, n_samples: int
) -> tuple[Array, Array, Array]:
    """New `scores` (Newton step), `prior_variance` (Fellner-Schall update) and entropy.

    `basis`, (n_rows, n_knots, N_BINS), has zero mean over the data, so the log partition function
    is the entropy. `D`, (n_rows, n_knots - 2, n_knots), maps scores to slope changes.
    """
    xp, n_knots = get_namespace(basis), scores.shape[1]
    scores = scores[:, None, :]
    weighted = basis * _compute_softmax(scores, basis)[0]
    mean = xp.sum(weighted, axis=2)[:, None, :]
    penalty = D.mT @ (D / prior_variance[..., None]) + _RIDGE * get_identity(n_knots, basis)
    penalty /= n_samples
    inverse_hessian = xp.linalg.inv(weighted @ basis.mT - mean.mT * mean + penalty)
    direction = (mean - scores @ penalty) @ inverse_hessian
    trials = scores + _cast_like(_STEP_SIZES, basis) * direction
    entropies = _compute_softmax(trials, basis)[1]
    best = xp.argmin(entropies + row_dot(trials @ penalty, trials) / 2, axis=1, keepdims=True)
    scores = xp.take_along_axis(trials, best[..., None], axis=1)

    slope_changes = (scores @ D.mT)[:, 0, :]
    effective_dof = 1 - row_dot(D @ inverse_hessian, D) / (n_samples * prior_variance)
    indices = np.arange(n_knots - 2)
    kernel = _cast_like(_NEIGHBOR_WEIGHT ** abs(indices - indices[:, None]), basis)
    variance = (slope_changes * slope_changes) @ kernel / (xp.maximum(effective_dof, 1e-6) @ kernel)
    prior_variance = xp.minimum(xp.maximum(variance, _MIN_PRIOR_VARIANCE), _MAX_PRIOR_VARIANCE)
    return scores[:, 0, :], prior_variance, xp.take_along_axis(entropies, best, axis=1)


def _tabulate_spline(centers: Array, knots: Array, scores: Array) -> tuple[Array, Array, Array]:
    """The coefficients (n_rows, N_BINS) of the score's antiderivative, zero at each bin center."""
    xp = get_namespace(knots)
    zeros = xp.zeros_like(knots[:, :1])
    slopes = (scores[:, 1:] - scores[:, :-1]) / (knots[:, 1:] - knots[:, :-1])
    slopes = xp.concat((zeros, slopes, zeros), axis=1)
    intercepts = xp.concat((scores[:, :1], scores - slopes[:, 1:] * knots), axis=1)
    segment = xp.count_nonzero(centers > knots[..., None], axis=1)
    linear, quadratic = (xp.take_along_axis(a, segment, axis=1) for a in (intercepts, slopes))
    return -centers * (linear + quadratic * centers / 2), linear, quadratic
