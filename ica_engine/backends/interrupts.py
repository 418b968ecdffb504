"""Lets Ctrl-C stop a compiled JAX loop, which would otherwise run to completion."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from importlib import import_module
from typing import TypeVar

from .arrays import Array, is_jax
from .cuda import is_on_gpu
from .loop import STOP, StepCallback
from .settings import configure_backend, enable_float64

T = TypeVar("T")

# Multiply-adds in about a second. A shorter loop does not justify a host callback per iteration.
_MIN_CPU_COST, _MIN_GPU_COST = 2e9, 2e12

_interrupted = threading.Event()  # only the main thread receives Ctrl-C, so one event suffices


def _stop_if_interrupted() -> object:
    return STOP if _interrupted.is_set() else None


def run_interruptible(
    solve: Callable[[Array, StepCallback], T], whitened: Array, on_step: StepCallback, n_passes: int
) -> T:
    """Call `solve(whitened, on_step)`, which applies up to `n_passes` matrices to the samples."""
    if not is_jax(whitened) or threading.current_thread() is not threading.main_thread():
        return solve(whitened, on_step)
    jax, (n_components, n_samples) = import_module("jax"), whitened.shape
    min_cost = _MIN_GPU_COST if is_on_gpu(whitened) else _MIN_CPU_COST
    if n_passes * n_components * n_components * n_samples < min_cost:
        return solve(whitened, on_step)
    device = jax.config.jax_default_device

    def report_and_check() -> object:
        assert on_step is not None
        on_step()
        return _stop_if_interrupted()

    def solve_in_thread() -> T:
        # These JAX settings are thread-local.
        with (
            jax.default_device(device),
            enable_float64(whitened),
            configure_backend(whitened, n_components),
        ):
            return solve(whitened, _stop_if_interrupted if on_step is None else report_and_check)

    _interrupted.clear()
    with ThreadPoolExecutor(1, "ica-engine") as pool:
        try:
            return pool.submit(copy_context().run, solve_in_thread).result()
        finally:
            _interrupted.set()
