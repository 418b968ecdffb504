"""Metrics of the global matrix `unmixing @ mixing`: Amari index, rank and determinant."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from numpy.typing import ArrayLike

from ..backends.arrays import (
    Array,
    get_namespace,
    get_widest_float,
    is_floating,
    may_have_true,
    to_common_namespace,
)
from ..backends.elementwise import row_dot
from ..backends.settings import configure_backend, jit_if_jax
from ..backends.tensors import accept_tensors

T = TypeVar("T")


@accept_tensors
def amari_index(unmixing: Array | ArrayLike, mixing: Array | ArrayLike) -> Array:
    """Distance of `unmixing @ mixing` from a scaled permutation, from 0 (perfect) to 1 (worst).

    Parameters
    ----------
    unmixing : array of shape (..., n_sources, n_channels)
        Such as `components_`, or `restarts_.components`. Either matrix may be complex.
    mixing : array of shape (..., n_channels, n_sources)
        The true matrix, for `X = S @ mixing.T`.

    Examples
    --------
    >>> from ica_engine.metrics import amari_index
    >>> float(amari_index([[0, 2], [-1, 0]], [[1, 0], [0, 1]]))
    0.0
    >>> float(amari_index([[1, 1], [1, -1]], [[1, 0], [0, 1]]))
    1.0
    """
    return _evaluate_global_matrix(_compute_amari_index, unmixing, mixing)


class GlobalMatrix(NamedTuple):
    """The result of `global_matrix_test`."""

    matrix: Array
    """`unmixing @ mixing`, with rows of unit norm."""
    rank: Array
    """The number of distinct sources in the outputs."""
    determinant: Array
    """Absolute value: 1 if the rows are orthogonal, and 0 if they are linearly dependent."""
    amari_index: Array
    """0 only for a permutation, whereas any rotation has full rank and a determinant of 1."""


@accept_tensors
def global_matrix_test(
    unmixing: Array | ArrayLike, mixing: Array | ArrayLike, rtol: float = 1e-3
) -> GlobalMatrix:
    """The rank and determinant of the global matrix, which is ideally a permutation.

    Parameters
    ----------
    unmixing : array of shape (..., n_sources, n_channels)
        Either matrix may be complex.
    mixing : array of shape (..., n_channels, n_sources)
        The true matrix, or `mixing_` of a fit to another band, segment or initialization.
    rtol : float
        Singular values below this fraction of the largest do not count toward the rank.

    Examples
    --------
    >>> from ica_engine.metrics import global_matrix_test
    >>> result = global_matrix_test([[0, 2], [-1, 0]], [[1, 0], [0, 1]])
    >>> int(result.rank), float(result.determinant)
    (2, 1.0)
    >>> int(global_matrix_test([[1, 0], [3, 0]], [[1, 0], [0, 1]]).rank)  # one source, twice
    1
    """
    return _evaluate_global_matrix(lambda matrix: _analyze_matrix(matrix, rtol), unmixing, mixing)


@jit_if_jax()
def _analyze_matrix(matrix: Array, rtol: float) -> GlobalMatrix:
    xp = get_namespace(matrix)
    peaks = xp.max(xp.abs(matrix), axis=-1, keepdims=True)
    matrix = matrix / xp.where(peaks > 0, peaks, 1.0)  # the squares may overflow or underflow
    gains = xp.abs(matrix)
    matrix /= xp.sqrt(xp.maximum(row_dot(gains, gains), 1.0))[..., None]
    singular = xp.linalg.svdvals(matrix)
    rank = xp.count_nonzero(singular > rtol * singular[..., :1], axis=-1)
    return GlobalMatrix(matrix, rank, xp.prod(singular, axis=-1), _compute_amari_index(matrix))


def _evaluate_global_matrix(metric: Callable[[Array], T], unmixing: Any, mixing: Any) -> T:
    """Compute `metric(unmixing @ mixing)` in the widest real or complex dtype."""
    unmixing, mixing = matrices = to_common_namespace(unmixing, mixing)
    if min(unmixing.ndim, mixing.ndim) < 2 or unmixing.shape[-2:] != mixing.shape[-2:][::-1]:
        raise ValueError(
            "unmixing must be (n_sources, n_channels) and mixing (n_channels, n_sources), "
            f"not {unmixing.shape} and {mixing.shape}."
        )
    xp, dtype = get_namespace(unmixing), get_widest_float(unmixing)
    if any(not is_floating(x) and xp.isdtype(x.dtype, "complex floating") for x in matrices):
        dtype = xp.complex128 if dtype == xp.float64 else xp.complex64
    with configure_backend(unmixing, 0):
        return metric(xp.asarray(unmixing, dtype=dtype) @ xp.asarray(mixing, dtype=dtype))


@jit_if_jax()
def _compute_amari_index(matrix: Array) -> Array:
    """The Amari index of `(..., n_sources, n_sources)` global matrices."""
    xp, n_sources = get_namespace(matrix), matrix.shape[-1]
    gains = xp.abs(matrix)
    rows_and_columns = xp.concat([gains, gains.mT], axis=-2)
    total, peak = xp.sum(rows_and_columns, axis=-1), xp.max(rows_and_columns, axis=-1)
    if may_have_true(is_zero := peak == 0):
        # A zero column (missing source) or zero row (empty output) counts as fully mixed.
        total, peak = xp.where(is_zero, float(n_sources), total), xp.where(is_zero, 1.0, peak)
    return xp.sum(total / peak - 1, axis=-1) / (2 * n_sources * max(n_sources - 1, 1))
