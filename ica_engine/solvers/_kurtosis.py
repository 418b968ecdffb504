"""Kurtosis maximization: a closed-form Givens rotation for two signals, and sweeps for more."""

from ..backends.arrays import Array, get_device, get_namespace, get_widest_float
from ..backends.host_state import place_state
from ..backends.settings import jit_if_jax
from ..reductions.contrasts import Contrast
from ..reductions.cumulants import compute_pair_moments
from ..reductions.moments.dispatch import Samples, compute_moments
from ._interface import SolverOptions, SolverResult
from .optimize.ascent import maximize_orthogonal, to_log_loss
from .optimize.jacobi import Phasor, compute_moment_phasor, rotate_all_pairs
from .optimize.lbfgs import LossEvaluation

_ANGLE_TOL = 0.05  # loose, because the sweeps do not converge to the maximum that L-BFGS seeks


@jit_if_jax("options")
def solve(whitened: Array, options: SolverOptions) -> SolverResult:
    """The statistic is each excess "kurtosis" κ. For n > 2, L-BFGS maximizes Σ √(1 + κ²)."""
    (n_components, n_samples), dtype = whitened.shape, get_widest_float(whitened)
    identity = get_namespace(whitened).eye(n_components, dtype=dtype, device=get_device(whitened))
    identity = place_state(identity, whitened, n_components**2)
    xp = get_namespace(identity)

    def compute_phasors(unmixing: Array) -> Phasor:
        m31, m22 = compute_pair_moments(whitened, unmixing)
        m04 = xp.linalg.diagonal(m22)
        return compute_moment_phasor(m04[:, None], m31, m22, m31.mT, m04)

    def evaluate_loss(unmixing: Array, _: object) -> LossEvaluation:
        m31 = compute_moments(Samples(whitened), unmixing, Contrast("cube")).mean_g_z @ unmixing.mT
        kurtosis = xp.linalg.diagonal(m31) - 3
        # In Σ κ², one impulsive source could outweigh the rest by 1e9, and stall L-BFGS.
        magnitude = xp.sqrt(1 + kurtosis * kurtosis)
        row_curvature = (kurtosis * kurtosis + 24 / n_samples) / magnitude  # plus sampling variance
        derivative = 4 * (kurtosis / magnitude)[..., None] * m31
        curvature = 4 * (row_curvature[..., None] + row_curvature[:, None, :])
        loss = to_log_loss(xp.sum(magnitude, axis=1), derivative, curvature, kurtosis=kurtosis)
        if n_components == 2:  # the closed-form rotation is final
            return loss._replace(convergence_error=0 * loss.convergence_error)
        return loss

    initial = rotate_all_pairs(compute_phasors, identity, _ANGLE_TOL, options.criteria.max_iter)
    return maximize_orthogonal(evaluate_loss, initial, whitened, options)
