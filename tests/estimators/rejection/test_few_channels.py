"""Artifacts in two to four channels, among sources whose level varies."""

from itertools import combinations

import numpy as np
import pytest
from scipy.signal import lfilter

from asv_bench.benchmarks.data import make_tone_mixture
from ica_engine import FastICA, io
from ica_engine.chunking.spans import spans_to_indices
from ica_engine.metrics import amari_index

from ...support import get_data_file
from .test_detector import detect_spans

SOUNDS = ["speech_198", "speech_3436", "music_brahms", "music_vibe_ace"]


def load_sounds(n_sources):
    sounds = [io.read(get_data_file(f"{name}.wav")).data[:80_000] for name in SOUNDS[:n_sources]]
    return np.hstack(sounds) / np.hstack(sounds).std(axis=0)


@pytest.mark.parametrize("n_channels", [2, 4])
@pytest.mark.parametrize(
    ("amplitude", "pole", "fraction", "n_segments"),
    [(8, 0.9, 0.07, 1), (3, 0, 0.1, 1), (10, 0.95, 0.3, 1), (10, 0.9, 0.15, 10)],
)
def test_loud_segments_among_sounds(amplitude, pole, fraction, n_segments, n_channels):
    rng = np.random.default_rng(300)
    mixing = rng.normal(size=(n_channels, n_channels))
    X = load_sounds(n_channels) @ mixing.T
    is_loud = (np.arange(len(X)) * n_segments / len(X) + 0.6) % 1 < fraction
    noise = lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=X.shape), axis=0)
    model = FastICA().fit(X + amplitude * X.std() * noise * is_loud[:, None])
    expected = amari_index(FastICA(reject=None).fit(X[~is_loud]).components_, mixing)
    assert is_loud[spans_to_indices(model.rejected_spans_)].sum() == is_loud.sum()
    assert amari_index(model.components_, mixing) < 1.5 * expected


@pytest.mark.parametrize("n_channels", [2, 3, 4])
def test_clean_excerpts_of_sounds_are_kept(n_channels):
    sources, rng = load_sounds(n_channels), np.random.default_rng(301)
    for start in range(0, 60_000, 10_000):
        X = sources[start : start + 20_000] @ rng.normal(size=(n_channels, n_channels))
        assert detect_spans(X).shape == (0, 2)


def test_samples_at_a_rail_are_glitches_in_stereo():
    X = load_sounds(2) @ [[1, 0.6], [-0.4, 1]]
    indices = [1000, 9000, 30_000, 41_000, 77_000]
    X[indices, 0] = 500
    assert spans_to_indices(detect_spans(X)).tolist() == indices


def test_sensor_with_a_noise_floor_is_dead_among_uncorrelated_channels():
    rng = np.random.default_rng(302)
    X = rng.laplace(size=(10_000, 2)) @ [[1, 1], [1, -1]]
    X[7000:, 1] = 0.005 * rng.normal(size=3000)
    np.testing.assert_allclose(detect_spans(X), [[7000, 10_000]], atol=1)


@pytest.mark.parametrize("noise_level", [0, 0.02])
def test_source_that_only_overlaps_another_is_kept(noise_level):
    rng = np.random.default_rng(303)
    is_active = np.repeat([[0, 1, 0, 0, 0, 0, 0, 0, 0, 0], [0, 1, 0, 0, 0, 1, 1, 1, 0, 0]], 200, 1)
    sources = (is_active.T + noise_level) * rng.normal(size=(2000, 2))
    assert detect_spans(sources @ rng.normal(size=(2, 2))).shape == (0, 2)


def test_sources_with_three_spikes_each_are_kept():
    rng = np.random.default_rng(304)
    sources = 0.01 * rng.normal(size=(2000, 2))
    sources[[100, 700, 1500], 0] = [1, -0.7, 1.6]
    sources[[400, 1100, 1900], 1] = [-1.2, 0.8, 2]
    assert detect_spans(sources @ rng.normal(size=(2, 2))).shape == (0, 2)


@pytest.mark.parametrize("n_channels", [2, 3])
@pytest.mark.parametrize(("length", "pole"), [(6, 0), (30, 0.9)])
def test_short_loud_stretches_are_rejected(length, pole, n_channels):
    for seed in range(305, 309):
        rng = np.random.default_rng(seed)
        X = rng.laplace(size=(3000, n_channels)) @ rng.normal(size=(n_channels, n_channels))
        is_loud = (np.arange(len(X)) + 100) % 300 < length
        noise = lfilter([np.sqrt(1 - pole**2)], [1, -pole], rng.normal(size=X.shape), axis=0)
        indices = spans_to_indices(detect_spans(X + 10 * X.std() * noise * is_loud[:, None]))
        assert is_loud[indices].sum() >= 0.98 * is_loud.sum()
        assert len(indices) < 0.35 * len(X)


def test_heartbeats_are_kept_in_any_two_leads():
    X = io.read(get_data_file("foetal_ecg.dat")).data[:, -8:]
    for pair in combinations(range(8), 2):
        assert len(spans_to_indices(detect_spans(X[:, pair]))) <= 3


@pytest.mark.parametrize("noise_floor", [0, 0.02])
@pytest.mark.parametrize("length", [40, 100])
@pytest.mark.parametrize("n_channels", [2, 5])
def test_only_burst_of_a_source_is_kept(n_channels, length, noise_floor):
    rng = np.random.default_rng(310)
    mixing = np.eye(n_channels) + rng.uniform(0.3, 0.7, (n_channels, n_channels))
    for start in (500, 1030, 1500):
        sources = rng.laplace(size=(2000, n_channels))
        sources[:, 0] = noise_floor * rng.normal(size=2000)
        sources[start : start + length, 0] = 30 * rng.normal(size=length)
        assert detect_spans(sources @ mixing.T).shape == (0, 2)


def test_burst_in_one_channel_of_collinear_data_is_rejected():
    rng = np.random.default_rng(311)
    X = rng.laplace(size=(2000, 3)) @ rng.normal(size=(3, 5)) + 0.01 * rng.normal(size=(2000, 5))
    X[1000:1030, 2] += 200
    assert detect_spans(X).tolist() == [[1000, 1030]]


@pytest.mark.parametrize("n_channels", [2, 3])
def test_tone_bursts_with_a_common_envelope_are_kept(n_channels):
    for seed in range(4):
        assert detect_spans(make_tone_mixture(n_channels, 13_000, seed)[0]).shape == (0, 2)


def test_recording_whose_middle_is_padding_is_fitted():
    rng = np.random.default_rng(312)
    mixing = np.array([[1, 0.99], [0.98, 1]])
    X = np.zeros((40_000, 2))
    X[:2000] = rng.laplace(size=(2000, 2)) @ mixing.T
    model = FastICA().fit(X + np.array([100, -70]))
    assert model.rejected_spans_.tolist() == [[2000, 40_000]]
    assert amari_index(model.components_, mixing) < 0.06
