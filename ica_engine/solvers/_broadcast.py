"""Adapts `solve` to the public functions, whose arguments have any broadcastable batch axes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..backends.arrays import (
    Array,
    asarray_like,
    get_namespace,
    get_widest_float,
    to_common_namespace,
)
from ..backends.host_state import upload_tree
from ..backends.loop import vmap
from ..backends.settings import configure_backend, jit_if_jax
from ..backends.tensors import accept_tensors
from ..reductions.moments.dispatch import to_pass_layout
from ._interface import SolverOptions, SolverResult
from ._precision import Resolution, select_storage_dtype

Solver: TypeAlias = Callable[[Array, Array, Any], SolverResult]


class Result(NamedTuple):
    """What the public solver functions return. Every field starts with the broadcast batch axes."""

    unmixing: Array
    """`sources = Z @ unmixing.mT`."""
    n_iter: Array
    converged: Array
    objective: Array
    """Higher is better. Comparable between restarts on the same data."""


@accept_tensors
def solve_broadcast(
    Z: Array, w_init: Array, solve: Solver, options: SolverOptions, resolution: Resolution
) -> Result:
    """Call `solve` once for each data set in `Z`, with all the matrices of `w_init` for it."""
    Z, w_init = to_common_namespace(Z, w_init)
    w_init = asarray_like(w_init, Z, get_widest_float(Z))
    max_passes = math.prod(w_init.shape[:-2]) * options.criteria.max_iter
    with configure_backend(Z, Z.shape[-1], max_passes):
        return _solve_data_sets(Z, w_init, solve, options, resolution)


@jit_if_jax("solve", "options", "resolution")
def _solve_data_sets(
    Z: Array, w_init: Array, solve: Solver, options: SolverOptions, resolution: Resolution
) -> Result:
    xp, tol, matrix_shape = get_namespace(Z), options.criteria.tol, w_init.shape[-2:]
    dtype = xp.float32 if Z.dtype == xp.float32 else w_init.dtype

    def solve_data_set(data: Array, initial_unmixing: Array) -> Result:
        whitened = to_pass_layout(data.mT, select_storage_dtype(data, tol, resolution))
        result = solve(whitened, initial_unmixing, options)
        unmixing, n_iter, error, objective = upload_tree(result[:4], whitened)
        return Result(xp.astype(unmixing, dtype), n_iter, error < tol, xp.astype(objective, dtype))

    batch_shape = np.broadcast_shapes(Z.shape[:-2], w_init.shape[:-2])
    data_shape = (1,) * (len(batch_shape) + 2 - Z.ndim) + tuple(Z.shape[:-2])
    n_sets, n_axes = math.prod(data_shape), len(batch_shape)
    # With the axes along which the data varies in front, the batch is (n_sets, n_restarts).
    order = sorted(range(n_axes), key=lambda axis: data_shape[axis] == 1)
    w_init = xp.broadcast_to(w_init, (*batch_shape, *matrix_shape))
    w_init = xp.permute_dims(w_init, (*order, n_axes, n_axes + 1))
    if n_sets == 1:
        flat = solve_data_set(xp.reshape(Z, Z.shape[-2:]), xp.reshape(w_init, (-1, *matrix_shape)))
    else:
        data_sets = xp.reshape(Z, (n_sets, *Z.shape[-2:]))
        flat = vmap(solve_data_set, data_sets, xp.reshape(w_init, (n_sets, -1, *matrix_shape)))

    def restore_axes(field: Array, tail: tuple[int, ...] = ()) -> Array:
        axes = (*map(order.index, range(n_axes)), *range(n_axes, n_axes + len(tail)))
        return xp.permute_dims(xp.reshape(field, (*w_init.shape[:-2], *tail)), axes)

    return Result(restore_axes(flat.unmixing, matrix_shape), *map(restore_axes, flat[1:]))
