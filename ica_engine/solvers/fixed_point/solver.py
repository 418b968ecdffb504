"""FastICA for a batch of restarts: on subsamples first, then in stages of increasing precision."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeAlias

from ...backends.arrays import Array, get_device, get_namespace
from ...backends.elementwise import normalize_rows
from ...backends.host_state import download_tree, place_state, upload_tree
from ...backends.linalg import orthogonalize
from ...backends.loop import cond, tree_where, while_loop
from ...backends.settings import jit_if_jax
from ...reductions.contrasts import Contrast, UserContrast, create_contrast
from ...reductions.moments.dispatch import subsample_fits_memory, subsample_strided
from ...reductions.moments.reference import compute_one_unit_variances, compute_second_moments
from .._broadcast import Result, solve_broadcast
from .._interface import SolverOptions, SolverResult, StoppingCriteria, create_iteration_counts
from .._precision import COSINE_RESOLUTION, PrecisionStage, build_precision_schedule
from . import cpu, cuda, deflation, symmetric
from .saddle import escape_saddles
from .update import FastICAState

Algorithm: TypeAlias = Literal["parallel", "deflation"]

ALGORITHMS = {"parallel": symmetric, "deflation": deflation}
_SUBSAMPLE_TOL, _FINER_SUBSAMPLE_TOL = 1e-3, 2e-4
_MIN_STRIDE_FOR_TWO_SUBSAMPLES = 36
_MIN_ROWS_FOR_BLOCKS = 10
_SUBSAMPLE_MAX_ITER = 30
# The g of "exp" vanishes on spikes. Above this, under about 5% of the samples are away from zero.
_SATURATED_NONGAUSSIANITY = 0.9
_MIN_ELEMENTS_TO_SUBSAMPLE = 2**16  # below this, call overhead exceeds the cost of a pass


@dataclass(frozen=True, kw_only=True)
class FastICAOptions(SolverOptions):
    algorithm: Algorithm = "parallel"
    contrast: Contrast = field(default_factory=Contrast)
    subsample: bool = True


def fastica(
    Z: Array,
    w_init: Array,
    *,
    algorithm: Algorithm = "parallel",
    fun: str | UserContrast = "logcosh",
    fun_args: Mapping[str, Any] | None = None,
    max_iter: int = 200,
    tol: float = 1e-4,
    subsample: bool = True,
) -> Result:
    """Run FastICA on whitened data, from one initial matrix or a batch of them.

    Parameters
    ----------
    Z : array of shape (..., n_samples, n_components)
        Whitened data, as from `whiten`.
    w_init : array of shape (..., n_components, n_components)
        Invertible initial matrices. The leading axes broadcast against those of `Z`.
    algorithm, fun, fun_args, max_iter, tol
        As for `FastICA`. All keyword arguments must be static under `jax.jit`.
    subsample : bool
        Whether long data is first solved on subsamples, and deflation may reorder the rows and
        update them in blocks. Set it to False to refine a good `w_init`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import solvers
    >>> rng = np.random.default_rng(0)
    >>> Z = solvers.whiten(rng.laplace(size=(2000, 3)) @ rng.normal(size=(3, 3))).white
    >>> result = solvers.fastica(Z, rng.normal(size=(5, 3, 3)))
    >>> result.unmixing.shape, bool(result.converged.all())
    ((5, 3, 3), True)
    """
    criteria, contrast = StoppingCriteria(tol, max_iter), create_contrast(fun, fun_args)
    options = FastICAOptions(criteria, algorithm=algorithm, contrast=contrast, subsample=subsample)
    return solve_broadcast(Z, w_init, solve, options, COSINE_RESOLUTION)


@jit_if_jax("options")
def solve(whitened: Array, initial_unmixing: Array, options: FastICAOptions) -> SolverResult:
    """The statistic is each component's "nongaussianity", as in `FastICAState`.

    For samples on a GPU, the result may be on the host.
    """
    criteria, contrast = options.criteria, options.contrast
    uses_kernels = cuda.supports_samples(whitened)
    schedule = build_precision_schedule(whitened, criteria, COSINE_RESOLUTION, contrast)
    subsamples = _plan_subsamples(whitened, criteria) if options.subsample else []
    allows_blocks = options.subsample and criteria.max_iter >= 4
    has_many_rows = allows_blocks and whitened.shape[0] >= _MIN_ROWS_FOR_BLOCKS
    use_blocks = options.algorithm == "deflation" and (has_many_rows or bool(subsamples))
    initial_error = max(1.0, schedule[0].criteria.tol)

    def run_stage(
        state: FastICAState,
        stage: PrecisionStage,
        algorithm: Algorithm,
        contrast: Contrast = contrast,
    ) -> FastICAState:
        samples = stage.samples
        if uses_kernels and algorithm == "parallel":
            return cuda.run_stage(state, samples, contrast, stage.criteria, options.on_step)
        if uses_kernels:
            arrays = state, samples.covariance
            state, covariance = place_state(arrays, samples.whitened, state.unmixing.size)
            samples = samples._replace(covariance=covariance)
        if algorithm == "deflation" and not use_blocks:
            state = cpu.solve_deflation(state, samples, contrast, stage.criteria, options.on_step)
        method = ALGORITHMS[algorithm]
        step = partial(method.step, contrast=contrast, criteria=stage.criteria)
        should_continue = partial(method.should_continue, criteria=stage.criteria)
        initial = method.init(state, stage.criteria, use_blocks)
        if algorithm == "parallel":
            initial = cpu.advance_state(initial, samples, contrast, stage.criteria, options.on_step)
        final = while_loop(step, initial, should_continue, options.on_step, [samples])
        return FastICAState(*download_tree(final.iterate) if uses_kernels else final.iterate)

    def reset_error(state: FastICAState, error: float) -> FastICAState:
        return state._replace(convergence_error=xp.maximum(state.convergence_error, error))

    def build_subsample_stage(stride: int, criteria: StoppingCriteria) -> PrecisionStage:
        subsample = subsample_strided(schedule[0].samples, stride)
        covariance = compute_second_moments(subsample.whitened)
        return PrecisionStage(subsample._replace(covariance=covariance), criteria)

    def run_schedule(state: FastICAState, stages: Sequence[PrecisionStage]) -> FastICAState:
        for index, stage in enumerate(stages):
            state = reset_error(state, stage.criteria.tol) if index else state
            state = run_stage(state, stage, options.algorithm)
        return state

    def escape_plateau(old: FastICAState) -> FastICAState:
        """Rerun from the solution of "cube" where the outputs are too sparse for "exp"."""
        is_saturated = xp.max(xp.abs(old.nongaussianity), axis=1) > _SATURATED_NONGAUSSIANITY

        def rerun_from_cube() -> FastICAState:
            error = xp.where(is_saturated, initial_error, 0 * old.convergence_error)
            stage = schedule[-1]._replace(criteria=_get_subsample_criteria(criteria))
            new = old._replace(n_iter=0 * old.n_iter, convergence_error=error)
            new = run_stage(new, stage, "parallel", Contrast("cube"))
            new = new._replace(n_iter=new.n_iter + old.n_iter, convergence_error=error)
            new = run_schedule(new, schedule)
            return tree_where(is_saturated & (new.objective > old.objective), new, old)

        return cond(xp.any(is_saturated), rerun_from_cube, old)

    normalize = orthogonalize if use_blocks or options.algorithm == "parallel" else normalize_rows
    unmixing = normalize(upload_tree(initial_unmixing, whitened))
    unmixing = download_tree(unmixing) if uses_kernels else unmixing
    xp, n_iter = get_namespace(unmixing), create_iteration_counts(unmixing)
    zeros = xp.zeros(unmixing.shape[:2], dtype=unmixing.dtype, device=get_device(unmixing))
    state = FastICAState(unmixing, zeros, n_iter, zeros[:, 0] + initial_error)
    if use_blocks:  # the error depends on the order of the rows, and a symmetric fit shows the best
        first, *subsamples = subsamples or [(1, _get_subsample_criteria(criteria))]
        stage = build_subsample_stage(*first)
        state = reset_error(run_stage(state, stage, "parallel"), initial_error)
        variances = compute_one_unit_variances(stage.samples.whitened, state.unmixing, contrast)
        state = deflation.sort_by_variance(state, variances)
    for plan in subsamples:
        state = run_stage(state, build_subsample_stage(*plan), options.algorithm)
        state = reset_error(state, initial_error)
    state = run_schedule(state, schedule)
    state = escape_plateau(state) if contrast.fun == "exp" else state
    state = escape_saddles(state, schedule, contrast, run_schedule)
    unmixing, nongaussianity, n_iter, error = state
    if uses_kernels and options.algorithm == "parallel":
        unmixing = cuda.refine_orthogonality(unmixing)
    statistics = {"nongaussianity": nongaussianity}
    return SolverResult(unmixing, n_iter, error, state.objective, statistics)


def _get_subsample_criteria(criteria: StoppingCriteria) -> StoppingCriteria:
    tol, max_iter = criteria
    return StoppingCriteria(max(tol, _SUBSAMPLE_TOL), min(max_iter // 4, _SUBSAMPLE_MAX_ITER))


def _plan_subsamples(
    whitened: Array, criteria: StoppingCriteria
) -> list[tuple[int, StoppingCriteria]]:
    """The stride and stopping criteria of each subsample to solve on before the full data."""
    (n, n_samples), (tol, max_iter) = whitened.shape, criteria
    # FastICA overfits a smaller subsample, and that initialization is worse than a random one.
    min_samples = max(2000, max(80, 3 * n // 2) * n)
    if n_samples < 3 * min_samples or n * n_samples < _MIN_ELEMENTS_TO_SUBSAMPLE or max_iter < 4:
        return []
    stride = n_samples // min_samples | 1  # an odd stride is less likely to alias a periodic source
    plans = [(stride, _get_subsample_criteria(criteria))]
    finer = math.isqrt(stride) | 1  # on real recordings, weak sources need a larger subsample
    if stride >= _MIN_STRIDE_FOR_TWO_SUBSAMPLES and subsample_fits_memory(whitened, finer):
        plans.append((finer, StoppingCriteria(max(tol, _FINER_SUBSAMPLE_TOL), max_iter // 2)))
    return plans
