"""Non-Gaussianity and independence metrics, which need no reference sources."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from ..backends.arrays import (
    Array,
    asarray_like,
    get_namespace,
    is_array,
    may_have_true,
    to_common_namespace,
)
from ..backends.elementwise import add_row
from ..backends.loop import vmap
from ..backends.settings import configure_backend, jit_if_jax
from ..backends.sorting import sort_rows
from ..backends.tensors import accept_tensors
from ..chunking.tiles import map_tiles
from ..reductions.masked import compute_column_moments

_GAUSSIAN_ENTROPY = math.log(2 * math.pi * math.e) / 2
_OVERLAP = 4  # overlapping spacings are insensitive to the position of a peak in the density
_TIE_TOL = 1e-12  # in standard deviations: rounding error between equal samples after a matmul


@accept_tensors
def kurtosis(sources: Array | ArrayLike) -> Array:
    """The excess kurtosis of each column: 0 if it is Gaussian, and NaN if it is constant.

    Parameters
    ----------
    sources : array of shape (..., n_samples, n_components) or (n_samples,)

    Examples
    --------
    >>> from ica_engine.metrics import kurtosis
    >>> kurtosis([[1, 0], [-1, 0], [1, 0], [-1, 4]]).round(2)
    array([-2.  , -0.67])
    """
    return _apply_to_columns(_compute_kurtosis, sources)


@accept_tensors
def negentropy(sources: Array | ArrayLike) -> Array:
    """The entropy of a Gaussian of equal variance minus that of each column, in nats.

    It detects any departure from Gaussianity and, unlike kurtosis, is not dominated by a single
    outlier. It is an estimate, so it may be slightly negative. A constant column gives NaN.

    Parameters
    ----------
    sources : array of shape (..., n_samples, n_components) or (n_samples,)

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import negentropy
    >>> rng = np.random.default_rng(0)
    >>> negentropy(np.c_[rng.uniform(size=10**5), rng.exponential(size=10**5)]).round(2)
    array([0.18, 0.42])
    """
    return _apply_to_columns(lambda X: _estimate_negentropy(sort_rows(_to_z_scores(X)[0])), sources)


@accept_tensors
def mutual_information_reduction(X: Array | ArrayLike, unmixing: Array | ArrayLike) -> Array:
    """The mutual information of the channels minus that of the components, in bits per sample.

    This is the measure of Delorme et al. (2012), and higher is better. It does not depend on the
    units of channels or components. With fewer components than channels, the discarded
    directions count as decorrelated Gaussian components. Redundant channels share infinite
    information, which is not counted: compare such results only on the same `X`.

    Parameters
    ----------
    X : array of shape (n_samples, n_channels)
    unmixing : array of shape (..., n_components, n_channels)
        Such as `components_`, or `restarts_.components`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import mutual_information_reduction
    >>> mixing = np.array([[1, 1], [1, -1]])
    >>> X = np.random.default_rng(0).uniform(size=(10**5, 2)) @ mixing.T
    >>> round(float(mutual_information_reduction(X, np.linalg.inv(mixing))), 2)
    0.44
    """
    data, matrices = to_common_namespace(X, unmixing)
    has_valid_ndim = data.ndim == 2 and matrices.ndim >= 2
    if not (has_valid_ndim and matrices.shape[-2] <= matrices.shape[-1] == data.shape[1]):
        raise ValueError(
            "X must be (n_samples, n_channels) and unmixing (n_components, n_channels), with no "
            f"more components than channels, not {data.shape} and {matrices.shape}."
        )
    _check_signals(data)
    if get_namespace(matrices).isdtype(matrices.dtype, "complex floating"):
        raise ValueError(f"unmixing must be real, not {matrices.dtype}.")
    with configure_backend(data, data.shape[1]):
        channels, is_varying, outputs, decorrelation = _unmix_standardized(data, matrices)
        before, after = (_estimate_negentropy(sort_rows(rows)) for rows in (channels, outputs))
        xp = get_namespace(data)
        gain = xp.sum(after, axis=-1) - xp.sum(xp.where(is_varying, before, 0.0))
        return (decorrelation + gain) / math.log(2)


def _check_signals(X: Array) -> None:
    is_complex = get_namespace(X).isdtype(X.dtype, "complex floating")
    if is_complex or X.ndim == 0 or X.shape[max(X.ndim - 2, 0)] < 2:
        raise ValueError(
            f"Signals must be real, with at least 2 samples, not {X.dtype} of shape {X.shape}."
        )


def _apply_to_columns(metric: Callable[[Array], Array], sources: Array | ArrayLike) -> Array:
    X: Array = sources if is_array(sources) else np.asarray(sources)
    _check_signals(X)
    with configure_backend(X, 1):
        return metric(X) if X.ndim > 1 else metric(X[:, None])[0]


@jit_if_jax()
def _compute_kurtosis(X: Array) -> Array:
    return vmap(_compute_kurtosis, X) if X.ndim > 2 else compute_column_moments(X)[2] - 3


@jit_if_jax()
def _unmix_standardized(X: Array, unmixing: Array) -> tuple[Array, ...]:
    """Standardized channel rows, their nonconstant mask, output rows, decorrelation in nats."""
    xp, (channels, std) = get_namespace(X), _to_z_scores(X)
    varying = std != 0
    channels = xp.where(varying[:, None], channels, 0.0) if may_have_true(~varying) else channels
    gains = xp.asarray(unmixing, dtype=std.dtype) * std
    outputs, output_std = _to_z_scores((gains @ channels).mT)
    if (rank := gains.shape[-2]) == gains.shape[-1]:
        decorrelation = xp.linalg.slogdet(gains / output_std[..., None]).logabsdet
    else:
        decorrelation = _compute_log_volume(outputs, rank) - _compute_log_volume(channels, rank)
    return channels, varying, outputs, decorrelation


@jit_if_jax()
def _to_z_scores(X: Array) -> tuple[Array, Array]:
    """Z-scores `(..., n_signals, n_samples)` of the columns, and their standard deviations."""
    if X.ndim > 2:
        return vmap(_to_z_scores, X)
    (mean, std, _), n_signals = compute_column_moments(X), X.shape[1]
    tiling = (X,), 0, 4 * n_signals, (n_signals, -1), mean.dtype
    rows = map_tiles(lambda tile: add_row(tile, -mean).mT / std[:, None], *tiling)
    return rows, std


def _compute_log_volume(rows: Array, min_rank: int) -> Array:
    """Half the log pseudo-determinant of the correlation matrix of standardized rows."""
    xp = get_namespace(rows)
    correlation = rows @ rows.mT / rows.shape[-1]
    eigenvalues = xp.linalg.eigvalsh(xp.where(xp.isfinite(correlation), correlation, 0.0))
    is_nonzero = eigenvalues > 4096 * xp.finfo(eigenvalues.dtype).eps * eigenvalues[..., -1:]
    is_nonzero |= asarray_like(np.arange(eigenvalues.shape[-1])[::-1] < min_rank, eigenvalues)
    return xp.sum(xp.where(is_nonzero, xp.log(xp.abs(eigenvalues)), 0.0), axis=-1) / 2


@jit_if_jax()
def _estimate_negentropy(rows: Array) -> Array:
    """The m-spacing estimate (Vasicek, 1976) for sorted, standardized `(..., n_samples)` rows.

    Each spacing is corrected by its exact bias under a uniform density. The quantiles are denser
    in the tails, where a heavy-tailed density changes fastest.
    """
    xp, n_samples = get_namespace(rows), rows.shape[-1]
    angles = np.linspace(0, math.pi / 2, _OVERLAP * math.isqrt(n_samples))
    ranks = np.unique(np.rint((n_samples - 1) * np.sin(angles) ** 2).astype(int))
    ranks = np.pad(ranks, _OVERLAP - 1, mode="edge")
    counts = ranks[_OVERLAP:] - ranks[:-_OVERLAP]
    weights = counts / counts.sum()
    bias = float(weights @ digamma(counts) - digamma(n_samples + 1))
    indices = asarray_like(ranks, rows)
    quantiles = _take_quantiles(xp.reshape(rows, (-1, n_samples)), indices)
    spacings = quantiles[:, _OVERLAP:] - quantiles[:, :-_OVERLAP]
    entropy = xp.log(spacings) @ asarray_like(weights, rows, rows.dtype) - bias
    return _GAUSSIAN_ENTROPY - xp.reshape(entropy, rows.shape[:-1])


def _take_quantiles(rows: Array, ranks: Array) -> Array:
    """Order statistics of sorted 2-D rows, with ties spread uniformly over their quantization cell.

    A gap above one standard deviation is attributed to the signal, not to quantization.
    """
    xp, n_samples = get_namespace(rows), rows.shape[1]
    values = xp.take(rows, ranks, axis=1)
    start = vmap(xp.searchsorted, rows, values - _TIE_TOL)
    stop = vmap(partial(xp.searchsorted, side="right"), rows, values + _TIE_TOL)
    below = values - xp.take_along_axis(rows, xp.clip(start - 1, 0, n_samples - 1), axis=1)
    above = xp.take_along_axis(rows, xp.clip(stop, 0, n_samples - 1), axis=1) - values
    below, above = xp.where(start == 0, above, below), xp.where(stop == n_samples, below, above)
    below, above = xp.clip(below, max=1.0) / 2, xp.clip(above, max=1.0) / 2
    fraction = (xp.astype(ranks - start, rows.dtype) + 0.5) / xp.astype(stop - start, rows.dtype)
    return xp.where(stop - start > 1, values - below + fraction * (below + above), values)
