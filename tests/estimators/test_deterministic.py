"""Behavior shared by the deterministic estimators: JADE, KurtosisICA, SOBI, TimeFrequencyICA."""

import numpy as np
import pytest
from sklearn.utils.estimator_checks import parametrize_with_checks

from ica_engine import load
from ica_engine.backends.arrays import to_host

from ..estimator_cases import METHODS
from ..support import SAVED_MODELS, assert_recovers, get_data_file

NAMES = ["JADE", "KurtosisICA", "SOBI", "TimeFrequencyICA"]
parametrize_name = pytest.mark.parametrize("name", NAMES)


@pytest.mark.filterwarnings("ignore::UserWarning")
@parametrize_with_checks([METHODS[name].make_estimator() for name in NAMES])
def test_scikit_learn_estimator_checks_pass(estimator, check):
    check(estimator)


@parametrize_name
def test_backends_agree(name, asarray):
    case = METHODS[name]
    X = np.float32(case.make_mixture().X)
    model, expected = case.make_estimator().fit(asarray(X)), case.make_estimator().fit(X)
    assert type(model.components_) is type(asarray(X))
    assert model.converged_
    assert to_host(model.identifiable_).all()
    np.testing.assert_allclose(
        to_host(model.transform(asarray(X))), expected.transform(X), atol=0.01
    )


@pytest.mark.parametrize(("name", "max_iter"), list(zip(NAMES, [8, 8, 10, 25], strict=True)))
def test_odd_number_of_sources_is_recovered_within_max_iter(name, max_iter):
    X, S, _ = METHODS[name].make_mixture(11, 30_000)
    model = METHODS[name].make_estimator(max_iter=max_iter).fit(X)
    sources = model.transform(X)
    assert_recovers(sources, S)
    np.testing.assert_allclose(sources.std(axis=0), 1, atol=1e-4)
    assert model.identifiable_.all()


@pytest.mark.parametrize(("name", "max_iter"), list(zip(NAMES, [90, 90, 70, 90], strict=True)))
def test_real_eeg_converges_within_max_iter(name, max_iter):
    X = np.fromfile(get_data_file("eeglab_data.fdt"), "<f4").reshape(-1, 32)
    model = METHODS[name].make_estimator(max_iter=max_iter).fit(X)
    assert model.converged_
    assert model.identifiable_.any()


@parametrize_name
def test_tight_tolerance_is_reached(name):
    assert (
        METHODS[name]
        .make_estimator(tol=1e-10, max_iter=40)
        .fit(METHODS[name].make_mixture().X)
        .converged_
    )


@parametrize_name
def test_single_component_converges_and_is_identifiable(name):
    model = METHODS[name].make_estimator(n_components=1).fit(METHODS[name].make_mixture().X)
    assert (model.converged_, model.identifiable_.tolist()) == (True, [True])


@parametrize_name
def test_format_1_file_loads(name):
    model = load(SAVED_MODELS / f"{name.lower()}-format-1.npz")
    assert (type(model).__name__, model.max_iter) == (name, 50)
    # It was fitted to unit-variance sources mixed as 2a + b and a + b, plus 10.
    np.testing.assert_allclose(model.mixing_, [[2, 1], [1, 1]], atol=0.03)
    np.testing.assert_allclose(model.transform([[12.0, 11.0]]), [[1, 0]], atol=0.03)
