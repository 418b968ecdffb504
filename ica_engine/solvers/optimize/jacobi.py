"""Closed-form Givens angles, and Jacobi sweeps that rotate all pairs of rows simultaneously.

In the plane of a pair, these criteria vary as the cosine of four times the angle. So the optimal
angle t is represented by a phasor: a positive multiple of (sin 4t, cos 4t).
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from ...backends.arrays import Array, get_device, get_namespace
from ...backends.linalg import orthogonalize
from ...backends.loop import while_loop
from ...reductions.moments.pairs import compute_fourth_moments
from .._interface import create_iteration_counts

Phasor: TypeAlias = tuple[Array, Array]

_MAX_SWEEPS = 12  # a few escape the saddle points; on real recordings, more converge slowly


class JacobiState(NamedTuple):
    unmixing: Array  # (1, n, n)
    max_angle: Array  # (1,), of the last sweep
    n_iter: Array  # (1,)


def rotate_all_pairs(
    compute_phasors: Callable[[Array], Phasor], initial: Array, angle_tol: float, max_iter: int
) -> JacobiState:
    """Sweep from `initial` (n, n) until no angle exceeds `angle_tol`. One iteration stays unused.

    Jacobi's method applies Givens rotations in sequence. Summing them instead needs about as many
    sweeps, and each sweep is then a few matrix products.
    """
    xp, n_components = get_namespace(initial), initial.shape[0]
    max_sweeps = min(_MAX_SWEEPS, max_iter - 1) if n_components > 2 else 1
    indices = xp.arange(n_components, device=get_device(initial))
    # Both signs of 45° are optimal, but the rows of a pair must agree: use the upper triangle only.
    upper_quarter = xp.astype(indices[:, None] < indices, initial.dtype) / 4

    def should_continue(state: JacobiState) -> Array:
        return (state.max_angle > angle_tol) & (state.n_iter < max_sweeps)

    def step(state: JacobiState) -> JacobiState:
        angles = xp.atan2(*compute_phasors(state.unmixing[0, ...])) * upper_quarter
        tangents = xp.tan(angles)  # which makes the rotation exact for disjoint pairs
        unmixing = orthogonalize(state.unmixing + (tangents - tangents.mT) @ state.unmixing)
        max_angle = xp.max(xp.abs(angles[None, ...]), axis=(1, 2))
        return JacobiState(unmixing, max_angle, state.n_iter + 1)

    batch = initial[None, ...]
    state = JacobiState(batch, xp.ones_like(batch[:, 0, 0]), create_iteration_counts(batch))
    return while_loop(step, state, should_continue)


def compute_moment_phasor(m40: Array, m31: Array, m22: Array, m13: Array, m04: Array) -> Phasor:
    """The phasor that rotates whitened u toward v, from the means of u⁴, u³v, u²v², uv³ and v⁴.

    Take the pair as one complex z, at an angle t from sources with kurtoses a and b. Then
    E z⁴ = (a + b) exp(4it), E |z|² z² = (a - b) exp(2it), and E |z|⁴ = a + b + 8.
    """
    kurtosis_sum, real, imag = m40 + m04 + 2 * m22 - 8, m40 - m04, 2 * (m31 + m13)
    # The sum of both estimates of exp(4it) is valid for kurtoses of either sign.
    sine = kurtosis_sum * 4 * (m31 - m13) + 2 * real * imag
    return sine, kurtosis_sum * (m40 + m04 - 6 * m22) + real * real - imag * imag


def compute_moment_angle(whitened: Array, unmixing: Array, partner: Array, sign: Array) -> Array:
    """The Givens angle (n_restarts, n) from each row toward its `partner`, by fourth moments.

    `sign` is 1 for the first row of a pair, -1 for the second, and 0 for an unpaired row.
    """
    xp = get_namespace(unmixing)
    m40, m31, m22 = compute_fourth_moments(whitened, unmixing, partner)
    m13, m04 = (xp.take_along_axis(moment, partner, axis=1) for moment in (m31, m40))
    angle = xp.atan2(*compute_moment_phasor(m40, m31, m22, m13, m04)) / 4
    return sign * xp.where(sign > 0, angle, xp.take_along_axis(angle, partner, axis=1))
