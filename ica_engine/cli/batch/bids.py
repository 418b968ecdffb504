"""BIDS datasets in and BIDS derivatives out, through mne-bids."""

import json
import shutil
import warnings
from pathlib import Path
from typing import Any

from ... import __version__
from ..._files import open_atomic
from ...io import Recording
from ...io._base_reader import ReadOptions
from ...io._instances import read_with_metadata
from ...io.formats.fif import apply_montage
from .discovery import Subject

try:
    import mne_bids
except ModuleNotFoundError as error:
    raise ImportError(
        'A BIDS dataset needs mne-bids. In a clone of ica-engine, run: pip install ".[eeg]"'
    ) from error

_DATATYPES = ("eeg", "meg")
_RUN_SIDECARS = (("channels", ".tsv"), ("events", ".tsv"), ("events", ".json"))
_SESSION_SIDECARS = (("electrodes", ".tsv"), ("coordsystem", ".json"))
_IGNORED = "index.html\n*_report.html\n*_model.npz\n*_ica.fif\n*_components.*\n*_provenance.json\n"


def group_runs(root: Path, runs: list[Path]) -> list[Subject]:
    """Sensors move between sessions, and differ between acquisitions, so each is fitted alone."""
    groups: dict[tuple[Path, str], list[Path]] = {}
    for run in runs:
        entities = mne_bids.get_entities_from_fname(run.name, on_error="ignore")
        is_excluded = entities["subject"] == "emptyroom" or entities["task"] == "noise"
        is_excluded |= entities["acquisition"] == "crosstalk"
        datatype = run.parent.name
        if is_excluded or datatype not in _DATATYPES or f"_{datatype}." not in run.name:
            continue
        keys = {"sub": "subject", "ses": "session", "acq": "acquisition", "proc": "processing"}
        keys |= {"recording": "recording", "desc": "description"}
        name = "_".join(f"{key}-{entities[full]}" for key, full in keys.items() if entities[full])
        groups.setdefault((run.parent.relative_to(root), name), []).append(run)
    return [Subject(name, paths, directory, root) for (directory, name), paths in groups.items()]


def _parse_path(path: Path) -> Any:
    return mne_bids.get_bids_path_from_fname(path, check=False, verbose="error")


def find_sidecars(path: Path) -> dict[tuple[str, str], Path]:
    """The sidecars of a run by suffix and extension, including those that it inherits."""
    bids_path = _parse_path(path)
    matches = {
        key: bids_path.find_matching_sidecar(*key, on_error="ignore")
        for key in ((bids_path.datatype, ".json"), *_RUN_SIDECARS, *_SESSION_SIDECARS)
    }
    return {key: Path(match) for key, match in matches.items() if match}


def read_run(path: Path, montage: str | None, read_options: dict[str, Any]) -> Recording:
    def read_sidecars(is_epochs: bool) -> Any:
        read = mne_bids.read_epochs_bids if is_epochs else mne_bids.read_raw_bids
        # Its warnings concern metadata that is not used here, such as participants.tsv.
        with warnings.catch_warnings(action="ignore"):
            try:
                return read(_parse_path(path), on_ch_mismatch="reorder", verbose="error")
            except Exception as error:
                raise ValueError(f"Cannot apply the BIDS sidecars of {path}: {error}") from error

    options = ReadOptions(model=None, gaps=False, **read_options)
    recording = read_with_metadata(path, options, read_sidecars)
    return apply_montage(recording, montage) if montage else recording


def get_cleaned_path(path: Path, suffix: str) -> Any:
    """The derivative's `BIDSPath`, without a root. An existing description is extended."""
    bids_path = _parse_path(path)
    description = f"{bids_path.description}Clean" if bids_path.description else "clean"
    return bids_path.update(root=None, split=None, description=description, extension=suffix)


def write_sidecars(path: Path, directory: Path, fields: dict[str, Any]) -> None:
    """Copy the sidecars of the run `path`, and add `fields` to its JSON sidecar."""
    cleaned, sidecars = get_cleaned_path(path, path.suffix), find_sidecars(path)
    source = sidecars.pop((cleaned.datatype, ".json"), None)
    metadata = json.loads(source.read_bytes()) if source else {}
    target = directory / cleaned.copy().update(extension=".json").basename
    target.write_text(json.dumps(metadata | fields, indent=2), "utf-8")
    for (suffix, extension), source in sidecars.items():
        name = cleaned.copy().update(suffix=suffix, extension=extension).basename
        is_shared = (suffix, extension) in _SESSION_SIDECARS
        shutil.copyfile(source, directory / (source.name if is_shared else name))


def write_description(output_directory: Path, root: Path) -> None:
    """Write dataset_description.json, unless it exists. That of another pipeline is an error."""
    path = output_directory / "dataset_description.json"
    if path.exists():
        if "ica-engine" not in path.read_text("utf-8", "replace"):
            raise FileExistsError(f"{output_directory} is another dataset. Choose another --out.")
        return
    output_directory.mkdir(parents=True, exist_ok=True)
    mne_bids.make_dataset_description(
        path=output_directory,
        name=f"{root.name}, cleaned by ICA",
        dataset_type="derivative",
        generated_by=[{"Name": "ica-engine", "Version": __version__}],
        source_datasets=[{"URL": root.as_uri()}],
        verbose="error",
    )
    with open_atomic(output_directory / ".bidsignore") as file:
        file.write(_IGNORED.encode())
