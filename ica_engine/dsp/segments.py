"""The contiguous valid segments of a recording, as host index arrays."""

from typing import NamedTuple

import numpy as np

_N_SUBSAMPLE_BLOCKS = 8


class Segments(NamedTuple):
    """A "position" is an index into the concatenated segments, and a "row" into the recording."""

    rows: np.ndarray  # (n_positions,)
    lengths: np.ndarray  # (n_segments,)

    @classmethod
    def from_rows(cls, rows: np.ndarray) -> "Segments":
        if len(rows) and rows[-1] - rows[0] == len(rows) - 1:
            return cls(rows, np.array([len(rows)]))
        return cls(rows, np.diff(np.flatnonzero(np.diff(rows, prepend=-2, append=-2) != 1)))

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    def to_mask(self, n_samples: int) -> np.ndarray | None:
        """The mask of valid rows, of shape `(n_samples,)`, or None if all are valid."""
        if len(self.rows) == n_samples:
            return None
        mask = np.zeros(n_samples, bool)
        mask[self.rows] = True
        return mask

    def count_positions(self, history: int) -> int:
        """Count the positions with at least `history` earlier samples in their segment."""
        return int(np.maximum(self.lengths - history, 0).sum())

    def get_interior_mask(self, before: int, after: int) -> np.ndarray:
        """True except at the first `before` and the last `after` positions of each segment."""
        counts = np.empty((len(self.lengths), 3), int)
        counts[:, 0] = np.minimum(self.lengths, before)
        counts[:, 1] = np.maximum(self.lengths - before - after, 0)
        counts[:, 2] = self.lengths - counts[:, 0] - counts[:, 1]
        return np.repeat(np.arange(counts.size) % 3 == 1, counts.ravel())

    def get_frame_starts(self, length: int, hop: int, margin: int = 0) -> np.ndarray:
        """Evenly spaced positions, at most `hop` apart, excluding each segment's `margin`."""
        slack = self.lengths - 2 * margin - length
        starts, slack = self.starts[slack >= 0] + margin, slack[slack >= 0]
        counts = np.ceil(slack / hop).astype(int) + 1
        frame_index = np.arange(counts.sum()) - (counts.cumsum() - counts).repeat(counts)
        step = (slack / np.maximum(counts - 1, 1)).repeat(counts)
        return np.asarray(starts.repeat(counts) + np.rint(frame_index * step).astype(int))

    def subsample_blocks(self, n_positions: int) -> np.ndarray | slice:
        """About `n_positions` in evenly spaced blocks, or all if that would keep over half."""
        if len(self.rows) < 2 * n_positions:
            return slice(None)
        block_length = n_positions // _N_SUBSAMPLE_BLOCKS
        starts = np.linspace(0, len(self.rows) - block_length, _N_SUBSAMPLE_BLOCKS).astype(int)
        return np.ravel(starts[:, None] + np.arange(block_length))
