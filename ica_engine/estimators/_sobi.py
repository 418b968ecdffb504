"""The SOBI estimator."""

import math
from collections.abc import Sequence

import numpy as np

from ..backends.arrays import Array, to_host
from ..backends.memory import check_available_memory
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._sobi import SOBIOptions, solve
from ..solvers.whitening.whiten import Standardize
from ..validation.parameters import NComponents, check_parameter
from .base.component_order import Sign
from .base.ica import BaseICA, SolverTraits
from .base.sample_selection import Reject

_DEFAULT_LAGS = 100
_MIN_FRAME_LENGTH = 1024


class SOBI(BaseICA):
    """Second-order blind identification (Belouchrani et al., 1997).

    It diagonalizes the covariances at several lags together, so it separates sources that have
    different spectra, Gaussian ones included. The rows of `X` must be in order of time.

    Parameters
    ----------
    n_components, backend, standardize, reject, sign, progress
        As for `FastICA`.
    lags : int or sequence of int, optional
        In samples. A number `k` means 1 to `k`, and `lags=1` is AMUSE. By default 100, or a
        tenth of `n_samples` if that is less.
    max_iter, tol
        As for `JADE`.

    Attributes
    ----------
    components_, mixing_, mean_, n_components_, n_iter_, converged_, explained_variance_ratio_
        As for `FastICA`.
    rejected_spans_ : integer array of shape (n_spans, 2)
        As for `FastICA`.
    identifiable_ : boolean array of shape (n_components,)
        False for a component whose autocorrelation at `lags` is within sampling error of another's,
        and for quantization noise.

    Examples
    --------
    >>> import numpy as np
    >>> from scipy.signal import lfilter
    >>> from ica_engine import SOBI, metrics
    >>> rng = np.random.default_rng(0)
    >>> S = [lfilter([1], [1, pole], rng.normal(size=10_000)) for pole in (-0.9, 0, 0.7)]
    >>> mixing = rng.normal(size=(3, 3))
    >>> sobi = SOBI().fit((mixing @ S).T)
    >>> bool(metrics.amari_index(sobi.components_, mixing) < 0.02)
    True
    """

    _traits = SolverTraits("autocorrelation_z_score", "finds the same autocorrelation in all")

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        lags: int | Sequence[int] | None = None,
        max_iter: int = 1000,
        tol: float = 1e-4,
        backend: str = "auto",
        standardize: Standardize = "auto",
        reject: Reject = "auto",
        sign: Sign = "loading",
        progress: bool = False,
    ) -> None:
        super().__init__(
            n_components,
            max_iter=max_iter,
            tol=tol,
            backend=backend,
            standardize=standardize,
            reject=reject,
            sign=sign,
            progress=progress,
        )
        self.lags = lags

    def _resolve_lags(self, n_samples: int) -> np.ndarray:
        default = min(_DEFAULT_LAGS, max(1, n_samples // 10))
        lags = to_host(default if self.lags is None else self.lags)
        is_valid = lags.dtype.kind in "iu" and lags.ndim < 2 and lags.size > 0
        is_valid = is_valid and 1 <= lags.min() <= lags.max() < n_samples
        check_parameter(
            "lags", self.lags, is_valid, f"an integer from 1 to {n_samples - 1}, or a list of them"
        )
        return np.unique(lags).astype(int) if lags.ndim else np.arange(1, int(lags) + 1)

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        n_components, n_samples = whitened.shape
        lags = self._resolve_lags(n_samples)
        length = max(_MIN_FRAME_LENGTH, 1 << (8 * int(lags[-1]) - 1).bit_length())
        check_available_memory(
            32 * length * n_components**2,
            f"SOBI with {n_components} components and lags up to {lags[-1]}",
            "Lower n_components or lags, or decimate X.",
        )
        criteria, on_step = options.criteria, options.on_step
        options = SOBIOptions(criteria, on_step, lags=tuple(lags.tolist()), frame_length=length)
        result = solve(whitened, options)
        power, products = (
            to_host(result.statistics[key])[0] for key in ("power_spectra", "power_products")
        )
        # Outputs whose powers are correlated are as uncertain as fewer samples would be.
        z_score = _compute_z_scores(power, lags, n_samples / np.maximum(products, 1))
        return result._replace(statistics={"autocorrelation_z_score": z_score[None]})

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        # The maximum under the null hypothesis grows with the dimension.
        return np.asarray(statistic > 3.5 + 0.35 * math.sqrt(whitened.shape[0]))


def _compute_z_scores(power: np.ndarray, lags: np.ndarray, n_samples: np.ndarray) -> np.ndarray:
    """The z-score of each output's autocorrelation against the most similar, of shape (n,).

    `power` is (n, n_bins), and `n_samples` the effective size for each pair. By Bartlett's formula,
    a sum of correlations whose weights have the transform h has a variance of the mean of h² times
    the product of the two spectra.
    """
    length = 2 * (power.shape[1] - 1)
    weights = np.r_[1, np.full(length // 2 - 1, 2), 1] / length
    lag_mask, doubled = np.bincount(lags, minlength=length), np.bincount(2 * lags, minlength=length)
    autocorrelation = np.fft.irfft(power) * lag_mask
    squares = np.vecdot(autocorrelation, autocorrelation)
    distance = np.abs(squares[:, None] + squares - 2 * autocorrelation @ autocorrelation.T)
    # Whitening fixes the lag of zero, which takes a constant off each transform.
    transform = np.fft.rfft(autocorrelation).real - squares[:, None] / 2

    def sum_bartlett(first: np.ndarray, second: np.ndarray | float = 1.0) -> np.ndarray:
        one_way = (power * weights * first) @ (power * second).T * (4 / n_samples)
        return np.asarray(one_way + one_way.T)

    squared_cosines = (len(lags) + np.fft.rfft(doubled).real) / 2
    null_distance = np.abs(sum_bartlett(squared_cosines / 2 - transform))
    variance = np.abs(sum_bartlett(transform**2) - sum_bartlett(transform, transform))
    score = (np.sqrt(distance) - np.sqrt(null_distance)) * np.sqrt(distance / (variance + 1e-30))
    np.fill_diagonal(score, np.inf)
    min_score: np.ndarray = score.min(axis=1)
    return min_score
