"""Conversion of complex input and output."""

from typing import Any

from ..backends.arrays import Array, asarray_like, get_namespace, is_cupy, to_host
from .arrays import as_matrix, get_complex_dtype, get_result_dtype, is_complex


def as_complex_matrix(X: Any, min_samples: int) -> Array:
    """`as_matrix` for complex values. Real ones get an imaginary part of zero."""
    X = as_matrix(X, min_samples, allow_complex=True)
    if is_complex(X):
        return X
    return get_namespace(X).astype(X, get_complex_dtype(X, get_result_dtype(X)))


def split_parts(X: Array) -> Array:
    """The real columns of `X`, followed by the imaginary ones."""
    xp = get_namespace(X)
    return xp.concat((xp.real(X), xp.imag(X)), axis=1)


def write_complex(result: Array, out: Any) -> Any:
    """Copy `result` to `out`, after checking its shape and dtype."""
    if not hasattr(out, "dtype") or tuple(out.shape) != result.shape or out.dtype.kind != "c":
        raise ValueError(f"out must be a complex array with shape {result.shape}.")
    out[...] = asarray_like(result, out) if is_cupy(out) else to_host(result)
    return out
