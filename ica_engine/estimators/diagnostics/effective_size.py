"""The number of independent samples that an autocorrelated signal is worth.

For a Gaussian process with autocorrelation r, the Hermite polynomials of order k at two samples
have the correlation r**k (Mehler's formula). So the mean of a function whose expansion starts at
`order` has at most the variance that n_samples / sum(|r|**order) independent samples would give.
"""

from contextlib import nullcontext

import numpy as np
from scipy import fft

from ...backends.threads import use_thread_pool
from ...backends.utils import ceil_div
from ...chunking.tiles import map_groups

_VALUES_PER_JOB = 2**17  # about a millisecond, which is worth a thread
_MIN_RECURRENCE = 0.9
_N_BATCHES = 16
# A standard error from 16 batch means is below half its true value with a probability of 0.2%.
_BATCH_ERROR_FACTOR = 2.0


def compute_autocorrelation(blocks: np.ndarray, min_power: float = 1e-20) -> np.ndarray:
    """The biased estimate (n_signals, length), from `blocks` of (n_signals, n_blocks, length).

    It is normalized by the mean square of each signal, or by `min_power` if that is larger.
    """
    _, n_blocks, length = blocks.shape
    fft_length = fft.next_fast_len(2 * length, real=True)

    def sum_lagged_products(group: np.ndarray) -> np.ndarray:
        power = np.square(abs(fft.rfft(group, fft_length)))
        power = power.sum(axis=1) if n_blocks > 1 else power[:, 0]
        return np.asarray(fft.irfft(power, fft_length)[:, :length])

    group_size = ceil_div(_VALUES_PER_JOB, n_blocks * length)
    with use_thread_pool() if len(blocks) > group_size else nullcontext():  # a GPU fit has none
        products = map_groups(sum_lagged_products, blocks, group_size)
    return np.asarray(products / np.maximum(products[:, :1], min_power * n_blocks * length))


def compute_variance_inflation(autocorrelation: np.ndarray, order: int) -> np.ndarray:
    """The sum of `|autocorrelation|**order` over positive and negative lags; `order` is 3 or 4."""
    lagged = autocorrelation[:, 1:]
    squares = lagged * lagged
    return np.asarray(1 + 2 * np.vecdot(squares, squares if order == 4 else abs(lagged)))


def bound_effective_size(signals: np.ndarray, n_samples: int, order: int) -> np.ndarray:
    """The least effective size of any row, if no lag is more correlated than lags 1 and 2.

    `signals` is a contiguous part of `n_samples`. A narrow band has a high correlation at one of
    these two lags, whatever its frequency. The result has the shape (..., 1).
    """
    current = signals[..., 2:]
    products = np.maximum(
        abs(np.vecdot(current, signals[..., 1:-1])), abs(np.vecdot(current, signals[..., :-2]))
    )
    correlations = products / (np.vecdot(signals, signals) + 1e-20)
    correlation = correlations.max(axis=-1, keepdims=True).astype(float)
    return np.asarray(1 / (1 / n_samples + correlation**order))


def find_periodic(autocorrelation: np.ndarray) -> np.ndarray:
    """Mask the signals that recur after a quarter to a half of their length.

    With two or more periods, that range of lags contains a multiple of the period. The
    autocorrelation of a periodic signal does not decay, yet its moments have no sampling error.
    """
    length = autocorrelation.shape[1]
    lags = np.arange(length // 4, length // 2 + 1)
    return np.asarray(
        (autocorrelation[:, lags] / (1 - lags / length)).max(axis=1) > _MIN_RECURRENCE
    )


def estimate_size_from_batches(terms: np.ndarray, null_std: float) -> np.ndarray:
    """A lower confidence bound on the effective size of the mean of each row of `terms`.

    `null_std` is the standard deviation of one term. This needs no decay of the autocorrelation,
    so it suits tones in noise and modulated tones.
    """
    length = terms.shape[1] // _N_BATCHES
    means = terms[:, : length * _N_BATCHES].reshape(len(terms), _N_BATCHES, length).mean(axis=2)
    variance = _BATCH_ERROR_FACTOR**2 * means.var(axis=1, ddof=1) / _N_BATCHES
    return np.asarray(null_std**2 / (variance + 1e-20))
