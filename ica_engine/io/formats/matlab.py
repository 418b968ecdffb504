"""MAT files."""

import io
import math
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy.io import loadmat, matlab, savemat, whosmat

from .._array_reader import ArrayReader, build_variables
from .._base_reader import BaseReader, ReadOptions
from .._errors import ParameterError, check_memory
from .._integrity import MAT_COMPRESSED, MAT_MATRIX, check_mat

_HEADER_BYTES, _SUBSYSTEM_OFFSET = 128, 116
_INT8, _INT32, _STRUCT_CLASS = 1, 5, 2
_EMPTY_NAME = struct.pack("<2I", _INT8, 0)


def _flatten_struct(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the path and value of each array in a variable, recursing into scalar structs."""
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _flatten_struct(f"{name}/{field}", value[field].item())
    elif type(value) is np.ndarray:
        yield name, value


class MatlabReader(ArrayReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        check_mat(path)
        shapes = [shape for _, shape, kind in whosmat(path) if kind != "sparse"]
        check_memory(path, 8 * sum(map(math.prod, shapes)))
        variables = [item for item in loadmat(path).items() if not item[0].startswith("__")]
        arrays = dict(leaf for name, value in variables for leaf in _flatten_struct(name, value))
        super().__init__(path, arrays, options)

    def _write_arrays(self, path: Path, updates: dict[str, np.ndarray]) -> None:
        replace_arrays(self.paths[0], path, updates)


def replace_arrays(source: Path, path: Path, updates: dict[str, Any]) -> None:
    """Copy `source`, with the arrays in `updates`. A missing array is added, unless it is empty.

    Other variables and fields are copied as bytes, because SciPy cannot write all that it reads.
    """
    with source.open("rb") as old, path.open("wb") as new:
        if (header := old.read(_HEADER_BYTES))[-4:] != b"\0\1IM":  # little-endian version 5
            problem = f"{source} has content that only MATLAB can write to {path.name}."
            raise ParameterError(problem, "Choose another extension for {}.", "path", ...)
        new.write(header)
        variables = matlab.varmats_from_mat(old)
        existing = {name for name, _ in variables}
        for name, array in updates.items():
            if "/" not in name and name not in existing and not _is_empty(array):
                savemat(new, {name: array})  # it writes no header after position 0
        for name, buffer in variables:
            element = buffer.getbuffer()[_HEADER_BYTES:]
            for key in (key for key in updates if key.split("/")[0] == name):
                if element[0] == MAT_COMPRESSED:
                    element = memoryview(zlib.decompress(element[8:]))
                element = _replace_element(element, key.split("/")[1:], updates[key])
            if not name:  # the header points to the unnamed variable that holds MATLAB's objects
                offset = new.tell()
                new.seek(_SUBSYSTEM_OFFSET)
                new.write(struct.pack("<Q", offset))
                new.seek(offset)
            new.write(element)


def _split_element(element: memoryview) -> list[memoryview]:
    """Return the flags, shape, name and contents of an array, each with its tag and padding."""
    parts, start = [], 8
    while start < len(element):
        kind, n_bytes = struct.unpack_from("<2I", element, start)
        end = start + 8 + (0 if kind >> 16 else -(-n_bytes // 8) * 8)  # small data is in the tag
        parts.append(element[start:end])
        start = end
    return parts


def _is_empty(array: Any) -> bool:
    return not (array if isinstance(array, str) else np.size(array))


def _replace_field(parts: list[memoryview], fields: list[str], array: Any) -> None:
    """Replace or add the field `fields[0]` in the `parts` of a scalar struct."""
    length, packed = struct.unpack_from("<I", parts[3], 4)[0], bytes(parts[4])
    packed = packed[8:] if len(packed) > 8 else packed[4:]
    names = [packed[i * length :][:length].partition(b"\0")[0] for i in range(len(parts) - 5)]
    if (name := fields[0].encode()) not in names:
        if fields[1:] or _is_empty(array):
            return
        names.append(name)
        length = 8 * (max(map(len, names)) // 8 + 1)  # so that the names need no padding
        packed = b"".join(other.ljust(length, b"\0") for other in names)
        parts[3] = memoryview(struct.pack("<2HI", _INT32, 4, length))
        parts[4] = memoryview(struct.pack("<2I", _INT8, len(packed)) + packed)
        parts.append(memoryview(b""))
    index = 5 + names.index(name)
    parts[index] = _replace_element(parts[index], fields[1:], array)


def _replace_element(element: memoryview, fields: list[str], array: Any) -> memoryview:
    """Return `element` with `array` at the path `fields` of nested scalar structs."""
    parts = _split_element(element)
    if fields:
        if parts and parts[0][8] == _STRUCT_CLASS and parts[1][8:] == struct.pack("<2I", 1, 1):
            _replace_field(parts, fields, array)
    else:
        savemat(buffer := io.BytesIO(), {"x": array})
        name = parts[2] if parts else memoryview(_EMPTY_NAME)
        parts = _split_element(buffer.getbuffer()[_HEADER_BYTES:])
        parts[2] = name
    return memoryview(b"".join([struct.pack("<2I", MAT_MATRIX, sum(map(len, parts))), *parts]))


def open_mat(path: Path, options: ReadOptions) -> BaseReader:
    version = matlab.matfile_version(path)[0]
    if version < 2:
        return MatlabReader(path, options)
    from .hdf5 import Hdf5Reader

    return Hdf5Reader(path, options)


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    arrays = build_variables(data, names, rate)
    savemat(path, {**arrays, "channels": np.array(names, dtype=object)}, appendmat=False)
