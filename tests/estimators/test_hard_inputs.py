"""Inputs that break other ICA libraries. Every estimator must handle them with its defaults."""

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning

from ica_engine import RankWarning
from ica_engine.backends.arrays import to_host

from ..estimator_cases import every_method, every_method_and_seed, exhaustive_methods, other_methods
from ..support import assert_recovers


def make_average_referenced_mixture(case, seed, dtype=np.float64):
    X, S, _ = case.make_mixture(n_channels=5, seed=seed)
    X = X.astype(dtype)
    return X - X.mean(axis=1, keepdims=True), S


def assert_separates(model, X, S):
    assert_recovers(model.fit_transform(X), S)
    assert model.n_components_ == S.shape[1]
    assert model.converged_


@pytest.mark.parametrize("reference_dtype", [np.float64, np.float32])
@pytest.mark.parametrize(
    "convert", [np.asarray, np.float32, lambda X: np.float32(X).astype(float) * 1e-6]
)
@every_method_and_seed
def test_average_referenced_data_is_separated(case, seed, reference_dtype, convert):
    X, S = make_average_referenced_mixture(case, seed, dtype=reference_dtype)
    assert_separates(case.make_estimator(), convert(X), S)


@every_method_and_seed
def test_average_referenced_data_with_strong_common_mode_is_separated(case, seed):
    X, S, _ = case.make_mixture(4, 2000, 5, seed)
    X = np.float32(X + 20 * np.sin(np.arange(2000))[:, None])
    assert_separates(case.make_estimator(), X - X.mean(axis=1, keepdims=True), S)


@exhaustive_methods
def test_average_referenced_data_is_separated_on_every_backend(case, asarray):
    X, S = make_average_referenced_mixture(case, 0, dtype=np.float32)
    assert_separates(case.make_estimator(), asarray(X), S)


@pytest.mark.parametrize("n_samples", [2000, 50_000])
@pytest.mark.parametrize("convert", [np.int16, np.float64, lambda X: np.float32(X * 0.37e-6)])
@every_method_and_seed
def test_integer_quantized_average_referenced_data_is_separated(case, seed, convert, n_samples):
    X, S, _ = case.make_mixture(4, min(n_samples, case.max_samples), 5, seed)
    X = convert(np.round(100 * (X - X.mean(axis=1, keepdims=True))))
    model = case.make_estimator().fit(X)
    sources = model.transform(X)
    assert model.identifiable_.sum() == 4
    assert_recovers(sources[:, model.identifiable_], S)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@every_method_and_seed
def test_refit_after_remove_detects_the_reduced_rank(case, seed, dtype):
    X = case.make_mixture(seed=seed).X.astype(dtype)
    cleaned = case.make_estimator().fit(X).remove(X, [0, 2]).astype(np.float32)
    assert case.make_estimator().fit(cleaned).n_components_ == 2


@pytest.mark.parametrize("channel_index", [0, 4])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("kind", ["zero", "constant", "jittering constant", "duplicate"])
@every_method
def test_constant_or_duplicate_channel_adds_no_component(case, kind, channel_index, dtype):
    X, S, _ = case.make_mixture()
    X = X.astype(dtype)
    jitter = np.where(np.arange(len(X)) % 3, dtype(0.1), np.nextafter(dtype(0.1), dtype(1)))
    channel = {"zero": 0, "constant": 7.3, "jittering constant": jitter, "duplicate": X[:, 1]}[kind]
    X = np.insert(X, channel_index, channel, axis=1)
    model = case.make_estimator()
    assert_separates(model, X, S)
    np.testing.assert_array_equal(model.remove(X, []), X)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e-4)


@pytest.mark.parametrize(
    ("scales", "dtype"),
    [
        *((scale, dtype) for scale in (1e-21, 1e30) for dtype in (np.float64, np.float32)),
        (1e-250, np.float64),
        (1e250, np.float64),
        ([1e-13, 1e-13, 1e-5, 1e-5], np.float32),
        ([1, 1e-21, 1, 1], np.float64),
        ([1, 1e-21, 1, 1], np.float32),
        ([1e200, 1e-200, 1, 1], np.float64),
    ],
    ids=str,
)
@every_method_and_seed
def test_sources_do_not_depend_on_channel_scales(case, seed, scales, dtype):
    X, S, _ = case.make_mixture(seed=seed)
    scaled = (X * scales).astype(dtype)
    model = case.make_estimator()
    assert_separates(model, scaled, S)
    reconstructed = model.inverse_transform(model.transform(scaled))
    np.testing.assert_allclose(reconstructed / np.asarray(scales), X, atol=1e-3)
    # Channel scales change neither the order nor the signs.
    correlations = np.mean(model.transform(scaled) * case.make_estimator().fit_transform(X), axis=0)
    assert correlations.min() > 0.99


@pytest.mark.parametrize("noise_std", [0, 0.01])
@pytest.mark.parametrize("scale", [1e-3, 1e-13])
@every_method_and_seed
def test_dimension_reduction_keeps_sources_of_small_scale_channels(case, seed, scale, noise_std):
    _, S, mixing = case.make_mixture(n_channels=8, seed=seed)
    mixing[:4, 2:] = 0
    X = S @ mixing.T + noise_std * np.random.default_rng(1).normal(size=(len(S), 8))
    X[:, 4:] *= scale
    assert_separates(case.make_estimator(n_components=4), X, S)


@pytest.mark.parametrize(
    ("amplitude", "dtype", "n_components"),
    [(1e-5, np.float64, None), (1e-5, np.float32, None), (1e-10, np.float64, 4)],
)
@every_method_and_seed
def test_weak_source_is_recovered(case, seed, amplitude, dtype, n_components):
    _, S, mixing = case.make_mixture(seed=seed)
    X = (S * [1, 1, 1, amplitude]) @ mixing.T
    assert_separates(case.make_estimator(n_components=n_components), X.astype(dtype), S)


@pytest.mark.parametrize(("offset", "dtype"), [(1e4, np.float32), (1e11, np.float64)])
@every_method_and_seed
def test_data_with_large_offset_is_separated(case, seed, offset, dtype):
    X, S, _ = case.make_mixture(seed=seed)
    assert_separates(case.make_estimator(), (X + offset).astype(dtype), S)
    X, S = make_average_referenced_mixture(case, seed)
    assert_separates(case.make_estimator(), (X + offset).astype(dtype), S)


def set_read_only(X):
    X.flags.writeable = False
    return X


@pytest.mark.parametrize(
    "convert",
    [
        np.int16,
        np.ndarray.tolist,
        pd.DataFrame,
        np.asfortranarray,
        set_read_only,
        np.ma.masked_invalid,
        np.longdouble,
        lambda X: np.repeat(X, 2, axis=1)[:, ::2],
        lambda X: X[::-1].copy()[::-1],
        lambda X: X.astype(">f8"),
        lambda X: X.astype(object),
        lambda X: pd.DataFrame(X, columns=list("abcd")).astype("Int64"),
    ],
)
@every_method
def test_array_like_inputs_give_the_same_sources_and_are_not_modified(case, convert):
    X = np.round(case.make_mixture().X * 1000)
    converted = convert(X.copy())
    model = case.make_estimator()
    sources = model.fit_transform(converted)
    model.remove(converted, [0])
    assert sources.dtype == np.float64
    np.testing.assert_allclose(sources, case.make_estimator().fit_transform(X), atol=1e-4)
    np.testing.assert_array_equal(np.asarray(converted, dtype=float), X)


@every_method
def test_float16_input_is_fitted_in_float32(case):
    X, S = make_average_referenced_mixture(case, 0)
    model = case.make_estimator()
    assert_separates(model, X.astype(np.float16), S)
    assert model.components_.dtype == np.float32


def assert_wide_data_is_fitted(case, dtype, asarray):
    X = np.random.default_rng(0).laplace(size=(10, 30)).astype(dtype)
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        model = case.make_estimator().fit(asarray(X))
    assert any(w.category is RankWarning and "transposed" in str(w.message) for w in caught)
    assert model.n_components_ == 9
    reconstructed = to_host(model.inverse_transform(model.transform(asarray(X))))
    np.testing.assert_allclose(reconstructed, X, atol=200 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@exhaustive_methods
def test_wide_data_is_fitted_with_a_warning_on_every_backend(case, dtype, asarray):
    assert_wide_data_is_fitted(case, dtype, asarray)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@other_methods
def test_wide_data_is_fitted_with_a_warning(case, dtype):
    assert_wide_data_is_fitted(case, dtype, np.asarray)


@pytest.mark.filterwarnings("ignore::UserWarning")
@every_method
def test_square_wave_and_cauchy_mixture_gives_finite_sources(case):
    square = np.sign(np.sin(np.linspace(0, 100, 1000)))
    for seed in range(2000 if case.exhaustive else 20):
        rng = np.random.default_rng(seed)
        X = np.c_[square, rng.standard_cauchy(1000)] @ rng.normal(size=(2, 2))
        model = case.make_estimator(**case.filter_parameters(random_state=seed))
        assert np.isfinite(model.fit_transform(X.astype(np.float32))).all()


@every_method_and_seed
def test_gaussian_sources_give_one_warning(case, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(2000, 4)) @ rng.normal(size=(4, 4))
    with pytest.warns(UserWarning, match="No component is identifiable") as caught:
        model = case.make_estimator().fit(X)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert not model.identifiable_.any()
    assert np.isfinite(model.transform(X)).all()


@every_method
def test_reaching_max_iter_emits_a_convergence_warning(case):
    with pytest.warns(ConvergenceWarning, match=r"last change was \d\.\d\de-\d\d"):
        model = case.make_estimator(max_iter=2, **case.filter_parameters(n_restarts=3)).fit(
            case.make_mixture().X
        )
    assert model.converged_ is False
    assert model.n_iter_ == 2
    assert model.restarts_.converged.tolist() == [False] * model.n_restarts


@every_method_and_seed
def test_seeds_agree_on_order_and_signs(case, seed):
    # Deflation's solution depends on the order of extraction, so it needs more samples.
    is_deflation = case.make_estimator().get_params().get("algorithm") == "deflation"
    X = case.make_mixture(n_samples=100_000 if is_deflation else 2000, seed=seed).X
    expected = case.make_estimator().fit_transform(X)
    for random_state in range(1, 6 if case.exhaustive else 3):
        actual = case.make_estimator(
            **case.filter_parameters(random_state=random_state)
        ).fit_transform(X)
        assert np.mean(expected * actual, axis=0).min() > 0.99


@pytest.mark.parametrize("n_samples", [2000, 200_000])
@pytest.mark.parametrize("scale", [1, 1e-30])
@every_method
def test_fit_and_transforms_raise_no_floating_point_error(case, scale, n_samples):
    X, S, _ = case.make_mixture(n_samples=min(n_samples, case.max_samples))
    X = np.c_[X * scale, np.zeros(len(X))].astype(np.float32)
    with np.errstate(all="raise"):
        model = case.make_estimator().fit(X)
        sources = model.transform(X)
        model.inverse_transform(sources), model.remove(X, [1])
        assert np.geterr()["under"] == "raise"
    assert_recovers(sources, S)
