"""The launcher for raw CUDA kernels. It validates the arguments, which CuPy does not."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from importlib import import_module, resources
from typing import NamedTuple, TypeAlias

import numpy as np

from .arrays import Array, BackendError, get_namespace, is_cupy, is_floating, is_jax, to_host

Grid: TypeAlias = tuple[int, int]

COMPILE_OPTIONS = ("--std=c++17",)
C_TYPES = {"float32": "float", "float64": "double"}
_HEADERS = ("intrinsics.cuh", "contrasts.cuh")
_INCLUDE = re.compile(r'^#include "(.+)"', re.MULTILINE)
_MAX_GRID = (2**31 - 1, 65535)
_CUDA_R_32F, _CUDA_R_16F, _CUBLAS_COMPUTE_32F, _CUBLAS_GEMM_DEFAULT = 0, 2, 68, -1
_GEMM_FACTORS = np.array([1, 0], np.float32)  # alpha and beta, which cuBLAS takes by address


class Kernel(NamedTuple):
    """One instantiation of the template `name`, which is defined in `kernels/<name>.cu`."""

    name: str
    template_arguments: str
    parameters: tuple[str, ...]  # the NumPy dtype of each, with `*` for an array or None
    error: Callable[["Gpu", "Kernel", Array], float]  # against the reference, on a small problem
    tolerance: float

    @property
    def expression(self) -> str:
        return f"{self.name}<{self.template_arguments}>"


def read_source(name: str) -> str:
    """The source of a kernel after its headers, since NVRTC has no include path."""
    directory = resources.files("ica_engine.kernels")
    source = (directory / f"{name}.cu").read_text("utf-8")
    headers = (*_HEADERS, *_INCLUDE.findall(source))
    texts = {file: (directory / file).read_text("utf-8") for file in headers}
    texts[f"{name}.cu"] = _INCLUDE.sub("", source)
    return "".join(f'#line 1 "{file}"\n{text}' for file, text in texts.items())


def get_dtype_name(x: Array) -> str:
    xp = get_namespace(x)
    if is_floating(x):
        return f"float{xp.finfo(x.dtype).bits}"
    limits = xp.iinfo(x.dtype)
    return f"{'int' if limits.min else 'uint'}{limits.bits}"


def compute_max_error(actual: Array, expected: np.ndarray) -> float:
    """The maximum absolute difference, divided by `max(1, max(abs(expected)))`."""
    return float(np.max(np.abs(to_host(actual) - expected)) / max(1.0, np.max(np.abs(expected))))


class Gpu(ABC):
    """A device that runs kernels: a real one through CuPy, or the tests' emulator."""

    def __init__(self, multiprocessors: int, has_tensor_cores: bool, max_shared_bytes: int) -> None:
        self.multiprocessors = multiprocessors
        self.has_tensor_cores = has_tensor_cores
        self.max_shared_bytes = max_shared_bytes
        self._verified: set[Kernel] = set()

    def verify_kernel(self, kernel: Kernel, reference: Array) -> None:
        """Compare `kernel` with its reference implementation, on its first use on this device."""
        if kernel in self._verified:
            return
        error = kernel.error(self, kernel, reference)
        if not error <= kernel.tolerance:
            raise BackendError(
                f"The CUDA kernel {kernel.expression} is wrong on this device: its error "
                f"{error:.1e} exceeds the tolerance {kernel.tolerance:.0e}. Run "
                '`ica-engine check`, and use backend="numpy" meanwhile.'
            )
        self._verified.add(kernel)

    def launch_kernel(
        self, kernel: Kernel, grid: Grid, n_threads: int, shared_bytes: int, args: Sequence[Array]
    ) -> None:
        self.bind_kernel(kernel, grid, n_threads, shared_bytes, args)()

    def bind_kernel(
        self, kernel: Kernel, grid: Grid, n_threads: int, shared_bytes: int, args: Sequence[Array]
    ) -> Callable[[], None]:
        """Validate the configuration and the types of `args`. Each call of the result launches."""
        grid_fits = all(1 <= size <= limit for size, limit in zip(grid, _MAX_GRID, strict=True))
        if not (grid_fits and 1 <= n_threads <= 1024 and shared_bytes <= self.max_shared_bytes):
            raise ValueError(
                f"{kernel.expression} cannot run on a grid of {grid} with {n_threads} threads "
                f"and {shared_bytes} bytes of shared memory."
            )
        converted = []
        for index, (type_name, value) in enumerate(zip(kernel.parameters, args, strict=True)):
            if not type_name.endswith("*"):
                converted.append(np.dtype(type_name).type(value))
            elif value is None or (
                self.is_contiguous(value) and f"{get_dtype_name(value)}*" == type_name
            ):
                converted.append(value)
            else:
                raise TypeError(
                    f"Argument {index} of {kernel.expression} must be a contiguous "
                    f"{type_name[:-1]} array on the device."
                )
        return partial(self.run_kernel, kernel, grid, n_threads, shared_bytes, converted)

    def allocate_array(
        self, shape: tuple[int, ...], reference: Array, dtype: str | None = None
    ) -> Array:
        """An uninitialized array on the device of `reference`, by default with its dtype."""
        xp = get_namespace(reference)
        array_dtype = getattr(xp, dtype) if dtype else reference.dtype
        return xp.empty(shape, dtype=array_dtype, device=reference.device)

    def multiply_half(self, left: Array, right: Array, transposed: bool = False) -> Array:
        """`left @ right`, or `left @ right.mT`, accumulated and returned in float32.

        The operands are C-ordered matrices of float16 values, whose bits are stored as uint16.
        """
        shape = (left.shape[0], right.shape[0 if transposed else 1])
        product = self.allocate_array(shape, left, "float32")
        self.run_half_gemm(left, right, transposed, product)
        return product

    @abstractmethod
    def run_half_gemm(self, left: Array, right: Array, transposed: bool, product: Array) -> None:
        """Write the result of `multiply_half` to `product`."""

    @abstractmethod
    def make_contiguous(self, x: Array) -> Array:
        """Return `x` in C order."""

    @abstractmethod
    def is_contiguous(self, x: object) -> bool:
        """Whether `x` is a C-ordered array on this device."""

    @abstractmethod
    def run_kernel(
        self, kernel: Kernel, grid: Grid, n_threads: int, shared_bytes: int, args: list[Array]
    ) -> None:
        """Run `kernel` on arguments that `bind_kernel` has validated."""


class CupyGpu(Gpu):
    def __init__(self, index: int) -> None:
        self._cupy = import_module("cupy")
        self._index = index
        self._functions: dict[Kernel, Array] = {}
        device = self._cupy.cuda.Device(index)
        super().__init__(
            multiprocessors=device.attributes["MultiProcessorCount"],
            has_tensor_cores=int(device.compute_capability) >= 80,
            max_shared_bytes=device.attributes["MaxSharedMemoryPerBlockOptin"],
        )

    def make_contiguous(self, x: Array) -> Array:
        return self._cupy.ascontiguousarray(x)

    def is_contiguous(self, x: Array) -> bool:
        return is_cupy(x) and x.device.id == self._index and x.flags.c_contiguous

    def run_kernel(
        self, kernel: Kernel, grid: Grid, n_threads: int, shared_bytes: int, args: list[Array]
    ) -> None:
        if kernel not in self._functions:
            source, names = read_source(kernel.name), [kernel.expression]
            module = self._cupy.RawModule(
                code=source, options=COMPILE_OPTIONS, name_expressions=names
            )
            function = module.get_function(kernel.expression)
            # More than 48 kB of dynamic shared memory requires an explicit opt-in.
            function.max_dynamic_shared_size_bytes = self.max_shared_bytes
            self._functions[kernel] = function
        arguments = tuple([np.uint64(0) if value is None else value for value in args])
        self._functions[kernel](grid, (n_threads,), arguments, shared_mem=shared_bytes)

    def run_half_gemm(self, left: Array, right: Array, transposed: bool, product: Array) -> None:
        # `cupy.matmul` would round the result to float16. cuBLAS is column-major, so it computes
        # the transposed product from the operands in reverse order.
        (n_rows, n_columns), alpha = product.shape, _GEMM_FACTORS.ctypes.data
        import_module("cupy_backends.cuda.libs.cublas").gemmEx(
            self._cupy.cuda.device.get_cublas_handle(),
            *(int(transposed), 0, n_columns, n_rows, left.shape[1], alpha),
            *(right.data.ptr, _CUDA_R_16F, right.shape[1]),
            *(left.data.ptr, _CUDA_R_16F, left.shape[1]),
            *(alpha + _GEMM_FACTORS.itemsize, product.data.ptr, _CUDA_R_32F, n_columns),
            *(_CUBLAS_COMPUTE_32F, _CUBLAS_GEMM_DEFAULT),
        )


_get_cupy_gpu = cache(CupyGpu)


def get_gpu(x: Array) -> Gpu | None:
    """The device that can run raw kernels on `x`, or None."""
    return _get_cupy_gpu(x.device.id) if is_cupy(x) else None


def is_on_gpu(x: Array) -> bool:
    """Whether to size work on `x` for a GPU. A JAX tracer has no device, so the default counts."""
    if is_jax(x):
        return bool(import_module("jax").default_backend() != "cpu")
    return get_gpu(x) is not None
