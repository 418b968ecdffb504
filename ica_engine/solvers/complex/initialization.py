"""The initialization: a symmetric fixed-point iteration, and the outputs' phases.

The update keeps its term in the pseudo-covariance, so noncircular sources are fixed points too.
"""

import math
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace
from ...backends.host_state import get_sample_dtype, offload_to_samples
from ...backends.linalg import orthogonalize
from ...backends.loop import while_loop
from ...backends.settings import jit_if_jax
from ...chunking.tiles import ArrayTuple, sum_tiles
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Moments, Samples, compute_moments
from .._interface import SolverOptions, StoppingCriteria
from .representation import merge_outputs, project_to_complex, split_outputs

# The likelihood has local maxima at this iteration's saddle points, which it leaves slowly. With a
# tolerance of 1e-3 on 1 - |cos|, 1% of fits to constellations would stop at one.
_TOL, _MAX_ITER = 1e-9, 30
# A constant-modulus source with a duty cycle d has the kurtosis 1/d - 2, which is zero at d = 0.5.
# Its mean of exp(-rate |y|²) is a Gaussian's at d = 0.63 for a rate of 1, which leaves both
# contrasts weak between the two. For a rate of 2 that is at d = 0.71, where the kurtosis is -0.6.
_GAUSSIAN_RATE = 2.0
_MIN_CIRCULARITY = 0.1  # |E y²| above which it sets the phase; 4.5 standard errors at 2,000 samples
# Polynomials of a complex y are sums of powers of its projections p = Re(y exp(-iθ)), which the
# real moments pass computes. Over k angles θ in steps of π / k, the other harmonics cancel:
# |y|² y = 8/9 Σ p³ exp(iθ) for k = 3, and y⁴ = 16/5 Σ p⁴ exp(4iθ) for k = 5.
_CUBIC_ANGLES, _QUARTIC_ANGLES = np.arange(3) * np.pi / 3, np.arange(5) * np.pi / 5
_CUBIC_AXES, _QUARTIC_AXES = (np.c_[np.cos(x), np.sin(x)] for x in (_CUBIC_ANGLES, _QUARTIC_ANGLES))
_QUARTIC_HARMONICS = np.c_[np.cos(4 * _QUARTIC_ANGLES), np.sin(4 * _QUARTIC_ANGLES)]


class FixedPoint(NamedTuple):
    unmixing: Array  # (n_restarts, 2n, 2n), unitary
    n_iter: Array  # (n_restarts,)
    convergence_error: Array  # (n_restarts,)
    nongaussianity: Array  # (n_restarts, n); with the cubic nonlinearity, the kurtosis


@jit_if_jax("options", "is_cubic")
def find_fixed_point(
    samples: Array,
    covariance: Array,
    initial_unmixing: Array,
    n_iter: Array,
    options: SolverOptions,
    is_cubic: bool,
) -> FixedPoint:
    """Iterate with the nonlinearity g(y) = |y|² y, or else exp(-rate |y|²) y, from `n_iter` on."""
    xp, n = get_namespace(initial_unmixing), initial_unmixing.shape[-1] // 2
    n_samples = samples.shape[1]
    max_iter = xp.minimum(n_iter + _MAX_ITER, options.criteria.max_iter // 2)
    criteria, dtype = StoppingCriteria(_TOL, max_iter), get_sample_dtype(samples, initial_unmixing)

    def step(state: FixedPoint) -> FixedPoint:
        rows = split_outputs(state.unmixing)
        cross = rows @ covariance[:-1, :-1]
        # For g(y) = w(|y|²) y, the mean Jacobian is E[w] I + 2 E[w' y y'].
        if is_cubic:
            axes = asarray_like(_CUBIC_AXES, rows, rows.dtype)
            moments = 8 / 9 * axes.mT @ _compute_cube_moments(samples, axes @ rows).mean_g_z
            products = cross @ rows.mT
            mean_weight = xp.linalg.trace(products)
        else:
            sums = _sum_gaussian_terms(samples, xp.astype(state.unmixing, dtype))
            moments, mean_weight = split_outputs(sums[0]) / n_samples, sums[1] / n_samples
            products = -_GAUSSIAN_RATE * moments @ rows.mT
        update = moments - mean_weight[..., None, None] * cross - 2 * products @ cross
        # Gaussian outputs have no update, and the small multiple keeps their rows independent.
        updated = orthogonalize(project_to_complex(merge_outputs(update)) + 1e-9 * state.unmixing)
        overlap = split_outputs(updated) @ rows.mT
        error = 1 - xp.min(xp.hypot(overlap[..., 0, 0], overlap[..., 1, 0]), axis=1)
        return FixedPoint(updated, state.n_iter + 1, error, xp.linalg.trace(update @ rows.mT))

    unmixing = orthogonalize(project_to_complex(initial_unmixing))
    error = xp.full_like(unmixing[:, 0, 0], math.inf if n > 1 else 0.0)
    return while_loop(
        step,
        FixedPoint(unmixing, n_iter, error, xp.zeros_like(unmixing[:, 0, :n])),
        lambda state: criteria.should_continue(state.n_iter, state.convergence_error),
        options.on_step,
    )


def _compute_cube_moments(samples: Array, rows: Array, with_likelihood: bool = False) -> Moments:
    """The cubic contrast's moments, with the leading axes of `rows`, (n_restarts, n, k, 2n)."""
    xp, shape = get_namespace(rows), rows.shape
    flat, real_samples = xp.reshape(rows, (-1, *shape[2:])), Samples(samples[:-1, :])
    moments = compute_moments(real_samples, flat, Contrast("cube"), with_likelihood)
    return Moments(*[xp.reshape(x, (*shape[:2], *x.shape[1:])) for x in moments if x is not None])


@offload_to_samples
def _sum_gaussian_terms(samples: Array, unmixing: Array) -> ArrayTuple:
    """The sums of w y z', shaped as `unmixing`, and of w = exp(-rate |y|²), (n_restarts, n)."""
    xp, (n_restarts, n_rows, _) = get_namespace(samples), unmixing.shape

    def reduce_tile(tile: Array) -> ArrayTuple:
        y = xp.reshape(xp.reshape(unmixing, (-1, n_rows)) @ tile, (n_restarts, 2, n_rows // 2, -1))
        weights = xp.exp(-_GAUSSIAN_RATE * xp.sum(y * y, axis=1))
        products = xp.reshape(y * weights[:, None, ...], (-1, tile.shape[1])) @ tile.mT
        return xp.reshape(products, unmixing.shape), xp.sum(weights, axis=-1)

    return sum_tiles(reduce_tile, (samples[:-1, :],), 1, 3 * n_restarts * n_rows)


def align_phases(samples: Array, covariance: Array, unmixing: Array) -> Array:
    """Rotate each output's major axis, or else the grid of its constellation, onto the axes."""
    xp, rows = get_namespace(unmixing), split_outputs(unmixing)
    variances = rows @ covariance[:-1, :-1] @ rows.mT
    real_2, imaginary_2 = variances[..., 0, 0] - variances[..., 1, 1], 2 * variances[..., 0, 1]
    axes, harmonics = (
        asarray_like(x, rows, rows.dtype) for x in (_QUARTIC_AXES, _QUARTIC_HARMONICS)
    )
    fourth = _compute_cube_moments(samples, axes @ rows, True).mean_contrast @ harmonics
    is_noncircular = xp.hypot(real_2, imaginary_2) > _MIN_CIRCULARITY
    # A square constellation has a negative fourth moment.
    grid_angle = xp.atan2(-fourth[..., 1], -fourth[..., 0]) / 4
    angle = xp.where(is_noncircular, xp.atan2(imaginary_2, real_2) / 2, grid_angle)
    cos, sin = xp.cos(angle), xp.sin(angle)
    rotation = xp.reshape(xp.stack((cos, sin, -sin, cos), axis=-1), (*angle.shape, 2, 2))
    return merge_outputs(rotation @ rows)
