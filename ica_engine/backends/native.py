"""Compiles, caches and calls the Numba kernels of `cpu_kernels`.

Importing Numba and reading its own cache take longer than most fits. So a child process compiles
the kernels to object files in the user's cache directory, and this process only links them.

A process uses the kernels if they were all cached at its first query, or from its first large input
onward, which waits for them. So the cache's state never selects the arithmetic of a large fit, and
repeating a small fit does not change its arithmetic when the compiler finishes.
"""

import atexit
import ctypes
import hashlib
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

import numpy as np

from ..cpu_kernels import layout
from .arrays import Array, get_reference_array, is_numpy

Kernel: TypeAlias = Callable[..., None]

MIN_LARGE_SIZE = 2**19  # values; the references fit fewer in much less time than compiling takes
_DTYPE_NAMES = {np.dtype(name): name for name in ("float32", "float64")}
# The kernels are vectorized explicitly, so more optimization only lengthens their compilation.
_NUMBA_SETTINGS = {"NUMBA_OPT": "1", "NUMBA_LOOP_VECTORIZE": "0"}
_SUCCESS_STATUSES = (0, -2)  # Numba's RETCODE_OK and RETCODE_NONE
_UNUSED_OUTPUT = ctypes.c_void_p()
_UNUSED_OUTPUT_ADDRESS = ctypes.addressof(_UNUSED_OUTPUT)
_DIGEST_BYTES = 32
_POLL_SECONDS = 0.02
_MAX_COMPILE_SECONDS = 300  # after which a background compiler is presumed to have been killed


class _KernelStore:
    """The kernels of one cache directory. A race between threads only duplicates work."""

    def __init__(self, directory: Path, is_temporary: bool = False) -> None:
        self.directory, self.is_temporary = directory, is_temporary
        self.addresses: dict[str, int] = {}
        self.compiler: subprocess.Popen[bytes] | None = None
        self.is_enabled = all((directory / name).exists() for name in layout.KERNEL_NAMES)
        self.has_failed = False

    def compile_in_background(self) -> None:
        """Start the compiler for later processes, unless one has done so recently."""
        with suppress(OSError):
            if self.compiler is not None:
                self.compiler.poll()  # reaps it
            elif not (self.is_temporary or self._has_recent_log()):
                self._start_compiler(layout.KERNEL_NAMES[0])

    def get_address(self, name: str) -> int | None:
        """The kernel's address, waiting for the compiler if necessary, or None if that fails."""
        if name not in self.addresses and not self.has_failed:
            try:
                code = self._read_code(name) or self._wait_for_code(name)
                machine = import_module("..cpu_kernels.machine", __package__)
                self.addresses[name] = machine.load_function(code, name)
            except OSError as error:
                self.has_failed = True
                message = f"The CPU kernels are unavailable, so fits will be slower: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=2)
        return self.addresses.get(name)

    @property
    def _log_path(self) -> Path:
        return self.directory / "compiler.log"

    def _has_recent_log(self) -> bool:
        path = self._log_path
        return path.exists() and time.time() - path.stat().st_mtime < _MAX_COMPILE_SECONDS

    def _read_code(self, name: str) -> bytes | None:
        """The cached object code. A corrupt file is deleted, since linking it could crash."""
        with suppress(FileNotFoundError):
            content = (self.directory / name).read_bytes()
            if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
                return content[_DIGEST_BYTES:]
            (self.directory / name).unlink()
        return None

    def _wait_for_code(self, name: str) -> bytes:
        is_restarted = False
        while True:
            has_exited = self.compiler is None or self.compiler.poll() is not None
            if code := self._read_code(name):
                return code
            if has_exited and is_restarted:
                raise ChildProcessError(f"compiling {name} failed; see {self._log_path}.")
            if has_exited:
                self._start_compiler(name)
                is_restarted = True
            time.sleep(_POLL_SECONDS)

    def _start_compiler(self, first_name: str) -> None:
        """Compile every missing kernel. The compiler outlives this process, to fill the cache."""
        if getattr(sys, "frozen", False):
            raise ChildProcessError("sys.executable is a frozen application, not an interpreter.")
        self.directory.mkdir(parents=True, exist_ok=True)
        module = f"{layout.__package__}.compiler"
        command = [sys.executable, "-P", "-m", module, str(self.directory), first_name]
        # The user's settings, such as NUMBA_DISABLE_JIT, must not reach the shared cache.
        environment = {k: v for k, v in os.environ.items() if not k.startswith("NUMBA_")}
        search_path = [str(Path(layout.__file__).parents[2]), *map(str, sys.path)]
        environment |= {"PYTHONPATH": os.pathsep.join(search_path), "PYTHONWARNINGS": "ignore"}
        environment |= _NUMBA_SETTINGS
        with self._log_path.open("wb") as log:
            self.compiler = subprocess.Popen(
                [*command, *layout.KERNEL_NAMES],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
            )
        # Otherwise `Popen.__del__` warns at exit that the process is still running.
        atexit.register(setattr, self.compiler, "returncode", 0)


def _create_store() -> _KernelStore:
    """The cache for these sources and this CPU, or a temporary one if that cannot be filled."""
    description = import_module("..cpu_kernels.machine", __package__).DESCRIPTION
    sources = [path.read_bytes() for path in sorted(Path(layout.__file__).parent.glob("*.py"))]
    key = hashlib.sha256(b"".join([description.encode(), *sources])).hexdigest()[:24]
    directory = import_module("platformdirs").user_cache_path("ica-engine", False) / key
    with suppress(OSError):
        directory.mkdir(parents=True, exist_ok=True)
        store = _KernelStore(directory)
        if store.is_enabled or os.access(directory, os.W_OK):
            return store
    directory = Path(tempfile.mkdtemp(prefix="ica-engine-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return _KernelStore(directory, is_temporary=True)


_get_store = cache(_create_store)


def select_kernels(samples: Array) -> bool:
    """Whether kernels should process `samples`, an array, a stream or a batch.

    A fit calls this before any pass over a subsample.
    """
    reference = get_reference_array(samples)
    if not is_numpy(reference):
        return False
    store = _get_store()
    if not store.is_enabled:
        if max(reference.size, math.prod(samples.shape)) >= MIN_LARGE_SIZE:
            store.is_enabled = True
        else:
            store.compile_in_background()
    return store.is_enabled


def load_all_kernels() -> bool:
    """Wait for every kernel and enable them for inputs of any size. Return whether all loaded."""
    store = _get_store()
    store.is_enabled = True
    return all(map(store.get_address, layout.KERNEL_NAMES))


def get_kernel(function_name: str, dtype: np.dtype) -> Kernel | None:
    """A function that runs the kernel without the GIL, or None if there is none for `dtype`.

    It takes addresses and integers, and checks nothing.
    """
    name = f"{function_name}.{_DTYPE_NAMES.get(dtype)}"
    address = _get_store().get_address(name) if name in layout.KERNEL_NAMES else None
    return None if address is None else partial(_call_function, address)


def _call_function(address: int, *arguments: int) -> None:
    """Numba passes the addresses for a result and for an exception first, and returns a status."""
    function = _bind_function(address, 2 + len(arguments))
    status = function(_UNUSED_OUTPUT_ADDRESS, _UNUSED_OUTPUT_ADDRESS, *arguments)
    if status not in _SUCCESS_STATUSES:
        raise RuntimeError(f"A CPU kernel failed with status {status}.")


@cache
def _bind_function(address: int, argument_count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_ssize_t] * argument_count)(address)
