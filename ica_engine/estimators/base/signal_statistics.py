"""Statistics that distinguish a source from rounding noise, on a contiguous block of samples.

Each function takes `signals` of shape (n_signals, n_samples), and gives one value for each.
"""

import numpy as np
import scipy.fft

from ...backends.arrays import Array, to_host
from ...dsp.welch import transform_frames

_MAX_PROBE_SAMPLES = 2**15
_MIN_PROBE_SAMPLES = 2**12
_MAX_PROBE_VALUES = 2**21
_MAX_FRAME_LENGTH = 256
_MIN_FRAME_LENGTH = 16
_MIN_FRAMES = 64
_N_LOWEST_BINS = 8
_LOWPASS_MARGIN = 100  # the spectra of unfiltered sources often fall by 10 to 30 dB
_ENVELOPE_LENGTH = 64  # samples


def read_probe(X: Array) -> np.ndarray:
    """The central rows of `X` on the host, in float64. For a stream, this is one short read."""
    n_samples, n_channels = X.shape
    n_rows = min(max(_MAX_PROBE_VALUES // n_channels, _MIN_PROBE_SAMPLES), _MAX_PROBE_SAMPLES)
    start = max(0, (n_samples - n_rows) // 2)
    probe = np.asarray(to_host(X[start : min(start + n_rows, n_samples), :]), dtype=float)
    is_new = np.append(True, (probe[1:] != probe[:-1]).any(axis=1))
    return probe if is_new.all() else probe[is_new]  # padding has no rounding noise


def standardize_rows(signals: np.ndarray) -> np.ndarray:
    centered = signals - signals.mean(axis=-1, keepdims=True)
    std = np.sqrt(np.mean(centered * centered, axis=-1, keepdims=True))
    return np.asarray(centered / np.where(std > 0, std, 1))


def compute_spectra(signals: np.ndarray) -> tuple[np.ndarray, int]:
    """Welch spectra with a mean of one, and the number of frames, which overlap by 3/4.

    The window is narrow enough that the frames are nearly uncorrelated.
    """
    n_samples = signals.shape[1]
    length = int(np.clip(n_samples // _MIN_FRAMES * 4, _MIN_FRAME_LENGTH, _MAX_FRAME_LENGTH))
    length = min(length, n_samples)
    starts = np.arange(0, n_samples - length + 1, max(1, length // 4))
    frames = transform_frames(signals.astype(np.float32), starts, length)
    power = np.mean(abs(frames) ** 2, axis=1, dtype=float) + 1e-30
    return power / power.mean(axis=1, keepdims=True), len(starts)


def compute_passband_ripple(spectra: np.ndarray) -> np.ndarray:
    """The power-weighted relative variance of each spectrum.

    It is 0 for white noise after any ideal filter, 0.14 for an AR(1) process with a pole of 0.3,
    and 0.5 for a resonance.
    """
    first, second, third = (np.sum(spectra**order, axis=1) for order in (1, 2, 3))
    return np.asarray(first * third / second**2 - 1)


def compute_stopband_gain(signals: np.ndarray, spectra: np.ndarray) -> np.ndarray:
    """The relative power at the lowest frequencies, or 100 times that at the highest if less."""
    window = np.hanning(signals.shape[1] + 2)[1:-1]
    transform = scipy.fft.rfft(signals * (window / np.linalg.norm(window)))
    lowest = np.mean(abs(transform[:, 1 : 1 + _N_LOWEST_BINS]) ** 2, axis=1)
    highest = spectra[:, -1 - spectra.shape[1] // 16 :].mean(axis=1)
    return np.asarray(np.minimum(lowest, _LOWPASS_MARGIN * highest))


def remove_envelope(signals: np.ndarray) -> np.ndarray:
    """Standardize each short block, so that a slowly changing variance adds no kurtosis."""
    n_blocks = max(1, signals.shape[1] // _ENVELOPE_LENGTH)
    length = signals.shape[1] // n_blocks
    blocks = signals[:, : n_blocks * length].reshape(len(signals), n_blocks, length)
    return standardize_rows(blocks).reshape(len(signals), -1)


def compute_kurtosis(signals: np.ndarray) -> np.ndarray:
    """The excess kurtosis of standardized signals."""
    squares = signals * signals
    return np.asarray(np.vecdot(squares, squares) / signals.shape[1] - 3)
