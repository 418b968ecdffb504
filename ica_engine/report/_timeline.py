"""The mapping from the rows of the reported data to the times and epochs of the recording."""

from typing import Any, NamedTuple

import numpy as np

from ..chunking.spans import (
    NO_SPANS,
    count_rows,
    count_rows_before,
    find_covered,
    merge_spans,
    restore_indices,
)


class Timeline(NamedTuple):
    n_rows: int  # of the recording, including the dropped rows
    dropped_spans: np.ndarray  # the recording's rows that are absent from the data
    fs: float | None
    epoch_times: np.ndarray | None  # (epoch_length,) in seconds

    def restore_rows(self, indices: np.ndarray) -> np.ndarray:
        """Map row `indices` of the data to those of the recording."""
        return restore_indices(indices, self.dropped_spans)

    def locate_data(self, start: int, stop: int) -> tuple[int, np.ndarray]:
        """The first data row in recording rows `[start, stop)`, and a mask of those in the data."""
        first = start - int(count_rows_before(np.array([start]), self.dropped_spans)[0])
        return first, ~find_covered(np.arange(start, stop), self.dropped_spans)

    def count_rows_to_break(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each of the ascending `rows`, its index in its contiguous run, and the run's length.

        A run ends at a gap in `rows`, and at the end of an epoch.
        """
        is_start = np.diff(rows, prepend=-2) != 1
        if self.epoch_times is not None:
            is_start |= rows % len(self.epoch_times) == 0
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=len(rows))
        return np.arange(len(rows)) - starts.repeat(lengths), lengths.repeat(lengths)

    def format_range(self, start: int, stop: int) -> str:
        """Describe the recording rows `[start, stop)`."""
        if self.epoch_times is not None:
            first, last = (row // len(self.epoch_times) for row in (start, stop - 1))
            return f"epoch {first:,}" if first == last else f"epochs {first:,} to {last:,}"
        if self.fs:
            return f"{round(start / self.fs, 2):,.6g} to {round(stop / self.fs, 2):,.6g} s"
        return f"samples {start:,} to {stop:,}"


def create_timeline(
    n_samples: int, fs: float | None, dropped_spans: Any = None, epoch_times: Any = None
) -> Timeline:
    """Validate the parameters of `write`, for data of `n_samples` rows."""
    spans = NO_SPANS if dropped_spans is None else np.asarray(dropped_spans)
    if not spans.size:
        spans = NO_SPANS
    elif spans.shape[1:] != (2,) or spans.dtype.kind not in "iu" or (np.diff(spans) < 0).any():
        raise ValueError("dropped_spans must be integer (start, stop) pairs, with start <= stop.")
    spans = merge_spans(spans.astype(np.int64))
    n_rows = n_samples + count_rows(spans)
    if len(spans) and not (spans[0, 0] >= 0 and spans[-1, 1] <= n_rows):
        raise ValueError(f"dropped_spans must lie within the recording's {n_rows} rows.")
    if epoch_times is not None:
        epoch_times = np.asarray(epoch_times, float).ravel()
        if not epoch_times.size or n_rows % epoch_times.size:
            raise ValueError(f"epoch_times has {epoch_times.size} values, for {n_rows} rows.")
    return Timeline(n_rows, spans, fs, epoch_times)
