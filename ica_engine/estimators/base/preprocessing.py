"""Whitening for the estimators, with the data-dependent decisions that solvers cannot trace."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ...backends.arrays import Array, DType, asarray_like, get_namespace, get_widest_float, to_host
from ...chunking.spans import NO_SPANS
from ...chunking.streams import Stream
from ...reductions.covariance import apply_whitening, compute_covariance
from ...solvers._precision import Resolution, select_storage_dtype
from ...solvers.whitening.decomposition import ChannelStatistics, is_wide, measure_channels
from ...solvers.whitening.whiten import Standardize
from ...validation.arrays import raise_not_finite
from ...validation.parameters import NComponents, get_requested_count
from ...validation.warnings import RankWarning, emit_warning
from .subspace import compute_whitening_matrices


class WhiteningTransform(NamedTuple):
    channels: ChannelStatistics  # on the host, for every backend
    whitening: np.ndarray  # (n_components, n_channels)
    dewhitening: np.ndarray  # (n_channels, n_components)


class PreprocessedData(NamedTuple):
    transform: WhiteningTransform
    n_samples: int  # of the input, without its rejected rows
    whitened: Array  # (n_components, n_samples)
    source_scale: float = 1.0  # the standard deviation to give the sources
    solver_arguments: Mapping[str, Any] = {}  # further keyword arguments for `_solve`
    rejected_spans: np.ndarray = NO_SPANS  # the rows of the input that hold artifacts


def preprocess_samples(
    X: Array, transform: WhiteningTransform, tol: float, resolution: Resolution
) -> PreprocessedData:
    """Whiten `X` into a dtype that resolves `tol`."""
    whitened = whiten_samples(X, transform, select_storage_dtype(X, tol, resolution))
    return PreprocessedData(transform, X.shape[-2], whitened)


def measure_valid_channels(X: Array) -> ChannelStatistics:
    """The channel statistics on the host. Raises if `X` is not finite or is constant."""
    channels = ChannelStatistics(*[x if x is None else to_host(x) for x in measure_channels(X)])
    if not np.isfinite(channels.mean + channels.scale + channels.weights).all():
        raise_not_finite(X)
    if not np.count_nonzero(channels.scale):
        raise ValueError(
            "Every channel of X is constant: its rows are identical, so there is no variance "
            "to separate."
        )
    return channels


def fit_whitening(
    X: Array, n_components: NComponents, standardize: Standardize
) -> WhiteningTransform:
    """Whiten to a number of components, a fraction of the variance, "auto", or the rank."""
    channels, n_requested = measure_valid_channels(X), get_requested_count(n_components)
    matrices, rank = compute_whitening_matrices(X, channels, n_components, standardize)
    warn_about_rank(X, n_requested, rank)
    return WhiteningTransform(channels, *matrices)


def whiten_samples(X: Array, transform: WhiteningTransform, dtype: DType) -> Array:
    """Whiten `X` into an array or `Stream` of shape (..., n_components, n_samples)."""
    (mean, scale, _, _), whitening, _ = transform
    compute_dtype = get_widest_float(X)
    if dtype != compute_dtype and X.shape[-1] > 5:
        # float32 is twice as fast, and suffices unless the whitening amplifies its rounding.
        magnitudes = abs(mean) + scale
        in_range = scale.min() > 1e-25 and magnitudes.max() < 1e25
        if in_range and (abs(whitening) @ magnitudes[..., None]).max() < 5000:
            compute_dtype = dtype
    mean, whitening = (asarray_like(array, X, compute_dtype) for array in (mean, whitening))
    whitened = apply_whitening(X, mean, whitening, dtype)
    return whitened.persist() if isinstance(whitened, Stream) else whitened


def rewhiten_subset(whitened: Array, indices: np.ndarray) -> tuple[Array, np.ndarray]:
    """The samples at `indices`, whitened again, and the symmetric matrix that whitens them."""
    xp, n_components = get_namespace(whitened), whitened.shape[0]
    subset = xp.take(whitened, asarray_like(indices, whitened), axis=1).mT
    origin = asarray_like(np.zeros(n_components), whitened, get_widest_float(whitened))
    mean, covariance = compute_covariance(subset, origin)
    values, vectors = np.linalg.eigh(to_host(covariance))
    is_null = values < 1e-6
    whitening = (vectors / np.sqrt(np.where(is_null, 1, values))) @ vectors.T
    mean, matrix = (asarray_like(array, whitened, whitened.dtype) for array in (mean, whitening))
    rewhitened = apply_whitening(subset, mean, matrix, whitened.dtype)
    if is_null.any():  # the subset has no variance there, but solvers need white samples
        noise = np.random.default_rng(0).normal(size=(is_null.sum(), len(indices)))
        noise = vectors[:, is_null] @ noise
        rewhitened = rewhitened + asarray_like(noise, whitened, whitened.dtype)
    return rewhitened, whitening


def warn_about_rank(X: Array, n_requested: int | None, rank: int) -> None:
    messages = []
    if n_requested is not None and n_requested > rank:
        messages.append(
            f"n_components={n_requested} is more than the rank of X, so it is reduced to {rank}."
        )
    if is_wide(X):
        messages.append(
            f"X has {X.shape[0]} samples (rows) of {X.shape[1]} channels (columns), so it holds "
            f"at most {X.shape[0] - 1} components. Is it transposed?"
        )
    if messages:
        emit_warning(" ".join(messages), RankWarning)
