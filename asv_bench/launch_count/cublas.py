"""A model of the cuBLAS call that the library makes directly. The addresses are on the host."""

import ctypes

import numpy as np

from .arrays import COUNTS

_DTYPES = {0: np.dtype(np.float32), 2: np.dtype(np.float16)}


def _view_column_major(address, data_type, stride, n_rows, n_columns):
    assert stride >= n_rows, f"The leading dimension {stride} is less than {n_rows} rows."
    buffer = (ctypes.c_char * (stride * n_columns * _DTYPES[data_type].itemsize)).from_address
    return np.ndarray((n_columns, stride), _DTYPES[data_type], buffer(address)).T[:n_rows]


def run_gemm_ex(handle, transpose_a, transpose_b, m, n, k, alpha, *arguments):
    """`C = alpha op(A) op(B)`. Each matrix is an address, a data type and a leading dimension."""
    COUNTS.record_operation("gemmEx")
    a = _view_column_major(*arguments[:3], *((k, m) if transpose_a else (m, k))).astype(np.float32)
    b = _view_column_major(*arguments[3:6], *((n, k) if transpose_b else (k, n))).astype(np.float32)
    alpha, beta = (ctypes.c_float.from_address(address).value for address in (alpha, arguments[6]))
    assert beta == 0, f"beta={beta} is not modeled."
    product = (a.T if transpose_a else a) @ (b.T if transpose_b else b)
    _view_column_major(*arguments[7:10], m, n)[...] = alpha * product
