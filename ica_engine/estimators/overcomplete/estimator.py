"""Overcomplete ICA: more sources than sensors."""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from ...backends.arrays import BACKENDS, Array, asarray_like, get_namespace, to_backend, to_host
from ...backends.elementwise import normalize_rows, row_dot
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend, enable_float64
from ...backends.utils import select_compute_backend
from ...chunking.spans import restore_spans
from ...chunking.subsampling import subsample_blocks
from ...validation.arrays import (
    as_matrix,
    check_finite_result,
    convert_fitted_arrays,
    get_result_dtype,
)
from ...validation.parameters import check_choice, check_parameter, is_integer, is_real
from ...validation.warnings import IdentifiabilityWarning, capture_warnings, emit_warning
from ..base.component_order import SIGNS, Sign, canonicalize_components, measure_skewness
from ..base.preprocessing import WhiteningTransform, fit_whitening, warn_about_rank, whiten_samples
from ..base.sample_selection import Reject, apply_mask, check_reject, reject_artifacts
from .algebraic import compute_linear_unmixing, has_nongaussian_complement, solve_directions
from .directions import find_directions
from .domains import Domain, DomainName, compute_region_scatter, is_sparse, select_frame_length
from .noise import estimate_noise_std
from .recovery import recover_sources, refit_mixing
from .sparse_model import SparseModel
from .weak_sources import has_weak_source

_MAX_SAMPLES = 2**16  # in the subsample that selects the frame length and the rank
_FRAME_SELECTION_RANK = 2  # the leading principal components suffice to select the frame length
_MAX_CUMULANT_SAMPLES = 2**20
_N_REFITS = 4
_MAX_SOURCES = 1000


class _MixingEstimate(NamedTuple):
    transform: WhiteningTransform
    whitened: Array  # (rank, n_samples)
    domain: Domain
    mixing: np.ndarray  # (rank, n_sources): unit columns
    is_significant: np.ndarray  # (n_sources,)
    is_algebraic: bool = False  # whether it is from cumulants, and the sources are not sparse


class OvercompleteICA(SparseModel):
    """Separate more sources than channels. It works best if they are sparse, as audio is.

    The mixing directions come from a potential function and clustering, over single-source
    time-frequency regions. Each coefficient's sources are then those of minimum L1 norm (Bofill
    and Zibulevsky, 2001). That is not linear in `X`, so there is no `components_`.

    Where the sources are sparse in no domain, the directions are solved from the cumulants instead,
    and the sources are the linear estimates of least error, given by `components_`.

    Parameters
    ----------
    n_components : int, optional
        The number of sources. By default, one for each significant peak of the potential function.
    domain : {"stft", "dct"}, pair of callables, or None
        The sparsifying transform; None is the identity. A pair consists of a real linear
        transform, such as a wavelet transform, and its inverse, along axis 0 of a 2-D array.
    frame_length : int or "auto"
        For "stft" and "dct". "auto" takes the sparsest power of two from 32 to 8192, or no
        transform if the samples are sparser still.
    smooth : bool
        Whether two Wiener steps follow, in which a source's power in a coefficient is pooled with
        that of its neighbors. On audio they gain about 2 dB of SDR.
    noise : float or "auto"
        The standard deviation of white noise in each channel; "auto" estimates it. Above zero,
        the sources need not reproduce `X` exactly, and are refined jointly with `mixing_`.
    reject, sign
        As for `FastICA`.
    backend : {"auto", "numpy", "cupy", "jax"}
        Where to fit; "auto" follows `X`. Results have the array type and float dtype of `X`.

    Attributes
    ----------
    mixing_ : array of shape (n_channels, n_components)
        For sources of unit variance, in order of explained variance.
    mean_ : array of shape (n_channels,)
        Without a transform, the median: the value of `X` when no source is active.
    identifiable_ : boolean array of shape (n_components,)
        Whether the data clusters around the direction more tightly than expected by chance, or the
        cumulants determine it.
    explained_variance_ratio_ : array of shape (n_components,)
    whitening_ : array of shape (rank, n_channels)
    noise_ : array of shape (n_channels,)
    frame_length_ : int
        1 if there are no frames.
    n_components_ : int
    rejected_spans_ : integer array of shape (n_spans, 2)
        As for `FastICA`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import OvercompleteICA
    >>> from ica_engine.metrics import sdr
    >>> tones = np.sin(np.arange(8000)[:, None] * [0.2, 0.5, 1.3])
    >>> X = tones @ [[1, 0.2], [1, 1], [-0.3, 1]]
    >>> sources = OvercompleteICA().fit_transform(X)
    >>> sources.shape, bool(sdr(sources, tones).min() > 25)
    ((8000, 3), True)
    """

    rejected_spans_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        domain: DomainName | Sequence[Callable[[Array], Array]] | None = "stft",
        frame_length: int | Literal["auto"] = "auto",
        smooth: bool = True,
        noise: float | Literal["auto"] = 0.0,
        reject: Reject = "auto",
        sign: Sign = "loading",
        backend: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.domain = domain
        self.frame_length = frame_length
        self.smooth = smooth
        self.noise = noise
        self.reject = reject
        self.sign = sign
        self.backend = backend

    def fit(self, X: Any, y: object = None, *, mask: Any = None) -> Self:
        """Fit the model to `X`, of shape `(n_samples, n_channels)`. `y` is ignored.

        Only the rows where the boolean `mask` is True are used. The others may be NaN.
        """
        self._fit_sources(X, mask)
        return self

    def fit_transform(self, X: Any, y: object = None, *, mask: Any = None) -> Array:
        """Fit, and return the sources, which `fit` also recovers to normalize their variances."""
        sources = self._fit_sources(X, mask)
        return sources if mask is None and not self.rejected_spans_.shape[0] else self.transform(X)

    def _fit_sources(self, X: Any, mask: Any) -> Array:
        """Fit, and return the sources of the rows that are neither masked nor rejected."""
        self._check_parameters()
        matrix, masked_spans = apply_mask(as_matrix(X, min_samples=2), mask)
        self._check_input_shape(*matrix.shape)
        dtype = get_result_dtype(matrix)
        with enable_float64(matrix, self.backend):
            eager, compiled = select_compute_backend(matrix, self.backend)
            is_built_in = isinstance(self.domain, str | None)  # callables expect the user's backend
            data = to_backend(matrix, eager if is_built_in else self.backend)
            data, rejected_spans = reject_artifacts(data, self.reject)
            with configure_backend(data, min(data.shape)):
                estimate = self._estimate_mixing(data, dtype)
                estimate = estimate._replace(whitened=to_backend(estimate.whitened, compiled))
            with configure_backend(estimate.whitened, estimate.whitened.shape[0]):
                arrays, sources = self._separate_sources(estimate)
                arrays["rejected_spans_"] = restore_spans(rejected_spans, masked_spans)
                fitted = convert_fitted_arrays(arrays, matrix, dtype)
            check_finite_result(fitted["whitening_"], matrix)
            self._record_channels(X, matrix)
            self.__dict__.pop("components_", None)  # of an earlier fit
            self.__dict__.update(fitted, frame_length_=estimate.domain.frame_length)
            self.n_components_ = sources.shape[1]
            _warn_if_unidentifiable(arrays["identifiable_"])
            if self.n_components is None and not estimate.is_algebraic:
                _warn_if_source_is_missing(estimate)
            return asarray_like(sources, matrix)

    def _check_parameters(self) -> None:
        count, domain, length, noise = self.n_components, self.domain, self.frame_length, self.noise
        valid = count is None or (is_integer(count) and 1 <= count <= _MAX_SOURCES)
        check_parameter("n_components", count, valid, f"None or an integer in [1, {_MAX_SOURCES}]")
        is_pair = isinstance(domain, tuple | list) and list(map(callable, domain)) == [True] * 2
        valid = is_pair or domain is None or (isinstance(domain, str) and domain in ("stft", "dct"))
        check_parameter("domain", domain, valid, '"stft", "dct", None, or (transform, inverse)')
        valid = length == "auto" or (is_integer(length) and length >= 8 and length % 2 == 0)
        check_parameter("frame_length", length, valid, '"auto", or an even integer of at least 8')
        valid = noise == "auto" or (is_real(noise) and 0 <= noise < math.inf)
        check_parameter("noise", noise, valid, '"auto", or a number of at least 0')
        check_choice("smooth", self.smooth, (True, False))
        check_reject(self.reject)
        check_choice("sign", self.sign, SIGNS)
        check_choice("backend", self.backend, ("auto", *BACKENDS))

    def _check_input_shape(self, n_samples: int, n_channels: int) -> None:
        valid = self.frame_length == "auto" or self.frame_length < n_samples
        check_parameter("frame_length", self.frame_length, valid, f"less than {n_samples=}")
        rank = min(n_channels, n_samples, self.n_components or n_channels)
        n_sources = self.n_components or rank + 1
        check_available_memory(
            8 * (3 * n_sources * n_samples + 4 * n_sources * rank * min(n_samples, 2**14)),
            f"Finding {n_sources} sources in {n_samples} samples of {n_channels} channels",
            "Lower n_components, use fewer channels, or fit on part of the recording.",
        )

    def _estimate_mixing(self, X: Array, dtype: Any) -> _MixingEstimate:
        """Whiten `(n_samples, n_channels)`, and find the directions by sparsity or by cumulants."""
        transform = fit_whitening(X, None, "auto")
        if len(transform.whitening) > (self.n_components or math.inf):
            with capture_warnings():  # the first call has emitted them
                transform = fit_whitening(X, self.n_components, "auto")
        whitened = whiten_samples(X, transform, dtype)
        estimate = self._cluster_directions(X, transform, whitened)
        n_significant = np.count_nonzero(estimate.is_significant)
        if n_significant >= (self.n_components or whitened.shape[0]):
            return estimate
        samples = to_host(subsample_blocks(whitened, _MAX_CUMULANT_SAMPLES))
        if n_significant and not self.n_components:  # the other dimensions are usually noise
            columns = transform.whitening @ estimate.transform.dewhitening @ estimate.mixing
            if not has_nongaussian_complement(samples[:, :_MAX_SAMPLES], columns):
                return estimate
        solution = solve_directions(samples, self.n_components)
        if solution is None or np.count_nonzero(solution[1]) <= n_significant:
            return estimate
        return _MixingEstimate(transform, whitened, self._get_domain(1), *solution, True)

    def _cluster_directions(
        self, X: Array, transform: WhiteningTransform, whitened: Array
    ) -> _MixingEstimate:
        """Select the frame length, and find the directions of the single-source regions."""
        subsample = to_host(subsample_blocks(self._apply_custom_transform(whitened), _MAX_SAMPLES))
        median = np.median(subsample[:, :: 1 + subsample.shape[1] // 4096], axis=1)[:, None]
        centered = (subsample - median).astype(np.float32, copy=False)
        length = self.frame_length if isinstance(self.domain, str) else 1
        if length == "auto":
            length = select_frame_length(centered[:_FRAME_SELECTION_RANK], self._get_domain(1).name)
        domain = self._get_domain(int(length))
        if length == 1 and isinstance(self.domain, str | None):
            whitened = whitened - asarray_like(median, whitened, whitened.dtype)
            mean = transform.channels.mean + transform.dewhitening @ median[:, 0]
            transform = transform._replace(channels=transform.channels._replace(mean=mean))
        # Drop trailing components that are only noise: whitening has scaled them to unit variance.
        if len(centered) > 2 and (sparse := np.flatnonzero(is_sparse(centered, domain))).size:
            basis = np.eye(len(centered), max(2, sparse[-1] + 1))
            transform, whitened = _restrict_to_subspace(transform, whitened, basis)

        if is_rank_one := whitened.shape[0] == 1:  # only one direction exists
            warn_about_rank(X, self.n_components, 1)
        noise = transform.whitening * transform.channels.scale
        scatter = to_host(compute_region_scatter(self._apply_custom_transform(whitened), domain))
        n_sources = 1 if is_rank_one else self.n_components
        mixing, is_significant = find_directions(scatter, n_sources, noise @ noise.T, length == 1)
        if len(is_significant) < whitened.shape[0]:
            basis = np.linalg.qr(mixing).Q
            transform, whitened = _restrict_to_subspace(transform, whitened, basis)
            mixing = basis.T @ mixing
        return _MixingEstimate(transform, whitened, domain, mixing, is_significant)

    def _separate_sources(self, estimate: _MixingEstimate) -> tuple[dict[str, np.ndarray], Array]:
        """Return the fitted arrays, and the `(n_samples, n_components)` sources."""
        (channels, whitening, dewhitening), whitened, _, mixing, is_significant, _ = estimate
        xp, n_samples = get_namespace(whitened), whitened.shape[1]
        if estimate.is_algebraic:  # dense sources leave no quiet region in which to measure noise
            noise = np.full_like(channels.scale, 0 if self.noise == "auto" else self.noise)
            filters = compute_linear_unmixing(mixing, (whitening * noise) @ (whitening * noise).T)
            sources = asarray_like(filters, whitened, whitened.dtype) @ whitened
        else:
            mixing, noise, sources = self._recover_sparse_sources(estimate)
        variances = to_host(row_dot(sources, sources) / n_samples - xp.mean(sources, axis=1) ** 2)
        scales = np.sqrt(np.fmax(variances.astype(float), 1e-12))
        patterns = (dewhitening @ mixing * scales).T
        unmixing, skewness = np.diag(1 / scales)[None], None
        if self.sign == "skew":
            skewness = measure_skewness(sources - xp.mean(sources, axis=1, keepdims=True), unmixing)
        stacked = unmixing, patterns[None], channels.weights, scales[None], skewness
        unmixing, patterns, order, explained = (x[0] for x in canonicalize_components(*stacked))
        arrays = {
            "mixing_": patterns.T,
            "mean_": channels.mean,
            "whitening_": whitening,
            "noise_": noise,
            "explained_variance_ratio_": explained,
            "identifiable_": is_significant[order],
        }
        if estimate.is_algebraic:
            arrays["components_"] = unmixing @ filters @ whitening
        return arrays, (asarray_like(unmixing, whitened, whitened.dtype) @ sources).mT

    def _recover_sparse_sources(
        self, estimate: _MixingEstimate
    ) -> tuple[np.ndarray, np.ndarray, Array]:
        """The refined directions, the noise of each channel, and `(n_sources, n_samples)`."""
        (channels, whitening, _), whitened, domain, mixing, _, _ = estimate
        signals, noise = self._apply_custom_transform(whitened), 0 * channels.scale
        if self.noise:
            mixtures = domain.forward_transform(subsample_blocks(signals, 4 * _MAX_SAMPLES))
            noise += (
                estimate_noise_std(mixtures, estimate.transform, domain)
                if self.noise == "auto"
                else self.noise
            )
            for _ in range(_N_REFITS):
                plan = self._plan_recovery(mixing, whitening * noise, domain, whitened)
                mixing = normalize_rows(to_host(refit_mixing(mixtures, *plan)).T.astype(float)).T
        plan = self._plan_recovery(mixing, whitening * noise, domain, whitened)
        sources = recover_sources(signals, *plan)
        return mixing, noise, self._invert_custom_transform(sources, whitened.shape[1])


def _restrict_to_subspace(
    transform: WhiteningTransform, whitened: Array, basis: np.ndarray
) -> tuple[WhiteningTransform, Array]:
    """Project onto the orthonormal columns of `basis`, of shape `(rank, new_rank)`."""
    channels, whitening, dewhitening = transform
    restricted = WhiteningTransform(channels, basis.T @ whitening, dewhitening @ basis)
    return restricted, asarray_like(basis.T, whitened, whitened.dtype) @ whitened


def _warn_if_source_is_missing(estimate: _MixingEstimate) -> None:
    rank, n_sources = estimate.mixing.shape
    if rank != 2 or estimate.domain.frame_length == 1 or not estimate.is_significant.all():
        return
    subsample = to_host(subsample_blocks(estimate.whitened, 2 * _MAX_SAMPLES))
    if has_weak_source(subsample, estimate.mixing, estimate.domain.frame_length):
        emit_warning(
            f"X holds another source besides the {n_sources} components. It is too weak to "
            "separate, so it remains in them as interference.",
            IdentifiabilityWarning,
        )


def _warn_if_unidentifiable(identifiable: np.ndarray) -> None:
    if not identifiable.any():
        emit_warning(
            "No component is identifiable: X has no single-source regions in this domain, and its "
            "cumulants determine no direction, so the separation is arbitrary. Try another value "
            "of domain or of n_components, or more samples.",
            IdentifiabilityWarning,
        )
    elif not identifiable.all():
        emit_warning(
            f"Components {np.flatnonzero(~identifiable).tolist()} are not identifiable: too little "
            "of X lies along them. n_components may be too high, or the sources too weak or dense.",
            IdentifiabilityWarning,
        )
