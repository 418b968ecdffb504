"""The moments pass against its defining formulas, for several tilings."""

import numpy as np
import pytest

from ica_engine.backends import blas, elementwise, threads
from ica_engine.backends.arrays import to_host
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments.dispatch import Samples, compute_moments
from ica_engine.reductions.moments.reference import compute_second_moments

DEFINITIONS = {
    Contrast("logcosh"): lambda y: np.log(np.cosh(y)),
    Contrast("logcosh", 0.5): lambda y: 2 * np.log(np.cosh(y / 2)),
    Contrast("exp"): lambda y: 1 - np.exp(-(y**2) / 2),
    Contrast("cube"): lambda y: y**4 / 4,
}


@pytest.mark.parametrize("contrast", DEFINITIONS, ids=str)
@pytest.mark.parametrize("shape", [(1, 3, 17), (2, 9, 40_003), (700, 3, 301)], ids=str)
def test_moments_are_the_derivatives_of_the_contrast(asarray, contrast, shape):
    n_restarts, n_channels, n_samples = shape
    rng = np.random.default_rng(0)
    whitened = rng.normal(size=(n_channels, n_samples))
    W = rng.normal(size=(n_restarts, n_channels, n_channels)) / 3
    y, G, h = W @ whitened, DEFINITIONS[contrast], 1e-3
    g, g_prime = (G(y + h) - G(y - h)) / (2 * h), (G(y + h) - 2 * G(y) + G(y - h)) / h**2
    expected = (
        g @ whitened.T / n_samples,
        g_prime.mean(-1),
        G(y).mean(-1),
        (g_prime * y * y).mean(-1),
    )
    with threads.use_thread_pool():
        actual = compute_moments(
            Samples(asarray(whitened)), asarray(W), contrast, with_likelihood=True
        )
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_allclose(to_host(actual_field), expected_field, atol=1e-5)


def test_float32_sums_stay_accurate_over_ten_million_samples(asarray):
    whitened = asarray(np.full((1, 10**7), 0.7, dtype=np.float32))
    actual = compute_moments(Samples(whitened), asarray(np.ones((1, 1, 1))), Contrast())
    assert to_host(actual.mean_g_z).item() == pytest.approx(0.7 * np.tanh(0.7), rel=1e-4)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("use_exp", [False, True])
def test_tanh_is_accurate_with_and_without_exp(monkeypatch, use_exp, dtype):
    monkeypatch.setattr(elementwise, "_is_tanh_slow", lambda: use_exp)
    x = np.r_[np.linspace(-20, 20, 100_001), -1e4, 1e4, -np.inf, np.inf, np.nan].astype(dtype)
    with np.errstate(all="raise"):
        actual = elementwise.tanh(x.copy())
    assert actual.dtype == dtype
    np.testing.assert_allclose(actual, np.tanh(x.astype(float)), 0, atol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize("n_rows", [7, 23])
@pytest.mark.parametrize("small_kernels", [False, True])
def test_products_are_correct_with_and_without_small_kernels(monkeypatch, small_kernels, n_rows):
    monkeypatch.setattr(blas, "has_small_kernels", lambda: small_kernels)
    rng = np.random.default_rng(0)
    whitened, W = rng.normal(size=(n_rows, 50_001)), rng.normal(size=(1, n_rows, n_rows))
    with threads.use_thread_pool():
        mean_g_z, products = (
            compute_moments(Samples(whitened), W, Contrast()).mean_g_z,
            compute_second_moments(whitened),
        )
    np.testing.assert_allclose(mean_g_z, np.tanh(W @ whitened) @ whitened.T / 50_001, atol=1e-12)
    np.testing.assert_allclose(products, whitened @ whitened.T / 50_001, atol=1e-12)
