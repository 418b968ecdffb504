"""The adaptive-density ICA estimator: accuracy, likelihood, robustness and backends."""

from itertools import product

import jax
import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import FastICA as SklearnICA
from sklearn.utils.estimator_checks import parametrize_with_checks

from asv_bench.benchmarks.densities import DENSITIES, make_problem
from ica_engine import ICA, FastICA, solvers
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index, mutual_information_reduction

from ..support import assert_recovers


def compute_amari_error(model, X, mixing):
    return amari_index(model.fit(X).components_, mixing)


@pytest.mark.parametrize(
    ("name", "max_error"),
    [
        *[(name, 0.004) for name in ("exponential", "chi-squared", "sinusoid", "spikes", "Cauchy")],
        *[(name, 0.004) for name in ("binary", "Poisson", "sparse")],
        *[(name, 0.008) for name in ("uniform", "log-normal", "2 even, apart")],
        ("2 skewed, apart", 0.01),  # its Cramér-Rao bound is 0.006
        *[(name, 0.03) for name in ("Laplace", "gamma", "beta")],
    ],
)
def test_each_density_is_separated_within_its_error_bound(name, max_error):
    errors = []
    for seed in range(4):
        model = ICA()
        errors.append(compute_amari_error(model, *make_problem([name], 3, 2000, seed)[:2]))
        assert model.converged_
        assert model.identifiable_.all()
        assert model.n_iter_ < (160 if name in ("sparse", "Cauchy") else 80)
    assert np.mean(errors) < max_error


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_error_is_about_a_third_of_scikit_learn_error():
    """The geometric mean of the ratio of Amari indices is 0.345, up to its sampling error.

    Over 2,560 such problems, the log ratio has mean log(0.345) and standard deviation 0.74, and
    scikit-learn is more accurate in 2.7%. One third is thus the expected ratio, not an upper
    bound. The ratio of arithmetic means is unsuitable: rare poor fits dominate it.
    """
    ratios = []
    for n_sources, seed in product((4, 8), range(64)):
        X, mixing, _ = make_problem(DENSITIES, n_sources, 4000, seed)
        ratios.append(
            compute_amari_error(ICA(), X, mixing)
            / compute_amari_error(SklearnICA(random_state=0), X, mixing)
        )
    log_ratios, standard_error = np.log(ratios), 0.74 / np.sqrt(len(ratios))
    assert log_ratios.mean() < np.log(0.345) + 3 * standard_error  # a ratio of 0.42
    assert np.sum(log_ratios >= 0) <= stats.binom.ppf(0.9999, len(ratios), 0.027)


def test_error_approaches_the_cramer_rao_bound_on_smooth_sources():
    # For Student's t with 5 degrees of freedom, the variance times the Fisher information is 1.25.
    bound = np.sqrt(2 / np.pi * 1.25 / (1.25**2 - 1) / 5000)
    errors = [
        compute_amari_error(ICA(), *make_problem(["Student 5"], 6, 5000, seed)[:2])
        for seed in range(6)
    ]
    assert np.mean(errors) < 1.15 * bound


def test_objective_is_the_negative_entropy():
    rng = np.random.default_rng(0)
    distributions = [
        stats.laplace(scale=0.5**0.5),
        stats.gamma(4, scale=0.5),
        stats.logistic(scale=0.5513),
    ]
    X = np.column_stack(
        [distribution.rvs(50_000, random_state=rng) for distribution in distributions]
    )
    (score,) = ICA().fit(X).restarts_.score
    assert score == pytest.approx(
        -sum(distribution.entropy() for distribution in distributions), abs=0.015
    )


@pytest.mark.parametrize("n_samples", [50, 200, 2000])
def test_likelihood_does_not_decrease_with_iterations(n_samples):
    for seed in range(6):
        Z = solvers.whiten(make_problem(DENSITIES, 4, n_samples, seed)[0]).white
        w_init = solvers.fastica(Z, np.eye(4)).unmixing
        objectives = [
            solvers.ica(Z, w_init, warm_start=False, max_iter=n).objective for n in (1, 5, 500)
        ]
        assert np.all(np.diff(objectives) > -1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_error_on_short_data_is_below_that_of_a_fixed_contrast():
    problems = [make_problem(["Laplace", "uniform"], 3, 150, seed)[:2] for seed in range(30)]
    adaptive_error, fixed_error = (
        np.mean([compute_amari_error(model, *problem) for problem in problems])
        for model in (ICA(), FastICA())
    )
    assert adaptive_error < fixed_error


@pytest.mark.parametrize(("n_outliers", "amplitude"), [(10, 10), (100, 30), (1, 1000), (5, 300)])
def test_fit_is_robust_to_outliers_in_every_direction(n_outliers, amplitude):
    errors = []
    for seed in range(4):
        X, mixing, _ = make_problem(["Laplace", "uniform", "2 even, apart"], 3, 2000, seed)
        X[:n_outliers] += (
            amplitude * np.random.default_rng(seed).normal(size=(n_outliers, 3)) @ mixing.T
        )
        errors.append(compute_amari_error(ICA(), X, mixing))
    assert np.mean(errors) < 0.04


def test_correlated_sources_stay_correlated():
    rng = np.random.default_rng(0)
    S = np.sin(rng.uniform(0, 2 * np.pi, size=(300, 2)))
    S = S[S[:, 0] * S[:, 1] > -0.7]
    X = S @ rng.normal(size=(2, 2))
    estimated = ICA().fit_transform(X)
    expected = abs(np.corrcoef(S.T)[0, 1])
    assert expected > 0.1
    assert abs(np.corrcoef(estimated.T)[0, 1]) == pytest.approx(expected, abs=0.03)


def test_only_nongaussian_sources_are_identifiable():
    rng = np.random.default_rng(0)
    S = np.c_[rng.gamma(4, size=(5000, 2)), rng.uniform(size=5000), rng.normal(size=(5000, 3))]
    model = ICA().fit(X := S @ rng.normal(size=(6, 6)))
    assert model.identifiable_.sum() == 3
    assert_recovers(model.transform(X)[:, model.identifiable_], S[:, :3])
    assert mutual_information_reduction(X, model.components_) > 0


def test_backends_and_restarts_agree(asarray):
    X = make_problem(["exponential", "Laplace", "gamma"], 4, 2000, 0)[0]
    model = ICA(n_restarts=2).fit(asarray(X))
    sources = to_host(model.transform(asarray(X)))
    assert np.mean(sources * ICA().fit_transform(X), axis=0).min() > 0.9999
    assert to_host(model.stability_).min() > 0.9


@pytest.mark.parametrize("name", ["Laplace", "Cauchy", "sparse"])
def test_double_precision_reaches_a_tight_tolerance(name):
    model = ICA(tol=1e-9).fit(make_problem([name], 3, 5000, 0)[0])
    assert model.converged_
    assert model.n_iter_ < 200


def test_whitening_and_solver_run_under_jit_and_vmap_in_float32():
    problems = [make_problem(["exponential", "uniform"], 3, 2000, seed) for seed in range(2)]

    def fit(X):
        whitened = solvers.whiten(X)
        result = solvers.ica(whitened.white, jax.numpy.eye(3))
        return result.unmixing @ whitened.whitening, result.converged

    components, converged = jax.jit(jax.vmap(fit))(np.float32([X for X, _, _ in problems]))
    assert converged.all()
    assert amari_index(components, np.array([problem[1] for problem in problems])).max() < 0.012


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([ICA()])
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)
