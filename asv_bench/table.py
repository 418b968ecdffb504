"""Measure the time and memory of every feature and its peers: python -m asv_bench.table"""

import argparse
import json
import re
import sys
import time
import traceback
import warnings
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import numpy as np

from ica_engine.backends.arrays import to_host

from . import goals, page
from .benchmarks.memory import measure_peak_bytes
from .benchmarks.registry import SIZES
from .benchmarks.rows import ROWS
from .measure import measure_peak_rates, time_interleaved

RESULTS_PATH = Path(__file__).parent / ".asv" / "table.json"


@cache
def _track_compilations():
    """Return a list to which one event is appended for each program that JAX compiles."""
    import jax.monitoring

    events = []

    def record_event(event, *_, **__):
        if event.endswith("backend_compile_duration"):
            events.append(event)

    jax.monitoring.register_event_duration_secs_listener(record_event)
    return events


def _measure_compilation(row, size, cleanup):
    """Time a call with empty caches. Count its compilations, and a second call's on other data."""
    import jax

    first, second = (row.make_case(size, cleanup, seed) for seed in (1, 0))
    events = _track_compilations()
    jax.clear_caches()
    n_before, start = len(events), time.perf_counter()
    first.call()
    seconds, n_after_first = time.perf_counter() - start, len(events)
    second.call()
    return {"first": seconds, "compiles": [n_after_first - n_before, len(events) - n_after_first]}


def measure_case(row, size, rates):
    """Return the record of `row` at `size`. Its "floor" is the roofline bound, in seconds."""
    with ExitStack() as cleanup:
        case = row.make_case(size, cleanup)
        record = _measure_compilation(row, size, cleanup) if row.backend == "jax" else {}
        if row.backend == "numpy":
            peers = ({} if size == "10x" else case.slow_peers) | case.peers | case.baselines
        else:
            peers = {"NumPy": row._replace(backend="numpy").make_case(size, cleanup).call}
        runs = time_interleaved({None: case.call} | peers)
        result, seconds = runs.pop(None)
        record |= {
            "shape": case.shape[::-1],
            "seconds": seconds,
            "floor": max(np.divide(case.work, rates)),
            "bytes": measure_peak_bytes(case.call, row.traced),
            "peers": {},
        }
        if case.quality:
            record["quality"] = [case.quality.name, float(case.quality.compute(result))]
            record["lower_is_better"] = case.quality.lower_is_better
        for name, (peer_result, seconds) in runs.items():
            is_baseline = row.backend == "numpy" and name in case.baselines
            peer = record["peers"][name] = {"seconds": seconds, "baseline": is_baseline}
            if case.quality:
                peer["quality"] = float(case.quality.compute(peer_result))
            elif case.compare_results:
                difference = abs(to_host(result) - peer_result).max()
                peer["difference"] = float(difference / abs(peer_result).max())
        return record


def _parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        default=[""],
        metavar="NAME",
        help="regular expressions for the start of a row's name, or the title of a table",
    )
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=SIZES)
    backends = ["numpy", "jax", "cupy"]
    parser.add_argument("--backends", nargs="+", choices=backends, default=backends)
    parser.add_argument("--list", action="store_true", help="list the rows without measuring them")
    parser.add_argument("--missing", action="store_true", help="measure only unsaved results")
    parser.add_argument("--page", action="store_true", help="update the pages in docs/")
    options = parser.parse_args()
    options.cases = [
        (row, size)
        for row in ROWS.values()
        if row.backend in options.backends
        and any(name == row.topic or re.match(name, row.name) for name in options.only)
        for size in row.shapes
        if size in options.sizes
    ]
    if not options.cases:
        parser.error("no row matches --only, --sizes and --backends; --list shows the rows")
    return options


def main():
    options = _parse_arguments()
    if options.list:
        for row in {row.name: row for row, _ in options.cases}.values():
            print(f"{row.topic}: {row.name} ({', '.join(row.shapes)})")
        return
    warnings.simplefilter("ignore")
    saved = json.loads(RESULTS_PATH.read_text()) if RESULTS_PATH.exists() else {"rows": {}}
    RESULTS_PATH.parent.mkdir(exist_ok=True)
    rates, results, failed, run_start = None, {}, [], time.perf_counter()
    for row, size in options.cases:
        records, start = saved["rows"].setdefault(row.name, {}), time.perf_counter()
        if not (options.missing and size in records):
            saved["rates"] = rates = rates or measure_peak_rates()
            records.pop(size, None)
            try:
                records[size] = measure_case(row, size, rates)
                line = page.format_case(row, size, records[size])
                print(line, f"[{time.perf_counter() - start:.1f} s]", flush=True)
            except NotImplementedError:  # no device, or no recordings
                records[size] = None
            except Exception:  # continue with the other rows
                failed.append(f"{row.name} ({size})")
                traceback.print_exc()
            RESULTS_PATH.write_text(json.dumps(saved))
        if records.get(size):
            results.setdefault(row.name, {})[size] = records[size]
    print(f"\nMeasured in {time.perf_counter() - run_start:.0f} s.\n")
    print(goals.format_findings(results))
    if failed:
        sys.exit(f"Failed cases: {', '.join(failed)}")
    if options.page:
        page.write_speeds(saved)


if __name__ == "__main__":
    main()
