"""BSS Eval metrics against reference sources (Vincent, Gribonval and Févotte, 2006).

Each is a ratio between parts of an output's energy: its projection on the filtered paired
reference (target), its projection on all filtered references (explained), and the residual.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.linalg
from scipy.optimize import linear_sum_assignment

from ..backends.arrays import (
    Array,
    asarray_like,
    get_namespace,
    get_widest_float,
    is_floating,
    to_common_namespace,
    to_host,
)
from ..backends.elementwise import add_row
from ..backends.memory import check_available_memory
from ..backends.settings import configure_backend, enable_float64, jit_if_jax
from ..backends.tensors import accept_tensors
from ..dsp.correlation import correlate_columns
from ..reductions.masked import sum_column_squares

_EPS = float(np.finfo(float).eps)
_RATIO_TERMS: dict[str, Callable[["_EnergyFractions"], tuple[Any, np.ndarray]]] = {
    "sdr": lambda energy: (energy.target, 1 - energy.target),
    "sir": lambda energy: (energy.target, energy.explained - energy.target),
    "sar": lambda energy: (energy.explained, 1 - energy.explained),
    "snr": lambda energy: (0.5, 1 - np.sqrt(energy.target)),
}


@accept_tensors
def sdr(sources: Any, references: Any, filter_length: int = 1, *, zero_mean: bool = False) -> Array:
    """The signal-to-distortion ratio in dB: the target's energy over the rest of an output.

    Outputs are first paired with references, to maximize the mean `sir`.

    Parameters
    ----------
    sources : array of shape (n_samples, n_outputs)
        The outputs of a separation, in any order and at any scale.
    references : array of shape (n_samples, n_references)
    filter_length : int
        The length of a causal filter on a reference that does not count as distortion. 1 allows
        a gain, which gives the scale-invariant SDR. mir_eval uses 512.
    zero_mean : bool
        Whether to center every signal first. ICA's outputs are centered, so a reference's mean
        otherwise counts as distortion.

    Returns
    -------
    array of shape (min(n_outputs, n_references),)
        One value per paired reference, in their order. Rounding caps it near 150.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import sdr
    >>> S = np.random.default_rng(0).laplace(size=(100_000, 2))
    >>> sdr(S @ [[0.1, -5], [1, 0.05]], S).round()
    array([40., 20.])
    """
    return _compute_ratio("sdr", sources, references, filter_length, zero_mean)


@accept_tensors
def sir(sources: Any, references: Any, filter_length: int = 1, *, zero_mean: bool = False) -> Array:
    """The signal-to-interference ratio in dB: the target's energy over the other references'.

    The arguments and the result are as for `sdr`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import sir
    >>> S, noise = np.random.default_rng(0).laplace(size=(2, 100_000, 2))
    >>> sir(S + 0.1 * S[:, ::-1] + 0.3 * noise, S).round()
    array([20., 20.])
    """
    return _compute_ratio("sir", sources, references, filter_length, zero_mean)


@accept_tensors
def sar(sources: Any, references: Any, filter_length: int = 1, *, zero_mean: bool = False) -> Array:
    """The signal-to-artifacts ratio in dB: the energy of all references over the residual.

    The arguments and the result are as for `sdr`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import sar
    >>> S, noise = np.random.default_rng(0).laplace(size=(2, 100_000, 2))
    >>> sar(S + 0.1 * S[:, ::-1] + 0.01 * noise, S).round()
    array([40., 40.])
    """
    return _compute_ratio("sar", sources, references, filter_length, zero_mean)


@accept_tensors
def snr(sources: Any, references: Any, *, zero_mean: bool = False) -> Array:
    """The signal-to-noise ratio in dB: a reference's energy over that of its estimation error.

    The output is first matched to the reference's power and sign, which are not identifiable.
    The arguments and the result are as for `sdr`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import snr
    >>> S, noise = np.random.default_rng(0).laplace(size=(2, 100_000, 2))
    >>> snr(-3 * (S + 0.1 * noise), S).round()
    array([20., 20.])
    """
    return _compute_ratio("snr", sources, references, 1, zero_mean)


@accept_tensors
def r_sn(sources: Any, references: Any) -> Array:
    """Each reference's power over that of its estimation error in dB (Li et al., 2013).

    Outputs are first matched to the references in order, sign and scale, by least squares.
    Means are removed, since separation does not recover them. Multiply by `log(10)` for the
    natural-logarithm variant.

    Parameters
    ----------
    sources : array of shape (n_samples, n_outputs)
        The outputs of a separation.
    references : array of shape (n_samples, n_references)
        The true sources.

    Returns
    -------
    array of shape (min(n_outputs, n_references),)
        In the order of the references. Rounding caps it near 150.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine.metrics import r_sn
    >>> S = np.random.default_rng(0).laplace(size=(100_000, 2))
    >>> r_sn(S @ [[0.001, -5], [1, 0.05]], S).round()
    array([40., 60.])
    """
    # With r the correlation, this is 1 / (1 - r²), and the scale-invariant SDR is r² / (1 - r²).
    ratio = sdr(sources, references, zero_mean=True)
    return 10 * get_namespace(ratio).log10(1 + 10 ** (ratio / 10))


class _EnergyFractions:
    """The `target` and `explained` fractions of each paired output's energy, each `(n_pairs,)`."""

    def __init__(self, sources: Array, references: Array, max_lag: int, zero_mean: bool) -> None:
        self._references, self._norms = _prepare_signals(references, "references", zero_mean)
        sources, norms = _prepare_signals(sources, "sources", zero_mean)
        self._max_lag, n_references = max_lag, references.shape[1]
        products = correlate_columns(self._references, sources, max_lag)
        self._cross_correlation = products / self._norms[:, None] / norms
        if max_lag:
            pairwise = np.array([self._project_on(slice(i, i + 1)) for i in range(n_references)])
        else:
            pairwise = self._cross_correlation[0] ** 2
        outputs = pairwise.argmax(axis=0).argsort()
        references = pairwise.argmax(axis=0)[outputs]
        # If the outputs' best references are distinct, pairing needs no joint projection.
        if len(set(references)) < len(outputs):
            ratios = _to_db(pairwise, self._joint - pairwise) if n_references > 1 else pairwise
            references, outputs = linear_sum_assignment(ratios, maximize=True)
        self.target: np.ndarray = pairwise[references, outputs]
        self._outputs = outputs

    @property
    def explained(self) -> np.ndarray:
        return np.asarray(self._joint[self._outputs])

    @cached_property
    def _autocorrelation(self) -> np.ndarray:
        products = correlate_columns(self._references, self._references, self._max_lag)
        return np.asarray(products / self._norms[:, None] / self._norms)

    @cached_property
    def _joint(self) -> np.ndarray:
        return self._project_on(slice(None))

    def _project_on(self, subset: slice) -> np.ndarray:
        """Energy fractions `(n_outputs,)` in the span of the delayed references in `subset`."""
        auto, cross = self._autocorrelation[:, subset, subset], self._cross_correlation[:, subset]
        n_lags, n_taps = len(auto), len(auto) * auto.shape[1]
        two_sided = np.concatenate([auto[::-1], auto[1:].mT]).transpose(1, 2, 0).copy()
        toeplitz = np.lib.stride_tricks.sliding_window_view(two_sided, n_lags, axis=2)[:, :, ::-1]
        gram = toeplitz.transpose(0, 2, 1, 3).copy().reshape(n_taps, n_taps)
        # Diagonal loading: narrowband or duplicate references make `gram` nearly singular.
        gram.flat[:: n_taps + 1] += 8 * n_taps * np.finfo(gram.dtype).eps
        factor = scipy.linalg.cholesky(gram.T, lower=True, overwrite_a=True, check_finite=False)
        rhs = cross.transpose(1, 0, 2).reshape(n_taps, -1)
        whitened = scipy.linalg.solve_triangular(factor, rhs, lower=True, check_finite=False)
        return np.asarray(np.vecdot(whitened.T, whitened.T))


def _to_db(signal: Any, noise: np.ndarray) -> np.ndarray:
    return np.asarray(10 * np.log10(np.maximum(signal, _EPS) / np.maximum(noise, _EPS)))


def _compute_ratio(name: str, sources: Any, references: Any, n_lags: int, zero_mean: bool) -> Array:
    with enable_float64(sources), enable_float64(references):
        arrays = to_common_namespace(sources, references)
        sources, references = (x[:, None] if x.ndim == 1 else x for x in arrays)
        _check_shapes(sources.shape, references.shape, n_lags)
        with configure_backend(sources, 1):
            fractions = _EnergyFractions(sources, references, int(n_lags) - 1, zero_mean)
            decibels = _to_db(*_RATIO_TERMS[name](fractions))
    return asarray_like(decibels, sources)


def _check_shapes(shape: tuple[int, ...], ref_shape: tuple[int, ...], n_lags: int) -> None:
    aligned = len(shape) == len(ref_shape) == 2 and shape[0] == ref_shape[0]
    if not (aligned and min(shape[1], ref_shape[1]) > 0 and max(shape[1], ref_shape[1]) < shape[0]):
        raise ValueError(
            "sources and references must be (n_samples, n_signals), with the same samples and "
            f"more samples than signals, not {shape} and {ref_shape}."
        )
    if not (isinstance(n_lags, int | np.integer) and 1 <= n_lags <= shape[0]):
        raise ValueError(f"filter_length must be an integer from 1 to {shape[0]}, not {n_lags!r}.")
    check_available_memory(
        8 * (int(n_lags) * ref_shape[1]) ** 2,
        f"Filtering {ref_shape[1]} references with {n_lags} taps",
        "Lower filter_length.",
    )


def _prepare_signals(X: Array, name: str, zero_mean: bool) -> tuple[Array, np.ndarray]:
    """`X` in the widest float, rescaled if its energy nears the float range, and column norms."""
    xp = get_namespace(X)
    if not is_floating(X) and xp.isdtype(X.dtype, "complex floating"):
        raise ValueError(f"{name} must be real, not {X.dtype}.")
    X = xp.asarray(X, dtype=get_widest_float(X))
    X = _center_columns(X) if zero_mean else X
    energy = to_host(sum_column_squares(X))
    if not (energy.min() > 1e-100 and energy.max() < 1e100):
        peaks = xp.max(xp.abs(X), axis=0)
        for column, peak in enumerate(to_host(peaks)):
            if not 0 < peak < np.inf:
                reason = "is silent" if peak == 0 else "holds NaN or infinity"
                raise ValueError(f"Column {column} of {name} {reason}, so its ratio is undefined.")
        energy = to_host(sum_column_squares(X := X / peaks))
    return X, np.sqrt(energy)


@jit_if_jax()
def _center_columns(X: Array) -> Array:
    X = add_row(X, -X[0, :])  # so that a constant column becomes exactly zero
    weights = asarray_like(np.full(X.shape[0], -1 / X.shape[0]), X, X.dtype)
    return add_row(X, weights @ X, overwrite=True)
