"""NPY and NPZ files."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from .._array_reader import ArrayReader, build_variables
from .._base_reader import ReadOptions
from .._errors import check_memory
from .._integrity import check_count


class NpyReader(ArrayReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        mapped = np.lib.format.open_memmap(path, mode="r")
        check_count(path.stat().st_size - mapped.offset, mapped.nbytes, "bytes of values")
        super().__init__(path, {"": mapped}, options)

    def _write_arrays(self, path: Path, updates: dict[str, np.ndarray]) -> None:
        _write_npy(path, updates[""])


class NpzReader(ArrayReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        arrays = {}
        with zipfile.ZipFile(path) as archive:
            check_memory(path, sum(entry.file_size for entry in archive.infolist()))
            for name in archive.namelist():
                with archive.open(name) as member:
                    try:
                        arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
                        member.read()  # verifies the checksum
                    except ValueError as error:
                        # Pickled objects could execute code, so they are copied but never loaded.
                        if "allow_pickle" not in str(error):
                            raise
        super().__init__(path, arrays, options)

    def _write_arrays(self, path: Path, updates: dict[str, np.ndarray]) -> None:
        with zipfile.ZipFile(self.paths[0]) as old, zipfile.ZipFile(path, "w") as new:
            for entry in old.infolist():
                if (array := updates.get(entry.filename.removesuffix(".npy"))) is None:
                    new.writestr(entry, old.read(entry))
                else:
                    with new.open(entry, "w", force_zip64=True) as member:
                        np.lib.format.write_array(member, array)


def _write_npy(path: Path, array: np.ndarray) -> None:
    with path.open("wb") as file:  # given a path, NumPy would append ".npy" to ".NPY"
        np.save(file, array)


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    if path.suffix.lower() == ".npy":
        _write_npy(path, data)
    else:
        with path.open("wb") as file:
            np.savez(file, **build_variables(data, names, rate))
