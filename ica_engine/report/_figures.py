"""The data of each component's time series, spectrum and epoch figures."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..backends.arrays import to_host
from ..plot._series import decimate_min_max
from . import _media as media
from ._statistics import (
    ComponentStatistics,
    get_channel_gains,
    get_filter_length,
    read_with_context,
    unmix_window,
)
from ._timeline import Timeline

_VALUES_PER_BLOCK = 2**22
_MAX_SPECTRUM_RANGE_DB = 80
_MAX_IMAGE_ROWS, _MAX_IMAGE_COLUMNS = 100, 200
_COLOR_LIMIT_QUANTILE = 0.99  # so that one artifact does not bleach the trial image


def _iter_source_blocks(
    model: Any, X: Any, timeline: Timeline, length: int
) -> Iterator[np.ndarray]:
    """The `(n_components, length)` sources along the recording, with NaN in its dropped rows."""
    for start in range(0, timeline.n_rows, length):
        first, is_present = timeline.locate_data(start, min(start + length, timeline.n_rows))
        if (n_present := int(np.count_nonzero(is_present))) == len(is_present):
            yield unmix_window(model, X, first, n_present)
            continue
        block = np.full((get_channel_gains(model).shape[1], len(is_present)), np.nan, np.float32)
        if n_present:
            block[:, is_present] = unmix_window(model, X, first, n_present)
        yield block


def draw_overviews(model: Any, X: Any, timeline: Timeline) -> list[str]:
    """An SVG path of each full-length source, by blockwise min-max decimation."""
    n_blocks = math.ceil(timeline.n_rows * get_channel_gains(model).shape[1] / _VALUES_PER_BLOCK)
    length = math.ceil(timeline.n_rows / n_blocks)
    blocks = _iter_source_blocks(model, X, timeline, length)
    n_bins = math.ceil(media.N_TRACE_BINS / n_blocks)
    traces = np.hstack([decimate_min_max(block, n_bins)[1] for block in blocks])
    return [media.encode_traces(trace[None])[0] for trace in traces]


def draw_detail(model: Any, stats: ComponentStatistics, index: int, X: Any) -> dict[str, Any]:
    """A component's highest-variance window, and its top channel before and after removal."""
    windows, channel = stats.sources[index], stats.variance_ratios[:, index].argmax()
    window = windows.var(axis=1).argmax()
    source, first = windows[window], int(stats.window_starts[window])
    recorded = to_host(X[first : first + len(source)])[:, channel].astype(float)
    cleaned = recorded - stats.mixing[channel, index] * source
    if get_filter_length(model):
        context, inner = read_with_context(model, X, first, len(source))
        cleaned = to_host(model.remove(context, index))[inner, channel]
    values = np.stack([source, recorded, cleaned])
    rows = stats.timeline.restore_rows(first + np.arange(len(source)))
    if len(windows) > 1:  # a window across a long gap is cut to the side of its peak
        is_near_peak = abs(rows - rows[abs(source).argmax()]) < len(source)
        rows, values = rows[is_near_peak], values[:, is_near_peak]
    start, stop = int(rows[0]), int(rows[-1]) + 1
    traces = np.full((3, stop - start), np.nan)
    traces[:, rows - start] = values
    return {
        "first_row": first,
        "start": start,
        "stop": stop,
        "detail": media.encode_traces(traces[:1])[0],
        "before_after": media.encode_traces(traces[1:]),
    }


def draw_spectrum(frequencies: np.ndarray, power: np.ndarray) -> dict[str, Any]:
    """The density of a unit-variance source in dB, max-pooled into log-spaced bins."""
    bins = np.unique(np.geomspace(1, len(power), 300).round().astype(int))
    levels = 10 * np.log10(np.maximum.reduceat(power, bins - 1) / frequencies[0])
    top = 10 * math.ceil(levels.max() / 10)
    span = min(20 * max(math.ceil((top - levels.min()) / 20), 1), _MAX_SPECTRUM_RANGE_DB)
    x, y = np.log(bins) / np.log(max(len(power), 2)), np.minimum((top - levels) / span, 1)
    path = media.encode_path(np.c_[1000 * x, 200 * y])
    return {"path": path, "levels": [top, top - span // 2, top - span]}


def compute_frequency_ticks(frequencies: np.ndarray) -> list[tuple[float, float]]:
    """Ticks at 1 and 3 times the powers of ten, each with its log-axis position in [0, 1]."""
    low, high = np.log10(frequencies[[0, -1]])
    ticks = [step * 10.0**n for n in range(math.floor(low), math.ceil(high)) for step in (1, 3)]
    return [(f, (np.log10(f) - low) / (high - low)) for f in ticks if low < np.log10(f) < high]


def compute_time_ticks(times: np.ndarray) -> list[tuple[float, float]]:
    """Two to six round times inside an epoch, each with its position in [0, 1]."""
    if not (duration := times[-1] - times[0]) > 0:
        return []
    decade = 10.0 ** math.floor(math.log10(duration / 6))
    step = next(n * decade for n in (1, 2, 5, 10) if duration / (n * decade) <= 6)
    multiples = range(math.ceil(times[0] / step), math.floor(times[-1] / step) + 1)
    return [(n * step, (n * step - times[0]) / duration) for n in multiples]


def draw_epochs(model: Any, X: Any, timeline: Timeline, epoch_length: int) -> list[dict[str, Any]]:
    """Each component's trial image, mean over the epochs, and variance in each epoch."""
    n_components, n_epochs = get_channel_gains(model).shape[1], timeline.n_rows // epoch_length
    image_rows = np.arange(n_epochs) * min(n_epochs, _MAX_IMAGE_ROWS) // n_epochs
    columns = np.linspace(0, epoch_length, min(epoch_length, _MAX_IMAGE_COLUMNS), False).astype(int)
    sums = np.zeros((image_rows[-1] + 1, n_components, len(columns)))
    counts, variances = np.zeros((len(sums), 1, len(columns))), np.zeros((n_epochs, n_components))
    length = epoch_length * max(_VALUES_PER_BLOCK // (epoch_length * n_components), 1)
    blocks = _iter_source_blocks(model, X, timeline, length)
    epochs = (
        epoch for block in blocks for epoch in np.hsplit(block, block.shape[1] // epoch_length)
    )
    for index, epoch in enumerate(epochs):
        if (is_present := ~np.isnan(epoch[0])).any():
            variances[index] = epoch[:, is_present].var(axis=1)
            sums[image_rows[index]] += np.add.reduceat(np.where(is_present, epoch, 0), columns, 1)
            counts[image_rows[index]] += np.add.reduceat(is_present, columns, dtype=int)
    with np.errstate(invalid="ignore"):  # dropped rows become NaN
        images, means = sums / counts, sums.sum(axis=0) / counts.sum(axis=0)
    figures = []
    for image, mean, variance in zip(images.swapaxes(0, 1), means, variances.T, strict=True):
        image -= np.nanmean(mean)
        limit = np.quantile(abs(image[counts[:, 0] > 0]), _COLOR_LIMIT_QUANTILE) or 1
        figures.append(
            {
                "image": media.encode_heatmap(np.clip(image / limit, -1, 1)),
                "mean": media.encode_traces(mean[None])[0],
                "variances": media.encode_bars(variance),
                "max_variance_epoch": int(variance.argmax()),
            }
        )
    return figures
