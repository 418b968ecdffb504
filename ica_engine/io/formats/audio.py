"""WAV and FLAC files."""

import io
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import soundfile

from .._base_reader import BaseReader, ReadOptions, replace_columns
from .._errors import ParameterError, check_memory
from .._integrity import check_wav

_BIT_DEPTHS = {"PCM_U8": 8, "PCM_S8": 8, "PCM_16": 16, "PCM_24": 24, "PCM_32": 32}
_FLOAT_SUBTYPES = ("FLOAT", "DOUBLE")
_MAX_WAV_BYTES = 2**32 - 2**16  # WAV has 32-bit lengths; RF64 is WAV without that limit
_MAX_FLAC_CHANNELS = 8
_ROWS_PER_CHUNK = 2**14  # the temporary arrays of a chunk fit in the CPU cache
_UNKNOWN_FRAME_COUNT = 2**63 - 1  # libsndfile's value for a FLAC file written to a pipe
_FLAC_STREAM_BLOCKS = (0, 3)  # STREAMINFO and SEEKTABLE, which describe the encoded frames


class AudioReader(BaseReader):
    is_audio = True

    def __init__(self, path: Path, options: ReadOptions) -> None:
        with path.open("rb") as file, soundfile.SoundFile(file) as audio:
            self._data_offset = file.tell()  # libsndfile has just consumed the header
            check_wav(path, self._data_offset)
            self.data = _read_samples(path, audio)
            self._format, self._subtype, self._endian = audio.format, audio.subtype, audio.endian
            self.rate, self._tags = float(audio.samplerate), audio.copy_metadata()
        self.paths, self.names = (path,), [""] * self.data.shape[1]

    def can_copy_to(self, suffix: str) -> bool:
        return suffix in (".wav", ".flac")

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        is_pcm = self._subtype in (*_BIT_DEPTHS, *_FLOAT_SUBTYPES)
        subtype = self._subtype if is_pcm else "PCM_16"  # avoids a second lossy encoding
        full_scale = max(1.0, np.abs(self.data).max()) if subtype in _FLOAT_SUBTYPES else 1.0
        samples = replace_columns(self.data, columns, _prevent_clipping(full_scale, data, subtype))
        if is_pcm and self._format in ("WAV", "WAVEX", "RF64") and path.suffix.lower() == ".wav":
            # Replacing only the samples preserves time codes, markers and speaker positions.
            shutil.copyfile(self.paths[0], path)
            endian = "BIG" if self._endian == "BIG" else "LITTLE"
            raw = io.BytesIO()
            soundfile.write(raw, _quantize_samples(samples, subtype), 1, subtype, endian, "RAW")
            with path.open("r+b") as file:
                file.seek(self._data_offset)
                file.write(raw.getbuffer())
        else:
            write_audio(path, samples, self.rate, subtype, self._tags)
            if self._format == "FLAC" and path.suffix.lower() == ".flac":
                _copy_flac_metadata(self.paths[0], path)


def _read_samples(path: Path, audio: soundfile.SoundFile) -> np.ndarray:
    if audio.frames != _UNKNOWN_FRAME_COUNT:
        check_memory(path, 8 * audio.frames * audio.channels)
        return np.asarray(audio.read(audio.frames, always_2d=True))
    audio.seekable = lambda: False  # soundfile would seek after each read, and fail at the end
    chunks = [audio.read(_ROWS_PER_CHUNK, always_2d=True)]
    while len(chunks[-1]):
        check_memory(path, len(chunks) * chunks[0].nbytes)
        chunks.append(audio.read(_ROWS_PER_CHUNK, always_2d=True))
    return np.concatenate(chunks)


def _split_flac(path: Path) -> tuple[list[bytes], bytes]:
    """Return the metadata blocks, without their last-block flag, and the encoded frames."""
    content, blocks, is_last = path.read_bytes(), [], False
    start = content.index(b"fLaC") + 4
    while not is_last:
        is_last, end = (
            content[start] >= 128,
            start + 4 + int.from_bytes(content[start + 1 : start + 4]),
        )
        blocks.append(bytes([content[start] % 128]) + content[start + 1 : end])
        start = end
    return blocks, content[start:]


def _copy_flac_metadata(source: Path, path: Path) -> None:
    """Copy all tags, pictures and cue sheets. libsndfile knows only ten tags."""
    (stream_info, *_), frames = _split_flac(path)
    kept = [block for block in _split_flac(source)[0] if block[0] not in _FLAC_STREAM_BLOCKS]
    *blocks, last = stream_info, *kept
    path.write_bytes(b"".join([b"fLaC", *blocks, bytes([last[0] + 128]), last[1:], frames]))


def _prevent_clipping(full_scale: float, data: np.ndarray, subtype: str) -> np.ndarray:
    """Attenuate `data`, with a warning, if it exceeds the range of `subtype`."""
    upper = full_scale - 2.0 ** (1 - _BIT_DEPTHS[subtype]) if subtype in _BIT_DEPTHS else full_scale
    if (ratio := max(data.max() / upper, -data.min() / full_scale)) <= 1 + 1e-12:
        return data
    decibels = 20 * np.log10(ratio)
    warnings.warn(f"The audio is made {decibels:.2f} dB quieter to avoid clipping.", stacklevel=2)
    return np.asarray(data / ratio)


def _quantize_samples(data: np.ndarray, subtype: str) -> np.ndarray:
    """Round to the nearest integer PCM level, as left-aligned int32. libsndfile rounds down."""
    if subtype not in _BIT_DEPTHS:
        return data
    scaled, levels = data * 2.0 ** (_BIT_DEPTHS[subtype] - 1), np.empty(data.shape, np.int32)
    np.rint(scaled, out=levels, casting="unsafe")
    levels <<= 32 - _BIT_DEPTHS[subtype]
    return levels


def write_audio(
    path: Path, data: np.ndarray, rate: float | None, subtype: str, tags: dict[str, str]
) -> None:
    if not rate or rate != round(rate):
        problem = f"Audio needs an integer sampling rate, but the recording's is {rate}."
        raise ParameterError(problem, "Read the input with {}.", "rate", ...)
    kind = "WAV" if data.size * _BIT_DEPTHS.get(subtype, 64) // 8 <= _MAX_WAV_BYTES else "RF64"
    if path.suffix.lower() == ".flac":
        kind = "FLAC"
        if _BIT_DEPTHS.get(subtype, 64) > 24 or data.shape[1] > _MAX_FLAC_CHANNELS:
            raise ValueError("FLAC stores at most 8 channels of 24-bit integers. Write a WAV file.")
    if _BIT_DEPTHS.get(subtype) == 8:
        subtype = "PCM_S8" if kind == "FLAC" else "PCM_U8"
    # libsndfile does not report a failed write of FLAC frames, so they are encoded in memory.
    target = io.BytesIO() if kind == "FLAC" else path
    with soundfile.SoundFile(
        target, "w", round(rate), data.shape[1], subtype, format=kind
    ) as audio:
        for tag, text in tags.items():
            setattr(audio, tag, text)
        for start in range(0, len(data), _ROWS_PER_CHUNK):
            audio.write(_quantize_samples(data[start : start + _ROWS_PER_CHUNK], subtype))
    if isinstance(target, io.BytesIO):
        path.write_bytes(target.getbuffer())


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    subtype = "PCM_24" if path.suffix.lower() == ".flac" else "FLOAT"
    if subtype == "PCM_24" and np.abs(data).max() < 2**-8:
        raise ValueError("data peaks below 2**-8, too low for FLAC's integers. Write a WAV file.")
    write_audio(path, _prevent_clipping(1.0, data, subtype), rate, subtype, {})
