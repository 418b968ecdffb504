"""Compare the accuracy of the estimators and their peers: python -m asv_bench.accuracy"""

import argparse
import warnings

from .. import page
from ..measure import format_table
from . import applications, general, headlines, identifiability, rooms

DEFAULT_TABLES = {
    "methods": general.tabulate_methods,
    "densities": general.tabulate_densities,
    "sound": applications.tabulate_sound,
    "overcomplete": applications.tabulate_overcomplete,
    "subband": applications.tabulate_subband,
    "genetic": applications.tabulate_genetic,
    "bearings": applications.tabulate_bearings,
}
TABLES = DEFAULT_TABLES | {
    "sizes": headlines.tabulate_sizes,
    "recordings": headlines.tabulate_recordings,
    "identifiability": identifiability.tabulate_false_positives,
    "rooms": rooms.tabulate_rooms,
    "likelihood": general.tabulate_likelihood,
    "amica": general.tabulate_amica,
    "large_files": applications.tabulate_large_files,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=TABLES,
        default=list(DEFAULT_TABLES),
        help="those after bearings take minutes each, and run only when named",
    )
    parser.add_argument("--page", action="store_true", help="write docs/benchmark-tables.md")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.only:
        try:
            text = format_table(*TABLES[name]())
        except NotImplementedError as reason:
            print(f"\n{name} is skipped: {reason}")
            continue
        print(f"\n{name}\n\n{text}", flush=True)
        if options.page:
            page.write_section(page.TABLES_PAGE, name, text)


if __name__ == "__main__":
    main()
