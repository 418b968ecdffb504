"""The equations that the cumulants of a mixture impose on its mixing directions.

Along a probe direction w, the cumulant of order d of independent sources is the sum over the
sources of c[d] (w · a)**d, for a mixing column a. Gaussian noise adds nothing above order 2. That
polynomial in w is determined by its values at enough probes, so no tensor is formed.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, solve_triangular

from ...backends.elementwise import normalize_rows
from ...chunking.tiles import map_groups

MAX_CHANNELS = 8  # the number of equations grows as its fourth power
# Order 4 alone leaves a one-parameter family of solutions for three sources in two channels, and
# for five in three. Symmetric sources have no odd cumulants, so orders up to 6 are needed there.
_MAX_CHANNELS_FOR_ORDER_6 = 4
_BLOCKS_PER_EQUATION = 8
_MAX_BLOCKS = 1024
_MIN_BLOCK_LENGTH = 4
_VALUES_PER_JOB = 2**15
_SHRINKAGE = 1e-3  # of each order's mean variance, which keeps the weights finite


class CumulantEquations(NamedTuple):
    """`targets` is the sum over orders d and sources of `c * operators[d] @ (probes @ a)**d`.

    The equations are weighted so that their sampling errors are white with unit variance.
    """

    probes: np.ndarray  # (n_probes, n_channels), unit rows
    orders: np.ndarray  # (n_orders,)
    operators: np.ndarray  # (n_orders, n_equations, n_probes)
    targets: np.ndarray  # (n_equations,)


def build_equations(whitened: np.ndarray) -> CumulantEquations | None:
    """From `(n_channels, n_samples)`, or None if there are too few samples to weight them."""
    n_channels, n_samples = whitened.shape
    orders = np.arange(3, 7 if n_channels <= _MAX_CHANNELS_FOR_ORDER_6 else 5)
    sizes = [math.comb(n_channels + order - 1, order) for order in orders]
    n_equations = sum(sizes)
    n_blocks = min(_BLOCKS_PER_EQUATION * n_equations, _MAX_BLOCKS)
    if n_samples < _MIN_BLOCK_LENGTH * n_blocks:
        return None
    probes = normalize_rows(np.random.default_rng(0).normal(size=(sizes[-1] * 3 // 2, n_channels)))
    sums = _sum_powers(whitened, probes, n_blocks, orders[-1])
    # The jackknife over contiguous blocks includes the effect of autocorrelation.
    totals = sums.sum(axis=1, keepdims=True)
    subsets = np.concatenate([totals, totals - sums], axis=1)
    cumulants = _convert_to_cumulants(subsets / subsets[0])
    bases = []  # from the values at the probes to orthonormal coordinates of the tensor
    for order, size in zip(orders, sizes, strict=True):
        values, vectors = np.linalg.eigh((probes @ probes.T) ** order)
        bases.append((vectors[:, -size:] / np.sqrt(values[-size:])).T)
    estimates = np.hstack([cumulants[d] @ basis.T for d, basis in zip(orders, bases, strict=True)])
    deviations = estimates[1:] - estimates[1:].mean(axis=0)
    # The factor also removes the bias of the inverse of a sample covariance.
    covariance = deviations.T @ deviations * (n_blocks - 1) / (n_blocks - n_equations - 2)
    variances = np.split(covariance.diagonal(), np.cumsum(sizes)[:-1])
    floor = np.repeat([_SHRINKAGE * part.mean() + 1e-12 for part in variances], sizes)
    factor = np.linalg.cholesky(covariance + np.diag(floor))
    operators = solve_triangular(factor, block_diag(*bases), lower=True)
    operators = np.stack(np.split(operators, len(orders), axis=1))
    return CumulantEquations(
        probes, orders, operators, solve_triangular(factor, estimates[0], lower=True)
    )


def _sum_powers(
    whitened: np.ndarray, probes: np.ndarray, n_blocks: int, max_order: int
) -> np.ndarray:
    """Each probe's power sums of orders 0 to `max_order`: (max_order + 1, n_blocks, n_probes)."""
    length = whitened.shape[1] // n_blocks
    blocks = whitened[:, : n_blocks * length].reshape(-1, n_blocks, length).swapaxes(0, 1)

    def sum_group(group: np.ndarray) -> np.ndarray:
        y = probes @ group.astype(float)
        powers = [np.ones(length), y, square := y * y, *([square * y] if max_order > 4 else [])]
        sums = [np.vecdot(powers[d // 2], powers[(d + 1) // 2]) for d in range(max_order + 1)]
        return np.stack(np.broadcast_arrays(*sums), axis=1)

    group_size = max(1, _VALUES_PER_JOB // (length * len(probes)))
    return np.asarray(map_groups(sum_group, blocks, group_size).swapaxes(0, 1))


def _convert_to_cumulants(moments: np.ndarray) -> np.ndarray:
    """The cumulants, from the raw moments with the order, from 0, along the first axis."""
    cumulants = moments.copy()
    for order in range(2, len(moments)):
        for k in range(1, order):
            cumulants[order] -= math.comb(order - 1, k - 1) * cumulants[k] * moments[order - k]
    return cumulants
