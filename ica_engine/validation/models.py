"""Validation of the fitted models that other functions take."""

from typing import Any


def check_single_model(model: Any) -> None:
    """Raise for a mixture of models, which has a mixing matrix for each."""
    if hasattr(model, "n_models"):
        raise ValueError(
            f"model must have one mixing matrix, but this {type(model).__name__} has one for each "
            "regime. To inspect a regime, fit ICA with mask=model.predict(X) == index."
        )


def is_determined(model: Any) -> bool:
    """Whether `components_` is a left inverse of `mixing_`, unlike an overcomplete model's."""
    if not (hasattr(model, "components_") and hasattr(model, "mixing_")):
        return False
    return bool(model.mixing_.shape[-1] <= model.mixing_.shape[-2])
