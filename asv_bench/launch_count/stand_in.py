"""A module that replaces `cupy`, so that the library runs its CuPy route unchanged on the CPU."""

import sys
from contextlib import contextmanager
from functools import partial, wraps
from importlib import import_module
from types import ModuleType, SimpleNamespace
from unittest import mock

import numpy as np

from ica_engine.backends import arrays, cuda

from .arrays import COUNTS, Device, DeviceArray, call_counted, convert_to_device
from .cublas import run_gemm_ex

_HOST_FUNCTIONS = {"broadcast_shapes", "can_cast", "isdtype", "issubdtype", "promote_types"}
_MODULE_PREFIXES = ("cupy", "cupy_backends", "cupyx", "array_api_compat.cupy")


class RawModule:
    """Runs each kernel by the function `run_kernel` in the module `kernels/<name>.py`."""

    def __init__(self, code, options, name_expressions):
        pass

    def get_function(self, expression):
        name = expression.partition("<")[0]
        model = import_module(f"{__package__}.kernels.{name}")

        def launch_kernel(grid, block, args, shared_mem):
            COUNTS.record_operation(name, signature=expression)
            launch = SimpleNamespace(expression=expression, grid=grid, n_threads=block[0])
            model.run_kernel(launch, *[getattr(argument, "values", argument) for argument in args])

        return launch_kernel


def _wrap_function(name, function):
    @wraps(function)
    def call_function(*args, **kwargs):
        return call_counted(name, function, *args, **kwargs)

    return call_function


def _wrap_module(name, source):
    module = ModuleType(name)
    module.__all__ = [key for key in source.__all__ if not key.startswith("_")]
    for key in module.__all__:
        value = vars(source).get(key)
        is_function = callable(value) and not isinstance(value, type) and key not in _HOST_FUNCTIONS
        setattr(module, key, _wrap_function(key, value) if is_function else value)
    return module


def _create_modules():
    """The stand-ins for `cupy` and its submodules, by name."""
    cupy = _wrap_module("cupy", np)
    cupy.linalg, cupy.fft = _wrap_module("cupy.linalg", np.linalg), _wrap_module("cupy.fft", np.fft)
    cupy.ndarray, cupy.RawModule = DeviceArray, RawModule
    cupy.asarray, cupy.array = convert_to_device, partial(convert_to_device, copy=True)
    cupy.cuda = ModuleType("cupy.cuda")
    cupy.cuda.device = ModuleType("cupy.cuda.device")
    cupy.cuda.Device = cupy.cuda.device.Device = Device
    cupy.cuda.runtime = SimpleNamespace(getDeviceCount=lambda: 1)
    cupy.cuda.alloc_pinned_memory = bytearray
    cupy.cuda.get_current_stream = Device  # a stream is also a context, with `synchronize`
    cupy.cuda.Stream = lambda non_blocking: Device()
    cupy.cuda.device.get_cublas_handle = lambda: 0
    cublas = ModuleType("cupy_backends.cuda.libs.cublas")
    cublas.gemmEx = run_gemm_ex
    modules = cupy, cupy.linalg, cupy.fft, cupy.cuda, cupy.cuda.device, cublas
    return {module.__name__: module for module in modules}


def _remove_modules():
    """Forget CuPy, real or not, and return its modules by name."""
    arrays._get_cupy_namespace.cache_clear()
    cuda._get_cupy_gpu.cache_clear()
    prefixes = tuple(f"{prefix}." for prefix in _MODULE_PREFIXES)
    names = [name for name in sys.modules if f"{name}.".startswith(prefixes)]
    return {name: sys.modules.pop(name) for name in names}


@contextmanager
def use_stand_in(verify_kernels=False):
    """Yield the stand-in, which `import cupy` returns within the block.

    A kernel is verified once per process, so by default that is neither run nor counted.
    """
    saved_modules = _remove_modules()
    sys.modules.update(_create_modules())
    verify_kernel = cuda.Gpu.verify_kernel if verify_kernels else lambda *args: None
    try:
        with mock.patch.object(cuda.Gpu, "verify_kernel", verify_kernel):
            yield sys.modules["cupy"]
    finally:
        _remove_modules()
        sys.modules.update(saved_modules)
