"""Synthetic mixtures, assertions and skip conditions shared by the test modules."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from ica_engine.backends.arrays import BackendError, import_backend, to_host

SAVED_MODELS = Path(__file__).parent / "data"


class Mixture(NamedTuple):
    X: np.ndarray  # (n_samples, n_channels)
    S: np.ndarray  # (n_samples, n_sources)
    mixing: np.ndarray  # (n_channels, n_sources)


def make_mixture(n_sources=4, n_samples=2000, n_channels=None, seed=0):
    """Mix i.i.d. Laplace sources with a standard normal matrix."""
    rng = np.random.default_rng(seed)
    S = rng.laplace(size=(n_samples, n_sources))
    mixing = rng.normal(size=(n_channels or n_sources, n_sources))
    return Mixture(S @ mixing.T, S, mixing)


def compute_correlations(estimated, sources):
    """Return the absolute correlations between columns, of shape (n_sources, n_estimated)."""
    n_sources = sources.shape[1]
    return np.abs(np.corrcoef(sources.T, to_host(estimated).T)[:n_sources, n_sources:])


def assert_recovers(estimated, sources, above=0.99):
    """Assert that each source matches a distinct estimate, with absolute correlation > `above`."""
    correlations = compute_correlations(estimated, sources)
    matched = correlations[linear_sum_assignment(correlations, maximize=True)]
    assert len(matched) == sources.shape[1]
    assert matched.min() > above


def get_data_file(name):
    if "ICA_ENGINE_DATA" not in os.environ:
        pytest.skip("set ICA_ENGINE_DATA to the directory of real recordings")
    return Path(os.environ["ICA_ENGINE_DATA"], name)


def skip_outside_ci(reason):
    """Skip the test, or fail it if the environment variable CI is set."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require_gpu():
    try:
        import_backend("cupy")
    except BackendError:
        skip_or_fail = pytest.fail if os.environ.get("ICA_ENGINE_REQUIRE_GPU") else pytest.skip
        skip_or_fail("needs CuPy and a CUDA device")
