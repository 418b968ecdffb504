"""Quasi-maximum likelihood for complex sources, with scores that each evaluation fits anew."""

from functools import partial
from typing import Any

import numpy as np

from ...backends import native
from ...backends.arrays import Array, asarray_like, get_namespace, get_widest_float, to_host
from ...backends.elementwise import normalize_rows, row_dot
from ...backends.host_state import place_state
from ...backends.loop import BatchOperand, tree_map
from ...backends.settings import jit_if_jax
from ...backends.utils import ceil_div
from ...chunking.tiles import compute_gram, sum_tiles
from ...reductions.moments.dispatch import to_pass_layout
from .._interface import SolverOptions, SolverResult, StoppingCriteria, create_iteration_counts
from ..optimize.lbfgs import LBFGS, LBFGSState, LossEvaluation
from .initialization import align_phases, find_fixed_point
from .pair_rotation import compute_entropies, draw_subspace_rotation, find_pair_rotation
from .representation import (
    build_block_matrix,
    merge_outputs,
    merge_parts,
    project_to_complex,
    split_outputs,
)
from .score import fit_scores

_MIN_EIGENVALUE = 0.01  # of the regularized Hessian
# Above this error, a constellation's score changes so much in one step that past gradients mislead.
_MAX_HISTORY_ERROR = 0.05
_MIN_KURTOSIS = 0.5  # in magnitude; 16-QAM has 0.68, and a mixture of two has half of that
_MAX_ENTROPY_SAMPLES = 4096
_COARSE_SAMPLES, _MIN_COARSE_STRIDE = 2**13, 4
_COARSE_TOL = 2 / _COARSE_SAMPLES**0.5  # the subsample's sampling error in the largest entry
# The subsample's variances have a standard error of about 0.01. A larger deviation means that it
# has missed the events of a sparse source, or is synchronous with a periodic one.
_MAX_COARSE_DEVIATION = 0.1
_MAX_ROTATION_ROUNDS = 5
_MAX_ATTEMPTS = 4  # with the Gaussian nonlinearity
_TIMES_I = np.array([[0.0, -1.0], [1.0, 0.0]])


class _ComplexLBFGS(LBFGS):
    """Its `curvature` is [[Haa, Hab], [Hab, Hbb]], for the entries a + ib of the update."""

    __slots__ = ()

    def step(self, state: LBFGSState, *operands: BatchOperand) -> LBFGSState:
        updated = super().step(state, *operands)
        errors = state.evaluation.convergence_error, updated.evaluation.convergence_error
        xp = get_namespace(errors[0])
        # The newest curvature pair spans both states.
        is_near = (xp.maximum(*errors) < _MAX_HISTORY_ERROR)[:, None, None]
        return updated._replace(
            history=tree_map(lambda x: xp.where(is_near, x, 0.0), updated.history)
        )

    def _solve_hessian(self, gradient: Array, curvature: Array) -> Array:
        """Precondition by the 4 × 4 blocks of the entries (i, j) and (j, i)."""
        xp, n = get_namespace(gradient), gradient.shape[-1] // 2
        aa, ab, bb = curvature[:, :n, :n], curvature[:, n:, :n], curvature[:, n:, n:]
        zero, one = xp.zeros_like(aa), xp.ones_like(aa)  # the ones are the log determinant's term
        entries = [aa, ab, one, zero, ab, bb, zero, -one]
        entries += [one, zero, aa.mT, ab.mT, zero, -one, ab.mT, bb.mT]
        blocks = xp.reshape(xp.stack(entries, axis=-1), (*aa.shape, 4, 4))
        # LAPACK would raise for a NaN, which must instead end its restart.
        values, vectors = xp.linalg.eigh(xp.where(xp.isfinite(blocks), blocks, 0.0))
        a, b = gradient[:, :n, :n], gradient[:, n:, :n]
        coordinates = xp.stack((a, b, a.mT, b.mT), axis=-1)[..., None, :] @ vectors
        solution = row_dot(vectors, coordinates / xp.maximum(values, _MIN_EIGENVALUE)[..., None, :])
        return build_block_matrix(solution[..., 0], solution[..., 1])


def solve(samples: Array, initial_unmixing: np.ndarray, options: SolverOptions) -> SolverResult:
    """Both arrays and the result are in the real representation, for one restart.

    The statistics, each (1, n), are the outputs' "nongaussianity" and "circularity".
    """
    covariance, unmixing, n_iter = _prepare_state(samples, initial_unmixing)
    subsample = to_host(samples[:-1, :: ceil_div(samples.shape[1], _MAX_ENTROPY_SAMPLES)])

    def compute_outputs(unmixing: Array) -> np.ndarray:
        return merge_parts(to_host(unmixing)[0].astype(np.float32) @ subsample)

    def compute_total_entropy(unmixing: Array) -> float:
        return float(compute_entropies(compute_outputs(unmixing)).sum())

    unmixing, n_iter, _, kurtosis = find_fixed_point(
        samples, covariance, unmixing, n_iter, options, is_cubic=True
    )
    # A transmitter that is on half of the time has no kurtosis, and needs another nonlinearity.
    if np.count_nonzero(abs(to_host(kurtosis)) < _MIN_KURTOSIS) > 1:
        start = unmixing
        for attempt in range(_MAX_ATTEMPTS):
            other, n_iter, _, _ = find_fixed_point(
                samples, covariance, start, n_iter, options, is_cubic=False
            )
            unmixing = min(unmixing, other, key=compute_total_entropy)
            if (rotation := draw_subspace_rotation(compute_outputs(unmixing), attempt)) is None:
                break
            start = _rotate_outputs(rotation, unmixing)
    # JAX would compile the solver once more, and a GPU's pass takes no longer than its launches.
    if samples.shape[1] >= _MIN_COARSE_STRIDE * _COARSE_SAMPLES and native.select_kernels(samples):
        unmixing, n_iter = _maximize_on_subsample(samples, covariance, unmixing, n_iter, options)
    result = _maximize_likelihood(samples, covariance, unmixing, n_iter, options)
    for _ in range(_MAX_ROTATION_ROUNDS):
        if to_host(result.n_iter)[0] >= options.criteria.max_iter:
            break
        if (rotation := find_pair_rotation(compute_outputs(result.unmixing))) is None:
            break
        unmixing = _rotate_outputs(rotation, result.unmixing)
        result = _maximize_likelihood(samples, covariance, unmixing, result.n_iter, options)
    return result


def _maximize_on_subsample(
    samples: Array, covariance: Array, unmixing: Array, n_iter: Array, options: SolverOptions
) -> tuple[Array, Array]:
    """`unmixing` and `n_iter` after the first iterations, whose steps are far above the noise."""
    coarse = to_pass_layout(samples[:, :: samples.shape[1] // _COARSE_SAMPLES | 1], samples.dtype)
    coarse_covariance = _prepare_state(coarse, unmixing)[0]
    if abs(coarse_covariance - covariance).max() > _MAX_COARSE_DEVIATION:
        return unmixing, n_iter
    options = SolverOptions(
        StoppingCriteria(_COARSE_TOL, options.criteria.max_iter // 2), options.on_step
    )
    return _maximize_likelihood(coarse, coarse_covariance, unmixing, n_iter, options)[:2]


def _rotate_outputs(rotation: np.ndarray, unmixing: Array) -> Array:
    """Apply the complex `rotation` to `unmixing`, in the real representation with unit rows."""
    rotated = build_block_matrix(rotation.real, rotation.imag) @ to_host(unmixing)
    return asarray_like(normalize_rows(rotated), unmixing)


@jit_if_jax()
def _prepare_state(samples: Array, initial_unmixing: Array) -> tuple[Array, Array, Array]:
    """The covariance of `samples`, `initial_unmixing` beside it, and iteration counts of zero."""
    unmixing = asarray_like(initial_unmixing, samples, get_widest_float(samples))
    (gram,) = sum_tiles(lambda tile: (compute_gram(tile),), (samples,), 1, samples.shape[0])
    # The state stays on the host at any size: an iteration factorizes many small matrices.
    unmixing, covariance = place_state((unmixing, gram / samples.shape[1]), samples, 0)
    return covariance, unmixing, create_iteration_counts(unmixing)


@jit_if_jax("options")
def _maximize_likelihood(
    samples: Array, covariance: Array, unmixing: Array, n_iter: Array, options: SolverOptions
) -> SolverResult:
    # The loss is never computed. With a constant one, L-BFGS accepts a step by the slopes at its
    # two ends, which is the trapezoidal rule for the change in mutual information.
    evaluate = partial(_evaluate_gradient, samples, covariance)
    optimizer = _ComplexLBFGS(evaluate, orthogonal=False, loss_noise=1.0, on_step=options.on_step)
    state = optimizer.init(align_phases(samples, covariance, unmixing), (), n_iter)
    result = optimizer.run(state, partial(_should_continue, options.criteria)).to_result()
    return result._replace(unmixing=normalize_rows(result.unmixing))


def _should_continue(criteria: StoppingCriteria, state: LBFGSState) -> Array:
    return criteria.should_continue(state.n_iter, state.evaluation.convergence_error)


def _evaluate_gradient(
    samples: Array, covariance: Array, unmixing: Array, _: Any
) -> LossEvaluation:
    """The relative gradient and curvature. An output's own scale and phase are not optimized."""
    xp, n = get_namespace(unmixing), unmixing.shape[-1] // 2
    scales = xp.sqrt(row_dot(unmixing, unmixing))
    unit_rows = unmixing / scales[..., None]
    rows = split_outputs(unit_rows)
    scores = fit_scores(samples, covariance, rows)
    gradient = project_to_complex(merge_outputs(scores.cross) @ unit_rows.mT)
    gradient = gradient * asarray_like(np.tile(1 - np.eye(n), (2, 2)), gradient, gradient.dtype)

    variances, times_i = scores.variances, asarray_like(_TIMES_I, gradient, gradient.dtype)
    information = xp.reshape(scores.information, (-1, n, 4)) / 2
    aa, ab, bb = (
        information @ xp.reshape(products, (-1, n, 4)).mT
        for products in (variances, times_i @ variances, times_i @ variances @ times_i.mT)
    )
    curvature = xp.concat((xp.concat((aa, ab), axis=2), xp.concat((ab, bb), axis=2)), axis=1)
    scaled = xp.abs(gradient) / xp.sqrt(xp.maximum(build_block_matrix(aa, bb, sign=1), 1.0))
    error, ratios = xp.max(scaled, axis=(1, 2)), scales[:, None, :] / scales[:, :, None]
    pseudo_variance = variances[..., 0, 0] - variances[..., 1, 1], 2 * variances[..., 0, 1]
    statistics = {
        "nongaussianity": scores.nongaussianity,
        "circularity": xp.hypot(*pseudo_variance),
    }
    loss = xp.zeros_like(error)
    return LossEvaluation(loss, gradient * ratios, curvature * ratios**2, error, statistics)
