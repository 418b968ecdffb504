"""The last stage of a fit: select a restart, set the fitted attributes, and warn."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ...backends.arrays import Array, asarray_like, may_have_true
from ...backends.settings import configure_backend
from ...chunking.spans import restore_spans
from ...reductions.covariance import unmix
from ...solvers._interface import SolverResult
from ...validation.arrays import convert_fitted_arrays
from ...validation.parameters import check_parameter
from ...validation.warnings import IdentifiabilityWarning, emit_warning
from ..diagnostics.identifiability import find_quantization_noise
from ..diagnostics.model_violation import (
    VIOLATION_MESSAGES,
    find_model_violation,
    may_violate_model,
)
from .component_order import canonicalize_components, measure_skewness
from .estimator import BaseModel
from .fitting import FitInput
from .preprocessing import PreprocessedData
from .serialization import Restarts

if TYPE_CHECKING:
    from .ica import BaseICA


class Solution(NamedTuple):
    """The best restart in canonical form. For a stack, each field has a leading axis."""

    best: np.ndarray  # the index of the restart
    unmixing: np.ndarray  # in the whitened space, sorted
    components: np.ndarray
    patterns: np.ndarray  # (n_components, n_channels)
    variance_ratio: np.ndarray
    identifiable: np.ndarray
    needs_model_test: np.ndarray
    restart_components: np.ndarray
    restart_scores: np.ndarray


def finalize_fit(
    estimator: "BaseICA", fit_input: FitInput, data: PreprocessedData, result: SolverResult
) -> None:
    """Complete `estimator` from a `result` on the host. If this raises, it is left unchanged."""
    solution = select_solution(estimator, fit_input, data, result)
    store_solution(estimator, fit_input, data, result, solution)


def select_solution(
    estimator: "BaseICA", fit_input: FitInput, data: PreprocessedData, result: SolverResult
) -> Solution:
    """`fit_input.X` and `data` may be stacks, unless `select` or `sign="skew"` is set.

    `result` then holds the restarts of each recording in turn.
    """
    (channels, whitening, dewhitening), scale = data.transform, data.source_scale
    traits, weights, stack_shape = estimator._traits, channels.weights, whitening.shape[:-2]
    unmixing, statistic = result.unmixing, result.statistics[traits.statistic]
    n_restarts = len(unmixing) // math.prod(stack_shape)
    if stack_shape:
        arrays = whitening, dewhitening, weights[:, None]
        whitening, dewhitening, weights = (array.repeat(n_restarts, axis=0) for array in arrays)
    patterns = (unmixing if traits.orthogonal else np.linalg.inv(unmixing).mT) @ dewhitening.mT
    skewness = measure_skewness(data.whitened, unmixing) if estimator.sign == "skew" else None
    unmixing, patterns, order, variance_ratio = canonicalize_components(
        unmixing, patterns, weights, statistic, skewness
    )
    components, scores = (scale * unmixing) @ whitening, result.objective
    if estimator.select is not None:
        scores = _score_restarts(estimator.select, fit_input, channels.mean, components)
    valid_scores = np.fmax(scores + 0 * result.convergence_error, -np.inf)  # never a NaN
    best = valid_scores.reshape(*stack_shape, n_restarts).argmax(axis=-1)
    index = best + np.arange(0, len(unmixing), n_restarts) if stack_shape else best
    if may_have_true(np.isnan(error := result.convergence_error[index])):
        raise ValueError("Every restart ended in NaN. Does `fun` return finite values?")

    rows = (index[:, None] if stack_shape else index), order[index]
    selected, best_components = result.unmixing[rows], components[index]
    identifiable = estimator._test_identifiability(data.whitened, selected, statistic[rows])
    identifiable &= ~find_quantization_noise(fit_input.X, best_components / scale, channels.scale)
    # Otherwise the outputs are dependent in any case.
    needs_model_test = (error < estimator._get_tol()) & identifiable.any(axis=-1)
    if stack_shape:
        needs_model_test &= may_violate_model(data.whitened, selected)
        components = components.reshape(*stack_shape, n_restarts, *components.shape[1:])
        scores = scores.reshape(*stack_shape, n_restarts)
    arrays_of_best = selected, best_components, patterns[index], variance_ratio[index]
    return Solution(best, *arrays_of_best, identifiable, needs_model_test, components, scores)


def store_solution(
    estimator: "BaseICA",
    fit_input: FitInput,
    data: PreprocessedData,
    result: SolverResult,
    solution: Solution,
) -> None:
    """Test the model of one recording, set the fitted attributes, and warn."""
    (original, X, dtype, masked_spans), channels = fit_input, data.transform.channels
    best, identifiable, violation = int(solution.best), solution.identifiable, None
    if solution.needs_model_test:
        noise_gains = solution.components * channels.scale
        violation = find_model_violation(data.whitened, solution.unmixing, noise_gains)
        identifiable &= violation is None
    arrays = {
        "components_": solution.components.copy(),
        "mixing_": np.divide(solution.patterns.T, data.source_scale, order="C"),
        "mean_": channels.mean,
        "explained_variance_ratio_": solution.variance_ratio,
        "identifiable_": identifiable,
        "rejected_spans_": restore_spans(data.rejected_spans, masked_spans),
        **estimator._postprocess(data, result, best, solution.unmixing),
    }
    converged = result.convergence_error < estimator._get_tol()
    restarts = Restarts(
        solution.restart_components, solution.restart_scores, result.n_iter, converged
    )
    fitted = convert_fitted_arrays(arrays | restarts._asdict(), X, dtype)
    restarts = Restarts(*map(fitted.pop, Restarts._fields))
    estimator._record_channels(original, X)
    estimator.__dict__.pop("stability_", None)  # of an earlier fit with restarts
    estimator.__dict__.update(fitted, n_components_=len(identifiable))
    estimator.n_iter_, estimator.converged_ = int(result.n_iter[best]), bool(converged[best])
    estimator.restarts_ = restarts
    if violation is None:
        error = float(result.convergence_error[best])
        warn_about_fit(estimator, error, bool(np.count_nonzero(identifiable)))
    else:
        emit_warning(VIOLATION_MESSAGES[violation], IdentifiabilityWarning)


def store_fitted_attributes(
    estimator: BaseModel,
    fit_input: FitInput,
    rejected_spans: np.ndarray,
    arrays: Mapping[str, np.ndarray],
) -> None:
    """Complete an estimator that has its own `fit`, within `enable_float64`, from host `arrays`.

    `rejected_spans` index `fit_input.X`. If this raises, `estimator` is left unchanged.
    """
    original, X, dtype, masked_spans = fit_input
    spans = restore_spans(rejected_spans, masked_spans)
    fitted = convert_fitted_arrays({**arrays, "rejected_spans_": spans}, X, dtype)
    estimator._record_channels(original, X)
    estimator.__dict__.update(fitted)


def _score_restarts(
    select: Callable[[Array], float], fit_input: FitInput, mean: np.ndarray, components: np.ndarray
) -> np.ndarray:
    """`select(sources)` for `components` of shape (n_restarts, n_components, n_channels)."""
    (_, X, dtype, _), scores = fit_input, np.full(len(components), np.nan)
    for restart in np.flatnonzero(np.isfinite(components).all(axis=(1, 2))):
        with configure_backend(X, components.shape[1]):
            sources = unmix(X, asarray_like(mean, X), asarray_like(components[restart], X), dtype)
        score = select(sources)
        is_scalar = score is not None and getattr(score, "ndim", 0) == 0
        check_parameter("select(sources)", score, is_scalar, "one number")
        scores[restart] = float(score)
    if np.isnan(scores).all():
        raise ValueError("select(sources) was NaN for every restart.")
    return scores


def warn_about_fit(estimator: "BaseICA", error: float, any_identifiable: bool) -> None:
    name, messages = type(estimator).__name__, []
    if not estimator.converged_:
        messages.append(
            f"{name} did not converge in max_iter={estimator.max_iter} iterations: the last change "
            f"was {error:.2e}, and must be below {estimator._get_tol():g}. Raise max_iter, or "
            "lower n_components."
        )
    if not any_identifiable:
        reason = f"{name} {estimator._traits.unidentifiable_message}"
        messages.append(f"No component is identifiable: {reason}, so the separation is arbitrary.")
    if messages:
        category = IdentifiabilityWarning if estimator.converged_ else ConvergenceWarning
        emit_warning(" ".join(messages), category)
