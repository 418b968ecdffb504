"""Symmetric FastICA: a simultaneous update of all rows, then symmetric orthogonalization."""

from typing import NamedTuple

from ...backends.arrays import Array
from ...backends.linalg import orthogonalize
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples
from .._interface import StoppingCriteria
from .update import FastICAState, MomentumState, apply_momentum, compute_update, init_momentum


class SymmetricState(NamedTuple):
    iterate: FastICAState
    momentum: MomentumState


def init(iterate: FastICAState, criteria: StoppingCriteria, use_blocks: bool) -> SymmetricState:
    return SymmetricState(iterate, init_momentum(iterate.unmixing))


def should_continue(state: SymmetricState, criteria: StoppingCriteria) -> Array:
    return criteria.should_continue(state.iterate.n_iter, state.iterate.convergence_error)


def step(
    state: SymmetricState, samples: Samples, contrast: Contrast, criteria: StoppingCriteria
) -> SymmetricState:
    target, nongaussianity = compute_update(samples, state.momentum.lookahead, contrast)
    unmixing, n_iter = orthogonalize(target), state.iterate.n_iter + 1
    momentum, error = apply_momentum(state.momentum, unmixing, n_iter)
    return SymmetricState(FastICAState(unmixing, nongaussianity, n_iter, error), momentum)
