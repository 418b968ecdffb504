"""The FastICA estimator against known sources and against scikit-learn."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import scipy.signal
import scipy.stats
from sklearn.decomposition import PCA
from sklearn.decomposition import FastICA as SklearnICA
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from ica_engine import FastICA, RankWarning, solvers
from ica_engine.metrics import amari_index

from ..support import assert_recovers, make_mixture


def evaluate_power(y, exponent):
    return y**exponent, (exponent * y ** (exponent - 1)).mean(axis=-1)


CONTRASTS = [
    {"fun": "logcosh"},
    {"fun": "logcosh", "fun_args": {"alpha": 1.6}},
    {"fun": "exp"},
    {"fun": "cube"},
    {"fun": evaluate_power, "fun_args": {"exponent": 3}},
]


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([FastICA(), FastICA(algorithm="deflation", n_restarts=2)])
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


def test_parameters_and_defaults_match_scikit_learn():
    actual, expected = (inspect.signature(cls).parameters for cls in (FastICA, SklearnICA))
    assert [name for name in expected if actual[name].default != expected[name].default] == [
        "random_state"
    ]


@pytest.mark.parametrize("contrast", CONTRASTS)
@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize(
    "options", [{"n_components": 4}, {"n_components": 4, "whiten": "arbitrary-variance"}]
)
def test_fit_matches_scikit_learn_up_to_order_and_sign(algorithm, contrast, options):
    X = make_mixture(n_channels=6).X + 0.1 * np.random.default_rng(1).normal(size=(2000, 6)) + 5
    options = {"algorithm": algorithm, "tol": 1e-14, "random_state": 3, **contrast, **options}
    model, reference = FastICA(**options).fit(X), SklearnICA(**options).fit(X)
    permutation = np.round(model.components_ @ reference.mixing_)
    for actual, expected in [
        (model.components_, permutation @ reference.components_),
        (model.mixing_, reference.mixing_ @ permutation.T),
        (model.whitening_, reference.whitening_),
        (model.mean_, reference.mean_),
        (model.transform(X), reference.transform(X) @ permutation.T),
    ]:
        np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("contrast", CONTRASTS)
@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_sub_and_super_gaussian_sources_are_recovered_from_long_data(algorithm, contrast):
    rng = np.random.default_rng(0)
    n_samples = 60_001
    S = np.c_[
        rng.laplace(size=(n_samples, 2)),
        rng.uniform(size=(n_samples, 2)),
        np.sin(np.arange(n_samples) * np.pi / 4),
    ]
    model = FastICA(algorithm=algorithm, **contrast)
    assert_recovers(model.fit_transform(S @ rng.normal(size=(5, 5))), S, above=0.999)
    assert model.identifiable_.all()
    assert model.n_iter_ <= 16


def test_step_size_adaptation_does_not_oscillate():
    rng = np.random.default_rng(0)
    S = np.c_[rng.laplace(size=(4000, 9)), rng.uniform(size=(4000, 3))]
    restarts = FastICA(n_restarts=200).fit(S @ rng.normal(size=(12, 12))).restarts_
    assert restarts.converged.all()
    assert restarts.n_iter.max() <= 14


def test_whiten_false_accepts_whitened_input_and_warns_otherwise():
    X, S, _ = make_mixture()
    whitened = PCA(whiten=True).fit_transform(X)
    model = FastICA(whiten=False).fit(whitened)
    assert_recovers(whitened @ model.components_.T, S)
    # Every direction explains the same variance, and the order is still reproducible.
    for options in {"whiten": False, "random_state": 1}, {"random_state": 2}:
        other = FastICA(**options).fit(whitened)
        np.testing.assert_allclose(other.components_, model.components_, atol=0.02)
    with pytest.warns(UserWarning, match="must be centered and white"):
        FastICA(whiten=False, max_iter=2000).fit(1.3 * whitened)


def test_fitted_attributes_follow_their_definitions():
    X = make_mixture(n_channels=6).X * [1, 2, 3, 4, 5, 6] + 9
    model = FastICA().fit(X)
    S = model.transform(X)
    np.testing.assert_allclose(S, (X - model.mean_) @ model.components_.T, atol=1e-12)
    np.testing.assert_allclose(S.T @ S / len(S), np.eye(4), atol=1e-12)
    np.testing.assert_allclose(model.mixing_, np.linalg.pinv(model.components_), atol=1e-10)
    loadings = np.corrcoef(X.T, S.T)[:6, 6:]
    np.testing.assert_allclose(model.explained_variance_ratio_, np.mean(loadings**2, axis=0))
    assert np.all(np.diff(model.explained_variance_ratio_) < 0)
    assert np.all(loadings.max(axis=0) > -loadings.min(axis=0))


def test_remove_preserves_the_residual_outside_the_component_subspace():
    X, S, mixing = make_mixture(n_samples=20_000, n_channels=7)
    noise = 0.05 * np.random.default_rng(1).normal(size=X.shape)
    model = FastICA(4).fit(X + noise)
    index = np.abs(model.components_ @ mixing[:, 0]).argmax()
    expected = S[:, 1:] @ mixing[:, 1:].T + noise
    cleaned = model.remove(X + noise, [index])
    assert np.std(cleaned - expected) < 0.04
    null_space = np.linalg.svd(model.mixing_)[0][:, 4:]
    np.testing.assert_allclose(cleaned @ null_space, (X + noise) @ null_space, atol=1e-12)
    for indices in index, [index, index], [index - 4], {index}, np.arange(4) == index:
        np.testing.assert_array_equal(model.remove(X + noise, indices), cleaned)
    for invalid_indices in [4], [-5], [0.5], ["0"], [True], [[0]], None:
        with pytest.raises(ValueError, match="indices must be"):
            model.remove(X, invalid_indices)


def test_n_components_follows_the_variance_fraction_and_the_rank():
    X = make_mixture(n_channels=6).X
    for fraction in 0.5, 0.9, 0.999999:
        assert FastICA(fraction).fit(X).n_components_ == PCA(fraction).fit(X).n_components_
    with pytest.warns(RankWarning, match="reduced to 4"):
        assert FastICA(5).fit(X).n_components_ == 4


def test_restarts_equal_single_fits_and_the_best_is_selected():
    X = make_mixture(6, 300).X
    w_inits = np.random.default_rng(0).normal(size=(5, 6, 6))
    model = FastICA(n_restarts=5, w_init=w_inits).fit(X)
    for w_init, components, score, n_iter, converged in zip(w_inits, *model.restarts_, strict=True):
        single = FastICA(w_init=w_init).fit(X)
        np.testing.assert_allclose(components, single.components_, atol=1e-4)
        assert (n_iter, converged) == (single.n_iter_, single.converged_)
        assert score == pytest.approx(single.restarts_.score[0], rel=1e-4)
    best_index = model.restarts_.score.argmax()
    np.testing.assert_array_equal(model.components_, model.restarts_.components[best_index])


def test_select_chooses_the_restart():
    X = make_mixture(6, 300).X

    def compute_first_kurtosis(sources):
        return scipy.stats.kurtosis(sources[:, 0])

    model = FastICA(algorithm="deflation", n_restarts=8, select=compute_first_kurtosis).fit(X)
    scores = [
        compute_first_kurtosis((X - model.mean_) @ unmixing.T)
        for unmixing in model.restarts_.components
    ]
    np.testing.assert_allclose(model.restarts_.score, scores)
    assert compute_first_kurtosis(model.transform(X)) == pytest.approx(max(scores))
    assert np.ptp(scores) > 0.01
    for invalid_select, message in (lambda S: S[0], "one number"), (lambda S: np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            FastICA(select=invalid_select).fit(X)


@pytest.mark.parametrize("fun", ["logcosh", "exp", "cube"])
@pytest.mark.parametrize("n_gaussian", [1, 4])
def test_identifiable_excludes_mixtures_of_gaussian_sources(n_gaussian, fun):
    rng = np.random.default_rng(0)
    S = np.c_[rng.laplace(size=(5000, 4)), rng.normal(size=(5000, n_gaussian))]
    X = S @ rng.normal(size=(S.shape[1], S.shape[1]))
    model = FastICA(fun=fun).fit(X)
    recoverable = S if n_gaussian == 1 else S[:, :4]
    assert model.identifiable_.sum() == recoverable.shape[1]
    assert_recovers(model.transform(X)[:, model.identifiable_], recoverable, above=0.97)


@pytest.mark.parametrize("shape", [(200, 2), (500, 20), (20_000, 12)])
@pytest.mark.parametrize("ar_coefficient", [0, 0.9])
def test_white_or_colored_gaussian_noise_is_not_identifiable(shape, ar_coefficient):
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=shape)
        with pytest.warns(UserWarning, match="No component is identifiable"):
            FastICA().fit(scipy.signal.lfilter([1], [1, -ar_coefficient], noise, axis=0))


def test_slow_periodic_sources_are_identifiable():
    t = np.linspace(0, 8, 2000)
    S = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), scipy.signal.sawtooth(2 * np.pi * t)]
    assert FastICA().fit(S @ [[1, 0.5, 1.5], [1, 2, 1], [1, 1, 2]]).identifiable_.all()


@pytest.mark.parametrize("shape", [(8, 5000), (24, 40_000)])
def test_accuracy_matches_scikit_learn(shape):
    total_error = sklearn_error = 0
    for seed in range(4):
        X, _, mixing = make_mixture(*shape, seed=seed)
        total_error += amari_index(FastICA().fit(X).components_, mixing)
        sklearn_error += amari_index(SklearnICA(random_state=0).fit(X).components_, mixing)
    assert total_error < 1.005 * sklearn_error


@pytest.mark.filterwarnings("ignore:X has 300 samples")
@pytest.mark.parametrize("shape", [(4, 3_200_000, 4), (32, 400_000, 32), (5, 300, 45_000)])
def test_fit_allocates_less_memory_than_its_input(shape):
    X = make_mixture(*shape).X
    tracemalloc.start()
    try:
        FastICA(shape[0]).fit(X)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 0.75 * X.nbytes


def test_pipeline_supports_feature_names_and_pickling():
    X, S, _ = make_mixture()
    dataframe = pd.DataFrame(X, columns=list("abcd"))
    pipeline = make_pipeline(FastICA(), LinearRegression()).fit(dataframe, S[:, 0])
    assert pickle.loads(pickle.dumps(pipeline)).score(dataframe, S[:, 0]) > 0.999
    model = pipeline[0].set_output(transform="pandas")
    assert list(model.transform(dataframe)) == [f"fastica{i}" for i in range(4)]
    for method in model.transform, lambda X: model.remove(X, [0]):
        with pytest.raises(ValueError, match="same order"):
            method(dataframe[list("bacd")])
    assert not hasattr(model.fit(X), "feature_names_in_")


def test_progress_bar_counts_iterations(capsys):
    model = FastICA(progress=True).fit(make_mixture().X)
    assert f"{model.n_iter_}/{model.n_iter_}" in capsys.readouterr().err


@pytest.mark.parametrize(
    "options",
    [
        *({"n_components": value} for value in (0, -1, 1.5, 2.0, True, "2")),
        *({"w_init": value} for value in (np.eye(3), np.ones((4, 4)), np.full((4, 4), np.nan))),
        *({"fun": value} for value in ("tanh", lambda y: (y, 1.0), lambda y: (y * np.nan, y))),
        *({"tol": value} for value in (-1, np.nan, None)),
        {"algorithm": "fast"},
        {"whiten": True},
        {"whiten_solver": "qr"},
        {"fun_args": 2},
        {"max_iter": 0},
        {"backend": "torch"},
        {"standardize": "yes"},
        {"n_restarts": 0},
        {"select": "best"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_invalid_parameter_error_names_the_parameter(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        FastICA(**options).fit(make_mixture().X)


def test_unfitted_model_and_wrong_column_count_raise():
    X = make_mixture().X
    with pytest.raises(NotFittedError):
        FastICA().remove(X, [0])
    with pytest.raises(ValueError, match="3 columns, but the model has 4"):
        FastICA().fit(X).inverse_transform(X[:, :3])


@pytest.mark.parametrize("shape", [(3000, 12), (12_000, 8)], ids=str)
def test_deflation_on_large_data_extracts_the_most_accurate_sources_first(shape):
    rng = np.random.default_rng(0)
    S = rng.laplace(size=shape)
    S[:, ::2] = rng.uniform(-2.5, 2.5, size=S[:, ::2].shape)
    mixing = rng.normal(size=(shape[1], shape[1]))

    X, options = S @ mixing.T, {"algorithm": "deflation", "fun": "cube"}
    Z = solvers.whiten(X).white
    unmixing = solvers.fastica(Z, rng.normal(size=mixing.shape), **options).unmixing
    is_uniform = scipy.stats.kurtosis(Z @ unmixing.T) < 0
    assert is_uniform.tolist() == [True] * (len(unmixing) // 2) + [False] * (len(unmixing) // 2)
    model, reference = (cls(random_state=0, **options).fit(X) for cls in (FastICA, SklearnICA))
    assert amari_index(model.components_, mixing) < amari_index(reference.components_, mixing)
