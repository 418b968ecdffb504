"""The estimator for a sound file or a complex one, if `separate` has no --method."""

from argparse import Namespace
from contextlib import suppress
from typing import Any

import numpy as np

from ..estimators.batch.fit_many import fit_recordings
from ..estimators.batch.scheduler import FitOutcome
from ._methods import build_estimator

_FINDING = "The sources arrive with delays or echoes"


def _select_sound_estimator(
    default: Any, options: Namespace, X: np.ndarray, notes: list[str]
) -> Any:
    """`ConvolutiveICA`, with a line in `notes`, if `X` is a convolutive mixture, else `default`."""
    from ..estimators.convolutive.estimator import MAX_COMPONENTS
    from ..estimators.diagnostics.mixture_type import detect_model_violation, has_delays

    # The fit of `default` reports invalid samples. If the options suit only it, it warns instead.
    with suppress(ValueError):
        estimator = build_estimator(
            Namespace(**vars(options) | {"method": "convolutive"}), default.progress
        )
        estimator._check_parameters()
        n_components = estimator.n_components
        # Delays that are equal in both directions can cancel in the first test.
        if has_delays(X) or detect_model_violation(X, n_components) == "convolutive":
            if (n_components or X.shape[1]) <= MAX_COMPONENTS:
                notes.append(f"{_FINDING}, so ConvolutiveICA is used. Pass --method to change it.")
                return estimator
            notes.append(
                f"{_FINDING}, which ICA cannot separate. Pass their number, at most "
                f"{MAX_COMPONENTS}, as --components to use ConvolutiveICA."
            )
    return default


def select_estimator(
    default: Any, options: Namespace, X: np.ndarray, is_sound: bool, notes: list[str]
) -> Any:
    """The estimator that suits `X`, unless --method names one."""
    if options.method is None and np.iscomplexobj(X):
        return build_estimator(Namespace(**vars(options) | {"method": "complex"}), default.progress)
    if options.method is None and is_sound:
        return _select_sound_estimator(default, options, X, notes)
    return default


def fit_each_estimator(
    default: Any, estimators: list[Any], datasets: list[np.ndarray]
) -> list[FitOutcome]:
    """Fit each estimator to its dataset. Those that are `default` are fitted together."""
    pairs = list(zip(estimators, datasets, strict=True))
    shared = iter(fit_recordings(default, [X for estimator, X in pairs if estimator is default]))
    return [
        next(shared) if estimator is default else fit_recordings(estimator, [X])[0]
        for estimator, X in pairs
    ]
