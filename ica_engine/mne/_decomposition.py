"""One labeled decomposition of the runs of a subject, and its application to each of them."""

import copy
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._artifact_names import DEFAULT_ARTIFACTS
from ..backends.memory import check_available_memory
from ..backends.settings import configure_backend
from ..chunking.row_selection import drop_rows
from ..chunking.spans import merge_spans
from ..cleaning.removal import clean_recording
from ..cleaning.training_data import (
    TrainingData,
    compute_fitted_mean,
    filter_fitted_rows,
    prepare_training_data,
    select_cutoff,
)
from ..dsp.pulses import compute_beat_fraction
from ..estimators.base.preprocessing import fit_whitening
from ..io import Recording
from ..validation.parameters import get_requested_count
from ..validation.warnings import capture_warnings
from . import labels as labeling
from ._conversion import to_mne
from ._eeg_rank import read_quantization_steps, remove_quantization_noise
from ._header_rank import project_to_header_rank

_MIN_BEAT_FRACTION = 0.75  # at least three times as much heartbeat is removed as anything else
_MNE_LABELS = {"blink": "eog", "eye": "eog", "heart": "ecg"}
_MNE_LABELS |= {"line": "line_noise", "channel": "ch_noise"}


class Run(NamedTuple):
    recording: Recording
    columns: list[int]  # of the model's channels in `recording.data`
    bad_spans: np.ndarray  # the rows that are annotated as bad
    rejected_spans: np.ndarray  # the rows that were rejected as artifacts


class Decomposition(NamedTuple):
    model: Any  # it has no `feature_names_in_`, so that it takes arrays
    rank: int  # of the training data
    info: Any  # of the model's channels
    runs: list[Run]
    cutoff: float
    X: np.ndarray  # the training data of the runs that have the first one's sampling rate
    labels: list[labeling.Label]
    coverage: labeling.Coverage


def decompose_runs(
    recordings: Sequence[Recording], estimator: Any, highpass: float | None
) -> Decomposition:
    """Fit `estimator` to the channels that are good in all `recordings`, and label it."""
    first = recordings[0]
    channels = [name for name in first.channels if all(name in r.channels for r in recordings)]
    info = _select_info(recordings, channels)
    # A text file has no `info`, which the default cutoff needs.
    cutoff = max(select_cutoff(r, highpass, r.info or info) for r in recordings)
    n_bytes = 32 * sum(recording.data.size for recording in recordings)
    check_available_memory(n_bytes, f"Cleaning {first.paths[0]}", "Use fewer or shorter runs.")
    columns = [[recording.channels.index(name) for name in channels] for recording in recordings]
    datasets = [
        _prepare_run(recording, indices, cutoff, estimator.reject)
        for recording, indices in zip(recordings, columns, strict=True)
    ]
    offsets = np.cumsum([0, *(len(data.X) for data in datasets)])
    X = np.concatenate([data.X for data in datasets]) if datasets[1:] else datasets[0].X
    datasets = [data._replace(X=X[:0]) for data in datasets]  # releases the separate copies
    steps = np.max([_read_steps(*pair) for pair in zip(recordings, columns, strict=True)], axis=0)
    has_count = bool(get_requested_count(estimator.n_components))
    denoised = remove_quantization_noise(project_to_header_rank(X, info), info, steps, has_count)
    model, rank = _fit_estimator(estimator, denoised)
    del denoised
    if model.n_components_ < 2:
        raise ValueError(f"{first.paths[0]} has fewer than 2 distinct channels.")

    runs, unlabeled = [], [model.rejected_spans_]
    for index, (recording, data) in enumerate(zip(recordings, datasets, strict=True)):
        spans = np.clip(model.rejected_spans_, offsets[index], offsets[index + 1]) - offsets[index]
        rejected_spans = data.locate_rejected_spans(spans[spans[:, 0] < spans[:, 1]])
        runs.append(Run(recording, columns[index], data.bad_spans, rejected_spans))
        if recording.rate != first.rate:
            unlabeled.append(offsets[None, index : index + 2])
    X = drop_rows(X, merge_spans(np.concatenate(unlabeled)))
    labeled = [run for run in runs if run.recording.rate == first.rate]
    references = labeling.collect_references(
        [run.recording for run in labeled], [run.rejected_spans for run in labeled], cutoff
    )
    labels = labeling.label_components(model, X, first.rate, channels, info, references)
    if labels is None:
        raise ValueError(f"{first.paths[0]} has too low a rate for labels: {first.rate} Hz.")
    labeling.store_labels(model, labels)
    starts = np.cumsum([0, *(len(recording.data) for recording in recordings)])
    model.rejected_spans_ = np.concatenate(
        [r.rejected_spans + starts[i] for i, r in enumerate(runs)]
    )
    coverage = labeling.get_coverage(info, len(X), references)
    return Decomposition(model, rank, info, runs, cutoff, X, labels, coverage)


def _fit_estimator(estimator: Any, X: np.ndarray) -> tuple[Any, int]:
    """Return the model and the rank of `X`. By default, it has no more parameters than samples.

    More would overlearn: each component would be one spike, and would take others' activity along.
    """
    max_components = math.isqrt(len(X))
    if estimator.n_components is None and max_components >= X.shape[1]:
        return estimator.fit(X), estimator.n_components_
    with capture_warnings(), configure_backend(X, min(X.shape)):  # the fit repeats the warnings
        rank = len(fit_whitening(X, None, estimator.standardize).whitening)
    if estimator.n_components is None and max_components < rank:
        estimator.set_params(n_components=max_components)
    return estimator.fit(X), rank


def _select_info(recordings: Sequence[Recording], channels: list[str]) -> Any:
    first = recordings[0]
    if len(channels) < 2:
        scope = " in all of its runs" * (len(recordings) > 1)
        raise ValueError(f"{first.paths[0]} has fewer than 2 channels that are good{scope}.")
    if first.rate is None:
        raise ValueError(f"{first.paths[0]} has no sampling rate. Pass --rate.")
    if (info := labeling.select_meeg_info(channels, first.rate, first.info)) is None:
        raise ValueError(f"{first.paths[0]} has no EEG or MEG channels.")
    return info


def _read_steps(recording: Recording, columns: list[int]) -> np.ndarray:
    """The quantization step of each of the `columns` of `recording.data`, or zero."""
    if (inst := getattr(recording._reader, "_inst", None)) is None:
        return np.zeros(len(columns))
    return read_quantization_steps(inst, [inst.ch_names[recording._columns[i]] for i in columns])


def _prepare_run(
    recording: Recording, columns: list[int], cutoff: float, reject: Any
) -> TrainingData:
    data = prepare_training_data(recording, cutoff, reject)
    X = data.X if columns == list(range(data.X.shape[1])) else data.X[:, columns]
    # Unfiltered runs have different offsets, whose step would take up a component.
    return data._replace(X=X if cutoff else X - X.mean(axis=0))


def select_removed(
    decomposition: Decomposition, names: Sequence[str] | None, min_probability: float
) -> list[int]:
    """The components with one of the labels `names`. None selects the conservative default.

    In EEG the heartbeat is weak, and its component may hold as much other activity, alpha
    included. The default keeps such a component.
    """
    labels, info = decomposition.labels, decomposition.info
    requested = DEFAULT_ARTIFACTS if names is None else names
    selected = labeling.select_components(labels, requested, min_probability)
    if names is not None or {"mag", "grad"}.intersection(info.get_channel_types()):
        return selected

    def is_mostly_heartbeat(index: int) -> bool:
        source = decomposition.X @ decomposition.model.components_[index]
        fraction = compute_beat_fraction((source - source.mean()) / source.std(), info["sfreq"])
        return fraction >= _MIN_BEAT_FRACTION

    return [i for i in selected if labels[i].name != "heart" or is_mostly_heartbeat(i)]


def build_run_model(decomposition: Decomposition, run: Run) -> Any:
    """Return the model over the channels of `run`, in their order.

    A channel that is bad or absent in another run was not fitted. Its loadings are regressed.
    """
    model, recording, columns = decomposition.model, run.recording, run.columns
    if columns == list(range(n_channels := len(recording.channels))):
        return model
    X = filter_fitted_rows(recording.data, recording, run.rejected_spans, decomposition.cutoff)
    X = X - X.mean(axis=0)
    unmixing = np.zeros((model.n_components_, n_channels))
    unmixing[:, columns] = model.components_
    products = unmixing @ (X.T @ X)
    mixing = np.linalg.lstsq(products @ unmixing.T, products)[0].T
    mixing[columns] = model.mixing_
    extended = copy.copy(model)
    extended.components_, extended.mixing_ = unmixing, mixing
    extended.mean_, extended.n_features_in_ = np.zeros(n_channels), n_channels
    return extended


def clean_run(run_model: Any, run: Run, removed: list[int]) -> np.ndarray:
    """Return the unfiltered data of `run` without the `removed` components."""
    if not removed:
        return run.recording.data
    return clean_recording(lambda data: run_model.remove(data, removed), run.recording)


def finalize_model(decomposition: Decomposition, removed: list[int], provenance: Any) -> Any:
    """Complete the model for unfiltered data, and return it as MNE's ICA with `exclude` set."""
    model, first = decomposition.model, decomposition.runs[0]
    mean = compute_fitted_mean(first.recording, first.rejected_spans)[first.columns]
    model.mean_, model.provenance_ = mean.astype(model.mean_.dtype), provenance
    model.feature_names_in_ = np.array(decomposition.info.ch_names, dtype=object)
    ica = to_mne(model, decomposition.info)
    ica.exclude, ica.n_samples_ = list(removed), len(decomposition.X)
    for index, label in enumerate(decomposition.labels):
        ica.labels_.setdefault(_MNE_LABELS.get(label.name, label.name), []).append(index)
    return ica
