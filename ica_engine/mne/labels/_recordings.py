"""Labels of a model that was fitted to recordings, with their EOG and ECG channels."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ...cleaning.training_data import filter_fitted_rows
from ...io import Recording
from ._label import Label, Reference
from ._labeling import label_components, select_meeg_info


def label_recording(
    model: Any, recording: Recording, X: np.ndarray, rejected_spans: np.ndarray, cutoff: float
) -> list[Label] | None:
    """`label_components` of the training data `X`, which lacks `rejected_spans` of `recording`."""
    if (info := select_meeg_info(recording.channels, recording.rate, recording.info)) is None:
        return None
    references = collect_references([recording], [rejected_spans], cutoff)
    return label_components(model, X, recording.rate, recording.channels, info, references)


def collect_references(
    recordings: Sequence[Recording], rejected_spans: Sequence[Any], cutoff: float
) -> list[Reference]:
    """The good EOG and ECG channels of all `recordings`, in the rows of their training data."""
    references = []
    for name, channel_type in recordings[0].channel_types.items():
        reasons = {recording.left_out.get(name) for recording in recordings}
        if channel_type not in ("eog", "ecg") or reasons & {None, "marked bad"}:
            continue
        with suppress(ValueError):  # the channel holds NaN, or has another sampling rate
            parts = [
                filter_fitted_rows(recording.get_channels([name]), recording, spans, cutoff)
                for recording, spans in zip(recordings, rejected_spans, strict=True)
            ]
            if np.isfinite(values := np.concatenate(parts)[:, 0]).all() and np.ptp(values):
                references.append(Reference(name, channel_type, values))
    return references
