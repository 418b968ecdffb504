"""The moments of the tanh ridges on which a complex output's score function is fitted."""

import numpy as np

from ..backends import native
from ..backends.arrays import Array, get_namespace
from ..backends.elementwise import tanh
from ..backends.host_state import offload_to_samples
from ..chunking.tiles import ArrayTuple, compute_gram, sum_tiles
from ..cpu_kernels.layout import BLOCK_ROWS, EXTRA_SUMS
from .strips import can_fuse_pass, run_pass


def sum_ridges(samples: Array, linear: Array, weights: Array) -> ArrayTuple:
    """The sums of t z' and t t' over the samples z, for t = tanh(`weights @ linear @ z`).

    `linear` is (..., 3, n_channels), and `weights` is (n_ridges, 3), with a multiple of
    `BLOCK_ROWS` ridges. Both have the dtype of `samples`.
    """
    # Only float32 has a kernel, so the workspace for as many float64 channels holds the ridges too.
    kernel = can_fuse_pass(samples) and native.get_kernel("ridges.sum_ridges", samples.dtype)
    if not kernel:
        return sum_reference_ridges(samples, weights @ linear)
    n_channels, n_ridges = len(samples), len(weights)
    rows = np.ascontiguousarray(linear).reshape(-1, n_channels)
    shape = len(rows) // 3, n_ridges // BLOCK_ROWS, n_channels + n_ridges + EXTRA_SUMS, BLOCK_ROWS
    blocks = run_pass(kernel, samples, (rows, np.ascontiguousarray(weights)), shape, (n_ridges,))
    sums = blocks.mT.reshape(*linear.shape[:-2], n_ridges, -1)
    lower = sums[..., n_channels : n_channels + n_ridges]
    return sums[..., :n_channels], np.where(np.tri(n_ridges, dtype=bool), lower, lower.mT)


@offload_to_samples
def sum_reference_ridges(samples: Array, ridges: Array) -> ArrayTuple:
    """`sum_ridges`, for `ridges = weights @ linear`."""
    xp, shape = get_namespace(samples), ridges.shape
    flat = xp.reshape(ridges, (-1, shape[-1]))

    def reduce_tile(tile: Array) -> ArrayTuple:
        features = tanh(flat @ tile)
        stacked = xp.reshape(features, (-1, shape[-2], tile.shape[1]))
        return features @ tile.mT, compute_gram(stacked)

    cross, gram = sum_tiles(reduce_tile, (samples,), 1, flat.shape[0])
    return xp.reshape(cross, shape), xp.reshape(gram, (*shape[:-1], shape[-2]))
