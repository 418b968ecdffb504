"""Calls the Numba kernel that replaces `reference.sum_moments`."""

import numpy as np

from ...backends import native
from ...backends.arrays import Array
from ...backends.utils import ceil_div
from ...chunking.batches import PaddedBatch
from ...chunking.tiles import ArrayTuple, sum_blocks
from ...cpu_kernels.layout import BLOCK_ROWS, EXTRA_SUMS, TABLE
from ..contrasts import BUILT_IN, AnyContrast
from ..score_table import ScoreTable
from ..strips import run_pass
from . import reference


def sum_moments(
    whitened: Array, rows: np.ndarray, contrast: AnyContrast, with_likelihood: bool
) -> ArrayTuple:
    """`reference.sum_moments` on NumPy, for any contrast but a callable."""
    if isinstance(contrast, ScoreTable):
        kind, n_row_sums = TABLE, 3
        parameters = np.ascontiguousarray(contrast.location_scale, rows.dtype)
        records = contrast.interleave_pieces(rows.dtype)
    else:
        kind, n_row_sums = BUILT_IN.index(contrast.fun), 3 if with_likelihood else 1
        parameters = records = np.full(len(rows), contrast.alpha, rows.dtype)
    operands, n_channels = (np.ascontiguousarray(rows), parameters, records), rows.shape[1]

    def reduce_block(block: np.ndarray) -> ArrayTuple:
        kernel = native.get_kernel("passes.sum_moments", block.dtype)  # a Dask worker loads its own
        if kernel is None:
            samples = block if block.ndim == 2 else PaddedBatch(block)
            return reference.sum_moments(samples, rows, contrast, with_likelihood)
        n_rows = len(rows) if block.ndim == 2 else len(rows) // len(block)
        shape = ceil_div(n_rows, BLOCK_ROWS), n_channels + EXTRA_SUMS, BLOCK_ROWS
        blocks = run_pass(kernel, block, operands, shape, (kind, int(with_likelihood)))
        sums = blocks.mT.reshape(len(blocks), -1, shape[1])[:, :n_rows].reshape(len(rows), -1)
        return sums[:, :n_channels], *sums.T[-3:][:n_row_sums]

    return sum_blocks(reduce_block, whitened)
