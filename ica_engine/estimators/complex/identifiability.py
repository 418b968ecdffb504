"""Which complex outputs differ from what a search of Gaussian noise would give.

A source is identifiable if it is not Gaussian, or if no other Gaussian source has its circularity
coefficient |E y²| (Eriksson and Koivunen, 2006). The tests are step-down, as for real outputs.
"""

from typing import NamedTuple

import numpy as np
from scipy import fft

from ...backends.arrays import Array
from ...solvers.complex.representation import build_block_matrix, merge_parts
from ..diagnostics.effective_size import compute_variance_inflation, find_periodic
from ..diagnostics.outputs import fetch_output_blocks, fetch_strided_outputs

_MAX_SAMPLES = 2**13
_MIN_SIZE_PER_DIMENSION = 10  # a search in n complex dimensions can give n samples any values
# Times the effective size, the largest non-Gaussianity that fits to white Gaussian noise reach in
# n dimensions is below the first number plus n times the second. They are from simulation.
_NULL_NONGAUSSIANITY = (120.0, 25.0)
# In units of 1 / sqrt(size), the circularity coefficients of n circular outputs are the singular
# values of a symmetric Gaussian matrix, and below 2 sqrt(n) + 4. Equal nonzero ones spread less.
_CIRCULARITY_MARGIN = 4.0
_MAX_STRUCTURED_INFLATION = 4.0
# A unit-modulus source with a third of the power of each of two outputs gives them a cumulant of
# -1/9. Its standard error is at most 1 / sqrt(size) for sub-Gaussian outputs.
_MIN_CROSS_CUMULANT, _MIN_CROSS_Z_SCORE = 0.05, 5.0


class Identifiability(NamedTuple):
    is_distinct: np.ndarray  # (n_outputs,), from Gaussian noise and from the other Gaussian outputs
    is_mixed: np.ndarray  # (n_outputs,), whether it shares a source with another output


def assess_outputs(
    samples: Array, unmixing: np.ndarray, nongaussianity: np.ndarray, circularity: np.ndarray
) -> Identifiability:
    """Test the rows of the complex `unmixing`, for `samples` in the real representation."""
    rows = np.pad(build_block_matrix(unmixing.real, unmixing.imag), ((0, 0), (0, 1)))
    strided, step = fetch_strided_outputs(samples, rows, _MAX_SAMPLES)
    sizes = _estimate_sizes(samples, rows, strided, step)
    outputs = merge_parts(strided)
    is_mixed = _find_mixed(outputs, np.minimum(sizes[1], outputs.shape[1]))
    return Identifiability(_find_distinct(nongaussianity, circularity, sizes), is_mixed)


def _find_mixed(outputs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Mask the sub-Gaussian outputs with a negative cum(x, x*, y, y*), as a shared source gives.

    A positive one proves nothing, since the envelopes of real recordings are correlated as a rule.
    """
    n_samples, power = outputs.shape[1], np.square(abs(outputs))
    cumulants = power @ power.T / n_samples - np.outer(power.mean(axis=1), power.mean(axis=1))
    is_light_tailed = cumulants.diagonal() < 1  # which bursts that take turns are not
    for other in outputs, outputs.conj():
        cumulants -= np.square(abs(outputs @ other.T / n_samples))
    errors = 1 / np.sqrt(np.minimum(sizes[:, None], sizes))
    is_shared = -cumulants > np.maximum(_MIN_CROSS_CUMULANT, _MIN_CROSS_Z_SCORE * errors)
    # The outputs of carriers at opposite frequencies are conjugates, yet separated.
    is_shared &= np.square(abs(outputs @ outputs.T / n_samples)) < 0.5
    np.fill_diagonal(is_shared, False)
    return np.asarray((is_shared & is_light_tailed).any(axis=1) & is_light_tailed)


def _find_distinct(
    nongaussianity: np.ndarray, circularity: np.ndarray, sizes: np.ndarray
) -> np.ndarray:
    accepted = np.zeros(len(circularity), dtype=bool)
    while (n_left := np.count_nonzero(~accepted)) > 1:
        threshold = _NULL_NONGAUSSIANITY[0] + _NULL_NONGAUSSIANITY[1] * n_left
        is_significant = nongaussianity * sizes[1] > threshold
        pair_sizes = np.minimum(sizes[0][:, None], sizes[0])
        gaps = abs(circularity[:, None] - circularity) * np.sqrt(pair_sizes)
        is_distinct = gaps > 2 * np.sqrt(n_left) + _CIRCULARITY_MARGIN
        is_significant |= (is_distinct | accepted | np.eye(len(gaps), dtype=bool)).all(axis=1)
        accepted |= is_significant & (sizes[1] > _MIN_SIZE_PER_DIMENSION * n_left)
        if np.count_nonzero(~accepted) == n_left:
            return accepted
    return np.ones_like(accepted)


def _estimate_sizes(samples: Array, rows: np.ndarray, strided: np.ndarray, step: int) -> np.ndarray:
    """The effective sample sizes for moments of order 2, and of higher orders: (2, n_outputs)."""
    long_lags = _compute_coherence(strided)
    short_lags = long_lags[:, :1]
    if step > 1:
        blocks = fetch_output_blocks(samples, rows, 2 * _MAX_SAMPLES)
        short_lags = _compute_short_coherence(blocks, min(step // 2 + 1, blocks.shape[2]))
    # Each lag's estimate has a variance of 1 / length, which would add up to a constant in order 2.
    denoised = np.where(long_lags**2 > 9 / long_lags.shape[1], long_lags, 0)
    second = 2 * np.vecdot(short_lags, short_lags) - 1 + 2 * step * (denoised[:, 1:] ** 2).sum(1)
    third = compute_variance_inflation(short_lags, 3)
    third += step * (compute_variance_inflation(long_lags, 3) - 1)
    # A carrier's autocorrelation does not decay, yet its moments have no sampling error.
    third = np.where(find_periodic(long_lags), np.minimum(third, _MAX_STRUCTURED_INFLATION), third)
    return np.asarray(samples.shape[1] / np.stack([second, third]))


def _compute_coherence(parts: np.ndarray) -> np.ndarray:
    """The magnitude of the autocorrelation (n, length), from (2n, length)."""
    length = parts.shape[1]
    spectra = fft.fft(merge_parts(parts), fft.next_fast_len(2 * length))
    power = np.square(spectra.real) + np.square(spectra.imag)
    return _normalize_products(fft.ihfft(power)[:, :length], length)


def _compute_short_coherence(parts: np.ndarray, n_lags: int) -> np.ndarray:
    """`_compute_coherence` at the first `n_lags` lags, from (2n, n_blocks, length)."""
    outputs, length = merge_parts(parts), parts.shape[2]
    products = [np.vecdot(outputs[..., : length - k], outputs[..., k:]) for k in range(n_lags)]
    return _normalize_products(np.mean(products, axis=2).T, length)


def _normalize_products(products: np.ndarray, length: int) -> np.ndarray:
    # Outputs have unit variance. A subsample with much less has missed a sparse source's events.
    return np.asarray(abs(products) / np.maximum(products[:, :1].real, length / 4))
