"""Simulated EEG with known artifacts, and BIDS datasets of it."""

import warnings
from typing import NamedTuple

import mne
import mne_bids
import numpy as np
from scipy import signal

RATE = 128
NAMES = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "O1", "O2"]  # too few for ICLabel, which is slow
BLINK_PATTERN = np.array([1, 0.95, 0.4, 0.38, 0.15, 0.14, 0.03, 0.03])


class Simulation(NamedTuple):
    raw: mne.io.RawArray  # the channels `NAMES`, then "VEOG" and "ECG"
    brain: np.ndarray  # each is (len(NAMES), n_samples), and the EEG is their sum
    blink: np.ndarray
    heart: np.ndarray


def simulate_heartbeat(times, period=0.8):
    phase = (times + period / 2 - 0.3) % period - period / 2
    waves = (1, 0, 0.012), (-0.25, 0.03, 0.012), (0.2, 0.22, 0.05)  # R, S and T
    return sum(gain * np.exp(-(((phase - delay) / width) ** 2)) for gain, delay, width in waves)


def simulate_eeg(seed=0, seconds=30):
    """The mixing matrix is the same for every `seed`, as in the runs of one subject."""
    rng, times = np.random.default_rng(seed), np.arange(seconds * RATE) / RATE
    mixing = np.random.default_rng(100).normal(size=(8, 7))
    sources = signal.lfilter([1], [1, -0.5], rng.laplace(size=(6, len(times))) ** 3) / 20
    onsets = np.cumsum(rng.uniform(1, 4, seconds))
    blinks = np.exp(-(((times - onsets[:, None]) / 0.07) ** 2)).sum(axis=0)
    beats = simulate_heartbeat(times)
    offsets = rng.normal(0, 1e-3, (8, 1))
    brain = 4e-6 * mixing[:, :6] @ sources + offsets
    blink, heart = 2e-4 * np.outer(BLINK_PATTERN, blinks), 4e-5 * np.outer(mixing[:, 6], beats)
    references = 1e-3 * (np.array([blinks, beats]) + rng.normal(0, 0.02, (2, len(times))))
    info = mne.create_info([*NAMES, "VEOG", "ECG"], RATE, 8 * ["eeg"] + ["eog", "ecg"])
    raw = mne.io.RawArray(np.r_[brain + blink + heart, references], info, verbose=False)
    return Simulation(raw, brain, blink, heart)


def measure_residual(actual, expected, artifact):
    """The variance of `actual - expected`, as a fraction of that of `artifact`."""
    return (actual - expected).var(axis=-1).sum() / artifact.var(axis=-1).sum()


def write_bids_run(root, raw, subject, run=1, **entities):
    path = mne_bids.BIDSPath(subject, task="rest", run=run, root=root, datatype="eeg", **entities)
    options = {"format": "BrainVision", "allow_preload": True, "verbose": "error"}
    with warnings.catch_warnings(action="ignore"):  # pybv's, about the unit of a misc channel
        return mne_bids.write_raw_bids(raw, path, **options)
