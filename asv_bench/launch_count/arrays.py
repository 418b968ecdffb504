"""The stand-in's device array: a NumPy array that records each operation on it.

Like CuPy's, it does not mix with host arrays, and converts to one only through `get`.
"""

from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import ClassVar

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from . import costs


@dataclass
class Counts:
    operations: Counter = field(default_factory=Counter)  # kernels and copies, by name
    synchronizations: int = 0
    compiled_kernels: set = field(default_factory=set)  # the signatures that CuPy would compile
    on_operation: object = None  # called with the name and the cost of each, for profiling

    def record_operation(self, name, cost=1, signature=None):
        if cost:
            self.operations[name] += cost
            if signature is not None and name not in costs.PRECOMPILED:
                self.compiled_kernels.add((name, signature))
            if self.on_operation is not None:
                self.on_operation(name, cost)

    def reset_counts(self):
        self.operations, self.synchronizations, self.compiled_kernels = Counter(), 0, set()


COUNTS = Counts()


class Device(AbstractContextManager):
    """An H100."""

    id = 0
    compute_capability = "90"
    attributes: ClassVar = {"MultiProcessorCount": 132, "MaxSharedMemoryPerBlockOptin": 227 * 1024}
    mem_info = (78 * 2**30, 80 * 2**30)

    def __init__(self, index=None):
        pass

    def __exit__(self, *exception):
        return None

    def __eq__(self, other):
        return isinstance(other, Device)

    def __hash__(self):
        return self.id

    def synchronize(self):
        COUNTS.synchronizations += 1


class DeviceArray(NDArrayOperatorsMixin):
    device = Device()

    def __init__(self, values):
        self.values = np.asarray(values)

    @property
    def base(self):
        return DeviceArray(self.values.base) if isinstance(self.values.base, np.ndarray) else None

    @property
    def data(self):
        return SimpleNamespace(ptr=self.values.ctypes.data)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use `.get()`.")

    def __array_ufunc__(self, ufunc, method, *args, **kwargs):
        return call_counted(ufunc.__name__, getattr(ufunc, method), *args, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        return call_counted(function.__name__, function, *args, **kwargs)

    def __getattr__(self, name):
        if name.startswith("_") or name == "values":
            raise AttributeError(name)
        attribute = getattr(self.values, name)
        if callable(attribute):
            method = getattr(np.ndarray, name)
            return lambda *args, **kwargs: call_counted(name, method, self, *args, **kwargs)
        return DeviceArray(attribute) if isinstance(attribute, np.ndarray) else attribute

    def __len__(self):
        return len(self.values)

    def __iter__(self):
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index):
        index, index_arrays = _unwrap_index(index)
        if index_arrays:
            COUNTS.record_operation("getitem", 2 * len(index_arrays) - 1, self.dtype)
        return DeviceArray(self.values[index])

    def __setitem__(self, index, value):
        index, index_arrays = _unwrap_index(index)
        value = _unwrap_arrays(value, operands := [self.values[index]])
        cost = max(1, 2 * len(index_arrays) - 1)
        COUNTS.record_operation("setitem", cost, _get_signature(operands))
        self.values[index] = value

    def get(self):
        is_contiguous = self.flags.c_contiguous or self.flags.f_contiguous
        COUNTS.record_operation("copy", int(not is_contiguous), _get_signature([self.values]))
        COUNTS.record_operation("download")
        COUNTS.synchronizations += 1
        return self.values.copy()

    def set(self, source):
        assert self.flags.c_contiguous
        assert (source.shape, source.dtype) == (self.shape, self.dtype)
        COUNTS.record_operation("upload")
        self.values[...] = source

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def __bool__(self):
        return bool(self.get())

    def __float__(self):
        return float(self.item())

    def __int__(self):
        return int(self.item())


def convert_to_device(x, dtype=None, order=None, copy=None):
    """`cupy.asarray`, and with `copy` `cupy.array`."""
    if isinstance(x, DeviceArray):
        return call_counted("asarray", np.array, x, dtype, order=order or "K", copy=copy or None)
    COUNTS.record_operation("upload")
    return DeviceArray(np.array(x, dtype, order=order or "K"))


def call_counted(name, function, *args, **kwargs):
    """Call a NumPy `function` on device arrays, and record the cost of CuPy's `name`."""
    operands = []
    host_args = _unwrap_arrays(args, operands)
    host_kwargs = {key: _unwrap_arrays(value, operands) for key, value in kwargs.items()}
    result = function(*host_args, **host_kwargs)
    first = result[0] if isinstance(result, tuple | list) and result else result
    if result is not None and not isinstance(first, np.ndarray | np.generic):
        return result
    writes_operand = isinstance(getattr(function, "__self__", function), np.ufunc) or (
        "out" in kwargs or result is None
    )
    if writes_operand or not any(np.may_share_memory(first, operand) for operand in operands):
        cost = costs.count_operations(name, operands, first)
        COUNTS.record_operation(name, cost, _get_signature([*operands, np.asarray(first)]))
        COUNTS.synchronizations += costs.count_synchronizations(name)
    if isinstance(result, tuple | list):
        return tuple(map(DeviceArray, result))
    return None if result is None else DeviceArray(result)


def _get_signature(arrays):
    """CuPy compiles a kernel for each set of dtypes, and of dimensions that it cannot merge."""
    is_flat = all(x.flags.c_contiguous and x.shape == arrays[-1].shape for x in arrays)
    return tuple((x.dtype, is_flat or (x.ndim, x.flags.c_contiguous)) for x in arrays)


def _unwrap_arrays(value, operands):
    if isinstance(value, DeviceArray):
        operands.append(value.values)
        return value.values
    if isinstance(value, np.ndarray) and value.ndim:
        raise TypeError(f"Unsupported type {type(value)}: a host array in a device operation.")
    if isinstance(value, tuple | list):
        items = [_unwrap_arrays(item, operands) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    return value


def _unwrap_index(index):
    """The NumPy index, and its arrays. CuPy uploads those on the host, and fetches a mask's sum."""
    parts = index if isinstance(index, tuple) else (index,)
    COUNTS.record_operation("upload", sum(isinstance(part, np.ndarray | list) for part in parts))
    parts = tuple(part.values if isinstance(part, DeviceArray) else part for part in parts)
    arrays = [np.asarray(part) for part in parts if isinstance(part, np.ndarray | list)]
    COUNTS.synchronizations += sum(array.dtype == bool for array in arrays)
    has_ellipsis = any(part is Ellipsis for part in parts)
    return parts if has_ellipsis else (*parts, ...), arrays
