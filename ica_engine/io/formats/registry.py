"""The mapping from file extensions to format modules, which are imported on first use."""

from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from .._errors import ParameterError

TEXT_SUFFIXES = (".csv", ".tsv", ".txt", ".dat", ".data", ".asc")
# "module.reader", where `reader(path, options)` returns a BaseReader. The module also has
# `write_file(path, data, names, rate)` if a file can be created from those alone.
_SUFFIXES = {
    "numpy.NpyReader": (".npy",),
    "numpy.NpzReader": (".npz",),
    "text.TextReader": (*TEXT_SUFFIXES, *(f"{suffix}.gz" for suffix in TEXT_SUFFIXES)),
    "parquet.ParquetReader": (".parquet", ".pq"),
    "xlsx.XlsxReader": (".xlsx",),
    "audio.AudioReader": (".wav", ".flac"),
    "edf.EdfReader": (".edf", ".bdf"),
    "fif.FifReader": (".fif", ".fif.gz"),
    "eeglab.EeglabReader": (".set",),
    "brainvision.BrainVisionReader": (".vhdr",),
    "mne_raw.RawReader": (
        *(".gdf", ".cnt", ".mff", ".ds", ".sqd", ".con", ".eeg", ".ahdr", ".lay", ".nedf", ".nxe"),
        *(".cdt", ".cdt.dpa", ".cef", ".dap", ".rs3", ".snirf", ".hdr", ".ns3", ".mefd", ".nwb"),
        ".bin",
    ),
    "matlab.open_mat": (".mat",),
    "hdf5.Hdf5Reader": (".h5", ".hdf5", ".hdf"),
    "gwf.GwfReader": (".gwf",),
    "image.ImageReader": (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp"),
}
_EXTRAS = {"mne": "mne", "edfio": "mne", "gwpy": "gwf"}
# A file beside a header of the same stem is read through that header.
_HEADER_SUFFIXES = {".fdt": [".set"], ".dat": [".vhdr", ".lay", ".dap"]}
_HEADER_SUFFIXES |= {".eeg": [".vhdr", ".ahdr"], ".vmrk": [".vhdr"]}
# The first bytes of the BCI2000, EyeLink and BOXY formats, whose extensions text tables share.
_MNE_SIGNATURES = (b"BCI2000V=", b"HeaderLen=", b"** CONVERTED FROM", b"BOXY.EXE")


def find_reader(path: Path) -> tuple[Path, Any]:
    """Return the file through which `path` is read, and its reader."""
    headers = map(path.with_suffix, _HEADER_SUFFIXES.get(path.suffix.lower(), ()))
    path = next(filter(Path.is_file, headers), path)
    if path.suffix.lower() in (".fdt", ".vmrk") and path.exists():
        header = path.with_suffix(_HEADER_SUFFIXES[path.suffix.lower()][0])
        raise FileNotFoundError(f"{path} needs its header {header}, which does not exist.")
    if not (path.is_dir() and path.suffix.lower() in _SUFFIXES["mne_raw.RawReader"]):
        with path.open("rb") as file:  # raises the usual OSError if it is missing or unreadable
            is_nicolet = path.suffix == ".data" and path.with_suffix(".head").is_file()
            if is_nicolet or file.read(32).startswith(_MNE_SIGNATURES):
                return path, import_format("mne_raw", path).RawReader
    return path, getattr(*find_format(path))


def import_format(module: str, required_by: object) -> ModuleType:
    try:
        return import_module(f".{module}", __package__)
    except ModuleNotFoundError as error:
        if (package := str(error.name).split(".")[0]) not in _EXTRAS:
            raise
        raise ImportError(
            f"{required_by} needs {package}, which is not installed. "
            f'In a clone of ica-engine, run: pip install ".[{_EXTRAS[package]}]"'
        ) from error


def find_format(path: Path) -> tuple[ModuleType, str]:
    """Return the module for the extension of `path`, and the name of its reader."""
    for entry, suffixes in _SUFFIXES.items():
        if path.name.lower().endswith(suffixes):
            module, reader_name = entry.split(".")
            return import_format(module, path), reader_name
    if path.suffix.lower() in (".locs", ".loc", ".ced", ".elc", ".sfp"):
        advice = "Read a recording with {}."
        raise ParameterError(f"{path} holds electrode positions.", advice, "montage", str(path))
    supported = " ".join(suffix for suffixes in _SUFFIXES.values() for suffix in suffixes)
    raise ValueError(f"{path} has an unsupported extension. Expected one of: {supported}")
