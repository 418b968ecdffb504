"""The choice of the frame length, which must exceed the room's echoes but leave enough frames."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from .identifiability import measure_comodulation
from .solver import Solution, compute_loss, normalize_row
from .spectrogram import Spectrogram

MIN_FRAME_LENGTH, _MAX_FRAME_LENGTH = 32, 2**15
_MIN_HOPS, _MIN_HOPS_PER_COMPONENT = 28, 6
_LONG_FRAME_LENGTH = 2**13
_LENGTH_RATIO = 4
# By Akaike's criterion, a complex parameter gains one nat by overfitting. The variances are fitted
# too, which multiplies that gain: this factor covers it on instantaneous and anechoic mixtures.
_OVERFITTING_FACTOR = 3.0
# The interference from estimating a parameter is about 1 / (n_frames * comodulation). Where the
# comodulation is weak, as in white Laplace sources, the gain must outweigh that too.
_ESTIMATION_FACTOR = 1.5


def _get_min_samples(frame_length: int, n_components: int) -> int:
    """The number of samples that gives enough frames to separate each bin."""
    return frame_length // 2 * max(_MIN_HOPS, _MIN_HOPS_PER_COMPONENT * n_components)


def _get_preferred_samples(frame_length: int, n_components: int) -> int:
    """Longer frames blur the envelopes that align the bins, so they also need more hops."""
    return _get_min_samples(frame_length, n_components) * max(1, frame_length // _LONG_FRAME_LENGTH)


def list_frame_lengths(
    requested: int | Literal["auto"], n_components: int, n_samples: int, run_length: int
) -> list[int]:
    """The candidates in descending order, from the longest that the samples support.

    `run_length` is the mean number of consecutive samples between the gaps of a mask.
    """
    shortest = MIN_FRAME_LENGTH if requested == "auto" else int(requested)
    if n_samples < (min_samples := _get_min_samples(shortest, n_components)):
        raise ValueError(
            f"X has too few samples: separating {n_components} sources with frames of "
            f"{shortest} needs at least {min_samples:,}, but n_samples={n_samples:,}. Use a "
            f"longer recording{' or a lower frame_length' * (shortest > MIN_FRAME_LENGTH)}."
        )
    # The selected rows are concatenated, so a frame across a gap holds wrong echoes.
    if run_length < shortest:
        raise ValueError(
            f"mask leaves runs of {run_length} consecutive samples on average, which is less "
            f"than the frame length of {shortest}. Mask fewer, longer segments."
        )
    if requested != "auto":
        return [shortest]
    lengths, length = [], _MAX_FRAME_LENGTH
    while length > run_length or _get_preferred_samples(length, n_components) > n_samples:
        length //= 2
    while length >= MIN_FRAME_LENGTH:
        lengths.append(length)
        length //= _LENGTH_RATIO
    return lengths


def search_frame_lengths(lengths: list[int], solve: Callable[[int], Solution]) -> Solution:
    """Shorten the frames until the likelihood falls by more than overfitting explains."""
    best = solve(lengths[0])
    for length in lengths[1:]:
        candidate = solve(length)
        # Long frames average out fast changes, and the gain of an arbitrary solution means nothing.
        if (gain := measure_gain(best, candidate)) > _OVERFITTING_FACTOR:
            comodulation, threshold = measure_comodulation(best)
            if comodulation.max() > threshold and gain * comodulation.mean() > _ESTIMATION_FACTOR:
                break
        best = candidate
    return best


def measure_gain(longer: Solution, shorter: Solution) -> float:
    """The gain in log-likelihood from the longer frames, per complex parameter that they add.

    Both solutions are evaluated on the longer frames, since the source model's fit depends on
    the frame length too.
    """
    spectrogram, n = longer.spectrogram, len(longer.unmixing)
    both = np.concatenate([longer.unmixing, interpolate_unmixing(shorter, spectrogram)], axis=2)
    losses = compute_loss(spectrogram, both)
    return float((losses[1] - losses[0]) * spectrogram.products.shape[2] / max(n * (n - 1), 1))


def interpolate_unmixing(solution: Solution, target: Spectrogram) -> np.ndarray:
    """Interpolate the rows linearly between bins, after matching their arbitrary phases."""
    rows = solution.unmixing[:, :, 0].transpose(2, 0, 1) @ solution.spectrogram.whitening
    rows /= np.linalg.norm(rows, axis=2, keepdims=True)
    following = np.concatenate([rows[1:], rows[-1:]])
    following *= np.exp(1j * np.angle(np.vecdot(following, rows)))[..., None]
    ratio = len(target.bin_weights) // len(rows)
    fractions = (np.arange(ratio) / ratio)[:, None, None]
    rows = (rows[:, None] + fractions * (following - rows)[:, None]).reshape(-1, *rows.shape[1:])
    unmixing = normalize_row((rows @ target.dewhitening).T).swapaxes(0, 1)
    return np.ascontiguousarray(unmixing[:, :, None], np.complex64)
