"""Deflation FastICA: each row is orthogonalized against the earlier rows, and ignores later ones.

So a row need not wait for the earlier ones to converge. A block of rows has the same fixed points,
and shares each pass over the samples. Each restart proceeds to its next block independently.
`max_iter` applies to each block, and `n_iter` is the maximum over the blocks.
"""

from typing import NamedTuple

from ...backends.arrays import Array, get_device, get_namespace, may_have_true
from ...backends.linalg import get_identity, gram_schmidt
from ...backends.loop import tree_where
from ...backends.utils import ceil_div
from ...reductions.contrasts import Contrast
from ...reductions.moments.dispatch import Samples
from .._interface import StoppingCriteria
from .update import FastICAState, MomentumState, apply_momentum, compute_update, init_momentum

_MAX_BLOCK_SIZE = 12  # on real recordings, later rows of a larger block only wait for the earlier


class DeflationState(NamedTuple):
    iterate: FastICAState
    momentum: MomentumState
    selector: Array  # (n_restarts, block_size, n): the block's rows of I, or zero past the last row
    projector: Array  # (n_restarts, n, n), onto the orthogonal complement of the earlier blocks
    block_iter: Array  # (n_restarts,)
    initial_iter: Array  # (n_restarts,): iterations of earlier stages, from which each block counts


def init(iterate: FastICAState, criteria: StoppingCriteria, use_blocks: bool) -> DeflationState:
    xp, (unmixing, _, n_iter, error) = get_namespace(iterate.unmixing), iterate
    n = unmixing.shape[1]
    block_size = ceil_div(n, ceil_div(n, _MAX_BLOCK_SIZE)) if use_blocks else 1
    is_active = criteria.should_continue(n_iter, error)
    projector = xp.where(is_active[:, None, None], get_identity(n, unmixing), 0.0)
    iterate = iterate._replace(convergence_error=xp.where(is_active, 0.0, error))
    momentum, selector = init_momentum(unmixing[:, :block_size, :]), projector[:, :block_size, :]
    return DeflationState(iterate, momentum, selector, projector, n_iter, n_iter)


def should_continue(state: DeflationState, criteria: StoppingCriteria) -> Array:
    return get_namespace(state.selector).any(state.selector[:, 0, :] > 0, axis=1)


def step(
    state: DeflationState, samples: Samples, contrast: Contrast, criteria: StoppingCriteria
) -> DeflationState:
    iterate, momentum, selector, projector, block_iter, initial_iter = state
    target, nongaussianity = compute_update(samples, momentum.lookahead, contrast)
    # Project twice: one projection is inexact when it cancels most of the row.
    rows, block_iter = gram_schmidt(target @ projector @ projector), block_iter + 1
    momentum, error = apply_momentum(momentum, rows, block_iter)
    is_done = ~criteria.should_continue(block_iter, error)
    same_block = DeflationState(iterate, momentum, selector, projector, block_iter, initial_iter)
    if not may_have_true(is_done):
        return same_block

    def scatter_block(array: Array, block: Array) -> Array:
        return array + selector.mT @ (block - selector @ array)

    xp, (_, block_size, n) = get_namespace(selector), selector.shape
    updated = FastICAState(
        scatter_block(iterate.unmixing, rows),
        scatter_block(iterate.nongaussianity[..., None], nongaussianity[..., None])[..., 0],
        xp.maximum(iterate.n_iter, block_iter),
        xp.maximum(iterate.convergence_error, error),
    )
    shifted = selector @ xp.eye(n, k=block_size, dtype=selector.dtype, device=get_device(selector))
    momentum, projector = init_momentum(shifted @ iterate.unmixing), projector - rows.mT @ rows
    next_block = DeflationState(updated, momentum, shifted, projector, initial_iter, initial_iter)
    return tree_where(is_done, next_block, same_block) if may_have_true(~is_done) else next_block


def sort_by_variance(state: FastICAState, variances: Array) -> FastICAState:
    """Sort the rows by ascending error `variances`: a row's error propagates to all later rows."""
    xp = get_namespace(variances)
    order = xp.argsort(variances, axis=1)
    return state._replace(unmixing=xp.take_along_axis(state.unmixing, order[..., None], axis=1))
