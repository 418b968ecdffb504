from typing import NamedTuple
from unittest import mock

import numpy as np

from ica_engine.reductions.moments.dispatch import Moments, Samples
from ica_engine.solvers._interface import StoppingCriteria
from ica_engine.solvers.fixed_point import symmetric, update
from ica_engine.solvers.fixed_point.cuda_launch import (
    ERROR,
    LENGTH,
    N_ITER,
    NONGAUSSIANITY,
    DeviceState,
)


class UpdateArguments(NamedTuple):
    partials: np.ndarray
    n_parts: int
    partial_stride: int
    part_lanes: int
    padded_length: float
    g_prime_at_zero: float
    sums: np.ndarray
    active: np.ndarray
    tickets: np.ndarray
    restarts: np.ndarray


def split_arguments(arguments):
    n_fields = len(DeviceState._fields)
    return DeviceState(*arguments[:n_fields]), arguments[n_fields:]


def run_step(device, slots, restarts, whitened=None, contrast=None):
    """Apply `symmetric.step` to `restarts` in place, and return the mask of the unfinished ones."""
    status, criteria = device.status, StoppingCriteria(device.tol, device.max_iter)
    covariance = device.covariance if np.ndim(device.covariance) else None  # null is a scalar
    covariance = covariance[restarts] if device.covariance_stride else covariance
    state = symmetric.SymmetricState(
        update.FastICAState(None, None, status[restarts, N_ITER], None),
        update.MomentumState(device.lookahead[slots], *device.momentum[restarts].swapaxes(0, 1)),
    )
    state = symmetric.step(state, Samples(whitened, covariance=covariance), contrast, criteria)
    device.unmixing[restarts], status[restarts, NONGAUSSIANITY:] = state.iterate[:2]
    status[restarts, N_ITER], status[restarts, ERROR] = state.iterate[2:]
    device.lookahead[slots] = state.momentum.lookahead
    device.momentum[restarts] = np.stack(state.momentum[1:], axis=1)
    return symmetric.should_continue(state, criteria)


def run_kernel(launch, *arguments):
    device, others = split_arguments(arguments)
    args, n = UpdateArguments(*others), device.n
    if not (slots := np.flatnonzero(args.active)).size:
        return
    restarts = args.restarts[slots]
    sums = args.partials.reshape(args.n_parts, -1, n, args.partial_stride)[:, slots]
    sums = sums.sum(axis=0, dtype=float)
    lengths = device.status[restarts, LENGTH, None] if args.padded_length else np.ones((1, 1))
    g_prime = sums[..., n] - (args.padded_length - lengths) * args.g_prime_at_zero
    moments = Moments(sums[..., :n] / lengths[..., None], g_prime / lengths)
    with mock.patch.object(update, "compute_moments", return_value=moments):
        args.active[slots] = run_step(device, slots, restarts)
