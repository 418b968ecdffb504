"""`identifiable_` on Gaussian noise of any spectrum, and on sources that are slow but real."""

import dask.array
import numpy as np
import pytest
from PIL import Image
from scipy import signal

from asv_bench.accuracy.identifiability import draw_noise
from ica_engine import ICA, FastICA, fit_many
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.diagnostics.effective_size import (
    compute_autocorrelation,
    compute_variance_inflation,
)

from ...estimator_cases import every_method
from ...support import assert_recovers, get_data_file

pytestmark = pytest.mark.filterwarnings(
    "ignore::ica_engine.IdentifiabilityWarning", "ignore::sklearn.exceptions.ConvergenceWarning"
)

TIME = np.arange(10_000)[:, None]


def make_drift(shape, pole=0.995, seed=0):
    drift = signal.lfilter([1], [1, -pole], np.random.default_rng(seed).normal(size=shape), axis=0)
    return drift / drift.std(axis=0)


def mix_sources(S):
    return S @ np.random.default_rng(0).normal(size=(S.shape[1], S.shape[1]))


@pytest.mark.parametrize("order", [3, 4])
def test_variance_inflation_matches_the_formula_for_ar1(order):
    blocks = make_drift((2**17, 1), pole=0.9).reshape(1, 32, -1)
    actual = compute_variance_inflation(compute_autocorrelation(blocks), order)
    assert actual == pytest.approx((1 + 0.9**order) / (1 - 0.9**order), rel=0.05)


@pytest.mark.filterwarnings("ignore::ica_engine.RankWarning")
def test_false_positive_rate_is_at_most_five_percent():
    models = fit_many(FastICA(max_iter=50), map(draw_noise, range(1000, 1080)))
    assert sum(model.identifiable_.any() for model in models) <= 4


@every_method
@pytest.mark.parametrize("shape", [(60, 6), (900, 3), (3000, 4)])
def test_gaussian_drift_is_not_identifiable(case, shape):
    estimator = case.make_estimator(**case.filter_parameters(max_iter=30))
    assert not estimator.fit(make_drift(shape, pole=0.99)).identifiable_.any()


@pytest.mark.parametrize("shape", [(240, 48), (300, 20)])
def test_learned_densities_do_not_overfit_short_noise(shape):
    noise = np.random.default_rng(0).normal(size=shape)
    assert not ICA(max_iter=60).fit(noise).identifiable_.any()


def test_learned_densities_do_not_overfit_wide_noise():
    noise = np.random.default_rng(1).normal(size=(2500, 96))
    assert not ICA().fit(noise).identifiable_.any()


@pytest.mark.parametrize("load", [np.asarray, lambda X: dask.array.from_array(X, (30_000, 4))])
def test_correlation_longer_than_the_subsampled_blocks_is_detected(load):
    X = make_drift((100_000, 4), pole=0.9999)
    assert not FastICA(max_iter=10).fit(load(X)).identifiable_.any()


def assert_only_sources_are_identifiable(estimator, convert):
    S = np.random.default_rng(1).laplace(size=(10_000, 2))
    X = convert(mix_sources(np.c_[S, make_drift((10_000, 3))]))
    identifiable = to_host(estimator.fit(X).identifiable_)
    assert identifiable.sum() == 2
    assert_recovers(to_host(estimator.transform(X))[:, identifiable], S)


def test_sources_are_told_from_drift_on_every_backend(asarray):
    assert_only_sources_are_identifiable(FastICA(), asarray)


def test_sources_are_told_from_drift_by_negentropy():
    assert_only_sources_are_identifiable(ICA(), np.asarray)


@pytest.mark.parametrize("estimator_class", [FastICA, ICA])
@pytest.mark.parametrize(
    "make_sources",
    [
        lambda rng: np.sin(TIME * [0.004, 0.011, 0.023]),
        lambda rng: np.sin(TIME * [0.01, 0.023, 0.3]) + 0.4 * rng.normal(size=(10_000, 3)),
        lambda rng: np.cumprod(np.where(rng.random((10_000, 3)) < 0.005, -1.0, 1.0), axis=0),
    ],
    ids=["tones", "noisy tones", "telegraph signals"],
)
def test_slow_sources_are_identifiable(estimator_class, make_sources):
    S = make_sources(np.random.default_rng(0))
    model = estimator_class().fit(X := mix_sources(S))
    assert_recovers(model.transform(X), S, above=0.97)
    assert model.identifiable_.all()


def test_mixed_photographs_are_identifiable():
    images = [Image.open(get_data_file(name)) for name in ("camera.png", "chelsea.png")]
    S = np.column_stack([np.ravel(image.convert("L").resize((200, 200))) for image in images])
    assert FastICA().fit(mix_sources(S)).identifiable_.all()
