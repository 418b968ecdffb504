"""`fit_many` against individual fits: batching, memory budget, errors and warnings."""

import pickle

import numpy as np
import pytest
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from ica_engine import (
    FastICA,
    FitManyError,
    IdentifiabilityWarning,
    Infomax,
    fit_many,
    memory_budget,
)
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.batch import scheduler

from ...support import assert_recovers


def make_recordings(*shapes):
    """Return one Laplace mixture for each (n_samples, n_channels, rank)."""
    rng = np.random.default_rng(0)
    return [
        rng.laplace(size=(n_samples, rank)) @ rng.normal(size=(rank, n_channels))
        for n_samples, n_channels, rank in shapes
    ]


def test_results_equal_individual_fits():
    data = make_recordings((2000, 4, 4), (3100, 4, 4), (2000, 5, 3), (2500, 3, 3), (2000, 4, 4))
    estimator = FastICA(n_restarts=3, random_state=np.random.RandomState(1))
    for X, model in zip(data, fit_many(estimator, iter(data)), strict=True):
        reference = FastICA(n_restarts=3, random_state=1).fit(X)
        np.testing.assert_allclose(model.transform(X), reference.transform(X), atol=1e-3)
    assert not hasattr(estimator, "components_")


def test_error_lists_invalid_recordings_and_keeps_other_results():
    data = make_recordings(*[(2000, 3, 3)] * 4)
    data[1][7, 2], data[3] = np.nan, "text"
    with pytest.raises(FitManyError, match=r"recording 1: .*row 7, column 2") as excinfo:
        fit_many(FastICA(), data)
    error = pickle.loads(pickle.dumps(excinfo.value))
    assert list(error.errors) == [1, 3]
    assert [model is None for model in error.results] == [False, True, False, True]
    np.testing.assert_allclose(
        error.results[2].components_, FastICA().fit(data[2]).components_, rtol=1e-3
    )


def test_warning_names_the_recording_index():
    data = [*make_recordings((2000, 3, 3)), np.random.default_rng(0).normal(size=(2000, 3))]
    with pytest.warns(IdentifiabilityWarning, match="Recording 1: No component"):
        fit_many(FastICA(), data)


def test_supervised_estimator_receives_its_labels():
    data = make_recordings((50, 2, 2), (60, 2, 2))
    labels = [X[:, 0] > 0 for X in data]
    models = fit_many(LinearDiscriminantAnalysis(), data, labels)
    assert all(model.score(X, y) > 0.8 for model, X, y in zip(models, data, labels, strict=True))
    with pytest.raises(ValueError, match="2 recordings, but y has 1"):
        fit_many(LinearDiscriminantAnalysis(), data, labels[:1])


def test_invalid_arguments_are_not_reported_as_recording_errors():
    with pytest.raises(TypeError, match="list of arrays"):
        fit_many(FastICA(), np.ones((100, 3)))
    with pytest.raises(ValueError, match=r"^max_iter must be"):
        fit_many(FastICA(max_iter=0), make_recordings((2000, 3, 3)))
    assert fit_many(FastICA(), []) == []


@pytest.fixture
def batch_sizes(monkeypatch):
    """The number of recordings in each batch that is solved."""
    sizes, stack_recordings = [], scheduler.stack_recordings

    def record_batch_size(whitened, *arguments):
        sizes.append(len(whitened))
        return stack_recordings(whitened, *arguments)

    monkeypatch.setattr(scheduler, "stack_recordings", record_batch_size)
    return sizes


def assert_equal_to_individual_fits(estimator, data, models):
    for X, model in zip(data, models, strict=True):
        reference = clone(estimator).set_params(backend="auto").fit(X)
        cosines = np.diag(to_host(model.components_) @ reference.mixing_)
        assert abs(1 - cosines).max() < 1e-6
        assert model.converged_
        np.testing.assert_allclose(
            to_host(model.restarts_.score), reference.restarts_.score, rtol=0.02
        )


def test_unequal_lengths_form_one_batch_on_every_backend(asarray, batch_sizes):
    data = make_recordings((2000, 3, 3), (1900, 5, 3), (2150, 3, 3))
    estimator = FastICA(n_restarts=2, tol=1e-6)
    models = fit_many(estimator, [asarray(X) for X in data])
    assert batch_sizes == [3]
    assert type(models[0].components_) is type(asarray(data[0]))
    assert_equal_to_individual_fits(estimator, data, models)


@pytest.mark.parametrize(
    "estimator",
    [
        FastICA(n_restarts=2, tol=1e-7),
        FastICA(algorithm="deflation", fun="exp", tol=1e-7),
        FastICA(fun="cube", tol=1e-10),
        Infomax(n_restarts=2),
    ],
    ids=repr,
)
def test_subsampled_batch_elements_converge_independently(estimator, batch_sizes):
    data = make_recordings(*[(n, 8, 8) for n in range(8900, 9900, 200)])
    models = fit_many(estimator, data)
    assert batch_sizes == [5]
    assert len({model.n_iter_ for model in models}) > 1
    assert_equal_to_individual_fits(estimator, data, models)


def test_batch_element_escapes_a_saddle_after_others_converge():
    rng, rotation = np.random.default_rng(0), np.array([[1, 1], [1, -1]]) / 2**0.5
    S = rng.laplace(size=(1000, 2))
    S = np.vstack([S * signs for signs in ([1, 1], [1, -1], [-1, 1], [-1, -1])])
    S = np.vstack([S, S[:, ::-1]])  # symmetric, so that w_init lies exactly on a saddle
    data = [(S / S.std()) @ mixing for mixing in (np.eye(2), rotation, np.eye(2))]
    estimator = FastICA(whiten=False, w_init=np.eye(2))
    for X, model in zip(data, fit_many(estimator, data), strict=True):
        assert_recovers(model.transform(X), S)


def test_batch_size_respects_the_memory_budget(batch_sizes):
    data = make_recordings(*[(n, 3, 3) for n in range(1000, 3000, 50)])
    with memory_budget(1e6):
        models = fit_many(FastICA(tol=1e-6), data)
    assert sum(batch_sizes) == 40
    assert 1 < max(batch_sizes) <= 6
    assert_equal_to_individual_fits(FastICA(tol=1e-6), data, models)


def test_failed_batch_does_not_affect_other_batches():
    data = make_recordings((2000, 3, 3), (2000, 3, 2), (2000, 3, 3))
    with pytest.raises(FitManyError, match="recording 1: ValueError: w_init") as excinfo:
        fit_many(FastICA(w_init=np.eye(3)), data)
    assert list(excinfo.value.errors) == [1]
