"""Fault diagnosis of rolling-element bearings from vibration or acoustic signals."""

from ._diagnosis import Diagnosis, diagnose
from ._envelope import EnvelopeSpectrum, envelope_spectrum
from ._evidence import Evidence
from ._geometry import FaultFrequencies, fault_frequencies

__all__ = [
    "Diagnosis",
    "EnvelopeSpectrum",
    "Evidence",
    "FaultFrequencies",
    "diagnose",
    "envelope_spectrum",
    "fault_frequencies",
]
