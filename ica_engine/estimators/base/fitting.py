"""The validate, prepare and solve stages, which `BaseICA.fit` and `fit_many` share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ...backends.arrays import Array, DType, get_namespace, to_backend
from ...backends.host_state import download_tree
from ...backends.interrupts import run_interruptible
from ...backends.loop import StepCallback
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend, enable_float64
from ...backends.sharding import to_auto_sharding
from ...backends.utils import select_fit_backend, uses_host_memory
from ...chunking.streams import Stream
from ...solvers._interface import SolverOptions, SolverResult, StoppingCriteria
from ...solvers._precision import select_storage_dtype
from ...solvers.whitening.decomposition import is_wide
from ...validation.arrays import get_result_dtype
from ...validation.input_loading import as_array_or_stream, load_into_memory, move_to_backend
from ...validation.parameters import get_requested_count
from .preprocessing import PreprocessedData
from .sample_selection import apply_mask, preprocess_without_artifacts

if TYPE_CHECKING:
    from .ica import BaseICA


class FitInput(NamedTuple):
    original: Any  # as the user passed it, for its column names
    X: Array  # (n_samples, n_channels), an array of the user's library or a `Stream`
    dtype: DType  # of the fitted arrays
    masked_spans: np.ndarray  # the rows of `original` that `mask` has dropped from `X`


def validate_fit_input(estimator: "BaseICA", original: Any, mask: Any = None) -> FitInput:
    X = to_auto_sharding(as_array_or_stream(original, min_samples=2))
    if restriction := _get_streaming_restriction(estimator, X):
        X = load_into_memory(X, restriction, estimator._traits.supports_streams)
    return select_fit_rows(original, X, mask)


def select_fit_rows(original: Any, X: Array, mask: Any) -> FitInput:
    """Apply `mask` to `X`, the converted `original`."""
    X, masked_spans = apply_mask(X, mask)
    return FitInput(original, X, get_result_dtype(X), masked_spans)


@contextmanager
def prepare_fit(estimator: "BaseICA", X: Array, backend: str) -> Iterator[PreprocessedData]:
    """Preprocess `X` on `backend`. The block shares that stage's precision and thread pool."""
    with enable_float64(X, backend):
        _check_memory(estimator, X, backend)
        eager, compiled = select_fit_backend(X, backend)
        X = move_to_backend(X, eager, not _get_streaming_restriction(estimator, X))
        with configure_backend(X, min(X.shape)):
            if estimator.reject is not None:
                data = preprocess_without_artifacts(
                    estimator._preprocess, estimator._preprocess_remaining, X
                )
            else:
                data = estimator._preprocess(X)
            if compiled != "auto":
                data = data._replace(whitened=to_backend(data.whitened, compiled))
            yield data


def solve_restarts(
    estimator: "BaseICA", whitened: Array, arguments: Mapping[str, Any]
) -> SolverResult:
    """Run `_solve` with a progress bar and Ctrl-C handling, and fetch the result to the host."""
    criteria = StoppingCriteria(float(estimator._get_tol()), int(estimator.max_iter))
    max_passes = int(estimator.n_restarts) * criteria.max_iter

    def solve(whitened: Array, on_step: StepCallback) -> SolverResult:
        options = SolverOptions(criteria, on_step)
        return download_tree(estimator._solve(whitened, options, **arguments))

    if not estimator.progress or whitened.shape[0] == 1:  # one component needs no iteration
        return run_interruptible(solve, whitened, None, max_passes)
    total = criteria.max_iter if estimator._traits.max_iter_bounds_steps else None
    with show_progress(estimator, total) as on_step:
        return run_interruptible(solve, whitened, on_step, max_passes)


@contextmanager
def show_progress(estimator: Any, total: int | None = None) -> Iterator[StepCallback]:
    """The callback that advances a progress bar, or None unless `estimator.progress` is set."""
    if not estimator.progress:
        yield None
        return
    from tqdm.auto import tqdm

    with tqdm(total=total, desc=type(estimator).__name__, unit="step") as bar:
        yield bar.update
        bar.total = bar.n  # a fit that converges early is complete


def _get_streaming_restriction(estimator: "BaseICA", X: Array) -> str | None:
    """What requires `X` to be in memory, as the subject of an error message, if anything does."""
    if estimator.bootstrap:
        return "bootstrap"
    if not estimator._traits.supports_streams:
        return type(estimator).__name__
    if is_wide(X):
        return "An input with more channels than samples"
    if estimator.backend == "jax":
        return 'backend="jax"'
    return None if estimator.select is None else "select"


def _check_memory(estimator: "BaseICA", X: Array, backend: str) -> None:
    (n_samples, n_channels), max_rank, traits = X.shape, min(X.shape), estimator._traits
    n_components = min(get_requested_count(estimator.n_components) or max_rank, max_rank)
    per_restart = n_components * (traits.matrices_per_restart * n_components + 3 * n_channels)
    n_bytes = 8 * (8 * max_rank**2 + int(estimator.n_restarts) * per_restart)
    if uses_host_memory(X, backend) and not isinstance(X, Stream):
        dtype = select_storage_dtype(X, estimator._get_tol(), traits.resolution)
        # The whitened samples, their subsamples, and a float32 copy if they are float64.
        n_bytes += (5 if dtype == get_namespace(X).float32 else 13) * n_components * n_samples
    check_available_memory(
        n_bytes,
        f"Fitting {n_components} components to {n_samples} samples of {n_channels} channels",
        "Lower n_components or n_restarts, use fewer channels, or fit on X[::k].",
    )
