"""L-BFGS refinement after Jacobi sweeps, chiefly to maximize a criterion over rotations."""

from ...backends.arrays import Array, get_namespace
from ...backends.linalg import get_identity
from .._interface import SolverOptions, SolverResult, StoppingCriteria
from .jacobi import JacobiState
from .lbfgs import LBFGS, LBFGSState, LossEvaluation, LossFunction

# The criteria have no natural scale, so the loss is their logarithm. This factor lifts every
# curvature that exceeds rounding error above the floor of the Hessian regularization.
_LOSS_SCALE = 1e9


def to_log_loss(
    criterion: Array, derivative: Array, curvature: Array, **statistics: Array
) -> LossEvaluation:
    """The scaled `-log(criterion)`, of shape (1,). Its convergence error is an angle in radians.

    `derivative[0, i, j]` is that of `criterion` as row i moves toward row j, and `curvature` is
    minus the second derivative by the angle of their Givens rotation.
    """
    xp, criterion = get_namespace(criterion), criterion + 1e-30
    scale = (_LOSS_SCALE / criterion)[:, None, None]
    gradient = scale * (derivative.mT - derivative) / 2
    curvature = scale * curvature * (1 - get_identity(curvature.shape[-1], curvature)) + 1
    angle = 2 * xp.max(xp.abs(gradient) / curvature, axis=(1, 2))
    return LossEvaluation(-_LOSS_SCALE * xp.log(criterion), gradient, curvature, angle, statistics)


def maximize_orthogonal(
    evaluate_loss: LossFunction, initial: JacobiState, operand: Array, options: SolverOptions
) -> SolverResult:
    """Minimize a `to_log_loss` whose criterion is computed in the dtype of `operand`."""
    noise = 100 * float(get_namespace(operand).finfo(operand.dtype).eps) * _LOSS_SCALE
    optimizer = LBFGS(evaluate_loss, True, noise, options.on_step)
    return refine_with_lbfgs(optimizer, initial, options.criteria)


def refine_with_lbfgs(
    optimizer: LBFGS, initial: JacobiState, criteria: StoppingCriteria
) -> SolverResult:
    """Sweeps and loss evaluations count as iterations, except the one that confirms a 2 × 2 fit."""

    def should_continue(state: LBFGSState) -> Array:
        return criteria.should_continue(state.n_iter, state.evaluation.convergence_error)

    unmixing, _, n_iter = initial
    state = optimizer.init(unmixing, (), n_iter + 1 if unmixing.shape[-1] > 2 else n_iter)
    return optimizer.run(state, should_continue).to_result()
