"""What the maximum-likelihood solvers share: initialization, stopping test and derivatives."""

import math
from collections.abc import Callable
from typing import Literal, TypeAlias

from ..backends.arrays import Array, get_namespace
from ..backends.elementwise import row_dot
from ..backends.host_state import upload_tree
from ..backends.linalg import get_identity
from ..reductions.moments.dispatch import Moments, Samples
from ._interface import SolverOptions, StoppingCriteria
from ._precision import PrecisionStage
from .fixed_point import solver as fastica
from .optimize.lbfgs import LBFGSState

Tolerance: TypeAlias = float | Literal["auto"]

_INIT_TOL, _INIT_MAX_ITER = 1e-3, 50
# With fewer samples for each component, FastICA finds the sources slowly, and learned densities
# would overfit its unfinished solution. It then gets twice the iterations.
_MIN_SAMPLES_PER_COMPONENT = 40
_STALLED_STEP_SIZE = 0.1  # reached after three failed line-search trials


def initialize_with_fastica(
    whitened: Array, initial_unmixing: Array, options: SolverOptions
) -> tuple[Array, Array]:
    """Loosely converged FastICA solutions (n_restarts, n, n), and their iteration counts."""
    n, n_samples = whitened.shape
    max_iter = _INIT_MAX_ITER * (2 if n_samples < _MIN_SAMPLES_PER_COMPONENT * n else 1)
    criteria = StoppingCriteria(_INIT_TOL, min(max_iter, options.criteria.max_iter // 2))
    loose = fastica.FastICAOptions(criteria, options.on_step)
    result = fastica.solve(whitened, initial_unmixing, loose)
    return upload_tree((result.unmixing, result.n_iter), initial_unmixing)


def estimate_max_sampling_error(n_components: int, n_samples: int) -> float:
    """The largest error among `n_components**2` sample means of variables with unit variance.

    The largest of m standard normal values is about `sqrt(2 log m)`.
    """
    return math.sqrt(4 * math.log(n_components) / n_samples)


def estimate_loss_noise(samples: Samples) -> float:
    """The rounding error of a log likelihood that is computed from `samples`."""
    whitened = samples.whitened
    return 32 * float(get_namespace(whitened).finfo(whitened.dtype).eps) * int(whitened.shape[0])


def create_stage_test(stage: PrecisionStage) -> Callable[[LBFGSState], Array]:
    """The continuation test of L-BFGS in `stage`, which also ends where rounding stalls it."""

    def should_continue(state: LBFGSState) -> Array:
        error = state.evaluation.convergence_error
        is_active = stage.criteria.should_continue(state.n_iter, error)
        if not stage.stall_error:
            return is_active
        return is_active & ((error >= stage.stall_error) | (state.step_size > _STALLED_STEP_SIZE))

    return should_continue


def compute_loss_terms(unmixing: Array, moments: Moments) -> tuple[Array, Array, Array]:
    """The negative log likelihood (n_restarts,), its relative gradient and its Hessian diagonal.

    The last two have the shape of `unmixing`. The Hessian assumes independent outputs.
    """
    assert moments.mean_contrast is not None
    assert moments.curvature is not None
    xp, identity = get_namespace(unmixing), get_identity(unmixing.shape[-1], unmixing)
    loss = xp.sum(moments.mean_contrast, axis=-1) - xp.linalg.slogdet(unmixing).logabsdet
    off_diagonal = moments.mean_g_prime[..., None] * row_dot(unmixing, unmixing)[:, None, :]
    curvature = xp.where(identity > 0, moments.curvature[..., None], off_diagonal)
    return loss, moments.mean_g_z @ unmixing.mT - identity, curvature
