"""Kurtosis, negentropy and mutual-information reduction, against closed forms."""

import numpy as np
import pytest
from scipy import stats

from ica_engine.backends.arrays import to_host
from ica_engine.metrics import kurtosis, mutual_information_reduction, negentropy

from ..support import make_mixture


def compute_exact_negentropy(distribution, std):
    return stats.norm(scale=std).entropy() - distribution.entropy()


def test_every_backend_matches_scipy_and_numpy(asarray):
    X, _, mixing = make_mixture(3, 500, 4)
    X, unmixing = np.round(X * 20).astype(np.float32), np.linalg.pinv(mixing)
    expected = stats.kurtosis(X.astype(float))
    np.testing.assert_allclose(to_host(kurtosis(asarray(X))), expected, rtol=1e-9)
    np.testing.assert_allclose(to_host(negentropy(asarray(X))), negentropy(X), rtol=1e-6)
    actual = mutual_information_reduction(asarray(X), unmixing)
    assert float(actual) == pytest.approx(mutual_information_reduction(X, unmixing))


@pytest.mark.parametrize("metric", [kurtosis, negentropy])
def test_metric_handles_batches_extreme_scales_and_constant_columns(metric):
    S = make_mixture().S
    original, expected = S.copy(), metric(S)
    with np.errstate(all="raise"):
        np.testing.assert_allclose(metric((S + 5) * [1e-250, 1, -1e250, 3]), expected, atol=1e-3)
        np.testing.assert_allclose(metric(np.stack([S, S])), [expected, expected])
        assert metric(S[:, 0]) == pytest.approx(expected[0])
        assert np.isnan(metric([[0.1, 1], [0.1, np.nan], [0.1, 2]])).all()
    np.testing.assert_array_equal(S, original)
    for invalid in S[:1], S * 1j:
        with pytest.raises(ValueError, match="real, with at least 2 samples"):
            metric(invalid)


@pytest.mark.parametrize(
    "distribution", [stats.norm(), stats.uniform(), stats.expon(), stats.t(2), stats.cauchy()]
)
@pytest.mark.parametrize("step", [None, 0.05])
def test_negentropy_is_unbiased_for_heavy_tailed_and_quantized_signals(distribution, step):
    S = distribution.rvs(size=(20_000, 20), random_state=0)
    S = (np.floor(S / step) + 0.5) * step if step else S
    error = negentropy(S) - compute_exact_negentropy(distribution, S.std(axis=0))
    assert abs(error.mean()) < 0.006


def test_negentropy_does_not_treat_square_wave_as_quantization():
    assert negentropy(np.sign(np.sin(np.arange(1, 5000)))) > 0.5  # a uniform signal has 0.18


def test_information_reduction_matches_gaussian_closed_form():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(4, 4))
    X = rng.normal(size=(50_000, 4)) @ mixing.T
    expected = -np.linalg.slogdet(np.corrcoef(X.T)).logabsdet / 2 / np.log(2)
    unmixing, units = np.linalg.inv(mixing), np.array([1e-13, 1, 1e30, 5])
    for actual in (
        mutual_information_reduction(X, unmixing),
        mutual_information_reduction(X, unmixing[:2]),
        mutual_information_reduction(np.round(X * 10), unmixing),
        mutual_information_reduction(X * units, 1e-9 * unmixing / units),
    ):
        assert actual == pytest.approx(expected, abs=0.04)
    assert mutual_information_reduction(X, np.eye(4)) == pytest.approx(0, abs=1e-9)


def test_information_reduction_ranking_is_invariant_to_redundant_channels():
    X, _, mixing = make_mixture(n_samples=20_000)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(4, 4))).Q
    unmixings = np.stack([np.eye(4), rotation]) @ np.linalg.inv(mixing)
    optimal, rotated = mutual_information_reduction(X, unmixings)
    assert optimal > rotated + 0.1
    padded = np.pad(unmixings, ((0, 0), (0, 0), (0, 1)))
    with_constant = mutual_information_reduction(np.c_[X, np.full(len(X), 7.3)], padded)
    np.testing.assert_allclose(with_constant, [optimal, rotated])
    referenced = mutual_information_reduction(np.c_[X, -X.sum(axis=1)], padded)
    assert referenced[0] - referenced[1] == pytest.approx(optimal - rotated)
    with pytest.raises(ValueError, match="n_components, n_channels"):
        mutual_information_reduction(X.T, unmixings)
