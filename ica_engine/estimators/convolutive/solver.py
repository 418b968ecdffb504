"""Independent vector analysis at one frame length, for a batch of restarts.

A variance that all bins share keeps them in one order, but fits speech and music badly, and its
optimum often has swapped bands. So the bins are separated with a variance that is local in
frequency, `permutations` orders them, and the source model only refines the result.
"""

from collections.abc import Callable, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from ...backends.arrays import to_host
from ...solvers._interface import StoppingCriteria
from .permutations import find_permutations
from .realignment import Bands, compare_bands, find_band_order
from .source_models import (
    VARIANCE_FLOOR,
    LocalModel,
    SourceModel,
    SourceModelName,
    create_source_model,
)
from .spectrogram import Spectrogram, compute_band_power, compute_weighted_covariances

# The band width and iteration count of each stage. The bins are aligned after the first.
_STAGES = ((8, 6), (4, 3))
_N_SHARED_VARIANCE_ITERATIONS = 2
_INITIAL_FLOOR = 1e-2  # of the variance: a lower one has more local optima
_LOSS_BAND_WIDTH = 4
_MAX_REALIGNMENTS = 2


class Solution(NamedTuple):
    spectrogram: Spectrogram
    unmixing: np.ndarray  # (n, n, n_restarts, n_bins), of the whitened spectra, with unit rows


def separate_bins(
    spectrogram: Spectrogram, initial_unmixing: np.ndarray, on_step: Callable[[], object]
) -> Solution:
    """Separate and align the bins from each `(n, n, n_restarts)` matrix, and keep the best."""
    n_bins = len(spectrogram.bin_weights)
    unmixing = initial_unmixing[..., None].repeat(n_bins, axis=3).astype(np.complex64)
    for _ in range(_N_SHARED_VARIANCE_ITERATIONS):
        unmixing = update_unmixing(spectrogram, unmixing, SourceModel(n_bins))
        on_step()
    # Sources that are white and change fast give a local variance too little to estimate.
    initial = Solution(spectrogram, unmixing[:, :, :1])
    is_shared = select_source_model(initial, ("local", "gaussian")) == "gaussian"
    for stage, (band_width, n_iterations) in enumerate(_STAGES):
        model = SourceModel(n_bins) if is_shared else LocalModel(band_width, _INITIAL_FLOOR)
        for _ in range(n_iterations):
            unmixing = update_unmixing(spectrogram, unmixing, model)
            on_step()
        if stage == 0:
            unmixing = _align_bins(spectrogram, unmixing)
    if unmixing.shape[2] > 1:
        # Wide bands make the loss depend on the order of the bins.
        losses = compute_loss(spectrogram, unmixing, max(n_bins // 16, _LOSS_BAND_WIDTH))
        unmixing = unmixing[:, :, [losses.argmin()]]
    return Solution(spectrogram, unmixing)


def refine_solution(
    solution: Solution,
    model_name: SourceModelName,
    criteria: StoppingCriteria,
    on_step: Callable[[], object],
) -> tuple[Solution, bool]:
    """Iterate until the mean squared sine of the rows' rotation is below `criteria.tol`.

    The strongest bands are then realigned, and the iteration resumes if their order changed.
    Also returns whether it converged within `criteria.max_iter`.
    """
    (spectrogram, unmixing), n_iter = solution, 0
    n, _, _, n_bins = unmixing.shape
    for n_realignments in range(_MAX_REALIGNMENTS + 1):
        model, error = create_source_model(model_name, n_bins), np.inf
        while n_iter < criteria.max_iter and error >= criteria.tol:
            previous, unmixing = unmixing, update_unmixing(spectrogram, unmixing, model)
            cosines = abs((unmixing * previous.conj()).sum(axis=1))
            error = float(abs(1 - cosines**2).mean(axis=(0, 1)) @ spectrogram.bin_weights)
            n_iter += 1
            on_step()
        if n == 1 or n_iter == criteria.max_iter or n_realignments == _MAX_REALIGNMENTS:
            break
        order = find_band_order(measure_bands(Solution(spectrogram, unmixing), model_name), n_bins)
        if (order == np.arange(n)).all():
            break
        unmixing = np.take_along_axis(unmixing, order.T[:, None, None], axis=0)
    return Solution(spectrogram, unmixing), error < criteria.tol


def measure_bands(solution: Solution, model_name: SourceModelName) -> Bands:
    power, mixing = _compute_power_and_mixing(*solution)
    weights = solution.spectrogram.bin_weights
    return compare_bands(power[0], mixing[0], weights, is_broadband=model_name == "gaussian")


def select_source_model(solution: Solution, names: Sequence[SourceModelName]) -> SourceModelName:
    """The model of the outputs that has the lowest Akaike information criterion."""
    spectrogram, unmixing = solution
    bin_power = to_host(compute_band_power(spectrogram.products, unmixing, 1))
    n_bins, n, n_frames = bin_power.shape

    def compute_criterion(name: SourceModelName) -> float:
        model = create_source_model(name, n_bins)
        power = bin_power.reshape(-1, model.band_width, n, n_frames).mean(axis=1)
        weights = model.compute_weights(power)
        loss = np.mean(weights * (power + model.floor) - np.log(weights))
        return float(loss + model.count_parameters(len(weights), n_frames) / (n_bins * n_frames))

    return min(names, key=compute_criterion)


def update_unmixing(
    spectrogram: Spectrogram, unmixing: np.ndarray, model: SourceModel
) -> np.ndarray:
    """One iteration: estimate the variances, then solve for each pair of rows in closed form."""
    power = compute_band_power(spectrogram.products, unmixing, model.band_width)
    weights = model.compute_weights(power)
    covariances = compute_weighted_covariances(spectrogram.products, weights, len(unmixing))
    covariances *= 1 / power.shape[2]
    unmixing = unmixing.copy()
    for pair in combinations(range(len(unmixing)), 2):
        _decorrelate_pair(unmixing, covariances, *pair)
    return unmixing


def _decorrelate_pair(unmixing: np.ndarray, covariances: np.ndarray, i: int, j: int) -> None:
    """Recombine rows `i` and `j` in place, so that both of their covariances become diagonal.

    The rows become `w_i + x w_j` and `w_j + y w_i`. Eliminating `y` from the two conditions leaves
    a quadratic in `x`, whose chosen root maximizes the likelihood.
    """
    first, second = unmixing[i], unmixing[j]
    pair = covariances[i : j + 1 : j - i]
    projected = (pair * second.conj()).sum(axis=2)
    a = ((pair * first.conj()).sum(axis=2) * first).sum(axis=1).real
    b, d = (projected * first).sum(axis=1), (projected * second).sum(axis=1).real
    constant, quadratic = a[1] * b[0] - a[0] * b[1], (d[1] * b[0] - d[0] * b[1]).conj()
    linear = a[1] * d[0] - a[0] * d[1] + 2j * (b[0] * b[1].conj()).imag
    root = np.sqrt(np.maximum((linear * linear + 4 * constant * quadratic).real, 0))
    # Proportional covariances make every rotation optimal, and the denominator zero.
    x = -2 * constant / (linear + root + 1e-5 * a[0] * d[1])
    y = (-(b[0] + x * d[0]) / (a[0] + x * b[0].conj())).conj()
    unmixing[i], unmixing[j] = normalize_row(first + x * second), normalize_row(second + y * first)


def normalize_row(row: np.ndarray) -> np.ndarray:
    """Scale complex vectors along axis 0 to unit norm."""
    normalized: np.ndarray = row * (1 / np.sqrt((row.real**2 + row.imag**2).sum(axis=0)))
    return normalized


def _compute_power_and_mixing(
    spectrogram: Spectrogram, unmixing: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each restart, the `(n_bins, n, n_frames)` power and the `(n_bins, rank, n)` mixing."""
    n, _, n_restarts, n_bins = unmixing.shape
    power = to_host(compute_band_power(spectrogram.products, unmixing, 1))
    inverses = np.linalg.inv(unmixing.transpose(2, 3, 0, 1))
    mixing = spectrogram.dewhitening.astype(np.complex64) @ inverses
    return power.reshape(n_bins, n_restarts, n, -1).swapaxes(0, 1), mixing


def _align_bins(spectrogram: Spectrogram, unmixing: np.ndarray) -> np.ndarray:
    if len(unmixing) == 1:
        return unmixing
    orders = list(map(find_permutations, *_compute_power_and_mixing(spectrogram, unmixing)))
    return np.take_along_axis(unmixing, np.transpose(orders, (2, 0, 1))[:, None], axis=0)


def compute_loss(
    spectrogram: Spectrogram, unmixing: np.ndarray, band_width: int = _LOSS_BAND_WIDTH
) -> np.ndarray:
    """Each restart's negative log-likelihood per frame, averaged over bins by their amplitude."""
    n, _, n_restarts, _ = unmixing.shape
    power = to_host(compute_band_power(spectrogram.products, unmixing, band_width))
    entropies = np.log(power + VARIANCE_FLOOR).mean(axis=2).reshape(-1, n_restarts, n).sum(axis=2)
    log_determinants = np.linalg.slogdet(unmixing.T).logabsdet
    losses: np.ndarray = spectrogram.bin_weights @ (
        entropies.repeat(band_width, axis=0) - 2 * log_determinants
    )
    return losses
