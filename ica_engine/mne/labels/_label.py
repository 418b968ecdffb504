"""The label of a component, and its storage in a model."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._artifact_names import MIN_PROBABILITY


class Label(NamedTuple):
    """What a component is, and according to which method."""

    name: str
    """blink, eye (movement), heart, muscle, line (noise), channel (noise), brain or other."""
    probability: float | None
    """ICLabel's probability, or another method's score in [0, 1]. None if unclassified."""
    origin: str
    """The method, such as "ICLabel" or "correlation with EOG1". Empty if unclassified."""

    def format_text(self) -> str:
        """Return text such as "blink, 98% (ICLabel)", which is empty if unclassified."""
        if self.probability is None:
            return ""
        return f"{self.name}, {self.probability:.0%} ({self.origin})"


class Reference(NamedTuple):
    """An EOG or ECG channel, with the same rows as the data that is labeled."""

    name: str
    channel_type: str  # "eog" or "ecg"
    values: np.ndarray  # (n_samples,)


UNCLASSIFIED = Label("other", None, "")


def select_components(
    labels: Sequence[Label], names: Sequence[str], min_probability: float = MIN_PROBABILITY
) -> list[int]:
    """Return the indices of the `labels` that have one of `names` and at least that probability."""
    return [
        index
        for index, label in enumerate(labels)
        if label.name in names and (label.probability or 0) >= min_probability
    ]


def store_labels(model: Any, labels: Sequence[Label] | None) -> None:
    """Set `model.labels_` to plain data, which `model.save` writes. None stores nothing."""
    if labels is not None:
        model.labels_ = [label._asdict() for label in labels]


def get_stored_labels(model: Any) -> list[Label] | None:
    """Return the labels that `store_labels` set, or None."""
    stored = getattr(model, "labels_", None)
    return None if stored is None else [Label(**fields) for fields in stored]
