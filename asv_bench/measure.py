"""Timers, the machine's peak rates, and Markdown table output."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

MAX_ROUNDS, ROUND_SECONDS, MAX_SECONDS = 3, 0.03, 0.5


def _wait_until_idle():
    """Wait up to 0.2 s for BLAS threads to stop spinning, which would slow the next call."""
    for _ in range(40):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.002:
            return


def time_call(call, min_seconds=0.5):
    """Repeat `call` for at least `min_seconds`. Return its result and its minimum time."""
    _wait_until_idle()
    times, elapsed = [], 0
    while elapsed < min_seconds or not times:
        n_modules, start = len(sys.modules), time.perf_counter()
        result = call()
        seconds = time.perf_counter() - start
        if len(sys.modules) == n_modules:  # a call that imports modules counts as a warm-up
            times.append(seconds)
            elapsed += seconds
    return result, min(times)


def time_interleaved(calls):
    """Return `{name: (result, minimum time)}`. Interleaving spreads system noise over the calls."""
    best = {}
    for round_index in range(MAX_ROUNDS):
        for name, call in calls.items():
            if not round_index or round_index * best[name][1] < MAX_SECONDS:
                result, seconds = time_call(call, ROUND_SECONDS)
                best[name] = result, min(seconds, best[name][1]) if round_index else seconds
    return best


def measure_peak_rates():
    """Return the memory bandwidth in bytes/s, and the float32 and float64 FLOP/s, on all cores."""
    n_cores = os.cpu_count()
    parts = np.ones((n_cores, 2**26 // n_cores))
    with ThreadPoolExecutor(n_cores) as pool:
        rates = [parts.nbytes / time_call(lambda: [*pool.map(np.max, parts)])[1]]
    for dtype in np.float32, np.float64:
        square = np.ones((1536, 1536), dtype)
        rates.append(2 * len(square) ** 3 / time_call(partial(np.matmul, square, square.copy()))[1])
    return rates


def describe_error(error):
    """The exception on one line that fits a table cell."""
    return " ".join(f"{type(error).__name__}: {error}".split())[:200]


def _format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_table(titles, *rows):
    return "\n".join(map(_format_row, [titles, ["---"] * len(titles), *rows]))


def print_row(*cells):
    print(_format_row(cells), flush=True)


def print_header(*cells):
    print(f"\n{format_table(cells)}", flush=True)
