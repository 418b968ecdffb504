"""The ICA estimators that the shared tests run on, each with sources that it can separate."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
from scipy.signal import lfilter

import ica_engine

from .support import Mixture, make_mixture


def make_resonant_sources(rng, n_samples, n_sources):
    """Return stationary Gaussian AR(2) sources, (n_samples, n_sources), with distinct spectra."""
    frequencies = np.linspace(0.3, 2.8, n_sources)
    denominators = [[1, -1.8 * np.cos(pitch), 0.81] for pitch in frequencies]
    return np.transpose([lfilter([0.5], a, rng.normal(size=n_samples)) for a in denominators])


def make_modulated_sources(rng, n_samples, n_sources):
    """Return white noise, (n_samples, n_sources), amplitude-modulated at distinct frequencies."""
    phases = np.linspace(0, 2 * np.pi, n_samples)[:, None] * np.arange(2, 2 + n_sources)
    return rng.normal(size=phases.shape) * (1.1 + np.sin(phases))


class EstimatorCase(NamedTuple):
    factory: Callable
    make_sources: Callable | None = None
    """Called with (rng, n_samples, n_sources). The default is Laplace sources."""
    exhaustive: bool = False
    """Whether to repeat the tests over seeds and backends, to cover the code shared by all."""
    max_samples: int = 10**6
    """Upper bound on n_samples, to limit the run time."""

    def make_estimator(self, **parameters):
        return self.factory(**parameters)

    def make_mixture(self, n_sources=4, n_samples=2000, n_channels=None, seed=0):
        base = make_mixture(n_sources, n_samples, n_channels, seed)
        if self.make_sources is None:
            return base
        S = self.make_sources(np.random.default_rng(seed), n_samples, n_sources)
        return Mixture(S @ base.mixing.T, S, base.mixing)

    def filter_parameters(self, **parameters):
        """Return the subset of `parameters` that the estimator accepts."""
        accepted = self.make_estimator().get_params()
        return {name: value for name, value in parameters.items() if name in accepted}


METHODS = {
    "FastICA": EstimatorCase(ica_engine.FastICA, exhaustive=True),
    "deflation": EstimatorCase(partial(ica_engine.FastICA, algorithm="deflation"), exhaustive=True),
    "ICA": EstimatorCase(ica_engine.ICA),
    "Infomax": EstimatorCase(ica_engine.Infomax),
    "GeneticICA": EstimatorCase(ica_engine.GeneticICA, max_samples=4000),
    "JADE": EstimatorCase(ica_engine.JADE),
    "KurtosisICA": EstimatorCase(ica_engine.KurtosisICA),
    "SOBI": EstimatorCase(ica_engine.SOBI, make_resonant_sources),
    "TimeFrequencyICA": EstimatorCase(ica_engine.TimeFrequencyICA, make_modulated_sources),
}


def _parametrize_methods(predicate):
    """Parametrize a test's `case` argument with the METHODS that satisfy `predicate`."""
    cases = [pytest.param(case, id=name) for name, case in METHODS.items() if predicate(case)]
    return pytest.mark.parametrize("case", cases)


every_method = _parametrize_methods(lambda case: True)
exhaustive_methods = _parametrize_methods(lambda case: case.exhaustive)
other_methods = _parametrize_methods(lambda case: not case.exhaustive)
every_method_and_seed = pytest.mark.parametrize(
    ("case", "seed"),
    [
        pytest.param(case, seed, id=f"{name}-{seed}")
        for name, case in METHODS.items()
        for seed in range(3 if case.exhaustive else 1)
    ],
)
