"""Orthogonalization by matrix products alone, for matrices that are too large for one GPU block."""

import math
from collections.abc import Sequence

import numpy as np

from . import cuda
from .arrays import Array, asarray_like, get_namespace
from .loop import while_loop
from .utils import ceil_div

_MIN_SINGULAR_VALUE, _MAX_ROUNDS = 1e-4, 4
_BLOCK_ROWS, _BLOCK_THREADS = 4, 256
_MAX_KERNEL_COST = 2**26  # multiply-adds of a product; above it, cuBLAS repays its five launches

Steps = Sequence[tuple[float, float]]  # the linear and the cubic coefficient of each


def orthogonalize_iteratively(matrices: Array) -> Array:
    """Newton-Schulz iteration with the scaling of Chen and Chow (2014), in rounds of about 14.

    A round raises an assumed lower bound on the singular values to one, without synchronizing.
    Only a matrix that violates the bound needs another round.
    """
    xp, size, gpu = get_namespace(matrices), matrices.shape[-1], cuda.get_gpu(matrices)
    eps = float(xp.finfo(matrices.dtype).eps)
    steps, bound = [], _MIN_SINGULAR_VALUE
    while bound < 1 - 4 * eps:
        # The uncapped gain of √3 would send the largest singular value to zero.
        gain = min(math.sqrt(3 / (1 + bound + bound**2)), 1.69)
        steps.append((1.5 * gain, 0.5 * gain**3))
        bound = 1.5 * gain * bound - 0.5 * (gain * bound) ** 3

    def sum_squares(x: Array) -> Array:
        return xp.sum(xp.sum(x * x, axis=2), axis=1)  # CuPy gives each sum only one block

    def run_round(state: tuple[Array, Array]) -> tuple[Array, Array]:
        x, n_rounds = state
        if gpu is None or x.shape[0] * size**3 > _MAX_KERNEL_COST:
            return _run_steps(x, steps), n_rounds + 1
        gpu.verify_kernel(kernel := KERNELS[cuda.get_dtype_name(x)], x)
        return _launch_steps(gpu, kernel, x, steps), n_rounds + 1

    def should_continue(state: tuple[Array, Array]) -> Array:
        return (sum_squares(state[0]) < size * (1 - 16 * eps)) & (state[1] < _MAX_ROUNDS)

    norms = xp.sqrt(sum_squares(matrices))
    return while_loop(run_round, (matrices / norms[:, None, None], 0 * norms), should_continue)[0]


def _run_steps(x: Array, steps: Steps) -> Array:
    for linear, cubic in steps:
        x = linear * x - cubic * (x @ (x.mT @ x))
    return x


def _launch_steps(gpu: cuda.Gpu, kernel: cuda.Kernel, x: Array, steps: Steps) -> Array:
    xp, (n_matrices, size, _) = get_namespace(x), x.shape
    current = gpu.make_contiguous(xp.stack((x, x.mT), axis=1))
    spare = gpu.allocate_array(current.shape, current)
    grid = (ceil_div(size, _BLOCK_ROWS), n_matrices)
    shared_bytes = 2 * _BLOCK_ROWS * size * xp.finfo(x.dtype).bits // 8
    for step in steps:
        gpu.launch_kernel(kernel, grid, _BLOCK_THREADS, shared_bytes, (current, spare, size, *step))
        current, spare = spare, current
    return current[:, 0, ...]


def _measure_error(gpu: cuda.Gpu, kernel: cuda.Kernel, probe: Array) -> float:
    x = np.random.default_rng(0).normal(size=(2, 37, 37)).astype(kernel.parameters[-1]) / 12
    steps = [(2.5, 2.25), (1.5, 0.5)]
    actual = _launch_steps(gpu, kernel, asarray_like(x, probe), steps)
    return cuda.compute_max_error(actual, _run_steps(x.astype(float), steps))


def _define_kernel(dtype: str, tolerance: float) -> cuda.Kernel:
    template = f"{cuda.C_TYPES[dtype]}, {_BLOCK_ROWS}"
    parameters = (f"{dtype}*", f"{dtype}*", "int32", dtype, dtype)
    return cuda.Kernel("newton_schulz", template, parameters, _measure_error, tolerance)


KERNELS = {"float32": _define_kernel("float32", 1e-5), "float64": _define_kernel("float64", 1e-12)}
