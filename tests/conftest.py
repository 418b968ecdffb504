"""Fixtures for all tests: the CPU kernels, the BLAS thread limit and the array backends."""

import os
from contextlib import nullcontext

import array_api_strict
import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (it loads a second BLAS, which must be limited too)
from threadpoolctl import threadpool_limits

from ica_engine.backends import native

from .support import require_gpu

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves GPU memory for CuPy
# The tests' arrays are small, so compiling takes longer than running.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.fixture(autouse=True, scope="session")
def cpu_kernels_enabled():
    """Use the Numba kernels from the first test, whatever the state of their cache."""
    native.select_kernels(np.empty((1, native.MIN_LARGE_SIZE)))


@pytest.fixture(autouse=True, scope="module")
def single_threaded_blas(request):
    """Limit BLAS to one thread per xdist worker, except in modules marked `threads`.

    BLAS threads busy-wait, so oversubscribing the cores makes small fits 30 times slower.
    """
    is_limited = "PYTEST_XDIST_WORKER" in os.environ and not request.node.get_closest_marker(
        "threads"
    )
    with threadpool_limits(1) if is_limited else nullcontext():
        yield


@pytest.fixture
def witnesses_stay_in_jax(monkeypatch):
    """Make WitnessFilter fit JAX arrays in JAX, as on a GPU. On a CPU it would use NumPy."""
    monkeypatch.setattr("ica_engine.backends.utils.is_jax_on_cpu", lambda *_: False)


@pytest.fixture(
    params=[
        "numpy",
        "strict",
        "jax",
        pytest.param("cupy", marks=pytest.mark.gpu),
        pytest.param("jax-gpu", marks=pytest.mark.gpu),
    ]
)
def asarray(request):
    """A function that converts a NumPy array to each backend in turn, preserving its dtype."""
    if request.param == "numpy":
        yield np.asarray
    elif request.param == "strict":
        yield lambda x: array_api_strict.asarray(x, device=array_api_strict.Device("device1"))
    elif request.param == "cupy":
        require_gpu()
        yield pytest.importorskip("cupy").asarray
    else:
        import jax

        if request.param == "jax-gpu":
            require_gpu()
        device = jax.devices("gpu" if request.param == "jax-gpu" else "cpu")[0]
        with jax.enable_x64(True), jax.default_device(device):
            yield jax.numpy.asarray
