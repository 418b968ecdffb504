"""The stand-in for CuPy, the solvers on it, and the command that counts their operations."""

import numpy as np
import pytest

import ica_engine
from asv_bench.benchmarks.data import make_resonant_mixture
from asv_bench.launch_count import __main__ as command
from asv_bench.launch_count.arrays import COUNTS
from asv_bench.launch_count.rows import ROWS
from asv_bench.launch_count.stand_in import use_stand_in
from ica_engine.backends import cuda, host_state, utils
from ica_engine.cli._check import check_kernels

from ..support import assert_recovers, make_mixture


@pytest.fixture
def cupy():
    with use_stand_in() as module:
        COUNTS.reset_counts()
        yield module


def test_stand_in_counts_kernels_and_copies_but_not_views(cupy):
    x = cupy.asarray(np.arange(6.0).reshape(2, 3))
    assert float((x.T[::2] * 2).sum()) == 20
    assert COUNTS.operations == {"upload": 1, "multiply": 1, "sum": 1, "download": 1}
    assert COUNTS.synchronizations == 1


def test_stand_in_rejects_host_operands(cupy):
    with pytest.raises(TypeError, match="host array"):
        cupy.ones(3) + np.ones(3)
    with pytest.raises(TypeError, match="Implicit conversion"):
        np.asarray(cupy.ones(3))


def test_every_kernel_has_a_model_that_passes_its_verification(cupy):
    probe = cupy.zeros(1)
    assert check_kernels(cuda.get_gpu(probe), probe)


@pytest.mark.parametrize(
    "name", ["ICA", "Infomax", "KurtosisICA", "JADE", "SOBI", "TimeFrequencyICA", "GeneticICA"]
)
def test_host_and_device_state_both_agree_with_numpy(cupy, monkeypatch, name):
    is_second_order = name in ("SOBI", "TimeFrequencyICA")
    X = make_resonant_mixture(3, 3000)[0] if is_second_order else make_mixture(3, 3000).X
    model = getattr(ica_engine, name)(**{"population": 8} if name == "GeneticICA" else {})
    expected, operation_counts = model.fit_transform(X), []
    monkeypatch.setattr(utils, "_MAX_HOST_PREPROCESSED_VALUES", 0)
    for max_host_values in 2**16, 0:
        monkeypatch.setattr(host_state, "_MAX_HOST_VALUES", max_host_values)
        COUNTS.reset_counts()
        actual = model.fit_transform(cupy.asarray(X)).get()
        operation_counts.append(COUNTS.operations.total())
        assert np.sqrt(np.mean((actual - expected) ** 2)) < 3e-3
    assert operation_counts[0] < operation_counts[1] / 2


@pytest.mark.parametrize("name", ["FastICA", "ICA", "Infomax", "JADE"])
def test_streamed_fit_recovers_the_sources(cupy, tmp_path, name):
    X, S, _ = make_mixture(4, 40_000)
    np.save(path := tmp_path / "X.npy", X)
    with ica_engine.memory_budget(1e6):
        model = getattr(ica_engine, name)(backend="cupy").fit(np.load(path, mmap_mode="r"))
    assert_recovers(model.transform(X), S)


def test_host_state_narrows_a_batch_on_tensor_cores(cupy):
    mixtures = [make_mixture(10, 2000 + 20 * seed, seed=seed) for seed in range(3)]
    estimator = ica_engine.FastICA(algorithm="deflation", backend="cupy")
    models = ica_engine.fit_many(estimator, [mixture.X for mixture in mixtures])
    assert COUNTS.operations["moments_half"]
    for model, mixture in zip(models, mixtures, strict=True):
        assert ica_engine.metrics.amari_index(model.components_, mixture.mixing) < 0.04


@pytest.mark.parametrize(("budget", "fails"), [(10**6, False), (1, True)])
def test_command_fails_above_a_budget(monkeypatch, capsys, budget, fails):
    monkeypatch.setitem(ROWS, "fastica-3", ROWS["fastica-3"]._replace(budget=(budget, 0)))
    assert command.main(["fastica-3"]) == ("Above the budget: fastica-3." if fails else None)
    assert "| fastica-3 | Laplace 3 × 3,584 |" in capsys.readouterr().out
