"""Time whole fits on CuPy, beside NumPy and the installed GPU peers."""

import argparse
import os
import sys
import time
import warnings
from collections import Counter
from fnmatch import fnmatch
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from ica_engine import ICA, BackendError, FastICA
from ica_engine.backends.arrays import import_backend, to_host
from ica_engine.metrics import amari_index

from .benchmarks.peers import fit_jamica
from .launch_count import rows as counted
from .measure import describe_error, print_header, print_row, time_call

_WIDE_ITERATIONS = 50
_WIDE_CHUNK_LENGTH = 2**15
_MIN_SECONDS = 0.2
_N_LARGEST_KERNELS = 3
OPTIONAL_COLUMNS = ("host", "profile", "numpy", "peers")
# With tol=0 the fit would end in float64. This is the least that ends on tensor cores.
_WIDE_ESTIMATOR = partial(FastICA, max_iter=_WIDE_ITERATIONS, tol=1e-6)
ROWS = {name: row._replace(scale=1) for name, row in counted.ROWS.items()} | {
    f"fastica-wide{n}": counted.Row(_WIDE_ESTIMATOR, "wide", (n, 10**6)) for n in (384, 1024, 4096)
}


def make_wide_mixture(xp, n_channels, n_samples):
    """Laplace sources in float32, made on the device. Their mixing matrix is orthogonal."""
    rng = xp.random.RandomState(0)
    mixing = xp.linalg.qr(rng.normal(size=(n_channels, n_channels)))[0].astype("float32")
    X = xp.empty((n_samples, n_channels), "float32")
    for start in range(0, n_samples, _WIDE_CHUNK_LENGTH):
        chunk = X[start : start + _WIDE_CHUNK_LENGTH]
        chunk[...] = rng.laplace(size=chunk.shape).astype("float32") @ mixing.T
    return X, to_host(mixing)


@lru_cache(maxsize=1)
def load_input(data, shape, eeg_directory):
    if shape is None and eeg_directory is not None:
        return np.load(eeg_directory / f"{data.replace(' ', '').lower()}.npy").astype(float)
    return counted.load_input(counted.Row(None, data, shape))


def time_warm_ms(call):
    call()  # triggers compilation
    return f"{time_call(call, _MIN_SECONDS)[1] * 1e3:,.1f}"


def profile_device(call):
    """The count, the total time and the largest parts of the device's operations, from CUPTI."""
    from torch.profiler import DeviceType, ProfilerActivity, profile

    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        call()
    events = [event for event in profiler.events() if event.device_type == DeviceType.CUDA]
    totals = Counter()
    for event in events:
        totals[event.name.removeprefix("void ").split("(")[0][:36]] += event.device_time / 1e3
    parts = ", ".join(f"{name} {ms:.1f}" for name, ms in totals.most_common(_N_LARGEST_KERNELS))
    return f"{len(events):,} in {totals.total():,.1f} ms: {parts}"


def fit_fastica_torch(X):
    import torch
    from fastica_torch import FastICA as TorchFastICA

    return TorchFastICA(random_state=0).fit(torch.from_dlpack(X)).components_.cpu()


def time_peer(row, X):
    """The peer with the same method and its default parameters, if it is installed."""
    if row.estimator is FastICA and find_spec("fastica_torch"):
        return f"fastica-torch {time_warm_ms(partial(fit_fastica_torch, X))}"
    if row.estimator is ICA and row.shape is None and find_spec("jamica"):
        return f"jamica {time_warm_ms(partial(fit_jamica, to_host(X)))}"
    return ""


def measure_fit(xp, row, columns, eeg_directory=None):
    """Yield the iterations, the time, and each of the optional `columns`."""
    host = load_input(row.data, row.shape, eeg_directory)
    X, model = xp.asarray(host), row.estimator()
    milliseconds = time_warm_ms(lambda: to_host(model.fit(X).components_))
    yield from (str(model.n_iter_), milliseconds)
    measurements = {
        "host": lambda: time_warm_ms(lambda: row.estimator(backend=xp.__name__).fit(host)),
        "profile": lambda: profile_device(lambda: model.fit(X)) if find_spec("torch") else "",
        "numpy": lambda: time_warm_ms(lambda: model.fit(host)) if model.n_restarts == 1 else "",
        "peers": partial(time_peer, row, X),
    }
    yield from (measurements[column]() for column in columns)


def measure_wide_fit(cupy, row):
    """The iterations and the time of one fit, with its peak memory and its accuracy."""
    X, mixing = make_wide_mixture(cupy, *row.shape)
    row.estimator(max_iter=1).fit(X[: 8 * X.shape[1], :384])  # triggers compilation
    pool = cupy.get_default_memory_pool()
    pool.free_all_blocks()
    start = time.perf_counter()
    model = row.estimator().fit(X)
    components, seconds = to_host(model.components_), time.perf_counter() - start
    details = f"{pool.total_bytes() / 1e9:.1f} GB, Amari {amari_index(components, mixing):.4f}"
    return str(model.n_iter_), f"{seconds * 1e3:,.0f} ({details})"


def print_table(cupy, patterns=("*",), columns=OPTIONAL_COLUMNS, eeg_directory=None):
    """Print the rows that match `patterns`, and return whether all of them ran."""
    titles = {"host": "from the host, ms", "profile": "operations", "numpy": "NumPy, ms"}
    print_header("fit", "iterations", "ms", *[titles.get(key, "peer, ms") for key in columns])
    has_failed = False
    for name in [name for pattern in patterns for name in ROWS if fnmatch(name, pattern)]:
        row, cells = ROWS[name], []
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # about convergence
                if row.data == "wide":
                    cells.extend(measure_wide_fit(cupy, row))
                else:
                    cells.extend(measure_fit(cupy, row, columns, eeg_directory))
        except Exception as error:  # GPU time is scarce, so the remaining rows still run
            cells.append(describe_error(error))
            has_failed = True
        print_row(name, *cells)
    return not has_failed


def main(argv=None):
    parser = argparse.ArgumentParser("python -m asv_bench.gpu_fits", description=__doc__)
    parser.add_argument("rows", nargs="*", default=["*"], help=f"glob patterns: {', '.join(ROWS)}")
    parser.add_argument("--columns", nargs="*", choices=OPTIONAL_COLUMNS, default=OPTIONAL_COLUMNS)
    parser.add_argument("--eeg", type=Path, help="a directory with filtered eeg32.npy, eeg64.npy")
    arguments = parser.parse_args(argv)
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # leaves memory for CuPy
    try:
        cupy = import_backend("cupy")
    except BackendError as error:
        return str(error)
    print(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())
    if arguments.eeg is None and not counted.has_recordings():
        print("ICA_ENGINE_DATA is not set, so the EEG rows use simulated data.")
    return not print_table(cupy, arguments.rows, arguments.columns, arguments.eeg)


if __name__ == "__main__":
    sys.exit(main())
