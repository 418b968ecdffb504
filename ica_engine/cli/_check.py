"""The implementation of `ica-engine check`."""

from argparse import Namespace

import numpy as np

from ..backends import cuda, linalg, native, newton_schulz
from ..backends.arrays import BACKENDS, Array, BackendError, import_backend
from ..estimators import FastICA
from ..metrics import amari_index
from ..reductions import mixture
from ..reductions.histogram import cuda as histogram_cuda
from ..reductions.histogram import outputs as output_histogram
from ..reductions.moments import cuda as moments_cuda
from ..reductions.moments import pairs
from ..solvers.adaptive import density_cuda
from ..solvers.fixed_point import cuda as fastica_cuda

KERNELS = [
    *moments_cuda.KERNELS,
    *linalg.KERNELS.values(),
    *newton_schulz.KERNELS.values(),
    *histogram_cuda.KERNELS,
    *output_histogram.KERNELS.values(),
    density_cuda.KERNEL,
    *fastica_cuda.KERNELS,
    pairs.KERNEL,
    mixture.KERNEL,
]


def run(options: Namespace) -> int:
    """Return 1 if an available backend or kernel gives an incorrect result, else 0."""
    passed = native.load_all_kernels()
    print(f"CPU kernels {'compiled' if passed else 'FAILED to compile'}")
    for backend in BACKENDS:
        try:
            probe = import_backend(backend).zeros(1)
        except BackendError as error:
            print(f"{backend:<6} unavailable: {error}")
            continue
        if (gpu := cuda.get_gpu(probe)) is not None:
            passed &= check_kernels(gpu, probe)
        passed &= _check_fit(backend, probe)
    return 0 if passed else 1


def check_kernels(gpu: cuda.Gpu, reference: Array) -> bool:
    """Print each supported kernel's error against its reference, and return whether all pass."""
    passed = True
    for kernel in KERNELS:
        if not (moments_cuda.can_run(gpu, kernel) and fastica_cuda.can_run(gpu, kernel)):
            print(f"  {kernel.expression:<28} not used on this device")
            continue
        error = kernel.error(gpu, kernel, reference)
        passed &= (is_correct := error <= kernel.tolerance)
        status = "ok" if is_correct else "WRONG"
        print(f"  {kernel.expression:<28} {status}: {error:.1e} (limit {kernel.tolerance:.0e})")
    return passed


def _check_fit(backend: str, probe: Array) -> bool:
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(12, 12))
    X = rng.laplace(size=(10_000, 12)) @ mixing.T
    try:
        error = amari_index(FastICA(backend=backend).fit(X).components_, mixing)
    except BackendError as backend_error:
        print(f"{backend:<6} WRONG: {backend_error}")
        return False
    passed = bool(error < 0.02)
    print(f"{backend:<6} {'ok' if passed else 'WRONG'} on {probe.device}: Amari index {error:.4f}")
    return passed
