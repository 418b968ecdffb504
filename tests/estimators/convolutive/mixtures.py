"""Convolutive mixtures with known source images."""

import numpy as np
from scipy.io import wavfile
from scipy.signal import fftconvolve

from ica_engine.backends.arrays import to_host

from ...support import get_data_file


def make_bursts(n_sources=2, n_samples=16_000, seed=0):
    """White noise whose amplitude changes every 400 samples, (n_samples, n_sources)."""
    rng = np.random.default_rng(seed)
    envelopes = rng.exponential(size=(-(-n_samples // 400), n_sources)).repeat(400, axis=0)
    return rng.normal(size=(n_samples, n_sources)) * envelopes[:n_samples]


def load_sounds(*names):
    S = np.column_stack([wavfile.read(get_data_file(f"{name}.wav"))[1] for name in names])
    return S / S.std(axis=0)


def convolve_sources(S, n_taps=12, n_channels=None, seed=0):
    """Return X, and the images of its sources, (n_samples, n_channels, n_sources).

    A response is a delayed unit impulse, plus a tail of half its energy that decays by 60 dB.
    """
    rng, (n_samples, n_sources) = np.random.default_rng(seed), S.shape
    n_channels = n_channels or n_sources
    taps = rng.normal(size=(n_taps, n_channels, n_sources))
    taps *= np.logspace(0, -3, n_taps)[:, None, None]
    taps *= 0.7 / np.linalg.norm(taps, axis=0)
    channel, source = np.indices((n_channels, n_sources))
    taps[2 * ((channel + source) % n_channels) % n_taps, channel, source] += 1
    images = fftconvolve(S[:, None, :], taps, axes=0)[:n_samples]
    return images.sum(axis=2), images


def compute_snr(actual, expected):
    """The SNR in dB of each column, with no allowance for a gain, a delay or a filter."""
    return 10 * np.log10(expected.var(axis=0) / (to_host(actual) - expected).var(axis=0))


def match_sources(sources, expected):
    """The index of the output that is nearest to each column of `expected`."""
    return (expected.T @ to_host(sources) / np.linalg.norm(to_host(sources), axis=0)).argmax(axis=1)


def compute_matched_snr(sources, expected):
    return compute_snr(to_host(sources)[:, match_sources(sources, expected)], expected)
