"""The real representation of complex arrays, on which the real solvers and reductions work.

The matrix A + iB is [[A, -B], [B, A]]. Samples are (2n + 1, n_samples): the real parts of n white
signals, their imaginary parts, and a row of ones, with which one product also adds an offset.
"""

import numpy as np

from ...backends.arrays import Array, get_namespace


def build_block_matrix(real: Array, imaginary: Array, sign: int = -1) -> Array:
    """[[real, sign * imaginary], [imaginary, real]], for parts of shape (..., n_rows, n)."""
    xp = get_namespace(real)
    upper = xp.concat((real, sign * imaginary), axis=-1)
    return xp.concat((upper, xp.concat((imaginary, real), axis=-1)), axis=-2)


def project_to_complex(matrix: Array) -> Array:
    """The nearest real representation of a complex matrix to `matrix`, (..., 2n, 2n)."""
    n = matrix.shape[-1] // 2
    real = matrix[..., :n, :n] + matrix[..., n:, n:]
    return build_block_matrix(real / 2, (matrix[..., n:, :n] - matrix[..., :n, n:]) / 2)


def merge_parts(parts: np.ndarray) -> np.ndarray:
    """The complex64 array (n, ...) whose real and then imaginary parts are `parts`, (2n, ...)."""
    merged = np.empty((len(parts) // 2, *parts.shape[1:]), np.complex64)
    merged.real, merged.imag = parts[: len(merged)], parts[len(merged) :]
    return merged


def split_outputs(rows: Array) -> Array:
    """Regroup (n_restarts, 2n, m) as (n_restarts, n, 2, m): each output's two parts."""
    xp, (n_restarts, _, n_columns) = get_namespace(rows), rows.shape
    return xp.permute_dims(xp.reshape(rows, (n_restarts, 2, -1, n_columns)), (0, 2, 1, 3))


def merge_outputs(parts: Array) -> Array:
    """The inverse of `split_outputs`."""
    xp, shape = get_namespace(parts), (parts.shape[0], -1, parts.shape[-1])
    return xp.reshape(xp.permute_dims(parts, (0, 2, 1, 3)), shape)
