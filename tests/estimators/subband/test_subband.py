"""SubbandICA on sources that are dependent in some frequency bands."""

import numpy as np
import pytest
import scipy.signal
import sklearn.decomposition
import soundfile
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

import ica_engine
from ica_engine import FastICA, IdentifiabilityWarning, RankWarning, SubbandICA, load
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index

from ...support import SAVED_MODELS, assert_recovers, get_data_file

MIXING = np.array([[1, 0.5, -0.3], [0.4, 1, 0.6], [-0.7, 0.2, 1]])


def make_shared_component(n_samples, cutoff=0.05, filter_type="low", seed=1):
    """Return `(n_samples, 1)` band-limited noise with standard deviation 5."""
    noise = np.random.default_rng(seed).laplace(size=(n_samples, 1))
    sos = scipy.signal.butter(6, cutoff, filter_type, output="sos")
    filtered = scipy.signal.sosfilt(sos, noise, 0)
    return 5 * filtered / filtered.std()


def make_laplace_sources(n_samples=20_000, seed=0):
    return np.random.default_rng(seed).laplace(size=(n_samples, 3))


def load_sounds():
    names = ["speech_198", "music_brahms", "speech_3436"]
    S = np.array([soundfile.read(get_data_file(f"{name}.wav"))[0][:64_000] for name in names]).T
    return S / S.std(axis=0)


INDEPENDENT = make_laplace_sources()
S = INDEPENDENT + make_shared_component(len(INDEPENDENT))
X = S @ MIXING.T


def test_shared_low_frequency_band_is_excluded():
    model = SubbandICA().fit(X)
    assert amari_index(model.components_, MIXING) < 0.02
    assert amari_index(FastICA().fit(X).components_, MIXING) > 0.1
    assert model.bands_.tolist() == [False] + [True] * 7
    assert model.identifiable_.all()
    actual = model.transform(X)
    assert_recovers(actual, S, above=0.999)
    np.testing.assert_allclose(actual.std(axis=0), 1)
    np.testing.assert_allclose(model.inverse_transform(actual), X, atol=1e-9)


def test_agreeing_bands_are_selected():
    model = SubbandICA().fit(
        (INDEPENDENT**3 / 10 + make_shared_component(len(INDEPENDENT), [0.4, 0.47], "band"))
        @ MIXING.T
    )
    assert not model.bands_[3]
    assert model.disagreement_[np.ix_(model.bands_, model.bands_)].max() < 0.1
    assert model.disagreement_[3, model.bands_].min() > 0.15


@pytest.mark.parametrize(
    "make_sources",
    [
        lambda: make_laplace_sources(60_000),
        lambda: np.random.default_rng(0).random((60_000, 3)),
        load_sounds,
    ],
)
@pytest.mark.parametrize(
    ("cutoff", "filter_type"), [(0.15, "low"), ([0.4, 0.47], "band"), (0.9, "high")]
)
def test_mixing_is_recovered_for_various_sources_and_bands(make_sources, cutoff, filter_type):
    S = make_sources()
    S = S / S.std(axis=0) + make_shared_component(len(S), cutoff, filter_type) * [1, 0.5, -0.8]
    model = SubbandICA().fit(S @ MIXING.T)
    assert amari_index(model.components_, MIXING) < 0.02


@pytest.mark.parametrize(
    "name", ["FastICA", "Infomax", "JADE", "SOBI", "TimeFrequencyICA", "KurtosisICA"]
)
def test_each_inner_estimator_recovers_mixing(name):
    """The sources differ in spectrum and envelope, so every method can identify them."""
    sources = make_laplace_sources() * np.repeat(
        np.random.default_rng(2).random((40, 3)), 500, axis=0
    )
    sources += np.roll(sources, 3, axis=0) * [0.8, 0, -0.8]
    estimator = getattr(ica_engine, name)()
    model = SubbandICA(estimator).fit((sources + make_shared_component(len(sources))) @ MIXING.T)
    assert amari_index(model.components_, MIXING) < 0.02
    assert not hasattr(estimator, "components_")


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_third_party_estimator_fits_and_saves(tmp_path):
    model = SubbandICA(sklearn.decomposition.FastICA(random_state=0)).fit(X)
    assert amari_index(model.components_, MIXING) < 0.02
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(load(tmp_path / "model").transform(X), model.transform(X))


def test_backends_match_numpy(asarray):
    data = asarray(np.float32(X))
    model = SubbandICA(FastICA()).fit(data)
    assert type(model.components_) is type(model.bands_) is type(data)
    assert model.components_.dtype == data.dtype
    expected = SubbandICA(FastICA()).fit(X).components_
    np.testing.assert_allclose(to_host(model.components_), expected, atol=2e-3)


@pytest.mark.parametrize(
    "modify_input",
    [
        lambda X: np.float32(np.c_[X, -X.sum(axis=1)]),
        lambda X: np.float32(np.c_[X, -X.sum(axis=1)]).astype(float) * 1e-6,
        lambda X: np.round(np.c_[X, -X.sum(axis=1)] * 100),
        lambda X: np.c_[0 * X[:, 0], X, X[:, 1], 0 * X[:, 0] + 7.3],
        lambda X: np.float32(X * 1e30),
        lambda X: np.float32(X * [1e-21, 1, 1e-5]),
        lambda X: np.float32(X + 1e4),
        lambda X: np.int16(X * 500),
        lambda X: np.asfortranarray(X).tolist(),
        lambda X: np.float32((S * [1, 1, 1e-5]) @ MIXING.T),
        lambda X: S @ (1 + 0.01 * MIXING.T),
    ],
)
def test_rank_scale_and_dtype_do_not_affect_recovery(modify_input):
    with np.errstate(all="raise"):
        model = SubbandICA().fit(modify_input(X))
    assert model.identifiable_.sum() == 3
    assert_recovers(model.transform(modify_input(X))[:, model.identifiable_], S, above=0.999)


@pytest.mark.filterwarnings("ignore::ica_engine.IdentifiabilityWarning")
def test_noisy_fit_is_accurate_or_marked_unidentifiable():
    S, errors = load_sounds(), []
    for seed, noise in enumerate([0.03, 0.1] * 3):
        rng = np.random.default_rng(seed)
        mixing = rng.normal(size=(3, 3))
        model = SubbandICA(FastICA()).fit(S @ mixing.T + noise * rng.normal(size=S.shape))
        if model.identifiable_.any():
            errors.append(amari_index(model.components_, mixing))
    assert len(errors) >= 3
    assert max(errors) < 0.05


def test_large_drift_does_not_bias_unmixing():
    drift = 1e4 * np.linspace(0, 1, len(INDEPENDENT))[:, None] ** 2
    assert (
        amari_index(SubbandICA().fit((INDEPENDENT + drift) @ MIXING.T).components_, MIXING) < 0.02
    )


def test_dimension_reduction_is_common_to_all_bands():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(8, 3))
    X = S @ mixing.T + 0.01 * rng.normal(size=(len(S), 8))
    for model in SubbandICA(FastICA(3)), SubbandICA(FastICA(), n_components=3):
        assert amari_index(model.fit(X).components_, mixing) < 0.02


def make_band_dependent_mixture():
    rng, spectrum = np.random.default_rng(0), np.fft.rfft(INDEPENDENT**3, axis=0)
    bands = [band @ rng.normal(size=(3, 3)) for band in np.array_split(spectrum, 8)]
    return np.fft.irfft(np.concatenate(bands), axis=0)


@pytest.mark.parametrize(
    "make_mixture",
    [
        make_band_dependent_mixture,
        lambda: np.random.default_rng(0).normal(size=(5000, 3)) @ MIXING.T,
        lambda: (INDEPENDENT + 2 * make_laplace_sources(seed=1)[:, :1]) @ MIXING.T,
    ],
)
def test_disagreeing_bands_warn(make_mixture):
    with pytest.warns(IdentifiabilityWarning, match="no two bands agree") as caught:
        model = SubbandICA(FastICA()).fit(make_mixture())
    assert [warning.filename for warning in caught] == [__file__]
    assert not model.identifiable_.any()
    assert np.isfinite(model.components_).all()


@pytest.mark.parametrize("n_sources", [2, 3])
@pytest.mark.parametrize(
    "sample_shared",
    [
        lambda rng, n: 1.4 * rng.normal(size=n),
        lambda rng, n: 30 * rng.normal(size=n) * (rng.random(n) < 0.01),
        lambda rng, n: 15 * (np.arange(n) * 0.0173 % 1),
    ],
    ids=["white_noise", "impulses", "sawtooth"],
)
def test_broadband_shared_component_warns(sample_shared, n_sources):
    shared = sample_shared(np.random.default_rng(1), len(INDEPENDENT))[:, None] * [1, -0.8, 0.6]
    mixing = MIXING[:n_sources, :n_sources]
    with pytest.warns(IdentifiabilityWarning, match="may reach every band"):
        model = SubbandICA(FastICA()).fit((INDEPENDENT + shared)[:, :n_sources] @ mixing.T)
    assert amari_index(model.components_, mixing) > 0.05  # the warning is a true positive
    assert not model.identifiable_.any()


def test_zero_padding_does_not_cause_dependence():
    model = SubbandICA(FastICA()).fit(np.r_[X, np.zeros((3 * len(X), 3))])
    assert amari_index(model.components_, MIXING) < 0.02
    assert model.identifiable_.all()


def test_low_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="in 2 iterations"):
        assert not SubbandICA(FastICA(max_iter=2, tol=0)).fit(X).converged_


def test_wide_input_warns_and_is_invertible():
    X = np.random.default_rng(0).laplace(size=(10, 30))
    with pytest.warns(IdentifiabilityWarning), pytest.warns(RankWarning, match="transposed"):
        model = SubbandICA().fit(X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)


def test_invalid_input_error_names_the_cause():
    for model, message in [
        (SubbandICA(n_bands=1), "n_bands must be"),
        (SubbandICA(FastICA), "estimator must be"),
        (SubbandICA(FastICA(-1)), "n_components must be"),
        (SubbandICA(FastICA(max_iter=0)), "max_iter must be"),
        (SubbandICA(ica_engine.OvercompleteICA()), "components_"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(X)
    with pytest.raises(ValueError, match="NaN, first at row 17, column 0"):
        SubbandICA().fit(np.where(np.arange(len(X))[:, None] == 17, np.nan, X))
    with pytest.raises(MemoryError, match="Lower n_components"):
        SubbandICA().fit(np.broadcast_to(np.arange(1000.0), (10**11, 1000)))


@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_scikit_learn_checks():
    check_estimator(SubbandICA(FastICA()))


def test_format_1_model_loads():
    model = load(SAVED_MODELS / "subbandica-format-1.npz")
    assert (model.estimator.fun, model.bands_.tolist()) == ("exp", [False, True, True, True])
    assert_recovers(model.transform(X), S, above=0.999)


@pytest.mark.parametrize(("gain", "n_samples"), [(2, 10_000), (3, 30_000)])
def test_shared_component_that_dominates_every_band_warns(gain, n_samples):
    sources = make_laplace_sources(n_samples, seed=5)
    X = (sources[:, :2] + gain * sources[:, 2:]) @ MIXING[:2, :2].T
    with pytest.warns(IdentifiabilityWarning, match="may reach every band"):
        model = SubbandICA(FastICA()).fit(X)
    assert amari_index(model.components_, MIXING[:2, :2]) > 0.3  # the warning is a true positive
    assert not model.identifiable_.any()
