"""Array namespaces, devices, and transfers between them."""

from functools import cache, partial
from importlib import import_module
from types import SimpleNamespace
from typing import Any, TypeAlias

import array_api_compat as compat
import numpy as np

from .upload import upload_array

Array: TypeAlias = Any
DType: TypeAlias = Any
Namespace: TypeAlias = Any

_NUMPY_TYPES = (np.ndarray, np.generic)
BACKENDS = ("numpy", "cupy", "jax")
_INSTALL_COMMANDS = {
    "jax": 'pip install ".[jax]", or ".[jax-cuda13]" for a GPU',
    "cupy": 'pip install ".[cuda13]", or ".[cuda12]" for an older driver',
}


class _PatchedNamespace(SimpleNamespace):
    def __reduce__(self) -> str | tuple[Any, ...]:  # closures over `xp` are sent to Dask's workers
        return "_NUMPY" if self is _NUMPY else (_get_cupy_namespace, ())


def _take_along_axis(x: np.ndarray, indices: np.ndarray, axis: int = -1) -> np.ndarray:
    """`np.take_along_axis`, at a third of its overhead for a batch's rows or entries."""
    if axis == 1 and indices.shape == (len(x), indices.shape[1], *[1] * (x.ndim - 2)):
        return np.asarray(x[np.arange(len(x))[:, None], indices.reshape(indices.shape[:2])])
    return np.take_along_axis(x, indices, axis)


# NumPy conforms to the Array API standard. These functions bypass its Python wrappers, which
# would add 4% to 6% to a FastICA fit at 3,100 × 5 and to an ICA fit at 4,000 × 4.
_NUMPY = _PatchedNamespace(
    **{name: value for name, value in vars(np).items() if not name.startswith("__")}
    | {
        "all": partial(np.logical_and.reduce, axis=None),
        "any": partial(np.logical_or.reduce, axis=None),
        "max": partial(np.maximum.reduce, axis=None),
        "reshape": np.ndarray.reshape,
        "sum": partial(np.add.reduce, axis=None),
        "take": np.ndarray.take,
        "take_along_axis": _take_along_axis,
    }
)


@cache
def _get_cupy_namespace() -> Namespace:
    """array-api-compat's `sign` and `clip` assign through masks, which synchronizes the device."""
    overrides = {
        "sign": import_module("cupy").sign,
        "clip": lambda x, min=None, max=None: x.clip(min, max),
    }
    return _PatchedNamespace(**vars(import_module("array_api_compat.cupy")) | overrides)


class BackendError(RuntimeError):
    """A backend is not installed, has no device, or computes wrong results."""


class ArrayProxy:
    """Base class of the objects that act as a 2-D array of samples: streams and padded batches."""

    reference: Array  # in the namespace, and on the device, of the results of reductions

    @property
    def device(self) -> Any:
        return get_device(self.reference)


def get_reference_array(x: Array) -> Array:
    return x.reference if isinstance(x, ArrayProxy) else x


def is_numpy(x: object) -> bool:
    return isinstance(x, _NUMPY_TYPES)


def is_jax(x: object) -> bool:
    return not isinstance(x, _NUMPY_TYPES) and bool(compat.is_jax_array(get_reference_array(x)))


def is_cupy(x: object) -> bool:
    return not isinstance(x, _NUMPY_TYPES) and bool(compat.is_cupy_array(get_reference_array(x)))


def is_dask(x: object) -> bool:
    return bool(compat.is_dask_array(x))


def is_tensor(x: object) -> bool:
    return bool(compat.is_torch_array(x))


def is_array(x: object) -> bool:
    """Whether `x` is an Array API array, which needs no conversion."""
    return is_cupy(x) or hasattr(x, "__array_namespace__")


def is_traced(x: Array) -> bool:
    """Whether `x` is a JAX tracer, whose values are not yet computed."""
    return is_jax(x) and isinstance(get_reference_array(x), import_module("jax.core").Tracer)


def get_namespace(x: Array) -> Namespace:
    if isinstance(x, _NUMPY_TYPES):
        return _NUMPY
    if isinstance(x, ArrayProxy):
        return get_namespace(x.reference)
    return _get_cupy_namespace() if compat.is_cupy_array(x) else compat.array_namespace(x)


def get_device(x: Array) -> Any:
    """The `device` argument for arrays that are combined with `x`. JAX chooses it by itself."""
    return None if isinstance(x, _NUMPY_TYPES) or is_jax(x) else x.device


def is_floating(x: Array) -> bool:
    """Whether `x` has a real floating-point dtype."""
    if is_numpy(x) or is_cupy(x):
        return bool(np.dtype(x.dtype).kind == "f")  # a stream's may be a scalar type
    return bool(get_namespace(x).isdtype(x.dtype, "real floating"))


def get_widest_float(x: Array) -> DType:
    """float64, or float32 if the library or device of `x` does not provide it."""
    if isinstance(x, _NUMPY_TYPES) or is_cupy(x):
        return np.float64
    if isinstance(x, ArrayProxy):
        return get_widest_float(x.reference)
    if is_jax(x):  # the standard's inspection API takes 0.3 ms
        return import_module("jax.dtypes").canonicalize_dtype(np.float64)
    xp = get_namespace(x)
    float_dtypes = xp.__array_namespace_info__().dtypes(device=get_device(x), kind="real floating")
    return float_dtypes.get("float64", xp.float32)


def to_host(x: Array) -> np.ndarray:
    """Convert `x` to a NumPy array. On a GPU this synchronizes."""
    if isinstance(x, _NUMPY_TYPES) or is_jax(x) or isinstance(x, ArrayProxy):
        return np.asarray(x)
    if not is_array(x):
        return np.asarray(view_tensor(x.cpu()) if is_tensor(x) else x)
    return np.asarray(x.get()) if is_cupy(x) else np.from_dlpack(x, device="cpu")


def view_tensor(tensor: Any) -> Array:
    """A CuPy array that shares the memory of a CUDA tensor, or a NumPy array for a CPU tensor.

    Floats that NumPy lacks are copied to float32, and tensors on other devices to the host.
    """
    torch = import_module("torch")
    if tensor.layout != torch.strided:
        raise TypeError(f"A tensor with layout {tensor.layout} is not supported. Call to_dense().")
    tensor = tensor.detach().resolve_conj().resolve_neg()
    if tensor.is_floating_point() and tensor.dtype not in (torch.float16, torch.float64):
        tensor = tensor.float()
    if not tensor.is_cuda:
        return tensor.cpu().numpy()
    cupy = import_backend("cupy")
    with cupy.cuda.Device(tensor.device.index), torch.cuda.device(tensor.device):
        return cupy.from_dlpack(tensor)


def asarray_like(x: Array, reference: Array, dtype: DType = None) -> Array:
    """Convert `x` to the namespace and device of `reference`."""
    if isinstance(reference, _NUMPY_TYPES):
        return np.asarray(x if type(x) is np.ndarray else to_host(x), dtype)
    if isinstance(reference, ArrayProxy):
        return asarray_like(x, reference.reference, dtype)
    xp = get_namespace(reference)
    if (is_array(x) and get_namespace(x) is not xp) or is_tensor(x):
        x = to_host(x)
    return xp.asarray(x, dtype=dtype, device=get_device(reference))


def to_jit_operand(x: Array, reference: Array, dtype: DType) -> Array:
    """`asarray_like`, but on the host for JAX, whose compiled calls transfer it much faster."""
    return asarray_like(x, np.empty(0) if is_jax(reference) else reference, dtype)


def to_common_namespace(a: Array, b: Array) -> tuple[Array, Array]:
    """Convert `b` to the namespace of `a`, or the reverse if only `b` is a non-NumPy array."""
    if is_array(b) and not is_numpy(b) and (is_numpy(a) or not is_array(a)):
        return asarray_like(a, b), b
    a = a if is_array(a) else np.asarray(a)
    return a, asarray_like(b, a)


def import_backend(backend: str) -> Namespace:
    """Return the namespace of `backend`. Raise BackendError if it, or its device, is missing."""
    try:
        xp = import_module("jax.numpy" if backend == "jax" else backend)
    except ImportError as error:
        hint = f"In a clone of ica-engine, run: {_INSTALL_COMMANDS[backend]}."
        raise BackendError(f'backend="{backend}" is not installed. {hint}') from error
    if backend == "cupy":
        try:
            xp.cuda.runtime.getDeviceCount()
        except RuntimeError as error:
            hint = 'Install an NVIDIA driver, or use backend="numpy".'
            raise BackendError(f'backend="cupy" found no usable GPU ({error}). {hint}') from error
    return xp


def to_backend(x: Array, backend: str) -> Array:
    """Convert `x` to the named backend; "auto" returns it unchanged."""
    if backend == "auto" or {"numpy": is_numpy, "cupy": is_cupy, "jax": is_jax}[backend](x):
        return x
    xp = import_backend(backend)
    return upload_array(xp, to_host(x)) if backend == "cupy" else xp.asarray(to_host(x))


def may_have_true(mask: Array) -> bool:
    """`any(mask)` on NumPy and True elsewhere, for skipping work that `mask` would discard.

    Reading the mask would synchronize a GPU, and is impossible while JAX traces.
    """
    if not isinstance(mask, _NUMPY_TYPES):
        return True
    return bool(mask if mask.size == 1 else np.count_nonzero(mask))
