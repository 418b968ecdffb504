"""Recordings from MNE objects: one in memory, or one that describes a file's channels."""

import copy
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import mne
import numpy as np

from ._base_reader import ReadOptions
from ._channel_names import find_auxiliary_channels, make_unique
from ._read import _build_recording, _open_reader
from ._recording import Recording
from .formats.fif import MneReader, _find_good_spans

_DEFAULT_OPTIONS = ReadOptions(None, (), None, None, None, None, None, False)


def wrap_instance(inst: Any, name: str) -> Recording:
    """Select channels and spans of a loaded Raw or Epochs, as `read` does. `name` is its path."""
    view = copy.copy(inst)
    if isinstance(inst, mne.io.BaseRaw):
        view.filenames = [None] * len(inst.filenames)  # the files may no longer exist
    reader = MneReader(Path(name), view)
    auxiliary = find_auxiliary_channels(reader.types, ignored=reader.non_signals)
    reader.non_signals = {**auxiliary, **reader.non_signals}
    return _build_recording(reader, _DEFAULT_OPTIONS)


def read_with_metadata(
    path: Path, options: ReadOptions, read_sidecars: Callable[[bool], Any]
) -> Recording:
    """Read `path` with the channel types, bad channels, positions and events of its sidecars.

    `read_sidecars(is_epochs)` returns the Raw or Epochs that has them. Its samples are not used.
    """
    reader = _open_reader(path, options)
    inst, names = read_sidecars(reader.epoch_times is not None), make_unique(reader.names)
    if len(inst.ch_names) != len(names):
        counts = f"{len(names)} channels, but its sidecars describe {len(inst.ch_names)}"
        raise ValueError(f"{path} has {counts}.")
    # MNE renames duplicate and overlong labels, which then match by index.
    is_reordered = set(names) == set(inst.ch_names)
    order = [inst.ch_names.index(name) if is_reordered else i for i, name in enumerate(names)]
    info = mne.pick_info(inst.info, order, verbose="error")
    # "eeg" is also what converters write for a channel of unknown type, so its name overrides it.
    reader.types = [
        named if declared == "eeg" and named in ("eog", "ecg", "emg") else declared
        for declared, named in zip(info.get_channel_types(), reader.types, strict=True)
    ]
    bads = {i: "marked bad" for i, name in enumerate(info.ch_names) if name in info["bads"]}
    other_rates = {i: reader.non_signals[i] for i in reader.non_numeric}
    reader.non_signals = find_auxiliary_channels(reader.types, bads) | bads | other_rates
    if reader.epoch_times is None:
        # MNE gives an EDF file the highest of its rates.
        spans = np.array([(s.start, s.stop) for s in _find_good_spans(inst)]).reshape(-1, 2)
        spans = np.rint(spans * (reader.rate or 1) / info["sfreq"]).astype(int).tolist()
        bounds = ((max(a.start, b[0]), min(a.stop, b[1])) for a in reader.spans for b in spans)
        reader.spans = tuple(slice(start, stop) for start, stop in bounds if start < stop)
    recording = _build_recording(reader, options)
    info = mne.pick_info(info, recording._columns, verbose="error")
    mapping = dict(zip(info.ch_names, recording.channels, strict=True))
    mne.rename_channels(info, mapping, verbose="error")
    return replace(recording, info=info)
