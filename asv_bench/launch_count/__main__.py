"""Count the device operations of whole fits on CuPy, without a GPU. Fails above a budget."""

import argparse
import sys
from collections import Counter
from fnmatch import filter as filter_names
from pathlib import Path

import ica_engine

from ..measure import print_header, print_row
from .arrays import COUNTS
from .rows import ROWS, has_recordings, measure_row

_PACKAGE_DIRECTORY = str(Path(ica_engine.__file__).parent)
_HELPER_PACKAGES = tuple(str(Path(_PACKAGE_DIRECTORY, name)) for name in ("backends", "chunking"))
_N_PROFILE_LINES = 40


def find_caller():
    """The innermost function of the library on the stack, above its two lowest layers."""
    frame = sys._getframe()
    while frame is not None:
        path = frame.f_code.co_filename
        if path.startswith(_PACKAGE_DIRECTORY) and not path.startswith(_HELPER_PACKAGES):
            return f"{Path(path).relative_to(_PACKAGE_DIRECTORY)}: {frame.f_code.co_qualname}"
        frame = frame.f_back
    return None


def describe_input(row):
    if row.shape is None:
        return row.data if has_recordings() else f"{row.data}, simulated"
    description = "{} {} × {:,}".format(row.data, *row.shape)
    return description if row.scale == 1 else f"{description}, scaled by 1/{row.scale}"


def parse_arguments(argv):
    parser = argparse.ArgumentParser("python -m asv_bench.launch_count", description=__doc__)
    patterns_help = f"names or glob patterns (default: the rows with a budget): {', '.join(ROWS)}"
    parser.add_argument("rows", nargs="*", help=patterns_help)
    parser.add_argument("--full-size", action="store_true", help="do not scale the long inputs")
    parser.add_argument("--profile", action="store_true", help="list the operations by function")
    arguments = parser.parse_args(argv)
    if unknown := [pattern for pattern in arguments.rows if not filter_names(ROWS, pattern)]:
        parser.error(f"No row matches {unknown}. The rows are: {', '.join(ROWS)}.")
    names = [name for pattern in arguments.rows for name in filter_names(ROWS, pattern)]
    arguments.rows = names or [name for name, row in ROWS.items() if row.budget]
    return arguments


def main(argv=None):
    arguments, exceeded, is_scaled = parse_arguments(argv), [], False
    titles = "iterations", "operations", "per iteration", "synchronizations", "distinct kernels"
    print_header("row", "input", *titles, "budget")
    for name in arguments.rows:
        row, callers = (
            ROWS[name]._replace(scale=1) if arguments.full_size else ROWS[name],
            Counter(),
        )
        if arguments.profile:
            COUNTS.on_operation = lambda _, cost, to=callers: to.update({find_caller(): cost})
        n_iter, n_operations, n_synchronizations, n_kernels, budget = measure_row(row)
        counts = n_iter, n_operations, n_operations / n_iter, n_synchronizations, n_kernels
        status = "" if budget is None else f"{budget:,}"
        if budget is not None and n_operations > budget:
            exceeded.append(name)
            status += " EXCEEDED"
        print_row(name, describe_input(row), *[f"{count:,.0f}" for count in counts], status)
        is_scaled |= row.scale > 1
        callers.pop(None, None)
        for caller, count in callers.most_common(_N_PROFILE_LINES):
            print(f"{count:>10,}  {caller}")
    print("\nThe counts are from a NumPy stand-in for CuPy, and not from a device.")
    if is_scaled:
        print("A scaled row runs on fewer samples, with the tile count and subsamples of all.")
    return f"Above the budget: {', '.join(exceeded)}." if exceeded else None


if __name__ == "__main__":
    sys.exit(main())
