"""The estimator options of `separate`. Only `build_estimator` imports heavy libraries."""

import ast
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from ._options import add_common_options

METHODS = {
    "ica": "ICA",
    "fastica": "FastICA",
    "infomax": "Infomax",
    "jade": "JADE",
    "sobi": "SOBI",
    "time-frequency": "TimeFrequencyICA",
    "kurtosis": "KurtosisICA",
    "genetic": "GeneticICA",
    "subband": "SubbandICA",
    "overcomplete": "OvercompleteICA",
    "convolutive": "ConvolutiveICA",
    "complex": "ComplexICA",
}
_OPTION_PARAMETERS = {
    "components": "n_components",
    "restarts": "n_restarts",
    "max_iter": "max_iter",
    "seed": "random_state",
}


def _parse_method(text: str) -> str:
    """Accept an estimator's class name as an alias of its method name."""
    return next((key for key, cls in METHODS.items() if cls.lower() == text.lower()), text.lower())


def parse_n_components(text: str) -> float | str:
    if text.lower() == "auto":
        return "auto"
    try:
        return int(text) if text.isdecimal() else float(text)
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not a count, a fraction or auto") from None


def _parse_param(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    try:
        return name, ast.literal_eval(value)
    except (SyntaxError, ValueError):
        return name, value


def add_method_options(parser: ArgumentParser) -> None:
    add_common_options(parser, "--backend")
    add = parser.add_argument_group("method").add_argument
    text = f"{', '.join(METHODS)} (default: ica)"
    add("--method", type=_parse_method, choices=METHODS, metavar="NAME", help=text)
    text = "a count, a fraction of the variance, or auto to estimate it (default: the rank)"
    add("--components", type=parse_n_components, metavar="N", help=text)
    add("--restarts", type=int, metavar="N", help="the number of runs; the best is kept")
    add("--max-iter", type=int, metavar="N", help="the iteration limit")
    add("--seed", type=int, metavar="N", help="the random seed (default: 0)")
    text = "any other parameter of the estimator"
    add("--set", type=_parse_param, action="append", default=[], metavar="NAME=VALUE", help=text)


def build_estimator(options: Namespace, progress: bool) -> Any:
    from .. import estimators

    method = options.method or "ica"
    estimator = getattr(estimators, METHODS[method])()
    if "estimator" in estimator.get_params():  # a meta-estimator
        estimator.set_params(estimator=estimators.ICA())
    full_names = {name.rpartition("__")[2]: name for name in estimator.get_params()}
    full_names |= {name: name for name in estimator.get_params(deep=False)}
    requested = {
        f"--{option.replace('_', '-')}": (name, value)
        for option, name in _OPTION_PARAMETERS.items()
        if (value := getattr(options, option)) is not None
    }
    requested |= {f"--set {name}": (name, value) for name, value in options.set}
    for option, (name, _) in requested.items():
        if name not in full_names:
            problem = f"{option} does not apply to --method {method}"
            raise ValueError(f"{problem}, whose parameters are {', '.join(full_names)}.")
    params = {"backend": options.backend, "progress": progress} | dict(requested.values())
    supported = {full_names[name]: value for name, value in params.items() if name in full_names}
    return estimator.set_params(**supported)
