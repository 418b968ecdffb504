"""ICA and Infomax on real recordings, memory-mapped files, Dask arrays and saved models."""

import dask.array as da
import numpy as np
import pytest

from asv_bench.benchmarks.data import RECORDINGS, load_recording
from asv_bench.benchmarks.densities import make_problem
from ica_engine import ICA, Infomax, load, memory_budget
from ica_engine.metrics import amari_index, mutual_information_reduction

from ..support import SAVED_MODELS, get_data_file


# Mutual information reduction in bits per sample: jamica 0.4 (1,000 iterations), python-picard 0.8.
@pytest.mark.parametrize(
    ("name", "jamica_bits", "picard_bits", "ica_max_iter"),
    [("EEG 32", 51.074, 50.692, 130), ("EEG 64", 148.869, 147.348, 300)],
)
def test_eeg_mutual_information_reduction_exceeds_other_libraries(
    name, jamica_bits, picard_bits, ica_max_iter
):
    get_data_file(RECORDINGS[name])
    X = load_recording(name)
    for model, min_bits, max_iter in (
        (ICA(), jamica_bits, ica_max_iter),
        (Infomax(), picard_bits, 500),
    ):
        model.fit(X)
        assert model.converged_
        assert model.n_iter_ < max_iter
        assert mutual_information_reduction(X, model.components_) > min_bits


@pytest.mark.parametrize("estimator_class", [ICA, Infomax])
def test_streamed_fit_equals_in_memory_fit(estimator_class, tmp_path):
    X = make_problem(["Laplace", "gamma", "uniform"], 4, 60_000, 0)[0]
    X[100] *= 300
    np.save(tmp_path / "X.npy", X)
    expected = estimator_class().fit(X)
    for data in np.load(tmp_path / "X.npy", mmap_mode="r"), da.from_array(X, (25_000, 4)):
        with memory_budget(1e6):
            assert amari_index(estimator_class().fit(data).components_, expected.mixing_) < 1e-3


@pytest.mark.parametrize("estimator_class", [ICA, Infomax])
def test_format_1_file_loads(estimator_class):
    model = load(SAVED_MODELS / f"{estimator_class.__name__.lower()}-format-1.npz")
    assert (type(model), model.n_restarts, model.stability_.shape) == (estimator_class, 2, (2,))
    # It was fitted to unit-variance sources mixed as 2a + b and a + b, plus 10.
    np.testing.assert_allclose(model.transform([[12.0, 11.0]]), [[1, 0]], atol=0.03)
