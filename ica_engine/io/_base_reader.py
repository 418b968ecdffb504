"""The base class of the format readers."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np


class ReadOptions(NamedTuple):
    """The validated parameters of `read_each`."""

    channels: Sequence[str | int] | None
    exclude: Sequence[str | int]
    model: Any
    variable: Sequence[str] | None
    samples: str | None
    decimal: str | None
    rate: float | None
    gaps: bool


class BaseReader:
    """All channels of a file, including non-signal ones, before channel selection."""

    paths: tuple[Path, ...]
    names: Sequence[str]  # "" for an unnamed channel
    data: np.ndarray  # (n_samples, len(names))
    types: Sequence[str] = ()  # "" for an unknown type. If empty, inferred from `names`
    non_signals: Mapping[int, str] = {}  # column index -> reason
    non_numeric: frozenset[int] = frozenset()  # the `non_signals` that `get_columns` rejects
    rate: float | None = None
    image_shape: tuple[int, ...] | None = None
    spans: tuple[slice, ...] = (slice(None),)
    epoch_times: np.ndarray | None = None
    is_audio = False
    checks_finite = False  # whether `get_columns` itself rejects non-finite values

    def get_columns(self, columns: list[int]) -> np.ndarray:
        return self.data[:, to_indexer(columns)]

    def get_info(self, columns: list[int]) -> Any:
        return None

    @property
    def suffix(self) -> str:
        """The default file extension of a copy."""
        return self.paths[0].suffix.lower()

    def can_copy_to(self, suffix: str) -> bool:
        return suffix == self.suffix

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        """Copy the file, with `columns` replaced by `data` (n_samples, len(columns))."""
        raise NotImplementedError


def to_indexer(columns: list[int]) -> Any:
    """Return a slice for consecutive columns: it is faster, and does not load a memory map."""
    span = range(columns[0], columns[-1] + 1)
    return slice(span.start, span.stop) if columns == list(span) else columns


def get_storage_dtype(dtype: np.dtype, values: np.ndarray) -> np.dtype:
    """Return the dtype for new `values` in an array of `dtype`. It keeps a float's precision."""
    dtype = dtype if dtype.kind in "fc" else np.dtype(float)
    return np.promote_types(dtype, np.complex64) if values.dtype.kind == "c" else dtype


def replace_columns(data: np.ndarray, columns: list[int], values: np.ndarray) -> np.ndarray:
    """Return `data` with `values` (n_samples, len(columns)) in `columns`.

    Integers become float64, unless that would round another column, such as 64-bit timestamps.
    """
    dtype = get_storage_dtype(data.dtype, values)
    if dtype.kind == "f" and data.dtype.kind in "iu" and data.itemsize == 8:
        others = np.delete(data, columns, axis=1)
        if ((others > 2**53) | (others < -(2**53))).any():
            dtype, values, limits = data.dtype, np.rint(values), np.iinfo(data.dtype)
            if not limits.min <= values.min() <= values.max() < limits.max:
                raise ValueError(f"data does not fit {dtype}, which the file's other columns need.")
    if columns == list(range(data.shape[1])):
        return np.asarray(values, dtype)
    result = np.array(data, dtype)
    result[:, to_indexer(columns)] = values
    return result
