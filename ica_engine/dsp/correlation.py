"""Cross-correlation of the columns of `(n_samples, n_signals)` arrays, in their memory layout."""

import numpy as np

from ..backends.arrays import Array, to_host
from ..backends.settings import jit_if_jax
from ..backends.signal import dot_columns
from ..backends.utils import get_chunk_size
from ..chunking.tiles import ArrayTuple, split_range
from .convolution import correlate_valid, get_block_length
from .regressors import sum_chunks
from .stft import pad_zeros

_BLOCKS_PER_CHUNK = 16  # on NumPy
_MIN_CHUNK_LENGTH = 2**14


def correlate_columns(a: Array, b: Array, max_lag: int) -> np.ndarray:
    """`sum(a[t, i] * b[t + lag, j])` on the host, indexed `[lag, i, j]`, for `lag <= max_lag`."""
    if not max_lag:
        return to_host(dot_columns(a, b))[None]
    n_samples = a.shape[0]
    length = max(_BLOCKS_PER_CHUNK * (get_block_length(max_lag) - max_lag), _MIN_CHUNK_LENGTH)
    length = get_chunk_size(a, cpu=length, gpu=n_samples, xla=n_samples)

    def reduce_chunk(start: int, stop: int) -> ArrayTuple:
        b_chunk = b[start : min(stop + max_lag, n_samples), :]
        return (_correlate_chunk(a[start:stop, :], b_chunk, max_lag),)

    return np.asarray(sum_chunks(reduce_chunk, split_range(n_samples, length))[0])


@jit_if_jax("max_lag")
def _correlate_chunk(a: Array, b: Array, max_lag: int) -> Array:
    return correlate_valid(a.mT, pad_zeros(b.mT, 0, a.shape[0] + max_lag - b.shape[0]))
