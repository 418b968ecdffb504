"""Context managers that configure a backend for one call, and conditional JIT compilation."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, wraps
from importlib import import_module
from typing import ParamSpec, TypeAlias, TypeVar

import numpy as np

from . import blas, threads
from .arrays import Array, get_reference_array, import_backend, is_cupy, is_jax, is_numpy, is_traced
from .sharding import suspend_ambient_mesh, to_auto_sharding

P = ParamSpec("P")
T = TypeVar("T")
Context: TypeAlias = AbstractContextManager[object]

_MIN_THREADED_COST = 2**17  # multiply-adds per pass
# From this matrix size, factorizations dominate, and only BLAS can parallelize them.
_MIN_BLAS_THREADED_SIZE = 512


def configure_backend(x: Array, matrix_size: int, n_matrices: int = 1) -> Context:
    """Threads and error state for NumPy, full-precision products for JAX, the device for CuPy.

    The cost is that of applying `n_matrices` square matrices of order `matrix_size` to `x`.
    """
    # Callers check their results for NaN, and underflow in a distribution's tail is expected.
    context: Context = np.errstate(all="ignore")
    if is_numpy(get_reference_array(x)):
        is_large = math.prod(x.shape) * matrix_size * n_matrices >= _MIN_THREADED_COST
        if is_large and matrix_size < _MIN_BLAS_THREADED_SIZE:
            return _nest_contexts(context, threads.use_thread_pool())
    elif is_jax(x):
        # Recent GPUs would otherwise round float32 operands to TF32, which has a 10-bit mantissa.
        precision = import_module("jax").default_matmul_precision("highest")
        return _nest_contexts(suspend_ambient_mesh(x), context, precision, _use_jax_promotion())
    elif is_cupy(x):
        # A solver's state may be on the host, where BLAS threads only slow small matrices.
        # Workers would launch on the wrong device and stream, since both are thread-local.
        if matrix_size < _MIN_BLAS_THREADED_SIZE:
            context = _nest_contexts(context, threads.use_calling_thread())
        return _nest_contexts(context, x.device)
    return context


def configure_task(block: Array) -> Context:
    """The settings for a Dask task, to which the scheduler has assigned one core."""
    context = block.device if is_cupy(block) else blas.limit_to_one_thread()
    return _nest_contexts(np.errstate(all="ignore"), context)


@contextmanager
def _nest_contexts(outer: Context, inner: Context, *others: Context) -> Iterator[None]:
    with outer, _nest_contexts(inner, *others) if others else inner:
        yield


def _use_jax_promotion() -> Context:
    """Restore the broadcasting and type promotion of the Array API, which JAX lets users forbid."""
    jax = import_module("jax")
    return _nest_contexts(jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"))


def enable_float64(x: Array, backend: str = "auto") -> Context:
    """Enable JAX's x64 mode within the block, without changing the user's global setting.

    The block spans a whole call, so it also makes a CuPy array's device the current one.
    """
    context: Context = x.device if is_cupy(x) else nullcontext()
    if backend == "jax" or is_jax(x):
        import_backend("jax")
        x64 = nullcontext() if is_traced(x) else import_module("jax").enable_x64(True)
        return _nest_contexts(context, x64, _use_jax_promotion())
    return context


def jit_if_jax(*static: str) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Apply `jax.jit` if the first argument is a JAX array, with `static` as `static_argnames`."""

    def decorate_function(function: Callable[P, T]) -> Callable[P, T]:
        @cache
        def get_jitted() -> Callable[..., T]:
            result: Callable[..., T] = import_module("jax").jit(function, static_argnames=static)
            return result

        @wraps(function)
        def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
            if not is_jax(args[0]):
                return function(*args, **kwargs)
            with _use_jax_promotion():
                return get_jitted()(*map(to_auto_sharding, args), **kwargs)

        return call_function

    return decorate_function
