"""The likelihood solvers through the kernels."""

import numpy as np
import pytest

from ica_engine import ICA, Infomax
from ica_engine.backends.arrays import asarray_like, to_host
from ica_engine.reductions.histogram.outputs import compute_bin_fractions
from ica_engine.reductions.moments.dispatch import Samples, compute_moments
from ica_engine.reductions.score_table import ScoreTable
from ica_engine.solvers.adaptive.density import fit_density, init_density

from ..support import make_mixture


@pytest.mark.parametrize("estimator_class", [ICA, Infomax])
def test_fit_agrees_with_numpy(on_gpu, estimator_class):
    reference = on_gpu[1]
    X = make_mixture(3, 1500).X
    model = estimator_class(n_restarts=2).fit(asarray_like(X, reference))
    actual = to_host(model.transform(asarray_like(X, reference)))
    assert model.converged_
    assert np.sqrt(np.mean((actual - estimator_class(n_restarts=2).fit_transform(X)) ** 2)) < 3e-3


@pytest.mark.parametrize(
    ("dtype", "n_channels", "tolerance"),
    [("float32", 5, 1e-3), ("float32", 65, 1e-3), ("float64", 17, 1e-11), ("float64", 33, 1e-11)],
)
def test_score_table_moments_match_the_reference(on_gpu, dtype, n_channels, tolerance):
    whitened = np.random.default_rng(0).gamma(2, size=(n_channels, 701)).astype(dtype) - 2
    whitened[0, 0] = 1e4  # beyond the last bin
    rows = np.eye(n_channels) + 0.01
    density = init_density(np.tile([0.1, 1.0], (n_channels, 1)), 701)
    _, table = fit_density(
        compute_bin_fractions(whitened, rows, density.location_scale), density, 701
    )
    expected = compute_moments(Samples(whitened.astype(float)), rows, table, True)
    reference = on_gpu[1]
    on_device = ScoreTable(*[asarray_like(part.astype(dtype), reference) for part in table])
    actual = compute_moments(
        Samples(asarray_like(whitened, reference)), asarray_like(rows, reference), on_device, True
    )
    for actual_field, expected_field in zip(actual, expected, strict=True):
        assert (
            np.abs(to_host(actual_field) - expected_field).max()
            <= tolerance * np.abs(expected_field).max()
        )
