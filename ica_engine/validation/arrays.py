"""Conversion of user input to arrays, with errors that name the cause."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import numpy as np
from sklearn.utils import check_array

from ..backends.arrays import (
    Array,
    DType,
    asarray_like,
    get_namespace,
    get_widest_float,
    is_array,
    is_cupy,
    is_dask,
    is_floating,
    is_numpy,
    is_tensor,
    is_traced,
    to_host,
    view_tensor,
)
from ..backends.host_state import upload_tree
from ..backends.memory import get_memory_budget
from ..backends.settings import jit_if_jax
from ..chunking.tiles import sum_tiles


def as_matrix(X: Any, min_samples: int, allow_complex: bool = False) -> Array:
    """Return `X` as a real 2-D array of its own library, without a copy if it is one already."""
    if isinstance(X, np.ma.MaskedArray):
        if np.ma.is_masked(X):
            index = _find_first_true(np.ma.getmaskarray(X))
            raise ValueError(
                f"X has masked values, the first at index {index}. Drop those rows or fill them in."
            )
        X = X.data
    if is_numpy(X):
        X = np.asarray(X)
    elif is_out_of_core(X):
        check_memory_budget(X, "This operation")
        return as_matrix(X.compute() if is_dask(X) else X[...], min_samples, allow_complex)
    elif not is_array(X):
        X = view_tensor(X) if is_tensor(X) else _convert_array_like(X)
    if is_numpy(X):
        if X.dtype.kind == "O":
            X = _convert_array_like(X).astype(float)
        elif X.dtype.kind not in "biufc":
            kind = "text (strings)" if X.dtype.kind in "SUT" else f"values of type {X.dtype}"
            raise TypeError(f"X holds {kind}, and must hold real numbers.")
        elif X.dtype.char in "gG" or not X.dtype.isnative:  # extended precision
            dtype = {"g": float, "G": complex}.get(X.dtype.char, X.dtype.newbyteorder("="))
            X = X.astype(dtype, copy=False)
    if not allow_complex and is_complex(X):
        raise ValueError(
            "Complex data not supported: X must hold real numbers. To separate complex signals, "
            "use ComplexICA."
        )
    check_shape(tuple(X.shape), min_samples)
    return X


def is_complex(X: Array) -> bool:
    return not is_floating(X) and bool(get_namespace(X).isdtype(X.dtype, "complex floating"))


def get_complex_dtype(X: Array, dtype: DType) -> DType:
    """The complex dtype, in the namespace of `X`, whose parts have the real `dtype`."""
    xp = get_namespace(X)
    return xp.complex64 if dtype == xp.float32 else xp.complex128


def is_out_of_core(X: Any) -> bool:
    """Whether `X` is on disk or in Dask, and so may be larger than memory."""
    if isinstance(X, np.ndarray):
        # joblib hands arrays that are in memory to its workers as memory maps.
        file = X.filename if isinstance(X, np.memmap) else None
        return file is not None and "joblib_memmapping" not in str(file)
    library = type(X).__module__.partition(".")[0]
    is_file_backed = library in ("h5py", "zarr") and hasattr(X, "dtype")
    return is_file_backed or is_dask(X)


def check_memory_budget(X: Any, operation: str) -> None:
    """Raise unless the out-of-core `X` has a known size that is within the memory budget."""
    if not (n_bytes := math.prod(X.shape) * X.dtype.itemsize) <= get_memory_budget():
        raise MemoryError(
            f"{operation} needs the data in memory, and X takes {n_bytes / 1e6:,.0f} MB, more than "
            f"the budget of {get_memory_budget() / 1e6:,.0f} MB. Pass np.asarray(X) or a part of "
            "X, or raise the budget with ica_engine.memory_budget."
        )


def _convert_array_like(X: Any) -> np.ndarray:
    """Convert lists and data frames by scikit-learn's rules. Shapes are checked later."""
    try:
        array: np.ndarray = check_array(
            X,
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
            input_name="X",
        )
    except ValueError as error:
        if str(error).startswith("could not convert string"):
            _check_no_text(np.asarray(X, dtype=object))
        if not str(error).startswith("Complex data"):
            raise
        array = np.asarray(X)
    return array


def _check_no_text(cells: np.ndarray) -> None:
    """Raise for the first string in the object array `cells` that is not a number."""
    for index, cell in np.ndenumerate(cells):
        if isinstance(cell, str):
            try:
                float(cell)
            except ValueError:
                raise ValueError(
                    f"X holds the string {cell!r} at index {index}, and must hold real numbers. "
                    "Drop that row or column."
                ) from None


def check_shape(shape: tuple[int, ...], min_samples: int) -> None:
    if len(shape) != 2:
        raise ValueError(
            f"X must be 2-D, (n_samples, n_channels), but is {len(shape)}-D with shape {shape}. "
            "Reshape your data so that each column is one channel."
        )
    for count, minimum, kind in ((shape[0], min_samples, "sample"), (shape[1], 1, "feature")):
        if count < minimum:
            raise ValueError(
                f"X has {count} {kind}(s) (shape={shape}) while a minimum of {minimum} is required."
            )


def get_result_dtype(X: Array) -> DType:
    """The dtype of results for `X`. Half precision is too narrow for an unmixing matrix.

    For JAX's integers it follows the user's setting, so call this outside `enable_float64`.
    """
    xp = get_namespace(X)
    if not is_floating(X):
        return get_widest_float(X)
    return xp.float32 if xp.finfo(X.dtype).bits <= 32 else X.dtype


def convert_fitted_arrays(
    arrays: Mapping[str, np.ndarray], X: Array, dtype: DType
) -> dict[str, Array]:
    """Convert host arrays to the library of `X`, and floats to `dtype`. Overflow is an error."""
    reference = np.empty(0) if is_cupy(X) else X  # CuPy then needs one copy for each dtype
    dtypes = {"f": dtype, "c": get_complex_dtype(X, dtype)}
    convert: Any = np.asarray if is_numpy(reference) else partial(asarray_like, reference=reference)
    fitted = {name: convert(x, dtype=dtypes.get(x.dtype.kind)) for name, x in arrays.items()}
    names = (name for name in ("components_", "mixing_", "frequency_unmixing_") if name in fitted)
    check_finite_result(fitted[next(names)], X)
    return upload_tree(fitted, X) if is_cupy(X) else fitted


@jit_if_jax()
def all_finite(x: Array) -> Array:
    xp = get_namespace(x)
    return xp.all(xp.isfinite(x))


def check_finite_result(result: Array, X: Array, first_row: int = 0) -> None:
    """Raise unless `result`, computed from `X`, is finite. Traced values cannot be checked."""
    if not is_traced(result) and not all_finite(result):
        raise_not_finite(X, first_row)


def raise_not_finite(X: Array, first_row: int = 0) -> NoReturn:
    """Raise the error for a non-finite result: the first such value in `X`, or else overflow."""
    xp = get_namespace(X)

    def count_not_finite(tile: Array) -> tuple[Array]:
        return (xp.sum(xp.astype(~xp.isfinite(tile), xp.float32)),)

    while X.shape[0] > max(1, 2**20 // X.shape[1]):  # bisect, to transfer little to the host
        half = X.shape[0] // 2
        if sum_tiles(count_not_finite, (X[:half, :],), 0, 2 * X.shape[1])[0] > 0:
            X = X[:half, :]
        else:
            X, first_row = X[half:, :], first_row + half
    if not (finite := np.isfinite(values := to_host(X))).all():
        row, column = _find_first_true(~finite)
        kind = "NaN" if np.isnan(values[row, column]) else "infinity"
        raise ValueError(
            f"X contains {kind}, first at row {first_row + row}, column {column} (counting from "
            "0). Drop those rows or fill them in."
        )
    raise ValueError(
        f"The values of X are so large or so small that the result overflows {X.dtype}. "
        "Rescale X, or pass it as float64."
    )


def _find_first_true(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(int(i) for i in np.unravel_index(np.argmax(mask), mask.shape))
