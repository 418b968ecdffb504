"""Remove artifacts from the EEG or MEG recordings of a study.

Fits each subject, labels the components, and writes the cleaned recordings, the decomposition and
a report to DIR. A rerun skips the subjects whose inputs and options are unchanged.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from ..._artifact_names import ARTIFACT_NAMES, MIN_PROBABILITY, parse_artifact_names
from .._methods import add_method_options
from .._options import add_common_options, add_read_options


def _parse_names(text: str) -> tuple[str, ...]:
    try:
        return parse_artifact_names(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    text = "a BIDS dataset or a part of one, a directory of recordings, or a recording"
    add("paths", type=Path, nargs="+", metavar="PATH", help=text)
    add_common_options(parser, "--out")
    default = "blink, eye, and a heart component that holds little brain activity"
    text = f"any of {', '.join(ARTIFACT_NAMES)}, or none (default: {default})"
    add("--remove", type=_parse_names, metavar="A,B", help=text)
    text = f"keep a component whose label is less probable (default: {MIN_PROBABILITY})"
    add("--min-probability", type=float, default=MIN_PROBABILITY, metavar="P", help=text)
    add_common_options(parser, "--highpass", "--montage")
    add_read_options(parser)
    add_method_options(parser)
    add_common_options(parser, "--force", "--json", "--no-report", "--quiet")


def run(options: Namespace) -> int:
    from ...mne._conversion import import_mne

    import_mne("ica-engine clean", "eeg")
    from ..batch.runner import clean_study

    return clean_study(options)
