"""The detector finds each kind of artifact, and keeps the extremes and pauses of sources."""

import numpy as np
import pytest
from scipy.signal import lfilter, sawtooth

from ica_engine import io
from ica_engine.backends.settings import configure_backend, enable_float64
from ica_engine.chunking.spans import count_rows, spans_to_indices
from ica_engine.estimators.rejection.detector import find_artifact_spans

from ...support import get_data_file, make_mixture
from .artifacts import ARTIFACTS, make_corrupted_mixture


def detect_spans(X, **options):
    with enable_float64(X), configure_backend(X, 1):
        return find_artifact_spans(X, **options)


def draw_spikes(rng, shape, density=0.003):
    return (rng.random(shape) < density) * rng.normal(size=shape)


def draw_bursts(rng, shape):
    is_active = rng.random((shape[0] // 100, shape[1])) < 0.15
    return np.repeat(is_active, 100, axis=0) * rng.normal(size=shape)


def draw_steps(rng, shape):
    return np.take_along_axis(rng.laplace(size=shape), np.cumsum(rng.random(shape) < 0.02, 0), 0)


def draw_impacts(rng, shape):
    sources = rng.normal(size=shape)
    impulses = (np.arange(shape[0]) % 211 == 0) * rng.uniform(10, 30, shape[0])
    sources[:, 0] += lfilter([1], [1, -1.4, 0.9], impulses)
    return sources


def draw_slow_waveforms(rng, shape):
    phases = np.arange(shape[0])[:, None] * rng.uniform(0.002, 0.02, shape[1])
    return np.c_[np.sin(phases[:, :1]), np.sign(np.sin(phases[:, 1:2])), sawtooth(phases[:, 2:])]


SOURCES = {
    "Laplace": lambda rng, shape: rng.laplace(size=shape),
    "Cauchy": lambda rng, shape: rng.standard_cauchy(shape),
    "log-normal": lambda rng, shape: rng.lognormal(size=shape),
    "spikes": draw_spikes,
    "spikes in noise": lambda rng, shape: draw_spikes(rng, shape) + 0.01 * rng.normal(size=shape),
    "binary events": lambda rng, shape: (rng.random(shape) < 0.05) * 1.0,
    "rare binary events": lambda rng, shape: (rng.random(shape) < 0.005) * 1.0,
    "bursts": draw_bursts,
    "bursts in noise": lambda rng, shape: draw_bursts(rng, shape) + 0.02 * rng.normal(size=shape),
    "telegraph": lambda rng, shape: np.cumsum(rng.random(shape) < 0.01, axis=0) % 2.0,
    "steps": draw_steps,
    "impacts": draw_impacts,
    "slow waveforms": draw_slow_waveforms,
    "random walk": lambda rng, shape: rng.normal(size=shape).cumsum(axis=0),
}


@pytest.mark.parametrize(("n_samples", "n_channels"), [(12_000, 3), (15_000, 10)])
@pytest.mark.parametrize("kind", SOURCES)
def test_sources_are_not_rejected(kind, n_samples, n_channels):
    for seed in (100, 101):
        rng = np.random.default_rng(seed)
        X = SOURCES[kind](rng, (n_samples, n_channels)) @ rng.normal(size=(n_channels,) * 2)
        assert detect_spans(X).shape == (0, 2)


@pytest.mark.parametrize(("n_samples", "n_channels"), [(6000, 5), (25_000, 24)])
@pytest.mark.parametrize("kind", ARTIFACTS)
def test_spans_cover_the_artifact_and_little_else(kind, n_samples, n_channels):
    X, is_clean = make_corrupted_mixture(kind, make_mixture(n_channels, n_samples, seed=100).X)
    is_rejected = np.isin(np.arange(n_samples), spans_to_indices(detect_spans(X)))
    assert is_rejected[~is_clean].all()
    assert is_rejected[is_clean].mean() < 0.025


def test_glitches_are_rejected_among_spikes():
    rng = np.random.default_rng(0)
    X = (draw_spikes(rng, (20_000, 6)) + 0.01 * rng.normal(size=(20_000, 6))) @ rng.random((6, 6))
    X[[500, 9000]] += 50 * rng.normal(size=(2, 6))
    assert detect_spans(X).tolist() == [[500, 501], [9000, 9001]]


def test_glitch_is_found_in_more_channels_than_the_model_has_dimensions():
    X = make_mixture(20, 3000, 300).X + np.random.default_rng(1).normal(size=(3000, 300))
    X[1234, 77] = 1e4
    assert detect_spans(X).tolist() == [[1234, 1235]]


def test_sensor_with_a_noise_floor_is_dead():
    X = make_mixture(16, 10_000).X
    X[7000:, 3] = 0.01 * np.random.default_rng(1).normal(size=3000)
    assert detect_spans(X).tolist() == [[7000, 10_000]]


def test_zeros_of_rectified_features_are_kept():
    X = make_mixture(6, 5000).X
    assert detect_spans(np.maximum(X + X.std(axis=0), 0)).shape == (0, 2)


def test_constant_and_trigger_channels_reject_nothing():
    X = np.c_[make_mixture(4, 10_000).X, np.zeros(10_000), np.arange(10_000) % 700 < 10]
    assert detect_spans(X).shape == (0, 2)


@pytest.mark.parametrize("scale", [1e-200, 1, 1e200])
def test_kinds_are_selectable_on_every_backend(asarray, scale):
    X = make_mixture(4, 3000).X
    X[100], X[2500:] = [300, -200, 500, 100], 0
    X = asarray(X * scale)
    assert detect_spans(X).tolist() == [[100, 101], [2500, 3000]]
    assert detect_spans(X, flat=False).tolist() == [[100, 101]]
    assert detect_spans(X, outliers=False).tolist() == [[2500, 3000]]


@pytest.mark.parametrize("name", ["foetal_ecg.dat", "eeglab_data.set", "bearing_outer_130.mat"])
def test_heartbeats_blinks_and_impacts_are_kept(name):
    assert detect_spans(io.read(get_data_file(name)).data).shape == (0, 2)


def test_only_the_padding_of_a_real_eeg_is_rejected():
    assert detect_spans(io.read(get_data_file("S001R03.edf")).data).tolist() == [[19_920, 20_000]]


def test_speech_pauses_and_image_patches_are_kept():
    speech = [io.read(get_data_file(f"speech_{name}.wav")).data for name in (198, 3436)]
    assert count_rows(detect_spans(np.hstack(speech) @ [[1, 0.02], [0.7, 1]])) == 0
    image = io.read(get_data_file("camera.png"))
    patches = np.lib.stride_tricks.sliding_window_view(image.data.reshape(512, 512), (6, 6))
    assert count_rows(detect_spans(patches[::4, ::4].reshape(-1, 36))) == 0
