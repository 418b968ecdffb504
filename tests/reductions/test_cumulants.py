"""The Numba kernel of the fourth moments against their definition."""

import numpy as np
import pytest

from ica_engine.backends import native, threads
from ica_engine.reductions import cumulants


def compute_expected_moments(samples):
    first, second = np.triu_indices(len(samples))
    products = samples[first].astype(float) * samples[second]
    return products @ products.T


@pytest.mark.parametrize("shape", [(1, 1), (2, 47), (7, 385), (14, 20_003), (64, 50)])
@pytest.mark.parametrize("order", ["C", "F"])
def test_kernel_matches_the_definition(shape, order, monkeypatch):
    samples = np.random.default_rng(0).uniform(-2, 2, shape).astype(np.float32, order)
    monkeypatch.delattr(cumulants, "compute_reference_moments")  # so that a fallback to it fails
    with threads.use_thread_pool():
        actual = cumulants.compute_fused_moments(samples)
    np.testing.assert_allclose(actual, compute_expected_moments(samples), 0, 1e-5 * shape[1])


def test_worker_without_kernels_gives_the_same_moments(monkeypatch):
    samples = np.random.default_rng(0).uniform(-2, 2, (7, 500)).astype(np.float32)
    monkeypatch.setattr(native, "get_kernel", lambda *_: None)
    actual = cumulants.compute_fused_moments(samples)
    np.testing.assert_allclose(actual, compute_expected_moments(samples), 0, 5e-3)
