"""Infomax: maximum likelihood with fixed densities, by Picard's preconditioned L-BFGS.

The logistic density is 1 / cosh y. The extended one (Lee, Girolami and Sejnowski, 1999) is a
Gaussian divided by cosh y for a super-Gaussian source, or multiplied by it for a sub-Gaussian one.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ..backends.arrays import Array, get_namespace
from ..backends.elementwise import normalize_rows, row_dot
from ..backends.host_state import place_state
from ..backends.linalg import orthogonalize
from ..backends.loop import while_loop
from ..backends.settings import jit_if_jax
from ..reductions.contrasts import Contrast
from ..reductions.moments.dispatch import Moments, Samples, compute_moments
from ._broadcast import Result, solve_broadcast
from ._interface import SolverOptions, SolverResult, StoppingCriteria, create_iteration_counts
from ._likelihood import (
    Tolerance,
    compute_loss_terms,
    create_stage_test,
    estimate_loss_noise,
    estimate_max_sampling_error,
    initialize_with_fastica,
)
from ._precision import (
    GRADIENT_RESOLUTION,
    PrecisionStage,
    build_precision_schedule,
    prepend_half_stage,
)
from .optimize.lbfgs import LBFGS, LBFGSState, LossEvaluation

# The logarithm of each density's normalizing constant.
_LOGISTIC_LOG_NORM = math.log(math.pi)
_SUPER_GAUSSIAN_LOG_NORM = 0.6195404611792522
_SUB_GAUSSIAN_LOG_NORM = math.log(2 * math.pi * math.e) / 2
_MAX_SWITCHES = 20  # a Gaussian source would switch between the two densities indefinitely
_STRICT_TOL = 1e-5
# Along a rotation, the gradient's sampling error is due only to the part of tanh(y) that is not
# linear in y. For a nearly Gaussian source, that is 0.06 of the error of a mean with unit variance.
# An independent error of a sixth of that raises the total error by 1.4%.
_NEGLIGIBLE_FRACTION = 0.01


@dataclass(frozen=True, kw_only=True)
class InfomaxOptions(SolverOptions):
    extended: bool
    orthogonal: bool
    warm_start: bool = True
    is_auto_tol: bool = False  # relaxes `criteria.tol` by `_compute_relaxation`


class Densities(NamedTuple):
    signs: Array  # (n_restarts, n): 1 for the super-Gaussian density, -1 for the sub-Gaussian one
    n_switches: Array  # (n_restarts,)


def infomax(
    Z: Array,
    w_init: Array,
    *,
    extended: bool = True,
    orthogonal: bool = False,
    max_iter: int = 1000,
    tol: Tolerance = "auto",
    warm_start: bool = True,
) -> Result:
    """Run Infomax on whitened data, from one initial matrix or a batch of them.

    Parameters
    ----------
    Z : array of shape (..., n_samples, n_components)
        Whitened data, as from `whiten`.
    w_init : array of shape (..., n_components, n_components)
        Invertible initial matrices. The leading axes broadcast against those of `Z`.
    extended, orthogonal, max_iter, tol
        As for `Infomax`. All keyword arguments must be static under `jax.jit`.
    warm_start : bool
        Whether to run FastICA from `w_init` first. Set it to False to refine a good `w_init`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import solvers
    >>> rng = np.random.default_rng(0)
    >>> Z = solvers.whiten(rng.laplace(size=(2000, 3)) @ rng.normal(size=(3, 3))).white
    >>> result = solvers.infomax(Z, rng.normal(size=(5, 3, 3)))
    >>> result.unmixing.shape, bool(result.converged.all())
    ((5, 3, 3), True)
    """
    criteria = StoppingCriteria(resolve_tol(tol), max_iter)
    options = InfomaxOptions(
        criteria,
        extended=extended,
        orthogonal=orthogonal,
        warm_start=warm_start,
        is_auto_tol=tol == "auto",
    )
    return solve_broadcast(Z, w_init, solve, options, GRADIENT_RESOLUTION)


def resolve_tol(tol: Tolerance) -> float:
    """The bound on the convergence error that `solve` returns."""
    return _STRICT_TOL if tol == "auto" else tol


@jit_if_jax("options")
def solve(whitened: Array, initial_unmixing: Array, options: InfomaxOptions) -> SolverResult:
    """The statistic is each component's "nongaussianity": the mean of y tanh(y) - tanh'(y)."""
    relaxation = _compute_relaxation(*whitened.shape) if options.is_auto_tol else 1.0
    criteria = options.criteria._replace(tol=relaxation * options.criteria.tol)
    schedule = build_precision_schedule(whitened, criteria, GRADIENT_RESOLUTION)
    samples = schedule[0].samples
    if options.warm_start:
        unmixing, n_iter = initialize_with_fastica(samples.whitened, initial_unmixing, options)
    else:
        unmixing = (orthogonalize if options.orthogonal else normalize_rows)(initial_unmixing)
        n_iter = create_iteration_counts(initial_unmixing)
    unmixing, n_iter = place_state((unmixing, n_iter), whitened, unmixing.size)
    xp = get_namespace(unmixing)
    densities = Densities(xp.ones_like(unmixing[..., 0]), xp.zeros_like(n_iter))
    for stage in prepend_half_stage(schedule, unmixing.shape[0]):
        state = _run_stage((unmixing, densities, n_iter), stage, options)
        unmixing, densities, n_iter = state.unmixing, state.model, state.n_iter
    unmixing = normalize_rows(unmixing)
    mean_g_z, mean_g_prime, _, _ = compute_moments(samples, unmixing, Contrast())
    statistics = {"nongaussianity": row_dot(mean_g_z, unmixing) - mean_g_prime}
    error = state.evaluation.convergence_error / relaxation
    return SolverResult(unmixing, state.n_iter, error, -state.evaluation.loss, statistics)


def _compute_relaxation(n_components: int, n_samples: int) -> float:
    """The factor by which `tol="auto"` relaxes `_STRICT_TOL`."""
    tol = _NEGLIGIBLE_FRACTION * estimate_max_sampling_error(n_components, n_samples)
    return max(tol / _STRICT_TOL, 1.0)


def _run_stage(
    initial: tuple[Array, Densities, Array], stage: PrecisionStage, options: InfomaxOptions
) -> LBFGSState:
    """Run L-BFGS from (unmixing, densities, n_iter), and reset it whenever a density switches."""
    xp, should_continue = get_namespace(initial[0]), create_stage_test(stage)
    noise = estimate_loss_noise(stage.samples)
    optimizer = LBFGS(partial(_evaluate_loss, options), options.orthogonal, noise, options.on_step)
    state = optimizer.init(*initial, stage.samples)
    if not options.extended:
        return optimizer.run(state, should_continue, stage.samples)

    def needs_switch(state: LBFGSState) -> Array:
        is_mismatched = state.evaluation.statistics["nongaussianity"] * state.model.signs > 0
        return xp.any(is_mismatched, axis=-1) & (state.model.n_switches < _MAX_SWITCHES)

    def run_until_switch(state: LBFGSState, samples: Samples) -> LBFGSState:
        return optimizer.run(state, lambda new: should_continue(new) & ~needs_switch(new), samples)

    def switch_densities(state: LBFGSState, samples: Samples) -> LBFGSState:
        signs = xp.copysign(state.model.signs, -state.evaluation.statistics["nongaussianity"])
        densities = Densities(signs, state.model.n_switches + 1)
        state = optimizer.init(state.unmixing, densities, state.n_iter, samples)
        return run_until_switch(state, samples)

    state = run_until_switch(state, stage.samples)
    return while_loop(switch_densities, state, needs_switch, operands=[stage.samples])


def _evaluate_loss(
    options: InfomaxOptions, unmixing: Array, densities: Densities, samples: Samples
) -> LossEvaluation:
    xp, signs = get_namespace(unmixing), densities.signs
    moments = compute_moments(samples, unmixing, Contrast(), with_likelihood=True)
    mean_g_z, mean_g_prime, mean_contrast, curvature = moments
    assert mean_contrast is not None
    assert curvature is not None
    variance = row_dot(unmixing, unmixing)
    nongaussianity = row_dot(mean_g_z, unmixing) - mean_g_prime * variance
    if options.extended:  # on whitened samples, the Gaussian factor's moments need no pass
        half_difference = (_SUPER_GAUSSIAN_LOG_NORM - _SUB_GAUSSIAN_LOG_NORM) / 2
        log_norm = _SUB_GAUSSIAN_LOG_NORM + (signs + 1) * half_difference
        moments = Moments(
            signs[..., None] * mean_g_z + unmixing,
            signs * mean_g_prime + 1,
            signs * mean_contrast + variance / 2 + log_norm,
            signs * curvature + variance,
        )
    else:
        moments = moments._replace(mean_contrast=mean_contrast + _LOGISTIC_LOG_NORM)
    loss, gradient, curvature = compute_loss_terms(unmixing, moments)
    if options.orthogonal:  # the Hessian approximation of Picard-O
        kappa = xp.abs(nongaussianity)[..., None]
        gradient, curvature = (gradient - gradient.mT) / 2, kappa + kappa.mT
    error = xp.max(xp.abs(gradient), axis=(1, 2))
    return LossEvaluation(loss, gradient, curvature, error, {"nongaussianity": nongaussianity})
