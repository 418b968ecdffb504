"""The estimator for complex signals."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from ...backends.arrays import Array, get_namespace, get_widest_float, to_backend, to_jit_operand
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend, enable_float64
from ...backends.utils import select_fit_backend
from ...solvers._interface import SolverOptions, SolverResult
from ...solvers._precision import select_storage_dtype
from ...solvers.complex.solver import solve
from ...solvers.whitening.whiten import Standardize
from ...validation.arrays import (
    all_finite,
    check_finite_result,
    get_complex_dtype,
    raise_not_finite,
)
from ...validation.complex import as_complex_matrix, split_parts, write_complex
from ...validation.parameters import NComponents, draw_normal, get_requested_count
from ...validation.warnings import IdentifiabilityWarning, capture_warnings, emit_warning
from ..base.component_order import canonicalize_components
from ..base.finalization import store_fitted_attributes, warn_about_fit
from ..base.fitting import select_fit_rows, solve_restarts
from ..base.ica import BaseICA, SolverTraits
from ..base.preprocessing import WhiteningTransform
from ..base.sample_selection import Reject, reject_artifacts
from .identifiability import assess_outputs
from .whitening import fit_complex_whitening, whiten_parts


class ComplexICA(BaseICA):
    """Independent component analysis of complex signals: radio, radar, and frequency-domain data.

    It learns each source's density in the complex plane, so circular and noncircular, sub- and
    super-Gaussian sources may be mixed together, and there is no contrast to choose. A source is
    found up to its phase, which is set to make its largest loading real and positive.

    Parameters
    ----------
    n_components, max_iter, tol
        As for `ICA`.
    random_state, backend, standardize, reject, progress
        As for `FastICA`.

    Attributes
    ----------
    components_ : complex array of shape (n_components, n_channels)
        `sources = (X - mean_) @ components_.T`, with no conjugate. Sources have unit variance.
    mixing_ : complex array of shape (n_channels, n_components)
    mean_ : complex array of shape (n_channels,)
    circularity_ : array of shape (n_components,)
        The magnitude of the mean square of each source: 0 if circular, and 1 if on a line.
    identifiable_ : boolean array of shape (n_components,)
        Whether the source is significantly non-Gaussian, or differs in circularity from all the
        other Gaussian ones.
    n_components_, n_iter_, converged_, explained_variance_ratio_, rejected_spans_
        As for `FastICA`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import ComplexICA, metrics
    >>> rng = np.random.default_rng(0)
    >>> bpsk, qpsk = rng.choice([1, -1], 5000), rng.choice([1, 1j, -1, -1j], 5000)
    >>> mixing = rng.normal(size=(3, 2)) + 1j * rng.normal(size=(3, 2))
    >>> model = ComplexICA().fit(np.c_[bpsk, qpsk] @ mixing.T)
    >>> bool(metrics.amari_index(model.components_, mixing) < 0.001)
    True
    """

    _traits = SolverTraits("nongaussianity", orthogonal=False)

    sign = "loading"  # not a parameter
    circularity_: Array

    def __init__(
        self,
        n_components: NComponents = None,
        *,
        max_iter: int = 1000,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        backend: str = "auto",
        standardize: Standardize = "auto",
        reject: Reject = "auto",
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.backend = backend
        self.standardize = standardize
        self.reject = reject
        self.progress = progress

    def fit(self, X: Any, y: object = None, *, mask: Any = None) -> Self:
        """Fit the model to `X`, of shape `(n_samples, n_channels)`. `y` is ignored.

        Only the rows where the boolean `mask` is True are used. The others may be NaN.
        """
        self._check_parameters()
        fit_input = select_fit_rows(X, as_complex_matrix(X, min_samples=2), mask)
        matrix = fit_input.X
        fit_input = fit_input._replace(dtype=get_namespace(matrix).real(matrix[:1, :1]).dtype)
        _check_memory(matrix.shape[0], matrix.shape[1], self.n_components)
        with enable_float64(matrix, self.backend):
            eager, compiled = select_fit_backend(matrix, self.backend)
            if not all_finite(data := to_backend(matrix, eager)):
                raise_not_finite(data)
            parts, rejected_spans = reject_artifacts(split_parts(data), self.reject)
            with configure_backend(parts, min(parts.shape)):
                transform = fit_complex_whitening(parts, self.n_components, self.standardize)
                storage_dtype = select_storage_dtype(parts, self.tol, self._traits.resolution)
                samples = to_backend(whiten_parts(parts, transform, storage_dtype), compiled)
            with configure_backend(samples, samples.shape[0], self._traits.passes_per_restart):
                result = solve_restarts(self, samples, {})
                with capture_warnings() as warnings:
                    arrays = self._compute_fitted_arrays(samples, transform, result)
                store_fitted_attributes(self, fit_input, rejected_spans, arrays)
        self.n_components_, error = len(transform.whitening), float(result.convergence_error[0])
        self.n_iter_, self.converged_ = int(result.n_iter[0]), error < self.tol
        for warning in warnings:
            emit_warning(str(warning), type(warning))
        warn_about_fit(self, error, bool(warnings or arrays["identifiable_"].any()))
        return self

    def _convert_input(self, X: Any, may_stream: bool) -> Array:
        return as_complex_matrix(X, min_samples=1)

    def _solve(self, whitened: Array, options: SolverOptions) -> SolverResult:
        size = whitened.shape[0] - 1
        return solve(whitened, draw_normal(self.random_state, (1, size, size)), options)

    def _test_identifiability(
        self, whitened: Array, unmixing: np.ndarray, statistic: np.ndarray
    ) -> np.ndarray:
        """`statistic` has two rows: the non-Gaussianity and the circularity."""
        is_distinct, is_mixed = assess_outputs(whitened, unmixing, *statistic)
        if is_mixed.any():
            emit_warning(
                f"Components {np.flatnonzero(is_mixed).tolist()} are not identifiable: they share "
                "a source, so X holds more sources than components, or too much noise.",
                IdentifiabilityWarning,
            )
        return np.asarray(is_distinct & ~is_mixed)

    def _compute_fitted_arrays(
        self, samples: Array, transform: WhiteningTransform, result: SolverResult
    ) -> dict[str, np.ndarray]:
        (channels, whitening, dewhitening), n = transform, len(transform.whitening)
        unmixing = result.unmixing[0, :n, :n] + 1j * result.unmixing[0, n:, :n]
        statistics = np.concatenate(
            [result.statistics[k] for k in ("nongaussianity", "circularity")]
        )
        mixing = dewhitening @ np.linalg.inv(unmixing)
        canonical = canonicalize_components(
            unmixing[None], abs(mixing.T)[None], channels.weights, statistics[:1]
        )
        order = canonical.order[0]
        loadings = mixing[abs(mixing * channels.weights[:, None]).argmax(axis=0)[order], order]
        phases = np.exp(1j * np.angle(loadings))
        unmixing = unmixing[order] * phases[:, None]
        return {
            "components_": unmixing @ whitening,
            "mixing_": mixing[:, order] / phases,
            "mean_": channels.mean,
            "explained_variance_ratio_": canonical.explained_variance_ratio[0],
            "circularity_": statistics[1, order],
            "identifiable_": self._test_identifiability(samples, unmixing, statistics[:, order]),
        }

    def _apply_operation(
        self,
        operation: Callable[..., Array],
        X: Array,
        matrices: tuple[Array, ...],
        exact: bool = False,
        out: Any = None,
        allow_nan: bool = False,
    ) -> Array:
        """`operation(X, mean_, *matrices, X.dtype)`, in memory and in the widest precision."""
        with enable_float64(X), configure_backend(X, self._n_features_out):
            dtype = get_complex_dtype(X, get_widest_float(X))
            operands = [to_jit_operand(x, X, dtype) for x in (self.mean_, *matrices)]
            result = operation(X, *operands, X.dtype)
            if not allow_nan:
                check_finite_result(result, X)
        return result if out is None else write_complex(result, out)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["complex128", "complex64"]
        return tags


def _check_memory(n_samples: int, n_channels: int, n_components: NComponents) -> None:
    max_rank = min(n_samples, n_channels)
    rank = min(get_requested_count(n_components) or max_rank, max_rank)
    # The parts, their rotated copy and its temporaries; the ridges' sums and the Hessian's blocks.
    check_available_memory(
        96 * n_samples * n_channels + 256 * max_rank**2 + 4096 * rank**2,
        f"Fitting {rank} components to {n_samples} samples of {n_channels} channels",
        "Lower n_components, use fewer channels, or fit on X[::k].",
    )
