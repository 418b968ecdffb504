"""Ranking witness channels, and measuring how subtracting them changes a signal's SNR.

The analysis is that of the KAGRA collaboration's "Application of the independent component
analysis to the iKAGRA data". `ica_engine.WitnessFilter` does the subtraction.
"""

from ._injection import Sweep, inject, separate_by_snr, sweep
from ._matched_filter import Peak, peak_frequency, snr_scan
from ._spectra import Ranking, Spectrum, amplitude_spectrum, rank_channels

__all__ = [
    "Peak",
    "Ranking",
    "Spectrum",
    "Sweep",
    "amplitude_spectrum",
    "inject",
    "peak_frequency",
    "rank_channels",
    "separate_by_snr",
    "snr_scan",
    "sweep",
]
