"""Maximum likelihood for an ICA mixture (Lee, Lewicki and Sejnowski, 2000).

Each round takes an EM step on the priors and the densities, and then a few L-BFGS steps on all the
unmixing matrices together. Those minimize the mixture's own loss, with new posteriors in every
pass, so they converge faster than EM does where the models overlap.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, to_host
from ...backends.host_state import upload_tree
from ...backends.loop import StepCallback
from ...reductions.mixture import count_weighted_bins, sum_weighted_moments
from ...reductions.moments.dispatch import Samples
from ...reductions.score_table import N_BINS
from ...solvers._interface import StoppingCriteria
from ...solvers._likelihood import estimate_loss_noise
from ...solvers.optimize.lbfgs import LBFGS, LBFGSState, LossEvaluation
from .model import Mixture, fit_densities

_STEPS_PER_ROUND = 6
_ROUND_TOL = 0.3  # in standard errors of the gradient
# The samples are white and in float32, so an output with a smaller scale is mostly rounding error.
_MIN_OUTPUT_SCALE = 1e-6
_SAMPLES_PER_COMPONENT = 10


class MixtureResult(NamedTuple):
    mixture: Mixture
    objective: float = -math.inf  # the regularized mean log likelihood of the whitened samples
    n_iter: int = 0
    gain: float = math.inf  # of the last round, for each sample and component
    is_degenerate: bool = False  # whether the next round would have let a model collapse


def get_min_model_size(n_components: int) -> int:
    """The fewest samples for one model. At `n_components` samples its likelihood is unbounded."""
    return _SAMPLES_PER_COMPONENT * max(n_components, 5)


def maximize_likelihood(
    samples: Array, mixture: Mixture, criteria: StoppingCriteria, on_step: StepCallback
) -> MixtureResult:
    """Run rounds from `mixture`. `samples` is as in `reductions.mixture`."""
    n, n_samples = samples.shape[0] - 1, samples.shape[1]
    result, noise = MixtureResult(mixture), estimate_loss_noise(Samples(samples))
    state: LBFGSState | None = None
    while result.gain >= criteria.tol and result.n_iter < criteria.max_iter:
        if state is not None:
            mixture = _refit_densities(samples, result.mixture)
            if _has_collapsed(mixture, n_samples):
                return result._replace(is_degenerate=True)
        loss = partial(_evaluate_loss, samples, mixture)
        optimizer = LBFGS(loss, False, noise, on_step, mixture.weights[:, None, None])
        initial = optimizer.init(mixture.unmixing[None], (), np.array([result.n_iter + 1]))
        if state is not None:
            initial = initial._replace(history=state.history)
        max_iter = min(result.n_iter + 1 + _STEPS_PER_ROUND, criteria.max_iter)
        state = optimizer.run(initial, partial(_should_continue, max_iter))

        objective, n_iter = -float(state.evaluation.loss[0]), int(state.n_iter[0])
        gain = (objective - result.objective) / n
        if not gain > 0:
            return result._replace(n_iter=n_iter, gain=0.0)
        mixture = mixture._replace(unmixing=state.unmixing[0])
        result = MixtureResult(mixture, objective, n_iter, gain)
    return result


def _should_continue(max_iter: int, state: LBFGSState) -> np.ndarray:
    criteria = StoppingCriteria(_ROUND_TOL, max_iter)
    return np.asarray(criteria.should_continue(state.n_iter, state.evaluation.convergence_error))


def _has_collapsed(mixture: Mixture, n_samples: int) -> bool:
    """Whether a model has too few samples, or samples that lie in a subspace."""
    min_size = get_min_model_size(mixture.centers.shape[1]) / 2
    scales = mixture.density.location_scale[..., 1] / np.linalg.norm(mixture.unmixing, axis=2)
    return not (n_samples * mixture.weights.min() >= min_size and scales.min() > _MIN_OUTPUT_SCALE)


def _refit_densities(samples: Array, mixture: Mixture) -> Mixture:
    bins = upload_tree(np.float32(mixture.density.location_scale.reshape(-1, 2)), samples)
    counts = to_host(count_weighted_bins(samples, mixture.upload_operands(samples), bins))
    counts = counts.astype(float).reshape(*mixture.scales.shape, N_BINS)
    return fit_densities(
        samples, mixture.unmixing, mixture.centers, mixture.density, counts, mixture.inflation
    )


def _evaluate_loss(
    samples: Array, mixture: Mixture, unmixing: np.ndarray, _: object
) -> LossEvaluation:
    """The loss at `unmixing`, (1, n_models, n, n), with the other parameters from `mixture`."""
    (n_models, n), n_samples = mixture.centers.shape, samples.shape[1]
    operands = mixture._replace(unmixing=unmixing[0]).upload_operands(samples)
    means = to_host(sum_weighted_moments(samples, operands)).astype(float) / n_samples
    moments = means[: n_models * n].reshape(n_models, n, n + 1)
    mean_g_z = moments[..., :n] - moments[..., n:] * mixture.centers[:, None, :]
    gradient = mean_g_z @ unmixing.mT - means[n_models * n : -1, n:, None] * np.eye(n)
    # The variance of an entry of the gradient is its Fisher information over `n_samples`.
    information = mixture.weights[:, None, None] * np.maximum(mixture.curvature, 1.0)
    error = np.max(abs(gradient) * np.sqrt(n_samples / information), axis=(1, 2, 3))
    return LossEvaluation(-means[-1, n:], gradient, mixture.curvature[None], error, {})
