"""Maximum likelihood over the unmixing matrix and every source's density.

It is block coordinate ascent: each round extrapolates the matrix, fits the densities, and takes an
L-BFGS step on the matrix. A round that does not increase the likelihood is discarded.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...backends.arrays import Array, get_device, get_namespace, may_have_true
from ...backends.elementwise import normalize_rows, row_dot
from ...backends.host_state import get_sample_dtype, place_state
from ...backends.loop import tree_map, tree_where, while_loop
from ...backends.settings import jit_if_jax
from ...reductions.moments.dispatch import Samples, compute_moments, subsample_strided
from ...reductions.score_table import N_BINS, ScoreTable
from .._broadcast import Result, solve_broadcast
from .._interface import SolverOptions, SolverResult, StoppingCriteria, create_iteration_counts
from .._likelihood import Tolerance, compute_loss_terms, create_stage_test, estimate_loss_noise
from .._pair_screening import SCREENING_SAMPLES
from .._precision import (
    GRADIENT_RESOLUTION,
    PrecisionStage,
    build_precision_schedule,
    prepend_half_stage,
)
from ..optimize.lbfgs import (
    LBFGS,
    LBFGSState,
    LossEvaluation,
    apply_exponential,
    create_initial_state,
)
from .density import Density, init_density
from .density_cuda import refit_density
from .extrapolation import (
    RoundSteps,
    compute_momentum_step,
    compute_relative_step,
    estimate_unmixing_gain,
)
from .initialization import Initialization, initialize_robust, initialize_standard
from .pair_rotation import rotate_dependent_pairs
from .stopping import (
    SHARP_CURVATURE,
    ErrorFunction,
    compute_gradient_error,
    compute_min_unmixing_gain,
    compute_overfit_ratio,
    compute_relaxation,
    compute_sharp_error,
    resolve_tol,
)

_MAX_ATTEMPTS = 4  # each rotates the dependent pairs, and then runs rounds
_MAX_ROUNDS = 40
_MAX_STEPS_PER_ROUND = 5  # only sharp densities take more than one
_ROUND_TOL = 0.3  # in standard errors
# A round must gain this much log likelihood, over all the samples, for another to follow:
_MIN_GAIN_PER_ROW = 0.5
# A sharp density that still gains this much moves its row in later rounds. Noise gains half a nat
# for each parameter, so this is the gain of 20 parameters that fit only noise.
_MIN_SHARPENING_GAIN_PER_ROW = 10.0


@dataclass(frozen=True, kw_only=True)
class AdaptiveOptions(SolverOptions):
    warm_start: bool = True
    is_auto_tol: bool = False  # relaxes `criteria.tol` by `compute_relaxation`


class AdaptiveState(NamedTuple):
    lbfgs: LBFGSState  # its `model` is the `ScoreTable` under which its loss was evaluated
    density: Density
    extrapolation: Array  # (n_restarts, n, n), the relative step that precedes the next round
    n_remaining: Array  # (n_restarts,), the rounds or attempts that the enclosing loop may run


def ica(
    Z: Array,
    w_init: Array,
    *,
    max_iter: int = 1000,
    tol: Tolerance = "auto",
    warm_start: bool = True,
) -> Result:
    """Run the solver of `ICA` on whitened data, from one initial matrix or a batch of them.

    Parameters
    ----------
    Z : array of shape (..., n_samples, n_components)
        Whitened data, as from `whiten`.
    w_init : array of shape (..., n_components, n_components)
        Invertible initial matrices. The leading axes broadcast against those of `Z`.
    max_iter, tol
        As for `ICA`. All keyword arguments must be static under `jax.jit`.
    warm_start : bool
        Whether to run FastICA from `w_init` first. Set it to False to refine a good `w_init`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import solvers
    >>> rng = np.random.default_rng(0)
    >>> Z = solvers.whiten(rng.exponential(size=(2000, 3)) @ rng.normal(size=(3, 3))).white
    >>> result = solvers.ica(Z, rng.normal(size=(5, 3, 3)))
    >>> result.unmixing.shape, bool(result.converged.all())
    ((5, 3, 3), True)
    """
    criteria = StoppingCriteria(resolve_tol(tol), max_iter)
    options = AdaptiveOptions(criteria, warm_start=warm_start, is_auto_tol=tol == "auto")
    return solve_broadcast(Z, w_init, solve, options, GRADIENT_RESOLUTION)


@jit_if_jax("options")
def solve(whitened: Array, initial_unmixing: Array, options: AdaptiveOptions) -> SolverResult:
    """The objective is the mean log likelihood, and the statistic each component's "negentropy"."""
    schedule = build_precision_schedule(whitened, options.criteria, GRADIENT_RESOLUTION)
    initial_unmixing = place_state(initial_unmixing, whitened, initial_unmixing.size)
    if options.warm_start:
        initial = initialize_robust(schedule[0].samples, initial_unmixing, options)
    else:
        unmixing = normalize_rows(initial_unmixing)
        initial = initialize_standard(unmixing, create_iteration_counts(unmixing))
    scales = initial.location_scale[..., 1]
    first_stage, *stages = prepend_half_stage(schedule, scales.shape[0], scales)

    relaxation = compute_relaxation(*whitened.shape) if options.is_auto_tol else 1.0
    compute_error = partial(compute_gradient_error, relaxation=relaxation)

    def create_optimizer(samples: Samples, compute_error: ErrorFunction) -> LBFGS:
        loss, noise = partial(_evaluate_loss, compute_error), estimate_loss_noise(samples)
        # A point mass adds a large constant to its row's terms, whose rounding errors are equal.
        return LBFGS(loss, False, noise, options.on_step, relative_noise=noise / whitened.shape[0])

    samples = first_stage.samples
    optimizer = create_optimizer(samples, compute_sharp_error)
    state = _CoordinateAscent(samples, optimizer, options.criteria.max_iter).run(initial)
    error = compute_error(state.evaluation.gradient, state.evaluation.curvature)
    state = state._replace(evaluation=state.evaluation._replace(convergence_error=error))
    state = create_optimizer(samples, compute_error).run(
        state, create_stage_test(first_stage), samples
    )
    for stage in stages:
        optimizer = create_optimizer(stage.samples, compute_error)
        state = optimizer.init(state.unmixing, state.model, state.n_iter, stage.samples)
        state = optimizer.run(state, create_stage_test(stage), stage.samples)
    return state.to_result()._replace(unmixing=normalize_rows(state.unmixing))


class _CoordinateAscent(NamedTuple):
    samples: Samples
    optimizer: LBFGS  # its convergence error is `compute_sharp_error`
    max_iter: int

    def run(self, initial: Initialization) -> LBFGSState:
        """Rotate the dependent pairs and run rounds, for as long as the loss decreases."""
        xp, (n, n_samples) = get_namespace(initial.location_scale), self.samples.whitened.shape
        min_gain = compute_min_unmixing_gain(n, n_samples)
        max_rounds = round(_MAX_ROUNDS / compute_overfit_ratio(n, n_samples))
        subsample = subsample_strided(self.samples, n_samples // SCREENING_SAMPLES | 1)

        def run_attempt(old: AdaptiveState, samples: Samples, subsample: Samples) -> AdaptiveState:
            lbfgs, density, _, n_attempts = old
            unmixing, location_scale, is_rotated = rotate_dependent_pairs(
                subsample, lbfgs.unmixing, density.location_scale
            )
            needs_rounds = xp.any(is_rotated, axis=1) | (n_attempts == _MAX_ATTEMPTS)
            n_rounds = xp.where(needs_rounds, max_rounds, 0 * n_attempts)
            if not may_have_true(n_rounds):
                return old._replace(n_remaining=n_rounds)
            reset = init_density(location_scale, n_samples)
            density = Density(
                location_scale,
                xp.where(is_rotated[..., None], reset.scores, density.scores),
                xp.where(is_rotated[..., None], reset.prior_variance, density.prior_variance),
                density.has_point_mass,
            )
            new = self._run_loop(
                self._run_round, unmixing, density, lbfgs.n_iter, n_rounds, samples
            )
            gain = n_samples * (lbfgs.evaluation.loss - new.lbfgs.evaluation.loss)
            n_attempts = xp.where(gain > min_gain, n_attempts - 1, 0)
            return _select_improved(gain > 0, new._replace(n_remaining=n_attempts), old)

        unmixing, location_scale, n_iter, has_point_mass = initial
        density = init_density(location_scale, n_samples)._replace(has_point_mass=has_point_mass)
        n_attempts = 0 * n_iter + _MAX_ATTEMPTS
        operands = self.samples, subsample
        return self._run_loop(run_attempt, unmixing, density, n_iter, n_attempts, *operands).lbfgs

    def _run_loop(
        self,
        step: Callable[..., AdaptiveState],
        unmixing: Array,
        density: Density,
        n_iter: Array,
        n_steps: Array,
        *operands: Samples,
    ) -> AdaptiveState:
        """Repeat `step` from an infinite loss, so that JAX compiles no separate first round."""
        xp, location_scale = get_namespace(unmixing), density.location_scale
        shape = (*location_scale.shape[:2], 3, N_BINS)
        zeros = xp.zeros(shape, dtype=location_scale.dtype, device=get_device(location_scale))
        inf = xp.full_like(location_scale[:, 0, 0], xp.inf)
        loss = LossEvaluation(inf, unmixing, unmixing, inf, {"negentropy": location_scale[..., 0]})
        lbfgs = create_initial_state(unmixing, loss, ScoreTable(location_scale, zeros), n_iter)
        state = AdaptiveState(lbfgs, density, xp.zeros_like(unmixing), n_steps)
        return while_loop(step, state, self._should_continue, operands=operands)

    def _should_continue(self, state: AdaptiveState) -> Array:
        return (state.n_remaining > 0) & (state.lbfgs.n_iter < self.max_iter)

    def _run_round(self, state: AdaptiveState, samples: Samples) -> AdaptiveState:
        old, whitened = state.lbfgs, samples.whitened
        xp, (n, n_samples) = get_namespace(old.unmixing), whitened.shape
        unmixing = apply_exponential(state.extrapolation, old.unmixing)
        density, rows = tree_map(_flatten_restarts, (state.density, unmixing))
        fitted = refit_density(whitened, rows, density)
        density, table = tree_map(lambda flat: xp.reshape(flat, (-1, n, *flat.shape[1:])), fitted)
        refit = _evaluate_loss(compute_gradient_error, unmixing, table, samples)
        start = old._replace(
            unmixing=unmixing, evaluation=refit, model=table, n_iter=old.n_iter + 1
        )
        new = self._run_lbfgs(start, samples)

        gain = n_samples * (old.evaluation.loss - new.evaluation.loss)
        taken = compute_relative_step(unmixing, new.unmixing)
        steps = RoundSteps(taken, self.optimizer.propose_step(new))
        is_first, has_gain = xp.isinf(gain), gain > _MIN_GAIN_PER_ROW * n
        # An extrapolation may have overshot, so the round after a small gain starts without one.
        may_gain = has_gain | xp.any(state.extrapolation != 0, axis=(1, 2))
        unmixing_gain = n_samples * estimate_unmixing_gain(steps, start, new)
        is_unmixing = unmixing_gain > compute_min_unmixing_gain(n, n_samples)
        is_sharp = xp.max(new.evaluation.curvature, axis=(1, 2)) > SHARP_CURVATURE
        is_unmixing |= is_sharp & (gain > _MIN_SHARPENING_GAIN_PER_ROW * n)
        n_rounds = xp.where((may_gain & is_unmixing) | is_first, state.n_remaining - 1, 0)
        momentum = compute_momentum_step(state.extrapolation, steps, new.evaluation.curvature)
        extrapolation = steps.proposed + xp.where(is_first[:, None, None], 0.0, momentum)
        extrapolation = xp.where(has_gain[:, None, None], extrapolation, 0.0)
        result = AdaptiveState(new, density, extrapolation, n_rounds)
        return _select_improved(gain > 0, result, state)

    def _run_lbfgs(self, state: LBFGSState, samples: Samples) -> LBFGSState:
        """One accepted step, and more while the rows of sharp densities have not converged."""
        tol = _ROUND_TOL / math.sqrt(self.samples.whitened.shape[1])
        should_continue = create_stage_test(PrecisionStage(self.samples, StoppingCriteria(tol, 0)))
        # Offsetting `n_iter` lets `max_iter=0` serve restarts that are at different iterations.
        xp = get_namespace(state.n_iter)
        offset = xp.minimum(state.n_iter + _MAX_STEPS_PER_ROUND, self.max_iter)
        state = state._replace(n_iter=state.n_iter - offset)
        state = self.optimizer.run(state, should_continue, samples)
        return state._replace(n_iter=state.n_iter + offset)


def _select_improved(is_improved: Array, new: AdaptiveState, old: AdaptiveState) -> AdaptiveState:
    """`new`, with the solution and densities of `old` for the restarts that did not improve."""
    if not may_have_true(~is_improved):
        return new
    lbfgs, density = tree_where(is_improved, (new.lbfgs, new.density), (old.lbfgs, old.density))
    return new._replace(lbfgs=lbfgs._replace(n_iter=new.lbfgs.n_iter), density=density)


def _flatten_restarts(array: Array) -> Array:
    return get_namespace(array).reshape(array, (-1, *array.shape[2:]))


def _evaluate_loss(
    compute_error: ErrorFunction, unmixing: Array, table: ScoreTable, samples: Samples
) -> LossEvaluation:
    xp, dtype = get_namespace(unmixing), get_sample_dtype(samples.whitened, unmixing)
    table = tree_map(lambda array: xp.asarray(_flatten_restarts(array), dtype=dtype), table)
    moments = compute_moments(samples, unmixing, table, with_likelihood=True)
    loss, gradient, curvature = compute_loss_terms(unmixing, moments)
    error = compute_error(gradient, curvature)
    gaussian_entropy = xp.log(2 * math.pi * math.e * row_dot(unmixing, unmixing)) / 2
    statistics = {"negentropy": gaussian_entropy - moments.mean_contrast}
    return LossEvaluation(loss, gradient, curvature, error, statistics)
