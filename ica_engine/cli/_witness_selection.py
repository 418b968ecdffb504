"""The targets and the witnesses of `subtract`."""

import re
from argparse import Namespace
from typing import NamedTuple

import numpy as np

from .. import io
from ..io._channel_names import BRAIN_TYPES, find_channels, make_unique
from ..io._errors import format_list
from ._options import get_read_options

# EMG and respiration are left out: beside EEG they usually share its electrodes' signals.
_REFERENCE_TYPES = frozenset({"eog", "ecg", "ref_meg", "accelerometer", "gyroscope"})


class Selection(NamedTuple):
    recording: io.Recording
    target_columns: list[int]  # of `recording.data`
    witness_names: list[str]
    witnesses: np.ndarray  # (n_samples, n_witnesses)


def read_selection(options: Namespace) -> Selection:
    read_options, path = get_read_options(options), options.files[0]
    if options.witnesses is not None:
        if options.channels is not None:
            raise ValueError("--witnesses and --channels are mutually exclusive.")
        read_options["channels"] = [*options.target, *options.witnesses]
    elif options.channels is None and path.suffix.lower() == ".gwf":  # at the target's rate
        left_out = io.read(options.files, channels=options.target, gaps=True).left_out
        read_options["channels"] = [*options.target, *left_out]
    recording = io.read(options.files, gaps=True, **read_options)
    if options.witnesses is None:
        columns = find_channels(options.target, recording.channels, path)
        names = _find_default_witnesses(recording, columns, options)
    else:
        n_targets = recording.get_channels(options.target).shape[1]
        columns, names = list(range(n_targets)), list(recording.channels[n_targets:])
    if not columns:
        raise ValueError("--target must name at least one channel.")
    if not names:
        targets = format_list([recording.channels[i] for i in columns])
        raise ValueError(f"{path} has no channel to witness {targets}.")
    return Selection(recording, columns, names, recording.get_channels(names))


def _find_default_witnesses(
    recording: io.Recording, columns: list[int], options: Namespace
) -> list[str]:
    """The reference channels, and any others unless they may record the targets' own signal."""
    types, targets = recording.channel_types, [recording.channels[i] for i in columns]
    others = [name for name in recording.channels if name not in targets]
    target_types = {types.get(name, "") for name in targets}
    available = list(others)
    if options.channels is None:
        # Those that are left out for their type, and not as bad or by --exclude.
        left_out = recording.left_out.items()
        available += [name for name, reason in left_out if reason == f"{types.get(name)} channel"]
        excluded = _find_excluded(recording, options)
        available = [name for name in available if name not in excluded]
    references = [name for name in available if types.get(name) in _REFERENCE_TYPES - target_types]

    signal_types, stems = (BRAIN_TYPES | target_types) - {""}, set(map(_get_stem, targets)) - {""}
    peers = [name for name in others if types.get(name) in signal_types]
    # Numbered names such as "ch1" and "ch2" imply an array of sensors, unless there are only two.
    peers += [name for name in others if _get_stem(name) in stems and len(available) > 1]
    if not (peers or target_types & BRAIN_TYPES):
        return list(dict.fromkeys([*others, *references]))
    if others and not references:
        raise ValueError(
            f"{options.files[0]} has no reference channel, such as EOG, ECG or an accelerometer. "
            f"Its other channels ({format_list(others)}) may record the same signal as "
            f"{format_list(targets)}, which would be subtracted too. Name the channels that record "
            "only noise with --witnesses."
        )
    return references


def _find_excluded(recording: io.Recording, options: Namespace) -> set[str]:
    names = make_unique(recording._reader.names)
    return {names[i] for i in find_channels(options.exclude, names, options.files[0])}


def _get_stem(name: str) -> str:
    """The part of `name` before a final number, or "" without one."""
    return match[1] if (match := re.fullmatch(r"(.*?)\d+", name)) else ""
