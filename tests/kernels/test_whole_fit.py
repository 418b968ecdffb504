"""End-to-end fits through the kernels."""

import array_api_strict
import numpy as np
import pytest

from ica_engine import FastICA, GeneticICA, solvers
from ica_engine.backends import host_state
from ica_engine.backends.arrays import asarray_like, to_host

from ..support import assert_recovers, make_mixture


@pytest.mark.parametrize(
    ("n_sources", "options", "tolerance"),
    [
        (3, {"n_restarts": 5}, 1e-4),
        (3, {"algorithm": "deflation", "fun": "exp"}, 1e-4),
        (9, {"n_restarts": 2}, 3e-3),
        (9, {"tol": 1e-15}, 1e-6),
    ],
)
def test_fit_agrees_with_numpy(on_gpu, request, n_sources, options, tolerance):
    if n_sources == 9:  # for the tensor cores
        request.getfixturevalue("separate_passes")
    X, S, _ = make_mixture(n_sources, 3000)
    model = FastICA(**options).fit(asarray_like(X, on_gpu[1]))
    expected = FastICA(**options).fit_transform(X)
    actual = to_host(model.transform(asarray_like(X, on_gpu[1])))
    assert model.converged_
    assert_recovers(actual, S)
    assert np.sqrt(np.mean((actual - expected) ** 2)) < tolerance


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("tol", "has_tensor_cores", "expected"),
    [
        (1e-4, True, ["moments_half<32, 2, 4, 128, 3, false>"]),
        (1e-4, False, ["moments_plain<float, 16>"]),
        (
            1e-12,
            True,
            [
                "moments_half<32, 2, 4, 128, 3, false>",
                "moments_plain<float, 16>",
                "moments_plain<double, 16>",
            ],
        ),
    ],
)
def test_precision_stages_stop_at_the_one_that_tol_requires(
    emulate, separate_passes, tol, has_tensor_cores, expected
):
    gpu, reference = emulate(has_tensor_cores=has_tensor_cores)
    assert FastICA(tol=tol).fit(asarray_like(make_mixture(9, 1500).X, reference)).converged_
    passes = [kernel.expression for kernel in gpu.launched if kernel.name.startswith("moments")]
    assert list(dict.fromkeys(passes)) == expected


@pytest.fixture
def fetches(monkeypatch):
    """A list with one entry for each transfer from the emulated device to the host."""
    calls, array_type = [], type(array_api_strict.zeros(1))

    def wrap_method(method):
        def record_call(*args, **options):
            result = method(*args, **options)
            calls.append(method)
            return result

        return record_call

    for name in "__bool__", "__int__", "__float__", "__index__", "__dlpack__":
        monkeypatch.setattr(array_type, name, wrap_method(getattr(array_type, name)))
    return calls


@pytest.mark.kernels
@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
def test_iteration_synchronizes_once(emulate, fetches, monkeypatch, algorithm):
    # With host state, the emulator's arrays take a transfer for each moment, and CuPy's share one.
    monkeypatch.setattr(host_state, "_MAX_HOST_VALUES", 0)
    gpu, reference = emulate()
    Z = asarray_like(solvers.whiten(make_mixture(2, 500).X).white, reference)
    starts = np.random.default_rng(0).normal(size=(3, 2, 2))

    def count_calls(max_iter):
        fetches.clear(), gpu.launched.clear()
        solvers.fastica(Z, starts, algorithm=algorithm, max_iter=max_iter, tol=0)
        return np.array([len(fetches), sum(k.name == "moments_plain" for k in gpu.launched)])

    count_calls(9)  # the first use of each kernel also verifies it
    extra_fetches, extra_passes = count_calls(9) - count_calls(2)
    assert 0 < extra_fetches <= extra_passes


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_genetic_fit_agrees_with_numpy(on_gpu):
    X, model = make_mixture(2, 2000).X, GeneticICA(population=4, max_iter=3, assisted=False)
    expected = model.fit(X).fitness_history_, model.components_
    model.fit(asarray_like(X, on_gpu[1]))
    np.testing.assert_allclose(to_host(model.fitness_history_), expected[0], rtol=2e-3)
    np.testing.assert_allclose(to_host(model.components_), expected[1], rtol=1e-4)


@pytest.mark.kernels
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("max_host_values", "expected_fetches"), [(0, 0), (2**16, 3)])
def test_generation_synchronizes_only_with_host_state(
    emulate, fetches, monkeypatch, max_host_values, expected_fetches
):
    monkeypatch.setattr(host_state, "_MAX_HOST_VALUES", max_host_values)
    gpu, reference = emulate()
    X = asarray_like(make_mixture(2, 200).X, reference)

    def count_calls(max_iter):
        fetches.clear(), gpu.launched.clear()
        GeneticICA(population=4, max_iter=max_iter, assisted=False).fit(X)
        return np.array([len(fetches), sum(k.name == "histogram_count" for k in gpu.launched)])

    count_calls(1)
    assert (count_calls(4) - count_calls(1)).tolist() == [expected_fetches, 3]
