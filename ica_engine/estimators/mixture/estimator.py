"""The estimator for data whose mixing matrix changes among a few regimes."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED

from ...backends.arrays import Array, asarray_like, get_namespace, get_widest_float, to_host
from ...backends.loop import tree_map
from ...backends.settings import configure_backend, enable_float64
from ...reductions.mixture import normalize_log_joint
from ...reductions.score_table import N_BINS
from ...solvers.whitening.whiten import Standardize
from ...validation.arrays import as_matrix, check_finite_result, get_result_dtype
from ...validation.parameters import (
    NComponents,
    check_count,
    check_parameter,
    is_integer,
    parse_component_indices,
)
from ..base.component_order import Sign
from ..base.estimator import BaseModel
from ..base.parameter_checks import check_component_parameters, check_solver_parameters
from ..base.sample_selection import Reject
from . import inference
from .fitting import fit_mixture
from .model import create_table

_UNROUTED = {"smooth": UNUSED, "labels": UNUSED}  # scikit-learn would take them for metadata


class MixtureICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseModel):  # type: ignore[misc]
    """Several ICA models with learned densities, of which one generates each sample.

    This is the ICA mixture model, as in multi-model AMICA, for recordings that change among
    regimes such as sleep stages. Choose `n_models` by the `score` of held-out samples.

    Parameters
    ----------
    n_models : int
        The number of regimes.
    n_components : int, float or "auto", optional
        As for `ICA`. All models share one principal subspace.
    max_iter : int
        The maximum number of iterations for each restart.
    tol : float
        A restart has converged when a round of iterations increases the mean log likelihood by
        less than this for each component.
    reject : "auto" or None
        As for `FastICA`, except that outliers are kept if they are enough to be a regime.
    random_state, backend, standardize, sign, n_restarts, progress
        As for `FastICA`. The restart with the highest likelihood wins.

    Attributes
    ----------
    components_ : array of shape (n_models, n_components, n_channels)
        Each model's sources have unit variance in its regime. The first model's are sorted by
        explained variance, and the others' are matched with them by their columns of `mixing_`.
    mixing_ : array of shape (n_models, n_channels, n_components)
    means_ : array of shape (n_models, n_channels)
    weights_ : array of shape (n_models,)
        The prior probabilities, in decreasing order.
    explained_variance_ratio_, identifiable_ : arrays of shape (n_models, n_components)
        As for `FastICA`, within each regime and the principal subspace.
    n_components_, n_iter_, converged_, rejected_spans_
        As for `FastICA`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import MixtureICA
    >>> rng = np.random.default_rng(0)
    >>> X = np.vstack([rng.laplace(size=(n, 3)) @ rng.normal(size=(3, 3)) for n in (3000, 2000)])
    >>> model = MixtureICA(n_models=2).fit(X)
    >>> model.components_.shape, model.predict(X, smooth=51)[[1000, 4000]].tolist()
    ((2, 3, 3), [0, 1])
    """

    __metadata_request__transform: ClassVar = _UNROUTED
    __metadata_request__inverse_transform: ClassVar = {"labels": UNUSED}
    __metadata_request__predict: ClassVar = {"smooth": UNUSED}
    __metadata_request__predict_proba: ClassVar = {"smooth": UNUSED}

    components_: Array
    mixing_: Array
    means_: Array
    weights_: Array
    log_determinants_: Array
    density_locations_: Array
    density_scales_: Array
    density_pieces_: Array
    rejected_spans_: Array
    n_components_: int
    n_iter_: int
    converged_: bool

    def __init__(
        self,
        n_models: int = 2,
        *,
        n_components: NComponents = None,
        max_iter: int = 1000,
        tol: float = 1e-4,
        random_state: int | np.random.RandomState | np.random.Generator | None = 0,
        backend: str = "auto",
        standardize: Standardize = "auto",
        reject: Reject = "auto",
        sign: Sign = "loading",
        n_restarts: int = 1,
        progress: bool = False,
    ) -> None:
        self.n_models = n_models
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.backend = backend
        self.standardize = standardize
        self.reject = reject
        self.sign = sign
        self.n_restarts = n_restarts
        self.progress = progress

    def fit(self, X: Any, y: object = None, *, mask: Any = None) -> Self:
        """Fit the models to `X`, of shape `(n_samples, n_channels)`. `y` is ignored.

        Only the rows where the boolean `mask` is True are used. The others may be NaN.
        """
        self._check_parameters()
        fit_mixture(self, X, mask)
        return self

    def fit_transform(self, X: Any, y: object = None, *, mask: Any = None) -> Array:
        """Fit, and return the sources of all rows. Rows outside `mask` may be NaN, and stay so."""
        with self.fit(X, mask=mask)._prepare_input(X) as (X, mixture):
            log_joint = inference.compute_sample_log_joint(X, mixture)
            return self._unmix_by_label(X, mixture, get_namespace(X).argmax(log_joint, axis=0))

    def predict_proba(self, X: Any, *, smooth: int | None = None) -> Array:
        """Return each model's probability for each sample, of shape `(n_samples, n_models)`.

        With `smooth`, the evidence is pooled over a centered window of that many samples.
        """
        with self._prepare_input(X) as (X, mixture):
            posteriors = self._compute_posteriors(X, mixture, smooth)
            return get_namespace(X).astype(posteriors, get_result_dtype(X))

    def predict(self, X: Any, *, smooth: int | None = None) -> Array:
        """Return the index of each sample's most probable model, of shape `(n_samples,)`."""
        posteriors = self.predict_proba(X, smooth=smooth)
        return get_namespace(posteriors).argmax(posteriors, axis=1)

    def score_samples(self, X: Any) -> Array:
        """Return each sample's log density in the units of `X`, within the principal subspace."""
        with self._prepare_input(X) as (X, mixture):
            log_likelihood = normalize_log_joint(_compute_finite_log_joint(X, mixture))[1]
            return get_namespace(X).astype(log_likelihood[0, :], get_result_dtype(X))

    def score(self, X: Any, y: object = None) -> float:
        """Return the mean of `score_samples`. On held-out samples, it selects `n_models`."""
        return float(to_host(self.score_samples(X)).mean(dtype=float))

    def transform(self, X: Any, *, labels: Any = None, smooth: int | None = None) -> Array:
        """Return the sources, of shape `(n_samples, n_components)`.

        Each sample is unmixed by its most probable model, as from `predict(X, smooth=smooth)`, or
        else by `labels`: one model index, or an array with one for each sample.
        """
        with self._prepare_input(X) as (X, mixture):
            if labels is None:
                posteriors = self._compute_posteriors(X, mixture, smooth)
                labels = get_namespace(X).argmax(posteriors, axis=1)
            check_finite_result(sources := self._unmix_by_label(X, mixture, labels), X)
            return sources

    def inverse_transform(self, X: Any, labels: Any = None) -> Array:
        """Mix sources back into channels, by `labels`: one model index, or one for each sample."""
        self._check_fitted()
        if (X := as_matrix(X, min_samples=1)).shape[1] != (n_out := self.n_components_):
            raise ValueError(f"X has {X.shape[1]} columns, but the model has {n_out} components.")
        with enable_float64(X), configure_backend(X, n_out):
            weights = self._encode_labels(
                0 if labels is None and self._n_models == 1 else labels, X
            )
            operands = [asarray_like(x, X, weights.dtype) for x in (self.means_, self.mixing_)]
            result = inference.mix_weighted(X, weights, *operands, dtype=get_result_dtype(X))
            check_finite_result(result, X)
            return result

    def remove(self, X: Any, indices: Any, *, smooth: int | None = None) -> Array:
        """Return `X` without some components, each subtracted by its model's probability.

        Parameters
        ----------
        X : array of shape (n_samples, n_channels)
        indices : dict, mask of shape (n_models, n_components), int or sequence of int
            The components to subtract. A dict maps a model's index to its components. Integers
            apply to every model.
        smooth : int, optional
            As for `predict_proba`.
        """
        with self._prepare_input(X) as (X, mixture):
            components = to_host(self.components_).astype(float)
            mixing = np.zeros(components.mT.shape)
            for index, selected in enumerate(self._parse_indices(indices)):
                # Rounded matrices are not exact inverses, and would leave a residue of the sources.
                columns = to_host(self.mixing_)[index][:, selected].astype(float)
                correction = np.linalg.inv(components[index, selected] @ columns)
                mixing[index][:, selected] = columns @ correction
            weights = self._compute_posteriors(X, mixture, smooth)
            operands = mixture.means, mixture.components, asarray_like(mixing, X, weights.dtype)
            return inference.subtract_weighted(X, weights, *operands, dtype=get_result_dtype(X))

    @contextmanager
    def _prepare_input(self, X: Any) -> Iterator[tuple[Array, inference.FittedMixture]]:
        """Validate `X`, configure its backend, and move the fitted arrays to its device."""
        X = self._validate_input(X)
        table = create_table(to_host(self.density_scales_), to_host(self.density_pieces_))
        log_factors = np.log(to_host(self.weights_)) + to_host(self.log_determinants_).astype(float)
        arrays = self.components_, self.means_, self.density_locations_, table, log_factors
        with enable_float64(X), configure_backend(X, self.n_components_, self._n_models):
            dtype = get_widest_float(X)
            mixture = inference.FittedMixture(*arrays)
            yield X, tree_map(lambda array: asarray_like(array, X, dtype), mixture)

    def _compute_posteriors(
        self, X: Array, mixture: inference.FittedMixture, smooth: int | None
    ) -> Array:
        is_valid = smooth is None or (is_integer(smooth) and smooth >= 1)
        check_parameter("smooth", smooth, is_valid, "None, or a window length of at least 1 sample")
        posteriors = normalize_log_joint(_compute_finite_log_joint(X, mixture))[0]
        if smooth is not None and smooth > 1:
            weights = asarray_like(self.weights_, X, posteriors.dtype)
            length = min(int(smooth), 2 * X.shape[0])
            pooled = inference.pool_evidence(posteriors, weights, window_length=length)
            posteriors = normalize_log_joint(pooled)[0]
        return posteriors.mT

    def _unmix_by_label(self, X: Array, mixture: inference.FittedMixture, labels: Any) -> Array:
        operands = self._encode_labels(labels, X), mixture.means, mixture.components
        return inference.unmix_weighted(X, *operands, dtype=get_result_dtype(X))

    def _encode_labels(self, labels: Any, X: Array) -> Array:
        """One-hot weights of shape (n_samples, n_models), on the device of `X`."""
        labels, n_models, n_samples = to_host(labels), self._n_models, X.shape[0]
        is_valid = labels.dtype.kind in "iu" and labels.shape in ((), (n_samples,))
        is_valid = is_valid and 0 <= labels.min() <= labels.max() < n_models
        expected = f"a model index from 0 to {n_models - 1}, or {n_samples} of them as from predict"
        check_parameter("labels", labels, is_valid, expected)
        weights = np.eye(n_models)[np.broadcast_to(labels, n_samples)]
        return asarray_like(weights, X, get_widest_float(X))

    def _parse_indices(self, indices: Any) -> list[np.ndarray]:
        """The indices of each model's selected components."""
        models = range(self._n_models)
        if isinstance(indices, Mapping):
            expected = f"a dict whose keys are models from 0 to {models[-1]}"
            check_parameter("indices", indices, all(key in models for key in indices), expected)
            selections = [indices.get(model, []) for model in models]
        elif getattr(indices, "shape", ()) == (len(models), self.n_components_):
            selections = list(mask := to_host(indices))
            check_parameter("indices", indices, mask.dtype == bool, "boolean if it is 2-D")
        else:
            selections = [indices] * len(models)
        return [parse_component_indices(selected, self.n_components_) for selected in selections]

    def _check_parameters(self) -> None:
        check_count("n_models", self.n_models)
        check_count("n_restarts", self.n_restarts)
        check_component_parameters(self)
        check_solver_parameters(self, self.tol)

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        n_models, n, n_channels = self._n_models, self.n_components_, self.n_features_in_
        return {
            "components_": (n_models, n, n_channels),
            "mixing_": (n_models, n_channels, n),
            "means_": (n_models, n_channels),
            "density_pieces_": (n_models, n, 3, N_BINS),
            **dict.fromkeys(("density_locations_", "density_scales_"), (n_models, n)),
            **dict.fromkeys(("weights_", "log_determinants_"), (n_models,)),
        }

    @property
    def _n_models(self) -> int:
        return int(self.components_.shape[0])

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _compute_finite_log_joint(X: Array, mixture: inference.FittedMixture) -> Array:
    log_joint = inference.compute_sample_log_joint(X, mixture)
    check_finite_result(log_joint.mT, X)
    return log_joint
