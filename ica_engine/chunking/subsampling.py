"""Subsampling that preserves the temporal structure of a signal."""

from dataclasses import replace

import numpy as np

from ..backends.arrays import Array, asarray_like, get_namespace, is_cupy, to_host
from .dask import DaskStream
from .streams import Stream

N_BLOCKS = 8


def subsample_blocks(x: Array, max_samples: int) -> Array:
    """Reduce `(n_channels, n_samples)` to `N_BLOCKS` evenly spaced contiguous blocks, in float32.

    Input with at most `max_samples` samples is only cast. `x` may be a stack.
    """
    xp = get_namespace(x)
    if x.shape[-1] > max_samples:
        blocks = _select_blocks(x.shape[-1], max_samples)
        if is_cupy(x):  # one launch instead of one for each block
            x = xp.take(x, asarray_like(np.r_[*blocks], x), axis=1)
        else:
            x = xp.concat([x[..., block] for block in blocks], axis=-1)
    return xp.astype(x, xp.float32, copy=False)


def fetch_blocks(x: Array, max_samples: int) -> np.ndarray:
    """`subsample_blocks` on the host, for a stream too."""
    if not isinstance(x, Stream):
        return to_host(subsample_blocks(x, max_samples))
    blocks = _select_blocks(x.shape[1], max_samples)
    if isinstance(x, DaskStream):  # in one graph, a chunk that blocks share is computed once
        source = x.source[np.concatenate([x.rows[block] for block in blocks])]
        x, blocks = replace(x, source=source, rows=range(len(source))), [slice(None)]
    return np.concatenate([to_host(x[:, block]) for block in blocks], axis=1, dtype=np.float32)


def _select_blocks(n_samples: int, max_samples: int) -> list[slice]:
    if n_samples <= max_samples:
        return [slice(None)]
    length = max_samples // N_BLOCKS
    starts = [i * (n_samples - length) // (N_BLOCKS - 1) for i in range(N_BLOCKS)]
    return [slice(start, start + length) for start in starts]
