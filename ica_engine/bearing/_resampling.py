"""Computed order tracking: resampling at equal increments of the shaft angle.

A time warp holds, for each sample, the time in samples at which a shaft at the mean speed would
reach the same angle.
"""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage
from scipy.signal import resample_poly

from ..dsp.median import compute_median
from ._lines import MAINS_HZ, MAINS_RTOL, remove_lines, take_bins
from ._scan import BandScan, whiten_spectrum

_MAX_MAINS_HZ = 1500  # above, the tolerance of the supply frequency covers too many bins
_MIN_MAINS_SNR = 10  # noise exceeds it in one of 20,000 bins


def normalize_warp(angle: np.ndarray) -> np.ndarray:
    """Convert a shaft angle in any unit to a time warp."""
    return np.asarray((angle - angle[0]) * ((len(angle) - 1) / (angle[-1] - angle[0])))


def resample_by_angle(signals: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Resample `(n_signals, n_samples)` so that the shaft speed is constant."""
    indices = np.arange(len(warp))
    positions = 2 * np.interp(indices, warp, indices)[None]
    # Without upsampling, the spline's gain near Nyquist would vary with the fractional delay.
    upsampled = resample_poly(signals, 2, 1, axis=1)
    return np.stack([ndimage.map_coordinates(row, positions, mode="mirror") for row in upsampled])


def compute_mains_gain(spectra: np.ndarray, resolution: float) -> np.ndarray:
    """Gains that limit the supply's harmonics in `(n_rows, n_bins)` whitened `spectra` to noise."""
    hz = np.arange(min(spectra.shape[1], int(_MAX_MAINS_HZ / resolution))) * resolution
    supply = MAINS_HZ[:, None] / 2
    distances = abs(hz - supply * np.rint(hz / supply)).min(axis=0)
    bins = np.flatnonzero(distances < MAINS_RTOL * hz + 2 * resolution)
    amplitude, gain = abs(spectra), np.ones(spectra.shape, np.float32)
    level = 1.5 * compute_median(amplitude)[:, None]
    gain[:, bins] = level / np.maximum(amplitude[:, bins], level)
    return gain


def rescan_by_angle(
    scan: BandScan,
    signals: np.ndarray,
    fs: float,
    warp: np.ndarray | None,
    scan_signals: Callable[[np.ndarray], BandScan],
) -> BandScan:
    """Repeat the `scan` of `signals` after resampling them by `warp`, unless that is None."""
    if warp is None:
        return scan
    # Resampling smears the mains. Its tones are removed first, and the heights of its envelope
    # lines come from the original scan.
    n_fft = fft.next_fast_len(len(warp), real=True)
    spectra = fft.rfft(signals, n_fft)
    spectra *= compute_mains_gain(np.stack([whiten_spectrum(row) for row in spectra]), fs / n_fft)
    tracked = scan_signals(resample_by_angle(fft.irfft(spectra, n_fft)[:, : len(warp)], warp))
    n_bins = scan.snr.shape[2]
    bins = np.outer(MAINS_HZ / 2, np.arange(1, 13)).ravel() / scan.step
    bins = bins[bins < n_bins - 2]
    original = scan.snr.reshape(-1, n_bins)
    heights = np.maximum.reduce([take_bins(original, bins + shift) for shift in (-1, 0, 1)])
    periods = 1 / np.gradient(warp)
    half_widths = bins * np.ptp(periods) / 2
    # Where the speed dwells, a smeared line keeps much of its height.
    heights = heights * (heights > _MIN_MAINS_SNR) / 2
    centers = bins * (periods.max() + periods.min()) / 2
    snr = remove_lines(tracked.snr.reshape(-1, n_bins), centers, heights, half_widths)
    return tracked._replace(snr=snr.reshape(scan.snr.shape))
