"""Gravitational-wave frame files, through gwpy."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from gwpy.io.gwf import get_channel_names
from gwpy.timeseries import TimeSeriesDict

from ...validation.time_series import TimeGrid, restore_series, stack_series
from .._base_reader import BaseReader, ReadOptions
from .._channel_names import find_channels
from .._errors import wrap_parse_errors


class GwfReader(BaseReader):
    """Channels are resampled to the first of `options.channels`, or else to the fastest one."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.paths, self.names = (path,), get_channel_names(str(path))
        self._series: dict[str, Any] = {}
        if options.channels is None:
            candidates = self._read_series(list(range(len(self.names))))
        else:  # a frame can hold thousands of channels
            candidates = self._read_series(find_channels(options.channels, self.names, path))[:1]
        self._grid = max(map(TimeGrid.from_series, candidates), key=lambda grid: grid.rate)
        self.rate = self._grid.rate

    @cached_property
    def data(self) -> np.ndarray:  # type: ignore[override]
        return self.get_columns(list(range(len(self.names))))

    def get_columns(self, columns: list[int]) -> np.ndarray:
        return stack_series(self._read_series(columns), self._grid)

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        """A changed channel gets the recording's rate. The others keep their samples."""
        copied = TimeSeriesDict(
            zip(self.names, self._read_series(range(len(self.names))), strict=True)
        )
        for column, values in zip(columns, data.T, strict=True):
            original = copied[self.names[column]]
            if np.array_equal(values, self.get_columns([column])[:, 0], equal_nan=True):
                continue
            dtype = np.result_type(np.float32, original.dtype)
            changed = restore_series(np.array(values, dtype), original)
            changed.t0, changed.sample_rate = self._grid.start, self._grid.rate
            copied[self.names[column]] = changed
        copied.write(str(path), format="gwf")

    def _read_series(self, columns: Sequence[int]) -> list[Any]:
        names = [self.names[i] for i in columns]
        if missing := [name for name in names if name not in self._series]:
            with wrap_parse_errors(self.paths[0]):
                self._series.update(TimeSeriesDict.read(str(self.paths[0]), missing, format="gwf"))
        return [self._series[name] for name in names]
