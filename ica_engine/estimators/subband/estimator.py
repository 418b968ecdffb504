"""Subband ICA, for sources that are independent in only part of the spectrum."""

from typing import Any, Self

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ... import estimators
from ...backends import native
from ...backends.arrays import BACKENDS, Array, get_widest_float, to_backend
from ...backends.elementwise import normalize_rows
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend, enable_float64
from ...dsp.filter_bank import FilterBank
from ...validation.arrays import as_matrix
from ...validation.parameters import (
    NComponents,
    check_choice,
    check_n_components,
    check_parameter,
    get_requested_count,
    is_integer,
)
from ...validation.warnings import IdentifiabilityWarning, capture_warnings, emit_warning
from ..base.component_order import canonicalize_components, measure_skewness
from ..base.finalization import store_fitted_attributes
from ..base.fitting import select_fit_rows
from ..base.preprocessing import WhiteningTransform, fit_whitening, whiten_samples
from ..base.sample_selection import Reject, check_reject, reject_artifacts
from ..base.transformer import BaseLinearModel
from ..diagnostics.identifiability import find_quantization_noise
from .band_search import BandFit, BandSearch, BandSelection, fit_signals

_MAX_BANDS = 256


class SubbandICA(BaseLinearModel):
    """Separate sources that depend on one another in some bands, but not in all.

    Each band is fitted separately. Those whose unmixing matrices agree up to permutation and scale
    are refitted as one signal, and that matrix is applied to the full-band `X`. The sources retain
    their shared component, so they are correlated.

    Parameters
    ----------
    estimator : estimator, optional
        Any estimator with a square `components_`; by default `ICA()`. It is cloned, not modified.
        Its `sign` applies to the result.
    n_bands : int
        Bands of equal width, from zero to the Nyquist frequency. Very short data gets fewer.
    n_components : int, float or "auto", optional
        The number of principal components, common to all bands. By default, that of `estimator`.
    reject : "auto" or None
        As for `FastICA`.
    backend : {"auto", "numpy", "cupy", "jax"}
        Where to fit; "auto" follows `X`. Results have the array type and float dtype of `X`.

    Attributes
    ----------
    components_, mixing_, mean_, n_components_, explained_variance_ratio_, rejected_spans_
        As for `FastICA`, over the whole band.
    bands_ : boolean array of shape (n_bands,)
        The bands that the unmixing was fitted to.
    disagreement_ : array of shape (n_bands, n_bands)
        The Amari index of `W_p @ inv(W_q)`, or 1 where a band is rank-deficient.
    identifiable_ : boolean array of shape (n_components,)
        From the fit to `bands_`. All False if no two bands agree, or the outputs are dependent.
    n_iter_, converged_
        Of the last fit.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import FastICA, SubbandICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> drift = 5 * np.sin(np.arange(20_000) / 50)
    >>> mixing = rng.normal(size=(3, 3))
    >>> X = (rng.laplace(size=(20_000, 3)) + drift[:, None]) @ mixing.T
    >>> ica = SubbandICA(FastICA()).fit(X)
    >>> ica.bands_.astype(int)
    array([0, 1, 1, 1, 1, 1, 1, 1])
    >>> bool(metrics.amari_index(ica.components_, mixing) < 0.02)
    True
    """

    bands_: Array

    def __init__(
        self,
        estimator: Any = None,
        n_bands: int = 8,
        *,
        n_components: NComponents = None,
        reject: Reject = "auto",
        backend: str = "auto",
    ) -> None:
        self.estimator = estimator
        self.n_bands = n_bands
        self.n_components = n_components
        self.reject = reject
        self.backend = backend

    def fit(self, X: Any, y: object = None, *, mask: Any = None) -> Self:
        """Fit to `X`, of shape `(n_samples, n_channels)` and in time order. `y` is ignored.

        Only the rows where the boolean `mask` is True are used. The others may be NaN.
        """
        self._check_parameters()
        estimator = estimators.ICA() if self.estimator is None else clone(self.estimator)
        params = estimator.get_params(deep=False)
        default = params.get("n_components")
        n_components = default if self.n_components is None else self.n_components
        check_n_components(n_components)
        if "n_components" in params:  # all bands must share one subspace
            estimator.set_params(n_components=None)
        if "reject" in params:  # and the same samples
            estimator.set_params(reject=None)
        fit_input = select_fit_rows(X, as_matrix(X, min_samples=2), mask)
        matrix = fit_input.X
        rank = min(*matrix.shape, get_requested_count(n_components) or matrix.shape[1])
        check_available_memory(
            8 * rank * (7 * matrix.shape[0] + 4 * rank * self.n_bands**2),
            f"Splitting {matrix.shape[0]} samples of {rank} components into {self.n_bands} bands",
            "Lower n_components or n_bands, or fit on part of the recording.",
        )
        with enable_float64(matrix, self.backend):
            data, rejected_spans = reject_artifacts(to_backend(matrix, self.backend), self.reject)
            native.select_kernels(data)  # before the fits to subsamples
            with configure_backend(data, min(data.shape)):
                transform = fit_whitening(data, n_components, params.get("standardize", "auto"))
                with capture_warnings():  # some bands are expected to be inseparable
                    selection, disagreement = self._select_bands(estimator, data, transform)
                skewness = None
                if params.get("sign") == "skew":
                    whitened = whiten_samples(data, transform, get_widest_float(data))
                    skewness = measure_skewness(whitened, selection.fit.unmixing[None])
                arrays = _compute_fitted_arrays(
                    matrix, transform, selection, disagreement, skewness
                )
                store_fitted_attributes(self, fit_input, rejected_spans, arrays)
        self.n_components_ = len(arrays["components_"])
        self.n_iter_, self.converged_ = int(selection.fit.n_iter), bool(selection.fit.converged)
        if not selection.is_valid:
            emit_warning(
                "No component is identifiable: no two bands agree on an unmixing with independent "
                "outputs, so the separation may be biased or arbitrary. A shared component or "
                f"noise may reach every band. Raise n_bands={self.n_bands}, or use more samples.",
                IdentifiabilityWarning,
            )
        elif not self.converged_:
            emit_warning(
                f"{type(estimator).__name__} did not converge on the selected bands in "
                f"{self.n_iter_} iterations. Raise its max_iter, or lower n_components.",
                ConvergenceWarning,
            )
        return self

    def _check_parameters(self) -> None:
        valid = self.estimator is None or hasattr(type(self.estimator), "fit")
        check_parameter("estimator", self.estimator, valid, "None or an instance like FastICA()")
        valid = is_integer(self.n_bands) and 2 <= self.n_bands <= _MAX_BANDS
        check_parameter("n_bands", self.n_bands, valid, f"an integer from 2 to {_MAX_BANDS}")
        check_reject(self.reject)
        check_choice("backend", self.backend, ("auto", *BACKENDS))

    def _select_bands(
        self, estimator: Any, data: Array, transform: WhiteningTransform
    ) -> tuple[BandSelection, np.ndarray]:
        """Return the selection for `(n_samples, n_channels)` data, and `disagreement_`."""
        # A strong shared component leaves the other bands too ill-conditioned for float32.
        whitened = whiten_samples(data, transform, get_widest_float(data))
        rank, n_samples = whitened.shape
        n_bands = max(1, min(int(self.n_bands), n_samples // (4 * rank + 16)))
        all_bands, disagreement = np.ones(n_bands, dtype=bool), np.zeros((n_bands, n_bands))
        if rank == 1:  # there is nothing to separate
            fit = BandFit(np.eye(1), all_bands[:1], n_iter=0, converged=True)
            return BandSelection(all_bands, fit, is_valid=True, score=0), disagreement
        if n_bands > 1:
            search = BandSearch(estimator, FilterBank(whitened, n_bands))
            disagreement = search.disagreement
            if selection := search.select_bands():
                return selection, disagreement
        (full_band_fit,) = fit_signals(estimator, [whitened.mT])
        if full_band_fit is None:
            raise ValueError(f"estimator={estimator!r} must give a square components_ matrix.")
        return BandSelection(all_bands, full_band_fit, is_valid=False, score=0), disagreement

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        return super()._get_fitted_shapes() | {"disagreement_": 2 * self.bands_.shape}


def _compute_fitted_arrays(
    X: Array,
    transform: WhiteningTransform,
    selection: BandSelection,
    disagreement: np.ndarray,
    skewness: np.ndarray | None,
) -> dict[str, np.ndarray]:
    """Map the selected `(rank, rank)` unmixing matrix to channel space, in canonical order."""
    (channels, whitening, dewhitening), identifiable = transform, selection.fit.identifiable
    unmixing = normalize_rows(selection.fit.unmixing)  # unit variance over all bands
    patterns = np.linalg.inv(unmixing).T @ dewhitening.T
    stacked = unmixing[None], patterns[None], channels.weights, identifiable[None] * 1.0, skewness
    unmixing, patterns, order, explained = (x[0] for x in canonicalize_components(*stacked))
    components = unmixing @ whitening
    is_signal = ~find_quantization_noise(X, components, channels.scale)
    return {
        "components_": components,
        "mixing_": patterns.T,
        "mean_": channels.mean,
        "explained_variance_ratio_": explained,
        "disagreement_": disagreement,
        "bands_": selection.mask,
        "identifiable_": selection.is_valid & identifiable[order] & is_signal,
    }
