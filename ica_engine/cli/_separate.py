"""The implementation of `ica-engine separate`."""

import shutil
import sys
import warnings
from argparse import Namespace
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .. import io
from ..backends import threads
from ..backends.memory import check_available_memory
from ..chunking.row_selection import drop_rows
from ..chunking.spans import count_rows
from ..cleaning.removal import compute_sources
from ..cleaning.training_data import (
    TrainingData,
    compute_fitted_mean,
    prepare_training_data,
    select_cutoff,
)
from ..io._multi_file import get_unique_stems
from ..io.formats.registry import TEXT_SUFFIXES
from ..mne.labels import label_recording, store_labels
from ..validation.parameters import get_requested_count
from ._component_table import print_result
from ._default_method import fit_each_estimator, select_estimator
from ._methods import build_estimator
from ._options import get_read_options, should_show_progress
from ._outputs import check_targets, format_left_out, print_json, replace_outputs

_SOURCES_SUFFIX = {
    **dict.fromkeys((*TEXT_SUFFIXES, ".xlsx"), ".csv"),
    **dict.fromkeys((".edf", ".bdf", ".set", ".fif", ".vhdr"), ".fif"),
    **{suffix: suffix for suffix in (".npz", ".mat", ".h5", ".hdf5", ".hdf", ".parquet", ".pq")},
}


class Job(NamedTuple):
    files: list[Path]
    recording: io.Recording
    directory: Path
    cutoff: float
    notes: list[str]

    def get_targets(self, n_components: int, with_report: bool) -> dict[str, Path]:
        """Return the output paths by stem. Audio and images also get one file per source."""
        recording = self.recording
        suffix = _SOURCES_SUFFIX.get(recording.suffix.removesuffix(".gz"), ".npy")
        names = [f"sources{'.wav' if recording.is_sound else suffix}", "model.npz"]
        if recording.is_sound or recording.image_shape:
            extension = ".wav" if recording.is_sound else ".png"
            names += [f"source-{index}{extension}" for index in range(n_components)]
        names += ["report.html"] * (with_report and not np.iscomplexobj(recording.data))
        return {name.partition(".")[0]: self.directory / name for name in names}


def separate_files(options: Namespace) -> int:
    estimator = build_estimator(options, progress=should_show_progress(options))
    jobs = _create_jobs(options)
    datasets = [prepare_training_data(job.recording, job.cutoff, estimator.reject) for job in jobs]
    estimators = [
        select_estimator(estimator, options, data.X, job.recording.is_sound, job.notes)
        for job, data in zip(jobs, datasets, strict=True)
    ]
    outcomes = fit_each_estimator(estimator, estimators, [data.X for data in datasets])
    for job, outcome in zip(jobs, outcomes, strict=True):
        for warning in outcome.warnings:
            job.notes.append(f"Warning: {warning}")
            warnings.warn(f"{job.files[0]}: {warning}" if jobs[1:] else str(warning), stacklevel=1)
    results, errors = [], dict[Path, Exception]()
    for job, data, outcome in zip(jobs, datasets, outcomes, strict=True):
        if isinstance(model := outcome.result, Exception):
            errors[job.files[0]] = model
        elif model.n_components_ == 1 and options.components is None:
            errors[job.files[0]] = _create_rank_error(job)
        else:
            with replace_outputs(job.directory, [*options.files, *job.recording.paths]) as staging:
                results.append(_write_outputs(job, data, model, options, staging))
    # Print last, so that a closed pipe (`| head`) leaves no file unwritten.
    if not options.json:
        for result in results:
            print_result(result)
    elif results:
        print_json(results if jobs[1:] else results[0])
    if len(jobs) == 1 and errors:
        raise errors[options.files[0]]
    if errors:
        causes = " ".join(f"{path}: {error}" for path, error in errors.items())
        raise ValueError(f"{len(errors)} of {len(jobs)} files were not separated. {causes}")
    return 0


def _create_jobs(options: Namespace) -> list[Job]:
    """Read the recordings, and check in advance for errors that would follow the fit."""
    recordings = io.read_each(options.files, montage=options.montage, **get_read_options(options))
    groups, directories = [options.files], [options.out]
    if len(recordings) > 1:
        groups = [[path] for path in options.files]
        directories = [options.out / stem for stem in get_unique_stems(options.files)]
    jobs = []
    for files, recording, directory in zip(groups, recordings, directories, strict=True):
        cutoff = select_cutoff(recording, options.highpass)
        n_samples, n_channels = recording.data.shape
        notes = format_left_out(recording.left_out)
        if n_bad := n_samples - sum(len(recording.data[span]) for span in recording.spans):
            notes.append(f"Not fitted: {n_bad:,} samples that are marked bad.")
        if cutoff:
            notes.append(f"Fitted above {cutoff:g} Hz. Sources and cleaned files are not filtered.")
        jobs.append(job := Job(files, recording, directory, cutoff, notes))
        if np.iscomplexobj(recording.data) and not options.no_report:
            notes.append("No report.html is written for complex data.")
        if options.method == "complex" and not np.iscomplexobj(recording.data):
            raise ValueError(f"{files[0]} holds real values. Leave out --method complex.")
        if n_channels == 1:
            raise _create_rank_error(job)
        n_components = get_requested_count(options.components) or min(n_channels, n_samples)
        n_bytes = max(recording.data.itemsize, 4) * n_samples * min(n_components, n_channels)
        hint = "Lower --components, or use a shorter file."
        check_available_memory(n_bytes, f"Writing the sources of {files[0]}", hint)
        _check_outputs(job, 0, options)
    return jobs


def _check_outputs(job: Job, n_components: int, options: Namespace) -> dict[str, Path]:
    targets = job.get_targets(n_components, not options.no_report)
    check_targets(targets.values(), [*options.files, *job.recording.paths], options.force)
    return targets


def _create_rank_error(job: Job) -> ValueError:
    return ValueError(
        f"{job.files[0]} has one channel, or only copies of one, but separation needs at least "
        "two distinct channels, with samples in rows so that each column is one channel. "
        + " ".join(format_left_out(job.recording.left_out))
    )


def _write_outputs(
    job: Job, data: TrainingData, model: Any, options: Namespace, staging: Path
) -> dict[str, Any]:
    from .. import report
    from ..report._complex import summarize_complex

    recording, rate = job.recording, job.recording.rate
    targets = _check_outputs(job, model.n_components_, options)
    staged = {stem: staging / path.name for stem, path in targets.items()}
    # Artifacts would dominate the report's statistics. An image needs all of its rows.
    X = data.X if recording.image_shape else drop_rows(data.X, model.rejected_spans_)
    model.rejected_spans_ = spans = data.locate_rejected_spans(model.rejected_spans_)
    if not np.iscomplexobj(X):
        store_labels(model, label_recording(model, recording, X, spans, job.cutoff))
    if "report" in targets:
        summaries = report.write(
            staged["report"],
            model,
            X,
            fs=rate,
            channel_names=recording.channels,
            info=recording.info,
            audio=recording.is_sound,
            image_shape=recording.image_shape,
            title=", ".join(path.name for path in job.files),
            notes=job.notes,
            command=_build_remove_command(job, targets["model"], options),
            dropped_spans=None if recording.image_shape else np.r_[data.bad_spans, spans],
            X_full=None if recording.image_shape else recording.data,
            epoch_times=recording.epoch_times,
        )
    elif np.iscomplexobj(X):
        summaries = summarize_complex(model, X, rate, recording.channels)
    else:
        summaries = report.summarize(model, X, rate, recording.channels, info=recording.info)
    if job.cutoff:  # the model is applied to unfiltered data, which has DC offsets
        model.mean_ = compute_fitted_mean(recording, spans).astype(model.mean_.dtype)
    sources = compute_sources(model.transform, recording)
    outputs = [(staged["sources"], sources)]
    if "source-0" in targets:
        outputs += [(staged[f"source-{i}"], column[:, None]) for i, column in enumerate(sources.T)]
    with threads.use_thread_pool():
        list(threads.parallel_map(lambda output: io.write_sources(*output, recording), outputs))
    if recording.is_named:
        model.feature_names_in_ = np.array(recording.channels, dtype=object)
    model.set_params(**{name: False for name in model.get_params() if name.endswith("progress")})
    model.save(staged["model"])
    return {
        "files": job.files,
        "method": type(model).__name__,
        "n_samples": len(recording.data),
        "channels": recording.channels,
        "rate": rate,
        "left_out": recording.left_out,
        "highpass": job.cutoff or None,
        "n_rejected": count_rows(spans),
        "rejected_spans": spans.tolist(),
        "n_components": model.n_components_,
        "converged": getattr(model, "converged_", None),
        "n_iter": getattr(model, "n_iter_", None),
        "components": [
            {"component": i, **row._asdict(), "label": row.label and row.label._asdict()}
            for i, row in enumerate(summaries)
        ],
        "notes": job.notes,
        "written": targets,
    }


def get_program() -> list[str]:
    """Return the arguments that start this installation's `ica-engine`."""
    executable = shutil.which("ica-engine")
    is_on_path = executable and Path(executable).parent == Path(sys.executable).parent
    return ["ica-engine"] if is_on_path else [sys.executable, "-m", "ica_engine"]


def _build_remove_command(job: Job, model: Path, options: Namespace) -> list[str | Path]:
    """Return the command for the report. It needs no --channels: the model stores their names."""
    stem = "cleaned" if job.files[1:] else f"{job.files[0].name.partition('.')[0]}-cleaned"
    names = (f"{stem}{f'-{n}' * (n > 1)}{job.recording.suffix}" for n in count(1))
    out = next(job.directory / name for name in names if not (job.directory / name).exists())
    argv: list[str | Path] = [*get_program(), "remove", *(path.absolute() for path in job.files)]
    for option in ("variable", "samples", "decimal"):
        if value := getattr(options, option):
            argv += [f"--{option}", value if isinstance(value, str) else ",".join(value)]
    return [*argv, "--model", model.absolute(), "--out", out.absolute()]
