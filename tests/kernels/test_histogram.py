"""The histogram kernels against `numpy.histogram2d`."""

import numpy as np
import pytest

from asv_bench.benchmarks.genetic import compute_reference_dependence
from ica_engine.backends.arrays import asarray_like, to_host
from ica_engine.reductions.histogram.dispatch import compute_dependence
from ica_engine.reductions.histogram.reference import prepare_pairs
from ica_engine.solvers import histogram_dependence


def make_problem(n_samples, population):
    rng = np.random.default_rng(n_samples)
    Z = np.c_[rng.laplace(size=n_samples), rng.uniform(-2, 2, size=n_samples)]
    return Z, rng.uniform(-1, 1, size=(population, 2, 2))


def assert_matches_reference(reference, Z, candidates):
    actual = histogram_dependence(asarray_like(Z, reference), candidates)
    np.testing.assert_allclose(
        to_host(actual), compute_reference_dependence(Z, candidates), rtol=2e-3
    )


# A million samples give 470 × 470 bins, four times what shared memory holds.
@pytest.mark.parametrize("size", [(2, 1), (31, 2), (1025, 5), (40_001, 1), (1_000_000, 1)], ids=str)
def test_dependence_matches_the_reference(on_gpu, size):
    assert_matches_reference(on_gpu[1], *make_problem(*size))


def test_dependence_is_correct_with_most_samples_in_one_bin(on_gpu):
    Z, candidates = make_problem(100_000, 2)
    Z[1000:] = 0.5
    assert_matches_reference(on_gpu[1], Z, candidates)


def test_candidates_are_applied_to_their_pair(on_gpu):
    Z, candidates = make_problem(3000, 4)
    signals, candidates = np.stack([Z.T, Z.T**2]), np.float32(candidates.reshape(2, 2, 2, 2))
    actual = compute_dependence(
        prepare_pairs(asarray_like(signals, on_gpu[1])), asarray_like(candidates, on_gpu[1])
    )
    expected = list(map(compute_reference_dependence, signals.mT, candidates))
    np.testing.assert_allclose(to_host(actual), expected, rtol=2e-3)
