"""The genetic-algorithm estimator."""

from collections.abc import Callable

import numpy as np

from ...backends.arrays import Array, to_backend
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend
from ...backends.utils import select_compute_backend, uses_host_memory
from ...solvers._interface import SolverOptions, SolverResult
from ...solvers._precision import Resolution
from ...solvers.whitening.whiten import Standardize
from ...validation.parameters import (
    NComponents,
    check_choice,
    check_count,
    check_parameter,
    is_integer,
    is_real,
)
from ..base.component_order import Sign
from ..base.ica import SolverTraits
from ..base.preprocessing import PreprocessedData
from ..base.random_init import BaseRandomInitICA
from ..base.sample_selection import Reject
from ..diagnostics.identifiability import estimate_quantization_steps
from ..diagnostics.nongaussianity import find_high_negentropy
from .evolution import GeneticOptions
from .solver import solve


class GeneticICA(BaseRandomInitICA):
    """Independent component analysis by the genetic algorithm of Li et al. (2013).

    It minimizes the distance of the outputs' joint histogram from the product of its marginals,
    pair by pair. It assumes nothing of the sources' densities, and lets them correlate slightly.
    Its time grows with the square of the number of components.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        As for `FastICA`.
    population : int
        The number of chromosomes for each pair.
    crossover, mutation : float
        The probability that two parents cross, and that any one bit flips.
    chromosome_length : int
        The bits of all four entries of a 2 × 2 matrix. Weak sources need no more than others.
    bootstrap_length : int, optional
        Shorter signals are resampled to this length, with a little noise, for the histograms.
    assisted : bool
        Whether the first generation includes the solution of `ICA`, and the mutual information
        chooses the result from the last one. With False the histogram alone decides, as in the
        paper, which is less accurate, above all on short signals and those with outliers.
    max_iter : int
        The maximum number of generations for each pair.
    tol : float
        A search has converged when its last 20 generations gained less than this, beyond the
        `1 / sqrt(n_samples)` of sampling noise. With 0, all generations run.
    random_state, backend, standardize, reject, sign, n_restarts, select, progress
        As for `FastICA`. Without `select`, the least mutual information wins.

    Attributes
    ----------
    fitness_history_ : array of shape (n_generations,)
        The least `solvers.histogram_dependence` after each generation, averaged over the pairs.
    n_iter_ : int
        The generations of the longest search.
    components_, mixing_, mean_ : arrays
        These and the other attributes are as for `FastICA`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import GeneticICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> S = np.c_[rng.laplace(size=10_000), np.sin(np.arange(10_000))]
    >>> X = S @ [[5, 7], [0.001, 0.008]]
    >>> bool(metrics.r_sn(GeneticICA().fit_transform(X), S).min() > 35)
    True
    """

    fitness_history_: Array
    _traits = SolverTraits(
        "negentropy",
        resolution=Resolution(0, 0),  # whatever `tol` is, the histograms are counted in float32
        orthogonal=False,
        max_iter_bounds_steps=False,  # a pair may have to be searched again
    )

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        population: int = 60,
        crossover: float = 0.9,
        mutation: float = 0.01,
        chromosome_length: int = 40,
        bootstrap_length: int | None = None,
        assisted: bool = True,
        max_iter: int = 100,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        backend: str = "auto",
        standardize: Standardize = "auto",
        reject: Reject = "auto",
        sign: Sign = "loading",
        n_restarts: int = 1,
        select: Callable[[Array], float] | None = None,
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.population = population
        self.crossover = crossover
        self.mutation = mutation
        self.chromosome_length = chromosome_length
        self.bootstrap_length = bootstrap_length
        self.assisted = assisted
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.backend = backend
        self.standardize = standardize
        self.reject = reject
        self.sign = sign
        self.n_restarts = n_restarts
        self.select = select
        self.progress = progress

    def _check_parameters(self) -> None:
        super()._check_parameters()
        is_valid = is_integer(self.population) and self.population >= 4
        check_parameter("population", self.population, is_valid, "an integer of at least 4")
        is_valid = is_integer(length := self.chromosome_length) and length >= 8 and length % 4 == 0
        check_parameter("chromosome_length", length, is_valid, "a multiple of 4, and at least 8")
        for name, value in ("crossover", self.crossover), ("mutation", self.mutation):
            is_valid = is_real(value) and 0 <= value <= 1
            check_parameter(name, value, is_valid, "a probability, from 0 to 1")
        if self.bootstrap_length is not None:
            check_count("bootstrap_length", self.bootstrap_length)
        check_choice("assisted", self.assisted, (True, False))

    def _preprocess(self, X: Array) -> PreprocessedData:
        data = super()._preprocess(X)
        channels, whitening, _ = data.transform
        basis = whitening * estimate_quantization_steps(X, channels.scale)
        return data._replace(solver_arguments={"quantization_basis": basis})

    def _solve(self, whitened: Array, options: SolverOptions, **arguments: Array) -> SolverResult:
        options = GeneticOptions(
            options.criteria,
            options.on_step,
            population=int(self.population),
            chromosome_length=int(self.chromosome_length),
            crossover=float(self.crossover),
            mutation=float(self.mutation),
            assisted=bool(self.assisted),
            bootstrap_length=int(self.bootstrap_length or 0),
        )
        # The search cannot be traced, and on a CPU XLA sorts forty times slower than NumPy.
        backend = select_compute_backend(whitened, "auto", gather_shards=True)
        whitened = to_backend(whitened, backend.eager)
        self._check_search_memory(whitened, options)
        with configure_backend(whitened, whitened.shape[0], options.population):
            return solve(whitened, self._draw_initial_unmixing(whitened), options, **arguments)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        return find_high_negentropy(statistic, unmixing, whitened)

    def _postprocess(
        self, data: PreprocessedData, result: SolverResult, best: int, unmixing: np.ndarray
    ) -> dict[str, np.ndarray]:
        history = result.statistics["fitness_history"][best]
        return {"fitness_history_": history} | super()._postprocess(data, result, best, unmixing)

    def _check_search_memory(self, whitened: Array, options: GeneticOptions) -> None:
        n_pairs, n_members = int(self.n_restarts) * (whitened.shape[0] // 2), options.population
        n_samples = max(whitened.shape[1] * uses_host_memory(whitened), options.bootstrap_length)
        population_bytes = n_members * (12 * n_members + 160 * options.chromosome_length)
        check_available_memory(
            n_pairs * (population_bytes + 40 * n_samples),
            f"Evolving {n_pairs} populations of {n_members}",
            "Lower n_components, n_restarts, population, chromosome_length or bootstrap_length.",
        )
