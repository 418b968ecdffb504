"""`transform`, `inverse_transform` and `remove` for any fitted linear model."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED

from ...backends.arrays import Array, get_namespace, get_widest_float, to_host, to_jit_operand
from ...backends.settings import configure_backend, enable_float64
from ...chunking.streams import Stream
from ...reductions.covariance import mix, remove_components, unmix
from ...validation.arrays import check_finite_result, get_result_dtype
from ...validation.input_loading import as_stream, write_stream
from ...validation.parameters import parse_component_indices
from .estimator import BaseModel


class BaseMixingModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseModel):  # type: ignore[misc]
    """A model with `X = sources @ mixing_.T + mean_`, however it finds the sources.

    It is applied on the input's device, since one matrix product costs less than a transfer.
    """

    # scikit-learn would take `out` for metadata to route.
    __metadata_request__inverse_transform: ClassVar = {"out": UNUSED}

    mixing_: Array
    mean_: Array
    n_components_: int

    def inverse_transform(self, X: Any, copy: bool = True, *, out: Any = None) -> Array:
        """Mix sources of shape `(n_samples, n_components)` back into channels."""
        self._check_fitted()
        X = self._convert_input(X, may_stream=True)
        if X.shape[1] != (n_out := self._n_features_out):
            raise ValueError(f"X has {X.shape[1]} columns, but the model has {n_out} components.")
        return self._apply_operation(mix, X, (self.mixing_,), out=out)

    def _apply_operation(
        self,
        operation: Callable[..., Array],
        X: Array,
        matrices: tuple[Array, ...],
        exact: bool = False,
        out: Any = None,
        allow_nan: bool = False,
    ) -> Array:
        """`operation(X, mean_, *matrices, dtype)`. With `exact`, it computes in float64."""
        X = X if out is None else as_stream(X)
        dtype = get_result_dtype(X)
        with enable_float64(X), configure_backend(X, self._n_features_out):
            is_float32 = get_namespace(self.mean_).finfo(self.mean_.dtype).bits == 32
            compute_dtype = dtype if is_float32 and not exact else get_widest_float(X)
            operands = [to_jit_operand(x, X, compute_dtype) for x in (self.mean_, *matrices)]

            def transform_block(block: Array, first_row: int) -> Array:
                result = operation(block, *operands, dtype)
                # A non-finite input value always propagates to its row of the result.
                if not allow_nan:
                    check_finite_result(result, block, first_row)
                return result

            if not isinstance(X, Stream):
                return transform_block(X, 0)
            shape = (-1, operation(X, *operands, dtype).width)
            stream = X.map_blocks(transform_block, shape, dtype)
            return stream.to_array() if out is None else write_stream(stream, out)

    @property
    def _n_features_out(self) -> int:
        return int(self.mixing_.shape[1])

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


class BaseLinearModel(BaseMixingModel):
    """A model with `sources = (X - mean_) @ components_.T`."""

    __metadata_request__transform: ClassVar = {"out": UNUSED}

    components_: Array

    def transform(self, X: Any, copy: bool = True, *, out: Any = None) -> Array:
        """Return the sources, of shape `(n_samples, n_components)`.

        `copy` is for compatibility with scikit-learn; the input is never changed. With `out`, an
        array of floats in memory or on disk, the result is written there block by block. Without
        it, a Dask array gives a lazy one.
        """
        X = self._validate_input(X, may_stream=True)
        return self._apply_operation(unmix, X, (self.components_,), out=out)

    def fit_transform(self, X: Any, y: object = None, **fit_params: Any) -> Array:
        """Fit, and return the sources of all rows. Rows outside `mask` may be NaN, and stay so."""
        if fit_params.get("mask") is None:
            return super().fit_transform(X, y, **fit_params)
        X = self.fit(X, y, **fit_params)._validate_input(X, may_stream=True)
        return self._apply_operation(unmix, X, (self.components_,), allow_nan=True)

    def remove(self, X: Any, indices: Any, *, out: Any = None) -> Array:
        """Return `X` without some components. The residual outside the model is kept.

        Parameters
        ----------
        X : array of shape (n_samples, n_channels)
        indices : int, sequence of int, or boolean mask
            The components to subtract.
        out : array of shape (n_samples, n_channels), optional
            Where to write the result, as for `transform`. It may be `X` itself.
        """
        X = self._validate_input(X, may_stream=True)
        selected = parse_component_indices(indices, self._n_features_out)
        components = to_host(self.components_)[selected]
        components = components.astype(np.promote_types(components.dtype, float))
        mixing = to_host(self.mixing_)[:, selected].astype(components.dtype)
        # Rounded matrices are not exact inverses, and would leave a residue of the sources.
        mixing = mixing @ np.linalg.inv(components @ mixing)
        matrices = (components, mixing)
        return self._apply_operation(remove_components, X, matrices, exact=True, out=out)

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        shape = (self.n_components_, self.n_features_in_)
        return {"components_": shape, "mixing_": shape[::-1], "mean_": shape[1:]}
