"""The application of a model to a whole recording, which may have offsets and gaps."""

from collections.abc import Callable

import numpy as np

from ..backends.settings import configure_backend
from ..chunking.spans import NO_SPANS, invert_spans
from ..estimators.rejection.detector import find_artifact_spans
from ..io import Recording
from ..validation.complex import split_parts
from .training_data import get_bad_spans

RowTransform = Callable[[np.ndarray], np.ndarray]


def find_finite_rows(recording: Recording) -> np.ndarray:
    """Mask the rows without NaN or infinity. `io.read` admits those only in bad segments."""
    is_finite = np.ones(len(recording.data), dtype=bool)
    for start, stop in get_bad_spans(recording):
        is_finite[start:stop] = np.isfinite(recording.data[start:stop]).all(axis=1)
    return is_finite


def compute_sources(transform: RowTransform, recording: Recording) -> np.ndarray:
    """Return `transform(recording.data)`, which is NaN in the rows that are not finite."""
    if (is_finite := find_finite_rows(recording)).all():
        return transform(recording.data)
    finite_sources = transform(recording.data[is_finite])
    sources = np.full((len(is_finite), finite_sources.shape[1]), np.nan, finite_sources.dtype)
    sources[is_finite] = finite_sources
    return sources


def clean_recording(remove: RowTransform, recording: Recording) -> np.ndarray:
    """Return `remove(recording.data)` with the original means. Non-finite rows are unchanged."""
    is_finite = find_finite_rows(recording)
    data = np.asarray(recording.data if is_finite.all() else recording.data[is_finite])
    cleaned, spans = remove(data), NO_SPANS
    if not recording.image_shape:  # in which separate shifts would show as stripes
        with configure_backend(data, min(data.shape)):
            spans = find_artifact_spans(split_parts(data) if np.iscomplexobj(data) else data)
    _restore_channel_means(cleaned, data, spans)
    if is_finite.all():
        return cleaned
    result = np.array(recording.data, cleaned.dtype)
    result[is_finite] = cleaned
    return result


def _restore_channel_means(cleaned: np.ndarray, data: np.ndarray, spans: np.ndarray) -> None:
    """Shift the channels of `cleaned` in place, to the means of `data`.

    A model's `mean_` is that of the recording it was fitted to, whose offsets may differ. Each of
    the artifact `spans` keeps its own mean: padding stays as it is, and biases no other row.
    """
    dtype = np.promote_types(cleaned.dtype, float)
    parts = [slice(*span) for span in invert_spans(spans, len(data))]
    if parts:
        total = sum(
            data[part].sum(0, dtype=dtype) - cleaned[part].sum(0, dtype=dtype) for part in parts
        )
        shift = total / sum(part.stop - part.start for part in parts)
        for part in parts:
            cleaned[part] += shift
    for start, stop in spans:
        # Relative to the first row, a constant span is restored without rounding error.
        cleaned[start:stop] -= cleaned[start].copy()
        offsets = np.subtract(data[start:stop], data[start], dtype=dtype)
        cleaned[start:stop] += data[start] + (offsets - cleaned[start:stop]).mean(axis=0)
