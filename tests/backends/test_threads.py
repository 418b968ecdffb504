"""The CPU thread pool respects the user's BLAS limits, restores them, and leaks no threads."""

import multiprocessing
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from joblib import Parallel, cpu_count, delayed, parallel_config
from joblib.externals.loky import get_reusable_executor
from threadpoolctl import threadpool_info, threadpool_limits

from ica_engine import FastICA

from ..support import make_mixture

pytestmark = pytest.mark.threads

X = make_mixture(8, 200_000).X


def get_blas_limits():
    return [
        library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"
    ]


def run_in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def evaluate_cube(y):
    return y**3, 3 * np.mean(y * y, axis=-1)


def test_fit_uses_the_thread_limit_and_gives_the_same_result():
    results = []
    for limit in 1, 2:
        thread_ids = set()

        def record_thread(y, thread_ids=thread_ids, limit=limit):
            thread_ids.add(threading.get_ident())
            if len(thread_ids) < limit:
                time.sleep(0.01)  # on a busy machine, lets a worker start before the jobs run out
            return evaluate_cube(y)

        with threadpool_limits(limit):
            before = get_blas_limits()
            results.append(FastICA(fun=record_thread).fit(X).components_)
            assert get_blas_limits() == before
        assert len(thread_ids) == min(limit, cpu_count())
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_interrupted_fit_restores_limits_and_joins_threads(error):
    before = get_blas_limits(), threading.active_count()

    def raise_error(y):
        if threading.active_count() > before[1] or y.shape[1] > 20_000:
            raise error
        return evaluate_cube(y)

    with pytest.raises(error):
        FastICA(fun=raise_error).fit(X)
    assert (get_blas_limits(), threading.active_count()) == before


def test_concurrent_fits_equal_sequential_fits():
    before = get_blas_limits()
    expected = [FastICA(random_state=seed).fit(X).components_ for seed in range(6)]
    with ThreadPoolExecutor(3) as pool:
        actual = list(
            pool.map(lambda seed: FastICA(random_state=seed).fit(X).components_, range(6))
        )
    np.testing.assert_array_equal(actual, expected)
    assert get_blas_limits() == before


def test_blas_is_single_threaded_in_every_thread_of_a_fit():
    observed_limits = set()

    def record_limits(y):
        if y.shape[1] > 1000:
            observed_limits.update(get_blas_limits())
        return evaluate_cube(y)

    FastICA(fun=record_limits).fit(X)
    run_in_thread(lambda: FastICA(fun=record_limits).fit(X))
    assert observed_limits == {1}


def test_limits_are_restored_when_overlapping_fits_finish_in_start_order():
    before = get_blas_limits()
    started = [threading.Event(), threading.Event()]
    may_finish = [threading.Event(), threading.Event()]

    def fit_components(index):
        def wait_then_evaluate(y):
            started[index].set()
            assert may_finish[index].wait(60)
            return evaluate_cube(y)

        return FastICA(fun=wait_then_evaluate).fit(X).components_

    with ThreadPoolExecutor(2) as pool:
        futures = []
        for index in 0, 1:
            futures.append(pool.submit(fit_components, index))
            assert started[index].wait(60)
        for index in 0, 1:
            may_finish[index].set()
            futures[index].result()
        assert get_blas_limits() == before
        assert list(pool.map(lambda _: get_blas_limits(), range(8))) == [before] * 8
    np.testing.assert_array_equal(futures[0].result(), futures[1].result())


def test_other_threads_can_set_limits_after_a_fit():
    def apply_limit():
        with threadpool_limits(1):
            return set(get_blas_limits())

    FastICA().fit(X)
    assert run_in_thread(apply_limit) == {1}


def test_fit_preserves_a_limit_set_by_another_thread():
    before = get_blas_limits()
    with threadpool_limits(2):
        expected = get_blas_limits()
        assert run_in_thread(lambda: FastICA().fit(X).converged_)
        assert get_blas_limits() == expected
    assert get_blas_limits() == before


def fit_and_count_threads():
    """Return components_, the number of threads used, and the BLAS limits before and after."""
    thread_ids = set()

    def record_thread(y):
        thread_ids.add(threading.get_ident())
        return evaluate_cube(y)

    before = get_blas_limits()
    return FastICA(fun=record_thread).fit(X).components_, len(thread_ids), before, get_blas_limits()


def test_joblib_workers_respect_inner_max_num_threads():
    expected = fit_and_count_threads()[0]
    with parallel_config("loky", inner_max_num_threads=1):
        results = Parallel(2)(delayed(fit_and_count_threads)() for _ in range(2))
    get_reusable_executor().shutdown()
    for components, n_threads, before, after in results:
        np.testing.assert_allclose(components, expected, rtol=1e-5)
        assert (n_threads, after) == (1, before)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_child_forked_during_a_fit_has_the_original_limits():
    expected, _, limits, _ = fit_and_count_threads()
    started, may_finish = threading.Event(), threading.Event()

    def wait_then_evaluate(y):
        started.set()
        assert may_finish.wait(120)
        return evaluate_cube(y)

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(FastICA(fun=wait_then_evaluate).fit, X)
        assert started.wait(60)
        try:
            with multiprocessing.get_context("fork").Pool(1) as child:
                components, _, before, after = child.apply_async(fit_and_count_threads).get(60)
        finally:
            may_finish.set()
    np.testing.assert_array_equal([components, future.result().components_], [expected] * 2)
    assert before == after == limits
