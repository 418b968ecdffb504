"""Invalid inputs: every estimator raises an error that names the cause, before fitting."""

import warnings
from functools import partial

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from ..estimator_cases import every_method, exhaustive_methods, other_methods
from ..support import make_mixture


def assert_nonfinite_value_is_located(case, value, name, shape, asarray):
    X = np.random.default_rng(0).laplace(size=shape)
    with warnings.catch_warnings(action="ignore"):
        fitted = case.make_estimator(n_components=2).fit(X)
    X[17, 2] = X[18, 0] = value
    for method in case.make_estimator().fit, fitted.transform, partial(fitted.remove, indices=[]):
        with pytest.raises(ValueError, match=f"{name}, first at row 17, column 2"):
            method(asarray(X))


@pytest.mark.parametrize(("value", "name"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("shape", [(2000, 4), (20, 50)])
@exhaustive_methods
def test_nonfinite_error_gives_row_and_column_on_every_backend(case, value, name, shape, asarray):
    assert_nonfinite_value_is_located(case, value, name, shape, asarray)


@other_methods
def test_nonfinite_error_gives_row_and_column(case):
    assert_nonfinite_value_is_located(case, np.nan, "NaN", (2000, 4), np.asarray)
    assert_nonfinite_value_is_located(case, np.inf, "infinity", (20, 50), np.asarray)


@pytest.mark.parametrize(
    ("X", "cause"),
    [
        (np.empty((0, 4)), "0 sample"),
        (np.empty((9, 0)), "0 feature"),
        (np.ones((1, 4)), "1 sample"),
        (np.tile([0.1, 2, 0], (50, 1)), "identical"),
        (np.tile([0.1, 2, 0], (2, 1)), "identical"),
        (np.arange(9.0), "2-D"),
        (np.ones((3, 3, 3)), "2-D"),
        (np.eye(3) * 1j, "Complex"),
        (np.array([["1", "2"], ["3", "b"]]), "text"),
        ([["a", "b"], ["c", "d"]], "strings"),
        (pd.DataFrame({"a": [1.0, 2, 4], "b": list("xyz")}), r"'x' at index \(0, 1\)"),
        (np.arange(6).reshape(3, 2).astype("datetime64[s]"), "datetime"),
        (np.ma.masked_equal(np.eye(3), 1), r"masked values, the first at index \(0, 0\)"),
        (scipy.sparse.eye_array(5).tocsr(), "[Ss]parse"),
        ([[1.0, None], [2, 3], [4, 1]], "row 0, column 1"),
        (np.float32(make_mixture().X) * np.float32(1e-41), "Rescale"),
    ],
)
@every_method
def test_invalid_input_error_names_the_cause(case, X, cause):
    model = case.make_estimator()
    with pytest.raises((ValueError, TypeError), match=cause):
        model.fit(X)
    assert not hasattr(model, "components_")


@every_method
def test_oversized_problem_raises_memory_error_before_fitting(case):
    X_huge = np.broadcast_to(np.arange(1000.0), (10**11, 1000))
    problems = [(case.make_estimator(), X_huge)]
    if restarts := case.filter_parameters(n_restarts=10**12):
        problems.append((case.make_estimator(**restarts), case.make_mixture().X))
    for model, X in problems:
        with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB.*Lower n_components"):
            model.fit(X)
