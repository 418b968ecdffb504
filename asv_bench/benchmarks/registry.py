"""The benchmark registry. The `rows` package fills `ROWS`; the table and asv suite read it."""

import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ica_engine import BackendError
from ica_engine.backends.arrays import import_backend

from .data import make_mixture

SIZES = ("small", "large", "10x", "real")
REAL = {"real": (None, None)}


def make_shapes(small=(5, 3_100), large=(23, 41_000)):
    """Return `{size: (n_channels, n_samples)}`. "10x" is `large` with ten times the samples."""
    shapes = {"small": small, "large": large, "10x": large and (large[0], 10 * large[1])}
    return {size: shape for size, shape in shapes.items() if shape}


DEFAULT_SHAPES, SMALL = make_shapes(), make_shapes(large=None)


class Work(NamedTuple):
    """The minimum memory traffic and arithmetic of a case, for its roofline bound."""

    n_bytes: float = 0
    flops32: float = 0
    flops64: float = 0


class Quality(NamedTuple):
    name: str
    compute: Callable
    """Maps the result of a case or of a peer to the metric's value."""
    lower_is_better: bool = True


@dataclass
class Case:
    """One row at one size. Each call takes no arguments."""

    call: Callable
    shape: tuple
    """The input's `(n_samples, n_channels)`."""
    work: Work
    peers: dict = field(default_factory=dict)
    """Calls of other libraries that compute the same result, by name."""
    slow_peers: dict = field(default_factory=dict)
    """Peers that are skipped at the 10x size."""
    baselines: dict = field(default_factory=dict)
    """Calls that do less work: a NumPy formula without validation, or a part of the task."""
    quality: Quality | None = None
    compare_results: bool = False
    """Whether to report the relative difference between the result and each peer's."""


@dataclass
class CaseContext:
    """The argument of a row's case factory."""

    n_channels: int
    n_samples: int
    seed: int
    backend: str
    cleanup: ExitStack

    def get_data(self, factory=make_mixture):
        """Return `factory(n_channels, n_samples, seed)`, cached across cases."""
        return _generate_cached(factory, self.n_channels, self.n_samples, self.seed)

    def make_directory(self):
        """Return a temporary directory that `cleanup` removes."""
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory()))

    def bind_arrays(self, function, *arrays, jit=False):
        """Copy `arrays` to the backend, and return a synchronous call of `function` on them."""
        if self.backend == "numpy":
            return partial(function, *arrays)
        if self.backend == "cupy":
            import cupy

            arrays = [cupy.asarray(array) for array in arrays]
            return lambda: (function(*arrays), cupy.cuda.Device().synchronize())[0]
        import jax

        self.cleanup.enter_context(jax.enable_x64(True))  # keeps the copies in float64
        arrays = [jax.numpy.asarray(array) for array in arrays]
        function = jax.jit(function) if jit else function
        return lambda: jax.block_until_ready(function(*arrays))


@lru_cache(12)
def _generate_cached(factory, *arguments):
    return factory(*arguments)


class Row(NamedTuple):
    name: str
    topic: str
    factory: Callable[[CaseContext], Case]
    shapes: dict
    backend: str = "numpy"
    traced: bool = True
    """Whether tracemalloc sees the row's allocations."""
    min_speedup: float | None = None
    """The goal for the speedup over scikit-learn."""
    max_roofline_ratio: float | None = None
    """The goal for the ratio of the time to the roofline bound."""

    def make_case(self, size, cleanup, seed=0):
        try:
            import_backend(self.backend)
        except BackendError as error:
            raise NotImplementedError(str(error)) from error
        return self.factory(CaseContext(*self.shapes[size], seed, self.backend, cleanup))


ROWS: dict[str, Row] = {}


def register_row(topic, name, factory, shapes=DEFAULT_SHAPES, *, device_sizes=(), **fields):
    """Register a row, and one each for JAX and CuPy at the sizes in `device_sizes`."""
    assert name not in ROWS, name
    ROWS[name] = Row(name, topic, factory, shapes, **fields)
    for backend, title in {"jax": "JAX", "cupy": "CuPy"}.items() if device_sizes else ():
        device_shapes = {size: shape for size, shape in shapes.items() if size in device_sizes}
        ROWS[f"{name} on {title}"] = Row(
            f"{name} on {title}", title, factory, device_shapes, backend, False
        )


def estimate_io_work(*arrays):
    """Return the work of reading or writing each array once."""
    return Work(sum(np.asarray(array).nbytes for array in arrays))


def estimate_fit_work(X, n_components=None, n_restarts=1):
    """Return the work of the symmetric covariance, plus one moments pass per restart."""
    n = n_components or min(X.shape)
    return Work(X.nbytes, X.size * min(X.shape) + 4 * n_restarts * n * n * len(X))
