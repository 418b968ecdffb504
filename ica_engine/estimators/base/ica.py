"""The base class of the estimators that whiten the data and then solve for a square matrix."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from ...backends.arrays import Array
from ...backends.settings import configure_backend
from ...solvers._interface import SolverOptions, SolverResult
from ...solvers._precision import GRADIENT_RESOLUTION, Resolution
from ...solvers.whitening.whiten import Standardize
from ...validation.parameters import NComponents
from .component_order import Sign
from .finalization import finalize_fit
from .fitting import prepare_fit, solve_restarts, validate_fit_input
from .parameter_checks import check_component_parameters, check_solver_parameters
from .preprocessing import PreprocessedData, fit_whitening, preprocess_samples
from .sample_selection import Reject, check_selected_rows
from .serialization import Restarts
from .transformer import BaseLinearModel


class SolverTraits(NamedTuple):
    """What the shared fit needs to know about an estimator's solver."""

    statistic: str  # the key of `SolverResult.statistics` that measures each component
    unidentifiable_message: str = "cannot distinguish any component from Gaussian noise"
    resolution: Resolution = GRADIENT_RESOLUTION  # selects the dtype of the whitened samples
    orthogonal: bool = True  # whether the inverse of the result is its transpose
    supports_streams: bool = False  # whether the samples are only reduced, and may be a `Stream`
    supports_batches: bool = False  # whether they may be a `PaddedBatch` of recordings
    # Whether `_preprocess` is the default, `_test_identifiability` takes a stack, and the solver
    # takes at least a `PaddedBatch` on NumPy without padding.
    supports_stacks: bool = False
    max_iter_bounds_steps: bool = True  # whether `max_iter` is the total of the progress bar
    matrices_per_restart: int = 16  # square matrices held at once, for the memory check
    state_length: int = 0  # the samples that take as much memory as a restart's other state
    passes_per_restart: int = 100  # the cost that selects threads; high to keep BLAS serial


class BaseICA(BaseLinearModel, ABC):
    """A subclass gives `_traits`, `_solve` and `_test_identifiability`.

    It may extend `_check_parameters`, `_preprocess` and `_postprocess`.
    """

    # Parameters of `BaseRandomInitICA` only.
    n_restarts: int = 1
    select: Callable[[Array], float] | None = None
    bootstrap: bool = False

    n_iter_: int
    converged_: bool
    explained_variance_ratio_: Array
    identifiable_: Array
    stability_: Array
    rejected_spans_: Array
    restarts_: Restarts

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        max_iter: int = 1000,
        tol: float = 1e-4,
        backend: str = "auto",
        standardize: Standardize = "auto",
        reject: Reject = "auto",
        sign: Sign = "loading",
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.backend = backend
        self.standardize = standardize
        self.reject = reject
        self.sign = sign
        self.progress = progress

    def fit(self, X: Any, y: object = None, *, mask: Any = None) -> Self:
        """Fit the model to `X`, of shape `(n_samples, n_channels)`. `y` is ignored.

        Only the rows where the boolean `mask` is True are used. The others may be NaN.
        """
        self._check_parameters()
        fit_input = validate_fit_input(self, X, mask)
        n_passes = int(self.n_restarts) * self._traits.passes_per_restart
        try:
            with (
                prepare_fit(self, fit_input.X, self.backend) as data,
                configure_backend(data.whitened, data.whitened.shape[0], n_passes),
            ):
                result = solve_restarts(self, data.whitened, data.solver_arguments)
                finalize_fit(self, fit_input, data, result)
        except ValueError:
            check_selected_rows(fit_input.X, fit_input.masked_spans)
            raise
        return self

    @property
    @abstractmethod
    def _traits(self) -> SolverTraits:
        """A class attribute, or a property if it depends on the parameters."""

    @abstractmethod
    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        """Call the solver on samples of shape (n_components, n_samples)."""

    @abstractmethod
    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        """A mask of shape (n_components,) for the selected restart, given the traits' statistic."""

    def _check_parameters(self) -> None:
        check_component_parameters(self)
        check_solver_parameters(self, self._get_tol())

    def _get_tol(self) -> float:
        """The bound on the solver's convergence error."""
        return self.tol

    def _preprocess(self, X: Array) -> PreprocessedData:
        """Whiten `X`, of shape (n_samples, n_channels)."""
        transform = fit_whitening(X, self.n_components, self.standardize)
        return preprocess_samples(X, transform, self._get_tol(), self._traits.resolution)

    def _preprocess_remaining(self, X: Array) -> PreprocessedData:
        """`_preprocess`, for the rows that remain after some have been rejected."""
        return self._preprocess(X)

    def _postprocess(
        self, data: PreprocessedData, result: SolverResult, best: int, unmixing: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Further fitted arrays by name. `unmixing` is restart `best` of `result`, sorted."""
        return {}
