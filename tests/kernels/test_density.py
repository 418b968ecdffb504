"""The kernels of ICA's density fit against their references."""

import numpy as np
import pytest

from ica_engine.backends.arrays import asarray_like
from ica_engine.reductions.histogram.outputs import compute_bin_fractions
from ica_engine.reductions.score_table import BIN_EDGES
from ica_engine.solvers.adaptive.density import fit_density, init_density
from ica_engine.solvers.adaptive.density_cuda import refit_density


def test_bin_fractions_match_numpy_histogram(on_gpu):
    whitened = np.random.default_rng(0).standard_cauchy((2, 1301))
    rows, location_scale = np.array([[1, 0.5], [0, 1], [2, -1]]), np.tile([0.3, 1.7], (3, 1))
    actual = compute_bin_fractions(asarray_like(whitened, on_gpu[1]), rows, location_scale)
    edges = np.r_[-np.inf, BIN_EDGES[1:-1], np.inf]
    expected = [np.histogram((output - 0.3) / 1.7, edges)[0] for output in rows @ whitened]
    np.testing.assert_allclose(actual * 1301, expected, atol=1e-9)


@pytest.mark.parametrize(("n_samples", "n_knots"), [(9, 5), (50_001, 32)])
def test_density_matches_the_reference(on_gpu, n_samples, n_knots):
    rng = np.random.default_rng(0)
    binary, uniform = np.sign(rng.normal(size=n_samples)), rng.uniform(-2, 2, n_samples)
    whitened = np.stack([binary, uniform, rng.standard_cauchy(n_samples), 0 * uniform])
    density = init_density(np.tile([0.1, 0.8], (4, 1)), n_samples)
    density.has_point_mass[2] = 1
    assert density.scores.shape[1] == n_knots
    histogram = compute_bin_fractions(whitened, np.eye(4), density.location_scale)
    expected = fit_density(histogram, density, n_samples)
    actual = refit_density(asarray_like(whitened, on_gpu[1]), np.eye(4), density)
    for actual_part, expected_part in zip(actual, expected, strict=True):
        for actual_field, expected_field in zip(actual_part, expected_part, strict=True):
            np.testing.assert_allclose(actual_field, expected_field, rtol=1e-6, atol=1e-6)
