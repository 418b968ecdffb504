"""The recommended estimator."""

from collections.abc import Callable

import numpy as np

from ..backends.arrays import Array
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._likelihood import Tolerance
from ..solvers.adaptive.solver import AdaptiveOptions, solve
from ..solvers.adaptive.stopping import resolve_tol
from ..solvers.whitening.whiten import Standardize
from ..validation.parameters import NComponents
from .base.component_order import Sign
from .base.ica import SolverTraits
from .base.random_init import BaseRandomInitICA
from .base.sample_selection import Reject
from .diagnostics.nongaussianity import find_high_negentropy


class ICA(BaseRandomInitICA):
    """Independent component analysis that learns each source's density. Use this one first.

    It is initialized by FastICA, and maximizes the likelihood over the unmixing matrix and the
    densities together. The sources are not forced to be uncorrelated, since real ones are not.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        How many principal components to keep and separate: a number, or a fraction of the
        variance. By default, the numerical rank. More than the rank is reduced, with a warning.
        "auto" estimates the number of sources above the noise floor.
    max_iter : int
        The maximum number of iterations for each restart, those of FastICA included.
    tol : float or "auto"
        A restart has converged when no entry of the relative gradient, divided by the root of
        its curvature, is this large. Sampling error alone is `1 / sqrt(n_samples)` on that scale.
        "auto" stops at a negligible fraction of the sampling error, and holds nearly discrete
        sources, whose error is far smaller, to 1e-4.
    random_state, backend, standardize, reject, sign, n_restarts, select, bootstrap, progress
        As for `FastICA`. By default, the restart with the highest likelihood wins.

    Attributes
    ----------
    components_, mixing_, mean_, n_components_, n_iter_, converged_, rejected_spans_
        As for `FastICA`.
    explained_variance_ratio_, identifiable_, stability_, restarts_
        As for `FastICA`. A restart's score is the mean log likelihood of the whitened samples.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import ICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> mixing = rng.normal(size=(5, 3))
    >>> X = rng.exponential(size=(10_000, 3)) @ mixing.T
    >>> bool(metrics.amari_index(ICA().fit(X).components_, mixing) < 0.002)
    True
    """

    # Most of the matrices are the L-BFGS history, in three copies.
    _traits = SolverTraits(
        "negentropy",
        orthogonal=False,
        supports_streams=True,
        supports_stacks=True,
        matrices_per_restart=80,
        state_length=2048,  # about eight float64 copies of each row's score table
    )

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        max_iter: int = 1000,
        tol: Tolerance = "auto",
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        backend: str = "auto",
        standardize: Standardize = "auto",
        reject: Reject = "auto",
        sign: Sign = "loading",
        n_restarts: int = 1,
        select: Callable[[Array], float] | None = None,
        bootstrap: bool = False,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol  # type: ignore[assignment]  # the base class reads it by `_get_tol`
        self.random_state = random_state
        self.backend = backend
        self.standardize = standardize
        self.reject = reject
        self.sign = sign
        self.n_restarts = n_restarts
        self.select = select
        self.bootstrap = bootstrap
        self.progress = progress

    def _get_tol(self) -> float:
        return resolve_tol(self.tol)

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        initial_unmixing = self._draw_initial_unmixing(whitened)
        is_auto_tol = isinstance(self.tol, str)
        options = AdaptiveOptions(options.criteria, options.on_step, is_auto_tol=is_auto_tol)
        return solve(whitened, initial_unmixing, options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        return find_high_negentropy(statistic, unmixing, whitened)
