"""PyTorch tensors in, and tensors on the same device out."""

import pickle

import numpy as np
import pytest

import ica_engine
from ica_engine import FastICA, WitnessFilter, fit_many, metrics, solvers
from ica_engine.backends.arrays import to_host, view_tensor

from ..support import assert_recovers, make_mixture, require_gpu

torch = pytest.importorskip("torch")
X, SOURCES, MIXING = make_mixture(3, 4000)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def tensor(request):
    if request.param == "cuda":
        require_gpu()
    return torch.tensor(X, device=request.param)


def assert_on_device(result, tensor, dtype):
    assert type(result) is torch.Tensor
    assert (result.device, result.dtype) == (tensor.device, dtype)


def test_view_shares_the_memory_of_a_strided_parameter(tensor):
    view = view_tensor(torch.nn.Parameter(tensor)[::2, 1:])
    tensor[2, 1] = 42
    assert float(view[1, 0]) == 42


@pytest.mark.parametrize("name", ["FastICA", "ICA", "JADE", "SubbandICA"])
def test_estimators_return_tensors_equal_to_the_numpy_results(tensor, name):
    model, expected = getattr(ica_engine, name)(), getattr(ica_engine, name)().fit(X)
    sources = model.fit_transform(torch.nn.Parameter(tensor))
    results = [sources, model.inverse_transform(sources), model.remove(tensor, torch.tensor([1]))]
    for result in (*results, model.components_, model.mixing_, model.mean_):
        assert_on_device(result, tensor, torch.float64)
    assert_on_device(model.identifiable_, tensor, torch.bool)
    arrays = [expected.transform(X), X, expected.remove(X, [1])]
    for result, array in zip(results, arrays, strict=True):
        np.testing.assert_allclose(to_host(result), array, atol=0.02)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_narrow_floats_give_float32_results(tensor, dtype):
    model = FastICA(n_restarts=2)
    sources = model.fit_transform(tensor.to(dtype).requires_grad_())
    for result in sources, model.components_, model.restarts_.components:
        assert_on_device(result, tensor, torch.float32)
    assert_recovers(to_host(sources), SOURCES)


def test_model_fitted_to_a_tensor_serves_arrays_and_is_saved(tensor, tmp_path):
    model = FastICA(w_init=torch.eye(3, requires_grad=True)).fit(tensor)
    model.save(tmp_path / "model.npz")
    for copy in model, ica_engine.load(tmp_path / "model.npz"), pickle.loads(pickle.dumps(model)):
        assert isinstance(copy.remove(X, torch.tensor([0])), np.ndarray)
        assert_recovers(copy.transform(X), SOURCES)
    assert isinstance(model.fit(X).components_, np.ndarray)


def test_out_is_filled_in_place_or_rejected(tensor):
    model, out = FastICA().fit(X), torch.zeros_like(tensor)
    assert model.transform(tensor, out=out) is out
    np.testing.assert_allclose(to_host(out), model.transform(X), atol=1e-9)
    with pytest.raises(ValueError, match=r"not torch\.bfloat16"):
        model.transform(tensor, out=out.bfloat16())


def test_fit_many_returns_tensors(tensor):
    for model in fit_many(FastICA(), torch.stack([tensor, tensor.flip(0)])):
        assert_on_device(model.components_, tensor, torch.float64)
        assert metrics.amari_index(model.components_, MIXING) < 0.03


def test_witness_filter_subtracts_from_a_tensor(tensor):
    target = 2 * tensor[:, 0] + 0.01 * torch.sin(torch.arange(len(X), device=tensor.device) ** 2)
    residual = WitnessFilter().fit(tensor, target).subtract(tensor, target)
    assert_on_device(residual, tensor, torch.float64)
    assert residual.std() < 0.02


def test_solvers_and_metrics_return_tensors(tensor):
    whitened = solvers.whiten(tensor)
    result = solvers.fastica(whitened.white, torch.eye(3, device=tensor.device))
    index = metrics.amari_index(result.unmixing @ whitened.whitening, MIXING)
    assert_on_device(index, tensor, torch.float64)
    assert index < 0.03


def test_sparse_and_complex_tensors_are_rejected_by_name():
    with pytest.raises(TypeError, match="to_dense"):
        FastICA().fit(torch.tensor(X).to_sparse())
    with pytest.raises(ValueError, match="Complex data"):
        FastICA().fit(torch.tensor(X + 0j).conj())
