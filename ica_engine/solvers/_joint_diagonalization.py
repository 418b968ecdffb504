"""Orthogonal approximate joint diagonalization of symmetric matrices, for JADE and SOBI.

It maximizes the sum of the squared diagonals (Cardoso and Souloumiac, 1993).
"""

from functools import partial

import numpy as np

from ..backends.arrays import Array, asarray_like, get_namespace
from ..backends.elementwise import row_dot
from ..backends.host_state import offload_to_samples, place_state
from ..backends.settings import jit_if_jax
from ..reductions import packed
from ._interface import SolverOptions, SolverResult
from .optimize.ascent import maximize_orthogonal, to_log_loss
from .optimize.jacobi import JacobiState, Phasor, rotate_all_pairs
from .optimize.lbfgs import LossEvaluation

_MIN_COMPONENTS_TO_COMPRESS = 10
_ANGLE_TOL = 0.002  # the next sweep would rotate by a few percent of this
_COMPRESSED_ANGLE_TOL = 0.02


@jit_if_jax("n_components", "options")
def joint_diagonalize(matrices: Array, n_components: int, options: SolverOptions) -> SolverResult:
    """Diagonalize packed `matrices`, (n_matrices, n (n + 1) / 2), by Jacobi sweeps and L-BFGS."""
    matrices = place_state(matrices, matrices, matrices.size)
    operand = packed.to_diagonal_layout(matrices, n_components)

    def evaluate_loss(unmixing: Array, _: object) -> LossEvaluation:
        derivative, products = packed.sum_diagonal_terms(operand, unmixing[0, ...], lambda d: (d,))
        squares = get_namespace(products).linalg.diagonal(products)
        curvature = 4 * (squares[:, None] + squares - 2 * products)
        criterion = get_namespace(squares).sum(squares, keepdims=True)
        return to_log_loss(criterion, 4 * derivative[None, ...], curvature[None, ...])

    initial = run_jacobi_sweeps(matrices, n_components, _ANGLE_TOL, options.criteria.max_iter)
    return maximize_orthogonal(evaluate_loss, initial, matrices, options)


def run_jacobi_sweeps(matrices: Array, n: int, angle_tol: float, max_iter: int) -> JacobiState:
    """Sweep packed n × n `matrices`, from the eigenvectors of a pseudorandom linear combination."""
    if n >= _MIN_COMPONENTS_TO_COMPRESS and matrices.shape[0] > n:
        # Matrices with common eigenvectors span only n dimensions, which their diagonals identify.
        indices = asarray_like(np.diag(packed.get_triangle(n).position), matrices)
        diagonals = place_state(
            get_namespace(matrices).take(matrices, indices, axis=1), matrices, n * n
        )
        matrices = (
            asarray_like(get_namespace(diagonals).linalg.qr(diagonals).Q.mT, matrices) @ matrices
        )
        angle_tol = max(angle_tol, _COMPRESSED_ANGLE_TOL)
    matrices = place_state(matrices, matrices, matrices.size)
    unpacked = packed.unpack_batch_last(matrices, n)
    weights = asarray_like(np.cos(np.arange(matrices.shape[0]) ** 2), matrices, matrices.dtype)
    combination = place_state(unpacked @ weights, matrices, n * n)
    initial = get_namespace(combination).linalg.eigh(combination).eigenvectors.mT
    return rotate_all_pairs(partial(_compute_phasors, unpacked), initial, angle_tol, max_iter)


@offload_to_samples
def _compute_phasors(unpacked: Array, unmixing: Array) -> Phasor:
    """The angles of Cardoso and Souloumiac, for matrices of shape (n, n, n_matrices)."""
    entries, diagonal = packed.apply_congruence(unpacked, unmixing)
    gap = diagonal[:, None, :] - diagonal
    return row_dot(gap, entries), row_dot(gap, gap) / 4 - row_dot(entries, entries)
