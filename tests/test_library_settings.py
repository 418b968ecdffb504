"""The supported settings of scikit-learn, JAX, Dask and OpenMP, and `fastica`."""

import tracemalloc

import dask
import dask.array
import h5py
import jax
import numpy as np
import pytest
import sklearn
from sklearn import decomposition

from ica_engine import JADE, FastICA, fastica, metrics, report, solvers, witness
from ica_engine.backends import blas

rng = np.random.default_rng(0)
MIXING = rng.normal(size=(3, 3))
X = rng.laplace(size=(3000, 3)) @ MIXING.T + 5


@pytest.mark.parametrize("whiten", ["unit-variance", "arbitrary-variance"])
def test_fastica_function_matches_scikit_learn(whiten):
    options = {"whiten": whiten, "tol": 1e-9, "return_X_mean": True, "return_n_iter": True}
    K, W, S, mean, n_iter = fastica(X, **options)
    expected_K, _, expected_S, expected_mean, _ = decomposition.fastica(
        X, random_state=0, **options
    )
    np.testing.assert_allclose(abs(K), abs(expected_K), rtol=1e-6)
    np.testing.assert_allclose(mean, expected_mean)
    np.testing.assert_allclose((X - mean) @ (W @ K).T, S, atol=1e-9)
    np.testing.assert_allclose(np.sort(abs(S)), np.sort(abs(expected_S)), atol=1e-3 * S.std())
    assert 1 <= n_iter < 30


def test_fastica_function_without_whitening_or_sources():
    white = solvers.whiten(X).white
    K, W, S, mean = fastica(white, whiten=False, compute_sources=False, return_X_mean=True)
    assert (K, S, mean) == (None, None, None)
    np.testing.assert_allclose(white @ W.T, fastica(white, whiten=False)[2], atol=1e-6)


@pytest.mark.parametrize("output", ["pandas", "polars"])
def test_functions_ignore_the_transform_output_setting(output, tmp_path):
    def compute_results():
        report.write(tmp_path / "report.html", FastICA().fit(X), X)
        return fastica(X)[2], witness.separate_by_snr(X[:, 0], X[:, 1], 100, 7.3, n_restarts=2)

    with sklearn.config_context(transform_output=output):
        results = compute_results()
    for actual, expected in zip(results, compute_results(), strict=True):
        assert type(actual) is np.ndarray
        np.testing.assert_array_equal(actual, expected)


def test_jax_with_promotion_forbidden():
    data = jax.numpy.asarray(X)
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        model = JADE().fit(data)
        cleaned = model.remove(data, [])
        index = jax.jit(metrics.amari_index)(model.components_, jax.numpy.asarray(MIXING))
        white = jax.jit(lambda x: solvers.whiten(x).white)(data)
    assert index < 0.05
    np.testing.assert_allclose(cleaned, X, atol=1e-4)
    np.testing.assert_allclose(np.cov(np.asarray(white).T), np.eye(3), atol=1e-2)


def test_dask_column_chunks_are_read_by_rows(tmp_path):
    mixing = np.random.default_rng(1).normal(size=(10, 10))
    data = np.random.default_rng(2).laplace(size=(400_000, 10)) @ mixing.T
    with h5py.File(tmp_path / "x.h5", "w") as file, dask.config.set(scheduler="synchronous"):
        file["x"] = data
        FastICA().fit(dask.array.from_array(X))  # excludes lazy imports from the peak
        tracemalloc.start()
        try:
            model = FastICA().fit(dask.array.from_array(file["x"], (-1, 1)))
            peak_bytes = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak_bytes < data.nbytes
    assert metrics.amari_index(model.components_, mixing) < 0.01


@pytest.mark.parametrize(
    ("value", "expected"), [("4,2", 4), (" 3 ", 3), ("", 8), ("0", 8), ("auto", 8), ("16", 8)]
)
def test_openmp_thread_limit_without_a_blas_controller(value, expected, monkeypatch):
    no_libraries = blas.ThreadpoolController().select(user_api="none")
    monkeypatch.setattr(blas, "_get_controllers", lambda: blas._Controllers(no_libraries, []))
    monkeypatch.setattr(blas, "_count_cores", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    with blas.limit_to_one_thread() as thread_count:
        assert thread_count == expected
