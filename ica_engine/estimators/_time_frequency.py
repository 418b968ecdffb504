"""The TimeFrequencyICA estimator."""

import math

import numpy as np

from ..backends.arrays import Array
from ..backends.memory import check_available_memory
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._time_frequency import get_cell_size, solve
from .base.ica import BaseICA, SolverTraits


class TimeFrequencyICA(BaseICA):
    """Separation by the sources' different distributions of power over time and frequency.

    It maximizes the Gaussian likelihood of the covariances of time-frequency cells (Pham and
    Cardoso, 2001). On speech, music and vibration it is far more accurate than methods that
    ignore the order of the samples. The mixture must be instantaneous: no delays or echoes.

    Parameters
    ----------
    n_components, backend, standardize, reject, sign, progress
        As for `FastICA`.
    max_iter, tol
        As for `JADE`.

    Attributes
    ----------
    components_, mixing_, mean_, n_components_, n_iter_, converged_, explained_variance_ratio_
        As for `FastICA`. The sources are not forced to be uncorrelated.
    rejected_spans_ : integer array of shape (n_spans, 2)
        As for `FastICA`.
    identifiable_ : boolean array of shape (n_components,)
        False for a component whose power is spread over the cells as another's is, and for
        quantization noise.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import TimeFrequencyICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> chirps = np.sin(np.arange(8000)[:, None] ** 2 * [2e-5, 7e-5, 15e-5])
    >>> mixing = rng.normal(size=(3, 3))
    >>> ica = TimeFrequencyICA().fit(chirps @ mixing.T)
    >>> bool(metrics.amari_index(ica.components_, mixing) < 0.005)
    True
    """

    _traits = SolverTraits(
        "power_z_score",
        "finds the same time-frequency distribution of power in all, or has too few samples",
        orthogonal=False,
    )

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        n_components, n_samples = whitened.shape
        n_cells = n_samples // get_cell_size(n_components, n_samples)
        operation = f"TimeFrequencyICA with {n_components} components"
        if n_cells >= 4:  # with fewer, no covariance is computed
            check_available_memory(
                160 * n_cells * n_components**2, operation, "Lower n_components."
            )
        return solve(whitened, options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        n_components, n_samples = whitened.shape
        # The maximum under the null hypothesis grows with the dimension, and with fewer cells.
        return np.asarray(statistic > 4 + math.sqrt(n_components) + 2000 / n_samples)
