"""The base class of every estimator: input channel checks and saving."""

import inspect
import os
from typing import Any

from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import validate_data

from ...backends.arrays import Array, is_array
from ...backends.tensors import wrap_model_method
from ...validation.arrays import as_matrix
from ...validation.input_loading import as_array_or_stream
from .serialization import write_model


class BaseModel(BaseEstimator):  # type: ignore[misc]
    """The fitted state is exactly the attributes whose names end in an underscore."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Let the public methods of the library's estimators take and return PyTorch tensors."""
        if cls.__module__.startswith("ica_engine."):
            for name, method in list(vars(cls).items()):
                if inspect.isfunction(method) and not name.startswith(("_", "set_")):
                    setattr(cls, name, wrap_model_method(method))
        super().__init_subclass__(**kwargs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, as an NPZ file that `ica_engine.load` opens."""
        self._check_fitted()
        fitted = {name: value for name, value in vars(self).items() if name.endswith("_")}
        write_model(path, type(self).__name__, self.get_params(deep=False), fitted)

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        """The shapes that a loaded model's arrays must have, given its other attributes."""
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if not hasattr(self, "n_features_in_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call `fit` first.")

    def _convert_input(self, X: Any, may_stream: bool) -> Array:
        return (as_array_or_stream if may_stream else as_matrix)(X, min_samples=1)

    def _validate_input(self, X: Any, may_stream: bool = False) -> Array:
        """Convert `X`, and check that its channels are those of the fit."""
        self._check_fitted()
        array = self._convert_input(X, may_stream)
        is_unnamed = is_array(X) and not hasattr(self, "feature_names_in_")
        if not is_unnamed or array.shape[1] != self.n_features_in_:
            named = X if hasattr(X, "columns") else array
            validate_data(self, named, reset=False, skip_check_array=True)
        return array

    def _record_channels(self, X: Any, array: Array) -> None:
        if hasattr(X, "columns"):
            validate_data(self, X, skip_check_array=True)
        else:  # the same result, at a twentieth of the cost
            self.n_features_in_ = array.shape[1]
            self.__dict__.pop("feature_names_in_", None)
