"""Whitening against the SVD, for tall and wide data."""

import numpy as np
import pytest

from ica_engine import FastICA, solvers
from ica_engine.backends.arrays import to_host

from ..support import assert_recovers, make_mixture

SHAPES = pytest.mark.parametrize("shape", [(3001, 7), (70_001, 3), (900, 40), (40, 9001)], ids=str)


def make_data(shape):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(shape[0], 50)) * np.logspace(0, -1, 50)
    return factors @ rng.normal(size=(50, shape[1])) + 3


@SHAPES
@pytest.mark.parametrize("standardize", ["auto", True, False])
def test_whiten_matches_pca_by_svd(asarray, shape, standardize):
    X = make_data(shape)
    Z, whitening, dewhitening, mean = map(
        to_host, solvers.whiten(asarray(X), 2, standardize=standardize)
    )
    scale = X.std(axis=0) if standardize is True else 1
    U, singular, Vt = np.linalg.svd((X - X.mean(axis=0)) / scale, full_matrices=False)
    signs, std = np.sign(Vt[:2, :1]), singular[:2, None] / np.sqrt(len(X))
    np.testing.assert_allclose(Z, U[:, :2] * signs.T * np.sqrt(len(X)), atol=1e-9)
    np.testing.assert_allclose(whitening, signs * Vt[:2] / std / scale, atol=1e-9)
    np.testing.assert_allclose(dewhitening.T, signs * Vt[:2] * std * scale, atol=1e-9)
    np.testing.assert_allclose(mean, X.mean(axis=0))


@pytest.mark.filterwarnings("ignore::UserWarning")
@SHAPES
@pytest.mark.parametrize("n_components", [None, 2])
def test_estimator_whitening_matches_whiten(shape, n_components):
    X = np.insert(make_data(shape), 0, 1.5, axis=1) if n_components else make_data(shape)
    expected = solvers.whiten(X, n_components).whitening / np.sqrt(len(X))
    actual = FastICA(n_components, max_iter=1).fit(X).whitening_
    np.testing.assert_allclose(actual, expected, atol=1e-8 * np.abs(expected).max())


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("shape", [(900, 130), (130, 900)], ids=str)
def test_truncated_whitening_keeps_leading_components(shape):
    X = make_data(shape)
    _, singular, Vt = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = np.sign(Vt[:5, :1]) * Vt[:5] / singular[:5, None]
    np.testing.assert_allclose(FastICA(5, max_iter=1).fit(X).whitening_, expected, atol=1e-12)


@pytest.mark.parametrize("n_channels", [6, 500])
@pytest.mark.parametrize("standardize", ["auto", True, False])
def test_whiten_is_accurate_for_extreme_channel_and_source_scales(n_channels, standardize):
    _, S, mixing = make_mixture(4, 200, n_channels)
    units = np.logspace(0, -20, n_channels) if standardize else np.ones(n_channels)
    X = (S * [1, 1, 1e-4, 1e-9]) @ mixing.T * units
    Z, _, dewhitening, mean = solvers.whiten(X, 4, standardize=standardize)
    np.testing.assert_allclose(Z.T @ Z / 200, np.eye(4), atol=1e-5)
    np.testing.assert_allclose((Z @ dewhitening.T + mean) / units, X / units, atol=1e-11)


@pytest.mark.parametrize("n_channels", [6, 500])
def test_components_beyond_rank_are_zero(asarray, n_channels):
    Z = to_host(solvers.whiten(asarray(make_mixture(4, 200, n_channels).X), 6).white)
    np.testing.assert_allclose(Z.T @ Z / 200, np.diag([1, 1, 1, 1, 0, 0]), atol=1e-9)


@pytest.mark.filterwarnings("ignore:X has 600 samples")
@pytest.mark.parametrize("convert", [np.float64, np.float32, lambda X: np.float32(X + 1e3)])
def test_wide_data_rank_and_sources_are_recovered(convert):
    X, S, _ = make_mixture(3, 600, 3000)
    model = FastICA()
    assert_recovers(model.fit_transform(convert(X)), S, above=0.98)
    assert model.n_components_ == 3


def test_outlier_in_first_sample_does_not_reduce_accuracy():
    X = make_mixture().X
    X[0] = [1e7, -1e7, 3e6, 0]
    Z = solvers.whiten(X).white
    np.testing.assert_allclose(Z.T @ Z / len(X), np.eye(4), atol=1e-7)
