"""Quotient SVD: a supervised transform that contrasts the covariances of two classes."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dpotrf
from sklearn.utils import ClassifierTags

from ..backends.arrays import BACKENDS, Array, to_host
from ..backends.memory import check_available_memory
from ..backends.settings import configure_backend, enable_float64
from ..backends.utils import select_compute_backend
from ..reductions.masked import MAX_FETCHED_ROWS, compute_class_moments, fetch_rows
from ..solvers.whitening.decomposition import is_wide
from ..validation.arrays import convert_fitted_arrays, get_result_dtype
from ..validation.input_loading import as_array_or_stream, load_into_memory, move_to_backend
from ..validation.parameters import check_choice, check_count, check_parameter, is_real
from ..validation.warnings import IdentifiabilityWarning, emit_warning
from .base.preprocessing import WhiteningTransform, fit_whitening, warn_about_rank
from .base.transformer import BaseLinearModel

_MIN_EIGENVALUE = 0.01  # a whitened class covariance with a smaller one is recomputed directly


class QSVD(BaseLinearModel):
    """The axes along which the variances of a signal class and a background class differ most.

    They solve the generalized eigenproblem of the two classes' covariances, and are sorted by the
    distance of the ratio of standard deviations from 1, on a log scale.

    Parameters
    ----------
    n_components : int, optional
        The maximum number of axes. By default, the numerical rank of `X`.
    orthogonal : bool
        Whether to take instead the left singular vectors of `inv(C_background) @ C_signal`. They
        are a pure rotation, but depend on the channels' units and reach less extreme ratios.
    threshold : float
        Keep only the axes along which the standard deviations differ by at least this factor.
    backend : {"auto", "numpy", "cupy", "jax"}
        Where to fit; "auto" follows `X`. Results have the array type and float dtype of `X`.

    Attributes
    ----------
    components_ : array of shape (n_components, n_channels)
        The axes, scaled to give the background unit variance, or with `orthogonal` of unit length.
    mixing_ : array of shape (n_channels, n_components)
    mean_ : array of shape (n_channels,)
        The mean of all rows.
    std_ratios_ : array of shape (n_components,)
        The signal's standard deviation over the background's, along each axis.
    identifiable_ : boolean array of shape (n_components,)
        Whether the ratio is farther from 1 than expected by chance for identical classes.
    classes_ : NumPy array of shape (2,)
        The labels of the background and of the signal, which is the greater.
    n_components_ : int

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import QSVD
    >>> rng = np.random.default_rng(0)
    >>> y = np.arange(20_000) % 2
    >>> std = np.where(y[:, None], [1, 0.2, 3], 1)
    >>> X = (std * rng.normal(size=(20_000, 3))) @ rng.normal(size=(3, 3))
    >>> QSVD(threshold=1.2).fit(X, y).std_ratios_.round(1)
    array([0.2, 3. ])
    """

    def __init__(
        self,
        n_components: int | None = None,
        orthogonal: bool = False,
        *,
        threshold: float = 1.0,
        backend: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.orthogonal = orthogonal
        self.threshold = threshold
        self.backend = backend

    def fit(self, X: Any, y: Any) -> Self:
        """Fit to `X`, of shape `(n_samples, n_channels)`, and a label for each row in `y`."""
        if self.n_components is not None:
            check_count("n_components", self.n_components)
        check_choice("orthogonal", self.orthogonal, (True, False))
        valid = is_real(self.threshold) and self.threshold >= 1
        check_parameter("threshold", self.threshold, valid, ">= 1")
        check_choice("backend", self.backend, ("auto", *BACKENDS))
        matrix = as_array_or_stream(X, min_samples=2)
        if self.backend == "jax" or is_wide(matrix):
            reason = 'backend="jax"' if self.backend == "jax" else "Wide input"
            matrix = load_into_memory(matrix, reason)
        max_rank = min(matrix.shape)
        check_available_memory(
            8 * 16 * max_rank * matrix.shape[1],
            f"Fitting QSVD to {matrix.shape[0]} samples of {matrix.shape[1]} channels",
            "Use fewer channels.",
        )
        classes, is_signal = _encode_binary_labels(y, matrix.shape[0])
        dtype = get_result_dtype(matrix)
        with enable_float64(matrix, self.backend):
            backend = select_compute_backend(matrix, self.backend).eager
            data = move_to_backend(matrix, backend, may_stream=True)
            with configure_backend(data, max_rank):
                transform = fit_whitening(data, None, "auto")
                arrays = self._compute_fitted_arrays(data, transform, classes, is_signal)
                fitted = convert_fitted_arrays(arrays, matrix, dtype)
        if self.n_components is not None:
            warn_about_rank(matrix, self.n_components, len(transform.whitening))
        self._record_channels(X, matrix)
        self.__dict__.update(fitted, classes_=classes, n_components_=fitted["components_"].shape[0])
        if not to_host(fitted["identifiable_"]).any():
            emit_warning(
                "No component is identifiable: the class variances do not differ significantly, "
                "so the axes are arbitrary. QSVD does not detect a difference in means.",
                IdentifiabilityWarning,
            )
        return self

    def _compute_fitted_arrays(
        self, X: Array, transform: WhiteningTransform, classes: np.ndarray, is_signal: np.ndarray
    ) -> dict[str, np.ndarray]:
        channels, whitening, dewhitening = transform
        masks = ~is_signal, is_signal
        background, signal = covariances = _compute_class_covariances(X, transform, classes, masks)
        if self.orthogonal:
            basis = np.linalg.qr(dewhitening).Q
            quotient = (whitening @ basis).T @ np.linalg.solve(background, signal)
            components = (basis @ np.linalg.svd(quotient @ (dewhitening.T @ basis)).U).T
            axes, patterns = components @ dewhitening, components
            axes /= abs(axes).max(axis=1, keepdims=True)  # keeps their squares in float range
        else:
            axes = scipy.linalg.eigh(signal, background, check_finite=False)[1].T
            components, patterns = axes @ whitening, axes @ background @ dewhitening.T
        variances = np.vecdot(axes @ covariances, axes)
        ratios = np.sqrt(variances[1] / variances[0])
        distances = abs(np.log(ratios))
        if not (n_passing := np.count_nonzero(distances >= math.log(self.threshold))):
            raise ValueError(
                f"No axis reaches threshold={self.threshold}: the standard deviations differ by a "
                f"factor of at most {math.exp(distances.max()):.3g}."
            )
        kept = (-distances).argsort(stable=True)[:n_passing][: self.n_components]
        loadings = patterns[kept] * channels.weights
        null_threshold = _compute_null_threshold(X, transform, axes[kept], masks)
        signs = np.copysign(1.0, loadings.max(axis=1) + loadings.min(axis=1))[:, None]
        return {
            "components_": signs * components[kept],
            "mixing_": (signs * patterns[kept]).T,
            "mean_": channels.mean,
            "std_ratios_": ratios[kept],
            "identifiable_": distances[kept] > null_threshold,
        }

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        shapes = super()._get_fitted_shapes()
        return shapes | {"std_ratios_": (self.n_components_,), "classes_": (2,)}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.classifier_tags = ClassifierTags(multi_class=False)
        return tags


def _encode_binary_labels(y: Any, n_samples: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the two sorted labels, and the `(n_samples,)` mask of the rows with the greater."""
    if y is None:
        raise ValueError("QSVD requires y to be passed, but the target y is None.")
    labels = to_host(y)
    if labels.shape not in ((n_samples,), (n_samples, 1)):
        raise ValueError(f"y must have one label for each of {n_samples} rows, not {labels.shape}.")
    labels = labels.ravel()
    try:
        differs = labels != labels[0]  # np.unique and LabelEncoder slow a large fit by 10% or more
        pair = labels[[0, differs.argmax()]]
        is_binary = differs.any() and np.array_equal(differs, labels == pair[1])
        classes = np.array((np.sort(pair) if is_binary else np.unique(labels)).tolist())
    except TypeError as error:
        raise ValueError(f"y has missing labels, or labels of mixed types ({error}).") from error
    if np.ma.is_masked(y) or (classes != classes).any():
        raise ValueError("y has missing labels (NaN or masked). Drop those rows.")
    if not is_binary:
        raise ValueError(
            f"QSVD contrasts two classes, and y has {len(classes)} class(es), starting with "
            f"{classes[:5].tolist()}. To set one class against the rest, pass y == label."
        )
    return classes, differs if pair[1] > pair[0] else ~differs


def _compute_class_covariances(
    X: Array, transform: WhiteningTransform, classes: np.ndarray, masks: Sequence[np.ndarray]
) -> np.ndarray:
    """The `(2, rank, rank)` class covariances in whitened space. Raises if either is singular."""
    (channels, whitening, _), counts = transform, [np.count_nonzero(mask) for mask in masks]
    rank, labels, minority = len(whitening), classes.tolist(), int(counts[1] < counts[0])
    if counts[minority] <= rank:
        raise ValueError(
            f"The covariance of class {labels[minority]!r} is singular: it has {counts[minority]} "
            f"sample(s), and {rank} dimensions need {rank + 1}. Add rows, or reduce X with PCA."
        )

    def compute_directly(index: int) -> np.ndarray:
        mean, covariance = compute_class_moments(X, masks[index], channels.mean, whitening)
        rounding_error = 64 * np.finfo(mean.dtype).eps * (np.trace(covariance) + mean @ mean)
        if nullity := np.count_nonzero(np.linalg.eigvalsh(covariance) <= rounding_error):
            raise ValueError(
                f"The covariance of class {labels[index]!r} is singular: along {nullity} "
                "direction(s), X varies and that class does not, so the ratio is undefined. Drop "
                "the channels that are constant or linearly dependent within that class."
            )
        return covariance

    # Whitening the moments instead of the samples amplifies rounding error, seldom by much.
    is_stable = ((whitening * channels.scale) ** 2).sum() < 1e4
    is_stable &= channels.scale.max() < 1e100 and channels.weights.max() < 1e100
    projection = None if is_stable else whitening
    mean, minority_cov = compute_class_moments(X, masks[minority], channels.mean, projection)
    if is_stable:
        mean, minority_cov = whitening @ mean, whitening @ minority_cov @ whitening.T
    # The total covariance is the identity, which determines that of the majority class.
    odds, identity = counts[minority] / counts[1 - minority], np.eye(rank)
    majority_cov = (1 + odds) * (identity - odds * mean[:, None] * mean) - odds * minority_cov
    covariances = [majority_cov, minority_cov] if minority else [minority_cov, majority_cov]
    for index in minority, 1 - minority:
        if dpotrf(covariances[index] - _MIN_EIGENVALUE * identity)[1]:  # not positive definite
            covariances[index] = compute_directly(index)
    return np.array([c * (n / (n - 1)) for c, n in zip(covariances, counts, strict=True)])


def _compute_null_threshold(
    X: Array, transform: WhiteningTransform, axes: np.ndarray, masks: Sequence[np.ndarray]
) -> np.ndarray:
    """For each of `(k, rank)` axes, the absolute log ratio that equal classes rarely exceed."""
    components, rank = axes @ transform.whitening, len(transform.whitening)
    squared_edge, sampling_variance = 0.0, np.zeros(len(components))
    for indices in map(np.flatnonzero, masks):
        subsample = fetch_rows(X, indices[:: 1 + len(indices) // MAX_FETCHED_ROWS])
        outputs = components @ (subsample - transform.channels.mean).T
        squares = np.square(outputs - outputs.sum(axis=1, keepdims=True) / len(subsample))
        kurtosis = np.vecdot(squares, squares) / np.fmax(squares.sum(axis=1) ** 2, 1e-300)
        sampling_variance += abs(kurtosis * len(subsample) - 1) / len(indices)
        squared_edge += rank / (len(indices) - rank)
    # The spectral edge of a random matrix, plus the sampling error of a variance.
    threshold: np.ndarray = math.sqrt(squared_edge) + np.sqrt(sampling_variance)
    return threshold
