"""SOBI and TimeFrequencyICA, against their definitions, known sources and real audio."""

import numpy as np
import pytest
from scipy.io import wavfile
from scipy.linalg import eigh
from scipy.signal import butter, lfilter

from ica_engine import SOBI, FastICA, IdentifiabilityWarning, TimeFrequencyICA
from ica_engine.dsp.cross_spectra import (
    compute_cell_covariances,
    compute_cross_spectrum,
    compute_lagged_covariances,
)
from ica_engine.dsp.stft import stft
from ica_engine.metrics import amari_index
from ica_engine.reductions.packed import pack_symmetric
from ica_engine.solvers import _time_frequency

from ..estimator_cases import METHODS, make_resonant_sources
from ..support import assert_recovers, get_data_file, make_mixture

parametrize_estimator = pytest.mark.parametrize("estimator_class", [SOBI, TimeFrequencyICA])
MIXING = make_mixture().mixing
AUDIO_NAMES = ["speech_198", "speech_3436", "music_brahms", "music_vibe_ace"]


def test_lagged_covariances_follow_their_definition():
    z = np.ascontiguousarray(METHODS["SOBI"].make_mixture(n_samples=70_001).X.T)
    z /= z.std(axis=1, keepdims=True)
    lags = np.array([1, 2, 17, 100])
    expected = pack_symmetric(np.array([z[:, lag:] @ z[:, :-lag].T for lag in lags]) / z.shape[1])
    error = abs(compute_lagged_covariances(compute_cross_spectrum(z, 1024), lags) - expected).max(
        axis=1
    )
    assert (error < 3e-6 * lags).all()


def test_cell_covariances_match_sums_over_the_full_stft():
    z = np.random.default_rng(0).normal(size=(3, 100_003))
    spectra = stft(z, 64)[:, 1:3124, :32].reshape(3, -1, 3, 8, 4)
    expected = np.einsum("itafb,jtafb->tfij", spectra, spectra.conj()).real.reshape(-1, 3, 3)
    np.testing.assert_allclose(
        compute_cell_covariances(z, 64, 3, 4),
        pack_symmetric(expected).reshape(-1, 8, 6) / 6,
        atol=1e-12,
    )


@pytest.mark.parametrize("lags", [1, [3]])
def test_sobi_with_one_lag_equals_amuse(lags):
    X, lag = METHODS["SOBI"].make_mixture(n_samples=20_000).X, np.max(lags)
    X = X - X.mean(axis=0)
    lagged_covariance = X[lag:].T @ X[:-lag]
    _, eigenvectors = eigh(lagged_covariance + lagged_covariance.T, X.T @ X)
    sources = SOBI(lags=lags, tol=1e-6).fit_transform(X)
    assert_recovers(sources, X @ eigenvectors, above=1 - 1e-8)


def test_sobi_identifies_only_sources_that_differ_at_its_lags():
    noise = np.random.default_rng(0).normal(size=(20_000, 2))
    S = np.column_stack(
        [lfilter([1], [1, 0, pole], x) for pole, x in zip([0.7, -0.7], noise.T, strict=True)]
    )
    X = S @ MIXING[:2, :2]
    with pytest.warns(IdentifiabilityWarning, match="same autocorrelation"):
        SOBI(lags=1).fit(X)
    assert_recovers(SOBI(lags=2).fit_transform(X), S)


@pytest.mark.parametrize("lags", [0, -1, 1.5, True, [], [1, 0], [[1]], "3", 2000, [1, 2000]])
def test_invalid_lags_error_names_the_valid_range(lags):
    with pytest.raises(ValueError, match="lags must be an integer from 1 to 1999"):
        SOBI(lags=lags).fit(make_mixture().X)


@parametrize_estimator
@pytest.mark.parametrize("shape", [(2000, 2), (2000, 4), (20_000, 8)])
@pytest.mark.parametrize(
    "transform",
    [
        lambda S: S,
        lambda S: S.cumsum(axis=0),
        lambda S: lfilter([1], [1, -0.9], S, axis=0),
        lambda S: lfilter(*butter(6, 0.1), S, axis=0),
        lambda S: S * np.exp(2 * np.sin(np.linspace(0, 20, len(S))))[:, None],
    ],
    ids=["white", "random walk", "AR(1)", "low-passed", "common envelope"],
)
def test_sources_with_equal_spectra_and_envelopes_are_not_identifiable(
    estimator_class, shape, transform
):
    rng = np.random.default_rng(0)
    X = transform(rng.normal(size=shape)) @ rng.normal(size=(shape[1], shape[1]))
    with pytest.warns(IdentifiabilityWarning):
        assert not estimator_class().fit(X).identifiable_.any()


@parametrize_estimator
def test_white_laplace_sources_are_not_identifiable(estimator_class):
    with pytest.warns(IdentifiabilityWarning):
        estimator_class().fit(make_mixture().X)


@parametrize_estimator
def test_sparse_outliers_are_not_identified_as_sources(estimator_class):
    S = np.random.default_rng(0).normal(size=(10_000, 4))
    S[7::1000] *= 50
    with pytest.warns(IdentifiabilityWarning):
        estimator_class().fit(S @ MIXING.T)


@parametrize_estimator
def test_only_gaussian_sources_with_equal_spectra_are_unidentifiable(estimator_class):
    rng = np.random.default_rng(0)
    S = np.c_[make_resonant_sources(rng, 10_000, 2), rng.normal(size=(10_000, 2))]
    model = estimator_class().fit(S @ MIXING)
    assert model.identifiable_.sum() == 2
    assert_recovers(model.transform(S @ MIXING)[:, model.identifiable_], S[:, :2])


@parametrize_estimator
def test_stationary_sinusoids_are_separated(estimator_class):
    S = np.sin(np.arange(4000)[:, None] * [0.05, 0.13, 0.3, 0.8])
    model = estimator_class().fit(S @ MIXING.T)
    assert amari_index(model.components_, MIXING) < 0.005
    assert model.identifiable_.all()


@pytest.mark.parametrize(
    ("noise_std", "n_zeros", "click_std", "min_gain_db"),
    [(0, 0, 0, 15), (0.01, 0, 0, 15), (0.05, 0, 0, 5), (0.01, 50_000, 0, 10), (0, 0, 50, 5)],
)
def test_audio_is_separated_better_than_by_fastica(noise_std, n_zeros, click_std, min_gain_db):
    S = np.column_stack([wavfile.read(get_data_file(f"{name}.wav"))[1] for name in AUDIO_NAMES])
    S = S / S.std(axis=0)
    sir_db = {FastICA: [], TimeFrequencyICA: []}
    for seed in range(3):
        rng = np.random.default_rng(seed)
        mixing = rng.normal(size=(4, 4))
        X = S @ mixing.T + noise_std * rng.normal(size=S.shape)
        X[:n_zeros] = 0
        X[::16_000] += click_std * rng.normal(size=(10, 4))
        for estimator_class, values in sir_db.items():
            power = np.sort((estimator_class(max_iter=40).fit(X).components_ @ mixing) ** 2)
            values.extend(10 * np.log10(power[:, -1] / power[:, :-1].sum(axis=1)))
    assert np.median(sir_db[TimeFrequencyICA]) > np.median(sir_db[FastICA]) + min_gain_db


def test_adaptive_noise_floor_beats_a_fixed_one_on_noiseless_data(monkeypatch):
    X, _, mixing = METHODS["SOBI"].make_mixture(5, 20_000)
    error = amari_index(TimeFrequencyICA().fit(X).components_, mixing)
    monkeypatch.setattr(_time_frequency, "_estimate_noise_weight", lambda *_: 1.0)
    assert error < 0.9 * amari_index(TimeFrequencyICA().fit(X).components_, mixing)
