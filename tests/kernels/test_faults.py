"""Fault injection: kernel verification and launch validation detect deliberate errors."""

import re
from itertools import count

import numpy as np
import pytest

from ica_engine import FastICA
from ica_engine.backends import cuda
from ica_engine.backends.arrays import BackendError, asarray_like
from ica_engine.cli._check import KERNELS

from ..support import make_mixture
from .emulator import KernelFault

pytestmark = pytest.mark.kernels

BARRIER = "__syncthreads();"
FIRST_KERNELS = {kernel.name: kernel for kernel in reversed(KERNELS)}


def list_barriers():
    """Each barrier's kernel and index in its source. A header's are listed for its first kernel."""
    barriers = {}
    for name in dict.fromkeys(kernel.name for kernel in KERNELS):
        kernel_index = count()
        for file in cuda.read_source(name).split("#line 1 "):
            for file_index in range(file.count(BARRIER)):
                barriers.setdefault((file, file_index), (name, next(kernel_index)))
    return list(barriers.values())


def make_barriers_removable(source):
    """Let the environment variable REMOVED_BARRIER skip one, so that one build serves for all."""
    index = count()
    body = re.sub(
        re.escape(BARRIER), lambda _: f"{{ if (removed != {next(index)}) {BARRIER} }}", source
    )
    return f'const int removed = atoi(getenv("REMOVED_BARRIER"));\n{body}'


def is_fault_detected(emulate, kernel, removed_barrier):
    for schedule in range(3):
        gpu, reference = emulate([kernel], schedule=schedule, edit=make_barriers_removable)
        gpu.environment["REMOVED_BARRIER"] = str(removed_barrier)
        try:
            gpu.verify_kernel(kernel, reference)
        except (BackendError, KernelFault):
            return True
    return False


@pytest.mark.parametrize(("name", "index"), list_barriers())
def test_removed_barrier_is_detected(emulate, name, index):
    assert is_fault_detected(emulate, FIRST_KERNELS[name], index)


@pytest.mark.parametrize("name", FIRST_KERNELS)
def test_unmodified_kernel_passes_under_every_schedule(emulate, name):
    assert not is_fault_detected(emulate, FIRST_KERNELS[name], removed_barrier=-1)


def test_out_of_bounds_read_is_detected(emulate):
    kernel = FIRST_KERNELS["moments_plain"]
    gpu, reference = emulate([kernel], edit=lambda text: text.replace("thread < valid ?", "true ?"))
    with pytest.raises(KernelFault, match="heap-buffer-overflow"):
        gpu.verify_kernel(kernel, reference)


def test_faulty_kernel_raises_on_every_fit_without_fallback(emulate):
    kernels = [FIRST_KERNELS["fastica_solve"]]
    _, reference = emulate(kernels, edit=lambda text: text.replace("3 * square", "2 * square"))
    for _ in range(2):
        with pytest.raises(BackendError, match=r"fastica_solve<4> is wrong"):
            FastICA().fit(asarray_like(make_mixture().X, reference))


def test_launch_rejects_invalid_arguments(emulate):
    gpu, reference = emulate()
    kernel = FIRST_KERNELS["orthogonalize"]
    valid = asarray_like(np.eye(3, dtype="float32")[None], reference)
    for invalid in (
        asarray_like(np.eye(3)[None], reference),
        valid.mT,
        np.eye(3, dtype="float32")[None],
    ):
        with pytest.raises(TypeError, match="contiguous float32"):
            gpu.launch_kernel(kernel, (1, 1), 256, 1024, (invalid, valid, 3))
    with pytest.raises(ValueError, match="grid"):
        gpu.launch_kernel(kernel, (1, 65536), 256, 1024, (valid, valid, 3))
    with pytest.raises(OverflowError):
        gpu.launch_kernel(kernel, (1, 1), 256, 1024, (valid, valid, 2**31))
    assert not gpu.launched
