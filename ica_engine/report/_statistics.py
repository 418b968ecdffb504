"""Statistics of a recording's components, computed in bounded memory."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import fft
from sklearn.utils.validation import check_is_fitted

from ..backends.arrays import to_host
from ..plot._series import check_rate, resolve_names
from ..validation.arrays import as_matrix, raise_not_finite
from ..validation.models import check_single_model
from ._timeline import Timeline, create_timeline
from ._topomap import SensorLayout, find_layout

_MAX_VALUES = 2**23
_WINDOW_SECONDS = 10
_MAX_BIOSIGNAL_FS = 5000  # Hz; a higher sampling rate is treated as audio


class ComponentStatistics(NamedTuple):
    """Statistics over the whole recording, or over evenly spaced windows of a long one."""

    fs: float | None
    timeline: Timeline
    channel_names: list[str]
    layout: SensorLayout | None
    window_starts: np.ndarray  # (n_windows,) sample indices
    sources: np.ndarray  # (n_components, n_windows, window_length), unit variance
    mixing: np.ndarray  # (n_channels, n_components), for the unit-variance sources
    variance_ratios: np.ndarray  # (n_channels, n_components), of each channel's variance
    frequencies: np.ndarray  # (n_frequencies,) in Hz, or in cycles per sample without `fs`
    power: np.ndarray  # (n_components, n_frequencies); the variance in each bin


def get_filter_length(model: Any) -> int:
    """The number of taps of a convolutive model, and 0 for an instantaneous one."""
    return int(model.frame_length_) if hasattr(model, "frequency_mixing_") else 0


def get_channel_gains(model: Any) -> Any:
    """The `(n_channels, n_components)` mixing matrix, or the amplitudes of a convolutive one."""
    return model.gains_ if get_filter_length(model) else model.mixing_


def read_with_context(model: Any, X: Any, start: int, length: int) -> tuple[Any, slice]:
    """The rows that the model needs for `X[start : start + length]`, and that slice of them."""
    margin = get_filter_length(model) // 2
    offset = min(start, margin)
    return X[start - offset : start + length + margin], slice(offset, offset + length)


def unmix_window(model: Any, X: Any, start: int, length: int) -> np.ndarray:
    """The sources of `X[start : start + length]`, as float32 `(n_components, length)`."""
    window, rows = read_with_context(model, X, start, length)
    try:
        sources = model.transform(window)
    except ValueError:
        if start and not np.isfinite(to_host(window)).all():
            raise_not_finite(as_matrix(X, min_samples=1))  # reports the row index within all of X
        raise
    return np.ascontiguousarray(to_host(sources)[rows].T, np.float32)


def compute_statistics(
    model: Any,
    X: Any,
    fs: float | None,
    channel_names: Sequence[str] | None,
    info: Any,
    dropped_spans: Any = None,
    epoch_times: Any = None,
) -> ComponentStatistics:
    if info is not None:
        fs = info["sfreq"] if fs is None else fs
        channel_names = info.ch_names if channel_names is None else channel_names
    if channel_names is None:
        channel_names = getattr(model, "feature_names_in_", None)
    check_rate(fs)
    check_is_fitted(model)
    check_single_model(model)
    as_matrix(X[:2], min_samples=2)
    timeline = create_timeline(len(X), fs, dropped_spans, epoch_times)
    mixing = to_host(get_channel_gains(model)).astype(float)
    names = resolve_names(channel_names, len(mixing))
    starts, length = _select_windows(len(X), mixing.shape[1], fs, 2 * get_filter_length(model))
    sources = np.stack([unmix_window(model, X, start, length) for start in starts], axis=1)
    source_std = np.maximum(sources.std(axis=(1, 2)), 1e-30)
    sources /= source_std[:, None, None]
    mixing *= source_std

    windows = (to_host(X[start : start + length]).astype(float) for start in starts)
    means, variances = np.stack([(data.mean(axis=0), data.var(axis=0)) for data in windows], 1)
    channel_std = np.sqrt(means.var(axis=0) + variances.mean(axis=0))
    ratios = (mixing / np.where(channel_std > 0, channel_std, np.inf)[:, None]) ** 2
    rows = timeline.restore_rows((starts[:, None] + np.arange(length)).ravel())
    spectra = _compute_spectra(sources.reshape(len(sources), -1), rows, timeline)
    layout = find_layout(names, info)
    return ComponentStatistics(
        fs, timeline, names, layout, starts, sources, mixing, ratios, *spectra
    )


def _select_windows(
    n_samples: int, n_components: int, fs: float | None, min_length: int
) -> tuple[np.ndarray, int]:
    """Start indices and length of windows short enough to plot and few enough to fit in memory."""
    nominal = max(round(_WINDOW_SECONDS * fs), 500) if fs and fs <= _MAX_BIOSIGNAL_FS else 4000
    n_windows = max(round(n_samples / max(nominal, min_length)), 1)
    length = n_samples // n_windows
    n_selected = min(n_windows, max(_MAX_VALUES // (length * n_components), 8))
    return np.linspace(0, n_windows - 1, n_selected).round().astype(int) * length, length


def _compute_spectra(
    sources: np.ndarray, rows: np.ndarray, timeline: Timeline
) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies and Welch spectra (Hann window, no overlap), without the DC bin.

    `sources` are at the recording's `rows`. A segment across a gap or two epochs would leak power.
    """
    fs, (positions, run_lengths) = timeline.fs, timeline.count_rows_to_break(rows)
    # A resolution of 0.5 Hz separates physiological rhythms and line noise.
    n_fft = max(round(2 * fs), 128) if fs and fs <= _MAX_BIOSIGNAL_FS else 1000
    n_fft = max(min(n_fft, int(np.quantile(run_lengths, 0.5, method="lower"))), 2)
    is_start = (positions % n_fft == 0) & (positions + n_fft <= run_lengths)
    starts = np.flatnonzero(is_start) if is_start.any() else [0]
    windows = np.lib.stride_tricks.sliding_window_view(sources, n_fft, axis=1)
    hann = np.hanning(n_fft + 1)[:-1].astype(np.float32)
    power = np.empty((len(sources), n_fft // 2), np.float32)
    for index in range(len(sources)):  # scipy.signal.welch makes a large report 14% slower
        segments = windows[index, starts]
        spectra = fft.rfft((segments - segments.mean(axis=1, keepdims=True)) * hann)[:, 1:]
        power[index] = (spectra.real**2 + spectra.imag**2).mean(axis=0) + 1e-30
    return fft.rfftfreq(n_fft, 1 / (fs or 1))[1:], power * (2 / (n_fft * hann @ hann))
