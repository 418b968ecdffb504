"""Checks for file corruption that the format libraries ignore or crash on.

Each check raises a ValueError with the cause, to which `wrap_parse_errors` adds the path.
"""

import gzip
import math
import mmap
import os
import re
import struct
import warnings
import zlib
from pathlib import Path

# Placeholder WAV data lengths, written by programs whose output is not seekable.
_UNKNOWN_LENGTHS = {0, 0x7FFF0000, 0x7FFFF000, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFF}
_FIF_FILE_ID, _FIF_DEPTH_CHANGES = 100, {104: 1, 105: -1}  # tags: file start; block start and end
_MAT_VALUE_TYPES = {1, 2, 3, 4, 5, 6, 7, 9, 12, 13, 16, 17, 18}
MAT_MATRIX, MAT_COMPRESSED = 14, 15
_CELL, _STRUCT, _OBJECT, _SPARSE, _FUNCTION, _OPAQUE, _COMPLEX = 1, 2, 3, 5, 16, 17, 0x800


def check_count(actual: int, declared: int, unit: str) -> None:
    if actual != declared:
        raise ValueError(f"it has {actual:,} {unit}, but its header declares {declared:,}")


def check_wav(path: Path, data_offset: int) -> None:
    """Check the data length, stored just before `data_offset`, which libsndfile does not."""
    with path.open("rb") as file:
        header = file.read(data_offset)
        length = header[28:36] if header[:4] == b"RF64" else header[-4:]
        declared = int.from_bytes(length, "big" if header[:4] == b"RIFX" else "little")
        # SoX rounds its placeholder length down to a multiple of the frame size.
        if header[-8:-4] != b"data" or any(0 <= n - declared < 2**10 for n in _UNKNOWN_LENGTHS):
            return
        actual = path.stat().st_size - data_offset
        file.seek(data_offset + min(declared, actual))
        # An interrupted recorder leaves more samples there, instead of padding or another chunk.
        trailer = file.read(2**12)
        if actual < declared or not re.match(rb"(?s).?\0*([\w ]{4}|ID3|TAG|.{0,7}\Z)", trailer):
            check_count(actual, declared, "bytes of audio")


def check_edf(path: Path, n_records: int) -> None:
    """Check the header size and record count. An unfinalized header may declare fewer records."""
    with path.open("rb") as file:
        header = file.read(256)
    n_bytes, declared, n_signals = int(header[184:192]), int(header[236:244]), int(header[252:])
    check_count(256 * (n_signals + 1), n_bytes, "header bytes")
    check_count(min(n_records, declared), declared, "records")
    if n_records > declared:
        message = f"Number of records in {path} is {n_records:,}, but its header has {declared:,}."
        warnings.warn(f"{message} All are read.", RuntimeWarning, stacklevel=2)


def check_fif(path: Path) -> None:
    """Check the linked list of tags. MNE silently truncates it at the first invalid link."""
    visited: set[int] = set()
    depth = offset = 0
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        while offset >= 0 and len(tag := file.read(16)) == 16:
            kind, _, n_bytes, next_offset = struct.unpack(">4i", tag)
            lacks_file_id = not visited and kind != _FIF_FILE_ID
            if kind <= 0 or n_bytes < 0 or offset in visited or lacks_file_id:
                raise ValueError(f"invalid tag at byte {offset:,}")
            visited.add(offset)
            depth += _FIF_DEPTH_CHANGES.get(kind, 0)
            offset = next_offset or offset + 16 + n_bytes
            file.seek(offset if offset >= 0 else file.tell())
        file.seek(0, os.SEEK_END)  # verifies the gzip checksum
    if depth > 0:
        raise ValueError("it is truncated before the end of its last block")


def check_mat(path: Path) -> None:
    """Check the element types and counts of a version 5 file. Invalid ones crash SciPy."""
    with path.open("rb") as file:
        if not (byte_order := {b"\0\1IM": "<", b"\1\0MI": ">"}.get(file.read(128)[124:])):
            return
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            tag, offset = struct.Struct(f"{byte_order}2I"), 128
            while offset < len(content):
                kind, n_bytes = tag.unpack_from(content, offset)
                end = offset + 8 + n_bytes
                check_count(min(len(content), end), end, "bytes")
                if kind == MAT_COMPRESSED:
                    decompressor = zlib.decompressobj()  # verifies the checksum
                    for start in range(file.seek(offset + 8), end, 2**16):
                        decompressor.decompress(file.read(min(2**16, end - start)))
                else:
                    _skip_mat_array(content, offset, tag)
                offset = end


def _skip_mat_value(content: mmap.mmap, offset: int, tag: struct.Struct) -> tuple[int, int, int]:
    """Return a data element's start and size in bytes, and the offset of the next element."""
    kind, n_bytes = tag.unpack_from(content, offset)
    start, end = offset + 8, offset + 8 + (n_bytes + 7 & -8)
    if kind >> 16:  # small data element format: the data is inside the tag
        kind, n_bytes, start, end = kind & 0xFFFF, kind >> 16, offset + 4, offset + 8
    if kind not in _MAT_VALUE_TYPES:
        raise ValueError(f"there is no value at byte {start:,}")
    return start, n_bytes, end


def _skip_mat_array(content: mmap.mmap, offset: int, tag: struct.Struct) -> int:
    """Return the offset of the element that follows the array at `offset`."""

    def read_integers(offset: int, max_count: int) -> tuple[tuple[int, ...], int]:
        start, n_bytes, end = _skip_mat_value(content, offset, tag)
        layout = f"{tag.format[0]}{min(n_bytes // 4, max_count)}I"
        return struct.unpack_from(layout, content, start), end

    kind, n_bytes = tag.unpack_from(content, offset)
    if kind != MAT_MATRIX:
        raise ValueError(f"there is no array at byte {offset + 8:,}")
    if not n_bytes:
        return offset + 8
    (flags, *_), offset = read_integers(offset + 8, 2)
    shape, offset = read_integers(offset, 32)
    kind, n_arrays = flags & 0xFF, math.prod(shape)
    for _ in range(1 + (kind in (_OBJECT, _OPAQUE))):  # the array name and the class name
        offset = _skip_mat_value(content, offset, tag)[2]
    if kind in (_STRUCT, _OBJECT):
        (field_name_length,), offset = read_integers(offset, 1)
        _, n_bytes, offset = _skip_mat_value(content, offset, tag)
        n_arrays *= n_bytes // max(field_name_length, 1)
    if kind in (_CELL, _STRUCT, _OBJECT, _FUNCTION, _OPAQUE):
        for _ in range(1 if kind in (_FUNCTION, _OPAQUE) else n_arrays):
            offset = _skip_mat_array(content, offset, tag)
    else:
        for _ in range(1 + 2 * (kind == _SPARSE) + bool(flags & _COMPLEX)):
            offset = _skip_mat_value(content, offset, tag)[2]
    return offset
