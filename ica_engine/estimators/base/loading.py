"""Loading a saved model."""

import os
from typing import Any

from ... import estimators
from .estimator import BaseModel
from .serialization import SavedModel, read_model


def load(path: str | os.PathLike[str]) -> Any:
    """Open a model that `save` wrote. Its arrays are NumPy's, whichever backend fitted it.

    The file holds no code, so loading an untrusted one executes none.
    """
    saved = read_model(path)
    model = _create_estimator(saved, path)
    is_valid = all(name.endswith("_") and name[0] != "_" for name in saved.fitted)
    vars(model).update(saved.fitted if is_valid else {})
    try:
        shapes = model._get_fitted_shapes()
        is_valid = all(getattr(model, name).shape == shape for name, shape in shapes.items())
    except (AttributeError, TypeError):
        is_valid = False
    if not is_valid:
        raise ValueError(f"{path} is damaged: its fitted arrays have inconsistent shapes.")
    return model


def _create_estimator(saved: SavedModel, path: str | os.PathLike[str]) -> Any:
    is_known = saved.estimator in dir(estimators)
    estimator_type = getattr(estimators, saved.estimator) if is_known else None
    if not (isinstance(estimator_type, type) and issubclass(estimator_type, BaseModel)):
        raise ValueError(
            f"{path} holds a {saved.estimator}, which this release lacks. Upgrade ica-engine."
        )
    parameters = {
        name: _create_estimator(value, path) if isinstance(value, SavedModel) else value
        for name, value in saved.parameters.items()
    }
    return estimator_type().set_params(**parameters)
