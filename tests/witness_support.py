"""Simulated couplings and spectral metrics for the witness-channel tests."""

import h5py
import numpy as np
import scipy.signal

from .support import get_data_file

STRAIN_RATE = 4096


def load_strain():
    with h5py.File(get_data_file("H-H1_LOSC_4_V2-1126259446-32.hdf5")) as file:
        return file["strain/Strain"][:]


def make_red_noise(white, pole=0.99):
    return scipy.signal.lfilter([1], [1, -pole], white, axis=0)


def make_coupled_signals(n_samples=4000, seed=0):
    """Four witnesses, a white signal, and the noise that two of the witnesses add to it."""
    rng = np.random.default_rng(seed)
    W = rng.normal(size=(n_samples, 4))
    return W, rng.normal(size=n_samples), W @ [3, -2, 0, 0]


def build_design_matrix(W, lags):
    """The rows at least `lags` from both ends, with columns in the order of `taps_`."""
    windows = np.lib.stride_tricks.sliding_window_view(W, 2 * lags + 1, axis=0)
    return windows[..., ::-1].reshape(len(windows), -1)


def compute_amplitude_ratio(x, reference, band=(50, 300), fs=STRAIN_RATE, nperseg=8192):
    """The median ratio in `band` of SciPy's amplitude spectra of `x` and `reference`."""
    frequencies, power = scipy.signal.welch(np.stack([x, reference]), fs, nperseg=nperseg)
    in_band = (frequencies >= band[0]) & (frequencies <= band[1])
    return np.median(np.sqrt(power[0, in_band] / power[1, in_band]))


def compute_max_band_gain(after, before):
    """The maximum amplitude ratio of `after` to `before` among sixteen equal bands."""
    _, power = scipy.signal.welch(np.stack([after, before]), nperseg=512)
    bands = power[:, 1:].reshape(2, 16, -1).sum(axis=2)
    return np.sqrt(bands[0] / bands[1]).max()
