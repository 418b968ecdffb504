"""EDF and BDF files, by the EDF+ specification. A copy replaces only the samples."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC
from pathlib import Path
from typing import Any

import edfio
import mne
import numpy as np

from .._base_reader import ReadOptions
from .._channel_names import (
    find_auxiliary_channels,
    find_channels,
    infer_channel_types,
    make_unique,
)
from .._errors import check_memory, format_list
from .._integrity import check_edf
from .fif import MneReader, refine_types, silence_mne

_PREFIX_TYPES = {"temp": "temperature", "stim": "stim", "dbs": "dbs", "bio": "bio"}
_PREFIX_TYPES |= dict.fromkeys(("misc", "erg", "mcg", "light", "sound", "event"), "misc")
# The header is read as Latin-1, so a micro sign in UTF-8 or Shift JIS is two characters.
_UNIT_SCALES = {"V": 1.0, "mV": 1e-3, "nV": 1e-9, "pV": 1e-12}
_UNIT_SCALES |= {f"{micro}V": 1e-6 for micro in ("u", "µ", "Âµ", "Î¼", "\x83Ê", "micro")}
_VOLTS_PER_UNIT = {unit.lower(): scale for unit, scale in _UNIT_SCALES.items()}
_TAL = re.compile(rb"([+-][\d.]+)(?:\x15([\d.]+)?)?\x14([^\0]*)")  # onset, duration and texts
_BDF_TRIGGER_MASK = 2**17 - 1  # as in MNE; the higher bits are the amplifier's status


class EdfReader(MneReader):
    """Reads the signals of one rate. The others are zeros in `data`, and cannot be selected."""

    checks_finite = True  # the samples are integers

    def __init__(self, path: Path, options: ReadOptions) -> None:
        signals = (file := _read_with_edfio(path)).signals
        check_edf(path, file.num_data_records)
        names, rates = make_unique(file.labels), [s.sampling_frequency for s in signals]
        types = refine_types(names, _list_declared_types(signals))
        rate = _select_rate(names, types, rates, options)
        n_times = round(file.duration * rate)
        check_memory(path, 16 * len(signals) * n_times)
        values = np.zeros((len(signals), n_times))
        reasons = {i: f"at {other:g} Hz" for i, other in enumerate(rates) if other != rate}
        for index, (signal, row) in enumerate(zip(signals, values, strict=True)):
            if index not in reasons:
                _read_values(signal, types[index], out=row)
        with silence_mne():
            raw = mne.io.RawArray(values, _create_info(file, names, types, rate), copy=None)
            raw.set_annotations(_read_annotations(file, rate), emit_warning=False)
        self.non_signals, self.non_numeric = reasons, frozenset(reasons)
        super().__init__(path, raw, values)
        self.suffix, self.types = path.suffix.lower(), types

    def get_columns(self, columns: list[int]) -> np.ndarray:
        if others := [i for i in columns if i in self.non_numeric]:
            details = format_list([f"{self.names[i]} is {self.non_signals[i]}" for i in others])
            raise ValueError(f"In {self.paths[0]}, {details}, and the rest at {self.rate:g} Hz.")
        return super().get_columns(columns)

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        if path.suffix.lower() != self.suffix:
            if self.non_numeric:
                raise ValueError(f"The rates differ, so only {self.suffix} keeps every channel.")
            super().write_copy(path, columns, data)
            return
        if not np.isfinite(data).all():
            raise ValueError(f"data contains NaN or infinity, which {self.suffix} cannot store.")
        signals, rescaled = (file := _read_with_edfio(self.paths[0])).signals, []
        for column, values in zip(columns, data.T, strict=True):
            signal = signals[column]
            # `self.data` is no reference: the caller may have modified it through `Recording.data`.
            if np.array_equal(values, _read_values(signal, self.types[column])):
                continue
            gain, offset = _get_calibration(signal)
            counts, stored = np.rint(values / gain - offset), signal.digital
            # Some recorders store samples beyond the digital range that they declare.
            limits = [*signal.digital_range, stored.min(), stored.max()]
            if min(limits) <= counts.min() and counts.max() <= max(limits):
                stored[:] = counts
            else:
                signal._set_digital_range(signal._default_digital_range)
                signal.update_data(values / _get_unit_scale(signal))
                rescaled.append(self.names[column])
        if rescaled:
            message = f"The physical range of {format_list(rescaled)} is changed to avoid clipping."
            warnings.warn(message, stacklevel=2)
        file.write(path)


def _read_with_edfio(path: Path) -> Any:
    read = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
    with warnings.catch_warnings(action="ignore"):  # `check_edf` reports the record count
        return read(path, header_encoding="latin1")


def _get_unit_scale(signal: Any) -> float:
    return _VOLTS_PER_UNIT.get(signal.physical_dimension.strip("\0 ").lower(), 1.0)


def _read_values(signal: Any, channel_type: str, out: np.ndarray | None = None) -> Any:
    """Return the samples in SI units, or a BDF trigger channel's codes."""
    if channel_type == "stim" and isinstance(signal, edfio.BdfSignal):
        return np.bitwise_and(signal.digital, _BDF_TRIGGER_MASK, out=out)
    gain, offset = _get_calibration(signal)
    values = np.add(signal.digital, offset, out=out)
    values *= gain
    return values


def _get_calibration(signal: Any) -> tuple[float, float]:
    """Return `gain` and `offset` such that a sample in SI units is (count + offset) * gain."""
    (low, high), (min_count, max_count) = signal.physical_range, signal.digital_range
    if low == high or min_count == max_count:  # an uncalibrated signal
        return _get_unit_scale(signal), 0.0
    gain = (high - low) / (max_count - min_count)
    return gain * _get_unit_scale(signal), high / gain - max_count


def _list_declared_types(signals: Sequence[Any]) -> list[str]:
    """Return the types that label prefixes and units give. The default is "eeg", as in MNE."""
    named_types = infer_channel_types([signal.label for signal in signals])
    types = []
    for signal, named_type in zip(signals, named_types, strict=True):
        label, unit = signal.label.lower(), signal.physical_dimension.strip("\0 ").lower()
        is_misc = "eeg" in named_types and not named_type and unit not in ("", *_VOLTS_PER_UNIT)
        default = "stim" if label in ("status", "trigger") else "misc" if is_misc else "eeg"
        types.append(_PREFIX_TYPES.get(label.partition(" ")[0], default))
    return types


def _select_rate(
    names: Sequence[str], types: Sequence[str], rates: Sequence[float], options: ReadOptions
) -> float:
    """Return the rate with the most samples among the selected signals, or the EEG among them."""
    indices = set(range(len(names))) - set(find_auxiliary_channels(types))
    with suppress(ValueError):  # `read_each` reports unknown channels
        if requested := options.channels or [*getattr(options.model, "feature_names_in_", ())]:
            indices = set(find_channels(requested, names, None))
        indices -= set(find_channels(options.exclude, names, None))
    eeg_indices = {
        i for i, name_type in enumerate(infer_channel_types(names)) if name_type == "eeg"
    }
    counts = Counter(rates[i] for i in indices & eeg_indices or indices or range(len(names)))
    if not counts:
        raise ValueError("it has annotations, but no signals")
    return max(counts, key=lambda rate: (rate * counts[rate], rate))


def _create_info(file: Any, names: Sequence[str], types: Sequence[str], rate: float) -> Any:
    mne_types = [t if t in mne.io.get_channel_type_constants() else "misc" for t in types]
    fields = dict(mne.create_info(list(names), rate, mne_types))
    filters = " ".join(s.prefiltering for s in file.signals if s.sampling_frequency == rate)
    for key, prefix, select in ("highpass", "HP", max), ("lowpass", "LP", min):
        cutoffs = map(float, re.findall(rf"{prefix}: *(\d*\.?\d+) *(?:Hz|(?![\w.]))", filters))
        fields[key] = select([fields[key], *(cutoff for cutoff in cutoffs if cutoff)])
    with warnings.catch_warnings(action="ignore"), suppress(ValueError):  # if anonymized
        fields["meas_date"] = file.startdatetime.replace(tzinfo=UTC)
    subject: dict[str, Any] = {}
    with suppress(ValueError):  # plain EDF has free text instead of subfields
        subject.update(his_id=file.patient.code, last_name=file.patient.name)
        subject["sex"] = {"M": 1, "F": 2}.get(file.patient.sex, 0)
        subject["birthday"] = file.patient.birthdate
    return mne.Info(fields, subject_info=subject)


def _read_annotations(file: Any, rate: float) -> Any:
    """Return the annotations in the time of the concatenated records, and a boundary per gap.

    edfio has no public access to the record onsets, and rejects the Latin-1 of older recorders.
    """
    n_records, duration = file.num_data_records, file.data_record_duration
    streams = [signal.digital for signal in file._annotation_signals]
    if not streams:
        return None
    records = streams[0].reshape(n_records, -1)[: None if file.reserved[3:5] == "+D" else 1]
    starts = np.array([float(bytes(record).partition(b"\x14")[0] or 0) for record in records])
    steps = np.diff(starts)
    if (steps <= 0).any():
        raise ValueError("the onsets of its records do not increase")
    is_gap = np.append(True, np.abs(steps - duration) > 0.5 / rate)
    offsets = duration * np.append(np.flatnonzero(is_gap), n_records)  # of contiguous segments

    def remove_gaps(seconds: float) -> float:
        index = max(0, int(np.searchsorted(starts[is_gap], seconds, "right")) - 1)
        return float(min(offsets[index] + seconds - starts[is_gap][index], offsets[index + 1]))

    events = [(t, 0.0, f"{kind} boundary") for t in offsets[1:-1] for kind in ("BAD", "EDGE")]
    for onset, length, texts in _TAL.findall(b"\0".join(map(bytes, streams))):
        for text in filter(None, texts.split(b"\x14")):
            start, end = (remove_gaps(float(onset) + t) for t in (0, float(length or 0)))
            try:
                events.append((start, end - start, text.decode()))
            except UnicodeDecodeError:
                events.append((start, end - start, text.decode("latin1")))
    return mne.Annotations(*zip(*events, strict=True)) if events else None


def export_instance(path: Path, raw: Any) -> None:
    if long_names := [name for name in raw.ch_names if len(name) > 16 or not name.isascii()]:
        problem = f"{path.suffix} labels are at most 16 ASCII characters"
        raise ValueError(f"{problem}, unlike {format_list(long_names)}. Write a .fif file.")
    for fields in filter(None, (raw.info["subject_info"], raw.info["device_info"])):
        for key, value in fields.items():  # a subfield of the header is ASCII without spaces
            if isinstance(value, str | int):
                fields[key] = re.sub("[^!-~]", "_", value) if isinstance(value, str) else int(value)
    raw.export(path, physical_range="channelwise")
    if len(triggers := mne.pick_types(raw.info, stim=True, exclude=())):
        # MNE scales trigger codes to the digital range, after which they are no longer integers.
        read = edfio.read_bdf if path.suffix.lower() == ".bdf" else edfio.read_edf
        signals = (file := read(path.read_bytes())).signals
        for index, codes in zip(triggers, raw.get_data(triggers), strict=True):
            signal, (low, high) = signals[index], signals[index].digital_range
            # A gain of 1 keeps integers exact. Readers of BDF take the counts as the codes.
            shift = np.floor(codes.min()) - low if isinstance(signal, edfio.EdfSignal) else 0.0
            signal.update_data(np.resize([low + shift, high + shift], len(signal.digital)))
            padded = np.pad(codes, (0, len(signal.digital) - len(codes)), "edge")
            signal.update_data(padded, keep_physical_range=True)
        file.write(path)
