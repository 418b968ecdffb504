"""Selection of the subspace to whiten: its rank, and the number of components to keep."""

from typing import TypeAlias

import numpy as np

from ...backends.arrays import Array, asarray_like, to_host
from ...backends.host_state import place_state
from ...solvers.whitening.decomposition import (
    ChannelStatistics,
    SingularDecomposition,
    decompose_standardized,
    estimate_float32_threshold,
    get_max_rank,
    get_rounding_bound,
    is_wide,
)
from ...solvers.whitening.whiten import Standardize, build_full_rank_whitener, build_whitener
from ...validation.parameters import NComponents, get_requested_count
from ...validation.warnings import RankWarning, emit_warning
from .rounding_noise import find_rounding_noise, may_hold_rounding_noise
from .source_count import estimate_source_count

Matrices: TypeAlias = tuple[np.ndarray, np.ndarray]  # whitening and dewhitening, on the host

_FLOAT64_NOISE_LEVEL = 1e-11  # float64's resolution, times the gain of offsets and IIR filters
_MIN_WIDE_GAP = 3  # between consecutive singular values, for wide data to be tested for rounding
_MAX_NEGLIGIBLE_NOISE = (
    1e-4  # relative to the least singular value; it adds its square to variances
)


def compute_whitening_matrices(
    X: Array, channels: ChannelStatistics, n_components: NComponents, standardize: Standardize
) -> tuple[Matrices, int]:
    """The matrices, and the rank of `X` where that is below the requested count."""
    n_requested, whitener = get_requested_count(n_components), None
    if n_requested or n_components is None:
        whitener = build_full_rank_whitener(X, channels, n_requested or X.shape[1], standardize)
    matrices = whitener and whitener[:2]
    if matrices and not may_hold_rounding_noise(X, matrices[0], channels.scale):
        return matrices, len(matrices[0])

    reference = X if is_wide(X) else place_state(asarray_like(channels.mean, X), X, X.shape[1] ** 2)
    statistics = ChannelStatistics(
        *[x if x is None else asarray_like(x, reference) for x in channels]
    )
    decomposition = decompose_standardized(X, statistics, n_requested or get_max_rank(X))
    svd = SingularDecomposition(*map(to_host, decomposition))
    is_signal = _find_signal(X, channels, statistics, svd, n_requested)
    if (rank := int(np.count_nonzero(is_signal))) == 0:
        raise ValueError(f"X is constant to within the rounding error of {X.dtype}.")
    if matrices and is_signal[: len(matrices[0])].all():
        return matrices, rank
    if not is_signal[:rank].all():
        order = np.argsort(~is_signal, stable=True)
        reordered = svd.singular[order], svd.axes[:, order]
        decomposition = SingularDecomposition(*[asarray_like(x, reference) for x in reordered])

    def build_matrices(n_kept: int) -> list[np.ndarray]:
        whitener = build_whitener(X, statistics, decomposition, rank, n_kept, standardize)
        return [to_host(array) for array in whitener]

    n_kept = min(n_requested or rank, rank)
    if n_components == "auto":
        signal = SingularDecomposition(svd.singular[is_signal], svd.axes[:, is_signal])
        n_kept = estimate_source_count(X, channels, signal)
    elif n_components and not n_requested:
        explained = np.cumsum(build_matrices(1)[2] ** 2)
        n_kept = int(np.searchsorted(explained, n_components * explained[-1])) + 1
    whitening, dewhitening, _ = build_matrices(min(n_kept, rank))
    noise_level = svd.singular[~is_signal].max(initial=0)
    if not is_wide(X) and noise_level > _MAX_NEGLIGIBLE_NOISE * svd.singular[is_signal][-1]:
        return _restore_unit_covariance(whitening, dewhitening, channels, svd), rank
    return (whitening, dewhitening), rank


def _find_signal(
    X: Array,
    channels: ChannelStatistics,
    statistics: ChannelStatistics,
    svd: SingularDecomposition,
    n_requested: int | None,
) -> np.ndarray:
    """Mask the directions of `svd` that hold more than rounding noise, and warn where in doubt.

    `statistics` is `channels`, placed for computing. A requested count keeps doubtful directions.
    """
    is_signal: np.ndarray = svd.singular > 0
    n_tested = min(int(np.count_nonzero(is_signal)), n_requested or X.shape[1])
    singular, axes = tested = SingularDecomposition(svd.singular[:n_tested], svd.axes[:, :n_tested])
    if n_tested == 0:
        return is_signal
    if is_wide(X):
        is_suspect = bool((singular[:-1] > _MIN_WIDE_GAP * singular[1:]).any())
    else:
        whitening = (axes / singular).T * channels.weights
        is_suspect = bool(may_hold_rounding_noise(X, whitening, channels.scale, margin=1))
    if not is_suspect and singular[-1] > get_rounding_bound(X, channels):
        return is_signal
    threshold = to_host(
        estimate_float32_threshold(X, statistics, asarray_like(axes, statistics.mean))
    )
    is_noise, is_certain = find_rounding_noise(X, channels, tested, threshold)
    is_signal[:n_tested] = ~(is_certain if n_requested else is_noise)
    is_signal[n_tested:] &= is_signal[n_tested - 1]
    is_doubtful = is_noise & ~is_certain & (singular > _FLOAT64_NOISE_LEVEL)
    if is_doubtful.any() and not n_requested:
        level = -20 * np.log10(singular[is_doubtful][0])
        emit_warning(
            f"{is_doubtful.sum()} direction(s) of X, {level:.0f} dB below the channels, resemble "
            f"rounding noise and are dropped, which leaves a rank of {is_signal.sum()}. If they "
            f"are weak sources, pass n_components={is_signal.sum() + is_doubtful.sum()}.",
            RankWarning,
        )
    return is_signal


def _restore_unit_covariance(
    whitening: np.ndarray,
    dewhitening: np.ndarray,
    channels: ChannelStatistics,
    svd: SingularDecomposition,
) -> Matrices:
    """Correct for the dropped noise that an orthogonal projection of the channels lets through."""
    axes, std, _ = np.linalg.svd((whitening * channels.scale) @ (svd.axes * svd.singular), False)
    return (axes / std) @ axes.T @ whitening, dewhitening @ (axes * std) @ axes.T
