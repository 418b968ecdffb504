"""OvercompleteICA on recorded audio and synthetic sparse sources, and against a linear program."""

import numpy as np
import pytest
import scipy.fft
import soundfile
from scipy.optimize import linear_sum_assignment, linprog
from sklearn.utils.estimator_checks import check_estimator

from ica_engine import IdentifiabilityWarning, OvercompleteICA, RankWarning, load
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.overcomplete import recovery
from ica_engine.metrics import sdr

from ...support import SAVED_MODELS, assert_recovers, get_data_file

SOUND_NAMES = ["speech_198", "music_brahms", "speech_3436", "music_vibe_ace"]


def load_sounds(n_sources):
    """Return the recordings, followed by their time reversals, as unit-variance columns."""
    S = np.array([soundfile.read(get_data_file(f"{name}.wav"))[0] for name in SOUND_NAMES]).T
    S = np.c_[S, S[::-1]][:, :n_sources]
    return S / S.std(axis=0)


def make_notes(n_sources=3, n_samples=8000, seed=0):
    """Return sources made of 500-sample windowed tones with random frequencies."""
    rng = np.random.default_rng(seed)
    frequencies = rng.uniform(0.1, 3, size=(n_samples // 500, 1, n_sources))
    tones = np.sin(np.arange(500)[:, None] * frequencies) * np.hanning(500)[:, None]
    return tones.reshape(-1, n_sources)


def make_spikes(n_sources=3, n_samples=4000, seed=0):
    rng = np.random.default_rng(seed)
    return rng.exponential(size=(n_samples, n_sources)) * (
        rng.random((n_samples, n_sources)) < 0.05
    )


def make_panning_matrix(*degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def compute_max_angle(actual, expected):
    """Return the largest angle, in degrees, between optimally matched columns."""
    actual, expected = (a / np.linalg.norm(a, axis=0) for a in (to_host(actual), expected))
    angles = np.degrees(np.arccos(np.minimum(abs(expected.T @ actual), 1)))
    return angles[linear_sum_assignment(angles)].max()


MIXING, S = make_panning_matrix(20, 70, 130), make_notes()
X = S @ MIXING.T


@pytest.mark.parametrize(
    ("mixing", "min_sdr"),
    [
        (make_panning_matrix(15, 45, 75), 12),
        (make_panning_matrix(-60, 0, 50), 12),
        (make_panning_matrix(44, 45, 46.5), 12),
        (make_panning_matrix(10, 50, 80) * [1, 0.1, 0.3], 11),
        (make_panning_matrix(10, 35, 60, 85), 7),
        (np.random.default_rng(0).normal(size=(3, 5)), 10),
    ],
)
def test_audio_mixtures_are_separated(mixing, min_sdr):
    S = load_sounds(mixing.shape[1])
    model = OvercompleteICA()
    actual = model.fit_transform(S @ mixing.T)
    assert model.n_components_ == mixing.shape[1]
    assert compute_max_angle(model.mixing_, mixing) < 0.5
    assert sdr(actual, S).mean() > min_sdr


@pytest.mark.parametrize("params", [{"smooth": False}, {"domain": "dct"}, {"frame_length": 1500}])
def test_nondefault_parameters_separate_audio(params):
    S, mixing = load_sounds(3), make_panning_matrix(15, 45, 75)
    model = OvercompleteICA(3, **params)
    assert sdr(model.fit_transform(S @ mixing.T), S).mean() > 9
    assert compute_max_angle(model.mixing_, mixing) < 1


@pytest.mark.parametrize("noise", [0.3, "auto"])
def test_noise_model_improves_sdr_on_noisy_audio(noise):
    S, mixing = load_sounds(3), make_panning_matrix(15, 45, 75)
    X = S @ mixing.T + 0.3 * np.random.default_rng(0).normal(size=(len(S), 2))
    model = OvercompleteICA(3, noise=noise).fit(X)
    np.testing.assert_allclose(model.noise_, 0.3, rtol=0.2)
    assert compute_max_angle(model.mixing_, mixing) < 0.5
    assert sdr(model.transform(X), S).mean() > sdr(OvercompleteICA().fit_transform(X), S).mean() + 2


@pytest.mark.parametrize("noise", [0, 0.01])
def test_backends_match_numpy(asarray, noise):
    data = asarray(np.float32(X))
    model = OvercompleteICA(3, noise=noise).fit(data)
    actual, cleaned = model.transform(data), model.remove(data, [0, -1])
    assert type(actual) is type(cleaned) is type(model.mixing_) is type(data)
    assert actual.dtype == cleaned.dtype == model.mixing_.dtype == data.dtype
    assert_recovers(actual, S)
    np.testing.assert_allclose(
        to_host(actual), OvercompleteICA(3, noise=noise).fit_transform(X), atol=0.01
    )


def test_sources_are_normalized_sorted_and_invertible():
    model = OvercompleteICA(3).fit(X + 5)
    actual = model.transform(X + 5)
    np.testing.assert_allclose(actual.std(axis=0), 1, rtol=1e-5)
    np.testing.assert_allclose(model.inverse_transform(actual), X + 5, atol=1e-12)
    expected = model.inverse_transform(actual * [0, 1, 0])
    np.testing.assert_allclose(model.remove(X + 5, [0, 2]), expected, atol=1e-12)
    np.testing.assert_array_equal(model.remove(X, []), X)
    assert np.all(np.diff(model.explained_variance_ratio_) < 0)
    new_sources = make_notes(seed=1, n_samples=3000)
    assert_recovers(model.transform(new_sources @ MIXING.T + 5), new_sources, above=0.95)


def test_chunked_recovery_matches_unchunked(monkeypatch):
    model = OvercompleteICA(3, frame_length=64).fit(X)
    expected = model.transform(X)
    monkeypatch.setattr(recovery, "_CPU_VALUES_PER_CHUNK", 1)
    np.testing.assert_allclose(model.transform(X), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "rtol"), [((2, 5), 1e-5), ((3, 5), 1e-5), ((5, 9), 1e-5), ((10, 14), 0.01)]
)
def test_l1_norm_matches_linear_program(shape, rtol):
    rng = np.random.default_rng(0)
    mixing, mixtures = rng.normal(size=shape), np.float32(rng.normal(size=(shape[0], 10)))
    mixing /= np.linalg.norm(mixing, axis=0)
    system = recovery.build_system(mixing, np.zeros((shape[0],) * 2), mixtures)
    actual = recovery.minimize_l1_norm(mixtures, system)
    costs, signed_mixing = np.ones(2 * shape[1]), np.c_[mixing, -mixing]
    expected_norms = [linprog(costs, A_eq=signed_mixing, b_eq=column).fun for column in mixtures.T]
    np.testing.assert_allclose(mixing @ actual, mixtures, atol=2e-3)
    np.testing.assert_allclose(abs(actual).sum(axis=0), expected_norms, rtol=rtol)


@pytest.mark.parametrize("domain", [None, "stft"])
def test_time_domain_sparse_sources_are_recovered(domain):
    S, mixing = make_spikes(5), np.c_[np.eye(3), [1, 1, 1], [1, -1, 0.5]]
    model = OvercompleteICA(domain=domain)
    assert_recovers(model.fit_transform(S @ mixing.T + 3), S, above=0.95)
    assert (model.n_components_, model.frame_length_) == (5, 1)
    assert compute_max_angle(model.mixing_, mixing) < 0.1


def test_custom_transform_is_applied_but_not_saved(tmp_path):
    pair = [lambda x, f=f: f(x, axis=0, norm="ortho") for f in (scipy.fft.dct, scipy.fft.idct)]
    S = pair[1](make_spikes())
    model = OvercompleteICA(domain=pair).fit(S @ MIXING.T)
    assert_recovers(model.transform(S @ MIXING.T), S, above=0.95)
    model.save(tmp_path / "model")
    with pytest.raises(ValueError, match="was not saved"):
        load(tmp_path / "model").transform(X)
    loaded = load(tmp_path / "model").set_params(domain=pair)
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))
    with pytest.raises(ValueError, match="along axis 0"):
        OvercompleteICA(domain=(np.fft.fft, np.fft.ifft)).fit(X)


def test_white_noise_source_is_recovered():
    S = np.c_[make_notes(2), 0.1 * np.random.default_rng(0).normal(size=8000)]
    assert_recovers(OvercompleteICA(3).fit_transform(S @ MIXING.T), S, above=0.95)


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize(
    "modify_input",
    [
        lambda X: np.float32(np.c_[X, -X.sum(axis=1)]),
        lambda X: np.float32(np.c_[X, -X.sum(axis=1)]).astype(float) * 1e-6,
        lambda X: np.round(np.c_[X, -X.sum(axis=1)] * 100),
        lambda X: np.c_[X, X[:, 0]] + 1e-3 * np.random.default_rng(0).normal(size=(len(X), 3)),
        lambda X: np.c_[0 * X[:, 0], X, X[:, 1], 0 * X[:, 0] + 7.3],
        lambda X: np.float32(X * 1e30),
        lambda X: np.float32(X * [1e-21, 1]),
        lambda X: X * 1e-250,
        lambda X: np.float32(X + 1e4),
        lambda X: np.int16(X * 1000),
        lambda X: np.asfortranarray(X).tolist(),
    ],
)
def test_rank_scale_and_dtype_do_not_affect_recovery(modify_input, n_components):
    model = OvercompleteICA(n_components)
    with np.errstate(all="raise"):
        actual = model.fit(modify_input(X)).transform(modify_input(X))
    assert_recovers(actual, S)
    assert (model.n_components_, len(model.whitening_)) == (3, 2)


@pytest.mark.parametrize(("n_channels", "n_components"), [(3, 3), (3, None), (8, 3), (8, None)])
def test_determined_and_overdetermined_mixtures_are_recovered(n_channels, n_components):
    rng = np.random.default_rng(0)
    X = S @ rng.normal(size=(3, n_channels)) + 1e-3 * rng.normal(size=(len(S), n_channels))
    actual = OvercompleteICA(n_components).fit_transform(X)
    assert actual.shape == S.shape
    assert_recovers(actual, S, above=0.999)


def test_zero_padding_adds_no_component():
    padded = np.r_[np.zeros((20_000, 2)), X + 0.2 * MIXING[:, 0]]
    model = OvercompleteICA().fit(padded)
    assert model.n_components_ == 3
    assert compute_max_angle(model.mixing_, MIXING) < 0.1


@pytest.mark.parametrize("domain", ["stft", "dct", None])
@pytest.mark.parametrize("n_components", [None, 3])
def test_dense_sources_emit_one_warning(domain, n_components):
    X = np.random.default_rng(0).normal(size=(20_000, 3)) @ MIXING.T
    with pytest.warns(IdentifiabilityWarning, match="No component is identifiable") as caught:
        actual = OvercompleteICA(n_components, domain=domain).fit_transform(X)
    assert len(caught) == 1
    assert np.isfinite(actual).all()


def test_excess_n_components_warns():
    with pytest.warns(IdentifiabilityWarning, match=r"Components \[3\] are not"):
        OvercompleteICA(4).fit(X)
    with pytest.warns(RankWarning, match="reduced to 1"):
        assert OvercompleteICA(3).fit(X[:, [0, 0]]).n_components_ == 1


def test_wide_input_warns_and_is_invertible():
    X = np.random.default_rng(0).laplace(size=(10, 30))
    with pytest.warns(IdentifiabilityWarning), pytest.warns(RankWarning, match="transposed"):
        model = OvercompleteICA().fit(X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-9)


def test_invalid_input_error_names_the_cause():
    X_nan = X.copy()
    X_nan[17, 1] = np.nan
    for method in OvercompleteICA().fit, OvercompleteICA().fit(X).transform:
        with pytest.raises(ValueError, match="NaN, first at row 17, column 1"):
            method(X_nan)
    with pytest.raises(MemoryError, match="Lower n_components"):
        OvercompleteICA().fit(np.broadcast_to(np.arange(1000.0), (10**11, 1000)))
    invalid_params = {"n_components": 0, "domain": "x", "frame_length": 8000, "noise": -1}
    for name, value in invalid_params.items():
        with pytest.raises(ValueError, match=f"{name} must be"):
            OvercompleteICA(**{name: value}).fit(X)


@pytest.mark.filterwarnings("ignore")
def test_estimator_passes_scikit_learn_checks():
    check_estimator(OvercompleteICA())


def test_format_1_model_loads():
    model = load(SAVED_MODELS / "overcompleteica-format-1.npz")
    assert compute_max_angle(model.mixing_, MIXING) < 0.1
    assert_recovers(model.transform(X), S)


def test_source_that_is_too_weak_to_separate_is_reported():
    S, angles = load_sounds(4)[:80_000], np.radians([10, 55, 100, 145])
    mixing = np.column_stack([np.cos(angles), np.sin(angles)])
    assert OvercompleteICA().fit(S * [0, 1, 1, 1] @ mixing).n_components_ == 3  # without a warning
    with pytest.warns(IdentifiabilityWarning, match="another source besides the 3 components"):
        OvercompleteICA().fit(S * [0.05, 1, 1, 1] @ mixing)
