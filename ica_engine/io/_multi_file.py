"""Recordings with one file per channel: mono audio, images or single time series."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ._base_reader import BaseReader, replace_columns
from ._errors import format_list


def _list_signals(reader: BaseReader) -> list[int]:
    return [i for i in range(len(reader.names)) if i not in reader.non_signals]


def is_single_channel(reader: BaseReader) -> bool:
    """The color bands of an image count as additional samples of one channel."""
    is_single_image = reader.image_shape is not None and len(reader.names) <= 4
    return is_single_image or len(_list_signals(reader)) == 1


def get_unique_stems(paths: Sequence[Path]) -> list[str]:
    """Return the stems if they are unique, else the paths relative to their common directory."""
    if len(set(stems := [path.stem for path in paths])) == len(paths):
        return stems
    resolved = [path.resolve() for path in paths]
    if len(set(resolved)) < len(resolved):
        raise ValueError(f"A file occurs twice in {format_list([str(path) for path in paths])}.")
    root = os.path.commonpath(resolved)
    return ["-".join(path.relative_to(root).parts) for path in resolved]


class MultiFileReader(BaseReader):
    suffix = ""  # a directory, so any file extension is a conversion

    def __init__(self, readers: list[BaseReader]) -> None:
        self.readers = readers
        self.paths = tuple(path for reader in readers for path in reader.paths)
        self.names = get_unique_stems([reader.paths[0] for reader in readers])
        arrays = [reader.get_columns(_list_signals(reader)) for reader in readers]
        shapes = [
            (*(reader.image_shape or array.shape[:1]), *array.shape[1:] * (array.shape[1] > 1))
            for reader, array in zip(readers, arrays, strict=True)
        ]
        self._check_equal("shape", [" x ".join(map(str, shape)) for shape in shapes])
        self._check_equal("rate", [f"{r.rate:g} Hz" if r.rate else "none" for r in readers])
        self.data = np.stack([array.ravel() for array in arrays], axis=1)
        self.rate, self.is_audio = readers[0].rate, all(reader.is_audio for reader in readers)
        self.image_shape = shapes[0] if readers[0].image_shape else None

    def _check_equal(self, quantity: str, values: list[str]) -> None:
        if len(set(values)) > 1:
            details = format_list([f"{n} has {v}" for n, v in zip(self.names, values, strict=True)])
            raise ValueError(f"The files of one recording must have equal {quantity}: {details}.")

    def split_by_file(
        self, columns: list[int], data: np.ndarray
    ) -> Iterator[tuple[BaseReader, list[int], np.ndarray]]:
        """Yield each file's reader, signal columns and part of `data` (n_samples, len(columns))."""
        merged = replace_columns(self.data, columns, data)
        for reader, values in zip(self.readers, merged.T, strict=True):
            yield reader, _list_signals(reader), values.reshape(len(reader.data), -1)
