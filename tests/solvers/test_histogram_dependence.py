"""The histogram dependence measure against `numpy.histogram2d`."""

import threading
from functools import partial

import jax
import numpy as np
import pytest
from joblib import cpu_count
from threadpoolctl import threadpool_limits

from asv_bench.benchmarks.genetic import compute_reference_dependence
from ica_engine.backends import threads
from ica_engine.backends.arrays import to_host
from ica_engine.solvers import histogram_dependence

POPULATION = np.random.default_rng(0).uniform(-1, 1, size=(7, 2, 2))


def make_signals(n_samples):
    rng = np.random.default_rng(n_samples)
    return np.c_[rng.laplace(size=n_samples), rng.uniform(size=n_samples) * 4]


def assert_matches_reference(scores, Z, candidates=POPULATION):
    np.testing.assert_allclose(
        to_host(scores), compute_reference_dependence(Z, candidates), rtol=2e-3
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_scores_match_reference_on_every_backend(asarray, dtype):
    Z = make_signals(5000).astype(dtype)
    scores = histogram_dependence(asarray(Z), POPULATION)
    assert type(scores) is type(asarray(Z))
    assert to_host(scores).dtype == dtype
    assert_matches_reference(scores, Z)


@pytest.mark.parametrize("n_samples", [2, 3, 50, 1001, 40_000, 150_000])
def test_scores_match_reference_at_any_length(n_samples):
    assert_matches_reference(
        histogram_dependence(make_signals(n_samples), POPULATION), make_signals(n_samples)
    )


@pytest.mark.parametrize(
    "transform",
    [
        lambda Z: Z * 1e-200,
        lambda Z: Z * [1e25, 1e-25],
        lambda Z: Z + 1e9,
        lambda Z: np.int16(Z * 5),
        lambda Z: Z[:, [0, 0]],
        lambda Z: Z * [0, 1],
        lambda Z: Z**9,
    ],
)
def test_scores_match_reference_on_ill_conditioned_signals(transform):
    Z = transform(make_signals(5000))
    assert_matches_reference(histogram_dependence(Z, POPULATION), Z)


def test_weak_source_is_not_lost_to_rounding():
    mixing = np.array([[5, 1e-8], [7, 8e-8]])
    Z, candidates = make_signals(5000) @ mixing.T, POPULATION @ np.linalg.inv(mixing)
    assert_matches_reference(histogram_dependence(Z, candidates), Z, candidates)


def test_degenerate_candidates_do_not_affect_other_scores():
    Z, candidates = make_signals(5000), POPULATION.copy()
    candidates[0, 0], candidates[1, 0, 1] = 0, np.nan
    scores = histogram_dependence(Z, candidates)
    assert scores[0] == pytest.approx(0, abs=1e-6)
    assert np.isnan(scores[1])
    assert_matches_reference(scores[2:], Z, POPULATION[2:])
    Z[9, 0] = np.inf
    assert np.isnan(histogram_dependence(Z, POPULATION)).all()


@pytest.mark.skipif(cpu_count() < 2, reason="needs two CPU cores")
def test_scores_do_not_depend_on_thread_count(monkeypatch):
    Z, parallel_map = make_signals(150_000), threads.parallel_map

    def compute_scores(n_threads):
        """Return the scores, and fail unless exactly `n_threads` threads computed them."""
        thread_ids, barrier = set(), threading.Barrier(n_threads, timeout=20)

        def run_job(job, item):
            if threading.get_ident() not in thread_ids:
                thread_ids.add(threading.get_ident())
                barrier.wait()  # or the calling thread could take every job before a worker starts
            return job(item)

        def map_with_barrier(job, items):
            return parallel_map(partial(run_job, job), items)

        monkeypatch.setattr(threads, "parallel_map", map_with_barrier)
        with threadpool_limits(n_threads):  # overrides the limit of one thread per xdist worker
            scores = histogram_dependence(Z, POPULATION)
        assert len(thread_ids) == n_threads
        return scores

    np.testing.assert_array_equal(compute_scores(2), compute_scores(1))


def test_scores_match_reference_under_jit_and_vmap():
    batch = np.float32([make_signals(5000), make_signals(5000) ** 2])
    batch_scores = jax.jit(jax.vmap(histogram_dependence, (0, None)))(batch, POPULATION)
    for scores, Z in zip(batch_scores, batch, strict=True):
        assert_matches_reference(scores, Z)


@pytest.mark.parametrize(
    ("data_shape", "candidate_shape"), [((9, 3), (2, 2)), ((1, 2), (2, 2)), ((9, 2), (3, 3))]
)
def test_shape_error_names_the_expected_shape(data_shape, candidate_shape):
    with pytest.raises(ValueError, match=r"must be \(n_samples, 2\)"):
        histogram_dependence(np.ones(data_shape), np.ones(candidate_shape))
