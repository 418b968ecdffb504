"""The JADE estimator."""

import numpy as np

from ..backends.arrays import Array
from ..backends.memory import check_available_memory
from ..reductions.contrasts import Contrast
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._jade import solve
from .base.ica import BaseICA, SolverTraits
from .base.preprocessing import PreprocessedData
from .diagnostics.nongaussianity import find_nongaussian

_MAX_CHEAP_WHITENING_RANK = 512
_BYTES_PER_CUMULANT = 56  # the matrix, its indices, and the threads' partial sums


class JADE(BaseICA):
    """Joint diagonalization of the fourth-order cumulants (Cardoso and Souloumiac, 1993).

    It is deterministic, and reads the whitened samples once. Its time and memory grow as the fourth
    power of `n_components`, so it suits up to about 64.

    Parameters
    ----------
    n_components, backend, standardize, reject, sign, progress
        As for `FastICA`.
    max_iter : int
        The maximum number of iterations: Jacobi sweeps, then L-BFGS steps.
    tol : float
        The fit has converged when no pair of components would rotate by this many radians.

    Attributes
    ----------
    components_, mixing_, mean_, n_components_, n_iter_, converged_, explained_variance_ratio_
        As for `FastICA`.
    rejected_spans_ : integer array of shape (n_spans, 2)
        As for `FastICA`.
    identifiable_ : boolean array of shape (n_components,)
        False for an arbitrary mixture of sources without kurtosis, and for quantization noise.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import JADE, metrics
    >>> rng = np.random.default_rng(0)
    >>> mixing = rng.normal(size=(3, 3))
    >>> jade = JADE().fit(rng.uniform(size=(10_000, 3)) @ mixing.T)
    >>> bool(metrics.amari_index(jade.components_, mixing) < 0.02)
    True
    """

    _traits = SolverTraits(
        "kurtosis", "finds no more kurtosis than in Gaussian noise", supports_streams=True
    )

    def _preprocess(self, X: Array) -> PreprocessedData:
        # A narrower input may prove to be of low rank, and is soon refused if it is not.
        if min(X.shape) > _MAX_CHEAP_WHITENING_RANK and self.n_components != "auto":
            _check_cumulant_memory(min(int(self.n_components or X.shape[1]), *X.shape))
        return super()._preprocess(X)

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        _check_cumulant_memory(whitened.shape[0])
        return solve(whitened, options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        return find_nongaussian(statistic, unmixing, whitened, Contrast("cube"))


def _check_cumulant_memory(n_components: int) -> None:
    check_available_memory(
        _BYTES_PER_CUMULANT * (n_components * (n_components + 1) // 2) ** 2,
        f"JADE's matrix of cumulants for {n_components} components",
        "Lower n_components, to 64 for example, or use ICA or FastICA.",
    )
