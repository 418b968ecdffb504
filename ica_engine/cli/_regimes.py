"""The implementation of `ica-engine regimes`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from sklearn.base import clone

from .. import io, plot
from ..chunking.row_selection import drop_rows
from ..chunking.spans import find_covered
from ..cleaning.training_data import prepare_training_data, select_cutoff
from ..estimators.mixture.artifacts import reject_artifacts_outside_regimes
from ..estimators.mixture.estimator import MixtureICA
from ..validation.warnings import capture_warnings
from ._options import get_read_options
from ._outputs import check_targets, print_json, print_left_out, replace_outputs

_OUTPUT_NAMES = ("probabilities.csv", "probabilities.png", "model.npz")
# Every fourth block is held out. Single samples would resemble their neighbors in the training set.
_N_BLOCKS, _HELD_OUT_STRIDE = 32, 4


def find_regimes(options: Namespace) -> int:
    recording = io.read(options.files, **get_read_options(options))
    inputs, targets = [*options.files, *recording.paths], [options.out / n for n in _OUTPUT_NAMES]
    check_targets(targets, inputs, options.force)
    cutoff = select_cutoff(recording, options.highpass)
    data = prepare_training_data(recording, cutoff, "auto", reject_artifacts_outside_regimes)
    model = MixtureICA(
        options.models[0],
        n_components=options.components,
        random_state=options.seed,
        backend=options.backend,
        n_restarts=options.restarts,
    )
    scores = _score_model_counts(model, data.X, options.models) if options.models[1:] else {}
    model.set_params(n_models=max(scores, key=scores.__getitem__, default=model.n_models))
    model.fit(data.X)

    probabilities = np.full((len(recording.data), model.n_models), np.nan)
    X = drop_rows(data.X, model.rejected_spans_)
    model.rejected_spans_ = spans = data.locate_rejected_spans(model.rejected_spans_)
    rows = np.arange(len(recording.data))
    is_fitted = ~(find_covered(rows, spans) | find_covered(rows, data.bad_spans))
    probabilities[is_fitted] = model.predict_proba(X, smooth=options.smooth)
    if recording.is_named:
        model.feature_names_in_ = np.array(recording.channels, dtype=object)
    with replace_outputs(options.out, inputs) as staging:
        table_path, figure_path, model_path = (staging / name for name in _OUTPUT_NAMES)
        _write_probabilities(table_path, probabilities, recording.rate)
        figure = Figure((9, 3), layout="constrained")
        plot.model_probabilities(probabilities, recording.rate, ax=figure.subplots())
        figure.savefig(figure_path, dpi=150)
        model.save(model_path)

    result = {
        "files": options.files,
        "channels": recording.channels,
        "left_out": recording.left_out,
        "highpass": cutoff or None,
        "n_models": model.n_models,
        "n_components": model.n_components_,
        "converged": model.converged_,
        "held_out_scores": scores,
        "fractions": probabilities[is_fitted].mean(axis=0),
        "n_not_fitted": np.count_nonzero(~is_fitted),
        "rejected_spans": spans,
        "written": targets,
    }
    (print_json if options.json else _print_result)(result)
    return 0


def _score_model_counts(model: MixtureICA, X: np.ndarray, counts: list[int]) -> dict[int, float]:
    """The mean log likelihood of held-out blocks of `X`, for each number of models."""
    X, _ = reject_artifacts_outside_regimes(X, "auto")
    is_held_out = np.arange(len(X)) * _N_BLOCKS // len(X) % _HELD_OUT_STRIDE == 1
    training, held_out = X[~is_held_out], X[is_held_out]
    with capture_warnings():  # the selected count is fitted again
        return {
            n: clone(model).set_params(n_models=n).fit(training).score(held_out) for n in counts
        }


def _write_probabilities(path: Path, probabilities: np.ndarray, rate: float | None) -> None:
    n_samples, n_models = probabilities.shape
    header = ",".join(["time" if rate else "sample", *(f"model {i}" for i in range(n_models))])
    table = np.column_stack([np.arange(n_samples) / (rate or 1), probabilities])
    np.savetxt(path, table, ["%.12g", *["%.4f"] * n_models], ",", header=header, comments="")


def _print_result(result: dict[str, Any]) -> None:
    print_left_out(result["left_out"])
    if result["highpass"]:
        print(f"Fitted above {result['highpass']:g} Hz. Apply the model to data filtered alike.")
    if result["n_not_fitted"]:
        print(f"No probabilities for {result['n_not_fitted']:,} bad or rejected samples.")
    for n_models, score in result["held_out_scores"].items():
        print(f"Held-out log likelihood with --models {n_models}: {score:.3f}")
    for index, fraction in enumerate(result["fractions"]):
        print(f"Model {index}: {fraction:.1%} of the samples")
    print(f"Wrote {', '.join(_OUTPUT_NAMES)} to {result['written'][0].parent}.")
