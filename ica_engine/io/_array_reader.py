"""Selection of the recording among the named arrays of an NPY, NPZ, MAT or HDF5 file."""

import math
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ._base_reader import BaseReader, ReadOptions, get_storage_dtype, replace_columns
from ._column_types import find_non_signals, infer_rate
from ._errors import ParameterError, check_memory, check_orientation, format_list
from .formats.registry import find_reader

_SAMPLING_RATE = re.compile(
    r"(f_?s|sr|fsamp(le)?|s(amp(le|ling)?)?[_ ]?(rate|freq(uency)?))[_ ]?(hz)?", re.I
)
_RATE_OR_STEP = re.compile(r"rate|dt|dx|xspacing", re.I)
_NAMES = re.compile(r"(ch|chan|channel)?_?(names|labels?)|channels|columns", re.I)
_RATE_RTOL = 1e-3  # a nominal rate and a rounded step or measured rate differ by less
_METADATA_RATIO = 20  # an array this many times shorter than the longest is not a signal


class ArrayReader(BaseReader):
    """Reads one matrix, or vectors of equal length.

    `arrays` maps slash-separated names to objects with `shape`, `dtype` and `[()]`.
    """

    def __init__(self, path: Path, arrays: Mapping[str, Any], options: ReadOptions) -> None:
        self.paths, self._arrays, self._options = (path,), arrays, options
        selected = self._find_named(options.variable) if options.variable else self._find_longest()
        matrices = [name for name in selected if len(_squeeze_shape(arrays[name])) > 1]
        vectors = [name for name in selected if name not in matrices]
        if len(matrices) > 1 or len({_squeeze_shape(arrays[name]) for name in vectors}) > 1:
            raise self._create_ambiguity_error(selected)
        if selected[1:] or not isinstance(arrays[selected[0]], np.ndarray):  # else not copied
            check_memory(path, 16 * sum(math.prod(arrays[name].shape) for name in selected))
        self._shapes = {name: arrays[name].shape for name in matrices or vectors}
        loaded = {name: arrays[name][()].reshape(_squeeze_shape(arrays[name])) for name in selected}
        types: dict[int, str] = {}
        if vectors:
            self.names, self._is_transposed = vectors, False
            columns = [loaded[name] for name in vectors]
            self.data = np.stack(columns, axis=1) if columns[1:] else columns[0][:, None]
            types = find_non_signals(vectors, self.data)
            self.rate = infer_rate(vectors, self.data, types)
            is_complex = {x.dtype.kind == "c" for i, x in enumerate(columns) if i not in types}
            if len(is_complex) > 1 and not options.variable:  # such as a signal and its spectrum
                raise self._create_ambiguity_error(selected)
        time_vector_rate = self.rate
        if matrices:
            if len(types) < len(vectors) or (vectors and options.variable):
                raise self._create_ambiguity_error(selected)
            n_times = len(self.data) if vectors else None
            self._set_data(loaded[matrices[0]], options.samples, n_times)
            types = find_non_signals(self.names, self.data)
            self.rate = self.rate or infer_rate(self.names, self.data, types)
        self.non_signals = types
        self.rate = options.rate or self._find_stored_rate(time_vector_rate) or self.rate

    def _find_named(self, variables: Sequence[str]) -> list[str]:
        """Return the numeric arrays that `variables` names, directly or by their group."""
        selected = []
        for variable in (variable.strip("/") for variable in variables):
            matches = [n for n in self._list_numeric() if f"{n}/".startswith(f"{variable}/")]
            if not matches:
                shapes = self._format_shapes(self._list_numeric())
                problem = f"{self.paths[0]} has no numeric array {variable!r}. It has {shapes}."
                raise ParameterError(problem, "Select one of them with {}.", "variable", ...)
            selected += matches
        return list(dict.fromkeys(selected))

    def _list_numeric(self) -> list[str]:
        return [name for name, a in self._arrays.items() if a.dtype.kind in "biufc" and a.size > 1]

    def _find_longest(self) -> list[str]:
        lengths = {name: max(self._arrays[name].shape) for name in self._list_numeric()}
        if not lengths:
            items = [f"{name} {a.shape} {a.dtype}".strip() for name, a in self._arrays.items()]
            raise ValueError(f"{self.paths[0]} has no numeric array. It has: {format_list(items)}.")
        max_length = max(lengths.values())
        return [name for name, length in lengths.items() if _METADATA_RATIO * length > max_length]

    def _format_shapes(self, names: Sequence[str]) -> str:
        return format_list([f"{name} {self._arrays[name].shape}" for name in names], 40)

    def _create_ambiguity_error(self, names: Sequence[str]) -> ValueError:
        problem = f"{self.paths[0]} has several arrays: {self._format_shapes(names)}."
        advice = "Select one matrix, or vectors of equal length, as in {}."
        return ParameterError(problem, advice, "variable", names[0])

    def _set_data(self, matrix: np.ndarray, samples: str | None, n_times: int | None) -> None:
        """Orient `matrix` as (n_samples, n_channels). `n_times` is a time vector's length."""
        if matrix.ndim != 2:
            problem = f"The array in {self.paths[0]} has shape {matrix.shape}."
            raise ValueError(f"{problem} Reshape it to 2-D, so that each column is one channel.")
        name_lists = [_to_strings(self._arrays[name]) for name in self._find_metadata(_NAMES)]
        # Names along the longer axis could be sample labels, so they do not fix the orientation.
        names = next((items for items in name_lists if len(items) == min(matrix.shape)), None)
        n_rows, n_columns = matrix.shape
        if samples is None and n_times in matrix.shape:
            samples = "rows" if n_rows == n_times else "columns"
        if samples is None and names is None:
            check_orientation(self.paths[0], n_rows, n_columns)
        self._is_transposed = samples == "columns" if samples else n_rows < n_columns
        self.data = matrix.T if self._is_transposed else matrix
        n_channels = self.data.shape[1]
        self.names = next((n for n in name_lists if len(n) == n_channels), [""] * n_channels)

    def _find_metadata(self, pattern: re.Pattern[str]) -> list[str]:
        """Return the matching arrays in the data's group and its ancestors, innermost first."""
        data_path = f"{next(iter(self._shapes))}/"
        matches = []
        for name in self._arrays:
            group, slash, basename = name.rpartition("/")
            if pattern.fullmatch(basename) and data_path.startswith(group + slash):
                matches.append(name)
        return sorted(matches, key=lambda name: -name.count("/"))

    def _find_rates(self, pattern: re.Pattern[str]) -> dict[str, float]:
        """Return the rates in Hz that the matching scalars of the innermost group give."""
        rates: dict[str, float] = {}
        for name in self._find_metadata(pattern):
            array, is_step = self._arrays[name], name.lower().endswith(("dt", "dx", "xspacing"))
            is_innermost = name.count("/") == next(iter(rates), name).count("/")
            is_scalar = array.size == 1 and array.dtype.kind in "iuf"
            if is_innermost and is_scalar and 0 < (value := float(np.ravel(array[()])[0])) < np.inf:
                rates[name] = float(f"{1 / value if is_step else value:.12g}")
        return rates

    def _find_stored_rate(self, time_vector_rate: float | None) -> float | None:
        """Prefer names that can only mean the sampling rate: "rate" may be that of a shaft."""
        rates = self._find_rates(_SAMPLING_RATE)
        if not rates and (rates := self._find_rates(_RATE_OR_STEP)) and time_vector_rate:
            rates["the time vector"] = time_vector_rate
        if rates and max(rates.values()) > (1 + _RATE_RTOL) * min(rates.values()):
            details = format_list([f"{rate:g} Hz from {name}" for name, rate in rates.items()])
            problem = f"{self.paths[0]} gives several sampling rates: {details}."
            raise ParameterError(problem, "Pass {}.", "rate", ...)
        return next(iter(rates.values()), None)

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        if np.array_equal(data, self.get_columns(columns)):  # integers keep their dtype
            # The caller may have modified `self.data` through `Recording.data`.
            stored = find_reader(self.paths[0])[1](self.paths[0], self._options)
            if np.array_equal(data, stored.get_columns(columns)):
                shutil.copyfile(self.paths[0], path)
                return
        if len(self._shapes) == 1:
            matrix = replace_columns(self.data, columns, data)
            updates = {next(iter(self._shapes)): matrix.T if self._is_transposed else matrix}
        else:
            updates = {}
            for column, values in zip(columns, data.T, strict=True):
                dtype = self._arrays[name := self.names[column]].dtype
                updates[name] = values.astype(get_storage_dtype(dtype, values))
        self._write_arrays(path, {n: a.reshape(self._shapes[n]) for n, a in updates.items()})

    def _write_arrays(self, path: Path, updates: dict[str, np.ndarray]) -> None:
        """Copy the file, with the arrays in `updates` replaced."""
        raise NotImplementedError


def _squeeze_shape(array: Any) -> tuple[int, ...]:
    return tuple(length for length in array.shape if length != 1)


def _to_strings(array: Any) -> list[str]:
    """Return the items of a string array or MATLAB cell array, or [] unless all are strings."""
    if array.dtype.kind not in "SUO":
        return []
    items = [np.ravel(item)[0] if np.size(item) == 1 else None for item in np.ravel(array[()])]
    texts = [item.decode(errors="replace") if isinstance(item, bytes) else item for item in items]
    return [str(text) for text in texts] if all(isinstance(text, str) for text in texts) else []


def build_variables(data: np.ndarray, names: Sequence[str], rate: float | None) -> dict[str, Any]:
    """Return the variables of a new NPZ, MAT or HDF5 file."""
    return {"data": data, "channels": list(names), **({"rate": rate} if rate else {})}
