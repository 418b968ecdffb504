"""Compile the CPU kernels, and test the backends and the CUDA kernels."""

from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    """This command has no options."""


def run(options: Namespace) -> int:
    from .. import _check

    return _check.run(options)
