"""The Infomax estimator."""

from collections.abc import Callable

import numpy as np

from ..backends.arrays import Array
from ..reductions.contrasts import Contrast
from ..solvers._infomax import InfomaxOptions, resolve_tol, solve
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._likelihood import Tolerance
from ..solvers.whitening.whiten import Standardize
from ..validation.parameters import NComponents, check_choice
from .base.component_order import Sign
from .base.ica import SolverTraits
from .base.random_init import BaseRandomInitICA
from .base.sample_selection import Reject
from .diagnostics.nongaussianity import find_nongaussian

_TRAITS = SolverTraits(
    "nongaussianity",
    orthogonal=False,
    supports_streams=True,
    supports_batches=True,
    supports_stacks=True,
    matrices_per_restart=80,  # most are the L-BFGS history, in three copies
)


class Infomax(BaseRandomInitICA):
    """Maximum likelihood with the densities of Bell and Sejnowski (1995) or Lee et al. (1999).

    It is solved by preconditioned L-BFGS, as in Picard, initialized by FastICA. The
    fitted attributes are those of `ICA`.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        As for `FastICA`.
    extended : bool
        Whether each source takes a super-Gaussian or a sub-Gaussian density, as it needs. With
        False all take the density 1 / cosh y, which cannot separate sub-Gaussian sources.
    orthogonal : bool
        Whether the sources are constrained to be exactly uncorrelated.
    max_iter : int
        The maximum number of passes over the data for each restart, those of FastICA included.
    tol : float or "auto"
        A restart has converged when no entry of the relative gradient is this large.
        "auto" stops at a negligible fraction of the sampling error.
    random_state, backend, standardize, reject, sign, n_restarts, select, bootstrap, progress
        As for `FastICA`. By default, the restart with the highest likelihood wins.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import Infomax, metrics
    >>> rng = np.random.default_rng(0)
    >>> mixing = rng.normal(size=(3, 3))
    >>> X = np.c_[rng.laplace(size=(10_000, 2)), rng.uniform(size=10_000)] @ mixing.T
    >>> bool(metrics.amari_index(Infomax().fit(X).components_, mixing) < 0.03)
    True
    """

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        extended: bool = True,
        orthogonal: bool = False,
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
        self.extended = extended
        self.orthogonal = orthogonal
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

    def _check_parameters(self) -> None:
        super()._check_parameters()
        check_choice("extended", self.extended, (True, False))
        check_choice("orthogonal", self.orthogonal, (True, False))

    @property
    def _traits(self) -> SolverTraits:
        message = "with extended=False needs super-Gaussian sources and found none"
        return _TRAITS if self.extended else _TRAITS._replace(unidentifiable_message=message)

    def _get_tol(self) -> float:
        return resolve_tol(self.tol)

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        extended, orthogonal = bool(self.extended), bool(self.orthogonal)
        options = InfomaxOptions(
            options.criteria,
            options.on_step,
            extended=extended,
            orthogonal=orthogonal,
            is_auto_tol=isinstance(self.tol, str),
        )
        return solve(whitened, self._draw_initial_unmixing(whitened), options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        # To the logistic density, a sub-Gaussian output is as good as any mixture of them.
        statistic = statistic if self.extended else np.minimum(statistic, 0)
        return find_nongaussian(statistic, unmixing, whitened, Contrast())
