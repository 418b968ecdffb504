"""`n_components="auto"`: the number of sources above the noise floor."""

import dask.array
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.signal import lfilter
from sklearn.decomposition import PCA

import ica_engine
from ica_engine import FastICA, fit_many
from ica_engine.estimators.base.preprocessing import fit_whitening
from ica_engine.validation.warnings import capture_warnings

from ...support import assert_recovers, make_mixture


def filter_noise(noise, pole, axis):
    return lfilter([np.sqrt(1 - pole**2)], [1, -pole], noise, axis=axis)


NOISE_MODELS = {
    "white": lambda noise: noise,
    "autocorrelated rows": lambda noise: filter_noise(noise, 0.95, 0),
    "autocorrelated columns": lambda noise: filter_noise(noise, 0.6, 1),
    "unequal channels": lambda noise: noise * np.linspace(0.5, 1.5, noise.shape[1]),
}


def make_noisy_mixture(shape, source_count, noise_model="white", seed=0):
    X, S, _ = make_mixture(source_count, *shape, seed)
    noise = np.random.default_rng(seed + 100).normal(size=(shape[0] + 100, shape[1] + 20))
    return X + NOISE_MODELS[noise_model](noise)[100:, 20:], S


def estimate_count(X):
    with capture_warnings():
        return FastICA("auto", max_iter=1).fit(X).n_components_


@pytest.mark.parametrize("noise_model", NOISE_MODELS)
@pytest.mark.parametrize(
    ("shape", "source_count"), [((3000, 24), 3), ((600, 60), 8), ((50, 1200), 5)], ids=str
)
def test_count_matches_the_sources(shape, source_count, noise_model):
    for seed in (20, 21):
        X, _ = make_noisy_mixture(shape, source_count, noise_model, seed)
        assert estimate_count(X) == source_count


def test_count_of_spatial_maps_in_smooth_noise_within_a_mask():
    rng, shape = np.random.default_rng(0), (24, 24, 16)
    noise = filter_noise(gaussian_filter(rng.normal(size=(*shape, 60)), (1, 1, 1, 0)), 0.4, 3)
    radii = np.linalg.norm(np.indices(shape).T / shape - 0.5, axis=-1).T
    noise = noise[radii < 0.5] / noise.std()
    maps = rng.laplace(size=(len(noise), 6))
    X = 0.5 * maps @ rng.normal(size=(6, 60)) + noise
    # The mask hides the noise's spectrum, whose skew is then assumed: one extra count can occur.
    assert {estimate_count(X), estimate_count(X.T)} <= {6, 7}


def test_count_is_right_where_minka_overestimates():
    X, _ = make_noisy_mixture((2000, 20), 4, "autocorrelated rows")
    assert PCA("mle").fit(X).n_components_ > 10
    assert estimate_count(X) == 4


def test_count_ignores_units_and_null_directions():
    X, _ = make_noisy_mixture((3000, 24), 4)
    assert estimate_count(X * np.repeat([1e-13, 1e-5], 12)) == 4
    assert estimate_count(np.c_[X - X.mean(axis=1, keepdims=True), np.zeros(len(X))]) == 4


@pytest.mark.parametrize(("source_count", "channel_count"), [(1, 1), (2, 2), (4, 4), (5, 12)])
def test_count_of_noiseless_data_is_the_rank(source_count, channel_count):
    assert estimate_count(make_mixture(source_count, 2000, channel_count).X) == source_count


@pytest.mark.parametrize("channel_count", [4, 6])
def test_weakest_sources_of_a_square_mixture_are_no_noise_floor(channel_count):
    for seed in range(30):
        rng = np.random.default_rng(seed)
        X = rng.laplace(size=(3000, channel_count)) @ rng.normal(size=(channel_count,) * 2)
        assert estimate_count(X) == channel_count


@pytest.mark.parametrize("noise_model", ["white", "autocorrelated rows"])
def test_two_spare_channels_give_a_noise_floor(noise_model):
    X, _, _ = make_mixture(3, 5000, 5)
    noise = NOISE_MODELS[noise_model](np.random.default_rng(1).normal(size=X.shape))
    assert estimate_count(X + 0.1 * noise) == 3


@pytest.mark.parametrize("name", ["ICA", "Infomax", "JADE", "KurtosisICA", "SubbandICA"])
def test_estimators_recover_the_sources(name):
    X, S = make_noisy_mixture((3000, 30), 3)
    with capture_warnings():
        sources = getattr(ica_engine, name)(n_components="auto").fit_transform(X)
    assert sources.shape[1] == 3
    assert_recovers(sources, S, above=0.95)


def test_count_is_the_same_on_every_backend(asarray):
    X = asarray(make_noisy_mixture((1000, 16), 3)[0].astype(np.float32))
    assert len(fit_whitening(X, "auto", "auto").whitening) == 3


def test_count_is_the_same_streamed_in_batches_and_after_loading(tmp_path):
    recordings = [make_noisy_mixture((2000, 20), count)[0] for count in (2, 3, 4)]
    models = fit_many(FastICA("auto"), recordings)
    assert [model.n_components_ for model in models] == [2, 3, 4]
    assert estimate_count(dask.array.from_array(recordings[1], chunks=(500, 20))) == 3
    models[0].save(tmp_path / "model.npz")
    assert ica_engine.load(tmp_path / "model.npz").n_components == "auto"
