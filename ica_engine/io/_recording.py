"""The result type of `read`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ._base_reader import BaseReader
from ._channel_names import find_channels, make_unique
from ._multi_file import MultiFileReader


@dataclass(frozen=True, eq=False)
class Recording:
    """The signals of a file, and their metadata.

    Attributes
    ----------
    data : array of shape (n_samples, n_channels)
    channels : tuple of str
        The name of each column, or its index in the file if it is unnamed.
    rate : float or None
        The sampling rate in Hz.
    left_out : dict
        Maps the name of each excluded channel to the reason, such as "time" or "trigger".
    info : mne.Info or None
        The measurement info of `channels`, for the formats that MNE reads.
    image_shape : tuple of int or None
        The shape of one column as an image.
    """

    data: np.ndarray
    channels: tuple[str, ...]
    rate: float | None
    left_out: Mapping[str, str]
    info: Any
    image_shape: tuple[int, ...] | None
    _reader: BaseReader = field(repr=False)
    _columns: list[int] = field(repr=False)

    @property
    def paths(self) -> tuple[Path, ...]:
        """The files that were read, including those that a header references."""
        return self._reader.paths

    @property
    def channel_types(self) -> dict[str, str]:
        """The type of each channel whose format or name gives one, including those left out.

        The values are MNE's types, such as "eeg" or "eog", and "accelerometer" or "gyroscope".
        """
        named_types = zip(make_unique(self._reader.names), self._reader.types, strict=False)
        return {name: channel_type for name, channel_type in named_types if channel_type}

    def get_channels(self, channels: Sequence[str | int]) -> np.ndarray:
        """Return the file's `channels`, even if left out, as (n_samples, len(channels))."""
        names = make_unique(self._reader.names)
        return self._reader.get_columns(find_channels(channels, names, self.paths[0]))

    @property
    def spans(self) -> tuple[slice, ...]:
        """The contiguous row ranges: the epochs, or the segments between bad annotations."""
        return self._reader.spans

    @property
    def epoch_times(self) -> np.ndarray | None:
        """The seconds of an epoch's samples from its event, or None for a continuous recording."""
        return self._reader.epoch_times

    @property
    def suffix(self) -> str:
        """The file extension with which `write` preserves the most; empty for a directory."""
        return self._reader.suffix

    @property
    def is_sound(self) -> bool:
        """Whether the input is WAV or FLAC audio."""
        return self._reader.is_audio

    @property
    def is_named(self) -> bool:
        """Whether `channels` differs from the indices of all the file's columns, in order."""
        return bool(self.left_out) or self.channels != tuple(map(str, range(len(self.channels))))

    def copies(self, path: str | os.PathLike[str]) -> list[Path]:
        """Return the files that `write` creates for `path`."""
        path = Path(path)
        if path.suffix.lower() == ".vhdr":
            return [path, path.with_suffix(".eeg"), path.with_suffix(".vmrk")]
        if not isinstance(self._reader, MultiFileReader) or (path.suffix and not path.is_dir()):
            return [path]
        named_readers = zip(self._reader.names, self._reader.readers, strict=True)
        return [path / f"{name}{reader.suffix}" for name, reader in named_readers]

    def position(self, channel: str | int) -> int:
        """Return the column of `data` with the name `channel`, or else with that index."""
        return find_channels([channel], self.channels, self.paths[0])[0]
