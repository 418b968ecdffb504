"""The choice of the samples to fit: the user's `mask`, and the rejection of artifacts."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from ...backends.arrays import Array, get_namespace, to_host
from ...backends.settings import configure_backend
from ...chunking.row_selection import collect_tiles, drop_rows
from ...chunking.spans import NO_SPANS, mask_to_spans, restore_indices
from ...chunking.streams import Stream
from ...validation.arrays import raise_not_finite
from ...validation.parameters import check_parameter
from ...validation.signals import as_mask
from ...validation.warnings import capture_warnings, emit_warning
from ..rejection.detector import find_artifact_spans
from ..rejection.screening import may_have_artifacts
from .preprocessing import PreprocessedData

Reject: TypeAlias = Literal["auto"] | None


def check_reject(reject: object) -> None:
    is_valid = reject is None or (isinstance(reject, str) and reject == "auto")
    check_parameter("reject", reject, is_valid, '"auto" or None')


def apply_mask(X: Array, mask: Any) -> tuple[Array, np.ndarray]:
    """The rows of `X` where `mask` is True, and the spans of the others."""
    if mask is None:
        return X, NO_SPANS
    masked_spans = mask_to_spans(~as_mask(mask, X.shape[0]))
    if (X := drop_rows(X, masked_spans)).shape[0] < 2:
        raise ValueError("mask selects 1 sample, while a minimum of 2 is required.")
    if not isinstance(X, Stream):  # a stream would be read once more
        check_selected_rows(X, masked_spans)
    return X, masked_spans


def check_selected_rows(X: Array, masked_spans: np.ndarray) -> None:
    """Raise if the result of `apply_mask` is not finite, with the row's index before masking."""

    def find_invalid_row(tile: Array, first_row: int) -> tuple[np.ndarray, int] | None:
        xp = get_namespace(tile)
        if xp.all(is_finite := xp.isfinite(tile)):
            return None
        row = int(to_host(is_finite).all(axis=1).argmin())
        return to_host(tile[row : row + 1, :]), first_row + row

    for row, index in filter(None, collect_tiles(find_invalid_row, X) if len(masked_spans) else []):
        raise_not_finite(row, int(restore_indices(np.array(index), masked_spans)))


def reject_artifacts(X: Array, reject: Reject, loud: bool = True) -> tuple[Array, np.ndarray]:
    """The rows of `X` without artifacts, and the spans of the others."""
    with configure_backend(X, min(X.shape)):
        spans = find_artifact_spans(X, loud=loud) if reject else NO_SPANS
        return drop_rows(X, spans), spans


def preprocess_without_artifacts(
    preprocess: Callable[[Array], PreprocessedData],
    preprocess_remaining: Callable[[Array], PreprocessedData],
    X: Array,
) -> PreprocessedData:
    """`preprocess` a clean `X` at little extra cost, or else `preprocess_remaining` its rows."""
    if isinstance(X, Stream):  # screening would cost a pass, as the detector does
        if not len(spans := find_artifact_spans(X)):
            return preprocess(X)
    else:
        with capture_warnings() as warnings:
            data = preprocess(X)
        is_suspect = may_have_artifacts(X, data.whitened, data.transform.channels.scale)
        if not (is_suspect and len(spans := find_artifact_spans(X))):
            for warning in warnings:
                emit_warning(str(warning), type(warning))
            return data
        del data  # before its replacement is allocated
    return preprocess_remaining(drop_rows(X, spans))._replace(rejected_spans=spans)
