"""Decisions that depend on the backend: where to compute, and the sizes and shapes of chunks."""

from importlib import import_module
from typing import NamedTuple

from .arrays import Array, ArrayProxy, is_cupy, is_jax, is_numpy
from .cuda import is_on_gpu

_MAX_HOST_PREPROCESSED_VALUES = 2**16  # NumPy whitens these in the time of a few launches


class ComputeBackend(NamedTuple):
    """Arguments for `to_backend`, for the two kinds of stage in a fit."""

    eager: str  # for stages that branch on values, such as whitening
    compiled: str  # for the stages after them, which JAX can compile


def is_jax_on_cpu(X: Array, backend: str, gather_shards: bool = False) -> bool:
    """Whether JAX would fit on the CPU: on one device or, with `gather_shards`, on several."""
    if is_jax(X):
        platforms = [device.platform for device in X.devices()]
        on_cpu = platforms[0] == "cpu" and (gather_shards or len(platforms) == 1)
        return on_cpu and backend in ("auto", "jax") and X.dtype.kind != "V"  # NumPy lacks bfloat16
    return backend == "jax" and import_module("jax").default_backend() == "cpu"


def select_compute_backend(X: Array, backend: str, gather_shards: bool = False) -> ComputeBackend:
    """On a CPU, NumPy runs JAX's eager stages: it shares the memory, and compiles nothing."""
    if is_jax_on_cpu(X, backend, gather_shards):
        return ComputeBackend("numpy", "jax")
    return ComputeBackend(backend, "auto")


def select_fit_backend(X: Array, backend: str) -> ComputeBackend:
    """`select_compute_backend`, except that NumPy also preprocesses a small input for CuPy."""
    uses_cupy = backend == "cupy" or (backend == "auto" and is_cupy(X))
    if uses_cupy and not isinstance(X, ArrayProxy) and X.size <= _MAX_HOST_PREPROCESSED_VALUES:
        return ComputeBackend("numpy", "cupy")
    return select_compute_backend(X, backend)


def uses_host_memory(X: Array, backend: str = "auto") -> bool:
    """Whether copies of `X` on `backend` count against the host's free memory."""
    return backend == "numpy" or (backend == "auto" and is_numpy(X))


def get_chunk_size(x: Array, cpu: int, gpu: int, xla: int | None = None) -> int:
    """The size for the device of `x`. `xla`, if given, is for any library but NumPy on a CPU."""
    return gpu if is_on_gpu(x) else cpu if xla is None or is_numpy(x) else xla


def prefers_static_shapes(x: Array) -> bool:
    """Whether to pad or mask `x`: JAX compiles each new shape, and a GPU synchronizes for one."""
    return not is_numpy(x)


def ceil_div(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)
