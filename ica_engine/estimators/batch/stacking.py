"""The stages before and after the solver, vectorized over a stack of recordings of one shape.

A recording that fails a screening test leaves the stack, and is preprocessed as in `fit`. So these
functions emit no warning, and decide nothing that `fit` would decide otherwise.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...backends import threads
from ...backends.arrays import Array
from ...backends.utils import ceil_div
from ...chunking.batches import get_batch_size
from ...chunking.stacks import apply_where
from ...chunking.tiles import split_range
from ...solvers._interface import SolverResult
from ...solvers.whitening.decomposition import ChannelStatistics, measure_channels
from ...solvers.whitening.whiten import build_full_rank_whitener
from ...validation.parameters import get_requested_count
from ...validation.warnings import capture_warnings
from ..base.finalization import Solution, select_solution
from ..base.fitting import FitInput
from ..base.ica import BaseICA
from ..base.preprocessing import PreprocessedData, WhiteningTransform, preprocess_samples
from ..base.rounding_noise import may_hold_rounding_noise
from ..base.subspace import compute_whitening_matrices
from ..rejection.screening import may_have_artifacts

_STACK_VALUES = 2**19  # so that a stack's float64 temporaries stay in the cache


class PreprocessedStack(NamedTuple):
    indices: list[int]  # of the recordings that passed every screening test
    X: np.ndarray  # (len(indices), n_samples, n_channels)
    data: PreprocessedData


def get_batch_capacity(estimator: BaseICA, shape: tuple[int, int], reference: Array) -> int:
    """`get_batch_size`, allowing for a solver state that outweighs a short recording."""
    length = max(shape[1], estimator._traits.state_length)
    return get_batch_size((shape[0], length), estimator.n_restarts, reference)


def get_stackable_count(estimator: BaseICA, X: np.ndarray) -> int:
    """How many recordings like `X` to preprocess at once. It is 1 where stacks do not apply."""
    (n_samples, n_channels), n_components = X.shape, estimator.n_components
    has_fixed_count = n_components is None or get_requested_count(n_components) is not None
    is_supported = estimator._traits.supports_stacks and estimator.sign != "skew"
    if not (is_supported and has_fixed_count and n_samples > n_channels):
        return 1
    return get_batch_capacity(estimator, (n_channels, n_samples), X)


def preprocess_stacks(
    estimator: BaseICA, recordings: Sequence[np.ndarray]
) -> list[PreprocessedStack]:
    """Whiten the `recordings` that have full rank and no sign of artifacts."""

    def preprocess_span(span: tuple[int, int]) -> PreprocessedStack | None:
        return _preprocess_stack(estimator, recordings[slice(*span)], span[0])

    spans = split_range(len(recordings), ceil_div(_STACK_VALUES, recordings[0].size))
    with _configure_host():
        return [stack for stack in threads.parallel_map(preprocess_span, spans) if stack]


@contextmanager
def _configure_host() -> Iterator[None]:
    with np.errstate(all="ignore"), threads.use_thread_pool():
        yield


def _preprocess_stack(
    estimator: BaseICA, recordings: Sequence[np.ndarray], first_index: int
) -> PreprocessedStack | None:
    (n_samples, n_channels), dtype = recordings[0].shape, recordings[0].dtype
    X = np.empty((len(recordings), n_channels, n_samples), dtype).mT  # with contiguous channels
    np.stack(recordings, out=X)
    channels = measure_channels(X)
    # LAPACK would raise for the whole stack if one matrix contained NaN.
    is_finite = np.isfinite(np.asarray(channels.correlation)).all()
    if not (is_finite and channels.scale.any(axis=1).all()):
        return None
    n_components = get_requested_count(estimator.n_components) or n_channels
    whitener = build_full_rank_whitener(X, channels, n_components, estimator.standardize)
    if whitener is None:
        return None
    whitening, dewhitening, is_regular = whitener
    is_suspect = is_regular & may_hold_rounding_noise(X, whitening, channels.scale)
    arrays = X, whitening, *channels
    is_regular = apply_where(is_suspect, partial(_keeps_whitening, estimator), arrays, is_regular)
    transform = WhiteningTransform(channels, whitening, dewhitening)
    data = preprocess_samples(X, transform, estimator._get_tol(), estimator._traits.resolution)
    if estimator.reject is not None:
        is_regular &= ~may_have_artifacts(X, data.whitened, channels.scale)
    if not is_regular.all():
        X, data = X.mT[is_regular].mT, take_recordings(data, is_regular)
    indices = first_index + np.flatnonzero(is_regular)
    return PreprocessedStack(indices.tolist(), X, data) if len(X) else None


def _keeps_whitening(
    estimator: BaseICA, X: np.ndarray, whitening: np.ndarray, *statistics: np.ndarray
) -> bool:
    """Whether the full test for rounding noise confirms `whitening`, with no warning."""
    options = ChannelStatistics(*statistics), estimator.n_components, estimator.standardize
    with capture_warnings() as warnings:
        (tested, _), rank = compute_whitening_matrices(X, *options)
    return not warnings and rank >= len(whitening) and np.allclose(tested, whitening, atol=0)


def take_recordings(data: PreprocessedData, index: Array) -> PreprocessedData:
    """Index the leading axis of a stack's arrays."""
    channels, whitening, dewhitening = data.transform
    channels = ChannelStatistics(*[x if x is None else x[index] for x in channels])
    transform = WhiteningTransform(channels, whitening[index], dewhitening[index])
    return PreprocessedData(transform, data.n_samples, data.whitened[index])


def select_solutions(
    estimator: BaseICA, stacks: Sequence[tuple[FitInput, PreprocessedData, SolverResult]]
) -> list[list[Solution] | None]:
    """Each stack's solutions, or None if one is missing, so that its recording can be named."""

    def select_for_stack(stack: tuple[FitInput, PreprocessedData, SolverResult]) -> Any:
        with suppress(ValueError):
            return list(map(Solution, *select_solution(estimator, *stack)))
        return None

    with _configure_host():
        return list(threads.parallel_map(select_for_stack, stacks))
