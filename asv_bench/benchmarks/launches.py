"""The asv benchmarks of `asv_bench.launch_count`: device operations, counted without a GPU."""

import sys
from importlib import import_module
from pathlib import Path

# asv imports this directory as a top-level package. Appending keeps its build of the library first.
sys.path.append(str(Path(__file__).parents[2]))
rows = import_module("asv_bench.launch_count.rows")


class LaunchCount:
    params = ([name for name, row in rows.ROWS.items() if row.budget],)
    param_names = ("row",)
    timeout = 600

    def track_operations(self, name):
        return rows.measure_row(rows.ROWS[name]).operations

    track_operations.unit = "operations"
