"""The default tolerances of ICA and Infomax, and the steps that shorten their fits."""

import numpy as np
import pytest
from scipy.linalg import expm
from sklearn.exceptions import ConvergenceWarning

from asv_bench.benchmarks.densities import make_problem
from asv_bench.benchmarks.genetic import make_experiments
from ica_engine import ICA, Infomax, solvers
from ica_engine.metrics import amari_index, r_sn
from ica_engine.solvers.adaptive import extrapolation
from ica_engine.solvers.optimize.lbfgs import apply_exponential

from ..support import get_data_file


@pytest.mark.parametrize("name", ["Laplace", "uniform", "exponential"])
def test_auto_tolerance_matches_the_error_of_a_tight_one_in_fewer_iterations(name):
    X, mixing = make_problem([name], 6, 5000, 0)[:2]
    auto, tight = ICA().fit(X), ICA(tol=1e-7).fit(X)
    assert auto.converged_
    assert tight.converged_
    assert auto.n_iter_ < tight.n_iter_
    assert amari_index(auto.components_, mixing) < 1.03 * amari_index(tight.components_, mixing)


def test_auto_tolerance_keeps_the_accuracy_of_binary_sources():
    X, mixing = make_problem(["binary"], 4, 4000, 0)[:2]
    assert amari_index(ICA().fit(X).components_, mixing) < 1e-5


def test_rounds_continue_while_the_density_of_a_sine_sharpens():
    get_data_file("speech_198.wav")  # skips without the recordings
    sources, mixing = make_experiments()["speech and sine"]
    outputs = ICA().fit_transform(sources @ mixing.T)
    assert r_sn(outputs, sources)[1] > 80  # dB; after two rounds it is 74


def test_fit_with_fewer_samples_than_matrix_entries_stops_before_overfitting():
    X, mixing = make_problem(["Laplace"], 64, 1200, 0)[:2]
    auto, strict = ICA().fit(X), ICA(tol=1e-4).fit(X)
    assert auto.converged_
    assert auto.n_iter_ < 0.7 * strict.n_iter_
    assert amari_index(auto.components_, mixing) < 1.03 * amari_index(strict.components_, mixing)


def test_auto_tolerance_reports_an_unconverged_fit():
    X = make_problem(["exponential"], 6, 5000, 0)[0]
    with pytest.warns(ConvergenceWarning, match="max_iter=3"):
        assert not ICA(max_iter=3).fit(X).converged_


@pytest.mark.parametrize("tol", ["automatic", None, -1.0])
def test_invalid_tolerance_is_rejected(tol):
    with pytest.raises((TypeError, ValueError), match="tol must be"):
        ICA(tol=tol).fit(make_problem(["Laplace"], 2, 100, 0)[0])


def test_update_matches_the_matrix_exponential_to_second_order():
    step, unmixing = np.random.default_rng(0).normal(size=(2, 4, 4))
    actual = apply_exponential(1e-3 * step, unmixing)
    np.testing.assert_allclose(actual, expm(1e-3 * step) @ unmixing, atol=1e-8, rtol=0)


def test_momentum_reaches_the_likelihood_of_plain_rounds_in_fewer_iterations(monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.standard_t(12, size=(4000, 24)) @ rng.normal(size=(24, 24))
    whitened, initial = solvers.whiten(X).white, np.eye(24)
    accelerated = solvers.ica(whitened, initial, warm_start=False, max_iter=30).objective
    monkeypatch.setattr(extrapolation, "_MOMENTUM", 0.0)
    assert accelerated > solvers.ica(whitened, initial, warm_start=False, max_iter=44).objective


def test_relative_step_inverts_the_matrix_exponential_to_second_order():
    step, unmixing = np.random.default_rng(0).normal(size=(2, 4, 4))
    actual = extrapolation.compute_relative_step(unmixing, expm(1e-3 * step) @ unmixing)
    np.testing.assert_allclose(actual, 1e-3 * step, atol=1e-8, rtol=0)


@pytest.mark.parametrize("orthogonal", [False, True])
@pytest.mark.parametrize("name", ["Laplace", "uniform", "binary"])
def test_auto_tolerance_of_infomax_matches_the_error_of_a_tight_one(name, orthogonal):
    X, mixing = make_problem([name], 6, 5000, 0)[:2]
    auto, tight = (Infomax(orthogonal=orthogonal, tol=tol).fit(X) for tol in ("auto", 1e-7))
    assert auto.converged_
    assert tight.converged_
    assert auto.n_iter_ < tight.n_iter_ or tight.n_iter_ < 5  # if the start is optimal already
    assert amari_index(auto.components_, mixing) < 1.02 * amari_index(tight.components_, mixing)


def test_slow_phase_of_the_initialization_is_not_taken_for_convergence():
    errors = []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        sources, mixing = rng.laplace(size=(600, 32)), rng.normal(size=(32, 32))
        errors.append(amari_index(ICA().fit(sources @ mixing.T).components_, mixing))
    assert np.mean(errors) < 0.063  # 0.075 if FastICA stops at a tolerance of 0.01
