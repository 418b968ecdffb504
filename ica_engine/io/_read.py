"""File reading and channel selection."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from ._base_reader import BaseReader, ReadOptions
from ._channel_names import find_auxiliary_channels, find_channels, infer_channel_types, make_unique
from ._errors import ParameterError, format_list, wrap_parse_errors
from ._multi_file import MultiFileReader, is_single_channel
from ._recording import Recording
from .formats.registry import find_reader, import_format

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


def read(paths: Paths, **options: Any) -> Recording:
    """Read the signals of a file, or of several files with one channel each.

    Parameters
    ----------
    paths : path or sequence of paths
    **options
        The keyword parameters of `read_each`.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> from ica_engine import io
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "eeg.csv")
    ...     _ = path.write_text("time;Fz;Cz\\n0;1,5;2\\n0,01;-1;0,5\\n0,02;3;1\\n")
    ...     recording = io.read(path)
    >>> recording.channels, recording.rate, recording.left_out
    (('Fz', 'Cz'), 100.0, {'time': 'time'})
    """
    first, *others = read_each(paths, **options)
    if others:
        raise ValueError(f"paths={paths} are several recordings. Read one at a time.")
    return first


def read_each(
    paths: Paths,
    *,
    channels: Sequence[str | int] | None = None,
    exclude: Sequence[str | int] = (),
    model: Any = None,
    variable: str | Sequence[str] | None = None,
    samples: Literal["rows", "columns"] | None = None,
    decimal: Literal[".", ","] | None = None,
    rate: float | None = None,
    montage: str | os.PathLike[str] | None = None,
    gaps: bool = False,
) -> list[Recording]:
    """Read one recording per file, or one in total if each file is a single channel or an image.

    Parameters
    ----------
    paths : path or sequence of paths
    channels : sequence, optional
        Names, zero-based indices or ranges such as "2-9", in output order. By default, all except
        time, index, label, trigger, bad and auxiliary channels such as EOG.
    exclude : sequence
        Additional channels to exclude.
    model : fitted estimator, optional
        Select the channels that it was fitted to, by name and in order, unless `channels` is set.
    variable : str or sequence of str, optional
        The arrays to read from an NPZ, MAT or HDF5 file, or the sheet of an XLSX file.
    samples : {"rows", "columns"}, optional
        The sample axis. Required for more columns than rows, unless channel names determine it.
    decimal : {".", ","}, optional
        The decimal mark of a text file whose numbers are ambiguous.
    rate : float, optional
        The sampling rate in Hz. Overrides the rate in the file.
    montage : path or str, optional
        Electrode positions for `info`: a file, or the name of a standard MNE montage.
    gaps : bool
        Whether NaN and empty cells are returned as NaN. Otherwise they raise ValueError, except
        in segments that are annotated as bad.
    """
    if rate is not None and not 0 < rate < np.inf:
        raise ValueError(f"rate must be a positive, finite number of Hz, got {rate}.")
    if samples not in (None, "rows", "columns"):
        raise ValueError(f'samples must be "rows" or "columns", got {samples!r}.')
    if decimal not in (None, ".", ","):
        raise ValueError(f'decimal must be "." or ",", got {decimal!r}.')
    variable = None if variable is None else _to_list(variable)
    exclude = _to_list(exclude)
    channels = None if channels is None else _to_list(channels)
    options = ReadOptions(channels, exclude, model, variable, samples, decimal, rate, gaps)
    readers = [_open_reader(Path(path), options) for path in _to_list(paths)]
    if not readers:
        raise ValueError(f"paths must name at least one file, got {paths!r}.")
    if len(readers) > 1 and all(map(is_single_channel, readers)):
        readers = [MultiFileReader(readers)]
    recordings = [_build_recording(reader, options) for reader in readers]
    if montage is None:
        return recordings
    return [import_format("fif", "A montage").apply_montage(r, str(montage)) for r in recordings]


def _to_list(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | int | os.PathLike) else list(value)


def _open_reader(path: Path, options: ReadOptions) -> BaseReader:
    path, create_reader = find_reader(path)
    with wrap_parse_errors(path):
        reader: BaseReader = create_reader(path, options)
    reader.types = reader.types or infer_channel_types(reader.names)
    auxiliary = find_auxiliary_channels(reader.types, ignored=reader.non_signals)
    reader.non_signals = {**auxiliary, **reader.non_signals}
    return reader


def _build_recording(reader: BaseReader, options: ReadOptions) -> Recording:
    names, path, model = make_unique(reader.names), reader.paths[0], options.model
    if options.channels is not None:
        columns = find_channels(options.channels, names, path)
    elif hasattr(model, "feature_names_in_"):
        try:
            columns = find_channels(list(model.feature_names_in_), names, path, by_index=False)
        except ValueError as error:
            problem = f"The model was fitted to other channels. {error}"
            advice = "If only the names differ, list them in the model's order with {}."
            raise ParameterError(problem, advice, "channels", ...) from None
    else:
        columns = [i for i in range(len(names)) if i not in reader.non_signals]
    excluded = set(find_channels(options.exclude, names, path))
    columns = [i for i in columns if i not in excluded]
    omitted = sorted(set(range(len(names))) - set(columns))
    left_out = {names[i]: reader.non_signals.get(i, "not chosen") for i in omitted}
    if not columns:
        reasons = format_list([f"{name} ({reason})" for name, reason in left_out.items()])
        problem = f"{path} has no signal, only {reasons}."
        raise ParameterError(problem, "Select channels with {}.", "channels", ...)
    if model is not None and len(columns) != model.n_features_in_:
        problem = f"The model has {model.n_features_in_} channels, but {path} gives {len(columns)}."
        raise ParameterError(problem, "Select them with {}.", "channels", ...)
    data, selected = reader.get_columns(columns), tuple(names[i] for i in columns)
    if not len(data):
        raise ValueError(f"{path} contains no samples.")
    # A memory map is not scanned here: the estimators reject non-finite values too.
    skip_check = options.gaps or reader.checks_finite or isinstance(data, np.memmap)
    for span in () if skip_check else reader.spans:  # segments marked bad may hold NaN
        if (is_finite := np.isfinite(data[span])).all():
            continue
        row, column = np.unravel_index(np.argmin(is_finite), is_finite.shape)
        row += span.start or 0
        value, name = data[row, column], selected[column]
        problem = f"{path} holds {value} at sample {row} (zero-based) of channel {name!r}."
        raise ParameterError(problem, "Replace the value, or pass {}.", "exclude", name)
    info, rate = reader.get_info(columns), options.rate or reader.rate
    return Recording(data, selected, rate, left_out, info, reader.image_shape, reader, columns)
