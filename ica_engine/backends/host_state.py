"""Solver state on the host, for samples that stay on a GPU.

A device operation costs about 27 µs whatever it does, and an iteration has about 150 of them on
small matrices. NumPy runs those in a tenth of the time. So a solver places its state with
`place_state`, and each reduction, decorated with `offload_to_samples`, uploads its operands and
downloads its sums. On NumPy and JAX neither has any effect.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np

from . import cuda
from .arrays import (
    Array,
    DType,
    asarray_like,
    get_namespace,
    get_reference_array,
    is_array,
    is_cupy,
    is_numpy,
    to_host,
)
from .loop import tree_map

P = ParamSpec("P")
T = TypeVar("T")

# One L-BFGS iteration on this many matrix entries takes NumPy about as long as its launches.
_MAX_HOST_VALUES = 2**16
_ALIGNMENT = 16  # values, so that kernels may use vector loads on each array of a packed upload
_MAX_DOWNLOAD_WASTE = 2**14  # bytes, which take far less time than another transfer


def place_state(state: T, samples: Array, n_values: int) -> T:
    """Move the arrays of `state` to the host or to the GPU of `samples`, whichever is faster.

    `n_values` is the size of the matrices that an iteration updates: `n_restarts * n * n`.
    """
    if cuda.get_gpu(samples) is None:
        return state
    return download_tree(state) if n_values <= _MAX_HOST_VALUES else upload_tree(state, samples)


def get_sample_dtype(samples: Array, state: Array) -> DType:
    """The dtype of `samples` in the namespace of `state`, to cast an operand before its upload."""
    if cuda.get_gpu(samples) is None:
        return samples.dtype
    return getattr(get_namespace(state), cuda.get_dtype_name(samples))


def take_leading(x: Array, indices: Array) -> Array:
    """`x[indices]` along the first axis, for `indices` that may be on the host with the state."""
    return get_namespace(x).take(x, asarray_like(indices, x), axis=0)


def offload_to_samples(function: Callable[P, T]) -> Callable[P, T]:
    """Let `function(samples, *operands)` take host operands, and then return host arrays.

    `samples` is an array, an `ArrayProxy`, or a tuple that starts with either. The operands are
    positional arguments: arrays, and trees of them.
    """

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        samples = args[0][0] if isinstance(args[0], tuple) else args[0]
        if is_numpy(samples) or cuda.get_gpu(samples) is None:
            return function(*args, **kwargs)
        if not any(isinstance(leaf, np.ndarray) for leaf in _list_leaves(args[1:])):
            return function(*args, **kwargs)
        arguments: Any = args[0], *upload_tree(args[1:], samples)
        return download_tree(function(*arguments, **kwargs))

    return call_function


def upload_tree(tree: T, reference: Array) -> T:
    """Move the NumPy arrays in `tree` to the device of `reference`, in one copy for each dtype."""
    if is_numpy(get_reference_array(reference)):
        return tree
    xp, uploaded = get_namespace(reference), dict[int, Array]()
    arrays = {id(leaf): leaf for leaf in _list_leaves(tree) if isinstance(leaf, np.ndarray)}
    for dtype in dict.fromkeys(array.dtype for array in arrays.values()):
        offsets, size = {}, 0
        for key, array in arrays.items():
            if array.dtype == dtype:
                offsets[key] = size + -size % _ALIGNMENT
                size = offsets[key] + array.size
        packed = np.empty(size, dtype)
        for key, offset in offsets.items():
            packed[offset : offset + arrays[key].size].reshape(arrays[key].shape)[...] = arrays[key]
        buffer = asarray_like(packed, reference)
        for key, offset in offsets.items():
            segment = buffer[offset : offset + arrays[key].size]
            uploaded[key] = xp.reshape(segment, arrays[key].shape)
    result: T = tree_map(lambda leaf: uploaded.get(id(leaf), leaf), tree)
    return result


def download_tree(tree: T) -> T:
    """Move the arrays in `tree` to the host. The views of one CuPy array share one copy."""
    downloaded: dict[int, np.ndarray] = {}

    def download_leaf(leaf: Array) -> Array:
        if isinstance(leaf, np.ndarray) or not is_array(leaf):
            return leaf
        if not is_cupy(leaf) or (base := leaf.base) is None or not base.flags.c_contiguous:
            return to_host(leaf)
        address = base.data.ptr
        if address not in downloaded:
            views = [x for x in _list_leaves(tree) if is_cupy(x) and x.base is not None]
            n_bytes = sum(view.nbytes for view in views if view.base.data.ptr == address)
            if not leaf.size or base.nbytes > 2 * n_bytes + _MAX_DOWNLOAD_WASTE:
                return to_host(leaf)
            downloaded[address] = to_host(base)
        offset = leaf.data.ptr - address
        return np.ndarray(leaf.shape, leaf.dtype, downloaded[address], offset, leaf.strides).copy()

    result: T = tree_map(download_leaf, tree)
    return result


def _list_leaves(tree: Any) -> list[Any]:
    if isinstance(tree, tuple | dict):
        children = tree.values() if isinstance(tree, dict) else tree
        return [leaf for child in children for leaf in _list_leaves(child)]
    return [tree]
