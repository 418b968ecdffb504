"""Array operations of the inner loops, each in the form that is fastest in its library."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.lib.introspect import opt_func_info

from .arrays import Array, get_device, get_namespace, is_cupy

_AVX2_TARGETS = ("AVX2", "X86_V3")  # the name depends on the NumPy version
_MIN_LARGE_SIZE = 8192  # values; for fewer, extra NumPy calls cost more than they save
_MIN_GEMM_ROWS = 8
_LONG_ROW_LENGTH = 256
_FOLD_FACTOR = 64
_MIN_FOLDED_SIZE = 2**14
_MAX_TRANSPOSED_COLUMNS = 7


def apply_inplace(function: Callable[..., Array], x: Array) -> Array:
    """Apply an elementwise function, reusing the memory of `x` where the library allows it."""
    return function(x, x) if isinstance(x, np.ndarray) or is_cupy(x) else function(x)


def row_dot(a: Array, b: Array) -> Array:
    """Dot products along the last axis."""
    if isinstance(a, np.ndarray):
        return np.vecdot(a, b)
    # CuPy and JAX compute vecdot as a batch of 1 × 1 matrix products, which is much slower.
    return get_namespace(a).sum(a * b, axis=-1)


def column_dot(a: Array, b: Array) -> Array:
    """Dot products along the second-to-last axis."""
    if isinstance(a, np.ndarray):
        return np.einsum("...ij,...ij->...j", a, b)
    return get_namespace(a).sum(a * b, axis=-2)


def normalize_rows(matrices: Array) -> Array:
    return matrices / get_namespace(matrices).sqrt(row_dot(matrices, matrices))[..., None]


def can_fold(X: Array) -> bool:
    """Whether `fold_rows` gives views of `X`, and `X` is large enough to gain from them."""
    return isinstance(X, np.ndarray) and X.flags.c_contiguous and X.size >= _MIN_FOLDED_SIZE


def fold_rows(X: np.ndarray, factor: int) -> tuple[np.ndarray, np.ndarray]:
    """Split `(n, m)` into `(n // factor, factor * m)` and the rest: NumPy is slow on short rows."""
    n_folded = len(X) - len(X) % factor
    return X[:n_folded].reshape(-1, factor * X.shape[1]), X[n_folded:]


def sum_columns(X: Array) -> Array:
    """`ones @ X`: along axis 0, NumPy's `sum` is slow and CuPy's has one block per 32 columns."""
    if isinstance(X, np.ndarray) and X.shape[-2] <= _MIN_LARGE_SIZE:
        return _multiply_matrices(_get_ones(X.dtype)[: X.shape[-2]], X)
    return _multiply_matrices(
        get_namespace(X).ones(X.shape[-2], dtype=X.dtype, device=get_device(X)), X
    )


def _multiply_matrices(a: Array, b: Array) -> Array:
    """`a @ b`. Unlike `dot`, NumPy's operator holds the GIL for a result of up to 500 values."""
    is_plain = isinstance(a, np.ndarray) and isinstance(b, np.ndarray) and a.ndim <= b.ndim == 2
    return np.dot(a, b) if is_plain and a.flags.forc and b.flags.forc else a @ b


@cache
def _get_ones(dtype: np.dtype) -> np.ndarray:
    return np.ones(_MIN_LARGE_SIZE, dtype)


def sum_rows(X: Array) -> Array:
    """The sum of each row, in either memory order."""
    is_strided = (isinstance(X, np.ndarray) or is_cupy(X)) and not X.flags.c_contiguous
    return sum_columns(X.mT) if is_strided else get_namespace(X).sum(X, axis=-1)


def center_transposed(X: Array, center: Array) -> Array:
    """`(X - center).T`, in the dtype of `center`. A few columns sum faster as contiguous rows."""
    if isinstance(X, np.ndarray) and (X.ndim > 2 or X.shape[1] <= _MAX_TRANSPOSED_COLUMNS):
        return np.subtract(X.mT, center[..., None], dtype=center.dtype, order="C")
    return add_row(X, -center).mT


def add_row(X: Array, row: Array, overwrite: bool = False) -> Array:
    """`X + row` for shapes `(n, m)` and `(m,)`, in the dtype of `row`."""
    if not isinstance(X, np.ndarray):
        return get_namespace(X).asarray(X, dtype=row.dtype) + row
    if X.size < _MIN_LARGE_SIZE or len(row) > _LONG_ROW_LENGTH or not X.flags.c_contiguous:
        return np.add(X, row, X if overwrite else None, dtype=row.dtype)
    result = X if overwrite else np.empty(X.shape, row.dtype)
    addends = row[None].repeat(_FOLD_FACTOR, axis=0).ravel(), row
    parts, outs = fold_rows(X, _FOLD_FACTOR), fold_rows(result, _FOLD_FACTOR)
    for part, addend, out in zip(parts, addends, outs, strict=True):
        np.add(part, addend, out, dtype=row.dtype)
    return result


def prefers_vecdot(a: Array, b: Array) -> bool:
    """Whether `a @ b.mT` has too few rows to fill BLAS's GEMM kernels, and the rows are long."""
    return (
        isinstance(a, np.ndarray)
        and max(a.shape[-2], b.shape[-2]) < _MIN_GEMM_ROWS
        and a.shape[-1] >= _LONG_ROW_LENGTH
        and a.strides[-1] == b.strides[-1] == a.itemsize
    )


def matmul_transposed(a: Array, b: Array) -> Array:
    """`a @ b.mT`. For a few long rows, a dot product for each pair is twice as fast."""
    if prefers_vecdot(a, b):
        return np.vecdot(a[..., None, :], b[..., None, :, :])
    return _multiply_matrices(a, b.mT)


def tanh(x: Array) -> Array:
    """tanh, with an absolute error of a few eps. It may overwrite `x`."""
    if not (isinstance(x, np.ndarray) and x.size >= _MIN_LARGE_SIZE and _is_tanh_slow()):
        return apply_inplace(get_namespace(x).tanh, x)
    with np.errstate(over="ignore", under="ignore"):  # an exp of 0 or inf gives the correct limit
        x *= -2
        np.exp(x, x)
        x += 1
        np.divide(2, x, x)
        x -= 1
    return x


@cache
def _is_tanh_slow() -> bool:
    """With AVX2 alone, NumPy's tanh takes twice as long as its exp; with AVX-512, far less."""
    loops = opt_func_info("^tanh$", "float32").get("tanh", {})
    return any(loop["current"] in _AVX2_TARGETS for loop in loops.values())
