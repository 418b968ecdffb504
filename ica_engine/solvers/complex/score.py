"""Each output's score function in the complex plane, by least squares (Pham and Garat, 1997).

The score is the gradient of the negative log density. Integration by parts gives its projection
onto any features f without the density: the coefficients are inv(E[f f']) E[grad f]. The features
are tanh ridges along four directions, the output's two parts, and a constant. Since
tanh' = 1 - tanh², two matrix products give every mean that this needs.
"""

from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace
from ...backends.host_state import get_sample_dtype
from ...reductions.ridges import sum_ridges

# (slope, center), for unit variance. Three scales at zero fit sparse sources. The others fit rings
# and constellations: 0.63 lies between the levels of 16-QAM.
_RIDGES = np.array([(1.5, 0), (5, 0), (20, 0), (4, -0.63), (4, 0.63), (2, -1.3), (2, 1.3)])
_ANGLES = np.arange(4) * np.pi / 4
_SLOPES = np.tile(_RIDGES[:, 0], len(_ANGLES))
# (n_ridges, 3): the weights of the real part, the imaginary part and the constant.
_WEIGHTS = _SLOPES[:, None] * np.column_stack(
    [
        np.cos(_ANGLES).repeat(len(_RIDGES)),
        np.sin(_ANGLES).repeat(len(_RIDGES)),
        -np.tile(_RIDGES[:, 1], len(_ANGLES)),
    ]
)
N_RIDGES = len(_WEIGHTS)
# A noiseless constellation has infinite Fisher information. This penalty keeps it finite, and the
# Gram matrix invertible in float32.
_MIN_PENALTY = 1e-4
_TEST_PENALTY = 0.02  # of the first fit; constant, so that its null distribution scales as 1 / n
_NULL_NONGAUSSIANITY = 40.0  # times n_samples: the first fit's mean for a Gaussian, by simulation
# Over n_samples, the weight of a ridge's squared slope in the penalty of a nearly Gaussian output.
_PENALTY_SAMPLES = 100.0
_WEAK_NONGAUSSIANITY = 0.03  # at which that penalty is halved
_RIDGE_PENALTIES = np.diag(np.r_[_SLOPES**2, 0, 0, 0])
_MIN_PENALTIES = _MIN_PENALTY * np.eye(N_RIDGES + 3)


class ScoreMoments(NamedTuple):
    """Means for each restart and output, of its two-dimensional score."""

    cross: Array  # (n_restarts, n, 2, 2n), its product with the samples
    information: Array  # (n_restarts, n, 2, 2), its Jacobian: the Fisher information for location
    variances: Array  # (n_restarts, n, 2, 2), the covariance of the output's two parts
    nongaussianity: Array  # (n_restarts, n), the relative excess of that over a Gaussian's


def fit_scores(samples: Array, covariance: Array, rows: Array) -> ScoreMoments:
    """Fit the scores of the unit-variance outputs of `rows`, (n_restarts, n, 2, 2n)."""
    xp, n_samples = get_namespace(rows), samples.shape[1]

    def convert_constant(values: np.ndarray) -> Array:
        return asarray_like(values, rows, rows.dtype)

    # (n_restarts, n, 3, 2n + 1): from the samples to an output's two parts and the constant.
    n_parts = rows.shape[-1]
    linear = convert_constant(np.eye(3, 2)) @ rows @ convert_constant(np.eye(n_parts, n_parts + 1))
    linear += convert_constant(np.eye(3, n_parts + 1, n_parts - 2) * [[0], [0], [1]])
    weights = convert_constant(_WEIGHTS)
    operands = (xp.astype(x, get_sample_dtype(samples, rows)) for x in (linear, weights))
    ridge_cross, ridge_gram = (sums / n_samples for sums in sum_ridges(samples, *operands))

    cross = xp.concat((ridge_cross, linear @ covariance), axis=-2)
    mixed_gram = cross @ linear.mT
    gram = xp.concat((ridge_gram, mixed_gram[..., :N_RIDGES, :].mT), axis=-2)
    gram = xp.concat((gram, mixed_gram), axis=-1)
    gram = gram + convert_constant(_MIN_PENALTIES)
    linear_gradients = xp.zeros_like(linear[..., :2]) + convert_constant(np.eye(3, 2))
    ridge_gradients = (1 - xp.linalg.diagonal(ridge_gram))[..., None] * weights[:, :2]
    gradients = xp.concat((ridge_gradients, linear_gradients), axis=-2)
    variances = mixed_gram[..., -3:-1, :2]
    gaussian_information = xp.linalg.inv(gram[..., -3:-1, -3:-1])

    def solve_penalized(penalty: Array) -> tuple[Array, Array, Array]:
        coefficients = xp.linalg.solve(gram + penalty, gradients)
        information = coefficients.mT @ gradients
        excess = xp.linalg.trace((information - gaussian_information) @ variances)
        return coefficients, information, excess

    # The sampling error of a ridge's mean derivative grows with its slope. It matters only where
    # the score is nearly linear, so a first fit's non-Gaussianity relaxes the second's penalty.
    penalty = convert_constant(_RIDGE_PENALTIES)
    nongaussianity = solve_penalized(_TEST_PENALTY * penalty)[2]
    excess = xp.maximum(nongaussianity - _NULL_NONGAUSSIANITY / n_samples, 0.0)
    weight = _PENALTY_SAMPLES / n_samples / (1 + (excess / _WEAK_NONGAUSSIANITY) ** 2)
    coefficients, information, _ = solve_penalized(weight[..., None, None] * penalty)
    return ScoreMoments((coefficients.mT @ cross)[..., :-1], information, variances, nongaussianity)
