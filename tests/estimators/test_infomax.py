"""Infomax against its likelihood, known sources and python-picard."""

import jax
import numpy as np
import pytest
from scipy.integrate import quad
from sklearn.utils.estimator_checks import parametrize_with_checks

from ica_engine import IdentifiabilityWarning, Infomax, solvers
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index

from ..support import assert_recovers, make_mixture, skip_outside_ci


def make_sub_and_super_gaussian_mixture(n_samples=5000, seed=0):
    rng = np.random.default_rng(seed)
    S = np.c_[rng.laplace(size=(n_samples, 3)), rng.uniform(-1, 1, size=(n_samples, 3))]
    mixing = rng.normal(size=(6, 6))
    return S @ mixing.T, S, mixing


def compute_likelihood_terms(Y, extended):
    """Return the mean log density and the (n, n) relative gradient of outputs Y, (n_samples, n).

    Each output is first rescaled to its maximum-likelihood scale.
    """
    signs = np.sign(np.mean(1 - np.tanh(Y) ** 2 - Y * np.tanh(Y), axis=0)) if extended else 1
    score = np.zeros_like(Y)
    scale = np.ones(Y.shape[1])
    for _ in range(500):
        score = signs * np.tanh(scale * Y) + extended * scale * Y
        scale /= np.mean(score * scale * Y, axis=0) ** 0.4
    Y = scale * Y
    normalizers = [
        quad(lambda y, s=s: np.exp(-extended * y * y / 2) / np.cosh(y) ** s, -30, 30)[0]
        for s in np.broadcast_to(signs, scale.shape)
    ]
    energy = np.mean(signs * np.log(np.cosh(Y)) + extended * Y * Y / 2, axis=0)
    return np.sum(np.log(scale / normalizers) - energy), score.T @ Y / len(Y) - np.eye(len(scale))


@pytest.mark.parametrize("tol", [1e-5, 1e-9])
@pytest.mark.parametrize("extended", [True, False])
def test_tol_bounds_the_gradient_and_the_objective_is_the_likelihood(extended, tol):
    Z = solvers.whiten(
        make_sub_and_super_gaussian_mixture()[0] if extended else make_mixture().X
    ).white
    result = solvers.infomax(Z, np.eye(Z.shape[1]), extended=extended, tol=tol)
    log_density, gradient = compute_likelihood_terms(Z @ result.unmixing.T, extended)
    assert result.converged
    assert result.n_iter < 40
    assert abs(gradient).max() < 1.5 * tol
    expected = log_density + np.linalg.slogdet(result.unmixing)[1]
    np.testing.assert_allclose(result.objective, expected, atol=1e-5)


@pytest.mark.parametrize("orthogonal", [False, True])
def test_sub_and_super_gaussian_sources_are_separated_on_every_backend(asarray, orthogonal):
    X, S, _ = make_sub_and_super_gaussian_mixture()
    model = Infomax(orthogonal=orthogonal, n_restarts=2).fit(asarray(X))
    sources = to_host(model.transform(asarray(X)))
    assert_recovers(sources, S)
    assert model.n_iter_ < 30
    assert np.allclose(np.corrcoef(sources.T), np.eye(6), atol=1e-5) == orthogonal
    expected = Infomax(orthogonal=orthogonal).fit_transform(X)
    np.testing.assert_allclose(sources, expected, atol=2e-3)
    np.testing.assert_allclose(to_host(model.components_ @ model.mixing_), np.eye(6), atol=1e-9)


@pytest.mark.parametrize(("orthogonal", "extended"), [(False, True), (True, True), (False, False)])
def test_unmixing_matches_picard(orthogonal, extended):
    try:
        from picard import picard
    except ModuleNotFoundError:
        skip_outside_ci("python-picard is not installed")
    X = make_sub_and_super_gaussian_mixture()[0] if extended else make_mixture(6, 5000).X
    K, W, _ = picard(X.T, ortho=orthogonal, extended=extended, tol=1e-8, random_state=0)
    model = Infomax(orthogonal=orthogonal, extended=extended, tol=1e-8).fit(X)
    assert amari_index(W @ K, model.mixing_) < 1e-6


def test_solver_converges_from_random_matrices_without_warm_start():
    X, _, mixing = make_sub_and_super_gaussian_mixture()
    whitened = solvers.whiten(X)
    w_inits = np.random.default_rng(0).normal(size=(6, 6, 6))
    result = solvers.infomax(whitened.white, w_inits, warm_start=False)
    assert result.converged.all()
    assert result.n_iter.max() < 120
    assert amari_index(result.unmixing @ whitened.whitening, mixing).max() < 0.04


def test_solver_runs_under_jit_and_vmap():
    Z = np.float32([solvers.whiten(make_mixture(3, seed=seed).X).white for seed in range(2)])
    w_inits = np.random.default_rng(0).normal(size=(2, 3, 3)).astype(np.float32)
    traced = jax.jit(jax.vmap(solvers.infomax))(Z, w_inits)
    assert traced.converged.all()
    np.testing.assert_allclose(traced.unmixing, solvers.infomax(Z, w_inits).unmixing, atol=1e-3)


def test_non_extended_model_warns_about_sub_gaussian_sources():
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(5000, 3)) @ rng.normal(size=(3, 3))
    with pytest.warns(IdentifiabilityWarning, match="extended=False"):
        Infomax(extended=False).fit(X)
    X, S, _ = make_sub_and_super_gaussian_mixture()
    model = Infomax(extended=False).fit(X)
    assert model.identifiable_.sum() == 3
    assert_recovers(model.transform(X)[:, model.identifiable_], S[:, :3], above=0.98)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([Infomax()])
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)
