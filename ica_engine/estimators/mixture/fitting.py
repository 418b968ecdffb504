"""The stages of `MixtureICA.fit`: select the samples, whiten, solve, and set the attributes."""

from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ...backends import native
from ...backends.arrays import Array, get_namespace, to_backend
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend, enable_float64
from ...backends.sharding import to_auto_sharding
from ...backends.utils import select_fit_backend, uses_host_memory
from ...solvers._interface import SolverOptions, StoppingCriteria
from ...validation.input_loading import as_array_or_stream, load_into_memory
from ...validation.parameters import draw_normal, get_requested_count
from ...validation.warnings import IdentifiabilityWarning, emit_warning
from ..base.finalization import store_fitted_attributes
from ..base.fitting import select_fit_rows, show_progress
from ..base.preprocessing import WhiteningTransform, fit_whitening, whiten_samples
from .artifacts import reject_artifacts_outside_regimes
from .attributes import compute_fitted_arrays
from .search import append_ones, draw_subsample, get_rank_key, search_mixture
from .solver import MixtureResult, get_min_model_size

if TYPE_CHECKING:
    from .estimator import MixtureICA


def fit_mixture(estimator: "MixtureICA", original: Any, mask: Any) -> None:
    """Fit `estimator`. If this raises, it is left unchanged."""
    X = to_auto_sharding(as_array_or_stream(original, min_samples=2))
    fit_input = select_fit_rows(original, load_into_memory(X, "MixtureICA", False), mask)
    X, n_models = fit_input.X, int(estimator.n_models)
    with enable_float64(X, estimator.backend):
        eager, compiled = select_fit_backend(X, estimator.backend)
        transform, samples, rejected_spans = _whiten_for_mixture(estimator, to_backend(X, eager))
        samples = to_backend(samples, compiled)
        native.select_kernels(samples)  # before the fits to subsamples
        seed = draw_normal(estimator.random_state, (4,)).view(np.uint64)
        generators = np.random.default_rng(seed).spawn(int(estimator.n_restarts))
        criteria = StoppingCriteria(float(estimator.tol), int(estimator.max_iter))
        with (
            configure_backend(samples, samples.shape[0], 100 * n_models),
            np.errstate(all="ignore"),
            show_progress(estimator) as on_step,
        ):
            subsample, options = draw_subsample(samples, n_models), SolverOptions(criteria, on_step)
            results = (search_mixture(samples, subsample, n_models, options, g) for g in generators)
            best = max(results, key=get_rank_key)
            arrays = compute_fitted_arrays(
                samples, subsample, best.mixture, transform, estimator.sign
            )
            store_fitted_attributes(estimator, fit_input, rejected_spans, arrays)
    estimator.n_components_, estimator.n_iter_ = len(transform.whitening), best.n_iter
    estimator.converged_ = best.gain < criteria.tol or best.gain == 0
    _warn_about_fit(estimator, best, arrays["identifiable_"])


def _whiten_for_mixture(
    estimator: "MixtureICA", X: Array
) -> tuple[WhiteningTransform, Array, np.ndarray]:
    """The whitening, the input of the mixture's passes, and the spans of the rejected rows."""
    max_rank = min(*X.shape, get_requested_count(estimator.n_components) or X.shape[1])
    if uses_host_memory(X):
        check_available_memory(
            8 * (max_rank + 1) * X.shape[0] + 800 * int(estimator.n_models) * max_rank**2,
            f"Fitting {estimator.n_models} models to {X.shape[0]} samples of {X.shape[1]} channels",
            "Lower n_components or n_models, use fewer channels, or fit on X[::k].",
        )
    X, spans = reject_artifacts_outside_regimes(X, estimator.reject)
    with configure_backend(X, min(X.shape)):
        transform = fit_whitening(X, estimator.n_components, estimator.standardize)
        _check_data_size(int(estimator.n_models), len(transform.whitening), X.shape)
        return transform, append_ones(whiten_samples(X, transform, get_namespace(X).float32)), spans


def _check_data_size(n_models: int, n_components: int, shape: tuple[int, ...]) -> None:
    if n_components == 1 and n_models > 1:
        raise ValueError(
            f"n_models={n_models} needs at least 2 components, but X (n_features={shape[1]}) gives "
            "1. A single learned density already fits any one channel."
        )
    if shape[0] < (min_samples := n_models * get_min_model_size(n_components)):
        raise ValueError(
            f"n_models={n_models} with {n_components} components needs at least {min_samples} "
            f"samples, but X has n_samples={shape[0]} to fit. Lower n_models or n_components."
        )


def _warn_about_fit(
    estimator: "MixtureICA", result: MixtureResult, identifiable: np.ndarray
) -> None:
    if result.is_degenerate:
        emit_warning(
            "MixtureICA stopped early because a model was collapsing onto a few samples, or onto "
            f"samples that lie in a subspace. Lower n_models={estimator.n_models} or n_components, "
            "or exclude those samples with mask.",
            ConvergenceWarning,
        )
    elif not estimator.converged_:
        emit_warning(
            f"MixtureICA did not converge in max_iter={estimator.max_iter} iterations: the last "
            f"change was {result.gain:.2e}, and tol={estimator.tol:g}. Raise max_iter.",
            ConvergenceWarning,
        )
    elif len(models := np.flatnonzero(~identifiable.any(axis=1))):
        emit_warning(
            f"No component is identifiable in models {models.tolist()}: MixtureICA cannot "
            "distinguish their sources from Gaussian noise, so their separation is arbitrary.",
            IdentifiabilityWarning,
        )
