"""The loops of FastICA, for problems so small that NumPy's overhead exceeds a pass.

Matrices are n × n in float64. `solvers/fixed_point/cpu.py` describes the buffers.
"""

import math

from .layout import BLOCK_ROWS, EXTRA_SUMS
from .passes import sum_moments
from .simd import (
    Float64Pointer,
    Int32Pointer,
    Pointer,
    advance_pointer,
    compile_inline,
    compile_reassociated,
    count_lanes,
    fill_vector,
    load_vector,
    store_vector,
)
from .vectors import compute_dot, fill_zeros

_MAX_POLAR_STEPS = 50  # each multiplies a small singular value by 1.5, so 1e-7 converges
_POLAR_TOL = 1e-16  # of the squared residual, which the last step squares again


@compile_reassociated
def _sum_products(a: Float64Pointer, b: Float64Pointer, length: int) -> float:
    total = 0.0
    for i in range(length):
        total += a[i] * b[i]
    return total


@compile_inline
def _compute_target(
    sums: Float64Pointer,
    rows: Float64Pointer,
    covariance: Float64Pointer,
    n_rows: int,
    n: int,
    n_samples: int,
    target: Float64Pointer,
    nongaussianity: Float64Pointer,
) -> None:
    """The update of `rows`, from the `sums` of `sum_moments`."""
    n_sums = n + EXTRA_SUMS
    for i in range(n_rows):
        row_sums = advance_pointer(sums, i // BLOCK_ROWS * BLOCK_ROWS * n_sums + i % BLOCK_ROWS)
        row, result = advance_pointer(rows, i * n), advance_pointer(target, i * n)
        slope = row_sums[(n_sums - 3) * BLOCK_ROWS] / n_samples - 1e-12
        for j in range(n):
            direction = _sum_products(row, advance_pointer(covariance, j * n), n)
            result[j] = row_sums[j * BLOCK_ROWS] / n_samples - slope * direction
        nongaussianity[i] = value = _sum_products(result, row, n)
        for j in range(n):
            result[j] *= (value > 0) - (value < 0)


@compile_inline
def _multiply_matrices(
    a: Float64Pointer, b: Float64Pointer, size: int, product: Float64Pointer
) -> None:
    """`product = a @ b`, for a `size` that is a multiple of a vector's length, and so of four."""
    for i in range(0, size * size, 4 * size):
        for j in range(0, size, count_lanes(b)):
            first = second = third = fourth = fill_vector(b, 0)
            for k in range(size):
                row = load_vector(b, k * size + j)
                first += a[i + k] * row
                second += a[i + size + k] * row
                third += a[i + 2 * size + k] * row
                fourth += a[i + 3 * size + k] * row
            store_vector(product, i + j, first)
            store_vector(product, i + size + j, second)
            store_vector(product, i + 2 * size + j, third)
            store_vector(product, i + 3 * size + j, fourth)


@compile_inline
def _bound_eigenvalues(matrix: Float64Pointer, n: int, stride: int) -> float:
    """Gershgorin's upper bound."""
    bound = 0.0
    for i in range(n):
        total = 0.0
        for j in range(n):
            total += abs(matrix[i * stride + j])
        bound = max(bound, total)
    return bound


@compile_inline
def _orthogonalize_inplace(matrix: Float64Pointer, n: int, scratch: Float64Pointer) -> bool:
    """The polar factor by Newton-Schulz, unless `matrix` is nearly singular or not finite."""
    size = (n + count_lanes(matrix) - 1) // count_lanes(matrix) * count_lanes(matrix)
    current, other = scratch, advance_pointer(scratch, size * size)
    gram = advance_pointer(other, size * size)
    fill_zeros(scratch, 2 * size * size)
    for i in range(n):
        for j in range(n):
            current[i * size + j] = matrix[i * n + j]
    for step in range(_MAX_POLAR_STEPS):
        for i in range(n):
            for j in range(n):
                other[j * size + i] = current[i * size + j]
        _multiply_matrices(current, other, size, gram)
        # The iteration needs singular values of at most 1.
        scale = 1.0 if step else 1 / _bound_eigenvalues(gram, n, size)
        for i in range(0, size * size, count_lanes(gram)):
            store_vector(gram, i, -scale * load_vector(gram, i))
        for i in range(n):
            gram[i * size + i] += 1
        residual, gain = compute_dot(gram, gram, size * size), math.sqrt(scale)
        _multiply_matrices(gram, current, size, other)
        for i in range(0, size * size, count_lanes(gram)):
            store_vector(current, i, gain * (load_vector(current, i) + 0.5 * load_vector(other, i)))
        if residual < _POLAR_TOL:
            for i in range(n):
                for j in range(n):
                    matrix[i * n + j] = current[i * size + j]
            return True
    return False


@compile_inline
def _apply_momentum(
    rows: Float64Pointer,
    state: Float64Pointer,
    n_rows: int,
    n: int,
    n_iter: float,
    constants: Float64Pointer,
) -> float:
    """`update.apply_momentum` on the four matrices of `state`. It returns the error."""
    min_iter, momentum, overrelaxation = constants[3], constants[4], constants[5]
    max_error, slow_rate, oscillating_rate = constants[6], constants[7], constants[8]
    size, error = n_rows * n, 0.0
    update = advance_pointer(state, size)  # which holds the lookahead before and after
    last_update, last_step = advance_pointer(state, 2 * size), advance_pointer(state, 3 * size)
    for i in range(size):
        update[i] = rows[i] - update[i]
    for i in range(n_rows):
        row = advance_pointer(update, i * n)
        error = max(error, 0.5 * _sum_products(row, row, n))
    step_norm2 = _sum_products(last_step, last_step, size)
    change = _sum_products(update, last_step, size) - _sum_products(last_update, last_step, size)
    last_norm2 = _sum_products(last_update, last_update, size)
    is_aligned = _sum_products(update, last_update, size) > slow_rate * last_norm2
    step_gain = update_gain = 0.0
    if n_iter > min_iter:
        if is_aligned and step_norm2 + change > slow_rate * step_norm2 and error < max_error:
            step_gain, update_gain = momentum, overrelaxation
        elif step_norm2 + change < oscillating_rate * step_norm2:
            update_gain = -0.5
    for i in range(size):
        correction = step_gain * last_step[i] + update_gain * update[i]
        last_update[i], last_step[i] = update[i], update[i] + correction
        state[i], update[i] = rows[i], rows[i] + correction
    return error


@compile_inline
def _update_rows(
    lookahead: Float64Pointer,
    covariance: Float64Pointer,
    n_rows: int,
    n: int,
    n_samples: int,
    channel_stride: int,
    kind: int,
    alpha: float,
    buffers: tuple[Pointer, Pointer, Int32Pointer, Pointer],
    target: Float64Pointer,
) -> None:
    """`update.compute_update`. `target` receives the rows, their non-Gaussianity, and the sums."""
    samples, workspace, bins, rows = buffers
    nongaussianity, parameters = advance_pointer(target, n_rows * n), advance_pointer(rows, n * n)
    sums, parameters[0] = advance_pointer(nongaussianity, n_rows), alpha
    for i in range(n_rows * n):
        rows[i] = lookahead[i]
    fill_zeros(sums, (n_rows + BLOCK_ROWS) * (n + EXTRA_SUMS))
    operands = samples, workspace, bins, sums, rows, parameters, parameters
    sum_moments(*operands, 0, channel_stride, 1, n, n_samples, n_rows, kind, 0)
    _compute_target(sums, lookahead, covariance, n_rows, n, n_samples, target, nongaussianity)


@compile_inline
def iterate_symmetric(
    samples: Pointer,
    states: Float64Pointer,
    constants: Float64Pointer,
    scratch: Float64Pointer,
    rows: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    batch_stride: int,
    channel_stride: int,
    n_batch: int,
    n: int,
    kind: int,
    max_steps: int,
) -> None:
    """Repeat `symmetric.step` on each of `states`. A step that fails leaves its state unchanged."""
    size, tol, max_iter, alpha = n * n, constants[0], constants[1], constants[2]
    for element in range(n_batch):
        state = advance_pointer(states, element * (5 * size + n + 3))
        lookahead, covariance = advance_pointer(state, size), advance_pointer(state, 4 * size)
        scalars = advance_pointer(state, 5 * size + n)  # n_iter, the error, and the sample count
        buffers = advance_pointer(samples, element * batch_stride), workspace, bins, rows
        sizes = n, n, int(scalars[2]), channel_stride
        for _ in range(max_steps):
            if not (scalars[1] >= tol and scalars[0] < max_iter):
                break
            _update_rows(lookahead, covariance, *sizes, kind, alpha, buffers, scratch)
            if not _orthogonalize_inplace(scratch, n, advance_pointer(scratch, size + n)):
                break
            scalars[0] += 1
            scalars[1] = _apply_momentum(scratch, state, n, n, scalars[0], constants)
            for i in range(n):
                state[5 * size + i] = scratch[size + i]


@compile_inline
def _orthonormalize_row(row: Float64Pointer, basis: Float64Pointer, n_rows: int, n: int) -> bool:
    """Project `basis` out of `row`, twice as in `deflation.step`. Return whether it has a norm."""
    for i in range(2 * n_rows):
        other = advance_pointer(basis, i % n_rows * n)
        overlap = _sum_products(row, other, n)
        for j in range(n):
            row[j] -= overlap * other[j]
    norm = math.sqrt(_sum_products(row, row, n))
    for j in range(n):
        row[j] /= norm
    return 0 < norm < math.inf


@compile_inline
def iterate_deflation(
    samples: Pointer,
    states: Float64Pointer,
    constants: Float64Pointer,
    scratch: Float64Pointer,
    rows: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    batch_stride: int,
    channel_stride: int,
    n_batch: int,
    n: int,
    kind: int,
    max_steps: int,
) -> None:
    """`deflation.step` for single rows, to the end. A state that does not reach it is unchanged."""
    size, tol, max_iter, alpha = n * n, constants[0], constants[1], constants[2]
    solution, row_state = scratch, advance_pointer(scratch, size + n)  # with its non-Gaussianity
    lookahead, target = advance_pointer(row_state, n), advance_pointer(row_state, 4 * n)
    for element in range(n_batch):
        state = advance_pointer(states, element * (5 * size + n + 3))
        covariance, scalars = advance_pointer(state, 4 * size), advance_pointer(state, 5 * size + n)
        buffers = advance_pointer(samples, element * batch_stride), workspace, bins, rows
        sizes = 1, n, int(scalars[2]), channel_stride
        is_active = scalars[1] >= tol and scalars[0] < max_iter
        row, row_iter, n_iter, max_error = 0, scalars[0], scalars[0], 0.0
        for _ in range(max_steps * n if is_active else 0):
            if row_iter == scalars[0]:
                fill_zeros(row_state, 4 * n)
                for j in range(n):
                    lookahead[j] = state[row * n + j]
            _update_rows(lookahead, covariance, *sizes, kind, alpha, buffers, target)
            if not _orthonormalize_row(target, solution, row, n):
                break
            row_iter += 1
            error = _apply_momentum(target, row_state, 1, n, row_iter, constants)
            if error >= tol and row_iter < max_iter:
                continue
            for j in range(n):
                solution[row * n + j] = target[j]
            solution[size + row], n_iter = target[n], max(n_iter, row_iter)
            row, row_iter, max_error = row + 1, scalars[0], max(max_error, error)
            if row == n:
                for i in range(size + n):
                    state[i if i < size else 4 * size + i] = solution[i]
                scalars[0], scalars[1] = n_iter, max_error
                break
