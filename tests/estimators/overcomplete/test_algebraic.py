"""The mixing matrix of sources that are sparse in no domain, from cumulants."""

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment
from scipy.stats import kstat

from ica_engine import IdentifiabilityWarning, OvercompleteICA, load
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.overcomplete.cumulant_equations import _convert_to_cumulants

THREE_CHANNELS = np.array([[1, 0, 0.2, 1, 1], [0, 1, 0.1, 1, -1], [0.1, 0, 1, 1, 0.5]])


def make_planar_mixing(degrees):
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def draw_uniform(n_sources, seed=0, n_samples=100_000):
    return np.random.default_rng(seed).uniform(-(3**0.5), 3**0.5, (n_samples, n_sources))


def assert_directions_match(model, mixing, max_degrees=3):
    estimate, expected = (x / np.linalg.norm(x, axis=0) for x in (to_host(model.mixing_), mixing))
    assert estimate.shape == expected.shape
    cosines = abs(estimate.T @ expected)
    matched = cosines[linear_sum_assignment(cosines, maximize=True)]
    assert matched.min() > np.cos(np.radians(max_degrees))
    assert to_host(model.identifiable_).all()


MIXING = make_planar_mixing([0, 60, 120])


@pytest.mark.parametrize("n_components", [None, 3])
@pytest.mark.parametrize("degrees", [(0, 60, 120), (10, 40, 100), (0, 20, 90), (20, 35, 50)])
def test_three_uniform_sources_in_two_channels(degrees, n_components):
    mixing = make_planar_mixing(degrees)
    X = draw_uniform(3, seed=sum(degrees)) @ mixing.T
    assert_directions_match(OvercompleteICA(n_components).fit(X), mixing)


@pytest.mark.parametrize("n_sources", [3, 4, 5])
def test_uniform_sources_in_three_channels(n_sources):
    mixing = THREE_CHANNELS[:, :n_sources]
    assert_directions_match(OvercompleteICA().fit(draw_uniform(n_sources) @ mixing.T), mixing)


@pytest.mark.parametrize("kind", ["tone", "skewed", "noise", "silent channel"])
def test_other_sources_and_sensors_do_not_bias_the_directions(kind):
    rng, sources, mixing = np.random.default_rng(1), draw_uniform(3), MIXING
    if kind == "tone":
        sources[:, 0] = 1.4 * np.sin(0.3 * np.arange(len(sources)))
    elif kind == "skewed":
        sources[:, 0] = rng.exponential(size=len(sources))
    elif kind == "silent channel":
        mixing = np.r_[MIXING, [[0, 0, 0]]]
    noise = (kind == "noise") * 0.3 * rng.normal(size=(len(sources), len(mixing)))
    assert_directions_match(OvercompleteICA().fit(sources @ mixing.T + noise + 5), mixing)


def test_sources_are_the_best_linear_estimates(asarray, tmp_path):
    sources = draw_uniform(3, n_samples=20_000) * [1, 0.8, 1.2]
    X = sources @ MIXING.T
    model = OvercompleteICA(3)
    estimates = to_host(model.fit_transform(asarray(X)))
    expected = X @ np.linalg.lstsq(X, sources)[0]
    assert abs(np.corrcoef(estimates.T, expected.T)[:3, 3:]).max(axis=0).min() > 0.999
    np.testing.assert_allclose(to_host(model.transform(asarray(X))), estimates, atol=1e-4)
    np.testing.assert_allclose(to_host(model.inverse_transform(asarray(estimates))), X, atol=1e-4)
    model.save(tmp_path / "model.npz")
    cleaned = X - estimates[:, :1] @ to_host(model.mixing_)[:, :1].T
    np.testing.assert_allclose(load(tmp_path / "model.npz").remove(X, [0]), cleaned, atol=1e-4)


def test_refit_to_sparse_sources_drops_the_linear_filters():
    model = OvercompleteICA().fit(draw_uniform(3, n_samples=20_000) @ MIXING.T)
    assert model.components_.shape == (3, 2)
    tones = np.sin(np.arange(8000)[:, None] * [0.2, 0.5, 1.3])
    assert not hasattr(model.fit(tones @ MIXING.T), "components_")


@pytest.mark.parametrize(
    "sources",
    [np.random.default_rng(0).normal(size=(20_000, 3)), draw_uniform(3, n_samples=100)],
    ids=["Gaussian", "too few samples"],
)
def test_undetermined_directions_give_a_warning(sources):
    with pytest.warns(IdentifiabilityWarning, match="No component is identifiable"):
        assert not OvercompleteICA(3).fit(sources @ MIXING.T).identifiable_.any()


def test_cumulants_match_the_k_statistics():
    x = np.random.default_rng(0).exponential(size=100_000)
    cumulants = _convert_to_cumulants(np.mean(x ** np.arange(5)[:, None], axis=1))
    np.testing.assert_allclose(cumulants[1:], [kstat(x, n) for n in range(1, 5)], rtol=1e-3)
