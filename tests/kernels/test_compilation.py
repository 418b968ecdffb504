"""Every instantiation compiles for real GPUs, which NVRTC can do without a driver."""

import re

import pytest

from ica_engine.backends import cuda
from ica_engine.cli._check import KERNELS

from ..support import skip_outside_ci

pytestmark = pytest.mark.kernels

ATOMICS = {
    "fastica_update": {("global", "u32")},
    "fastica_panels": {("global", "u32")},
    "histogram_count": {("shared", "u32"), ("global", "u32")},
    "output_histogram": {("shared", "u32")},
}


def compile_kernel(kernel, architecture):
    """Return the ptxas log and the PTX."""
    try:
        from cuda.bindings import nvrtc
    except ImportError:
        skip_outside_ci("NVRTC is not installed")

    def read_text(get_size, read):
        buffer = b" " * get_size(program)[1]
        read(program, buffer)
        return buffer.decode()

    _, program = nvrtc.nvrtcCreateProgram(
        cuda.read_source(kernel.name).encode(), b"k.cu", 0, [], []
    )
    nvrtc.nvrtcAddNameExpression(program, kernel.expression.encode())
    added_by_cupy = ["-ftz=true", "--device-as-default-execution-space"]
    test_options = [f"-arch=sm_{architecture}", "--ptxas-options=-v"]
    options = [option.encode() for option in (*cuda.COMPILE_OPTIONS, *added_by_cupy, *test_options)]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = read_text(nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log
    return log, read_text(nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)


@pytest.mark.parametrize("architecture", [80, 90])
@pytest.mark.parametrize("kernel", KERNELS, ids=lambda kernel: kernel.expression)
def test_kernel_compiles_without_register_spills(kernel, architecture, monkeypatch):
    monkeypatch.setenv("CUDA_CACHE_DISABLE", "1")  # a cached build prints no report
    log, ptx = compile_kernel(kernel, architecture)
    usage = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", log)
    assert set(usage) == {"0"}, log
    assert "warning" not in log
    assert ("mma.sync" in ptx) == (kernel.name == "moments_half")
    # Floating-point atomics make a sum depend on the order in which threads arrive. The emulator
    # cannot tell an atomic from a plain addition, so `ATOMICS` lists those of each kernel.
    actual = re.findall(r"\b(?:atom|red)(?:\.(shared|global))?\S*\.add\S*\.([usf]\d+)", ptx)
    assert set(actual) == ATOMICS.get(kernel.name, set())


@pytest.mark.parametrize(
    "name",
    ["moments_plain", "reduce_partials", "contrast_rows", "orthogonalize", "histogram_count"],
)
def test_kernel_compiles_for_gpus_without_tensor_cores(name):
    kernel = next(kernel for kernel in KERNELS if kernel.name == name)
    assert "mma.sync" not in compile_kernel(kernel, 75)[1]
