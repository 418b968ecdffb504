"""Automatic artifact removal for MNE's objects."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import clone

from .. import estimators
from .._artifact_names import MIN_PROBABILITY, parse_artifact_names
from ..estimators.base.transformer import BaseLinearModel
from ..validation.parameters import check_parameter, is_real
from ..validation.warnings import emit_warning
from ._conversion import check_real_estimator, import_mne


def clean(
    raw: Any,
    estimator: Any = None,
    *,
    remove: str | Iterable[str] | None = None,
    min_probability: float = MIN_PROBABILITY,
    highpass: float | None = None,
    return_ica: bool = False,
) -> Any:
    """Return a copy of EEG or MEG data without its artifact components.

    A high-passed copy is fitted, without bad channels, bad segments and glitches. The components
    are labeled, and the artifacts are subtracted from the unfiltered data. `raw` is not modified.

    Parameters
    ----------
    raw : mne.io.Raw or mne.Epochs, or a list of them
        A list holds the runs of one subject, which are fitted together.
    estimator : estimator, optional
        By default, `ICA()`. A clone is fitted.
    remove : str or sequence of str, optional
        Among "blink", "eye", "heart", "muscle", "line" and "channel". By default the first three,
        except for a heart component of EEG in which the beats explain under 75% of the variance.
    min_probability : float
        From 0.5 to 1. A component whose label is less probable is kept.
    highpass : float, optional
        The cutoff of the training data in Hz; 0 for none. By default 1, unless already filtered.
    return_ica : bool

    Returns
    -------
    cleaned : as `raw`
    ica : mne.preprocessing.ICA
        Only with `return_ica`. Its `exclude` and `labels_` are set. Its `estimator_` is the fitted
        clone, with each component's label in `labels_`, and with `provenance_`.

    Examples
    --------
    >>> import mne, numpy as np
    >>> from ica_engine.mne import clean
    >>> rng = np.random.default_rng(0)
    >>> sources = np.r_[[30.0 * (np.arange(5000) % 400 < 10)], rng.laplace(size=(3, 5000))]
    >>> volts = 1e-5 * np.r_[rng.normal(size=(4, 4)) @ sources, sources[:1]]
    >>> info = mne.create_info(5, 100, 4 * ["eeg"] + ["eog"])
    >>> raw = mne.io.RawArray(volts, info, verbose=False)
    >>> cleaned, ica = clean(raw, remove="blink", return_ica=True)
    >>> [ica.estimator_.labels_[index]["name"] for index in ica.exclude]
    ['blink']
    """
    mne = import_mne("clean", "eeg")
    from ..io._instances import wrap_instance
    from ._decomposition import (
        build_run_model,
        clean_run,
        decompose_runs,
        finalize_model,
        select_removed,
    )
    from ._provenance import build_provenance
    from .labels import describe_unassessed

    names, is_list = (
        None if remove is None else parse_artifact_names(remove),
        isinstance(raw, list | tuple),
    )
    model = clone(estimators.ICA() if estimator is None else estimator)
    check_cleaning_parameters(model, min_probability)
    originals = list(raw) if is_list else [raw]
    if not originals or not all(isinstance(i, mne.io.BaseRaw | mne.BaseEpochs) for i in originals):
        raise TypeError(f"raw must be MNE's Raw or Epochs, or a list of them, not {raw!r:.60}.")
    with mne.use_log_level("warning"):
        copies = [original.copy().load_data() for original in originals]
        recordings = [wrap_instance(copy, _get_name(copy)) for copy in copies]
        decomposition = decompose_runs(recordings, model, highpass)
        removed = select_removed(decomposition, names, min_probability)
        for copy, run in zip(copies, decomposition.runs, strict=True):
            values = clean_run(build_run_model(decomposition, run), run, removed).T
            if isinstance(copy, mne.BaseEpochs):
                values = np.stack(np.hsplit(values, len(copy)))
            picks = run.recording._columns
            copy.apply_function(lambda _, v=values: v, picks=picks, channel_wise=False)
    if message := describe_unassessed(decomposition.coverage, names):
        emit_warning(message, UserWarning)
    cleaned = copies if is_list else copies[0]
    if not return_ica:
        return cleaned
    provenance = build_provenance(decomposition, removed, names, min_probability)
    return cleaned, finalize_model(decomposition, removed, provenance)


def check_cleaning_parameters(estimator: Any, min_probability: float) -> None:
    is_valid = is_real(min_probability) and MIN_PROBABILITY <= min_probability <= 1
    check_parameter("min_probability", min_probability, is_valid, f"from {MIN_PROBABILITY} to 1")
    check_real_estimator(estimator)
    if not (
        isinstance(estimator, BaseLinearModel)
        and {"reject", "standardize"} <= {*estimator.get_params()}
    ):
        name = type(estimator).__name__
        raise TypeError(f"Cleaning needs an estimator with an unmixing matrix, unlike {name}.")


def _get_name(inst: Any) -> str:
    paths = getattr(inst, "filenames", None) or [getattr(inst, "filename", None)]
    return Path(paths[0] or type(inst).__name__).name
