"""Dask arrays, on the local scheduler and on two worker processes on loopback."""

import os
from contextlib import suppress

import dask
import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster

from ica_engine import FastICA, FitManyError, fit_many

from ..support import make_mixture

X = make_mixture(5, 120_000).X
IN_MEMORY = FastICA().fit(X)
UNEVEN = ((1, 70_000, 0, 19_999, 30_000), (2, 3))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 100}
    with (
        dask.config.set({"temporary-directory": str(tmp_path_factory.mktemp("dask"))}),
        LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **options,
        ) as workers,
        Client(workers, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(params=["threads", "cluster"])
def scheduler(request):
    selected = request.getfixturevalue("cluster") if request.param == "cluster" else "threads"
    with dask.config.set(scheduler=selected):
        yield


def assert_same_fit(ica):
    cosines = np.diag(ica.components_ @ IN_MEMORY.mixing_)
    assert abs(1 - cosines).max() < 1e-6


def test_uneven_chunks_match_the_in_memory_fit(scheduler):
    assert_same_fit(FastICA().fit(da.from_array(X, UNEVEN)))


def test_chunks_of_unknown_size_match_the_in_memory_fit():
    padded = da.from_array(np.vstack([X, np.full((500, 5), np.nan)]), (3000, 5))
    assert_same_fit(FastICA().fit(padded[da.isfinite(padded).all(axis=1)]))


def test_results_are_lazy_and_unaffected_by_a_refit(scheduler):
    ica, data = FastICA().fit(X), da.from_array(X, UNEVEN)
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        sources, cleaned = ica.transform(data), ica.remove(data, [0])
        reconstructed = ica.inverse_transform(sources)
    ica.set_params(n_components=3).fit(X)
    np.testing.assert_allclose(sources.compute(), IN_MEMORY.transform(X), atol=1e-10)
    np.testing.assert_allclose(cleaned.compute(), IN_MEMORY.remove(X, [0]), atol=1e-10)
    np.testing.assert_allclose(reconstructed.compute(), X, atol=1e-10)
    written = IN_MEMORY.transform(data, out=np.empty_like(X))
    np.testing.assert_allclose(written, IN_MEMORY.transform(X), atol=1e-10)


def test_nonfinite_value_error_names_its_row_and_column():
    corrupted = X.copy()
    corrupted[100_000, 2] = np.nan
    data = da.from_array(corrupted, UNEVEN)
    for call in FastICA().fit, lambda data: IN_MEMORY.transform(data).compute():
        with pytest.raises(ValueError, match="NaN, first at row 100000, column 2"):
            call(data)


def test_fit_many_on_a_cluster_returns_results_and_errors(cluster, tmp_path):
    np.save(tmp_path / "present.npy", X)
    files = [dask.delayed(np.load)(tmp_path / name) for name in ("present.npy", "missing.npy")]
    recordings = [X, *files, cluster.scatter(X), X[:1]]
    with pytest.raises(FitManyError, match="recording 2: FileNotFoundError") as exc_info:
        fit_many(FastICA(), recordings, client=cluster)
    assert list(exc_info.value.errors) == [2, 4]
    for index in 0, 1, 3:
        assert_same_fit(exc_info.value.results[index])


def test_fit_survives_a_worker_exit(cluster, tmp_path):
    client_process, marker = os.getpid(), tmp_path / "died"

    def exit_once(y):
        if os.getpid() != client_process:
            with suppress(FileExistsError):
                marker.touch(exist_ok=False)  # atomic, so that exactly one worker exits
                os._exit(1)
        g = np.tanh(y)
        return g, np.mean(1 - g * g, axis=-1)

    with dask.config.set(scheduler=cluster):
        ica = FastICA(fun=exit_once).fit(da.from_array(X, (20_000, 5)))
    assert marker.exists()
    assert_same_fit(ica)
