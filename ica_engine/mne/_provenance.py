"""The record of how recordings were cleaned, as plain data for a model and a JSON sidecar."""

import platform
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from .. import __version__
from ..chunking.spans import count_rows
from ..cleaning.training_data import FILTER_ORDER
from ._decomposition import Decomposition, Run

_DISTRIBUTIONS = ("numpy", "scipy", "mne", "mne-bids", "mne-icalabel", "onnxruntime")


def build_provenance(
    decomposition: Decomposition,
    removed: list[int],
    artifact_names: Sequence[str] | None,
    min_probability: float,
) -> dict[str, Any]:
    model, cutoff = decomposition.model, decomposition.cutoff
    parameters = {
        name: value if value is None or isinstance(value, str | int | float) else repr(value)
        for name, value in model.get_params(deep=False).items()
    }
    description = f"forward-backward Butterworth of order {FILTER_ORDER}, for the fit only"
    return {
        "inputs": [_describe_run(run) for run in decomposition.runs],
        "filter": {"highpass_hz": cutoff, "description": description} if cutoff else None,
        "method": type(model).__name__,
        "parameters": parameters,
        "channels": list(decomposition.info.ch_names),
        "rank": int(decomposition.rank),
        "n_components": int(model.n_components_),
        "converged": bool(getattr(model, "converged_", True)),
        "remove": "default" if artifact_names is None else list(artifact_names),
        "min_probability": float(min_probability),
        "removed": [{"component": i, **decomposition.labels[i]._asdict()} for i in removed],
        "assessed": list(decomposition.coverage.names),
        "iclabel_restriction": decomposition.coverage.iclabel_restriction or None,
        "versions": _collect_versions(),
    }


def _describe_run(run: Run) -> dict[str, Any]:
    recording = run.recording
    return {
        "name": recording.paths[0].name,
        "rate": recording.rate,
        "n_samples": len(recording.data),
        "n_unfitted": count_rows(run.bad_spans) + count_rows(run.rejected_spans),
        "left_out": dict(recording.left_out),
        "bad_spans": run.bad_spans.tolist(),
        "rejected_spans": run.rejected_spans.tolist(),
    }


def _collect_versions() -> dict[str, str]:
    versions = {"ica-engine": __version__, "python": platform.python_version()}
    for name in _DISTRIBUTIONS:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return versions
