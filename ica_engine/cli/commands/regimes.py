"""Find the regimes of a recording, such as sleep stages, with MixtureICA.

Writes probabilities.csv, probabilities.png and model.npz to DIR.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from .._methods import parse_n_components
from .._options import add_common_options, add_input_options, parse_list


def _parse_count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text!r} is not an integer of at least 1")
    return int(text)


def _parse_counts(text: str) -> list[int]:
    return sorted({_parse_count(item) for item in parse_list(text) or [text]})


def add_arguments(parser: ArgumentParser) -> None:
    add_input_options(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="output directory")
    add = parser.add_argument_group("method").add_argument
    text = "the number of regimes, or a list to select from by held-out likelihood (default: 2)"
    add("--models", type=_parse_counts, default=[2], metavar="N[,N]", help=text)
    text = "pool the evidence over a window of this many samples"
    add("--smooth", type=_parse_count, metavar="N", help=text)
    text = "the cutoff; 0 for none (default: 1 for EEG and MEG files)"
    add("--highpass", type=float, metavar="HZ", help=text)
    text = "a count, a fraction of the variance, or auto to estimate it (default: the rank)"
    add("--components", type=parse_n_components, metavar="N", help=text)
    add("--restarts", type=_parse_count, default=1, metavar="N", help="the best run is kept")
    add("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    add_common_options(parser, "--backend", "--force", "--json")


def run(options: Namespace) -> int:
    from .._regimes import find_regimes

    return find_regimes(options)
