"""Simulated rooms with recorded speech and music, and the peers that separate them."""

from typing import NamedTuple

import numpy as np
from scipy.signal import fftconvolve

SAMPLING_RATE = 16_000
_PEER_FRAME_LENGTH, _PEER_ITERATIONS = 2048, 30
_MIN_ANGLE = np.radians(30)  # between two sources


class Room(NamedTuple):
    X: np.ndarray  # (n_samples, n_microphones)
    images: np.ndarray  # (n_samples, n_sources): each source at the first microphone
    rt60: float


def make_echo_mixture(n_channels, n_samples, seed=0):
    """Return `X` and the images of noise bursts, through random responses of 1,000 taps."""
    rng = np.random.default_rng(seed)
    envelopes = rng.exponential(size=(n_samples // 2000 + 1, n_channels)).repeat(2000, axis=0)
    sources = rng.normal(size=(n_samples, 1, n_channels)) * envelopes[:n_samples, None]
    taps = rng.normal(size=(1000, n_channels, n_channels)) * np.logspace(0, -3, 1000)[:, None, None]
    images = fftconvolve(sources, taps, axes=0)[:n_samples]
    return images.sum(axis=2), images[:, 0]


def simulate_room(sounds, seed):
    """Record 2 + seed % 3 columns of `sounds` in a random shoebox room, by the image method.

    The microphones are on a circle, 4 to 12 cm from the next, and 1 to 2 m from the sources.
    """
    import pyroomacoustics

    rng, n_sources = np.random.default_rng(seed), 2 + seed % 3
    size, rt60 = rng.uniform([5, 4.6, 2.5], [7, 5.5, 3]), rng.uniform(0.15, 0.6)
    absorption, max_order = pyroomacoustics.inverse_sabine(rt60, size)
    material = pyroomacoustics.Material(absorption)
    room = pyroomacoustics.ShoeBox(size, fs=SAMPLING_RATE, materials=material, max_order=max_order)
    center = np.array([*size[:2] / 2 + rng.uniform(-0.2, 0.2, 2), 1.2])

    def locate_points(radii, angles, heights):
        return (center + np.c_[radii * np.cos(angles), radii * np.sin(angles), heights]).T

    radius = rng.uniform(0.04, 0.12) / (2 * np.sin(np.pi / n_sources))
    angles = 2 * np.pi * np.arange(n_sources) / n_sources
    room.add_microphone_array(locate_points(radius, angles, 0 * angles))
    # One half-plane, since two microphones cannot tell front from back.
    angles = np.sort(rng.uniform(0, np.pi - _MIN_ANGLE * (n_sources - 1), n_sources))
    angles += _MIN_ANGLE * np.arange(n_sources)
    radii, heights = rng.uniform([[1], [0]], [[2], [0.5]], (2, n_sources))
    for position in locate_points(radii, angles, heights).T:
        room.add_source(position)
    room.compute_rir()
    dry = sounds[:, rng.permutation(sounds.shape[1])[:n_sources]]
    dry = np.transpose([np.roll(x / x.std(), rng.integers(len(x))) for x in dry.T])
    images = np.array(
        [[fftconvolve(x, h)[: len(x)] for x, h in zip(dry.T, row, strict=True)] for row in room.rir]
    )
    return Room(images.sum(axis=1).T, images[0].T, rt60)


def separate_with_peer(X, method):
    """The sources by pyroomacoustics' "auxiva" or "ilrma", projected to the first microphone."""
    import pyroomacoustics

    stft, length = pyroomacoustics.transform.stft, _PEER_FRAME_LENGTH
    hop, window = length // 4, pyroomacoustics.hann(length)
    np.random.seed(0)  # noqa: NPY002, since ILRMA draws from the global generator
    spectra = stft.analysis(np.pad(X, ((0, length), (0, 0))), length, hop, win=window)
    spectra = getattr(pyroomacoustics.bss, method)(spectra, n_iter=_PEER_ITERATIONS, proj_back=True)
    sources = stft.synthesis(spectra, length, hop, win=stft.compute_synthesis_window(window, hop))
    return sources[length - hop :][: len(X)]
