"""The KurtosisICA estimator."""

import numpy as np

from ..backends.arrays import Array
from ..reductions.contrasts import Contrast
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._kurtosis import solve
from .base.ica import BaseICA, SolverTraits
from .diagnostics.nongaussianity import find_nongaussian


class KurtosisICA(BaseICA):
    """The rotation that the fourth moments of two whitened signals give in closed form.

    Two sources need no initialization or iteration, whatever the signs of their kurtoses. With
    more, Jacobi sweeps apply it to every pair, and L-BFGS then maximizes the absolute kurtoses.

    Parameters
    ----------
    n_components, backend, standardize, reject, sign, progress
        As for `FastICA`.
    max_iter, tol
        As for `JADE`. Two components need neither.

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
    >>> from ica_engine import KurtosisICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> S, mixing = np.c_[rng.uniform(size=50_000), rng.laplace(size=50_000)], [[4, 1], [2, 1]]
    >>> ica = KurtosisICA().fit(S @ np.transpose(mixing))
    >>> ica.n_iter_, bool(metrics.amari_index(ica.components_, mixing) < 0.05)
    (1, True)
    """

    _traits = SolverTraits(
        "kurtosis", "finds no more kurtosis than in Gaussian noise", supports_streams=True
    )

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        return solve(whitened, options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        return find_nongaussian(statistic, unmixing, whitened, Contrast("cube"))
