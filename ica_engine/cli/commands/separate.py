"""Separate a recording into independent components.

Writes the sources, model.npz and report.html to DIR. Several recordings get a directory each.
"""

from argparse import ArgumentParser, Namespace

from .._methods import add_method_options
from .._options import add_common_options, add_input_options


def add_arguments(parser: ArgumentParser) -> None:
    add_input_options(parser)
    add_common_options(parser, "--out", "--highpass", "--montage")
    add_method_options(parser)
    add_common_options(parser, "--force", "--json", "--no-report", "--quiet")


def run(options: Namespace) -> int:
    from .._separate import separate_files

    return separate_files(options)
