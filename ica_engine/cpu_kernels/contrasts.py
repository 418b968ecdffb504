"""The contrasts, on one row of a strip's outputs `y`, which each replaces with g(y).

Each adds the sums of g'(y), G(y) and g'(y) y² to `totals[::BLOCK_ROWS]`. `mask` is 0 for
padding, and otherwise 1.
"""

import math

import numpy as np

from .layout import BLOCK_ROWS, N_BINS
from .simd import (
    LOG2_E,
    Float64Pointer,
    Int32Pointer,
    Pointer,
    Vector,
    add_lane_sums,
    compile_inline,
    compute_exp2,
    copy_sign,
    count_lanes,
    fill_vector,
    gather_records,
    get_lane,
    is_float32,
    load_vector,
    select_max,
    select_min,
    store_vector,
)

_MIN_EXPONENT = -64.0  # of 2; far smaller values give slow subnormal products
_TANH_RANGE = 8.0  # beyond it, tanh is within 3e-7 of 1


def _fit_rational_tanh(degree: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """P and Q of tanh(x) = x P(x²) / Q(x²), by the iteration of Sanathanan and Koerner (1963)."""
    x = _TANH_RANGE * np.cos(np.linspace(0, np.pi / 2, 200))[:, None]
    powers, scales = np.arange(degree + 1), _TANH_RANGE ** (-2.0 * np.arange(degree + 1))
    basis, denominator = x ** (2 * powers) * scales, np.ones_like(x)
    for _ in range(5):
        design = np.hstack([x * basis, -np.tanh(x) * basis[:, 1:]]) / denominator
        p, q = np.split(np.linalg.lstsq(design, np.tanh(x) / denominator)[0], [degree + 1])
        denominator = 1 + basis[:, 1:] @ q
    return tuple((p.ravel() * scales).tolist()), tuple((np.append(1, q) * scales).tolist())


_P, _Q = _fit_rational_tanh(4)


@compile_inline
def _approximate_tanh(value: Vector) -> Vector:
    """tanh to a few eps of float32, in two thirds of the operations that an exponential takes."""
    x = select_min(_TANH_RANGE, select_max(-_TANH_RANGE, value))
    u = x * x
    numerator = x * (_P[0] + u * (_P[1] + u * (_P[2] + u * (_P[3] + u * _P[4]))))
    return numerator / (_Q[0] + u * (_Q[1] + u * (_Q[2] + u * (_Q[3] + u * _Q[4]))))


@compile_inline
def apply_logcosh(
    y: Pointer,
    mask: Pointer,
    length: int,
    alpha: float,
    with_likelihood: bool,
    totals: Float64Pointer,
) -> None:
    """With a = `alpha` and e = exp(-2a|y|), |g| = (1 - e) / (1 + e).

    G is |y| + log((1 + e) / 2) / a, which cannot overflow.
    """
    slope = magnitude = curvature = fill_vector(y, 0)
    if is_float32(y) and not with_likelihood:
        for t in range(0, length, count_lanes(y)):
            g = _approximate_tanh(load_vector(y, t) * alpha)
            store_vector(y, t, g)
            slope += load_vector(mask, t) - g * g
        add_lane_sums(totals, BLOCK_ROWS, (slope * alpha,))
        return
    product = fill_vector(y, 1)  # of at most 96 factors in [1/2, 1], which saves their logarithms
    for t in range(0, length, count_lanes(y)):
        value = load_vector(y, t)
        size = copy_sign(value, 1)
        decay = compute_exp2(select_max(_MIN_EXPONENT, size * (-2 * LOG2_E * alpha)))
        g = copy_sign((1 - decay) / (1 + decay), value)
        store_vector(y, t, g)
        g_prime = load_vector(mask, t) - g * g
        slope += g_prime
        if with_likelihood:
            magnitude += size
            curvature += g_prime * (value * value)
            product *= 0.5 + 0.5 * decay
    add_lane_sums(totals, BLOCK_ROWS, (slope * alpha, magnitude, curvature * alpha))
    if with_likelihood:
        total_product = 1.0
        for lane in range(count_lanes(y)):
            total_product *= get_lane(product, lane)
        totals[BLOCK_ROWS] += math.log(total_product) / alpha


@compile_inline
def apply_exp(y: Pointer, mask: Pointer, length: int, totals: Float64Pointer) -> None:
    slope = contrast = curvature = fill_vector(y, 0)
    for t in range(0, length, count_lanes(y)):
        value = load_vector(y, t)
        square = value * value
        gaussian = compute_exp2(select_max(_MIN_EXPONENT, square * (-0.5 * LOG2_E)))
        store_vector(y, t, value * gaussian)
        g_prime = (load_vector(mask, t) - square) * gaussian
        slope += g_prime
        contrast += 1 - gaussian
        curvature += g_prime * square
    add_lane_sums(totals, BLOCK_ROWS, (slope, contrast, curvature))


@compile_inline
def apply_cube(y: Pointer, length: int, totals: Float64Pointer) -> None:
    second = fourth = fill_vector(y, 0)
    for t in range(0, length, count_lanes(y)):
        value = load_vector(y, t)
        square = value * value
        store_vector(y, t, value * square)
        second += square
        fourth += square * square
    add_lane_sums(totals, BLOCK_ROWS, (3 * second, 0.25 * fourth, 3 * fourth))


@compile_inline
def find_bins(y: Pointer, length: int, location_scale: Pointer, bins: Int32Pointer) -> None:
    """Store each output's bin. It is in range for any input, even a NaN."""
    location, scale = location_scale[0], location_scale[1]
    for t in range(0, length, count_lanes(y)):
        distance = load_vector(y, t) - location
        position = distance / (copy_sign(distance, 1) + scale) * (N_BINS / 2 - 0.5) + N_BINS / 2
        store_vector(bins, t, select_min(select_max(position, 0), N_BINS - 1))


@compile_inline
def evaluate_spline(records: Pointer, bins: Int32Pointer, t: int, distance: Vector) -> Vector:
    """G, g and g' of the outputs from index `t`, which are at `distance` from their location."""
    constant, linear, quadratic, _ = gather_records(records, bins, t)
    g = linear + distance * quadratic
    return constant + (0.5 * distance) * (linear + g), g, quadratic


@compile_inline
def apply_table(
    y: Pointer,
    mask: Pointer,
    length: int,
    location_scale: Pointer,
    records: Pointer,
    bins: Int32Pointer,
    totals: Float64Pointer,
) -> None:
    find_bins(y, length, location_scale, bins)
    location = location_scale[0]
    slope = contrast = curvature = fill_vector(y, 0)
    for t in range(0, length, count_lanes(y)):
        value, weight = load_vector(y, t), load_vector(mask, t)
        term, g, g_prime = evaluate_spline(records, bins, t, value - location)
        store_vector(y, t, g)
        slope += weight * g_prime
        contrast += weight * term
        curvature += g_prime * (value * value)
    add_lane_sums(totals, BLOCK_ROWS, (slope, contrast, curvature))
