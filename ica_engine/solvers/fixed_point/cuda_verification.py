"""Compares the kernels of symmetric FastICA with their reference, `symmetric.step`."""

import numpy as np

from ...backends import cuda
from ...backends.arrays import Array, asarray_like
from ...backends.linalg import orthogonalize
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples, compute_moments
from ...reductions.moments.reference import compute_second_moments
from .._interface import StoppingCriteria
from . import cuda_launch, symmetric
from .cuda_launch import ERROR, N_ITER, NONGAUSSIANITY, StageKernel
from .update import FastICAState, MomentumState

_N_SAMPLES = 1037
_N_PARTS = 37
_N_ITER = 10  # past the steps without momentum
# Each restart's last update and step, as multiples of its next update. They make the convergence
# slow, oscillating and fast.
_MOMENTUM_FACTORS = np.array([1.0, -1.0, 4.0])[:, None, None]


def measure_error(
    gpu: cuda.Gpu, kernel: StageKernel, probe: Array, contrast: Contrast, n: int
) -> float:
    """The maximum error of the state after one iteration, or two if `kernel` includes the pass."""
    n_steps = 2 if kernel.includes_pass else 1
    criteria = StoppingCriteria(0.0, _N_ITER + n_steps)
    samples, state = _create_problem(n, contrast, criteria)
    whitened = asarray_like(samples.whitened.astype(kernel.dtype), probe)
    device_samples = samples._replace(whitened=whitened)
    device = cuda_launch.upload_state(gpu, state.iterate, device_samples, criteria)
    device = device._replace(momentum=asarray_like(np.stack(state.momentum[1:], axis=1), probe))
    if kernel.includes_pass:
        cuda_launch.bind_solve(gpu, kernel, device, whitened, contrast)()
    else:
        mean_g_z, mean_g_prime, _, _ = compute_moments(samples, state.iterate.unmixing, contrast)
        means = np.column_stack([mean_g_z.reshape(-1, n), mean_g_prime.reshape(-1)])
        fractions = np.random.default_rng(0).dirichlet(np.ones(_N_PARTS))[:, None, None]
        partials = asarray_like((fractions * means).astype(kernel.dtype), probe)
        restarts = np.arange(len(_MOMENTUM_FACTORS))
        slots = cuda_launch.upload_slots(restarts, restarts, probe)
        cuda_launch.bind_update(gpu, kernel, device, slots, partials)()
    for _ in range(n_steps):
        state = symmetric.step(state, samples, contrast, criteria)
    status, (unmixing, nongaussianity, n_iter, error) = device.fetch_status()[0], state.iterate
    pairs = [
        (device.unmixing, unmixing),
        (device.lookahead, state.momentum.lookahead),
        (device.momentum, np.stack(state.momentum[1:], axis=1)),
        (status[:, NONGAUSSIANITY:], nongaussianity),
        (status[:, N_ITER], n_iter),
        (status[:, ERROR], error),
    ]
    return float(np.max([cuda.compute_max_error(*pair) for pair in pairs]))


def _create_problem(
    n: int, contrast: Contrast, criteria: StoppingCriteria
) -> tuple[Samples, symmetric.SymmetricState]:
    """Binary sources and matrices near their solution, so that the update is well-conditioned."""
    rng, n_restarts = np.random.default_rng(0), len(_MOMENTUM_FACTORS)
    rotation = orthogonalize(rng.normal(size=(1, n, n)))
    whitened = rotation[0].T @ rng.choice([-1.0, 1.0], size=(n, _N_SAMPLES))
    has_covariance = contrast.fun == "logcosh"  # so that the other contrasts cover white samples
    samples = Samples(
        whitened, covariance=compute_second_moments(whitened) if has_covariance else None
    )
    rows = orthogonalize(rotation + 0.2 * rng.normal(size=(n_restarts, n, n)) / n**0.5)
    n_iter = np.full(n_restarts, _N_ITER)
    iterate = FastICAState(rows, np.zeros((n_restarts, n)), n_iter, np.ones(n_restarts))
    state = symmetric.init(iterate, criteria, use_blocks=False)
    update = symmetric.step(state, samples, contrast, criteria).momentum.last_update
    momentum = MomentumState(rows, _MOMENTUM_FACTORS * update, _MOMENTUM_FACTORS * update)
    return samples, state._replace(momentum=momentum)
