"""Electrode positions, from the measurement info or from the names of the 10-05 system."""

import re
from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

_LABEL = re.compile(r"(?:eeg[ _-]?)?(([a-z]{1,3})(?:z|\d\d?h?))(?:-(?:ref|le|avg|[am][12]))?[. ]*")
_LEGACY_LABELS = {"t3": "t7", "t4": "t8", "t5": "p7", "t6": "p8"}
_MIN_SENSORS = 4
_MAX_DEVIATION_DEGREES = 35  # standard montages differ by up to about 20, through their origins


def locate_standard_names(names: Sequence[str]) -> tuple[list[int], Any] | None:
    """Return the indices of the 10-05 `names` and their `info["chs"]`, or None for too few."""
    matches = {pick: m for pick, name in enumerate(names) if (m := _LABEL.fullmatch(name.lower()))}
    # "P1" to "P8" may be arbitrary sensors; an EEG montage has labels of several scalp regions.
    if len({match[2] for match in matches.values()}) < 3 or not find_spec("mne"):
        return None
    import mne

    montage = mne.channels.make_standard_montage("spherical_1005")
    standard = {name.lower(): name for name in montage.ch_names}
    labels = {standard.get(_LEGACY_LABELS.get(m[1], m[1])): pick for pick, m in matches.items()}
    labels.pop(None, None)
    if len(labels) < max(_MIN_SENSORS, 0.6 * len(names)):
        return None
    info = mne.create_info(list(labels), 1.0, "eeg").set_montage(montage, verbose=False)
    return list(labels.values()), info["chs"]


def find_located(info: Any) -> np.ndarray:
    """Mask the channels that have a position. MNE marks a missing one by NaN or zeros."""
    return np.array([np.linalg.norm(channel["loc"][:3]) > 0 for channel in info["chs"]])


def add_standard_positions(info: Any) -> Any:
    """Return `info`, or a copy with 10-05 positions if those locate its EEG channels better."""
    import mne

    picks = mne.pick_types(info, eeg=True, exclude=())
    names, is_located = [info.ch_names[i] for i in picks], find_located(info)[picks]
    if (standard := locate_standard_names(names)) is None:
        return info
    positions = {names[i]: channel["loc"][:3] for i, channel in zip(*standard, strict=True)}
    pairs = [
        (info["chs"][picks[i]]["loc"][:3], positions[names[i]])
        for i in standard[0]
        if is_located[i]
    ]
    cosines = [a @ b / (np.linalg.norm(a) * np.linalg.norm(b)) for a, b in pairs]
    # Positions in another convention, such as EEGLAB's with the nose along x, are 90 degrees off.
    is_consistent = not cosines or np.median(cosines) > np.cos(np.radians(_MAX_DEVIATION_DEGREES))
    if is_consistent and len(positions) <= is_located.sum():
        return info
    montage = mne.channels.make_dig_montage(positions, coord_frame="head")
    return info.copy().set_montage(montage, on_missing="ignore", verbose="error")


def find_frontal_pole(names: Sequence[str]) -> list[int]:
    """Return the indices of Fp1, Fpz and Fp2, or else those of the AF row."""
    matches = [_LABEL.fullmatch(name.lower()) for name in names]
    pole, row = ([i for i, m in enumerate(matches) if m and m[2] == key] for key in ("fp", "af"))
    return pole or row
