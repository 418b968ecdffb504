"""Options shared by several commands. Only the standard library is imported here."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

_COMMON_OPTIONS: dict[str, dict[str, Any]] = {
    "--backend": {"choices": ("numpy", "jax", "cupy"), "default": "numpy"},
    "--force": {"action": "store_true", "help": "overwrite existing results"},
    "--highpass": {
        "type": float,
        "metavar": "HZ",
        "help": "the cutoff for the training data; 0 for none (default: 1 for EEG and MEG files)",
    },
    "--json": {"action": "store_true", "help": "print the result as JSON"},
    "--montage": {"metavar": "FILE", "help": "electrode positions, or an MNE montage"},
    "--no-report": {"action": "store_true", "help": "write no report.html"},
    "--out": {"type": Path, "required": True, "metavar": "DIR", "help": "output directory"},
    "--quiet": {"action": "store_true", "help": "show no progress bar"},
}


def parse_list(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def add_common_options(parser: ArgumentParser, *flags: str) -> None:
    for flag in flags:
        parser.add_argument(flag, **_COMMON_OPTIONS[flag])


def add_input_options(parser: ArgumentParser) -> None:
    files_help = "a recording, or several single-channel files that form one"
    parser.add_argument("files", type=Path, nargs="+", metavar="FILE", help=files_help)
    add_read_options(parser)


def add_read_options(parser: ArgumentParser) -> None:
    """Add the options that `get_read_options` forwards to `io.read`."""
    add = parser.add_argument_group("reading").add_argument
    add("--channels", type=parse_list, metavar="A,B", help="names, indices from 0, or ranges (2-9)")
    add("--exclude", type=parse_list, default=[], metavar="A,B", help="channels to skip")
    add("--variable", type=parse_list, metavar="A,B", help="NPZ, MAT or HDF5 arrays, or a sheet")
    add("--samples", choices=("rows", "columns"), help="the sample axis; required for a wide table")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark of text: . or ,")
    add("--rate", type=float, metavar="HZ", help="default: the file's rate")


def should_show_progress(options: Namespace) -> bool:
    """In a log file, a bar's updates would share their line with warnings and errors."""
    return not (options.quiet or options.json) and sys.stderr.isatty()


def get_read_options(options: Namespace) -> dict[str, Any]:
    """Return the keyword arguments for `io.read`."""
    keywords = ("channels", "exclude", "variable", "samples", "decimal", "rate")
    return {keyword: getattr(options, keyword) for keyword in keywords}
