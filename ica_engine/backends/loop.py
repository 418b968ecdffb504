"""JAX's control flow for every backend: eager on NumPy and CuPy, and traced on JAX.

A state is a tree of tuples, NamedTuples and dicts, whose arrays all start with one batch axis.
"""

from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any, Protocol, Self, TypeAlias, TypeVar

import numpy as np

from .arrays import Array, asarray_like, get_namespace, is_jax, to_host

S = TypeVar("S")
StepCallback: TypeAlias = Callable[[], object] | None

STOP = object()  # returned by `on_step` to end a traced loop, from which no exception can escape


class BatchOperand(Protocol):
    """A constant input of a loop, which may differ between the batch elements."""

    def take_active(self, indices: Array) -> Self:
        """The input for the batch elements at `indices`."""


def tree_map(function: Callable[..., Array], *trees: Any) -> Any:
    """Apply `function` to the corresponding arrays of trees that have the same structure."""
    if isinstance(first := trees[0], tuple):
        fields = [tree_map(function, *children) for children in zip(*trees, strict=True)]
        return getattr(type(first), "_make", tuple)(fields)
    if isinstance(first, dict):
        return {key: tree_map(function, *[tree[key] for tree in trees]) for key in first}
    return function(*trees)


def tree_where(mask: Array, if_true: S, if_false: S) -> S:
    """Select each batch element by `mask`, of shape (n_batch,)."""
    xp = get_namespace(mask)
    selected: S = tree_map(
        lambda a, b: xp.where(mask[(...,) + (None,) * (a.ndim - 1)], a, b), if_true, if_false
    )
    return selected


def cond(condition: Array, compute: Callable[[], S], default: S) -> S:
    """Return `compute()` if the scalar `condition` is true. On a GPU this synchronizes."""
    if is_jax(condition):
        result: S = import_module("jax.lax").cond(condition, compute, lambda: default)
        return result
    return compute() if condition else default


def while_loop(
    step: Callable[..., S],
    state: S,
    should_continue: Callable[[S], Array],
    on_step: StepCallback = None,
    operands: Sequence[BatchOperand] = (),
) -> S:
    """Repeat `step(state, *operands)` on each batch element while `should_continue` is true for it.

    An eager loop removes the finished elements from `state` and from `operands`.
    """
    is_active = should_continue(state)
    if is_jax(is_active):
        return _trace_loop(lambda state: step(state, *operands), state, should_continue, on_step)
    batch_indices = np.arange(is_active.shape[0])
    finished: list[tuple[np.ndarray, S]] = []
    # Fetching the mask is the only synchronization of an iteration.
    while n_active := np.count_nonzero(mask := to_host(is_active)):
        if n_active < len(batch_indices):
            done, active = (asarray_like(np.flatnonzero(m), is_active) for m in (~mask, mask))
            finished.append((batch_indices[~mask], _tree_take(state, done)))
            batch_indices, state = batch_indices[mask], _tree_take(state, active)
            operands = [operand.take_active(active) for operand in operands]
        state = step(state, *operands)
        is_active = should_continue(state)
        if on_step is not None:
            on_step()
    if not finished:
        return state
    index_groups, states = zip(*finished, (batch_indices, state), strict=True)
    xp = get_namespace(is_active)
    merged: S = tree_map(lambda *arrays: xp.concat(arrays), *states)
    return _tree_take(merged, asarray_like(np.argsort(np.concatenate(index_groups)), is_active))


def _tree_take(state: S, indices: Array) -> S:
    xp = get_namespace(indices)
    taken: S = tree_map(lambda array: xp.take(array, indices, axis=0), state)
    return taken


def _trace_loop(
    step: Callable[[S], S], state: S, should_continue: Callable[[S], Array], on_step: StepCallback
) -> S:
    """Shapes are static under JAX, so finished elements are masked instead of removed."""
    jax = import_module("jax")

    def run_body(carry: tuple[S, Array]) -> tuple[S, Array]:
        current, proceed = carry
        if on_step is not None:
            io_callback = import_module("jax.experimental").io_callback
            proceed = io_callback(lambda: on_step() is not STOP, jax.ShapeDtypeStruct((), bool))
        return tree_where(should_continue(current), step(current), current), proceed

    def any_active(carry: tuple[S, Array]) -> Array:
        return should_continue(carry[0]).any() & carry[1]

    final: S = jax.lax.while_loop(any_active, run_body, (state, np.True_))[0]
    return final


def vmap(function: Callable[..., S], *arrays: Array) -> S:
    """Apply `function` along the first axis of `arrays`, and stack the results."""
    if is_jax(arrays[0]):
        mapped: S = import_module("jax").vmap(function)(*arrays)
        return mapped
    xp = get_namespace(arrays[0])
    results = [function(*(array[i, ...] for array in arrays)) for i in range(arrays[0].shape[0])]
    stacked: S = tree_map(lambda *parts: xp.stack(parts), *results)
    return stacked
