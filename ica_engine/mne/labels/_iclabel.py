"""ICLabel (Pion-Tonachini, Kreutz-Delgado and Makeig, 2019), with mne-icalabel's network.

The features equal those of `mne_icalabel.iclabel.get_iclabel_features`, which interpolates each
pixel of each map in a Python loop, and takes longer than the fit.
"""

from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import scipy  # imports its subpackages lazily
from numpy.lib.stride_tricks import sliding_window_view

CLASS_NAMES = ("brain", "muscle", "eye", "heart", "line", "channel", "other")
_NETWORK_PATH = "iclabel/network/assets/ICLabelNet.onnx"  # in the mne_icalabel package
_GRID_SIZE = 32
_N_BINS = 100  # of the spectrum, 1 Hz apart, and of the autocorrelation, 10 ms apart
_FEATURE_SCALE = 0.99
_MIN_NOTCH_DEPTH = 5
_DEFAULT_MICROVOLTS = 20.0


def is_iclabel_installed() -> bool:
    return bool(find_spec("mne_icalabel") and find_spec("onnxruntime"))


def compute_probabilities(
    sources: np.ndarray, patterns: np.ndarray, positions: np.ndarray, fs: float
) -> np.ndarray:
    """Return (n_components, 7) probabilities of `CLASS_NAMES`.

    `sources` (n_components, n_samples) have unit variance and lie between 1 and 100 Hz. `patterns`
    (n_channels, n_components) have any reference. `positions` are (n_channels, 3) head coordinates.
    """
    return run_network(*compute_features(sources, patterns, positions, fs))


def run_network(maps: np.ndarray, spectra: np.ndarray, autocorrelations: np.ndarray) -> np.ndarray:
    """Equal to `mne_icalabel.iclabel.run_iclabel`, whose import loads Matplotlib's pyplot.

    The network averages its outputs for both signs of each map and of its mirror image.
    """
    maps = np.concatenate([maps, -maps, maps[:, ::-1], -maps[:, ::-1]], axis=3)
    inputs = {"topo": maps, "psds": np.tile(spectra, 4), "autocorr": np.tile(autocorrelations, 4)}
    batch = {name: feature.transpose(3, 2, 0, 1).copy() for name, feature in inputs.items()}
    return np.asarray(_load_network().run(None, batch)[0])


@cache
def _load_network() -> Any:
    import onnxruntime

    package = Path(getattr(find_spec("mne_icalabel"), "origin", "")).parent
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena = False  # it would keep the activations between calls
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(package / _NETWORK_PATH, options)


def compute_features(
    sources: np.ndarray, patterns: np.ndarray, positions: np.ndarray, fs: float
) -> list[np.ndarray]:
    """Return the maps, spectra and autocorrelations, in the layout of `run_iclabel`."""
    patterns = patterns - patterns.mean(axis=0)  # the network was trained on an average reference
    # The spectrum is in dB before it is normalized, so it depends on the unit. As in mne-icalabel,
    # each source gets the channels' RMS in microvolts. Implausible volts mean an unknown unit.
    microvolts = 1e6 * np.sqrt(np.square(patterns).sum() / len(patterns))
    scale = microvolts if 0.5 < microvolts < 2000 else _DEFAULT_MICROVOLTS
    spectra = np.array([_compute_spectrum(scale * source, fs) for source in sources])
    autocorrelations = np.array([_compute_autocorrelation(source, fs) for source in sources])
    rate = int(fs) + (_N_BINS * (int(fs) + 1) > (_N_BINS + 1) * int(fs))
    autocorrelations = scipy.signal.resample_poly(autocorrelations, _N_BINS, rate, axis=1)[:, 1:]
    features = (_interpolate_maps(patterns, positions), spectra.T[None], autocorrelations.T[None])
    return [(_FEATURE_SCALE * feature[:, :, None]).astype(np.float32) for feature in features]


def _interpolate_maps(patterns: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Biharmonic splines (Sandwell, 1987) on EEGLAB's head disk: (32, 32, n_components)."""
    right, front, up = positions.T
    radii = np.arctan2(np.hypot(right, front), up) / np.pi  # 0.5 at the equator
    radii *= 0.5 / np.clip(1.02 * radii.max(), 0.5, 1)
    sensors = radii * np.exp(1j * np.arctan2(right, front))
    axis = np.linspace(-0.5, 0.5, _GRID_SIZE)
    grid = axis[:, None] + 1j * axis

    def evaluate_green(points: np.ndarray) -> np.ndarray:
        squares = abs(points[..., None] - sensors) ** 2
        return np.asarray(scipy.special.xlogy(squares, squares) / 2 - squares)

    maps = evaluate_green(grid) @ np.linalg.lstsq(evaluate_green(sensors), patterns)[0]
    maps[abs(grid) > 0.5] = 0
    return np.asarray(maps / np.maximum(abs(maps).max(axis=(0, 1)), 1e-300))


def _split_windows(source: np.ndarray, length: int) -> np.ndarray:
    """Half-overlapping windows of `length` samples, over the largest multiple of `length`."""
    starts = np.ceil(np.arange(2 * (len(source) // length) - 1) * length / 2).astype(int)
    return np.asarray(sliding_window_view(source, length)[starts])


def _compute_spectrum(source: np.ndarray, fs: float) -> np.ndarray:
    """The median periodogram of 1 s windows at 1 to 100 Hz, in normalized dB."""
    window = np.hamming(int(fs)).astype(source.dtype)
    spectra = scipy.fft.rfft(_split_windows(source, len(window)) * window)[:, 1 : _N_BINS + 1]
    power = np.median(abs(spectra).astype(float) ** 2, axis=0) * 2 / (fs * window @ window)
    if len(power) == len(window) // 2:  # the Nyquist bin has no negative counterpart
        power[-1] /= 2
    levels = np.pad(20 * np.log10(np.maximum(power, 1e-30)), (0, _N_BINS - len(power)), "edge")
    for index in (49, 59):  # fills in a notch filter at 50 or 60 Hz
        neighbors = levels[[index - 1, index + 1]]
        if neighbors.min() - levels[index] > _MIN_NOTCH_DEPTH:
            levels[index] = neighbors.mean()
    return np.asarray(levels / abs(levels).max())


def _compute_autocorrelation(source: np.ndarray, fs: float) -> np.ndarray:
    """The unbiased autocorrelation of 3 s windows, at lags of 0 to 1 s."""
    length, lags = int(3 * fs), np.arange(int(fs) + 1)
    n_fft = scipy.fft.next_fast_len(length + len(lags), real=True)
    power = (abs(scipy.fft.rfft(_split_windows(source, length), n_fft)) ** 2).mean(axis=0)
    products = scipy.fft.irfft(power, n_fft)[lags]
    return np.asarray(products / (max(products[0], 1e-30) * (1 - lags / length)))
