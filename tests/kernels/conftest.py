import shutil
import sys

import array_api_strict
import pytest

from ica_engine.backends import cuda
from ica_engine.backends.arrays import import_backend
from ica_engine.cli._check import KERNELS
from ica_engine.solvers.fixed_point import cuda as fastica_cuda

from ..support import require_gpu, skip_outside_ci
from .emulator import DEVICE, EmulatedGpu


@pytest.fixture
def emulate(tmp_path_factory, monkeypatch, worker_id):
    """A factory of emulated GPUs. It patches `get_gpu` to return one for arrays on `DEVICE`."""
    if sys.platform != "linux" or shutil.which("g++") is None:
        skip_outside_ci("the kernel emulator needs Linux and g++")
    base = tmp_path_factory.getbasetemp()
    directory = (base if worker_id == "master" else base.parent) / "emulator"
    directory.mkdir(exist_ok=True)

    def make_gpu(kernels=KERNELS, **options):
        gpu = EmulatedGpu(directory, kernels, **options)
        monkeypatch.setattr(
            cuda, "get_gpu", lambda x: gpu if getattr(x, "device", None) == DEVICE else None
        )
        return gpu, array_api_strict.zeros(1, device=DEVICE)

    return make_gpu


@pytest.fixture
def separate_passes(monkeypatch):
    """Make FastICA launch each pass even for a problem that one launch would solve."""
    monkeypatch.setattr(fastica_cuda, "_MAX_SINGLE_BLOCK_COST", 0)
    monkeypatch.setattr(fastica_cuda, "_MAX_SINGLE_BLOCK_VALUES", 0)


@pytest.fixture(
    params=[
        pytest.param("emulator", marks=pytest.mark.kernels),
        pytest.param("cupy", marks=pytest.mark.gpu),
    ]
)
def on_gpu(request):
    """A GPU and an array on it, so that the same tests run on the emulator and on CuPy."""
    if request.param == "emulator":
        return request.getfixturevalue("emulate")(schedule=2)
    require_gpu()
    reference = import_backend("cupy").zeros(1)
    return cuda.get_gpu(reference), reference
