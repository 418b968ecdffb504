"""The Numba kernel of the ridge moments against their definition."""

import numpy as np
import pytest

from ica_engine.backends import threads
from ica_engine.reductions import ridges, strips


@pytest.mark.parametrize(
    ("n_outputs", "n_channels", "n_samples"),
    [(1, 3, 1), (2, 5, 385), (5, 11, 20_003), (2, strips.MAX_CHANNELS, 47)],
)
def test_kernel_and_reference_match_the_definition(n_outputs, n_channels, n_samples, monkeypatch):
    rng = np.random.default_rng(0)
    samples = rng.laplace(size=(n_channels, n_samples)).astype(np.float32)
    linear = (rng.normal(size=(1, n_outputs, 3, n_channels)) / n_channels**0.5).astype(np.float32)
    weights = rng.normal(size=(28, 3)).astype(np.float32)
    features = np.tanh(weights.astype(float) @ linear @ samples)
    results = [ridges.sum_reference_ridges(samples, weights @ linear)]
    monkeypatch.delattr(ridges, "sum_reference_ridges")  # so that a fallback to it fails
    with threads.use_thread_pool():
        results.append(ridges.sum_ridges(samples, linear, weights))
    for cross, gram in results:
        np.testing.assert_allclose(cross, features @ samples.T, 0, 1e-5 * n_samples, strict=True)
        np.testing.assert_allclose(gram, features @ features.mT, 0, 1e-5 * n_samples, strict=True)
