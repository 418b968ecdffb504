"""Convolutive ICA: sources that reach the sensors with delays and echoes."""

from functools import partial
from typing import Any, Literal, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from ...backends.arrays import Array, get_namespace, to_backend, to_host
from ...backends.loop import StepCallback
from ...backends.memory import check_available_memory
from ...backends.settings import configure_backend, enable_float64
from ...backends.utils import select_compute_backend
from ...solvers._interface import StoppingCriteria
from ...validation.arrays import as_matrix, check_finite_result, get_result_dtype
from ...validation.parameters import (
    check_choice,
    check_count,
    check_parameter,
    draw_normal,
    is_integer,
    parse_component_indices,
)
from ..base.estimator import BaseModel
from ..base.finalization import store_fitted_attributes
from ..base.fitting import select_fit_rows, show_progress
from ..base.parameter_checks import check_solver_parameters
from ..base.preprocessing import WhiteningTransform, fit_whitening, warn_about_rank, whiten_samples
from ..base.sample_selection import Reject, reject_artifacts
from .filters import apply_filters, design_filters
from .frame_length import MIN_FRAME_LENGTH, list_frame_lengths, search_frame_lengths
from .identifiability import find_unidentifiable, warn_about_result
from .projection import compute_fitted_arrays, compute_principal_axes
from .repetition import find_period
from .solver import Solution, refine_solution, select_source_model, separate_bins
from .source_models import SOURCE_MODELS, SourceModelName
from .spectrogram import compute_spectrogram, count_frames

MAX_COMPONENTS = 8  # an iteration's cost grows as the fourth power


class ConvolutiveICA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseModel):  # type: ignore[misc]
    """Separate sources that arrive with delays and echoes, as at microphones in a room.

    This is independent vector analysis: one unmixing matrix for each frequency bin of the STFT,
    under a model of how each source's variance changes over time and frequency. The result is a
    bank of FIR filters, so there is no `components_` or `mixing_`. Each output is its source as
    one channel recorded it, with that channel's units and reverberation.

    Parameters
    ----------
    n_components : int, optional
        The number of sources, at most 8. By default, the rank of `X`. With more channels than
        sources, each bin keeps its strongest principal components.
    frame_length : int or "auto"
        A power of two, which is also the length of the filters. "auto" selects it by likelihood,
        from 32 to 32,768.
    source_model : {"auto", "local", "gaussian", "low-rank"}
        The variance is shared by six adjacent bins, or by all bins as in AuxIVA, or is a
        nonnegative matrix factorization as in ILRMA. "auto" selects by Akaike's criterion.
    reference_channel : int, optional
        The channel to project the sources back to. By default the first, or for a source that is
        10 dB weaker there than elsewhere, the first where it is not.
    n_restarts : int
        The number of initializations, which run as one batch. The first is not random.
    max_iter : int
        The limit on the iterations with `source_model`, which follow the initialization.
    tol : float
        They stop when the mean squared sine of the unmixing vectors' rotation is below this.
    random_state : int, numpy.random.Generator or None
    reject : "auto" or None
        As for `FastICA`, except that loud segments are kept.
    backend : {"auto", "numpy", "cupy", "jax"}
        Where to fit; "auto" follows `X`. Results have the array type and float dtype of `X`.
    progress : bool
        Whether to show a progress bar.

    Attributes
    ----------
    frequency_unmixing_ : complex array of shape (n_bins, n_components, n_channels)
        At the frequencies `arange(n_bins) / frame_length_`, in cycles per sample.
    frequency_mixing_ : complex array of shape (n_bins, n_channels, n_components)
        For sources of unit variance in each bin. Only a column times its row of
        `frequency_unmixing_` has a meaningful phase.
    gains_ : array of shape (n_channels, n_components)
        The amplitude of each source in each channel, relative to its reference channel.
    reference_channels_ : integer array of shape (n_components,)
    mean_ : array of shape (n_channels,)
    explained_variance_ratio_ : array of shape (n_components,)
        Components are in descending order of it.
    identifiable_ : boolean array of shape (n_components,)
        False for several components of constant variance, or that may have swapped frequencies.
    frame_length_ : int
    source_model_ : str
    n_components_ : int
    n_iter_ : int
        The iterations in all stages, at all frame lengths.
    converged_ : bool
    rejected_spans_ : integer array of shape (n_spans, 2)
        As for `FastICA`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import ConvolutiveICA
    >>> from ica_engine.metrics import sdr
    >>> rng = np.random.default_rng(0)
    >>> S = rng.normal(size=(40_000, 2)) * rng.exponential(size=(40, 2)).repeat(1000, axis=0)
    >>> X = S + 0.8 * np.roll(S[:, ::-1], 5, axis=0)
    >>> sources = ConvolutiveICA().fit_transform(X)
    >>> sources.shape, bool(sdr(sources, S, filter_length=16).min() > 20)
    ((40000, 2), True)
    """

    frequency_unmixing_: Array
    frequency_mixing_: Array
    reference_channels_: Array
    mean_: Array

    def __init__(
        self,
        n_components: int | None = None,
        *,
        frame_length: int | Literal["auto"] = "auto",
        source_model: SourceModelName | Literal["auto"] = "auto",
        reference_channel: int | None = None,
        n_restarts: int = 1,
        max_iter: int = 100,
        tol: float = 1e-3,
        random_state: Any = 0,
        reject: Reject = "auto",
        backend: str = "auto",
        progress: bool = False,
    ) -> None:
        self.n_components = n_components
        self.frame_length = frame_length
        self.source_model = source_model
        self.reference_channel = reference_channel
        self.n_restarts = n_restarts
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state
        self.reject = reject
        self.backend = backend
        self.progress = progress

    def fit(self, X: Any, y: object = None, *, mask: Any = None) -> Self:
        """Fit the model to `X`, of shape `(n_samples, n_channels)`. `y` is ignored.

        Only the rows where the boolean `mask` is True are used. The others may be NaN.
        """
        self._check_parameters()
        original = as_matrix(X, min_samples=2)
        _, matrix, _, masked_spans = fit_input = select_fit_rows(X, original, mask)
        with enable_float64(matrix, self.backend):
            eager, compiled = select_compute_backend(matrix, self.backend)
            # The source models weight each frame by its inverse power, so loud ones do no harm.
            data = to_backend(matrix, eager)
            data, rejected_spans = reject_artifacts(data, self.reject, loud=False)
            with configure_backend(data, min(data.shape)):
                transform, n_components = self._fit_projection(data)
                n_gaps = int(((masked_spans > 0) & (masked_spans < original.shape[0])).all(1).sum())
                list_lengths = partial(list_frame_lengths, self.frame_length, n_components)
                run_length = data.shape[0] // (n_gaps + 1)
                lengths = list_lengths(data.shape[0], run_length)
                self._check_memory(data.shape, n_components, lengths)
                signals = whiten_samples(data, transform, get_namespace(data).float32)
                if self.frame_length == "auto" and (period := find_period(signals)):
                    signals, lengths = signals[:, :period], list_lengths(period, run_length)
            signals = to_backend(signals, compiled)
            with configure_backend(signals, n_components), show_progress(self) as on_step:
                solution, scalars = self._solve(signals, n_components, lengths, on_step)
                arrays, order = compute_fitted_arrays(solution, transform, self.reference_channel)
                stationary, ambiguous = find_unidentifiable(solution, scalars["source_model_"])[
                    :, order
                ]
                arrays["identifiable_"] = ~(stationary | ambiguous)
                store_fitted_attributes(self, fit_input, rejected_spans, arrays)
        self.__dict__.update(scalars)
        self.n_components_, self.frame_length_ = n_components, 2 * solution.unmixing.shape[3]
        warn_about_result(stationary, ambiguous, scalars["converged_"], self.max_iter)
        return self

    def fit_transform(self, X: Any, y: object = None, *, mask: Any = None) -> Array:
        """Fit, and return the sources of all rows. Rows outside `mask` may be NaN, and stay so."""
        self.fit(X, mask=mask)
        if mask is None:
            return self.transform(X)
        X = self._validate_input(X)
        xp = get_namespace(X)
        is_finite = xp.all(xp.isfinite(X), axis=1, keepdims=True)
        return xp.where(is_finite, self.transform(xp.where(is_finite, X, self.mean_)), xp.nan)

    def transform(self, X: Any) -> Array:
        """Return the sources at their reference channels, `(n_samples, n_components)`.

        A row depends on the `frame_length_ // 2` rows of `X` before and after it.
        """
        X = self._validate_input(X)
        mixing, unmixing = self._get_host_matrices()
        references = mixing[:, to_host(self.reference_channels_), np.arange(self.n_components_)]
        return self._filter_channels(X, references[..., None] * unmixing)

    def remove(self, X: Any, indices: Any) -> Array:
        """Return `X` without some sources, whose echoes are subtracted from every channel too.

        Parameters
        ----------
        X : array of shape (n_samples, n_channels)
        indices : int, sequence of int, or boolean mask
            The components to subtract.
        """
        X = self._validate_input(X)
        selected = parse_component_indices(indices, self.n_components_)
        mixing, unmixing = self._get_host_matrices()
        images = self._filter_channels(X, mixing[..., selected] @ unmixing[:, selected])
        return get_namespace(X).astype(X, images.dtype, copy=False) - images

    def _get_host_matrices(self) -> tuple[np.ndarray, np.ndarray]:
        mixing, unmixing = to_host(self.frequency_mixing_), to_host(self.frequency_unmixing_)
        return mixing.astype(complex, copy=False), unmixing.astype(complex, copy=False)

    def _filter_channels(self, X: Array, responses: np.ndarray) -> Array:
        dtype = get_result_dtype(X)
        with enable_float64(X), configure_backend(X, X.shape[1]):
            result = apply_filters(X, to_host(self.mean_), design_filters(responses), dtype)
            check_finite_result(result, X)
            return result

    def _check_parameters(self) -> None:
        count, length, channel = self.n_components, self.frame_length, self.reference_channel
        is_valid = count is None or (is_integer(count) and 1 <= count <= MAX_COMPONENTS)
        expected = f"None or an integer in [1, {MAX_COMPONENTS}]"
        check_parameter("n_components", count, is_valid, expected)
        n_taps = int(length) if is_integer(length) else 0
        is_valid = n_taps >= MIN_FRAME_LENGTH and n_taps.bit_count() == 1
        is_valid = is_valid or (isinstance(length, str) and length == "auto")
        expected = f'"auto", or a power of two of at least {MIN_FRAME_LENGTH}'
        check_parameter("frame_length", length, is_valid, expected)
        is_valid = channel is None or (is_integer(channel) and channel >= 0)
        check_parameter("reference_channel", channel, is_valid, "None or a channel's index")
        check_choice("source_model", self.source_model, ("auto", *SOURCE_MODELS))
        check_count("n_restarts", self.n_restarts)
        check_solver_parameters(self, self.tol)

    def _fit_projection(self, X: Array) -> tuple[WhiteningTransform, int]:
        """The principal axes of the standardized channels, and the number of components."""
        transform, channel = fit_whitening(X, None, "auto"), self.reference_channel
        rank, scale = len(transform.whitening), transform.channels.scale
        if rank == 1:
            raise ValueError(
                f"X has {X.shape[1]} feature(s) of rank 1: one channel, or only copies of one and "
                "silent channels. ConvolutiveICA needs at least two distinct channels."
            )
        if rank > MAX_COMPONENTS and self.n_components is None:
            raise ValueError(
                f"X has {rank} distinct channels, but ConvolutiveICA separates at most "
                f"{MAX_COMPONENTS} sources. Set n_components to their number."
            )
        is_valid = channel is None or (channel < X.shape[1] and scale[channel] > 0)
        check_parameter("reference_channel", channel, is_valid, "a channel of X that is not silent")
        warn_about_rank(X, self.n_components, rank)
        return compute_principal_axes(transform), min(int(self.n_components or rank), rank)

    def _check_memory(self, shape: tuple[int, int], n_components: int, lengths: list[int]) -> None:
        (n_samples, n_channels), length = shape, lengths[0]
        per_bin = 48 * n_channels + 12 * n_components * (n_components + 2 * int(self.n_restarts))
        matrices = 64 * n_channels**2 + 40 * n_components**3 * int(self.n_restarts)
        check_available_memory(
            8 * n_samples * n_channels
            + length // 2 * (per_bin * count_frames(n_samples, length) + matrices),
            f"Separating {n_components} sources in {n_channels} channels with frames of {length}",
            "Lower frame_length, n_components or n_restarts, or use fewer channels.",
        )

    def _solve(
        self, signals: Array, n_components: int, lengths: list[int], on_step: StepCallback
    ) -> tuple[Solution, dict[str, Any]]:
        """The solution, and the fitted attributes that describe how it was found."""
        initial = draw_normal(self.random_state, (int(self.n_restarts), n_components, n_components))
        initial[0] = np.eye(n_components)
        initial, n_iter = np.linalg.qr(initial).Q.T, 0

        def count_step() -> None:
            nonlocal n_iter
            n_iter += 1
            if on_step is not None:
                on_step()

        def solve_at_length(length: int) -> Solution:
            spectrogram = compute_spectrogram(signals, length, n_components)
            return separate_bins(spectrogram, initial, count_step)

        solution = search_frame_lengths(lengths, solve_at_length)
        if (name := self.source_model) == "auto":
            name = select_source_model(solution, SOURCE_MODELS)
        criteria = StoppingCriteria(float(self.tol), int(self.max_iter))
        solution, converged = refine_solution(solution, name, criteria, count_step)
        return solution, {"source_model_": name, "n_iter_": n_iter, "converged_": converged}

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _get_fitted_shapes(self) -> dict[str, tuple[int, ...]]:
        n_bins, n, n_channels = self.frame_length_ // 2, self.n_components_, self.n_features_in_
        return {
            "frequency_unmixing_": (n_bins, n, n_channels),
            "frequency_mixing_": (n_bins, n_channels, n),
            "gains_": (n_channels, n),
            "reference_channels_": (n,),
            "mean_": (n_channels,),
        }

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
