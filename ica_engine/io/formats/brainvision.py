"""BrainVision recordings: a header, which names a marker file and a data file."""

import re
from pathlib import Path
from typing import Any

import mne
import numpy as np

from .._base_reader import ReadOptions
from .._integrity import check_count
from .fif import MneReader, silence_mne

_DTYPES = {b"INT_16": "<i2", b"INT_32": "<i4", b"IEEE_FLOAT_32": "<f4"}


class BrainVisionReader(MneReader):
    suffix = ".vhdr"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self._header = header = path.read_bytes()
        with silence_mne():
            super().__init__(path, mne.io.read_raw_brainvision(path))
        if _get_field(header, b"UseBigEndianOrder").upper() == b"YES":
            raise ValueError("its samples are big-endian, which MNE does not read")
        self._encoding = "utf-8" if _get_field(header, b"Codepage") == b"UTF-8" else "cp1252"
        marker_name = _get_field(header, b"MarkerFile").decode(self._encoding, "replace")
        candidates = [path.parent / marker_name, path.with_suffix(".vmrk")]  # as in MNE
        self.paths += tuple([part for part in candidates if marker_name and part.is_file()][:1])
        self._dtype = _DTYPES.get(_get_field(header, b"BinaryFormat"))
        if self._dtype and _get_field(header, b"DataFormat") == b"BINARY":
            self.checks_finite = np.dtype(self._dtype).kind == "i"
            n_times = int(_get_field(header, b"DataPoints") or self._inst.n_times)
            n_bytes = n_times * len(self.names) * np.dtype(self._dtype).itemsize
            check_count(self.paths[1].stat().st_size, n_bytes, f"bytes in {self.paths[1].name}")

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        """Keep the header, the markers and the counts. Integers that would clip become floats."""
        if path.suffix.lower() != ".vhdr":
            super().write_copy(path, columns, data)
            return
        header, channels = self._header, self._inst.info["chs"]
        steps = np.array([channel["cal"] * channel["range"] for channel in channels])
        order: Any = "F" if _get_field(header, b"DataOrientation") == b"VECTORIZED" else "C"
        if _get_field(header, b"DataFormat") == b"BINARY":
            stored = np.fromfile(self.paths[1], self._dtype).reshape(len(data), -1, order=order)
        else:
            stored = (self.data / steps).astype("<f4")
            binary_section = b"[Binary Infos]\r\nBinaryFormat=IEEE_FLOAT_32\r\n\r\n[ASCII Infos]"
            header = header.replace(b"[ASCII Infos]", binary_section)
            header = _set_field(header, b"DataFormat", b"BINARY")
        counts = data / steps[columns]
        if stored.dtype.kind == "i":
            limits = np.iinfo(stored.dtype)
            if limits.min - 0.5 < counts.min() and counts.max() < limits.max + 0.5:
                np.rint(counts, out=counts)
            else:
                stored = stored.astype("<f4")
                header = _set_field(header, b"BinaryFormat", b"IEEE_FLOAT_32")
        stored[:, columns] = counts
        path.with_suffix(".eeg").write_bytes(stored.tobytes(order))
        stem = path.stem.encode(self._encoding)
        if self.paths[2:]:
            markers = _set_field(self.paths[2].read_bytes(), b"DataFile", stem + b".eeg")
            path.with_suffix(".vmrk").write_bytes(markers)
        header = _set_field(header, b"MarkerFile", stem + b".vmrk" if self.paths[2:] else b"")
        path.write_bytes(_set_field(header, b"DataFile", stem + b".eeg"))


def _get_field(header: bytes, key: bytes) -> bytes:
    return match[1].strip() if (match := re.search(rb"(?im)^%b *=(.*)" % key, header)) else b""


def _set_field(header: bytes, key: bytes, value: bytes) -> bytes:
    return re.sub(rb"(?im)^(%b *=)[^\r\n]*" % key, lambda match: match[1] + value, header, count=1)


def export_instance(path: Path, raw: Any) -> None:
    # MNE rounds the markers down to a sample, and warns that the samples become float32.
    raw.annotations.onset += 0.5 / raw.info["sfreq"]
    raw.annotations.duration += 0.5 / raw.info["sfreq"]
    raw.orig_format = "single"
    raw.export(path)
