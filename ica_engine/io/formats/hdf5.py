"""HDF5 files, including MAT files of version 7.3."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from .._array_reader import ArrayReader, build_variables
from .._base_reader import ReadOptions

_FILTERS = ("chunks", "maxshape", "compression", "compression_opts", "shuffle", "fletcher32")
_COMPLEX_FIELDS = (("real", "imag"), ("re", "im"), ("r", "i"), ("i", "q"))


def _find_complex_fields(dtype: np.dtype) -> tuple[str, ...]:
    """Return the fields of a compound of a real and an imaginary part, or () for another dtype."""
    names = dtype.names or ()
    is_complex = tuple(name.lower() for name in names) in _COMPLEX_FIELDS
    return names if is_complex and all(dtype[name].kind in "iuf" for name in names) else ()


class _ComplexDataset:
    """A complex view of a compound dataset. h5py converts only float fields named r and i."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.shape, self.size = dataset, dataset.shape, dataset.size
        self.attrs, self.dtype = dataset.attrs, np.promote_types(dataset.dtype[0], np.complex64)

    def __getitem__(self, key: tuple[()]) -> Any:
        parts = self._dataset[key]
        real, imaginary = (parts[name] for name in parts.dtype.names)
        return np.asarray(real + 1j * imaginary, self.dtype)


class _MatlabDataset:
    """A transposed view of a dataset, because MATLAB stores its axes in reverse order."""

    def __init__(self, dataset: h5py.Dataset) -> None:
        self._dataset, self.shape, self.size = dataset, dataset.shape[::-1], dataset.size
        is_text = dataset.attrs.get("MATLAB_class") == b"char"
        self.dtype = np.dtype("V2") if is_text else dataset.dtype

    def __getitem__(self, key: tuple[()]) -> Any:
        return self._dataset[key].T


class Hdf5Reader(ArrayReader):
    """Treats each attribute as an array nested in its dataset or group."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._is_matlab = path.suffix.lower() == ".mat"
        arrays: dict[str, Any] = {}

        def collect_arrays(name: str, item: Any) -> None:
            if isinstance(item, h5py.Dataset) and item.shape is not None and name[0] != "#":
                dataset = _ComplexDataset(item) if _find_complex_fields(item.dtype) else item
                arrays[name] = _MatlabDataset(dataset) if self._is_matlab else dataset
            for key, value in item.attrs.items():
                if np.size(value) == 1 or np.asarray(value).dtype.kind in "SUO":
                    arrays.setdefault(f"{name}/{key}".lstrip("/"), np.asarray(value))

        def collect_tree(root: str, item: Any) -> None:
            collect_arrays(root, item)
            if isinstance(item, h5py.Group):
                item.visititems(lambda name, x: collect_arrays(f"{root}/{name}".lstrip("/"), x))

        with h5py.File(path) as file:
            # `visititems` follows no soft or external link, and visits each object only once.
            variables = [variable.strip("/") for variable in options.variable or ()]
            for root in ["", *_list_links(file, h5py.ExternalLink), *variables]:
                if (item := file.get(root or "/")) is not None:
                    collect_tree(root, item)
            super().__init__(path, arrays, options)
            linked_files = {Path(file[name].file.filename) for name in self._shapes}
            self.paths += tuple(linked_files - {path})
            self._arrays = {name: np.empty(0, array.dtype) for name, array in arrays.items()}

    def _write_arrays(self, path: Path, updates: dict[str, np.ndarray]) -> None:
        shutil.copyfile(self.paths[0], path)
        with h5py.File(self.paths[0]) as source, h5py.File(path, "r+") as file:
            # Writing through an external link would modify an input, so its target is embedded.
            for link in _list_links(source, h5py.ExternalLink):
                target = source.get(link)  # None for a dangling link
                if target is not None and Path(target.file.filename) in self.paths:
                    del file[link]
                    file.copy(target, link)
            for name, array in updates.items():
                old, values = file[name], array.T if self._is_matlab else array
                default_fields = _COMPLEX_FIELDS[0] if self._is_matlab else ()
                fields = _find_complex_fields(old.dtype) or default_fields
                is_single = values.dtype == np.complex64
                if fields and values.dtype.kind == "c":
                    compound = [(field, values.real.dtype) for field in fields]
                    values = np.ascontiguousarray(values).view(compound)
                # Likewise, an external or virtual dataset is stored in the input's files.
                if old.dtype == values.dtype and not (old.external or old.is_virtual):
                    old[...] = values
                    continue
                layout = {key: getattr(old, key) for key in _FILTERS} if old.chunks else {}
                _replace_dataset(file, old, new := file.create_dataset(None, data=values, **layout))
                if self._is_matlab and old.dtype != values.dtype:
                    new.attrs["MATLAB_class"] = np.bytes_("single" if is_single else "double")

    def can_copy_to(self, suffix: str) -> bool:
        return suffix == ".mat" if self._is_matlab else suffix in (".h5", ".hdf5", ".hdf")


def _list_links(file: h5py.File, link_type: type) -> list[str]:
    names: list[str] = []
    file.visit_links(names.append)
    return [name for name in names if isinstance(file.get(name, getlink=True), link_type)]


def _replace_dataset(file: h5py.File, old: h5py.Dataset, new: h5py.Dataset) -> None:
    """Move the attributes, dimension scales, links and references of `old` to `new`."""

    def redirect_references(value: Any) -> Any:
        if isinstance(value, h5py.Reference) and value and file[value] == old:
            if not isinstance(value, h5py.RegionReference):
                return new.ref
            return h5py.h5r.create(new.id, b".", value.typecode, h5py.h5r.get_region(value, old.id))
        if isinstance(value, np.ndarray | np.void) and value.dtype.hasobject:
            keys: Any = value.dtype.names or np.ndindex(value.shape)
            for key in keys:
                value[key] = redirect_references(value[key])
        return value

    items = {name: file[name] for name in ["/", *_list_links(file, h5py.HardLink)]}
    for name in (name for name, item in items.items() if item == old):
        del file[name]
        items[name] = file[name] = new
    for key, value in old.attrs.items():
        new.attrs.create(key, value, dtype=old.attrs.get_id(key).dtype)
    for item in items.values():
        for key in [key for key in item.attrs if _has_references(item.attrs.get_id(key))]:
            item.attrs.modify(key, redirect_references(item.attrs[key]))
        if isinstance(item, h5py.Dataset) and item.size and _has_references(item.id):
            item[()] = redirect_references(item[()])


def _has_references(identifier: Any) -> bool:
    return bool(identifier.get_type().detect_class(h5py.h5t.REFERENCE))


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    with h5py.File(path, "w") as file:
        file.update(build_variables(data, names, rate))
