"""Sets of rows as spans: integer arrays of shape (n_spans, 2), each row a `[start, stop)`.

Spans are sorted and disjoint. Unlike a mask, they take no memory in proportion to a stream.
"""

import numpy as np

NO_SPANS = np.empty((0, 2), dtype=np.int64)


def mask_to_spans(mask: np.ndarray) -> np.ndarray:
    """The runs of True in a 1-D boolean `mask`."""
    padded = np.zeros(len(mask) + 2, dtype=bool)
    padded[1:-1] = mask
    return np.flatnonzero(padded[1:] != padded[:-1]).reshape(-1, 2)


def spans_to_indices(spans: np.ndarray) -> np.ndarray:
    lengths = spans[:, 1] - spans[:, 0]
    return np.asarray(np.arange(lengths.sum()) + np.repeat(spans[:, 1] - lengths.cumsum(), lengths))


def indices_to_spans(indices: np.ndarray) -> np.ndarray:
    return merge_spans(indices[:, None] + np.arange(2))


def count_rows(spans: np.ndarray) -> int:
    return int((spans[:, 1] - spans[:, 0]).sum())


def count_rows_before(indices: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """For each of `indices`, the number of lower rows that lie in `spans`."""
    totals = np.cumsum(np.diff(spans, prepend=spans[:, :1], axis=1))
    counts = np.interp(indices, np.append(-1, spans), np.append(0, totals))
    return np.asarray(counts.round().astype(np.int64))


def invert_spans(spans: np.ndarray, n_rows: int) -> np.ndarray:
    """The complement of `spans` in `range(n_rows)`."""
    gaps = np.concatenate([[0], spans.ravel(), [n_rows]]).reshape(-1, 2)
    return np.asarray(gaps[gaps[:, 1] > gaps[:, 0]])


def merge_spans(spans: np.ndarray, max_gap: int = 0) -> np.ndarray:
    """The union of `spans`, which may be unsorted and overlap, with gaps up to `max_gap` filled."""
    if len(spans) < 2:
        return spans
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    starts, stops = spans[:, 0], np.maximum.accumulate(spans[:, 1])
    is_gap = starts[1:] > stops[:-1] + max_gap
    return np.column_stack([starts[np.r_[True, is_gap]], stops[np.r_[is_gap, True]]])


def find_covered(indices: np.ndarray, spans: np.ndarray) -> np.ndarray:
    """Mask the `indices` that lie in one of `spans`."""
    return np.asarray(np.searchsorted(spans.ravel(), indices, side="right") % 2 == 1)


def restore_indices(indices: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """Map `indices` into the rows that remain without `dropped` to indices into all rows."""
    n_dropped = np.concatenate([[0], np.cumsum(dropped[:, 1] - dropped[:, 0])])
    positions = dropped[:, 0] - n_dropped[:-1]
    return np.asarray(indices + n_dropped[np.searchsorted(positions, indices, side="right")])


def restore_spans(spans: np.ndarray, dropped: np.ndarray) -> np.ndarray:
    """`restore_indices` for spans. One that crosses `dropped` rows is split there."""
    if not (len(spans) and len(dropped)):
        return spans
    restored = restore_indices(spans - np.arange(2), dropped) + np.arange(2)
    n_rows = max(restored[-1, 1], dropped[-1, 1])
    others = merge_spans(np.concatenate([invert_spans(restored, n_rows), dropped]))
    return invert_spans(others, n_rows)
