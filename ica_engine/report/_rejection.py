"""The sentence and the excerpts that report a model's rejected samples."""

from typing import Any

import numpy as np

from ..backends.arrays import to_host
from ..chunking.spans import count_rows
from ._media import encode_traces

_MAX_LISTED_SPANS = 5
_CONTEXT_ROWS = 500  # on each side of a span
_MAX_EXCERPT_ROWS = 2**14


def _select_longest(spans: np.ndarray) -> Any:
    longest = np.argsort(spans[:, 0] - spans[:, 1], kind="stable")[:_MAX_LISTED_SPANS]
    return spans[np.sort(longest)].tolist()


def draw_rejected_spans(spans: np.ndarray, X: Any, names: list[str]) -> list[dict[str, Any]]:
    """An excerpt of `X` around each listed span, in the channel that departs most from its context.

    `X`, (n_rows, n_channels), includes the rejected rows, which may be NaN.
    """
    excerpts = []
    for span_start, span_stop in _select_longest(spans):
        start = max(span_start - _CONTEXT_ROWS, 0)
        stop = min(span_stop + _CONTEXT_ROWS, start + _MAX_EXCERPT_ROWS, len(X))
        values = to_host(X[start:stop]).astype(float)
        values[~np.isfinite(values)] = np.nan
        inside = slice(span_start - start, span_stop - start)
        context = np.delete(values, inside, axis=0)
        if not len(context := context[~np.isnan(context).any(axis=1)]):
            continue
        deviations = np.fmax.reduce(abs(values[inside] - context.mean(axis=0)), initial=0)
        ranges = np.ptp(context, axis=0)
        channel = (deviations / np.where(ranges > 0, ranges, np.inf)).argmax()
        edges = (np.array([span_start, min(span_stop, stop)]) - start) / (stop - start)
        (path,) = encode_traces(values[None, :, channel])
        excerpts.append(
            {"start": start, "stop": stop, "channel": names[channel], "edges": edges, "path": path}
        )
    return excerpts


def describe_rejected_spans(spans: np.ndarray, fs: float | None, epoch_length: int = 0) -> str:
    """How many samples were rejected, and where the longest spans are. `spans` is not empty."""
    locations = [
        _format_span(start, stop, fs, epoch_length) for start, stop in _select_longest(spans)
    ]
    if n_unlisted := len(spans) - len(locations):
        locations.append(f"and {n_unlisted:,} more span{'s' * (n_unlisted > 1)}")
    n_samples = count_rows(spans)
    return (
        f"Rejected from the fit: {n_samples:,} sample{'s' * (n_samples > 1)} with artifacts, at "
        f"{', '.join(locations)}."
    )


def _format_span(start: int, stop: int, fs: float | None, epoch_length: int) -> str:
    rows = f"row {start}" if stop == start + 1 else f"rows {start}-{stop - 1}"
    if epoch_length:
        return f"{rows} (epoch {start // epoch_length})"
    return f"{rows} ({start / fs:.2f} s)" if fs else rows
