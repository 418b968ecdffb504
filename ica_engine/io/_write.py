"""Output of cleaned recordings and of sources."""

import os
import warnings
from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np

from .._files import create_atomic_directory, create_atomic_path
from ..backends.arrays import to_host
from ..validation.models import is_determined
from ._base_reader import BaseReader, replace_columns
from ._channel_names import make_unique
from ._errors import format_list
from ._multi_file import MultiFileReader
from ._recording import Recording
from .formats.registry import find_format

_AUDIO_PEAK = 0.9
_COMPLEX_SUFFIXES = (".npy", ".npz", ".mat", ".h5", ".hdf5", ".hdf")


def write(path: str | os.PathLike[str], data: Any, like: Recording, *, model: Any = None) -> None:
    """Write a copy of a recording's file, with `like.data` replaced by `data`.

    In the same format, the rest of the file is preserved. Another extension converts the numeric
    channels. The write is atomic, and the input is never overwritten.

    Parameters
    ----------
    path : path
        For a multi-file recording it may be a directory, which receives a copy of each file.
    data : array of shape `like.data.shape`
    like : Recording
    model : fitted estimator, optional
        The decomposition of `like.data`. An EEGLAB file stores it, and other formats ignore it.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from ica_engine import io
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "eeg.csv")
    ...     _ = path.write_text("Fz;Cz;task\\n1,5;2;rest\\n-1;0,5;count\\n")
    ...     recording = io.read(path)
    ...     io.write(path.with_stem("halved"), recording.data / 2, like=recording)
    ...     print(path.with_stem("halved").read_text())
    Fz;Cz;task
    0,75;1,0;rest
    -0,5;0,25;count
    <BLANKLINE>
    """
    values, reader = to_host(data), like._reader
    if values.shape != like.data.shape:
        raise ValueError(f"data has shape {values.shape}, but like.data has {like.data.shape}.")
    if (like.is_sound or like.image_shape) and not np.isfinite(values).all():
        raise ValueError("data contains NaN or infinity, which audio and images cannot store.")
    if model is not None and (n_channels := model.n_features_in_) != values.shape[1]:
        raise ValueError(f"model has {n_channels} channels, but like.data has {values.shape[1]}.")
    targets = like.copies(path)
    _check_not_input(targets, like)
    if targets[0] == Path(path):
        _copy_or_convert(Path(path), reader, like._columns, values, like.rate, model)
        return
    assert isinstance(reader, MultiFileReader)
    with create_atomic_directory(Path(path)) as staging:
        for target, part in zip(targets, reader.split_by_file(like._columns, values), strict=True):
            _copy_or_convert(staging / target.name, *part, like.rate)


def _copy_or_convert(
    path: Path,
    reader: BaseReader,
    columns: list[int],
    data: np.ndarray,
    rate: float | None,
    model: Any = None,
) -> None:
    module, names = find_format(path)[0], make_unique(reader.names)
    _check_can_store(path, data)
    if reader.can_copy_to(Path(path.name.lower().removesuffix(".gz")).suffix):
        with create_atomic_path(path) as temp_path:
            reader.write_copy(temp_path, columns, data)
            if hasattr(module, "add_decomposition") and is_determined(model):
                module.add_decomposition(temp_path, reader, columns, model)
        return
    if not hasattr(module, "write_file"):
        choices = f"{reader.suffix}, or one of .npy .npz .csv .parquet .xlsx .mat .h5 .fif .wav"
        raise ValueError(f"Cannot write {reader.paths[0]} as {path.suffix}. Choose {choices}")
    numeric = [i for i in range(len(names)) if i not in reader.non_numeric]
    with create_atomic_path(path) as temp_path:
        values = replace_columns(reader.data, columns, data)[:, numeric]
        module.write_file(temp_path, values, [names[i] for i in numeric], rate)
    if dropped := [names[i] for i in sorted(reader.non_numeric)]:
        message = f"{path} lacks {format_list(dropped)}; only {reader.suffix} stores it."
        warnings.warn(message, stacklevel=3)
    is_inexact = [i in reader.non_signals and abs(reader.data[0, i]) > 2**53 for i in numeric]
    if values.dtype.kind == "f" and any(is_inexact):
        rounded = format_list([names[i] for i in compress(numeric, is_inexact)])
        message = f"{path} rounds {rounded} to float64; only {reader.suffix} keeps it exact."
        warnings.warn(message, stacklevel=3)


def write_sources(path: str | os.PathLike[str], sources: Any, like: Recording) -> None:
    """Write `sources` (n_samples, n_sources) at `like.rate`, in the format of the extension.

    Audio is 24-bit, with each source scaled to a peak just below clipping. An image holds one
    source, rescaled to the range from black to white. FIF keeps the annotations and epochs.
    """
    path, values = Path(path), to_host(sources)
    _check_not_input([path], like)
    _check_can_store(path, values)
    module, names = find_format(path)[0], [f"IC{i}" for i in range(values.shape[1])]
    is_fif = path.name.lower().endswith((".fif", ".fif.gz"))
    with create_atomic_path(path) as temp_path:
        if path.suffix.lower() in (".wav", ".flac"):
            peaks = np.array([np.abs(column).max() for column in values.T])  # faster than axis=0
            normalized = values * (_AUDIO_PEAK / np.where(peaks > 0, peaks, 1))
            module.write_audio(temp_path, normalized, like.rate, "PCM_24", {})
        elif is_fif and hasattr(like._reader, "write_sources") and len(values) == len(like.data):
            like._reader.write_sources(temp_path, values, names, like.rate)
        elif hasattr(module, "write_file"):
            module.write_file(temp_path, values, names, like.rate)
        elif hasattr(module, "write_rescaled") and like.image_shape and values.shape[1] == 1:
            module.write_rescaled(temp_path, values.reshape(like.image_shape))
        else:
            raise ValueError(f"Cannot write sources of shape {values.shape} as {path.suffix}.")


def _check_can_store(path: Path, values: np.ndarray) -> None:
    if values.dtype.kind == "c" and path.suffix.lower() not in _COMPLEX_SUFFIXES:
        choices = " ".join(_COMPLEX_SUFFIXES)
        raise ValueError(f"Cannot write complex values as {path.suffix}. Choose one of {choices}")


def _check_not_input(targets: Sequence[Path], recording: Recording) -> None:
    for target in targets:
        if target.exists() and any(map(target.samefile, recording.paths)):
            raise FileExistsError(f"{target} is the input. Choose another path.")
