"""Rank detection: rounding noise is dropped, and weak sources are kept or reported."""

import dask.array
import numpy as np
import pytest
from scipy.signal import butter, lfilter, sosfiltfilt

import ica_engine
from ica_engine import ICA, FastICA, RankWarning, fit_many
from ica_engine.estimators.base import signal_statistics
from ica_engine.estimators.base.preprocessing import fit_whitening
from ica_engine.validation.warnings import capture_warnings

from ...estimator_cases import every_method
from ...support import assert_recovers, make_mixture


def quantize_channels(X, bit_count):
    """Round each channel to `bit_count` bits over its own range, as an EDF writer does."""
    step = np.ptp(X, axis=0) / (2**bit_count - 1)
    return np.rint((X - X.min(axis=0)) / step) * step + X.min(axis=0)


STORAGE_FORMATS = {
    "float32 with offsets": lambda X: np.float32(X + 500 * np.cos(np.arange(X.shape[1]))),
    "scaled float32": lambda X: np.float32(X).astype(float) * 1e-6,
    "int16": lambda X: np.int16(np.rint(X * 30_000 / abs(X).max())),
    "16-bit EDF": lambda X: quantize_channels(X, 16),
    "20-bit counts": lambda X: quantize_channels(X, 20),
    "4 decimal places": lambda X: X.round(4),
    "9 decimal places": lambda X: X.round(9),
    "6 significant digits": lambda X: np.char.mod("%.6g", X).astype(float),
}


def make_rank_deficient_mixture(seed, pole, sample_count=4000, source_count=6):
    """Return an average-referenced mixture with two interpolated channels, and its sources."""
    rng = np.random.default_rng(seed)
    S = lfilter([1], [1, -pole], rng.laplace(size=(sample_count, source_count)), axis=0)
    X = S @ np.linalg.qr(rng.normal(size=(source_count + 1, source_count))).Q.T
    X = np.c_[X, X @ rng.dirichlet(np.ones(source_count + 1), 2).T]
    return X - X.mean(axis=1, keepdims=True), S


def apply_filter(X, cutoff, kind="highpass"):
    return sosfiltfilt(butter(4, cutoff, kind, fs=200, output="sos"), X.astype(float), axis=0)


@pytest.mark.parametrize("pole", [0, 0.6])
@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_rounding_noise_of_stored_values_is_dropped_silently(storage, pole):
    for seed, (sample_count, source_count) in enumerate([(1500, 3), (4000, 6), (6000, 12)]):
        X, S = make_rank_deficient_mixture(seed, pole, sample_count, source_count)
        sources = FastICA().fit_transform(STORAGE_FORMATS[storage](X))
        assert sources.shape[1] == source_count
        assert_recovers(sources, S, above=0.97)


@pytest.mark.parametrize("band", [(2, "highpass"), ((2, 40), "bandpass")], ids=str)
@pytest.mark.parametrize("pole", [0, 0.8])
@pytest.mark.parametrize("storage", STORAGE_FORMATS)
def test_rounding_noise_is_dropped_after_a_filter(storage, pole, band):
    X = STORAGE_FORMATS[storage](make_rank_deficient_mixture(3, pole)[0])
    with capture_warnings() as warnings:
        assert FastICA(max_iter=1).fit(apply_filter(X, *band)).n_components_ == 6
    if pole:  # among white sources, filtered rounding noise could be a weak Gaussian source
        assert not [warning for warning in warnings if isinstance(warning, RankWarning)]


@pytest.mark.parametrize("name", ["ICA", "Infomax", "JADE", "SOBI", "SubbandICA", "QSVD"])
def test_estimators_share_the_rank(name):
    X = STORAGE_FORMATS["16-bit EDF"](make_rank_deficient_mixture(0, 0.5, 2000, 3)[0])
    labels = np.arange(len(X)) % 2
    with capture_warnings():
        assert getattr(ica_engine, name)().fit(X, labels).n_components_ == 3


def test_rank_is_the_same_on_every_backend(asarray):
    X = apply_filter(make_rank_deficient_mixture(0, 0.6)[0].round(3), 2).astype(np.float32)
    assert fit_whitening(asarray(X), None, "auto").whitening.shape == (6, 9)


def test_rank_is_the_same_streamed_and_in_batches():
    recordings = [make_rank_deficient_mixture(seed, 0.6)[0].round(3) for seed in range(3)]
    recordings[0] = apply_filter(recordings[0], 2)
    assert [model.n_components_ for model in fit_many(FastICA(), recordings)] == [6, 6, 6]
    assert FastICA().fit(dask.array.from_array(recordings[0], chunks=(1000, 9))).n_components_ == 6


def test_uniform_error_of_one_coarse_channel_is_dropped_after_a_filter():
    X = make_mixture(4, 4000).X
    X = apply_filter(np.c_[X, X.mean(axis=1).round(4)], 1)
    with pytest.warns(RankWarning, match="resemble rounding noise"):
        assert FastICA().fit(X).n_components_ == 4


def test_rank_of_wide_rounded_data():
    X = make_mixture(5, 40, 600).X.round(2)
    with capture_warnings():
        assert FastICA().fit(X).n_components_ == 5


def test_sources_are_white_after_dropping_coarse_rounding_noise():
    X = np.rint(10 * make_rank_deficient_mixture(0, 0)[0] * np.linspace(1, 4, 9))
    sources = FastICA().fit_transform(X)
    np.testing.assert_allclose(np.cov(sources.T, bias=True), np.eye(6), atol=1e-5)


@pytest.mark.parametrize("n_components", [None, 9])
def test_remove_does_not_amplify_new_data_outside_the_fitted_subspace(n_components):
    X = make_rank_deficient_mixture(1, 0.6)[0]
    with capture_warnings() as warnings:
        model = ICA(n_components).fit(apply_filter(STORAGE_FORMATS["float32 with offsets"](X), 2))
    assert any("reduced to 6" in str(warning) for warning in warnings) == bool(n_components)
    new_data = np.random.default_rng(1).normal(size=X.shape)
    for component in range(model.n_components_):
        assert model.remove(new_data, [component]).std() < 1.1


WEAK_SOURCES = {
    "Laplace": lambda rng, count: rng.laplace(size=count),
    "uniform": lambda rng, count: rng.uniform(-2, 2, count),
    "sinusoid": lambda rng, count: np.sin(0.3 * np.arange(count)),
    "spikes": lambda rng, count: 20 * (rng.random(count) < 0.005),
}


def make_weak_source_mixture(make_source, gain, pole, seed):
    rng = np.random.default_rng(seed)
    S = lfilter([1], [1, -pole], rng.laplace(size=(4000, 4)), axis=0)
    S[:, 3] = make_source(rng, len(S))
    return (S * [1, 1, 1, gain]) @ rng.normal(size=(4, 4)), S


@pytest.mark.parametrize("pole", [0, 0.5])
@pytest.mark.parametrize("kind", WEAK_SOURCES)
def test_weak_nongaussian_source_is_kept(kind, pole):
    for seed, gain in enumerate([1e-3, 1e-5, 1e-7, 1e-9, 1e-11]):
        X, S = make_weak_source_mixture(WEAK_SOURCES[kind], gain, pole, seed)
        assert_recovers(FastICA().fit_transform(X), S, above=0.98)


@every_method
def test_weak_source_is_kept_or_reported_by_every_method(case):
    _, S, mixing = case.make_mixture()
    with capture_warnings() as warnings:
        model = case.make_estimator().fit((S * [1, 1, 1, 1e-9]) @ mixing.T)
    assert model.n_components_ == 4 or any("n_components=4" in str(w) for w in warnings)


@pytest.mark.parametrize("gain", [1e-6, 1e-7, 1e-9])
def test_loss_of_a_weak_white_gaussian_source_is_reported(gain):
    X, S = make_weak_source_mixture(lambda rng, count: rng.normal(size=count), gain, 0, 0)
    with pytest.warns(RankWarning, match="resemble rounding noise.*n_components=4"):
        assert FastICA().fit(X).n_components_ == 3
    assert_recovers(FastICA(4).fit_transform(X), S)


@pytest.mark.parametrize("source_count", [4, 24])
def test_ill_conditioned_mixture_keeps_its_rank(source_count):
    _, S, mixing = make_mixture(source_count, 3000)
    left, singular, right = np.linalg.svd(mixing)
    singular[-1] = singular[-2] / 20_000
    assert (
        fit_whitening(S @ (left * singular @ right).T, None, "auto").whitening.shape == mixing.shape
    )


def test_weak_source_is_kept_beside_rounding_noise():
    _, S, mixing = make_mixture(4, 4000, 6)
    X = ((S * [1, 1, 1, 1e-4]) @ mixing.T).round(7)
    sources = FastICA().fit_transform(X)
    assert sources.shape[1] == 4
    assert_recovers(sources, S)


def test_full_rank_data_is_not_probed(monkeypatch):
    monkeypatch.delattr(signal_statistics, "read_probe")
    for seed in range(5):
        assert FastICA().fit(make_mixture(8, seed=seed).X).n_components_ == 8
