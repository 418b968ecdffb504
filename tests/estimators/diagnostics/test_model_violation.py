"""Delayed and overcomplete mixtures are reported, and correct or nearly correct models are not."""

import dask.array
import mne
import numpy as np
import pytest
import soundfile
from PIL import Image
from scipy import signal
from sklearn.feature_extraction.image import extract_patches_2d

import ica_engine
from ica_engine import FastICA, IdentifiabilityWarning, fit_many, memory_budget
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.diagnostics.mixture_type import detect_model_violation

from ...estimator_cases import every_method
from ...support import get_data_file, make_mixture

SOUND_NAMES = ["speech_3436", "music_vibe_ace", "speech_198", "music_brahms"]
STEREO_MIXING = np.array([[1, 0.2], [0.7, 0.7], [-0.3, 1], [1, -0.7]])


def load_sounds(n_sources):
    paths = [get_data_file(f"{name}.wav") for name in SOUND_NAMES[:n_sources]]
    S = np.column_stack([soundfile.read(path)[0][40_000:100_000] for path in paths])
    return S / S.std(axis=0)


def add_crosstalk(S, delays):
    """Add to each source the next one, delayed by its entry of `delays`."""
    others = np.roll(S, -1, axis=1).T
    return S + 0.7 * np.column_stack([np.roll(x, d) for x, d in zip(others, delays, strict=True)])


def add_reverberation(S, length):
    rng, n_sources = np.random.default_rng(0), S.shape[1]
    decay = np.exp(-5 * np.arange(length) / length)[:, None, None]
    responses = rng.normal(size=(length, n_sources, n_sources)) * decay
    return signal.fftconvolve(S[:, :, None], responses, axes=0)[: len(S)].sum(axis=1)


DELAYED = add_crosstalk(make_mixture(2, 8000).S, (3, 7))


@every_method
def test_every_estimator_reports_delays(case):
    X = add_crosstalk(case.make_mixture(2, 4000).S, (3, 7))
    with pytest.warns(IdentifiabilityWarning, match="Use ConvolutiveICA"):
        assert not case.make_estimator().fit(X).identifiable_.any()


@pytest.mark.parametrize("name", ["ICA", "FastICA", "JADE", "SOBI"])
def test_more_sounds_than_channels_are_reported(name):
    with pytest.warns(IdentifiabilityWarning, match="Use OvercompleteICA"):
        assert (
            not getattr(ica_engine, name)().fit(load_sounds(4) @ STEREO_MIXING).identifiable_.any()
        )


def test_delays_are_reported_on_every_backend(asarray):
    with pytest.warns(IdentifiabilityWarning, match="Use ConvolutiveICA"):
        assert not to_host(FastICA().fit(asarray(DELAYED)).identifiable_).any()


def test_delays_are_reported_in_streams_and_batches(tmp_path):
    np.save(tmp_path / "delayed.npy", long := add_crosstalk(make_mixture(2, 300_000).S, (3, 7)))
    for X in dask.array.from_array(long, (70_000, 2)), np.load(tmp_path / "delayed.npy", "r"):
        with memory_budget(10**6), pytest.warns(IdentifiabilityWarning, match="ConvolutiveICA"):
            FastICA().fit(X)
    with pytest.warns(IdentifiabilityWarning, match="Recording 1: .*ConvolutiveICA"):
        models = fit_many(FastICA(), [make_mixture(2, 8000).X, DELAYED])
    assert [model.identifiable_.any() for model in models] == [True, False]


@pytest.mark.parametrize("delays", [(1, 2), (8, 8), (40, 25, 60)])
@pytest.mark.parametrize("load_sources", [load_sounds, lambda n: make_mixture(n, 20_000).S])
def test_delayed_sources_are_convolutive(load_sources, delays):
    assert detect_model_violation(add_crosstalk(load_sources(len(delays)), delays)) == "convolutive"


@pytest.mark.parametrize(("n_sources", "length"), [(2, 2000), (4, 300)])
def test_reverberant_sounds_are_convolutive(n_sources, length):
    assert (
        detect_model_violation(add_reverberation(load_sounds(n_sources), length)) == "convolutive"
    )


@pytest.mark.parametrize("density", [0.1, 1])
@pytest.mark.parametrize(("n_sources", "n_channels"), [(6, 3), (12, 8)])
def test_white_sources_in_fewer_channels_are_overcomplete(n_sources, n_channels, density):
    _, S, mixing = make_mixture(n_sources, 20_000, n_channels)
    S = S * (np.random.default_rng(1).random(S.shape) < density)
    assert detect_model_violation(S @ mixing.T) == "overcomplete"


@pytest.mark.parametrize("n_samples", [4000, 16_000, 60_000])
@pytest.mark.parametrize(("n_sources", "noise"), [(2, 0), (3, 0.05), (4, 0)])
def test_instantaneous_sounds_have_no_violation(n_sources, noise, n_samples):
    rng, S = np.random.default_rng(n_samples), load_sounds(n_sources)[:n_samples]
    X = S @ rng.normal(size=(n_sources, n_sources)) + noise * rng.normal(size=S.shape)
    assert detect_model_violation(X) is None


@pytest.mark.parametrize("n_sources", [2, 4, 8])
def test_sensor_noise_and_a_common_envelope_are_no_violation(n_sources):
    X = make_mixture(n_sources, 20_000).X
    assert detect_model_violation(X + 0.5 * np.random.default_rng(1).normal(size=X.shape)) is None
    assert detect_model_violation(X * np.exp(np.sin(np.arange(len(X)) / 900))[:, None]) is None


@pytest.mark.parametrize("name", ["ICA", "FastICA", "Infomax", "JADE", "SOBI", "TimeFrequencyICA"])
def test_fetal_ecg_does_not_warn(name):
    X = np.loadtxt(get_data_file("foetal_ecg.dat"))[:, 1:]
    assert getattr(ica_engine, name)().fit(X).identifiable_.any()
    assert detect_model_violation(X, 3) is None


def test_three_ecg_leads_are_not_convolutive():
    X = np.loadtxt(get_data_file("foetal_ecg.dat"))[:, 1:]
    for leads in [0, 1, 2], [0, 1, 7], [1, 4, 5], [2, 6, 7], [5, 6, 7]:
        assert FastICA().fit(X[:, leads]).identifiable_.any()
    assert detect_model_violation(X, 2) is None


def test_delayed_irregular_pulses_are_convolutive():
    rng = np.random.default_rng(0)
    S = (rng.random((20_000, 2)) < 0.005) + 0.01 * rng.normal(size=(20_000, 2))
    assert detect_model_violation(add_crosstalk(S, (3, 7))) == "convolutive"


@pytest.mark.parametrize("name", ["S001R03.edf", "eeglab_data.set"])
def test_eeg_with_few_channels_has_no_violation(name):
    X = mne.io.read_raw(get_data_file(name), verbose="error").get_data().T
    for n_channels in 4, 8:
        assert detect_model_violation(X[:, :: X.shape[1] // n_channels]) is None
        assert detect_model_violation(X, n_channels) is None


@pytest.mark.parametrize("name", ["camera.png", "chelsea.png"])
def test_image_patches_have_no_violation(name):
    image = np.asarray(Image.open(get_data_file(name)).convert("L"), float)
    patches = extract_patches_2d(image, (2, 2), max_patches=10_000, random_state=0)
    assert detect_model_violation(patches.reshape(-1, 4)) is None
