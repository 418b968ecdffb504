"""Labels of EEG and MEG components. MNE is imported on first use."""

from ..._artifact_names import ARTIFACT_NAMES
from ._coverage import Coverage, describe_unassessed, get_coverage
from ._label import Label, Reference, get_stored_labels, select_components, store_labels
from ._labeling import label_components, select_meeg_info
from ._recordings import collect_references, label_recording

__all__ = [
    "ARTIFACT_NAMES",
    "Coverage",
    "Label",
    "Reference",
    "collect_references",
    "describe_unassessed",
    "get_coverage",
    "get_stored_labels",
    "label_components",
    "label_recording",
    "select_components",
    "select_meeg_info",
    "store_labels",
]
