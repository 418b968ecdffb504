"""The training data of a recording: high-pass filtered, and without bad segments or artifacts."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import scipy  # imports scipy.signal lazily

from ..backends import threads
from ..backends.memory import check_available_memory
from ..backends.settings import configure_backend
from ..chunking.row_selection import drop_rows
from ..chunking.spans import (
    NO_SPANS,
    count_rows_before,
    find_covered,
    invert_spans,
    merge_spans,
    restore_spans,
)
from ..estimators.base.preprocessing import fit_whitening
from ..estimators.base.sample_selection import Reject, reject_artifacts
from ..io import Recording
from ..validation.arrays import raise_not_finite
from ..validation.warnings import capture_warnings

# Drift is neither independent nor stationary, and uses up components. 1 Hz is standard in EEG.
_EEG_CUTOFF_HZ = 1.0
FILTER_ORDER = 4


class TrainingData(NamedTuple):
    X: np.ndarray
    bad_spans: np.ndarray  # the rows of the recording that are marked bad, and are not in `X`
    artifact_spans: np.ndarray = NO_SPANS  # its other rows that are not in `X`

    def locate_rejected_spans(self, spans: np.ndarray) -> np.ndarray:
        """`artifact_spans` and the `spans` that a fit rejected from `X`, as recording rows."""
        dropped = merge_spans(np.concatenate([self.bad_spans, self.artifact_spans]))
        return merge_spans(np.concatenate([restore_spans(spans, dropped), self.artifact_spans]))


def get_bad_spans(recording: Recording) -> np.ndarray:
    n_samples = len(recording.data)
    good_spans = np.array([span.indices(n_samples)[:2] for span in recording.spans], dtype=int)
    return invert_spans(good_spans.reshape(-1, 2), n_samples)


def select_cutoff(recording: Recording, highpass: float | None, info: Any = None) -> float:
    """Return the high-pass cutoff in Hz, or 0 for no filter. `info` overrides the recording's."""
    rate, info = recording.rate, info or recording.info
    if highpass is None:
        is_meeg = info is not None and {"eeg", "mag", "grad"} & set(info.get_channel_types())
        has_drift = is_meeg and info["highpass"] < _EEG_CUTOFF_HZ
        return _EEG_CUTOFF_HZ if has_drift and rate and rate > 20 * _EEG_CUTOFF_HZ else 0
    if highpass and np.iscomplexobj(recording.data):
        raise ValueError(f"--highpass does not apply to {recording.paths[0]}, which is complex.")
    if highpass and rate is None:
        raise ValueError(f"{recording.paths[0]} has no sampling rate for --highpass. Pass --rate.")
    if highpass and rate and not 0 < highpass < rate / 2:
        raise ValueError(f"--highpass must lie between 0 and {rate / 2:g} Hz, not {highpass:g}.")
    return highpass


def prepare_training_data(
    recording: Recording,
    cutoff: float,
    reject: Reject,
    reject_rows: Callable[[np.ndarray, Reject], tuple[np.ndarray, np.ndarray]] = reject_artifacts,
) -> TrainingData:
    # A memory map is not streamed: the sources must fit in memory, so the whitened data does too.
    segments = [np.asarray(recording.data[span]) for span in recording.spans]
    if not segments:
        raise ValueError(f"All of {recording.paths[0]} is marked bad.")
    unfiltered = np.concatenate(segments) if segments[1:] else segments[0]
    bad_spans = get_bad_spans(recording)
    if not (cutoff and recording.rate):
        return TrainingData(unfiltered, bad_spans)
    check_available_memory(16 * recording.data.size, "Filtering", "Pass --highpass 0.")
    # The filter would spread a glitch, or the step into padding, over the adjacent seconds.
    unfiltered, spans = reject_rows(unfiltered, reject)
    stops = np.cumsum([len(segment) for segment in segments])
    segments = np.split(unfiltered, (stops - count_rows_before(stops, spans))[:-1])
    filtered = [_apply_highpass(rows, cutoff, recording.rate) for rows in segments if len(rows)]
    X = np.concatenate(filtered) if filtered[1:] else filtered[0]
    # The filter destroys the grid of the stored values, which identifies their rounding noise.
    if (projector := _compute_signal_projector(unfiltered)) is not None:
        X = X @ projector.T
    return TrainingData(X, bad_spans, restore_spans(spans, bad_spans))


def compute_fitted_mean(recording: Recording, rejected_spans: np.ndarray) -> np.ndarray:
    """The mean of the unfiltered data, without its bad segments and `rejected_spans`."""
    dropped = merge_spans(np.concatenate([get_bad_spans(recording), rejected_spans]))
    return np.asarray(drop_rows(np.asarray(recording.data), dropped).mean(axis=0, dtype=float))


def filter_fitted_rows(
    values: np.ndarray, recording: Recording, rejected_spans: np.ndarray, cutoff: float
) -> np.ndarray:
    """Select and filter other channels, (n_samples, n_channels), as the training data was."""
    is_kept = ~find_covered(np.arange(len(values)), rejected_spans)
    segments = [rows for span in recording.spans if len(rows := values[span][is_kept[span]])]
    if cutoff and recording.rate:
        segments = [_apply_highpass(rows, cutoff, recording.rate) for rows in segments]
    return np.concatenate(segments)


def _compute_signal_projector(X: np.ndarray) -> np.ndarray | None:
    """The projector that removes rounding noise from `X`, or None if there is none for certain."""
    # The fit reports constant data, with the name of its file.
    with suppress(ValueError), capture_warnings() as doubts, configure_backend(X, min(X.shape)):
        channels, whitening, dewhitening = fit_whitening(X, None, "auto")
        if not doubts and len(whitening) < np.count_nonzero(channels.scale):
            return np.asarray(dewhitening @ whitening)
    return None


def _apply_highpass(segment: np.ndarray, cutoff: float, rate: float) -> np.ndarray:
    """Filter `segment` (n_samples, n_channels) with a zero-phase Butterworth high-pass."""
    sos = scipy.signal.butter(FILTER_ORDER, cutoff, "highpass", fs=rate, output="sos")
    padlen = min(len(segment) - 1, round(3 * rate / cutoff))
    filtered = np.empty(segment.shape[::-1])

    def filter_channel(channel: int) -> None:
        # Subtracting the first value keeps a constant channel exactly zero.
        values = segment[:, channel] - float(segment[0, channel])
        filtered[channel] = scipy.signal.sosfiltfilt(sos, values, padtype="even", padlen=padlen)

    with threads.use_thread_pool():
        list(threads.parallel_map(filter_channel, range(len(filtered))))
    if not np.isfinite(filtered[:, 0]).all():  # a non-finite value propagates to every sample
        raise_not_finite(segment)
    return filtered.T
