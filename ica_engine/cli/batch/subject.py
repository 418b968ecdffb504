"""Cleaning one subject: reading its runs, and writing all of its outputs together."""

import copy
import csv
import filecmp
import hashlib
import json
import warnings
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from ... import io, report
from ..._files import create_atomic_directory
from ...io.formats.fif import silence_mne
from ...mne._decomposition import (
    Decomposition,
    build_run_model,
    clean_run,
    decompose_runs,
    finalize_model,
    select_removed,
)
from ...mne._provenance import build_provenance
from ...mne.labels import describe_unassessed
from .._options import get_read_options
from .._outputs import format_left_out, get_signature
from .._separate import get_program
from .discovery import Subject
from .state import State, check_replaceable, get_state_name, read_state, sign_inputs

_SHARED_OUTPUTS = ("ica.fif", "model.npz", "components.tsv", "provenance.json", "report.html")


def list_sidecars(subject: Subject) -> list[Path]:
    if subject.bids_root is None:
        return []
    from .bids import find_sidecars

    return [path for run in subject.runs for path in find_sidecars(run).values()]


def describe_error(path: Path, error: Exception) -> str:
    message = " ".join(str(error).split()) or type(error).__name__
    return message if path.name in message else f"{path}: {message}"


def clean_subject(
    subject: Subject, estimator: Any, options: Namespace, settings: dict[str, Any]
) -> dict[str, Any]:
    """Clean the readable runs, and return the summary. Its "errors" name the other runs."""
    directory, state_name = options.out / subject.directory, get_state_name(subject)
    previous = read_state(directory / state_name)
    shared = {name.partition(".")[0]: f"{subject.name}_{name}" for name in _SHARED_OUTPUTS}
    if options.no_report:
        del shared["report"]
    montage_paths = [Path(options.montage).absolute()] if options.montage else []
    # Signed before they are read, so that a file that changes meanwhile is cleaned again.
    inputs = sign_inputs([*subject.runs, *list_sidecars(subject), *montage_paths])
    targets = [directory / name for name in shared.values()]
    check_replaceable(previous, subject, targets, [], options.force)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        recordings, errors = _read_runs(subject, options)
        if not recordings:
            return {"name": subject.name, "directory": str(subject.directory), "errors": errors}
        parts = [part.absolute() for recording in recordings.values() for part in recording.paths]
        inputs = sign_inputs(parts) | inputs
        decomposition = decompose_runs(list(recordings.values()), estimator, options.highpass)
        if message := describe_unassessed(decomposition.coverage, options.remove):
            warnings.warn(message, stacklevel=1)
        stale_paths: list[Path] = []
        with create_atomic_directory(directory, stale_paths) as staging:
            provenance = _write_outputs(subject, decomposition, options, shared, staging)
            messages = list(dict.fromkeys(str(warning.message) for warning in caught))
            if "report" in shared:
                path = staging / shared["report"]
                _write_report(path, subject, decomposition, directory / shared["model"], messages)
            summary = _summarize_subject(subject, decomposition, provenance, shared.get("report"))
            summary |= {"errors": errors, "warnings": messages}
            outputs = {path.name: get_signature(path) for path in staging.iterdir()}
            # Subjects that differ only in their acquisition share the electrode sidecars.
            targets = [
                directory / name for name in outputs if not _is_equal(staging, directory, name)
            ]
            check_replaceable(previous, subject, targets, list(map(Path, inputs)), options.force)
            for name, signature in previous.outputs.items() if previous else ():
                path = directory / Path(name).name
                if name not in outputs and path.is_file() and get_signature(path) == signature:
                    stale_paths.append(path)
            state = State(list(map(str, subject.runs)), inputs, settings, outputs, summary)
            (staging / state_name).write_text(json.dumps(state._asdict()), "utf-8")
    return summary


def _is_equal(staging: Path, directory: Path, name: str) -> bool:
    return (directory / name).is_file() and filecmp.cmp(staging / name, directory / name)


def _read_runs(subject: Subject, options: Namespace) -> tuple[dict[Path, io.Recording], list[str]]:
    recordings, errors = {}, []
    for path in subject.runs:
        try:
            recording = _read_run(subject, path, options)
            if not recording.spans:
                raise ValueError(f"All of {path} is marked bad.")
            recordings[path] = recording
        except Exception as error:  # whatever a damaged file raises must not stop the others
            errors.append(describe_error(path, error))
    return recordings, errors


def _read_run(subject: Subject, path: Path, options: Namespace) -> io.Recording:
    if subject.bids_root is None:
        return io.read(path, montage=options.montage, **get_read_options(options))
    from .bids import read_run

    return read_run(path, options.montage, get_read_options(options))


def _get_cleaned_name(subject: Subject, recording: io.Recording) -> str:
    if subject.bids_root is None:  # a prefix keeps MNE's endings, such as _raw.fif
        return f"cleaned_{subject.name}{recording.suffix}"
    from .bids import get_cleaned_path

    return str(get_cleaned_path(recording.paths[0], recording.suffix).basename)


def _write_outputs(
    subject: Subject,
    decomposition: Decomposition,
    options: Namespace,
    shared: dict[str, str],
    staging: Path,
) -> dict[str, Any]:
    """Write everything but the report, and return the provenance."""
    model = decomposition.model
    removed = select_removed(decomposition, options.remove, options.min_probability)
    provenance = build_provenance(decomposition, removed, options.remove, options.min_probability)
    for run, record in zip(decomposition.runs, provenance["inputs"], strict=True):
        recording, name = run.recording, _get_cleaned_name(subject, run.recording)
        run_model = build_run_model(decomposition, run)
        io.write(staging / name, clean_run(run_model, run, removed), recording, model=run_model)
        files = filter(Path.is_file, recording.paths)
        record |= {"sha256": {path.name: _hash_file(path) for path in files}, "output": name}
        if subject.bids_root is not None:
            from .bids import write_sidecars

            fields = {
                "Description": "Artifact components were subtracted. No filter was applied.",
                "RemovedComponents": provenance["removed"],
                "Provenance": shared["provenance"],
            }
            write_sidecars(recording.paths[0], staging, fields)
    ica = finalize_model(decomposition, removed, provenance)
    with silence_mne():
        ica.save(staging / shared["ica"])
    model.save(staging / shared["model"])
    (staging / shared["provenance"]).write_text(json.dumps(provenance, indent=2), "utf-8")
    _write_component_table(staging / shared["components"], decomposition, removed)
    return provenance


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _write_component_table(path: Path, decomposition: Decomposition, removed: list[int]) -> None:
    """The first five columns are those of mne-icalabel and MNE-BIDS-Pipeline."""
    header = ["component", "type", "description", "status", "status_description"]
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow([*header, "label", "probability", "origin"])
        for index, label in enumerate(decomposition.labels):
            status = ["bad", label.format_text()] if index in removed else ["good", "n/a"]
            probability = "n/a" if label.probability is None else f"{label.probability:.4f}"
            details = [label.name, probability, label.origin or "n/a"]
            writer.writerow([index, "ica", "Independent Component", *status, *details])


def _write_report(
    path: Path,
    subject: Subject,
    decomposition: Decomposition,
    model_path: Path,
    messages: list[str],
) -> None:
    model, first = copy.copy(decomposition.model), decomposition.runs[0].recording
    # The training data is an array, and has no offsets.
    del model.feature_names_in_
    model.mean_ = decomposition.X.mean(axis=0).astype(model.mean_.dtype)
    spans, offset = [], 0
    for run in decomposition.runs:
        if run.recording.rate == first.rate:
            spans += [run.bad_spans + offset, run.rejected_spans + offset]
            offset += len(run.recording.data)
    removed = [row["component"] for row in model.provenance_["removed"]]
    times: list[Any] = [run.recording.epoch_times for run in decomposition.runs]
    epoch_times = times[0] if all(np.array_equal(times[0], other) for other in times) else None
    notes = [*format_left_out(first.left_out), *(f"Warning: {text}" for text in messages)]
    if decomposition.cutoff:
        notes.append(f"Fitted above {decomposition.cutoff:g} Hz. Cleaned files are not filtered.")
    if decomposition.runs[1:]:
        names = ", ".join(run.recording.paths[0].name for run in decomposition.runs)
        notes.append(f"Times run on through {names}. The command applies to the first.")
    revised = model_path.with_name(f"revised_{_get_cleaned_name(subject, first)}").absolute()
    arguments: list[str | Path] = [
        first.paths[0].absolute(),
        "--model",
        model_path.absolute(),
        "--out",
        revised,
    ]
    report.write(
        path,
        model,
        decomposition.X,
        fs=first.rate,
        info=decomposition.info,
        title=subject.name,
        notes=notes,
        command=[*get_program(), "remove", *arguments],
        selected=removed,
        dropped_spans=np.concatenate(spans),
        epoch_times=epoch_times,
    )


def _summarize_subject(
    subject: Subject,
    decomposition: Decomposition,
    provenance: dict[str, Any],
    report_name: str | None,
) -> dict[str, Any]:
    inputs, removed = provenance["inputs"], [row["component"] for row in provenance["removed"]]
    n_samples, n_unfitted = (sum(run[key] for run in inputs) for key in ("n_samples", "n_unfitted"))
    variances = np.asarray(decomposition.model.explained_variance_ratio_)
    return {
        "name": subject.name,
        "directory": str(subject.directory),
        "n_runs": len(inputs),
        "n_channels": len(provenance["channels"]),
        "rank": provenance["rank"],
        "rejected_fraction": n_unfitted / n_samples,
        "removed": provenance["removed"],
        "removed_variance": float(variances[removed].sum()),
        "cleaned": [run["output"] for run in inputs],
        "report": report_name,
    }
