"""The fixed-point update of Hyvärinen (1999) with momentum, for symmetric and deflation FastICA."""

from typing import NamedTuple

from ...backends.arrays import Array, get_namespace, may_have_true
from ...backends.elementwise import row_dot
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples, compute_moments

_STEPS_WITHOUT_MOMENTUM = 6  # well-separated sources converge within these, and faster without it
_MOMENTUM = 0.7
_OVERRELAXATION = 0.6
_MAX_ERROR_FOR_MOMENTUM = 0.1
_SLOW_RATE, _OSCILLATING_RATE = 0.5, -0.6  # thresholds on the contraction rate
MOMENTUM_CONSTANTS = (  # in the order that the CPU kernel reads
    _STEPS_WITHOUT_MOMENTUM,
    _MOMENTUM,
    _OVERRELAXATION,
    _MAX_ERROR_FOR_MOMENTUM,
    _SLOW_RATE,
    _OSCILLATING_RATE,
)


class FastICAState(NamedTuple):
    unmixing: Array  # (n_restarts, n, n)
    nongaussianity: Array  # (n_restarts, n): E[y g(y) - g'(y)], 0 for a Gaussian by Stein's lemma
    n_iter: Array  # (n_restarts,)
    convergence_error: Array  # (n_restarts,), the largest `1 - |cos|` of a row's last update

    @property
    def objective(self) -> Array:
        return row_dot(self.nongaussianity, self.nongaussianity)


class MomentumState(NamedTuple):
    lookahead: Array  # (n_restarts, n_rows, n), the rows at which the next update is evaluated
    last_update: Array  # the last displacement without momentum
    last_step: Array  # the last displacement with momentum


def compute_update(samples: Samples, rows: Array, contrast: Contrast) -> tuple[Array, Array]:
    """The unnormalized fixed-point update of (n_batch, n_rows, n) rows, and their non-Gaussianity.

    A subsample is only approximately white. Its `covariance` cancels an error that would
    otherwise be several times the signal.
    """
    mean_g_z, mean_g_prime, _, _ = compute_moments(samples, rows, contrast)
    direction = rows if samples.covariance is None else rows @ samples.covariance
    # The 1e-12 keeps a row with no signal unchanged.
    target = mean_g_z - (mean_g_prime - 1e-12)[..., None] * direction
    nongaussianity = row_dot(target, rows)
    # Preserving each row's sign makes successive steps comparable.
    return target * get_namespace(rows).sign(nongaussianity)[..., None], nongaussianity


def init_momentum(rows: Array) -> MomentumState:
    zeros = 0 * rows
    return MomentumState(rows, zeros, zeros)


def apply_momentum(state: MomentumState, rows: Array, n_iter: Array) -> tuple[MomentumState, Array]:
    """Extrapolate from the updated `rows`, and return the update's largest `1 - |cos|` too.

    On real recordings convergence is slow and monotone, and over-relaxation with momentum halves
    the iteration count. Gaussian outputs oscillate, and a half step damps them. Neither changes
    the fixed points.
    """
    xp, (lookahead, last_update, last_step) = get_namespace(rows), state
    update = rows - lookahead
    error = 0.5 * xp.max(row_dot(update, update), axis=-1)
    is_enabled = n_iter > _STEPS_WITHOUT_MOMENTUM
    if not may_have_true(is_enabled):
        return MomentumState(rows, update, update), error

    def matrix_dot(a: Array, b: Array) -> Array:
        return xp.sum(a * b, axis=(-2, -1))

    # `residual / step_norm2` is the secant estimate of the contraction rate along the last step.
    # The updates alone would mislead: after a half step, the other half resembles slow convergence.
    step_norm2 = matrix_dot(last_step, last_step)
    residual = step_norm2 + matrix_dot(update - last_update, last_step)
    is_aligned = matrix_dot(update, last_update) > _SLOW_RATE * matrix_dot(last_update, last_update)
    is_slow = is_enabled & is_aligned & (residual > _SLOW_RATE * step_norm2)
    is_oscillating = is_enabled & (residual < _OSCILLATING_RATE * step_norm2)
    correction = xp.where(
        (is_slow & (error < _MAX_ERROR_FOR_MOMENTUM))[:, None, None],
        _MOMENTUM * last_step + _OVERRELAXATION * update,
        xp.where(is_oscillating[:, None, None], -0.5 * update, 0.0),
    )
    return MomentumState(rows + correction, update, update + correction), error
