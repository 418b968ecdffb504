"""Separation quality. A result is a fitted model, an unmixing matrix, or a list of either."""

import numpy as np

from ica_engine import metrics
from ica_engine.backends.arrays import to_host

from .registry import Quality


def _get_unmixing(result):
    if isinstance(result, list):
        return np.array([*map(_get_unmixing, result)])
    return to_host(getattr(result, "components_", result)).astype(float)


def make_amari_quality(mixing):
    return Quality(
        "Amari", lambda result: metrics.amari_index(_get_unmixing(result), mixing).mean()
    )


def make_information_quality(X, get_unmixing=_get_unmixing):
    """Score by mutual information reduction, for recordings whose sources are unknown."""

    def compute_reduction(result):
        return metrics.mutual_information_reduction(X, get_unmixing(result)).mean()

    return Quality("bits", compute_reduction, lower_is_better=False)


def select_quality(X, mixing):
    return make_information_quality(X) if mixing is None else make_amari_quality(mixing)
