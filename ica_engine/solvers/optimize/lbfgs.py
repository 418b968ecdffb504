"""Preconditioned L-BFGS with relative updates, as in Picard (Ablin, Cardoso and Gramfort, 2018).

An iteration takes W to exp(E) W, to second order, and evaluates the loss once. The backtracking
line search spans iterations: a rejected trial shrinks the next step, so restarts never wait for
each other.

The matrices are (n_restarts, n, n). With a further axis, (n_restarts, n_models, n, n), each restart
minimizes one loss over several matrices jointly.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from ...backends.arrays import Array, get_device, get_namespace, may_have_true
from ...backends.elementwise import row_dot
from ...backends.linalg import get_identity
from ...backends.loop import BatchOperand, StepCallback, tree_where, while_loop
from .._interface import SolverResult

_HISTORY_SIZE = 10
_MIN_EIGENVALUE = 0.01  # of the regularized Hessian
_MAX_STEP = 0.3  # bounds |E[i, j]|
_BACKTRACKING_FACTOR = 0.4
_HISTORY_RESET_STEP_SIZE = 0.1  # backtracking to this step size clears the history


class LossEvaluation(NamedTuple):
    """The loss and its derivatives with respect to E, for each restart.

    `curvature[i, j]` is the second derivative by E[i, j]. It omits the log determinant's term in
    E[i, j] E[j, i]. For orthogonal matrices, it is by the angle between rows i and j.
    """

    loss: Array  # (n_restarts,)
    gradient: Array  # (n_restarts, n, n), only the antisymmetric part for orthogonal matrices
    curvature: Array  # (n_restarts, n, n)
    convergence_error: Array  # (n_restarts,)
    statistics: dict[str, Array]  # by-products of the evaluation, for `SolverResult`


LossFunction: TypeAlias = Callable[..., LossEvaluation]  # takes (unmixing, model, *operands)


class LBFGSHistory(NamedTuple):
    """The latest curvature pairs (s, y), oldest first. Unused rows are zero."""

    steps: Array  # (n_restarts, _HISTORY_SIZE, n * n)
    gradient_diffs: Array  # (n_restarts, _HISTORY_SIZE, n * n)


class LBFGSState(NamedTuple):
    unmixing: Array  # (n_restarts, n, n)
    evaluation: LossEvaluation
    model: Any  # each restart's fixed parameters of the loss, such as its source densities
    history: LBFGSHistory
    step_size: Array  # (n_restarts,), of the next trial
    n_iter: Array  # (n_restarts,)

    def to_result(self) -> SolverResult:
        loss, _, _, error, statistics = self.evaluation
        return SolverResult(self.unmixing, self.n_iter, error, -loss, statistics)


class LBFGS(NamedTuple):
    evaluate_loss: LossFunction
    orthogonal: bool
    loss_noise: float  # rounding error of the loss, within which the gradients decide acceptance
    on_step: StepCallback = None
    model_weights: Array | None = None  # (n_models, 1, 1), the factor of each matrix's Hessian
    relative_noise: float = 0.0  # the rounding error of a large loss, as a fraction of it

    def init(
        self, unmixing: Array, model: Any, n_iter: Array, *operands: BatchOperand
    ) -> LBFGSState:
        evaluation = self.evaluate_loss(unmixing, model, *operands)
        return create_initial_state(unmixing, evaluation, model, n_iter)

    def run(
        self, state: LBFGSState, is_active: Callable[[LBFGSState], Array], *operands: BatchOperand
    ) -> LBFGSState:
        return while_loop(self.step, state, is_active, self.on_step, operands)

    def step(self, state: LBFGSState, *operands: BatchOperand) -> LBFGSState:
        """One line-search trial along the L-BFGS direction."""
        xp, old = get_namespace(state.unmixing), state.evaluation
        step = self.propose_step(state)
        apply_step = _apply_cayley_transform if self.orthogonal else apply_exponential
        trial = apply_step(step, state.unmixing)
        new = self.evaluate_loss(trial, state.model, *operands)

        step = xp.reshape(step, (step.shape[0], 1, -1))
        old_grad, new_grad = (xp.reshape(x.gradient, step.shape) for x in (old, new))
        old_slope, new_slope = row_dot(step, old_grad)[:, 0], row_dot(step, new_grad)[:, 0]
        increase = new.loss - old.loss
        # A loss with high curvature is a small difference of large terms, so its noise is larger.
        max_curvature = xp.max(
            xp.linalg.diagonal(old.curvature), axis=tuple(range(1, trial.ndim - 1))
        )
        noise = self.loss_noise * xp.maximum(max_curvature, 1.0)
        if self.relative_noise:
            noise = xp.maximum(noise, self.relative_noise * xp.abs(old.loss))
        is_accepted = (increase < -noise) | ((increase < noise) & (old_slope + new_slope < 0))
        history = LBFGSHistory(
            xp.concat((state.history.steps[:, 1:, :], step), axis=1),
            xp.concat((state.history.gradient_diffs[:, 1:, :], new_grad - old_grad), axis=1),
        )
        updated = LBFGSState(trial, new, (), history, xp.ones_like(increase), state.n_iter + 1)
        # Store only accepted steps that satisfy the curvature condition s · y > 0.
        if may_have_true(skips_pair := ~(is_accepted & (new_slope > old_slope))):
            updated = updated._replace(history=tree_where(skips_pair, state.history, history))
            updated = tree_where(is_accepted, updated, _backtrack_line_search(state))
        return updated._replace(model=state.model)

    def propose_step(self, state: LBFGSState) -> Array:
        """The E of the next line-search trial."""
        xp = get_namespace(state.unmixing)
        direction = self._run_two_loop_recursion(state.evaluation, state.history)
        axes = tuple(range(1, direction.ndim))
        max_norm = xp.max(xp.abs(direction), axis=axes)
        step_size = state.step_size / xp.maximum(max_norm / _MAX_STEP, 1.0)
        return direction * step_size[(..., *[None] * len(axes))]

    def _run_two_loop_recursion(self, evaluation: LossEvaluation, history: LBFGSHistory) -> Array:
        """The direction E, with each loop solved as a triangular system (Byrd et al., 1994)."""
        xp, shape, (S, Y) = get_namespace(evaluation.gradient), evaluation.gradient.shape, history
        if not may_have_true(S[:, -1, :] != 0):  # the history is empty
            return -self._solve_hessian(evaluation.gradient, evaluation.curvature)
        R = xp.triu(S @ Y.mT)
        diagonal = xp.linalg.diagonal(R)[..., None]
        R_inv = xp.linalg.inv(R + xp.where(diagonal > 0, 0.0, get_identity(_HISTORY_SIZE, R)))
        gradient = xp.reshape(evaluation.gradient, (shape[0], -1, 1))
        alpha = R_inv @ (S @ gradient)
        residual = xp.reshape(gradient - Y.mT @ alpha, shape)
        direction = xp.reshape(self._solve_hessian(residual, evaluation.curvature), gradient.shape)
        direction += S.mT @ (R_inv.mT @ (diagonal * alpha - Y @ direction))
        return -xp.reshape(direction, shape)

    def _solve_hessian(self, gradient: Array, curvature: Array) -> Array:
        """Precondition `gradient` by the Hessian's 2 × 2 blocks. Entry (i, i) pairs with itself."""
        if self.orthogonal:
            return 2 * gradient / get_namespace(gradient).maximum(curvature, 2 * _MIN_EIGENVALUE)
        if self.model_weights is not None:
            gradient = gradient / self.model_weights
        hessian = _regularize_hessian(curvature)
        return (hessian.mT * gradient - gradient.mT) / (hessian * hessian.mT - 1)


def create_initial_state(
    unmixing: Array, evaluation: LossEvaluation, model: Any, n_iter: Array
) -> LBFGSState:
    """A state with an empty history and a step size of 1."""
    xp = get_namespace(unmixing)
    shape = (unmixing.shape[0], _HISTORY_SIZE, math.prod(unmixing.shape[1:]))
    zeros = xp.zeros(shape, dtype=unmixing.dtype, device=get_device(n_iter))
    history = LBFGSHistory(zeros, zeros)
    return LBFGSState(unmixing, evaluation, model, history, xp.ones_like(evaluation.loss), n_iter)


def apply_exponential(step: Array, unmixing: Array) -> Array:
    """(I + E + E² / 2) W, which follows a rotation where (I + E) W would lengthen the rows.

    The loss is nearly flat along rotations of weakly non-Gaussian outputs, but not along scales.
    """
    return unmixing + step @ (unmixing + step @ unmixing / 2)


def _apply_cayley_transform(step: Array, unmixing: Array) -> Array:
    """Rotate by the antisymmetric part of `step`, in a fifth of the time of a polar factor."""
    half = (step - step.mT) / 4
    denominator = get_identity(step.shape[-1], step) - half
    return get_namespace(step).linalg.solve(denominator, unmixing + half @ unmixing)


def _regularize_hessian(curvature: Array) -> Array:
    """Shift each block [[h_ij, 1], [1, h_ji]] so that its eigenvalues reach `_MIN_EIGENVALUE`."""
    xp, difference = get_namespace(curvature), curvature - curvature.mT
    eigenvalue = (curvature + curvature.mT - xp.sqrt(difference * difference + 4)) / 2
    return curvature + xp.maximum(_MIN_EIGENVALUE - eigenvalue, 0.0)


def _backtrack_line_search(state: LBFGSState) -> LBFGSState:
    xp, step_size = get_namespace(state.step_size), state.step_size * _BACKTRACKING_FACTOR
    mask = xp.astype(step_size > _HISTORY_RESET_STEP_SIZE, step_size.dtype)[:, None, None]
    history = LBFGSHistory(state.history.steps * mask, state.history.gradient_diffs * mask)
    return LBFGSState(state.unmixing, state.evaluation, (), history, step_size, state.n_iter + 1)
