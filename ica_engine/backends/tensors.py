"""PyTorch tensors at the public interface. The library computes on arrays that share their memory.

Nothing here imports PyTorch: a program that passes a tensor has done so already.
"""

import sys
from collections.abc import Callable
from copy import copy
from functools import partial, wraps
from typing import Any, ParamSpec, TypeVar, cast

import numpy as np

from .arrays import Array, is_cupy, is_tensor, view_tensor

P = ParamSpec("P")
T = TypeVar("T")


def accept_tensors(function: Callable[P, T]) -> Callable[P, T]:
    """Pass tensors to `function` as arrays, and return its arrays on the first tensor's device."""

    @wraps(function)
    def call_function(*args: P.args, **kwargs: P.kwargs) -> T:
        if "torch" not in sys.modules:
            return function(*args, **kwargs)
        return _call_on_views(function, args, kwargs, find_device(*args, *kwargs.values()))

    return call_function


def wrap_model_method(method: Callable[..., T]) -> Callable[..., T]:
    """`accept_tensors` for an estimator. Results and fitted arrays follow the first argument."""
    is_fit = "fit" in method.__name__.split("_")

    @wraps(method)
    def call_method(model: object, *args: Any, **kwargs: Any) -> T:
        if "torch" not in sys.modules:
            return method(model, *args, **kwargs)
        if not is_fit and find_device(*vars(model).values()) is not None:
            model = copy(model)
            _map_fitted_state(_view_if_tensor, model)
        device = find_device(*(args[:1] or kwargs.values()))
        result = _call_on_views(partial(method, model), args, kwargs, device)
        convert_fitted_state(model, device if is_fit else None)
        return result

    return call_method


def _call_on_views(
    function: Callable[..., T], args: tuple[Any, ...], kwargs: dict[str, Any], device: Any
) -> T:
    _check_writable(out := kwargs.get("out"))
    options = {name: _view_if_tensor(value) for name, value in kwargs.items()}
    result: Any = function(*map(_view_if_tensor, args), **options)
    if out is not None:
        result = out
    elif device is not None:
        result = np.asarray(result) if isinstance(result, np.generic) else result
        result = _map_arrays(partial(_convert_to_tensor, device), result)
    return cast(T, result)


def find_device(*values: object) -> Any:
    """The device of the first tensor among `values`, or None."""
    tensor: Any = next(filter(is_tensor, values), None)
    return None if tensor is None else tensor.device


def convert_fitted_state(model: object, device: Any) -> None:
    """Replace the fitted arrays of `model` by tensors on `device`, unless that is None."""
    if device is not None:
        _map_fitted_state(partial(_convert_to_tensor, device), model)


def _map_fitted_state(convert: Callable[[Any], Any], model: object) -> None:
    state = vars(model)
    state.update({key: _map_arrays(convert, state[key]) for key in state if key.endswith("_")})


def _map_arrays(convert: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_map_arrays(convert, item) for item in value)
    return convert(value)


def _view_if_tensor(value: Any) -> Any:
    return view_tensor(value) if is_tensor(value) else value


def _convert_to_tensor(device: Any, x: Array) -> Any:
    """A tensor that shares the memory of a numeric array if it can. Other values are unchanged."""
    is_host_array = isinstance(x, np.ndarray)
    if not (is_host_array or is_cupy(x)) or x.dtype.kind not in "biufc":
        return x
    if min(x.strides, default=0) < 0 or (is_host_array and not x.flags.writeable):
        x = x.copy()  # a tensor can be neither
    return sys.modules["torch"].from_dlpack(x).to(device)


def _check_writable(out: Any) -> None:
    """Raise for a tensor that `view_tensor` would copy, since the result would be lost."""
    if not is_tensor(out):
        return
    torch = sys.modules["torch"]
    dtypes = (torch.float16, torch.float32, torch.float64)
    if out.dtype not in dtypes or out.device.type not in ("cpu", "cuda"):
        raise ValueError(
            "out must be a float16, float32 or float64 tensor on a CPU or CUDA device, not "
            f"{out.dtype} on {out.device}."
        )
