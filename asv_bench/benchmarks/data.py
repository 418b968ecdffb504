"""Benchmark inputs.

Unless its docstring says otherwise, a generator returns `X`, `(n_samples, n_channels)`, and the
mixing matrix, `(n_channels, n_sources)`.
"""

import os
from pathlib import Path

import numpy as np
from scipy.io import wavfile
from scipy.signal import lfilter

RECORDINGS = {"EEG 32": "eeglab_data.set", "EEG 64": "S001R03.edf"}
AUDIO_FILES = ["speech_198", "speech_3436", "music_brahms", "music_vibe_ace"]


def get_data_file(name):
    """Return a recording's path. asv skips a benchmark that raises NotImplementedError."""
    if "ICA_ENGINE_DATA" not in os.environ:
        raise NotImplementedError("ICA_ENGINE_DATA is not set")
    return Path(os.environ["ICA_ENGINE_DATA"], name)


def make_mixture(n_channels, n_samples, seed=0):
    """Mix Laplace and uniform sources, in the ratio 3:1, with a random matrix."""
    rng = np.random.default_rng(seed)
    sources = rng.laplace(scale=0.5**0.5, size=(n_samples, n_channels))
    sources[:, 2::4] = rng.uniform(-(3**0.5), 3**0.5, size=sources[:, 2::4].shape)
    mixing = rng.normal(size=(n_channels, n_channels))
    return sources @ mixing.T, mixing


def mix_sources(sources, seed=0):
    """Scale `sources`, `(n_samples, n_sources)`, to unit variance and mix them randomly."""
    mixing = np.random.default_rng(seed).normal(size=(sources.shape[1],) * 2)
    return (sources / sources.std(axis=0)) @ mixing.T, mixing


def make_laplace_mixture(n_channels, n_samples, seed=0):
    return mix_sources(np.random.default_rng([seed, 1]).laplace(size=(n_samples, n_channels)), seed)


def make_low_rank_mixture(n_channels, n_samples, seed=0):
    """Mix four sources into `n_channels`, and add weak sensor noise."""
    rng = np.random.default_rng([seed, 1])
    X, mixing = make_mixture(4, n_samples, seed)
    loadings = rng.normal(size=(n_channels, 4))
    noise = rng.uniform(-0.1, 0.1, size=(n_samples, n_channels))
    return X @ np.linalg.inv(mixing).T @ loadings.T + noise, loadings


def make_resonant_mixture(n_channels, n_samples, seed=0):
    """Mix AR(2) sources with distinct resonance frequencies."""
    noise = np.random.default_rng([seed, 1]).laplace(size=(n_channels, n_samples))
    sources = [
        lfilter([1], [1, -1.9 * np.cos(frequency), 0.95**2], source)
        for frequency, source in zip(np.linspace(0.2, 2.9, n_channels), noise, strict=True)
    ]
    return mix_sources(np.transpose(sources), seed)


def make_drifting_mixture(n_channels, n_samples, seed=0):
    """Mix sources that share a strong low-frequency sinusoid."""
    X, mixing = make_mixture(n_channels, n_samples, seed)
    return X + 5 * np.sin(np.arange(n_samples) / 50)[:, None] * mixing.sum(axis=1), mixing


def make_tone_mixture(n_channels, n_samples, seed=0):
    """Return `X` and its `n_channels + 1` sources: sequences of random 1000-sample tones."""
    rng = np.random.default_rng(seed)
    frequencies = rng.uniform(0.1, 3, size=(n_samples // 1000, 1, n_channels + 1))
    tones = np.sin(np.arange(1000)[:, None] * frequencies) * np.hanning(1000)[:, None]
    sources = tones.reshape(-1, n_channels + 1)
    return sources @ rng.normal(size=(n_channels + 1, n_channels)), sources


def make_two_classes(n_channels, n_samples, seed=0):
    """Return `X` and boolean labels `y`. The first channel is doubled where `y` is true."""
    X, y = make_mixture(n_channels, n_samples, seed)[0], np.arange(n_samples) % 3 == 0
    X[y, 0] *= 2
    return X, y


def make_witness_data(n_witnesses, n_samples, seed=0):
    """Return white witnesses, `(n_samples, n_witnesses)`, and a target's intrinsic AR(1) noise."""
    rng = np.random.default_rng(seed)
    intrinsic = lfilter([1], [1, -0.9], rng.normal(size=n_samples))
    return rng.normal(size=(n_samples, n_witnesses)), intrinsic


def load_recording(name):
    """Return an EEG recording in microvolts, `(n_samples, n_channels)`."""
    import mne

    raw = mne.io.read_raw(get_data_file(RECORDINGS[name]), verbose="error")
    return np.ascontiguousarray(raw.get_data().T * 1e6)


def load_genes():
    """Return gene expression levels, `(63 samples, 2308 genes)`."""
    return np.loadtxt(get_data_file("Khan_xtrain.csv"), delimiter=",", skiprows=1)


def load_audio():
    """Return two speech and two music signals of unit variance, `(n_samples, 4)`."""
    S = np.column_stack([wavfile.read(get_data_file(f"{name}.wav"))[1] for name in AUDIO_FILES])
    return S / S.std(axis=0)
