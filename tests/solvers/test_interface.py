"""The `solve` function of each of the seven methods, on one mixture of known sources."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import scipy.linalg
import scipy.signal
import scipy.stats

from ica_engine.solvers import _infomax, _jade, _kurtosis, _sobi, _time_frequency
from ica_engine.solvers._interface import SolverOptions, SolverResult, StoppingCriteria
from ica_engine.solvers.adaptive import solver as adaptive
from ica_engine.solvers.fixed_point import solver as fixed_point

from ..support import assert_recovers

N_COMPONENTS, N_SAMPLES, N_RESTARTS, FRAME_LENGTH = 3, 8000, 2, 128
CRITERIA = StoppingCriteria(tol=1e-6, max_iter=300)


class Method(NamedTuple):
    module: object
    options: SolverOptions
    is_deterministic: bool
    statistic_shapes: dict[str, tuple[int, ...]]  # without the restart axis


VECTOR = (N_COMPONENTS,)
METHODS = {
    "fastica": Method(
        fixed_point, fixed_point.FastICAOptions(CRITERIA), False, {"nongaussianity": VECTOR}
    ),
    "ica": Method(adaptive, adaptive.AdaptiveOptions(CRITERIA), False, {"negentropy": VECTOR}),
    "infomax": Method(
        _infomax,
        _infomax.InfomaxOptions(CRITERIA, extended=True, orthogonal=False),
        False,
        {"nongaussianity": VECTOR},
    ),
    "jade": Method(_jade, SolverOptions(CRITERIA), True, {"kurtosis": VECTOR}),
    "kurtosis": Method(_kurtosis, SolverOptions(CRITERIA), True, {"kurtosis": VECTOR}),
    "sobi": Method(
        _sobi,
        _sobi.SOBIOptions(CRITERIA, lags=(1, 2, 3, 4), frame_length=FRAME_LENGTH),
        True,
        {
            "power_spectra": (N_COMPONENTS, FRAME_LENGTH // 2 + 1),
            "power_products": (N_COMPONENTS, N_COMPONENTS),
        },
    ),
    "time_frequency": Method(
        _time_frequency, SolverOptions(CRITERIA), True, {"power_z_score": VECTOR}
    ),
}


@cache
def make_problem():
    """Whitened samples (n, n_samples), and sources (n_samples, n) that every method identifies.

    The sources are super-Gaussian, and differ in both autocorrelation and amplitude envelope.
    """
    rng = np.random.default_rng(0)
    phase = np.linspace(0, 2 * np.pi, N_SAMPLES)
    S = [
        scipy.signal.lfilter([1], [1, -pole], rng.laplace(size=N_SAMPLES))
        * (1.2 + np.sin(n_cycles * phase))
        for pole, n_cycles in [(-0.6, 2), (0.0, 3), (0.6, 5)]
    ]
    X = rng.normal(size=(N_COMPONENTS, N_COMPONENTS)) @ S
    X -= X.mean(axis=1, keepdims=True)
    return np.linalg.solve(scipy.linalg.sqrtm(X @ X.T / N_SAMPLES), X), np.transpose(S)


@cache
def solve_problem(name):
    module, options, is_deterministic, _ = METHODS[name]
    whitened, _ = make_problem()
    if is_deterministic:
        return module.solve(whitened, options)
    initial = np.random.default_rng(1).normal(size=(N_RESTARTS, N_COMPONENTS, N_COMPONENTS))
    return module.solve(whitened, initial, options)


@pytest.mark.parametrize("name", METHODS)
def test_solve_returns_documented_shapes(name):
    result, method = solve_problem(name), METHODS[name]
    n_restarts = 1 if method.is_deterministic else N_RESTARTS
    assert type(result) is SolverResult
    assert result.unmixing.shape == (n_restarts, N_COMPONENTS, N_COMPONENTS)
    for field in (result.n_iter, result.convergence_error, result.objective):
        assert field.shape == (n_restarts,)
    assert np.issubdtype(result.n_iter.dtype, np.integer)
    actual = {key: statistic.shape for key, statistic in result.statistics.items()}
    assert actual == {key: (n_restarts, *shape) for key, shape in method.statistic_shapes.items()}


@pytest.mark.parametrize("name", METHODS)
def test_solve_converges_to_unit_rows_that_separate_sources(name):
    result, (whitened, S) = solve_problem(name), make_problem()
    assert np.all(result.convergence_error < CRITERIA.tol)
    assert np.all((result.n_iter > 0) & (result.n_iter < CRITERIA.max_iter))
    assert np.isfinite(result.objective).all()
    np.testing.assert_allclose(np.linalg.norm(result.unmixing, axis=-1), 1, atol=1e-12)
    for unmixing in result.unmixing:
        assert_recovers((unmixing @ whitened).T, S)


@pytest.mark.parametrize("name", ["jade", "kurtosis"])
def test_kurtosis_statistic_matches_scipy(name):
    result, (whitened, _) = solve_problem(name), make_problem()
    expected = scipy.stats.kurtosis(result.unmixing @ whitened, axis=-1)
    np.testing.assert_allclose(result.statistics["kurtosis"], expected, rtol=1e-9)


@pytest.mark.parametrize("name", ["fastica", "infomax"])
def test_nongaussianity_statistic_matches_stein_formula(name):
    result, (whitened, _) = solve_problem(name), make_problem()
    Y = result.unmixing @ whitened
    expected = np.mean(Y * np.tanh(Y) - 1 / np.cosh(Y) ** 2, axis=-1)
    np.testing.assert_allclose(result.statistics["nongaussianity"], expected, atol=1e-4)


def test_should_continue_stops_at_tol_max_iter_or_nan():
    n_iter, error = np.array([9, 9, 10, 9]), np.array([1e-3, 9e-4, 1.0, np.nan])
    actual = StoppingCriteria(tol=1e-3, max_iter=10).should_continue(n_iter, error)
    assert actual.tolist() == [True, False, False, False]
