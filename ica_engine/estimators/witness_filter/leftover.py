"""Detection of the coupling that is left in a residual, at any delay.

The statistic is the generalized cross-correlation of the residual and each term (Knapp and Carter,
1976), scaled so that each delay is standard normal if they are independent. The residual enters by
its phase alone, so its transients and changes of level cause no false detection.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.special import hyp2f1

from ...dsp import welch
from .problem import WienerProblem

MIN_FRAME_LENGTH = 8
_MIN_FRAMES = 8  # without overlap
_TERMS_PER_GROUP = 16
_N_CORRELATED_BINS = 12  # the window's spectrum is negligible at a larger distance
_SEGMENT_RATIO = 4  # between the lengths of the delay segments whose periodograms are tested
_COHERENCE_BINS = 16
_PHASE_EFFICIENCY = np.pi / 4  # the coherence of a complex Gaussian with its own phase


class Leftover(NamedTuple):
    z_scores: np.ndarray  # (n_terms, 2 * max_delay + 1): column `max_delay + k` is delay `k`
    coherence: np.ndarray  # (n_terms,): the largest mean over `_COHERENCE_BINS` bins, less its bias


def select_search_frame_length(problem: WienerProblem, max_length: int) -> int:
    """Delays up to a third of this length are detectable. Two frames fit in a typical segment."""
    segments = problem.grid.segments
    segment_length = welch.select_frame_length(segments, len(segments.rows))
    limit = min(max_length, len(segments.rows) / _MIN_FRAMES, segment_length / 2)
    return welch.select_frame_length(segments, limit)


def measure_leftover(
    problem: WienerProblem,
    residual: np.ndarray,
    starts: np.ndarray,
    length: int,
    min_coherence: float = -np.inf,
) -> Leftover:
    """Correlate `residual`, of shape `(n_positions,)`, with each term, over frames at `starts`.

    Terms whose coherence is at most `min_coherence` may get z-scores of zero, which saves time.
    """
    regressors, max_delay = problem.regressors, length // 3
    stft = welch.transform_frames(residual - problem.grid.fit_trend(residual), starts, length)
    phases = (stft / np.fmax(abs(stft), np.finfo(float).tiny)).astype(np.complex64)
    null_coherence, null_variance = _compute_null_moments(starts, length)
    delays, in_band = np.arange(-max_delay, max_delay + 1), problem.grid.get_band_mask(length)
    edges = np.arange(0, max(len(in_band) - _COHERENCE_BINS, 0) + 1, _COHERENCE_BINS)
    labels, z_scores, peaks = np.arange(regressors.n_terms) // _TERMS_PER_GROUP, [], []
    for label in range(labels[-1] + 1):
        group = regressors.select_terms(labels == label)
        coherency = welch.compute_coherency(group, phases, starts, length).conj() * in_band
        coherence = np.clip(coherency.real**2 + coherency.imag**2, 1e-12, 1 - 1e-9)
        means = np.add.reduceat(coherence, edges, axis=1) / np.diff(edges, append=len(in_band))
        peaks.append((means.max(axis=1) - null_coherence) / (_PHASE_EFFICIENCY - null_coherence))
        if peaks[-1].max() <= min_coherence:
            z_scores.append(np.zeros((group.n_terms, len(delays)), np.float32))
            continue
        # This maps the null distribution from a beta to an exponential one with the same mean.
        coherency *= np.sqrt((null_coherence - 1) * np.log1p(-coherence) / coherence)
        correlation = scipy.fft.irfft(coherency, length)[:, delays]
        z_scores.append((correlation / np.sqrt(null_variance[delays])).astype(np.float32))
    return Leftover(np.concatenate(z_scores), np.minimum(np.concatenate(peaks), 1))


def _compute_null_moments(starts: np.ndarray, length: int) -> tuple[float, np.ndarray]:
    """For independent signals, the mean coherence, and the correlation's variance at each delay.

    Two overlapping frames of Gaussian noise have a correlation `c` between nearby bins, and their
    phases have `pi / 4 * c * hyp2f1(1/2, 1/2, 2, |c|^2)`.
    """
    window, step = welch.get_window(length), max(length // 16, 1)
    offsets = np.concatenate([starts[k:] - starts[:-k] for k in range(1, 9)])
    counts = 2 * np.bincount(np.rint(offsets[offsets < length - step] / step).astype(int), None, 1)
    counts[0] += len(starts)
    covariance, bins = np.zeros(length // 2 + 1), slice(_N_CORRELATED_BINS)
    for index in np.flatnonzero(counts):
        overlap = window[index * step :] * window[: length - index * step]
        squared = np.minimum(abs(scipy.fft.rfft(overlap, length)[bins]) ** 2, 1)
        covariance[bins] += counts[index] * squared * hyp2f1(0.5, 0.5, 2, squared)
    covariance *= _PHASE_EFFICIENCY / len(starts) ** 2
    return float(covariance[0]), scipy.fft.irfft(covariance, length)


def score_delays(z_scores: np.ndarray) -> np.ndarray:
    """The largest periodogram ordinate of any segment of each row, of shape `(n_rows,)`.

    Short segments detect a broadband path, and long ones a resonance or a spectral line. Without
    coupling an ordinate exceeds `t` with a probability of at most `exp(-t)`.
    """
    n_rows, n_delays = z_scores.shape
    if n_rows > _TERMS_PER_GROUP:
        groups = np.split(z_scores, range(_TERMS_PER_GROUP, n_rows, _TERMS_PER_GROUP))
        return np.concatenate([score_delays(group) for group in groups])
    scores, length = np.max(z_scores**2, axis=1, initial=0) / 2, _SEGMENT_RATIO
    padded = np.zeros((n_rows, 2 * _SEGMENT_RATIO * n_delays), np.float32)
    padded[:, :n_delays] = z_scores
    while length < _SEGMENT_RATIO * n_delays:
        n_segments = -(-n_delays // length)
        spectra = scipy.fft.rfft(padded[:, : n_segments * length].reshape(n_rows, -1, length))
        power = spectra.real**2 + spectra.imag**2
        power[..., [0, -1]] /= 2  # these ordinates are real
        scores = np.maximum(scores, power.max(axis=(1, 2)) / min(length, n_delays))
        length *= _SEGMENT_RATIO
    return np.asarray(scores)


def score_sides(z_scores: np.ndarray, first: int, last: int) -> np.ndarray:
    """`score_delays` of one row before the delay `first` and after `last`, of shape `(2,)`."""
    center = len(z_scores) // 2
    before, _, after = np.split(z_scores, [max(center + first, 0), center + last + 1])
    return np.concatenate([score_delays(side[None]) for side in (before[::-1], after)])


def get_score_threshold(n_delays: int, significance: float) -> float:
    """Bonferroni's bound for `score_delays`, whose ordinates number about four for each delay."""
    return float(np.log(4 * n_delays / significance))
