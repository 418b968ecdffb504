"""The subjects that the paths of a study hold, and where their outputs go."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import mne

from ...io._multi_file import get_unique_stems

STATE_PATTERN = ".*.finished.json"
_SUFFIXES = (
    ".edf",
    ".bdf",
    ".set",
    ".vhdr",
    ".fif",
    ".fif.gz",
    ".gdf",
    ".cnt",
    ".mff",
    ".ds",
    ".sqd",
    ".con",
)
# By MNE's naming conventions, these FIF files hold neither raw data nor epochs.
_OTHER_FIF = re.compile(r"[-_](annot|ave|bem|cov|eve|fwd|ica|inv|proj|sol|src|trans)\.fif(\.gz)?$")


class Subject(NamedTuple):
    """The runs that are fitted together."""

    name: str  # the prefix of the outputs that all runs share
    runs: list[Path]
    directory: Path  # of the outputs, relative to --out
    bids_root: Path | None


def find_subjects(paths: Sequence[Path], output_directory: Path) -> list[Subject]:
    """Group the files of BIDS datasets by subject and session. Any other file is one subject."""
    files = {
        Path(os.path.abspath(file)): None  # noqa: PTH100 (resolve would follow git-annex's links)
        for path in paths
        for file in _list_recordings(path, output_directory.resolve())
    }
    groups: dict[Path | None, list[Path]] = {}
    for file in files:
        groups.setdefault(_find_bids_root(file), []).append(file)
    # The same name in two directories gets its directory as a prefix.
    stems = get_unique_stems(others) if (others := groups.pop(None, [])) else []
    subjects = [
        Subject(file.name.removesuffix(".gz").rpartition(".")[0], [file], Path(stem), None)
        for file, stem in zip(others, stems, strict=True)
    ]
    if len(groups) > 1:
        roots = " and ".join(map(str, groups))
        raise ValueError(f"{roots} are different BIDS datasets. Give each its own --out.")
    for root, runs in groups.items():
        from .bids import group_runs

        assert root is not None
        subjects += group_runs(root, runs)
    if not subjects:
        raise ValueError(f"No EEG or MEG recording is in {', '.join(map(str, paths))}.")
    # Some file systems ignore case.
    counts = Counter(str(subject.directory / subject.name).casefold() for subject in subjects)
    if duplicates := [name for name, count in counts.items() if count > 1]:
        raise ValueError(f"Two recordings would be written to {duplicates[0]}. Rename one.")
    return subjects


def _list_recordings(path: Path, excluded_directory: Path) -> Iterator[Path]:
    """A missing `path` is yielded too, so that it fails as one subject."""
    if not path.is_dir() or path.name.lower().endswith(_SUFFIXES):
        yield path
        return
    if path.resolve() == excluded_directory:
        raise ValueError(f"--out {path} is an input. Choose another, such as {path / 'cleaned'}.")
    is_bids_root = (path / "dataset_description.json").is_file()
    for child in sorted(path.iterdir()):
        if child.name.startswith(".") or child.resolve() == excluded_directory:
            continue
        if is_bids_root and not child.name.startswith("sub-"):  # derivatives, sourcedata
            continue
        if child.name.lower().endswith(_SUFFIXES):
            if not _is_other_fif(child):
                yield child
        elif child.is_dir() and not any(child.glob(STATE_PATTERN)):  # earlier outputs
            yield from _list_recordings(child, excluded_directory)


def _is_other_fif(path: Path) -> bool:
    """Whether `path` holds no recording, or a later part of one, which the first refers to."""
    if match := re.search(r"(?:_split-(\d+)_.*|[-_]epo-[1-9]\d*)\.fif$", path.name):
        return int(match[1] or 2) > 1
    # A damaged file is listed, so that it is reported.
    with suppress(Exception), mne.use_log_level("error"):
        if match := re.fullmatch(r"(.*)-[1-9]\d*\.fif", path.name):
            parts = mne.io.read_raw_fif(path.with_name(f"{match[1]}.fif")).filenames
            return path.name in (part.name for part in parts)
        if _OTHER_FIF.search(path.name):  # the name is not enough: MaxFilter writes _trans.fif
            return mne.what(path) not in ("raw", "epochs", "unknown")
    return False


def _find_bids_root(file: Path) -> Path | None:
    for directory in file.parents[1:3]:  # a session directory is optional
        is_subject = directory.name.startswith("sub-") and file.name.startswith(directory.name)
        if is_subject and (directory.parent / "dataset_description.json").is_file():
            return directory.parent
    return None
