"""The FastICA estimator."""

import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal

import numpy as np

from ..backends.arrays import Array
from ..reductions.contrasts import Contrast, UserContrast, create_contrast
from ..solvers._interface import SolverOptions, SolverResult
from ..solvers._precision import COSINE_RESOLUTION
from ..solvers.fixed_point.solver import ALGORITHMS, Algorithm, FastICAOptions, solve
from ..solvers.whitening.whiten import Standardize
from ..validation.parameters import NComponents, check_choice, check_parameter, is_real
from ..validation.warnings import emit_warning
from .base.component_order import Sign
from .base.ica import SolverTraits
from .base.preprocessing import (
    PreprocessedData,
    WhiteningTransform,
    fit_whitening,
    measure_valid_channels,
    preprocess_samples,
)
from .base.random_init import BaseRandomInitICA
from .base.sample_selection import Reject
from .diagnostics.nongaussianity import find_nongaussian


class FastICA(BaseRandomInitICA):
    """Independent component analysis by the fixed-point algorithm of Hyvärinen (1999).

    It takes every parameter of `sklearn.decomposition.FastICA`, and has its attributes.

    Parameters
    ----------
    n_components : int, float or "auto", optional
        How many principal components to keep and separate: a number, or a fraction of the
        variance. By default, the numerical rank. More than the rank is reduced, with a warning.
        "auto" estimates the number of sources above the noise floor.
    algorithm : {"parallel", "deflation"}
        Whether the components are found together or one by one.
    whiten : {"unit-variance", "arbitrary-variance", False}
        The sources get unit variance, or unit norm. With False, `X` must be white already.
    fun : {"logcosh", "exp", "cube"} or callable
        The contrast. A callable takes an array `y` of the backend in use, and returns g(y)
        and the mean of g'(y) over the last axis. Threads may call it at the same time.
    fun_args : dict, optional
        Keyword arguments for a callable, or `{"alpha": a}` with 1 <= a <= 2 for "logcosh".
    max_iter : int
        The maximum number of iterations for each restart; with deflation, for each component.
    tol : float
        A restart has converged when an update changes every component by `1 - |cos| < tol`.
    w_init : array of shape ([n_restarts,] n_components, n_components), optional
        Initial matrices, in the whitened space. A single one is for the first restart.
    whiten_solver : {"svd", "eigh"}
        Has no effect: one method is as accurate as the first and faster than the second.
    random_state : int, RandomState, Generator or None
        Draws the initial matrices on the host, so that a seed means the same on every backend.
    backend : {"auto", "numpy", "cupy", "jax"}
        Where to fit; "auto" follows `X`. Results have the array type and float dtype of `X`.
    standardize : bool or "auto"
        Whether the reduction works on standardized channels. "auto" does so only if the
        channels' scales show that their units differ.
    reject : "auto" or None
        Whether to leave artifacts out of the fit: glitches, high-amplitude segments, padding and
        dropouts. Events that recur along one direction, such as blinks, are sources and are kept.
        With `whiten=False`, the remaining rows are whitened again if any are rejected.
    sign : {"loading", "skew"}
        What is positive for each component: its largest standardized loading, or its skewness,
        so that its heavy tail points up.
    n_restarts : int
        The number of random initializations, which are solved as one batch.
    select : callable, optional
        Scores a restart's sources, of shape `(n_samples, n_components)`. The highest score
        wins; by default, the highest objective.
    bootstrap : bool
        Whether `stability_` comes from `n_restarts` further runs, each on a resample of `X`.
    progress : bool
        Whether to show a progress bar.

    Attributes
    ----------
    components_ : array of shape (n_components, n_channels)
        `sources = (X - mean_) @ components_.T`, in order of explained variance.
    mixing_ : array of shape (n_channels, n_components)
        Each source's pattern over the channels. Its largest standardized entry is positive.
    mean_ : array of shape (n_channels,)
    whitening_ : array of shape (n_components, n_channels)
        The projection on the principal components, scaled to unit norm as in scikit-learn.
    n_components_ : int
    n_iter_ : int
    converged_ : bool
    explained_variance_ratio_ : array of shape (n_components,)
        Each component's fraction of the variance of the standardized channels.
    identifiable_ : boolean array of shape (n_components,)
        False for a component that is an arbitrary mixture of Gaussian ones, or quantization noise.
    stability_ : array of shape (n_components,)
        How well the restarts agree on each component, from 0 to 1. Only with `n_restarts > 1`.
    rejected_spans_ : integer array of shape (n_spans, 2)
        The rows `[start, stop)` of `X` that `reject` left out. Those of `mask` are not listed.
    restarts_ : named tuple
        `components`, `score`, `n_iter` and `converged`, with one entry for each restart.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only if `X` had column names.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import FastICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> mixing = rng.normal(size=(5, 3))
    >>> X = rng.laplace(size=(10_000, 3)) @ mixing.T
    >>> ica = FastICA().fit(X)
    >>> ica.n_components_
    3
    >>> bool(metrics.amari_index(ica.components_, mixing) < 0.02)
    True
    """

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        algorithm: Algorithm = "parallel",
        whiten: Literal["unit-variance", "arbitrary-variance", False] = "unit-variance",
        fun: str | UserContrast = "logcosh",
        fun_args: Mapping[str, Any] | None = None,
        max_iter: int = 200,
        tol: float = 1e-4,
        w_init: Array | None = None,
        whiten_solver: Literal["svd", "eigh"] = "svd",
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
        self.algorithm = algorithm
        self.whiten = whiten
        self.fun = fun
        self.fun_args = fun_args
        self.max_iter = max_iter
        self.tol = tol
        self.w_init = w_init
        self.whiten_solver = whiten_solver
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
        check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_choice("whiten", self.whiten, ("unit-variance", "arbitrary-variance", False))
        check_choice("whiten_solver", self.whiten_solver, ("svd", "eigh"))
        arguments = {} if self.fun_args is None else self.fun_args
        check_parameter("fun_args", arguments, isinstance(arguments, Mapping), "a dict")
        if not callable(self.fun):
            alpha = arguments.get("alpha", 1)
            check_parameter("alpha", alpha, is_real(alpha) and 1 <= alpha <= 2, "in [1,2]")
            create_contrast(self.fun, arguments)

    @property
    def _contrast(self) -> Contrast:
        return create_contrast(self.fun, self.fun_args)

    @property
    def _traits(self) -> SolverTraits:
        return _get_traits(callable(self.fun), self.algorithm, self.whiten)

    def _preprocess(self, X: Array) -> PreprocessedData:
        if self.whiten == "arbitrary-variance":
            return super()._preprocess(X)._replace(source_scale=1 / math.sqrt(X.shape[0]))
        if self.whiten:
            return super()._preprocess(X)
        return self._preprocess_white(X, _create_identity_transform(X))

    def _preprocess_remaining(self, X: Array) -> PreprocessedData:
        if self.whiten:
            return self._preprocess(X)
        # Without some of its rows, a white X is no longer white.
        return self._preprocess_white(X, _fit_symmetric_whitening(X))

    def _preprocess_white(self, X: Array, transform: WhiteningTransform) -> PreprocessedData:
        if self.n_components is not None:
            emit_warning("Ignoring n_components with whiten=False.", UserWarning)
        return preprocess_samples(X, transform, self.tol, COSINE_RESOLUTION)

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        fastica_options = FastICAOptions(
            options.criteria,
            options.on_step,
            algorithm=self.algorithm,
            contrast=self._contrast,
            subsample=self.w_init is None,  # a subsample would lead away from the user's w_init
        )
        return solve(whitened, self._draw_initial_unmixing(whitened), fastica_options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        return find_nongaussian(statistic, unmixing, whitened, self._contrast)

    def _postprocess(
        self, data: PreprocessedData, result: SolverResult, best: int, unmixing: np.ndarray
    ) -> dict[str, np.ndarray]:
        whitening = data.transform.whitening / (math.sqrt(data.n_samples) if self.whiten else 1)
        return {"whitening_": whitening} | super()._postprocess(data, result, best, unmixing)


@cache  # a fit reads them six times
def _get_traits(has_callable_fun: bool, algorithm: Algorithm, whiten: str | bool) -> SolverTraits:
    return SolverTraits(
        "nongaussianity",
        resolution=COSINE_RESOLUTION,
        supports_streams=True,
        supports_batches=not has_callable_fun,  # which may be undefined on zero padding
        supports_stacks=not has_callable_fun and whiten == "unit-variance",
        max_iter_bounds_steps=algorithm == "parallel",
        passes_per_restart=1,
    )


def _fit_symmetric_whitening(X: Array) -> WhiteningTransform:
    """The whitening that is nearest to the identity, so that `w_init` keeps its meaning."""
    channels, whitening, dewhitening = fit_whitening(X, None, False)
    left, _, right = np.linalg.svd(whitening)
    rotation = (left @ right).T if len(left) == len(right) else np.eye(len(left))
    return WhiteningTransform(channels, rotation @ whitening, dewhitening @ rotation.T)


def _create_identity_transform(X: Array) -> WhiteningTransform:
    """The transform for `whiten=False`, with a warning unless `X` is approximately white."""
    channels, identity = measure_valid_channels(X), np.eye(X.shape[1])
    mean, scale, _, correlation = channels
    if correlation is None or not (
        abs(correlation * np.outer(scale, scale) + np.outer(mean, mean) - identity).max() < 0.25
    ):
        emit_warning(
            "With whiten=False, X must be centered and white, and it is not: the components "
            "will not be independent. Leave whiten at its default.",
            UserWarning,
        )
    ones = np.ones_like(mean)
    channels = channels._replace(mean=0 * ones, scale=ones, weights=ones)
    return WhiteningTransform(channels, identity, identity)
