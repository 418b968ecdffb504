"""The chunked upload, on the stand-in for CuPy and on a GPU."""

import numpy as np
import pytest

from asv_bench.launch_count.stand_in import use_stand_in
from ica_engine.backends import upload
from ica_engine.backends.arrays import import_backend, to_backend

from ..support import require_gpu


@pytest.fixture(params=["stand-in", pytest.param("cupy", marks=pytest.mark.gpu)])
def cupy(request, monkeypatch):
    monkeypatch.setattr(upload, "_CHUNK_BYTES", 100 * 7 * 8)
    if request.param == "cupy":
        require_gpu()
        yield import_backend("cupy")
    else:
        with use_stand_in() as module:
            yield module


def make_chunks():
    """100 rows each of int16, float32 and float64 values, and rows that only begin as int16."""
    values = np.random.default_rng(0).normal(size=(100, 7))
    counts = np.round(1000 * values)
    late_exceptions = [np.r_[counts[1:], np.full((1, 7), last)] for last in (40_000, 0.1, np.nan)]
    return [counts, values.astype(np.float32).astype(float), values, *late_exceptions]


def test_chunks_are_staged_in_the_narrowest_exact_dtype():
    with np.errstate(invalid="ignore"):
        staged = [upload._stage_chunk(chunk, bytearray(chunk.nbytes)) for chunk in make_chunks()]
    assert [chunk.itemsize for chunk in staged] == [2, 4, 8, 4, 8, 8]


@pytest.mark.parametrize("arrange", [np.asarray, np.asfortranarray, lambda x: x[::-1, 1:]])
def test_upload_preserves_every_value_and_the_dtype(cupy, arrange):
    X = arrange(np.concatenate(make_chunks())[:-13])
    uploaded = to_backend(X, "cupy")
    assert isinstance(uploaded, cupy.ndarray)
    np.testing.assert_array_equal(uploaded.get(), X, strict=True)
