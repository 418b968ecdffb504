"""Small dense linear algebra on float64 rows, which are zero-padded to whole SIMD vectors."""

from .simd import (
    Pointer,
    advance_pointer,
    compile_inline,
    count_lanes,
    fill_vector,
    load_vector,
    store_vector,
    sum_lanes,
)


@compile_inline
def compute_dot(a: Pointer, b: Pointer, length: int) -> float:
    """`length` is a multiple of four vectors, whose sums are independent to hide their latency."""
    step = count_lanes(a)
    first = second = third = fourth = fill_vector(a, 0)
    for i in range(0, length, 4 * step):
        first += load_vector(a, i) * load_vector(b, i)
        second += load_vector(a, i + step) * load_vector(b, i + step)
        third += load_vector(a, i + 2 * step) * load_vector(b, i + 2 * step)
        fourth += load_vector(a, i + 3 * step) * load_vector(b, i + 3 * step)
    total: float = sum_lanes((first + second) + (third + fourth))
    return total


@compile_inline
def add_scaled(target: Pointer, scale: float, source: Pointer, length: int) -> None:
    for i in range(0, length, count_lanes(target)):
        store_vector(target, i, load_vector(target, i) + scale * load_vector(source, i))


@compile_inline
def fill_zeros(target: Pointer, length: int) -> None:
    for i in range(length):
        target[i] = 0


@compile_inline
def combine_rows(
    weights: Pointer, matrix: Pointer, n_rows: int, length: int, result: Pointer
) -> None:
    """`result = weights @ matrix`, for a matrix of shape `(n_rows, length)`."""
    fill_zeros(result, length)
    for row in range(n_rows):
        add_scaled(result, weights[row], advance_pointer(matrix, row * length), length)


@compile_inline
def invert_positive_definite(matrix: Pointer, size: int, stride: int) -> None:
    """Gauss-Jordan elimination in place. A positive definite matrix needs no pivoting."""
    for pivot in range(size):
        pivot_row = advance_pointer(matrix, pivot * stride)
        inverse, pivot_row[pivot] = 1 / pivot_row[pivot], 1
        for i in range(0, stride, count_lanes(matrix)):
            store_vector(pivot_row, i, inverse * load_vector(pivot_row, i))
        for row in range(size):
            if row != pivot:
                target = advance_pointer(matrix, row * stride)
                factor = target[pivot]
                add_scaled(target, -factor, pivot_row, stride)
                target[pivot] = -factor * inverse
