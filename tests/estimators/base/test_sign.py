"""`sign="skew"` makes each source's heavy tail positive."""

import numpy as np
import pytest

import ica_engine
from ica_engine import FastICA, OvercompleteICA, SubbandICA, fit_many
from ica_engine.backends.arrays import to_host

RNG = np.random.default_rng(0)
SOURCES = RNG.exponential(size=(4000, 3))
# Each source's largest loading is negative, so the default gives every source the opposite sign.
X = SOURCES @ (0.2 * RNG.random((3, 3)) - np.eye(3)).T


def get_source_correlations(model):
    """Each true source's correlation with the output that matches it."""
    correlations = np.corrcoef(SOURCES.T, to_host(model.transform(X)).T)[:3, 3:]
    return correlations[np.arange(3), abs(correlations).argmax(axis=1)]


@pytest.mark.parametrize("name", ["FastICA", "ICA", "Infomax", "JADE", "KurtosisICA"])
def test_skew_gives_the_true_sign_and_a_consistent_mixing(name):
    estimator_class = getattr(ica_engine, name)
    assert get_source_correlations(estimator_class().fit(X)).max() < -0.99
    model = estimator_class(sign="skew").fit(X)
    assert get_source_correlations(model).min() > 0.99
    np.testing.assert_allclose(model.components_ @ model.mixing_, np.eye(3), atol=1e-6)


def test_skew_applies_to_every_restart_on_every_backend(asarray):
    model = FastICA(sign="skew", n_restarts=3).fit(asarray(X))
    sources = to_host(model.restarts_.components) @ (X - X.mean(axis=0)).T
    assert np.mean(sources**3, axis=-1).min() > 1.5  # an exponential's skewness is 2


def test_skew_applies_in_batches_and_subbands():
    models = fit_many(FastICA(sign="skew"), [X, X[:3500]])
    for model in (*models, SubbandICA(FastICA(sign="skew"), 3).fit(X)):
        assert get_source_correlations(model).min() > 0.95


def test_skew_applies_to_more_sources_than_channels():
    spikes = SOURCES * (np.random.default_rng(1).random(SOURCES.shape) < 0.05)
    mixtures = spikes @ -np.array([[1, 0], [0.6, 0.8], [-0.6, 0.8]])
    sources = OvercompleteICA(3, domain=None, sign="skew").fit_transform(mixtures)
    assert np.mean((sources - sources.mean(axis=0)) ** 3, axis=0).min() > 3


def test_unknown_sign_is_rejected():
    with pytest.raises(ValueError, match="sign must be"):
        FastICA(sign="positive").fit(X)
