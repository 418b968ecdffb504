"""Recordings whose mixing matrix changes among regimes."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index


class Regimes(NamedTuple):
    X: np.ndarray  # (n_samples, n_channels)
    S: np.ndarray  # (n_samples, n_sources)
    mixing: np.ndarray  # (n_models, n_channels, n_sources)
    labels: np.ndarray  # (n_samples,)


def make_regimes(n_sources=3, n_samples=4000, layout="blocks", seed=0, transform_mixing=np.asarray):
    """Mix Laplace sources by two normal matrices, in ten blocks or "interleaved" at random."""
    rng = np.random.default_rng(seed)
    S = rng.laplace(size=(n_samples, n_sources))
    mixing = transform_mixing(rng.normal(size=(2, n_sources, n_sources)))
    labels = np.arange(n_samples) * 10 // n_samples % 2
    if layout == "interleaved":
        labels = rng.permutation(labels)
    return Regimes(np.einsum("tij,tj->ti", mixing[labels], S), S, mixing, labels)


def compute_true_densities(X, mixing):
    """Return each regime's density of `X` for standard Laplace sources: (n_models, n_samples)."""
    source_densities = np.exp(-abs(np.linalg.solve(mixing, X.T))) / 2
    return source_densities.prod(axis=1) / abs(np.linalg.det(mixing))[:, None]


def match_models(model, mixing):
    """Return the index of each true regime's model, and the largest Amari index of those pairs."""
    errors = np.array([[amari_index(W, A) for W in to_host(model.components_)] for A in mixing])
    regimes, models = linear_sum_assignment(errors)
    return models, errors[regimes, models].max()
