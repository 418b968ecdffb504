"""Run the benchmarks, tests and sanitizers on a GPU: python -m asv_bench.gpu_proof"""

import os
import shutil
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from ica_engine import BackendError, FastICA, solvers
from ica_engine.backends.arrays import import_backend, to_host
from ica_engine.metrics import amari_index
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.histogram import dispatch as histogram
from ica_engine.reductions.histogram import reference
from ica_engine.reductions.moments.dispatch import compute_moments
from ica_engine.solvers._interface import StoppingCriteria
from ica_engine.solvers._precision import COSINE_RESOLUTION, build_precision_schedule

from . import gpu_fits
from .benchmarks.data import make_mixture
from .benchmarks.genetic import compute_reference_dependence
from .measure import describe_error, print_header, print_row, time_call

TIMEOUT_SECONDS = 8 * 60
PASS_SIZES = [(3, 100_000, 30), (8, 1_000_000, 64), (32, 300_000, 64), (64, 1_000_000, 32)]
# CuPy's memory pool is disabled because it hides allocation bounds from the sanitizers.
CHECK_KERNELS = (
    "import cupy; cupy.cuda.set_allocator(None); from ica_engine.backends.cuda import get_gpu; "
    "from ica_engine.cli._check import check_kernels; "
    "x = cupy.zeros(1); raise SystemExit(not check_kernels(get_gpu(x), x))"
)


def time_after_warmup(call):
    call()  # triggers compilation
    return time_call(call)[1]


def benchmark_moments(xp, sum_of_squares, n_channels, n_samples, n_restarts):
    """Compare the fused moments pass with unfused array operations."""
    rng = np.random.default_rng(0)
    whitened = xp.asarray(rng.standard_normal((n_channels, n_samples), dtype=np.float32))
    rows = xp.asarray(rng.normal(size=(n_restarts * n_channels, n_channels)) / n_channels**0.5)
    rows32, outputs = rows.astype("float32"), xp.empty((len(rows), n_samples), "float32")
    criteria = StoppingCriteria(tol=1e-4, max_iter=1)
    samples = build_precision_schedule(whitened, criteria, COSINE_RESOLUTION, Contrast())[0].samples

    def run_unfused():
        g = xp.tanh(xp.matmul(rows32, whitened, out=outputs), out=outputs)
        return to_host(g @ whitened.T), to_host(sum_of_squares(g, axis=1))

    def run_fused():
        mean_g_z, mean_g_prime, _, _ = compute_moments(samples, rows, Contrast())
        return to_host(mean_g_z), to_host(mean_g_prime)

    error = np.abs(run_fused()[0] - run_unfused()[0] / n_samples).max()
    seconds, baseline_seconds = time_after_warmup(run_fused), time_after_warmup(run_unfused)
    teraflops = 4 * len(rows) * n_channels * n_samples / seconds / 1e12
    details = f"{seconds * 1e3:.2f} ms, {teraflops:.1f} TFLOP/s, error {error:.0e}"
    summary = f"{baseline_seconds / seconds:.1f}× ({details})"
    return summary, baseline_seconds >= 3 * seconds and error < 1e-3


def benchmark_histograms(xp, n_samples, population=60):
    """Compare the histogram kernels with their Array API reference implementation."""
    rng = np.random.default_rng(0)
    Z = rng.laplace(size=(2, n_samples))
    matrices = np.float32(rng.uniform(-1, 1, size=(population, 2, 2)))
    pairs, candidates = reference.prepare_pairs(xp.asarray(Z[None])), xp.asarray(matrices[None])

    def compute_scores(module):
        return to_host(module.compute_dependence(pairs, candidates))

    # Without a GPU, `histogram` dispatches to `reference`, so both are checked against NumPy.
    expected = compute_reference_dependence(Z.T, matrices)
    modules = histogram, reference
    error = np.max([np.abs(compute_scores(module) / expected - 1) for module in modules])
    seconds, baseline_seconds = (time_after_warmup(partial(compute_scores, m)) for m in modules)
    summary = f"{baseline_seconds / seconds:.1f}× ({seconds * 1e3:.2f} ms, error {error:.0e})"
    return summary, baseline_seconds >= 10 * seconds and error < 2e-3


def benchmark_restarts(xp, n_channels=64, n_samples=1_000_000, n_restarts=64):
    """Time a whole FastICA fit on data that is already on the device."""
    X, mixing = make_mixture(n_channels, n_samples)
    model, on_device = FastICA(n_restarts=n_restarts), xp.asarray(X)
    seconds = time_after_warmup(lambda: model.fit(on_device))
    error = amari_index(to_host(model.components_), mixing)
    return f"{seconds:.3f} s (Amari index {error:.4f})", seconds < 0.5 and error < 0.01


def benchmark_vmap(platform, n_samples=100_000, n_restarts=64):
    """Compare restarts under `jax.vmap` with a Python loop."""
    import jax

    device = jax.devices(platform)[0]
    Z = jax.device_put(np.float32(solvers.whiten(make_mixture(8, n_samples)[0]).white), device)
    initial_unmixing = jax.device_put(
        np.float32(np.random.default_rng(0).normal(size=(n_restarts, 8, 8))), device
    )
    solve_one, solve_batch = jax.jit(solvers.fastica), jax.jit(jax.vmap(solvers.fastica, (None, 0)))
    matrices = list(initial_unmixing)
    loop_seconds = time_after_warmup(
        lambda: jax.block_until_ready([solve_one(Z, matrix) for matrix in matrices])
    )
    seconds = time_after_warmup(lambda: jax.block_until_ready(solve_batch(Z, initial_unmixing)))
    return f"{loop_seconds / seconds:.1f}× ({seconds * 1e3:.1f} ms)", loop_seconds >= 5 * seconds


def run_command(arguments, deadline):
    """Return `(last output line, succeeded)`. Print the program's output only if it fails."""
    process = subprocess.run(
        arguments,
        cwd=Path(__file__).parents[1],
        env=os.environ | {"ICA_ENGINE_REQUIRE_GPU": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=max(1, deadline - time.monotonic()),
    )
    if process.returncode:
        print(process.stdout[-6000:], file=sys.stderr)
    return process.stdout.strip().rsplit("\n", 1)[-1].strip("= "), process.returncode == 0


def generate_checks(cupy, deadline):
    """Yield each check's name, its goal, and a function that returns `(summary, passed)`."""
    sum_of_squares = cupy.ReductionKernel(
        "T x", "T y", "x * x", "a + b", "y = a", "0", "sum_of_squares"
    )
    for size in PASS_SIZES:
        name = "fused pass, {} × {:,}, {} restarts".format(*size)
        yield name, "3× unfused CuPy", partial(benchmark_moments, cupy, sum_of_squares, *size)
    for n_samples in 40_000, 1_000_000:
        name = f"histograms, 60 × {n_samples:,}"
        yield name, "10× the Array API on CuPy", partial(benchmark_histograms, cupy, n_samples)
    yield "64 restarts, 64 × 1,000,000", "under 0.5 s", partial(benchmark_restarts, cupy)
    cupy.get_default_memory_pool().free_all_blocks()
    yield "64 restarts on JAX, 8 × 100,000", "5× a loop", partial(benchmark_vmap, "gpu")
    workers = ["-n", "auto", "--maxprocesses", "8"]
    tests = [sys.executable, "-m", "pytest", "-q", "-m", "gpu", *workers, "tests"]
    yield "tests on CuPy and JAX", "pass", partial(run_command, tests, deadline)
    sanitizer = shutil.which("compute-sanitizer") or "/usr/local/cuda/bin/compute-sanitizer"
    for tool in "memcheck", "racecheck", "synccheck":
        # CUDA libraries probe the driver with calls that fail, which would count as errors.
        options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
        arguments = [sanitizer, *options, sys.executable, "-c", CHECK_KERNELS]
        yield tool, "no errors", partial(run_command, arguments, deadline)


def main():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves memory for CuPy
    deadline = time.monotonic() + TIMEOUT_SECONDS
    try:
        cupy = import_backend("cupy")
    except BackendError as error:
        return str(error)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    print_header("check", "goal", "measured", "passed")
    all_passed = True
    for name, goal, measure in generate_checks(cupy, deadline):
        try:
            summary, passed = measure()
        except Exception as error:  # GPU time is scarce, so the remaining checks still run
            summary, passed = describe_error(error), False
        print_row(name, goal, summary, "yes" if passed else "NO")
        all_passed &= bool(passed)
    return not (gpu_fits.print_table(cupy) and all_passed)


if __name__ == "__main__":
    sys.exit(main())
