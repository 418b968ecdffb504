"""FIF files, and the base reader of all formats that MNE reads."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from functools import cached_property
from io import StringIO
from pathlib import Path
from typing import Any

import mne
import numpy as np

from .._base_reader import BaseReader, ReadOptions, replace_columns, to_indexer
from .._channel_names import (
    BRAIN_TYPES,
    find_auxiliary_channels,
    infer_channel_types,
    normalize_name,
)
from .._column_types import find_non_signals
from .._errors import ParameterError, check_memory, format_list, wrap_parse_errors
from .._integrity import check_fif
from .._recording import Recording
from .registry import find_format

_EXPORT_SUFFIXES = (".edf", ".bdf", ".set", ".vhdr")
# BrainVision prefixes a marker's description with its type.
_BREAK = re.compile(r"(comment/)?(?:bad|edge|(?P<instant>boundary|new segment))", re.I)
_ELECTRODE_AFFIXES = re.compile(r"^(eeg|raw)[ ._]+|-(ref|le|avg?|[am][12])$")


@contextmanager
def silence_mne() -> Iterator[None]:
    """Suppress MNE's log and its file name warnings, but not its warnings about the data."""
    with mne.use_log_level("warning"), redirect_stdout(StringIO()), warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*does not conform to MNE naming conventions")
        yield


class MneReader(BaseReader):
    """Reads `inst`, an MNE Raw or Epochs, in SI units. Epochs are concatenated.

    `values` (n_channels, n_times) stands for the samples of `inst`, and is reordered in place.
    """

    suffix = ".fif"

    def __init__(self, path: Path, inst: Any, values: Any = None) -> None:
        self._inst, self.names, self.rate = inst, inst.ch_names, float(inst.info["sfreq"])
        self._is_epochs = isinstance(inst, mne.BaseEpochs)
        parts = [] if self._is_epochs else [Path(part) for part in inst.filenames if part]
        self.paths = (path, *(part for part in parts if not part.samefile(path)))
        n_epochs = len(inst.events) if self._is_epochs else 1
        n_times = len(inst.times) if self._is_epochs else inst.n_times
        if values is None:
            check_memory(path, 16 * len(self.names) * n_epochs * int(n_times))
            with silence_mne():
                values = inst.get_data()
        values = np.hstack(values) if self._is_epochs else values
        epochs = (slice(start, start + n_times) for start in range(0, values.shape[1], n_times))
        self.spans = tuple(epochs) if self._is_epochs else _find_good_spans(inst)
        self.epoch_times = inst.times if self._is_epochs else None
        self.types, bads = refine_types(self.names, inst.get_channel_types()), inst.info["bads"]
        self.non_signals = {
            **find_non_signals(self.names, values.T),
            **{i: "trigger" for i, channel_type in enumerate(self.types) if channel_type == "stim"},
            **{i: "marked bad" for i, name in enumerate(self.names) if name in bads},
            **self.non_signals,
        }
        left_out = find_auxiliary_channels(self.types, self.non_signals) | dict(self.non_signals)
        self._values, self._row_indices = values, _move_rows_last(values, sorted(left_out))

    @cached_property
    def data(self) -> np.ndarray:  # type: ignore[override]
        return MneReader.get_columns(self, list(range(len(self.names))))

    def get_columns(self, columns: list[int]) -> np.ndarray:
        return np.transpose(self._values[to_indexer(self._row_indices[columns].tolist())])

    def get_info(self, columns: list[int]) -> Any:
        with silence_mne():
            return mne.pick_info(self._inst.info, columns)

    def can_copy_to(self, suffix: str) -> bool:
        return suffix in (".fif", *_EXPORT_SUFFIXES)

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        values = replace_columns(self.data, columns, data).T
        if path.suffix.lower() in _EXPORT_SUFFIXES:
            if {"mag", "grad", "hbo", "hbr"}.intersection(self.types):
                raise ValueError(f"{path.suffix} has no MEG or fNIRS channels. Write a .fif file.")
            if self._is_epochs and path.suffix.lower() != ".set":
                raise ValueError(f"{path.suffix} has no epochs. Write a .fif or .set file.")
        if self._is_epochs:
            values = np.stack(np.hsplit(values, len(self.spans)))
        fits_float32 = getattr(self._inst, "orig_format", None) in ("short", "single")
        # MNE multiplies the stored values by each channel's range, which float32 would round.
        fits_float32 &= all(channel["range"] == 1 for channel in self._inst.info["chs"])
        with silence_mne():
            copy = self._inst.copy().load_data()
            copy.apply_function(
                lambda _: values, picks=np.arange(len(self.names)), channel_wise=False
            )
            if path.suffix.lower() in _EXPORT_SUFFIXES:
                find_format(path)[0].export_instance(path, copy)
            else:
                copy.save(path, fmt="single" if fits_float32 else "double")

    def write_sources(self, path: Path, sources: np.ndarray, names: list[str], rate: float) -> None:
        """Write `sources` (n_samples, len(names)) as FIF, with the annotations and epochs."""
        inst, old = self._inst, self._inst.annotations
        with mne.use_log_level("error"):  # MNE would log that the name lacks "raw" or "epo"
            info = mne.create_info(names, rate).set_meas_date(inst.info["meas_date"])
            if self._is_epochs:
                epochs = sources.reshape(len(self.spans), -1, len(names)).transpose(0, 2, 1)
                history = {key: getattr(inst, key) for key in ("selection", "drop_log", "metadata")}
                output = mne.EpochsArray(
                    *(epochs, info, inst.events, inst.tmin, inst.event_id),
                    **history,
                    on_missing="ignore",
                    raw_sfreq=inst._raw_sfreq,
                )
            else:
                output = mne.io.RawArray(sources.T, info, inst.first_samp)
            if old is not None:
                # `set_annotations` would shift undated onsets, and reject the channels' names.
                output._annotations = mne.Annotations(
                    old.onset, old.duration, old.description, old.orig_time, extras=old.extras
                )
            output.save(path, fmt=_select_precision(sources))


def _select_precision(data: np.ndarray) -> str:
    return "single" if data.dtype == np.float32 else "double"


def _move_rows_last(values: np.ndarray, indices: list[int]) -> np.ndarray:
    """Move rows in place, so that the others are a view. Return each row's new index."""
    others, moved = np.delete(np.arange(len(values)), indices), values[indices]
    for new_index, index in enumerate(others):
        if new_index != index:
            values[new_index] = values[index]
    values[len(others) :] = moved
    return np.argsort([*others, *indices])


def refine_types(names: Sequence[str], types: Sequence[str]) -> list[str]:
    """Let `names` override "eeg" and "misc", which MNE assigns where a file declares no type."""
    if BRAIN_TYPES.isdisjoint(types):
        types = ["" if declared == "misc" else declared for declared in types]
    overridden = ("", "eeg", "misc")
    return [
        named if declared in overridden and named not in ("", "eeg") else declared or named
        for declared, named in zip(types, infer_channel_types(names), strict=True)
    ]


def _find_good_spans(raw: Any) -> tuple[slice, ...]:
    """Return the sample ranges between bad annotations and concatenation boundaries."""
    events = raw.annotations
    matches = [_BREAK.match(text) for text in events.description]
    is_break = [match is not None for match in matches]
    # The duration of EEGLAB's "boundary" refers to samples that were already removed.
    has_duration = [not (match and match["instant"]) for match in matches]
    onsets = events.onset - raw.first_time
    seconds = np.column_stack([onsets, onsets + events.duration * has_duration])[is_break]
    spans, start = [], 0
    for onset, end in np.rint(seconds * raw.info["sfreq"]).clip(0, raw.n_times).astype(int):
        spans.append(slice(start, int(onset)))
        start = max(start, int(end))
    spans.append(slice(start, int(raw.n_times)))
    return tuple(span for span in spans if span.start < span.stop)


class FifReader(MneReader):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        with silence_mne():
            check_fif(path)
            try:
                inst = mne.io.read_raw_fif(path)
            except ValueError as error:
                if "No raw data" not in str(error):
                    raise
                # With proj=False, MNE applies active projectors again, for the current bads.
                inst = mne.read_epochs(path, proj="delayed", preload=False)
        super().__init__(path, inst)
        if self._is_epochs:  # MNE has no public list of the parts of split epochs
            self.paths += tuple(Path(part.fid.name) for part in inst._raw[1:])
        for part in self.paths[1:]:
            with wrap_parse_errors(part):
                check_fif(part)


def apply_montage(recording: Recording, montage: str) -> Recording:
    """Add the electrode positions of a file or a standard montage to `recording.info`."""
    with silence_mne():
        read = mne.channels.read_custom_montage
        cap = (read if Path(montage).suffix else mne.channels.make_standard_montage)(montage)
        names = {normalize_name(name): name for name in recording.channels}
        names = {_ELECTRODE_AFFIXES.sub("", key): name for key, name in names.items()} | names
        mapping = {n: names[normalize_name(n)] for n in cap.ch_names if normalize_name(n) in names}
        if not mapping:
            raise ValueError(f"{montage=} matches no channel. It has {format_list(cap.ch_names)}.")
        cap.rename_channels(mapping)
        info = recording.info or mne.create_info([*recording.channels], recording.rate or 1, "eeg")
        return replace(recording, info=info.set_montage(cap, on_missing="ignore"))


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    if not rate:
        problem = f"FIF needs a sampling rate, but the recording's is {rate}."
        raise ParameterError(problem, "Read the input with {}.", "rate", ...)
    with silence_mne():
        raw = mne.io.RawArray(data.T, mne.create_info(list(names), rate))
        raw.save(path, fmt=_select_precision(data), verbose="error")
