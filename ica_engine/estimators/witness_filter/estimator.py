"""The `WitnessFilter` estimator: input validation, fitted attributes and warnings."""

import os
from copy import copy
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ...backends.arrays import BACKENDS, Array, asarray_like, get_namespace, to_backend, to_host
from ...backends.settings import configure_backend, enable_float64
from ...backends.utils import select_compute_backend
from ...validation import signals, time_series
from ...validation.arrays import get_result_dtype
from ...validation.parameters import check_choice, check_parameter, is_integer
from ...validation.signals import PASS_COST
from ..base.estimator import BaseModel
from ..base.sample_selection import Reject, check_reject
from .checks import check_problem_size, emit_fit_warnings, warn_about_edge
from .fitting import FitOptions, fit_filter
from .prediction import GAPS_HINT, FittedFilter, unstandardize_taps


class TransferFunction(NamedTuple):
    frequencies: np.ndarray
    response: np.ndarray
    """Complex, with the shape of `taps_` but frequencies in place of taps."""


class WitnessFilter(BaseModel):
    """Predict a target's noise from witness channels that contain only noise, and subtract it.

    Parameters
    ----------
    lags : int or "auto", default 0
        Each term has taps at delays from `-lags` to `lags` samples. "auto" finds each term's own
        delay and filter length.
    bilinear : bool, default False
        Whether to add the products of two witnesses, including squares, as terms.
    weighting : {"auto", "none"}, default "auto"
        "auto" weights the fit by the residual's spectrum, drops insignificant terms, and increases
        the power in no band. "none" is ordinary least squares on every term.
    fs : float or astropy.units.Quantity, optional
        The sampling rate in Hz. By default, that of a gwpy time series.
    band : (float, float), optional
        The frequency range in Hz on which to fit. The filter still applies to all frequencies.
    reject : {"auto", None}, default "auto"
        "auto" keeps glitches and dropouts out of the fit, and a witness's glitches out of the
        result of `subtract`.
    backend : {"auto", "numpy", "cupy", "jax"}, default "auto"
        The array library for the fit. "auto" uses that of the witnesses.

    Attributes
    ----------
    taps_ : array of shape (n_terms, 2 * lags + 1)
        In target units per term unit. Column `lags + k` multiplies the term as it was
        `k` samples earlier, where "auto" gives the least `lags` that covers all terms.
        A 2-D target adds a first axis, here and in the three flags below.
    pairs_ : array of shape (n_products, 2)
        The terms are the witnesses minus `mean_`, and then the products of these pairs of them.
    mean_ : array of shape (n_witnesses,)
    used_ : array of shape (n_terms,)
        Whether each term has a nonzero tap.
    held_back_ : array of shape ()
        Whether subtraction was reduced because it would have increased the power in some band.
        A larger `lags` lets the filter fit the bands separately.
    detrended_ : array of shape ()
        Whether the witnesses drift where the target does not, so that predictions have their
        cubic trend removed.
    rejected_spans_ : array of shape (n_spans, 2)
        The `[start, stop)` rows that `reject` left out or interpolated, on the host.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import WitnessFilter
    >>> signal, *witnesses = np.random.default_rng(0).normal(size=(4, 20_000))
    >>> target = signal + 5 * np.roll(witnesses[1], 2)
    >>> model = WitnessFilter(lags=2).fit(np.transpose(witnesses), target)
    >>> model.used_
    array([False,  True, False])
    >>> abs(model.taps_[1].round(1))
    array([0., 0., 0., 0., 5.])
    >>> print(model.subtract(np.transpose(witnesses), target).std().round(1))
    1.0
    """

    taps_: Array
    pairs_: Array
    mean_: Array
    used_: Array
    held_back_: Array
    detrended_: Array
    # Predictions use these, which stay in float64 on the host: taps can overflow float32.
    scale_: np.ndarray
    standard_taps_: np.ndarray
    extrapolation_: np.ndarray
    allows_gaps_: bool
    rejected_spans_: np.ndarray
    fs_: float | None
    units_: dict[str, list[str]]

    def __init__(
        self,
        lags: int | Literal["auto"] = 0,
        bilinear: bool = False,
        weighting: Literal["auto", "none"] = "auto",
        fs: float | None = None,
        band: tuple[float, float] | None = None,
        *,
        reject: Reject = "auto",
        backend: str = "auto",
    ) -> None:
        self.lags = lags
        self.bilinear = bilinear
        self.weighting = weighting
        self.fs = fs
        self.band = band
        self.reject = reject
        self.backend = backend

    def fit(self, witnesses: Any, target: Any, mask: Any = None) -> Self:
        """Fit the taps.

        Parameters
        ----------
        witnesses : array of shape (n_samples, n_witnesses) or (n_samples,)
            Or a gwpy `TimeSeries` or `TimeSeriesDict`, which is resampled to the target's times.
        target : array of shape (n_samples,) or (n_samples, n_targets)
            Or a `TimeSeries`, or a `TimeSeriesDict` at one rate.
        mask : boolean array of shape (n_samples,), optional
            True for the samples to use. The others are never read, and may be NaN. A filter
            fitted with a mask treats NaN as a gap when it predicts, and returns NaN there.
        """
        is_auto = isinstance(self.lags, str) and self.lags == "auto"
        is_valid = is_auto or (is_integer(self.lags) and int(self.lags) >= 0)
        check_parameter("lags", self.lags, is_valid, '"auto" or an integer, 0 or more')
        check_choice("bilinear", self.bilinear, (True, False))
        check_choice("weighting", self.weighting, ("auto", "none"))
        check_choice("backend", self.backend, ("auto", *BACKENDS))
        check_reject(self.reject)
        fs = None if self.fs is None else signals.as_sampling_rate(self.fs)
        inputs = time_series.align_inputs(witnesses, target, fs)
        fs = inputs.grid.rate if inputs.grid else fs
        band = signals.normalize_band(self.band, fs)
        X = signals.as_signals(inputs.witnesses, "witnesses", 2)
        y = signals.as_signals(inputs.target, "target")
        signals.check_same_length(X, y)
        data, dtype = X.data, get_result_dtype(X.data)
        if mask is not None and "witnesses" in inputs.units:  # resampling widens their gaps
            mask = signals.as_mask(mask, data.shape[0]) & signals.get_finite_row_mask(data)
        segments = signals.mask_to_segments(mask, data.shape[0])
        lags, is_weighted = None if is_auto else int(self.lags), self.weighting == "auto"
        check_problem_size(data.shape, segments, lags, is_weighted, self.bilinear)
        with enable_float64(data, self.backend):
            host_dtype = to_host(asarray_like(np.zeros(1), data, dtype)).dtype
            options = FitOptions(
                lags, self.bilinear, is_weighted, band, bool(self.reject), host_dtype
            )
            backend_data = to_backend(data, select_compute_backend(data, self.backend).eager)
            with configure_backend(backend_data, PASS_COST):
                fit = fit_filter(X._replace(data=backend_data), y, segments, options)
        result, target_index = fit.result, 0 if y.is_1d else slice(None)
        self.scale_, self.standard_taps_ = fit.scale, result.taps
        self.extrapolation_, self.rejected_spans_ = fit.predictors, fit.rejected_spans
        self.pairs_ = asarray_like(fit.pairs, data)
        self.used_ = asarray_like(result.taps[target_index].any(axis=-1), data)
        with enable_float64(data), np.errstate(all="ignore"):
            self.taps_ = asarray_like(self._compute_float64_taps()[target_index], data, dtype)
            self.mean_ = asarray_like(fit.mean, data, dtype)
        self.held_back_ = asarray_like(result.held_back[target_index, ...], data)
        self.detrended_ = asarray_like(result.detrended[target_index, ...], data)
        self.allows_gaps_, self.fs_, self.units_ = mask is not None, fs, inputs.units
        self._record_channels(inputs.witnesses, data)
        if inputs.names:
            self.feature_names_in_ = np.array(inputs.names, dtype=object)
        emit_fit_warnings(fit, lags, self.term_names(), to_host(self.taps_))
        return self

    def predict(self, witnesses: Any) -> Array:
        """The target's noise, without the target's mean, in the shape of the fitted target.

        It includes the response to any glitch, which only `subtract` can identify.
        """
        X, inputs = self._validate_inputs(witnesses, None)
        dtype = get_result_dtype(X.data)
        with enable_float64(X.data), configure_backend(X.data, PASS_COST):
            noise = self._get_filter().predict_noise(X)
            noise = signals.convert_output(noise, X._replace(is_1d=self.taps_.ndim == 2), dtype)
        if inputs.grid is None:
            return noise
        return time_series.create_series(
            noise, inputs.grid, getattr(self, "units_", {}).get("target")
        )

    def subtract(self, witnesses: Any, target: Any) -> Array:
        """The target minus its predicted noise, in the target's type, units, shape and dtype."""
        X, inputs = self._validate_inputs(witnesses, target)
        y = signals.as_signals(inputs.target, "target")
        signals.check_same_length(X, y)
        data, dtype = y.data, get_result_dtype(y.data)
        if data.shape[1] != len(self.standard_taps_):
            raise ValueError(
                f"target has {data.shape[1]} channels, but the filter was fitted to "
                f"{len(self.standard_taps_)}."
            )
        # A model that was saved without `rejected_spans_` was fitted without rejection.
        repairs_glitches = bool(self.reject) and hasattr(self, "rejected_spans_")
        with enable_float64(X.data), enable_float64(data), configure_backend(X.data, PASS_COST):
            if not self.allows_gaps_:
                signals.check_finite(y, slice(None), GAPS_HINT)
            fitted = self._get_filter()
            noise = fitted.predict_noise(X, data if repairs_glitches else None)
            warn_about_edge(fitted.taps, data.shape[0])
            noise = asarray_like(noise, data)
            cleaned = get_namespace(data).astype(data, noise.dtype, copy=False) - noise
            return time_series.restore_series(signals.convert_output(cleaned, y, dtype), target)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to `path`, as an NPZ file that `ica_engine.load` opens."""
        in_hertz = {key: time_series.as_hertz(getattr(self, key), key) for key in ("fs", "band")}
        BaseModel.save(copy(self).set_params(**in_hertz), path)

    def get_delay_ranges(self) -> np.ndarray:
        """Each term's first and last delay with a nonzero tap, in samples, on the host.

        The shape is that of `used_` followed by 2. An unused term has `(0, -1)`.
        """
        self._check_fitted()
        is_nonzero = (self.standard_taps_ != 0).reshape(self.taps_.shape)
        lags = is_nonzero.shape[-1] // 2
        bounds = is_nonzero.argmax(axis=-1) - lags, lags - is_nonzero[..., ::-1].argmax(axis=-1)
        return np.where(is_nonzero.any(axis=-1, keepdims=True), np.stack(bounds, axis=-1), [0, -1])

    def get_sampling_rate(self) -> float | None:
        """The rate in Hz: `fs`, or else that of the fitted time series, if any."""
        return getattr(self, "fs_", None) if self.fs is None else signals.as_sampling_rate(self.fs)

    def transfer_function(self, frequencies: Any = None) -> TransferFunction:
        """Each term's complex gain, on the host.

        `frequencies` are in Hz, or in cycles per sample without `fs`. They default to a uniform
        grid up to half the sampling rate.
        """
        self._check_fitted()
        taps, fs = (
            self._compute_float64_taps().reshape(self.taps_.shape),
            self.get_sampling_rate() or 1,
        )
        if frequencies is None:
            frequencies = np.linspace(0, fs / 2, max(513, 4 * taps.shape[-1]))
        grid = np.atleast_1d(to_host(time_series.as_hertz(frequencies, "frequencies"))).astype(
            float
        )
        delays = np.arange(taps.shape[-1]) - taps.shape[-1] // 2
        return TransferFunction(grid, taps @ np.exp(-2j * np.pi * np.outer(delays, grid / fs)))

    def term_names(self) -> list[str]:
        """A label for each term: a DataFrame's column names, or else "w0", "w1" and so on."""
        self._check_fitted()
        default_names = [f"w{column}" for column in range(self.n_features_in_)]
        names = list(getattr(self, "feature_names_in_", default_names))
        return names + [f"{names[i]} × {names[j]}" for i, j in to_host(self.pairs_)]

    def _compute_float64_taps(self) -> np.ndarray:
        """`taps_` on the host, of shape `(n_targets, n_terms, n_taps)`."""
        return unstandardize_taps(self.standard_taps_, self.scale_, to_host(self.pairs_))

    def _validate_inputs(
        self, witnesses: Any, target: Any
    ) -> tuple[signals.Signals, time_series.AlignedInputs]:
        self._check_fitted()
        names = getattr(self, "feature_names_in_", None)
        inputs = time_series.align_inputs(witnesses, target, self.get_sampling_rate(), names)
        X = signals.as_signals(inputs.witnesses, "witnesses")
        if not (inputs.names and names is not None):  # otherwise they were selected by name
            self._validate_input(witnesses if hasattr(witnesses, "columns") else X.data)
        for name, units in inputs.units.items():
            if (expected := getattr(self, "units_", {}).get(name, units)) != units:
                raise ValueError(f"{name} has the units {units}, but the fit had {expected}.")
        return X, inputs

    def _get_filter(self) -> FittedFilter:
        mean, pairs, detrended = map(to_host, (self.mean_, self.pairs_, self.detrended_))
        return FittedFilter(
            self.standard_taps_,
            mean,
            self.scale_,
            pairs,
            self.extrapolation_,
            np.atleast_1d(detrended),
            self.allows_gaps_,
        )

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        n_witnesses, (*target_shape, _, n_taps) = self.n_features_in_, self.taps_.shape
        n_terms = n_witnesses + len(self.pairs_)
        return {
            "taps_": (*target_shape, n_terms, n_taps),
            "standard_taps_": (*(target_shape or [1]), n_terms, n_taps),
            "detrended_": tuple(target_shape),
            "mean_": (n_witnesses,),
            "scale_": (n_witnesses,),
            "extrapolation_": (2, *self.extrapolation_.shape[1:]),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.target_tags.multi_output = True
        return tags
