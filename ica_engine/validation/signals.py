"""Validation of witnesses, targets, masks, sampling rates and frequency bands."""

import re
from typing import Any, NamedTuple

import numpy as np

from ..backends.arrays import Array, asarray_like, get_namespace, is_array, is_jax, to_host
from ..dsp.regressors import Regressors
from ..dsp.segments import Segments
from ..reductions.masked import compute_mean_and_scale
from .arrays import all_finite, as_matrix, check_memory_budget, is_out_of_core
from .parameters import check_parameter, is_real
from .time_series import as_hertz, is_quantity

PASS_COST = 64  # multiplications per value: the `matrix_size` of `configure_backend`
_MASK_HINT = "To exclude gaps, pass a mask that is True only for the samples to use."


class Signals(NamedTuple):
    data: Array  # (n_samples, n_channels)
    name: str  # the parameter's name, for error messages
    is_1d: bool  # whether the caller passed one channel as a 1-D array


def as_signals(X: Any, name: str, min_samples: int = 1) -> Signals:
    if X is None:
        raise ValueError(f"{name} is required, and must be an array of samples, not None.")
    if is_quantity(X):
        X = X.value
    if not (is_array(X) or hasattr(X, "iloc") or hasattr(X, "tocsr")):
        if is_out_of_core(X):
            check_memory_budget(X, "Work on witnesses and targets")
        X = np.asarray(X)
    if is_1d := X.ndim == 1:
        X = X.to_frame() if hasattr(X, "to_frame") else X[:, None]
    try:
        return Signals(as_matrix(X, min_samples), name, is_1d)
    except (TypeError, ValueError) as error:
        raise type(error)(re.sub(r"\bX\b", name, str(error))) from error


def as_signal(x: Any, name: str, min_samples: int = 1) -> Signals:
    signal = as_signals(x, name, min_samples)
    if signal.data.shape[1] != 1:
        raise ValueError(f"{name} must be one channel, but has shape {tuple(signal.data.shape)}.")
    return signal


def check_same_length(witnesses: Signals, target: Signals) -> None:
    shapes = tuple(witnesses.data.shape), tuple(target.data.shape)
    if shapes[0][0] != shapes[1][0]:
        hint = "They must cover the same time interval at the same rate."
        if shapes[0][1] in shapes[1] and shapes[0][1] > 1:
            hint = "Is one transposed? Each column must be one channel."
        counts = f"witnesses has {shapes[0][0]:,} samples and target has {shapes[1][0]:,}"
        raise ValueError(f"{counts}. {hint}")


def mask_to_segments(mask: Any, n_samples: int) -> Segments:
    rows = np.arange(n_samples) if mask is None else np.flatnonzero(as_mask(mask, n_samples))
    return Segments.from_rows(rows)


def as_mask(mask: Any, n_samples: int) -> np.ndarray:
    """Validate the user's `mask`, and return it as a boolean array on the host."""
    mask = to_host(mask)
    # Reject an array of row indices.
    if mask.shape != (n_samples,) or not (mask.dtype == bool or np.isin(mask, (0, 1)).all()):
        raise ValueError(
            f"mask must hold one boolean for each of the {n_samples:,} samples, True for those to "
            f"use, but has dtype {mask.dtype} and shape {mask.shape}."
        )
    if not mask.any():
        raise ValueError("mask selects no sample. It must be True for the samples to use.")
    return np.asarray(mask, dtype=bool)


def get_finite_row_mask(data: Array) -> np.ndarray:
    xp = get_namespace(data)
    return to_host(xp.all(xp.isfinite(data), axis=1))


def check_finite(signals: Signals, rows: np.ndarray | slice, hint: str) -> None:
    with np.errstate(all="ignore"):  # unlike `isfinite`, a sum allocates no array
        if all_finite(get_namespace(signals.data).sum(signals.data)):
            return
    invalid = np.arange(signals.data.shape[0])[rows][~get_finite_row_mask(signals.data)[rows]]
    if len(invalid):
        values = to_host(signals.data[int(invalid[0]), :])
        column = np.argmin(np.isfinite(values))
        raise ValueError(
            f"{signals.name} contains {'NaN' if np.isnan(values[column]) else 'infinity'}, first "
            f"at row {invalid[0]}, column {column} (counting from 0). {hint}"
        )


def build_regressors(signals: Signals, segments: Segments, hint: str = _MASK_HINT) -> Regressors:
    """One term per channel, with its mean and a positive scale computed within `segments`."""
    mean, scale = compute_mean_and_scale(signals.data, segments.to_mask(signals.data.shape[0]))
    if not np.isfinite(scale).all():
        check_finite(signals, segments.rows, hint)
        raise ValueError(f"The values of {signals.name} overflow when summed. Rescale them.")
    if is_jax(signals.data) and ((scale > 0) & (scale < 1e-300)).any():
        raise ValueError(f"The values of {signals.name} are too small for JAX. Rescale them.")
    return Regressors.from_data(signals.data, segments.rows, mean, np.where(scale > 0, scale, 1))


def standardize_on_host(signals: Signals, segments: Segments) -> tuple[np.ndarray, np.ndarray]:
    """Standardized values of shape `(n_channels, n_positions)`, and each channel's scale."""
    regressors = build_regressors(signals._replace(data=to_host(signals.data)), segments)
    return regressors.read_slice(0, len(regressors.rows)), regressors.scale


def as_sampling_rate(fs: Any) -> float:
    """Validate a number in Hz, or a quantity in any unit of frequency."""
    fs = as_hertz(fs, "fs")
    check_parameter("fs", fs, is_real(fs) and 0 < fs < np.inf, "a positive sampling rate in Hz")
    return float(fs)


def normalize_frequencies(frequencies: Any, fs: float) -> np.ndarray:
    """Convert from Hz to cycles per sample, on the host."""
    fs = as_sampling_rate(fs)
    normalized = to_host(as_hertz(frequencies, "frequencies")).astype(float) / fs
    if (is_invalid := ~((normalized >= 0) & (normalized <= 0.5 + 1e-7))).any():
        frequency = float(fs * normalized[is_invalid][0])
        check_parameter("a frequency", frequency, False, f"from 0 to fs / 2 = {fs / 2:g}")
    return np.asarray(np.minimum(normalized, 0.5))


def normalize_band(band: Any, fs: float | None) -> tuple[float, float] | None:
    """Convert `(low, high)` from Hz to cycles per sample."""
    if fs is not None:
        fs = as_sampling_rate(fs)
    if (band := as_hertz(band, "band")) is None:
        return None
    if fs is None:
        raise ValueError(f"band={band!r} is in Hz, so it needs the sampling rate, but fs is None.")
    valid = np.shape(band) == (2,) and all(map(is_real, band)) and 0 <= band[0] < band[1] <= fs / 2
    check_parameter("band", band, valid, f"(low, high) in Hz, from 0 to fs / 2 = {fs / 2:g}")
    return band[0] / fs, band[1] / fs


def convert_output(result: Array, signals: Signals, dtype: Any) -> Array:
    """Give a `result` with one column per channel the namespace and `ndim` of the input."""
    return asarray_like(result[:, 0] if signals.is_1d else result, signals.data, dtype)
