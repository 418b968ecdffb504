"""The kernel of `solvers.adaptive.density.fit_density`, which explains each step.

Its vectors over the knots are zero-padded to `MAX_KNOTS`. `constants` is `pack_constants`, and
`grid` holds the bins' centers, their log widths, and the arcsinh of their inner edges.
"""

import math

from .layout import MAX_KNOTS, N_BINS
from .simd import (
    LOG2_E,
    Pointer,
    advance_pointer,
    compile_inline,
    compute_exp2,
    count_lanes,
    fill_vector,
    get_lane,
    load_vector,
    select_max,
    select_min,
    store_vector,
    sum_lanes,
)
from .vectors import add_scaled, combine_rows, compute_dot, fill_zeros, invert_positive_definite

# Indices into `constants`.
_N_SAMPLES, _TAIL_MASS, _RIDGE, _NEIGHBOR_WEIGHT, _MIN_VARIANCE, _MAX_VARIANCE = range(6)
_POINT_MASS_WIDTH, _MIN_POINT_MASS, _POINT_MASS_LOG_LIKELIHOOD, _EDGES = range(6, 10)
_STEP_SIZES = _EDGES + 2 * N_BINS + 1

# Offsets into `workspace`, which has `DENSITY_WORKSPACE` values.
_KNOTS, _SPACING, _SCORES, _MEAN, _DIRECTION = range(0, 5 * MAX_KNOTS, MAX_KNOTS)
_FIRST, _SECOND, _BANDS = range(5 * MAX_KNOTS, 8 * MAX_KNOTS, MAX_KNOTS)  # two temporary vectors
_LOGITS, _CHANGE, _MASS, _WEIGHTED = range(2 * N_BINS, 6 * N_BINS, N_BINS)
_PENALTY, _HESSIAN, _BASIS = range(6 * N_BINS, 6 * N_BINS + 3 * MAX_KNOTS**2, MAX_KNOTS**2)


@compile_inline
def _select_knots(
    histogram: Pointer, constants: Pointer, grid: Pointer, n_knots: int, workspace: Pointer
) -> float:
    """Fill the knots and their spacing, and return the median."""
    warped, lower = advance_pointer(workspace, _LOGITS), advance_pointer(workspace, _FIRST)
    tail, cdf, first, last, median_bin = constants[_TAIL_MASS], 0.0, 0, -1, 0
    for i in range(N_BINS - 1):
        cdf += histogram[i]
        first += cdf < tail
        last += cdf <= 1 - tail
        median_bin += cdf < 0.5
        quantile = min(max(cdf, tail), 1 - tail)
        warped[i] = 6 * quantile + 0.6 * math.log(quantile / (1 - quantile)) + grid[2 * N_BINS + i]
    low, high = warped[min(first, N_BINS - 2)], warped[min(max(first, last), N_BINS - 2)]
    upper, count, largest, smallest = advance_pointer(workspace, _SECOND), 0, -N_BINS, N_BINS
    for k in range(n_knots):
        level = min(low + (high - low) * (k / (n_knots - 1)), high)
        while count < N_BINS - 1 and warped[count] < level:
            count += 1
        largest = max(largest, 1 + count - k)
        lower[k], upper[k] = 1 + count - k, largest
    for k in range(n_knots - 1, -1, -1):
        smallest = min(smallest, int(lower[k]))
        index = min(max((int(upper[k]) + smallest) >> 1, 1), N_BINS - n_knots) + k
        workspace[_KNOTS + k] = constants[_EDGES + index]
    for k in range(n_knots):
        left, right = max(k - 1, 0), min(k + 1, n_knots - 1)
        distance = workspace[_KNOTS + right] - workspace[_KNOTS + left]
        workspace[_SPACING + k] = distance / (right - left)
    median: float = grid[median_bin]
    return median


@compile_inline
def _build_basis(histogram: Pointer, grid: Pointer, n_knots: int, workspace: Pointer) -> None:
    """Fill the centered basis, and each slope change's three coefficients of the scores."""
    knots, spacing = advance_pointer(workspace, _KNOTS), advance_pointer(workspace, _SPACING)
    for k in range(n_knots):
        basis, knot = advance_pointer(workspace, _BASIS + k * N_BINS), knots[k]
        left = knot - knots[k - 1] if k > 0 else math.inf
        right = knots[k + 1] - knot if k < n_knots - 1 else math.inf
        offset = left / 2 if k > 0 else 0.0
        for i in range(0, N_BINS, count_lanes(grid)):
            distance = select_min(select_max(load_vector(grid, i) - knot, -left), right)
            before, after = select_min(distance, 0), select_max(distance, 0)
            value = distance + before * before * (0.5 / left) - after * after * (0.5 / right)
            store_vector(basis, i, (value + offset) * (1 / spacing[k]))
        mean = compute_dot(basis, histogram, N_BINS)
        for i in range(0, N_BINS, count_lanes(grid)):
            store_vector(basis, i, load_vector(basis, i) - mean)
    for k in range(n_knots - 2):
        left, right = knots[k + 1] - knots[k], knots[k + 2] - knots[k + 1]
        band = advance_pointer(workspace, _BANDS + 3 * k)
        band[0], band[2] = right / spacing[k], left / spacing[k + 2]
        band[1] = -(left + right) / spacing[k + 1]


@compile_inline
def _compute_softmax(grid: Pointer, step: float, workspace: Pointer) -> tuple[float, float]:
    """Fill the unnormalized masses at `step` along the direction. Return their sum and entropy."""
    n_lanes, largest, total = count_lanes(grid), fill_vector(grid, -math.inf), fill_vector(grid, 0)
    for i in range(0, N_BINS, n_lanes):
        energy = load_vector(workspace, _LOGITS + i) + step * load_vector(workspace, _CHANGE + i)
        logits = load_vector(grid, N_BINS + i) - energy
        store_vector(workspace, _MASS + i, logits)
        largest = select_max(largest, logits)
    max_logit = -math.inf
    for lane in range(n_lanes):
        max_logit = max(max_logit, get_lane(largest, lane))
    for i in range(0, N_BINS, n_lanes):
        mass = compute_exp2(select_max(-60, load_vector(workspace, _MASS + i) - max_logit) * LOG2_E)
        store_vector(workspace, _MASS + i, mass)
        total += mass
    return sum_lanes(total), max_logit + math.log(sum_lanes(total))


@compile_inline
def _project_scores(n_knots: int, workspace: Pointer, source: int, target: int) -> None:
    weights, basis = advance_pointer(workspace, source), advance_pointer(workspace, _BASIS)
    combine_rows(weights, basis, n_knots, N_BINS, advance_pointer(workspace, target))


@compile_inline
def _invert_hessian(
    variance: Pointer, constants: Pointer, total_mass: float, n_knots: int, workspace: Pointer
) -> None:
    """Fill the penalty, the basis's mean and the inverse Hessian, from the masses.

    A basis function is constant beyond the adjacent knots. So for j < k - 1, the product of
    function j minus its last value and function k minus its first is zero in every bin.
    """
    penalty, hessian = advance_pointer(workspace, _PENALTY), advance_pointer(workspace, _HESSIAN)
    mean, weighted = advance_pointer(workspace, _MEAN), advance_pointer(workspace, _WEIGHTED)
    fill_zeros(penalty, MAX_KNOTS * MAX_KNOTS)
    for k in range(n_knots - 2):
        band = advance_pointer(workspace, _BANDS + 3 * k)
        weight = 1 / (variance[k] * constants[_N_SAMPLES])
        for i in range(9):
            penalty[(k + i // 3) * MAX_KNOTS + k + i % 3] += weight * band[i // 3] * band[i % 3]
    for k in range(n_knots):
        penalty[k * MAX_KNOTS + k] += constants[_RIDGE] / constants[_N_SAMPLES]
        total = fill_vector(workspace, 0)
        for i in range(0, N_BINS, count_lanes(workspace)):
            probability = load_vector(workspace, _MASS + i) * (1 / total_mass)
            term = probability * load_vector(workspace, _BASIS + k * N_BINS + i)
            store_vector(weighted, i, term)
            total += term
        mean[k] = sum_lanes(total)
        for j in range(k + 1):
            basis = advance_pointer(workspace, _BASIS + j * N_BINS)
            if j < k - 1:
                entry = (basis[N_BINS - 1] - mean[j]) * (mean[k] - workspace[_BASIS + k * N_BINS])
            else:
                entry = compute_dot(weighted, basis, N_BINS) - mean[k] * mean[j]
            entry += penalty[k * MAX_KNOTS + j]
            hessian[k * MAX_KNOTS + j] = hessian[j * MAX_KNOTS + k] = entry
    invert_positive_definite(hessian, n_knots, MAX_KNOTS)


@compile_inline
def _update_scores(
    constants: Pointer, grid: Pointer, n_knots: int, n_trials: int, workspace: Pointer
) -> None:
    """Take the best of `n_trials` step sizes along the Newton direction, and update the logits."""
    scores, direction = advance_pointer(workspace, _SCORES), advance_pointer(workspace, _DIRECTION)
    penalty, hessian = advance_pointer(workspace, _PENALTY), advance_pointer(workspace, _HESSIAN)
    product, descent = advance_pointer(workspace, _FIRST), advance_pointer(workspace, _MEAN)
    combine_rows(scores, penalty, n_knots, MAX_KNOTS, product)
    add_scaled(descent, -1.0, product, MAX_KNOTS)
    combine_rows(descent, hessian, n_knots, MAX_KNOTS, direction)
    linear = compute_dot(product, direction, MAX_KNOTS)
    combine_rows(direction, penalty, n_knots, MAX_KNOTS, product)
    quadratic = compute_dot(product, direction, MAX_KNOTS) / 2
    _project_scores(n_knots, workspace, _DIRECTION, _CHANGE)
    best_loss = best_step = 0.0
    for trial in range(n_trials):
        step = constants[_STEP_SIZES + trial]
        loss = _compute_softmax(grid, step, workspace)[1] + step * (linear + step * quadratic)
        if trial == 0 or loss < best_loss:
            best_loss, best_step = loss, step
        elif loss > best_loss:  # the loss is convex, and the step sizes decrease
            break
    add_scaled(scores, best_step, direction, MAX_KNOTS)
    logits, change = advance_pointer(workspace, _LOGITS), advance_pointer(workspace, _CHANGE)
    add_scaled(logits, best_step, change, N_BINS)


@compile_inline
def _update_variance(
    variance: Pointer, constants: Pointer, n_knots: int, workspace: Pointer
) -> None:
    squares, dof = advance_pointer(workspace, _FIRST), advance_pointer(workspace, _SECOND)
    for k in range(n_knots - 2):
        band, change, spread = advance_pointer(workspace, _BANDS + 3 * k), 0.0, 0.0
        for i in range(3):
            change += band[i] * workspace[_SCORES + k + i]
            for j in range(3):
                spread += band[i] * band[j] * workspace[_HESSIAN + (k + i) * MAX_KNOTS + k + j]
        squares[k] = change * change
        dof[k] = max(1 - spread / (constants[_N_SAMPLES] * variance[k]), 1e-6)
    weights = advance_pointer(workspace, _WEIGHTED)
    weights[0] = 1
    for k in range(n_knots - 2):
        weights[k + 1] = weights[k] * constants[_NEIGHBOR_WEIGHT]
    for k in range(n_knots - 2):
        numerator = denominator = 0.0
        for j in range(n_knots - 2):
            numerator += weights[abs(k - j)] * squares[j]
            denominator += weights[abs(k - j)] * dof[j]
        ratio = numerator / denominator
        variance[k] = min(max(ratio, constants[_MIN_VARIANCE]), constants[_MAX_VARIANCE])


@compile_inline
def _tabulate_spline(
    grid: Pointer, n_knots: int, entropy: float, scale: float, workspace: Pointer, table: Pointer
) -> None:
    knots, scores = advance_pointer(workspace, _KNOTS), advance_pointer(workspace, _FIRST)
    for k in range(n_knots):
        scores[k] = workspace[_SCORES + k] / workspace[_SPACING + k]
    k, linear, quadratic = 0, scores[0], 0.0
    for i in range(N_BINS):
        center = grid[i]
        while k < n_knots and center > knots[k]:
            quadratic = 0.0
            if k < n_knots - 1:
                quadratic = (scores[k + 1] - scores[k]) / (knots[k + 1] - knots[k])
            linear = scores[k] - quadratic * knots[k]
            k += 1
        table[i] = workspace[_LOGITS + i] + entropy - center * (linear + quadratic * center / 2)
        table[N_BINS + i], table[2 * N_BINS + i] = linear / scale, quadratic / (scale * scale)


@compile_inline
def fit_splines(
    histograms: Pointer,
    results: Pointer,
    constants: Pointer,
    grid: Pointer,
    workspace: Pointer,
    n_rows: int,
    n_knots: int,
    n_steps: int,
    n_trials: int,
) -> None:
    """Refit smoothed `histograms`. `results` is as for `unpack_density`, and holds the old fields.

    `workspace` must be zero.
    """
    for row in range(n_rows):
        histogram = advance_pointer(histograms, row * N_BINS)
        fields = advance_pointer(results, row * (2 * n_knots + 1 + 3 * N_BINS))
        variance = advance_pointer(fields, 2 + n_knots)
        median = _select_knots(histogram, constants, grid, n_knots, workspace)
        _build_basis(histogram, grid, n_knots, workspace)
        deviation, central_mass, entropy = 0.0, fields[2 * n_knots], 0.0
        for i in range(N_BINS):
            deviation += abs(grid[i] - median) * histogram[i]
        width = constants[_POINT_MASS_WIDTH] * deviation
        for i in range(N_BINS):
            central_mass += histogram[i] if 2 * abs(grid[i] - median) < width else 0.0
        has_point_mass = central_mass > constants[_MIN_POINT_MASS]
        for k in range(n_knots):
            workspace[_SCORES + k] = fields[2 + k]
        for step in range(n_steps + 1):  # the last only evaluates the final scores
            if step == n_steps and has_point_mass:
                for k in range(n_knots):
                    laplace = math.tanh((workspace[_KNOTS + k] - median) / width) / deviation
                    workspace[_SCORES + k] = workspace[_SPACING + k] * laplace
            if step == 0 or has_point_mass:
                _project_scores(n_knots, workspace, _SCORES, _LOGITS)
            total_mass, entropy = _compute_softmax(grid, 0.0, workspace)
            if step < n_steps:
                _invert_hessian(variance, constants, total_mass, n_knots, workspace)
                _update_scores(constants, grid, n_knots, n_trials, workspace)
                _update_variance(variance, constants, n_knots, workspace)
        scale = fields[1]
        entropy += math.log(scale) - has_point_mass * constants[_POINT_MASS_LOG_LIKELIHOOD]
        table = advance_pointer(fields, 2 * n_knots + 1)
        _tabulate_spline(grid, n_knots, entropy, scale, workspace, table)
        fields[0], fields[1] = fields[0] + scale * median, scale * deviation
        fields[2 * n_knots] = has_point_mass
        for k in range(n_knots):
            fields[2 + k] = workspace[_SCORES + k]
