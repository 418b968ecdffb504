"""Heart and muscle labels from the `find_bads_*` methods of MNE's ICA."""

import copy
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy  # imports its subpackages lazily

from ...backends.arrays import to_host
from ...validation.models import is_determined
from .._conversion import to_mne
from ._label import Label
from .positions import find_located

_MIN_SECONDS = 10  # about ten heartbeats; MNE's QRS filter is as long
_MIN_RATE_HZ = 100  # above twice the 45 Hz to which MNE fits the slope of a spectrum
# Without an ECG channel, MNE detects beats in the mean of the MEG sensors, where the peaks of a
# brain rhythm pass for beats and then lock to its own component. A rhythm is sub-Gaussian or
# nearly Gaussian, whereas QRS complexes in a tenth of the time have an excess kurtosis near 10.
MIN_HEART_KURTOSIS = 3.0
_ECG_NAME = "ica-engine ECG"


def iter_mne_labels(
    model: Any, X: np.ndarray, info: Any, ecg: np.ndarray | None, with_muscle: bool
) -> Iterator[tuple[int, Label]]:
    """Yield indices and labels, from `X` (n_samples, n_channels) and `ecg` (n_samples,).

    Heart labels come first. Both are absent if `X` is too short or too slowly sampled.
    """
    import mne

    has_meg = bool({"mag", "grad"}.intersection(info.get_channel_types()))
    with_heart = ecg is not None or has_meg
    if not ((with_heart or with_muscle) and is_determined(model) and can_find_bads(info, len(X))):
        return
    unnamed = copy.copy(model)
    vars(unnamed).pop("feature_names_in_", None)  # `info` is in the model's order
    labels = []
    with mne.use_log_level("error"), warnings.catch_warnings(action="ignore"):
        ica = to_mne(unnamed, info)
        raw = mne.io.RawArray(np.array(to_host(X).T, float, order="C"), ica.info.copy(), copy=None)
        if with_muscle:
            labels += _find_muscle(ica, raw)
        if with_heart:
            labels = _find_heart(ica, raw, ecg) + labels
    yield from labels


def can_find_bads(info: Any, n_samples: int) -> bool:
    return bool(info["sfreq"] >= _MIN_RATE_HZ and n_samples >= _MIN_SECONDS * info["sfreq"])


def _find_heart(ica: Any, raw: Any, ecg: np.ndarray | None) -> list[tuple[int, Label]]:
    """The score is the significance of phase locking to the beats (Dammers et al., 2008)."""
    import mne

    if ecg is not None:
        ecg_info = mne.create_info([_ECG_NAME], raw.info["sfreq"], "ecg")
        raw.add_channels([mne.io.RawArray(ecg[None], ecg_info)], force_update_info=True)
    try:
        indices, scores = ica.find_bads_ecg(raw)
    except (IndexError, ValueError):  # MNE detected no heartbeat
        return []
    if ecg is None and indices:
        kurtoses = scipy.stats.kurtosis(ica.get_sources(raw).get_data(indices), axis=1)
        indices = np.compress(kurtoses > MIN_HEART_KURTOSIS, indices)
    return [(int(i), Label("heart", float(scores[i]), "find_bads_ecg")) for i in indices]


def _find_muscle(ica: Any, raw: Any) -> list[tuple[int, Label]]:
    """The score is the geometric mean of MNE's spectral criterion and its two spatial ones."""
    # MNE's spatial criteria need a position for each channel, and channels of one kind.
    is_spatial = find_located(raw.info).all() and set(raw.get_channel_types()) == {"eeg"}
    if not is_spatial:
        for channel in raw.info["chs"]:
            channel["loc"][:3] = np.nan
    indices, scores = ica.find_bads_muscle(raw)
    means = scores ** (1 / 3 if is_spatial else 1)
    return [(int(i), Label("muscle", float(means[i]), "find_bads_muscle")) for i in indices]
