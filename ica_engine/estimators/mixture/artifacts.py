"""Artifact rejection for data with several regimes, of which a loud one looks like an artifact."""

import numpy as np

from ...backends.arrays import Array
from ...backends.settings import configure_backend
from ...chunking.row_selection import drop_rows
from ...chunking.spans import NO_SPANS, count_rows, invert_spans, merge_spans, restore_spans
from ..base.sample_selection import Reject
from ..rejection.detector import find_artifact_spans
from .solver import get_min_model_size

_MIN_REGIME_FRACTION = 0.01


def reject_artifacts_outside_regimes(X: Array, reject: Reject) -> tuple[Array, np.ndarray]:
    """`reject_artifacts`, for flat runs and for outliers that are too few to be a regime."""
    with configure_backend(X, min(X.shape)):
        spans = find_artifact_spans(X) if reject else NO_SPANS
        if len(spans):
            spans = _exclude_regimes(X, spans)
        return drop_rows(X, spans), spans


def _exclude_regimes(X: Array, spans: np.ndarray) -> np.ndarray:
    """Outliers that could be a regime are searched again, for the glitches among them."""
    (n_samples, n_channels), flat_spans = X.shape, find_artifact_spans(X, outliers=False)
    others = merge_spans(np.concatenate([invert_spans(spans, n_samples), flat_spans]))
    outliers = invert_spans(others, n_samples)
    min_regime_size = max(get_min_model_size(n_channels), _MIN_REGIME_FRACTION * n_samples)
    while count_rows(outliers) >= min_regime_size:
        others = invert_spans(outliers, n_samples)
        outliers = restore_spans(find_artifact_spans(drop_rows(X, others), flat=False), others)
    return merge_spans(np.concatenate([flat_spans, outliers]))
