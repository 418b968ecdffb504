"""Files that exceed the memory budget give the same results as in-memory data."""

import threading
import tracemalloc

import array_api_strict
import dask.array as da
import h5py
import numpy as np
import pytest
import zarr

from ica_engine import (
    ICA,
    JADE,
    FastICA,
    Infomax,
    KurtosisICA,
    RankWarning,
    WitnessFilter,
    memory_budget,
)
from ica_engine.chunking.tiles import sum_tiles
from ica_engine.validation import input_loading

from ..support import assert_recovers, make_mixture

X, S, _ = make_mixture(6, 150_001)
IN_MEMORY = FastICA().fit(X)


@pytest.fixture(autouse=True)
def small_budget():
    with memory_budget(2e6):
        yield


def create_memmap(path, data):
    np.save(path / "data.npy", data)
    return np.load(path / "data.npy", mmap_mode="r+")


@pytest.fixture(params=["memmap", "hdf5", "zarr"])
def make_store(request, tmp_path_factory):
    with h5py.File(tmp_path_factory.mktemp("hdf5") / "data.h5", "w") as file:
        yield {
            "memmap": lambda data: create_memmap(tmp_path_factory.mktemp("memmap"), data),
            "hdf5": lambda data: file.create_dataset(str(len(file)), data=data),
            "zarr": lambda data: zarr.create_array(
                tmp_path_factory.mktemp("zarr"), data=data, chunks=(7000, 4)
            ),
        }[request.param]


def test_fit_and_remove_stay_within_the_budget(make_store):
    data, out = make_store(X), make_store(0 * X)
    tracemalloc.start()
    ica = FastICA().fit(data)
    assert ica.remove(data, [1], out=out) is out
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3e6 < X.nbytes / 2
    np.testing.assert_allclose(ica.components_, IN_MEMORY.components_, atol=1e-4)
    np.testing.assert_allclose(out[...], ica.remove(X, [1]), atol=1e-10)
    np.testing.assert_allclose(ica.transform(data), ica.transform(X), atol=1e-10)
    ica.remove(data, [1], out=data)
    np.testing.assert_array_equal(data[...], out[...])


@pytest.mark.parametrize(
    ("data", "options"),
    [
        ((X @ np.random.default_rng(0).normal(size=(6, 9))).astype(np.float32), {}),
        (np.round(X * 500).astype(">i2"), {"n_restarts": 2}),
        (np.asfortranarray(X * [1e-200, 1, 1, 1, 1, 1e5]), {"tol": 1e-9}),
        (X, {"algorithm": "deflation"}),
    ],
    ids=["low rank", "big-endian integers", "scales", "deflation"],
)
def test_streamed_fit_recovers_sources_from_edge_case_input(tmp_path, data, options):
    data = create_memmap(tmp_path, data)
    actual = FastICA(**options).fit_transform(data)
    assert actual.shape == S.shape
    assert_recovers(actual, S)


@pytest.mark.parametrize("estimator_class", [ICA, Infomax, JADE, KurtosisICA])
def test_streamed_fit_matches_the_in_memory_fit(tmp_path, estimator_class):
    data = X[:70_000, :]
    cosines = np.diag(
        estimator_class().fit(create_memmap(tmp_path, data)).components_
        @ estimator_class().fit(data).mixing_
    )
    assert abs(1 - cosines).max() < 1e-5


def test_sum_tiles_aligns_an_array_with_a_stream(tmp_path):
    stream, weights = input_loading.as_array_or_stream(create_memmap(tmp_path, X), 1), S[:, :1]
    (actual,) = sum_tiles(lambda tile, part: (part.T @ tile,), (stream, weights), 0, 6)
    np.testing.assert_allclose(actual, weights.T @ X)


def test_nonfinite_value_error_names_its_row_and_column(make_store):
    corrupted = np.tile(X, (2, 1))
    corrupted[250_000, 3] = np.inf
    data = make_store(corrupted)
    for call in FastICA().fit, IN_MEMORY.transform:
        with pytest.raises(ValueError, match="infinity, first at row 250000, column 3"):
            call(data)


class NonStreamingICA(FastICA):
    @property
    def _traits(self):
        return super()._traits._replace(supports_streams=False)


def test_streaming_restriction_is_named_in_the_error(make_store):
    for estimator, cause in (
        (NonStreamingICA(), "NonStreamingICA"),
        (FastICA(select=np.max), "select"),
        (FastICA(n_restarts=2, bootstrap=True), "bootstrap"),
    ):
        data = make_store(X)
        if isinstance(data, np.memmap) and cause != "NonStreamingICA":
            assert estimator.fit(data).converged_
            continue
        with pytest.raises(MemoryError, match=f"{cause} needs the data in memory"):
            estimator.fit(data)
        assert estimator.fit(make_store(X[:5000])).converged_


def test_witnesses_above_the_budget_raise_memory_error():
    with pytest.raises(MemoryError, match="needs the data in memory"):
        WitnessFilter().fit(da.from_array(X), X[:, 0])


def test_wide_memmap_above_the_budget_is_fitted(tmp_path):
    with pytest.warns(RankWarning, match="transposed"), pytest.warns(UserWarning, match="identif"):
        assert FastICA(2).fit(create_memmap(tmp_path, X.T)).components_.shape == (2, len(X))


def test_out_is_validated_and_may_be_the_input():
    data = X[:100].copy()
    for out in np.empty((100, 6), int), np.empty((101, 6)), "sources.npy":
        with pytest.raises(ValueError, match=r"out must be an array of floats with shape \(100, 6"):
            IN_MEMORY.transform(data, out=out)
    with pytest.raises(ValueError, match="overlaps"):
        IN_MEMORY.transform(data[:-1], out=data[1:])
    IN_MEMORY.inverse_transform(IN_MEMORY.transform(data, out=data), out=data)
    np.testing.assert_allclose(data, X[:100], atol=1e-10)


def test_interrupted_pass_leaks_no_thread(tmp_path):
    def raise_interrupt(y):
        if y.shape[1] > 2100:
            raise KeyboardInterrupt
        return y**3, 3 * np.mean(y * y, axis=-1)

    before = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        FastICA(fun=raise_interrupt).fit(create_memmap(tmp_path, X))
    assert threading.active_count() == before


def test_blocks_stream_to_another_device(tmp_path, monkeypatch):
    device = array_api_strict.Device("device1")
    monkeypatch.setattr(
        input_loading, "to_backend", lambda x, _: array_api_strict.asarray(x, device=device)
    )
    ica = FastICA().fit(create_memmap(tmp_path, X))
    np.testing.assert_allclose(ica.components_, IN_MEMORY.components_, atol=1e-4)


def test_memory_budget_rejects_a_value_below_the_minimum():
    with pytest.raises(ValueError, match="number of bytes"), memory_budget(256):
        pass
