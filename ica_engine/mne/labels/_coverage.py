"""Which methods apply to a recording, and so which artifacts can be labeled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._artifact_names import ARTIFACT_NAMES, DEFAULT_ARTIFACTS
from . import _iclabel as iclabel
from ._find_bads import can_find_bads
from ._label import Reference
from .positions import find_frontal_pole, find_located

_ICLABEL_MIN_SECONDS, _ICLABEL_MIN_RATE_HZ, _ICLABEL_MIN_CHANNELS = 5, 60, 12


class Coverage(NamedTuple):
    names: tuple[str, ...]  # the artifacts that some method can label
    iclabel_restriction: str  # why ICLabel does not apply; empty if it does


def get_coverage(info: Any, n_samples: int, references: Sequence[Reference]) -> Coverage:
    if not (restriction := find_iclabel_restriction(info, n_samples)):
        return Coverage(ARTIFACT_NAMES, "")
    types = {*info.get_channel_types(), *(reference.channel_type for reference in references)}
    is_assessed = {
        "blink": "eog" in types or find_frontal_pole(info.ch_names),
        "eye": "eog" in types,
        "heart": "ecg" in types or can_find_bads(info, n_samples),
        "muscle": can_find_bads(info, n_samples),
        "line": True,
    }
    return Coverage(tuple(name for name, value in is_assessed.items() if value), restriction)


def describe_unassessed(coverage: Coverage, requested_names: Sequence[str] | None) -> str:
    """A warning about the requested artifacts that no method can label, or else ""."""
    requested_names = DEFAULT_ARTIFACTS if requested_names is None else requested_names
    if not (names := [name for name in requested_names if name not in coverage.names]):
        return ""
    missing = [kind for kind, name in (("EOG", "eye"), ("ECG", "heart")) if name in names]
    cause = f"there is no {' or '.join(missing)} channel, and " * bool(missing)
    return (
        f"Components cannot be labeled as {' or '.join(names)}, so those are kept: {cause}ICLabel "
        f"does not apply, because {coverage.iclabel_restriction}."
    )


def find_iclabel_restriction(info: Any, n_samples: int) -> str:
    """The reason why ICLabel does not apply to the channels of `info`, or else ""."""
    if {"mag", "grad"}.intersection(info.get_channel_types()):
        return "it was not trained on MEG"
    if len(pick_located_eeg(info)) < _ICLABEL_MIN_CHANNELS:
        return f"fewer than {_ICLABEL_MIN_CHANNELS} EEG channels have a position"
    if info["sfreq"] < _ICLABEL_MIN_RATE_HZ or n_samples <= _ICLABEL_MIN_SECONDS * info["sfreq"]:
        return f"it needs over {_ICLABEL_MIN_SECONDS} s at {_ICLABEL_MIN_RATE_HZ} Hz or more"
    if not iclabel.is_iclabel_installed():
        return 'it is not installed. In a clone of ica-engine, run: pip install ".[eeg]"'
    return ""


def pick_located_eeg(info: Any) -> np.ndarray:
    return np.flatnonzero(find_located(info) & (np.array(info.get_channel_types()) == "eeg"))
