"""Adapter from this library's estimators to MNE-Python."""

from ._adapter import fit_ica
from ._clean import clean
from ._conversion import to_mne

__all__ = ["clean", "fit_ica", "to_mne"]
