"""`transform` and `remove` for a fitted overcomplete mixing matrix."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, get_widest_float, to_host
from ...backends.settings import configure_backend, enable_float64
from ...reductions.covariance import apply_whitening, unmix
from ...validation.arrays import all_finite, check_finite_result, get_result_dtype
from ...validation.parameters import parse_component_indices
from ..base.transformer import BaseMixingModel
from .domains import Domain, DomainName
from .recovery import MixingSystem, RecoveryOptions, build_system, recover_sources

# The estimated source variances include the noise; inflating the noise covariance compensates.
_NOISE_INFLATION = 2


class SparseModel(BaseMixingModel):
    """A model whose sources are the sparsest solution of the mixing equation in `domain`."""

    domain: DomainName | Sequence[Callable[[Array], Array]] | None
    smooth: bool
    whitening_: Array
    noise_: Array
    frame_length_: int

    def transform(self, X: Any) -> Array:
        """Return the sources, of shape `(n_samples, n_components)`. Rows must be in time order."""
        return self._compute_sources(self._validate_input(X)).mT

    def remove(self, X: Any, indices: Any) -> Array:
        """Return `X` without some components. The part of `X` outside the model is preserved.

        Parameters
        ----------
        X : array of shape (n_samples, n_channels)
        indices : int, sequence of int, or boolean mask
            The components to subtract.
        """
        data = self._validate_input(X)
        removed = parse_component_indices(indices, self.n_components_)
        is_removed = np.isin(range(self.n_components_), removed)
        sources = self._compute_sources(data)
        with enable_float64(data), configure_backend(data, 1):
            mixing = asarray_like(to_host(self.mixing_) * is_removed, data, sources.dtype)
            return asarray_like(data, data, sources.dtype) - (mixing @ sources).mT

    def _compute_sources(self, X: Array) -> Array:
        """Map `(n_samples, n_channels)` to `(n_components, n_samples)`."""
        if hasattr(self, "components_"):  # the sources are not sparse, and their estimate is linear
            return self._apply_operation(unmix, X, (self.components_,)).mT
        dtype = get_widest_float(X)
        fitted = self.whitening_, self.mixing_, self.mean_, self.noise_
        whitening, mixing, mean, noise = (to_host(array).astype(float) for array in fitted)
        columns = whitening @ mixing
        scales, domain = np.linalg.norm(columns, axis=0), self._get_domain(self.frame_length_)
        with enable_float64(X), configure_backend(X, self.n_components_):
            operands = asarray_like(mean, X, dtype), asarray_like(whitening, X, dtype)
            whitened = apply_whitening(X, *operands, get_result_dtype(X))
            check_finite_result(whitened, X)
            plan = self._plan_recovery(columns / scales, whitening * noise, domain, whitened)
            sources = recover_sources(self._apply_custom_transform(whitened), *plan)
            sources = self._invert_custom_transform(sources, whitened.shape[1])
            return sources / asarray_like(scales[:, None], whitened, whitened.dtype)

    def _get_domain(self, frame_length: int) -> Domain:
        return Domain("dct" if self.domain == "dct" else "stft", frame_length)

    def _plan_recovery(
        self, mixing: np.ndarray, noise: np.ndarray, domain: Domain, whitened: Array
    ) -> tuple[MixingSystem, RecoveryOptions]:
        """`noise`, of shape `(rank, n_channels)`, maps unit sensor noise to whitened space."""
        covariance = _NOISE_INFLATION * domain.noise_gain * noise @ noise.T
        smooth, noisy = bool(self.smooth) and domain.frame_length > 1, bool(noise.any())
        return build_system(mixing, covariance, whitened), RecoveryOptions(domain, smooth, noisy)

    def _apply_custom_transform(self, whitened: Array) -> Array:
        if self.domain is None or isinstance(self.domain, str):
            return whitened
        return _transform_rows(self.domain[0], whitened, 1)

    def _invert_custom_transform(self, sources: Array, n_samples: int) -> Array:
        if self.domain is None or isinstance(self.domain, str):
            return sources
        return _transform_rows(self.domain[1], sources, n_samples)[:, :n_samples]

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        n_channels = self.n_features_in_
        shapes: dict[str, tuple[int, ...]] = {
            "mixing_": (n_channels, self.n_components_),
            "whitening_": (len(self.whitening_), n_channels),
            "mean_": (n_channels,),
            "noise_": (n_channels,),
        }
        if hasattr(self, "components_"):
            shapes["components_"] = shapes["mixing_"][::-1]
        return shapes


def _transform_rows(function: Callable[[Array], Array], x: Array, min_length: int) -> Array:
    """Apply a user's column transform to `(n_signals, n_samples)`, and validate its result."""
    xp, result = get_namespace(x), asarray_like(function(x.mT), x)
    shape_ok = result.ndim == 2 and result.shape[0] >= min_length and result.shape[1] == x.shape[0]
    if not (shape_ok and xp.isdtype(result.dtype, "real floating") and all_finite(result)):
        raise ValueError(
            "Each function in domain must transform along axis 0, and return finite real floats. "
            f"Given shape {x.mT.shape}, one returned {result.dtype} of shape {result.shape}."
        )
    return xp.astype(result.mT, x.dtype, copy=False)
