"""Detection of mixtures that no square unmixing matrix separates.

Outputs of real recordings are always somewhat dependent, so significance alone proves nothing.
A violation is reported only if the dependence is large and has the form that another model
explains. Inexpensive tests screen for each form first, so a correct fit pays only for those.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal, TypeAlias

import numpy as np
import scipy  # imports its subpackages lazily

from ...backends.arrays import Array
from ...chunking.stacks import apply_where
from ..overcomplete.directions import find_directions
from ..overcomplete.domains import Domain, compute_region_scatter, select_frame_length
from .dependence import (
    compute_coherence,
    compute_flatness,
    compute_frame_spectra,
    compute_phase_locking,
    compute_sparsity,
    compute_whiteness_z_score,
    correlate_magnitudes,
    has_synchronous_pulses,
    measure_excess_cumulant_rank,
)
from .effective_size import compute_autocorrelation, find_periodic
from .outputs import fetch_output_blocks, fetch_strided_outputs

ModelViolation: TypeAlias = Literal["convolutive", "overcomplete"]

VIOLATION_MESSAGES: dict[ModelViolation, str] = {
    "convolutive": "No component is identifiable: the outputs are correlated at nonzero lags, so "
    "the sources reach the channels with delays or echoes, which no unmixing matrix inverts. Use "
    "ConvolutiveICA.",
    "overcomplete": "No component is identifiable: X holds more sources than channels, so each "
    "output mixes several, and the outputs are dependent. Use OvercompleteICA.",
}

# Larger arrays, as in EEG, MEG and image patches, have dependent outputs as a rule, and neither of
# the other models would separate them better.
MAX_COMPONENTS = 8
_MIN_SAMPLES = 2048  # 64 frames of 32 samples
_MIN_SCREENING_SAMPLES, _MAX_SCREENING_SAMPLES = 2**12, 2**15
_MAX_WHITENESS_SAMPLES = 2**13
_MAX_CONFIRMATION_SAMPLES = 2**17
_SCREENING_Z_SCORE = 3.0
_MIN_Z_SCORE = 6.0
# Effect sizes. Each lies between the values of correct and of violated models on real recordings.
_MIN_COHERENCE = 0.2  # of every output
_MIN_COHERENCE_RATIO = 0.4  # of the least to the most coherent output, so that none is separated
_MIN_IMAGINARY_COHERENCE = 0.025
_MIN_SPARSITY = 1.0  # of every output
_MIN_FLATNESS = 0.6  # of every output
_MIN_PHASE_LOCKING = 0.005
_MAX_DENSE_KURTOSIS = 6.0  # above it, a shared scale also raises the rank, as in image patches
_MIN_EIGENVALUE_RATIO = 0.08
_MIN_CLICK_RATIO = 200  # to the local median; Gaussian noise exceeds it with p < 1e-20
_CLICK_WINDOW = 33

_is_enabled: ContextVar[bool] = ContextVar("is_enabled", default=True)


@contextmanager
def skip_model_test() -> Iterator[None]:
    """Disable `find_model_violation` in this thread, for the inner fits of another method."""
    token = _is_enabled.set(False)
    try:
        yield
    finally:
        _is_enabled.reset(token)


def find_model_violation(
    whitened: Array, unmixing: np.ndarray, noise_gains: np.ndarray
) -> ModelViolation | None:
    """The model that explains the dependence of the outputs `unmixing @ whitened`, if any.

    `noise_gains`, (n_components, n_channels), maps standardized channels to the outputs.
    """
    if not _is_testable(whitened):
        return None
    violation = _classify_dependence(whitened, unmixing, noise_gains)
    # A rotating dipole, such as a heart, spans several outputs, with phase lags between them.
    if violation == "convolutive" and has_synchronous_pulses(
        _fetch_screening_blocks(whitened, unmixing)[1]
    ):
        return None
    # Periodic sources are deterministic functions of one another, even if correctly separated.
    return None if violation is None or _are_periodic(whitened, unmixing) else violation


def may_violate_model(whitened: np.ndarray, unmixing: np.ndarray) -> np.ndarray:
    """Mask the recordings of a stack that fail a screening test of `find_model_violation`."""
    if not _is_testable(whitened):
        return np.zeros(len(whitened), dtype=bool)
    outputs = _fetch_screening_blocks(whitened, unmixing)[1]
    return np.asarray(_has_lagged_correlation(outputs) | _has_simultaneous_peaks(outputs))


def _is_testable(whitened: Array) -> bool:
    n_outputs, n_samples = whitened.shape[-2:]
    return bool(1 < n_outputs <= MAX_COMPONENTS and n_samples >= _MIN_SAMPLES and _is_enabled.get())


def _fetch_screening_blocks(whitened: Array, unmixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The result of `fetch_output_blocks`, and a view in which its blocks are concatenated."""
    max_samples = min(max(whitened.shape[-1] // 2, _MIN_SCREENING_SAMPLES), _MAX_SCREENING_SAMPLES)
    blocks = fetch_output_blocks(whitened, unmixing, max_samples)
    return blocks, blocks.reshape(*unmixing.shape[:-1], -1)


def _has_lagged_correlation(outputs: np.ndarray) -> np.ndarray:
    # The sum's autocorrelation includes that of each output, and their lagged cross-correlations.
    # Delaying row i by i samples keeps those at opposite lags from canceling.
    *stack_shape, n_outputs, _ = outputs.shape
    flat = outputs.reshape(*stack_shape, -1)[..., :-n_outputs]
    staggered = flat.reshape(*stack_shape, n_outputs, -1)[..., :_MAX_WHITENESS_SAMPLES]
    return compute_whiteness_z_score(staggered.sum(axis=-2)) > _SCREENING_Z_SCORE


def _classify_dependence(
    whitened: Array, unmixing: np.ndarray, noise_gains: np.ndarray
) -> ModelViolation | None:
    blocks, outputs = _fetch_screening_blocks(whitened, unmixing)
    # PCA leaves extra sources by design, and may keep only the coherent parts of one source.
    is_reduced = len(unmixing) < noise_gains.shape[1]
    has_real_coherence = is_phase_locked = False
    if _has_lagged_correlation(outputs):
        spectra = compute_frame_spectra(blocks)
        total, imaginary, z_score = compute_coherence(spectra)
        is_coherent = total.min() > max(_MIN_COHERENCE, _MIN_COHERENCE_RATIO * total.max())
        if imaginary > _MIN_IMAGINARY_COHERENCE and z_score > _MIN_Z_SCORE:
            # The rhythms of EEG have phase lags too, but they are neither sparse nor white.
            is_delayed = (
                (is_coherent and not is_reduced) or _are_sparse(spectra) or _are_white(spectra)
            )
            return "convolutive" if is_delayed else None
        # Equal delays in both directions cancel in the imaginary part if the spectra are equal.
        has_real_coherence = is_coherent and _are_white(spectra)
        is_phase_locked = compute_phase_locking(spectra) > _MIN_PHASE_LOCKING
        is_phase_locked = is_phase_locked and _are_sparse(spectra)
    if not is_reduced and (
        (is_phase_locked and _has_extra_oscillations(whitened, unmixing, noise_gains))
        or (_has_simultaneous_peaks(outputs) and _has_extra_peaks(whitened, unmixing, noise_gains))
    ):
        return "overcomplete"
    return "convolutive" if has_real_coherence else None


def _are_sparse(spectra: np.ndarray) -> bool:
    return bool(compute_sparsity(spectra).min() > _MIN_SPARSITY)


def _are_white(spectra: np.ndarray) -> bool:
    return bool(compute_flatness(spectra).min() > _MIN_FLATNESS)


def _has_extra_oscillations(whitened: Array, unmixing: np.ndarray, noise_gains: np.ndarray) -> bool:
    """Whether time-frequency regions cluster along more directions than there are outputs."""
    blocks = fetch_output_blocks(whitened, unmixing, _MAX_CONFIRMATION_SAMPLES)
    if compute_phase_locking(compute_frame_spectra(blocks)) < _MIN_PHASE_LOCKING:
        return False
    outputs = _interpolate_clicks(blocks.reshape(len(blocks), -1))
    frame_length = select_frame_length(outputs, "stft")
    return _count_directions(outputs, frame_length, noise_gains) > len(outputs)


def _interpolate_clicks(outputs: np.ndarray) -> np.ndarray:
    """Replace isolated outliers, each of which would fill many regions along its own direction."""
    interpolated = (outputs[:, :-2] + outputs[:, 2:]) / 2
    error = np.square(outputs[:, 1:-1] - interpolated).sum(axis=0)
    is_click = error > _MIN_CLICK_RATIO * scipy.ndimage.median_filter(error, _CLICK_WINDOW)
    # The neighbors of a click have a quarter of its error.
    is_click &= error >= scipy.ndimage.maximum_filter1d(error, 3)
    np.copyto(outputs[:, 1:-1], interpolated, where=is_click)
    return outputs


def _has_extra_peaks(whitened: Array, unmixing: np.ndarray, noise_gains: np.ndarray) -> bool:
    """Count dense sources by the rank of their cumulants, and sparse ones by their directions."""
    n_outputs = len(unmixing)
    blocks = fetch_output_blocks(whitened, unmixing, _MAX_CONFIRMATION_SAMPLES)
    outputs = blocks.reshape(n_outputs, -1)
    squares = outputs * outputs
    if np.vecdot(squares, squares).max() / squares.shape[1] - 3 > _MAX_DENSE_KURTOSIS:
        # Counting directions outlasts many fits. A Gaussian tail falls as exp(-z² / 2), so at this
        # score all pairs together have the false alarms that one pair has in the screening.
        z_score = math.sqrt(_SCREENING_Z_SCORE**2 + 2 * math.log(math.comb(n_outputs, 2)))
        if not _has_simultaneous_peaks(outputs, z_score):
            return False
        outputs -= np.median(outputs, axis=1, keepdims=True)
        return _count_directions(outputs, 1, noise_gains) > n_outputs
    ratio, z_score = measure_excess_cumulant_rank(outputs)
    # The largest eigenvalue of a random matrix grows as the root of its dimension.
    threshold = 3.5 + 1.2 * math.sqrt(math.comb(n_outputs, 2) - 1)
    return ratio > _MIN_EIGENVALUE_RATIO and z_score > threshold


def _has_simultaneous_peaks(outputs: np.ndarray, z_score: float = _SCREENING_Z_SCORE) -> Array:
    """Whether two magnitudes correlate at lag 0 beyond lag 1, where a shared envelope remains."""

    def exceeds_lagged(outputs: np.ndarray, correlations: np.ndarray) -> bool:
        lagged = correlate_magnitudes(outputs, 1)
        excess = abs(correlations - (lagged + lagged.T) / 2)
        return bool((excess > np.maximum(threshold, abs(correlations) / 2)).any())

    threshold = z_score / math.sqrt(outputs.shape[-1])
    correlations = correlate_magnitudes(outputs)
    is_correlated = abs(correlations).max(axis=(-2, -1)) >= threshold
    return apply_where(is_correlated, exceeds_lagged, (outputs, correlations), is_correlated)


def _count_directions(outputs: np.ndarray, frame_length: int, noise_gains: np.ndarray) -> int:
    """The number of sources that `OvercompleteICA` would find."""
    scatter = compute_region_scatter(outputs, Domain("stft", frame_length))
    noise_covariance = noise_gains @ noise_gains.T
    return int(find_directions(scatter, None, noise_covariance, frame_length == 1)[1].sum())


def _are_periodic(whitened: Array, unmixing: np.ndarray) -> bool:
    outputs = fetch_strided_outputs(whitened, unmixing, _MAX_SCREENING_SAMPLES)[0]
    return bool(find_periodic(compute_autocorrelation(outputs[:, None, :])).any())
