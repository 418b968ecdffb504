"""The checks of the parameters that several estimators have in common."""

import math
from typing import Any

from ...backends.arrays import BACKENDS
from ...validation.parameters import (
    check_choice,
    check_count,
    check_n_components,
    check_parameter,
    is_real,
)
from .component_order import SIGNS
from .sample_selection import check_reject


def check_solver_parameters(estimator: Any, tol: float) -> None:
    """Check those of every iterative estimator. `tol` is the number that its `tol` stands for."""
    check_choice("backend", estimator.backend, ("auto", *BACKENDS))
    check_reject(estimator.reject)
    check_choice("progress", estimator.progress, (True, False))
    check_count("max_iter", estimator.max_iter)
    check_parameter("tol", estimator.tol, is_real(tol) and 0 <= tol < math.inf, "at least 0")


def check_component_parameters(estimator: Any) -> None:
    """Check those that select the whitened subspace, and the sign of each component."""
    check_n_components(estimator.n_components)
    check_choice("standardize", estimator.standardize, ("auto", True, False))
    check_choice("sign", estimator.sign, SIGNS)
