"""Validation of estimator parameters, and the random numbers that `random_state` gives."""

import threading
from collections.abc import Collection
from typing import Any, Literal, TypeAlias

import numpy as np
from sklearn.utils import check_random_state

from ..backends.arrays import to_host

NComponents: TypeAlias = float | Literal["auto"] | None

_INTEGER_TYPES = (int, np.integer)
_FLOAT_TYPES = (float, np.floating)
_CHOICE_TYPES = (str, bool, np.bool_)


def is_integer(value: object) -> bool:
    return isinstance(value, _INTEGER_TYPES) and not isinstance(value, bool)


def is_real(value: object) -> bool:
    return isinstance(value, _FLOAT_TYPES) or is_integer(value)


def check_parameter(name: str, value: object, is_valid: bool, expected: str) -> None:
    if not is_valid:
        raise ValueError(f"{name} must be {expected}, not {value!r}.")


def check_count(name: str, value: Any) -> None:
    check_parameter(name, value, is_integer(value) and value >= 1, "an integer of at least 1")


def check_n_components(value: Any) -> None:
    in_range = value >= 1 if is_integer(value) else is_real(value) and 0 < value < 1
    is_auto = isinstance(value, str) and value == "auto"
    expected = 'None, "auto", an integer of at least 1, or a fraction below 1'
    check_parameter("n_components", value, value is None or is_auto or in_range, expected)


def get_requested_count(n_components: NComponents) -> int | None:
    """`n_components` if it is a count, and None if the count depends on the data."""
    return None if n_components is None or n_components == "auto" else int(n_components) or None


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if not (isinstance(value, _CHOICE_TYPES) and value in choices):
        check_parameter(name, value, False, f"one of {', '.join(map(repr, choices))}")


def parse_component_indices(indices: Any, n_components: int) -> np.ndarray:
    """Distinct indices, from integers (negative ones count from the end) or a boolean mask."""
    sequence = list(indices) if isinstance(indices, set | frozenset) else indices
    array = np.atleast_1d(to_host(sequence))
    if array.dtype == bool and array.shape == (n_components,):
        return np.flatnonzero(array)
    is_valid = array.size == 0 or (
        array.dtype.kind in "iu" and -n_components <= array.min() <= array.max() < n_components
    )
    expected = f"component numbers from 0 to {n_components - 1}, or a mask"
    check_parameter("indices", indices, is_valid and array.ndim == 1, expected)
    return np.unique(array.astype(int) % n_components)


class _ReusableRandomState(threading.local):
    def __init__(self) -> None:
        self.generator = np.random.RandomState()


_reusable = _ReusableRandomState()


def draw_normal(random_state: Any, shape: tuple[int, ...]) -> np.ndarray:
    """The numbers that scikit-learn draws, so that a seed gives the same initial matrix."""
    if isinstance(random_state, np.random.Generator):
        return random_state.normal(size=shape)
    if is_integer(random_state):
        # Creating a RandomState takes 0.1 ms, a seventh of a small fit. Reseeding one does not.
        _reusable.generator.seed(random_state)
        return _reusable.generator.normal(size=shape)
    drawn: np.ndarray = check_random_state(random_state).normal(size=shape)
    return drawn
