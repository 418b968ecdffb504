"""Bounded subsamples of a fit's outputs, on the host, for the tests that follow the fit."""

import numpy as np

from ...backends.arrays import Array, asarray_like, to_host
from ...backends.utils import ceil_div
from ...chunking.subsampling import N_BLOCKS, fetch_blocks

MAX_VALUES = 2**22  # in a subsample, however many components there are
_MIN_DEVICE_COMPONENTS = 384  # from here, the product takes the host longer than two transfers


def fetch_output_blocks(whitened: Array, unmixing: np.ndarray, max_samples: int) -> np.ndarray:
    """Contiguous blocks of `unmixing @ whitened`: float32, (n_outputs, n_blocks, block_length).

    Input with at most `max_samples` samples is one block. `whitened` may be a stack.
    """
    max_samples = min(max_samples, MAX_VALUES // unmixing.shape[-2])
    n_blocks = N_BLOCKS if whitened.shape[-1] > max_samples else 1
    outputs = unmix_subsample(fetch_blocks(whitened, max_samples), unmixing, whitened)
    return np.asarray(outputs.reshape(*unmixing.shape[:-1], n_blocks, -1))


def fetch_strided_outputs(
    whitened: Array, unmixing: np.ndarray, max_samples: int
) -> tuple[np.ndarray, int]:
    """Every `step`-th sample of `unmixing @ whitened` in float32, and `step`."""
    step = ceil_div(whitened.shape[1], min(max_samples, MAX_VALUES // len(unmixing)))
    return unmix_subsample(to_host(whitened[:, ::step]), unmixing, whitened), step


def unmix_subsample(samples: np.ndarray, unmixing: np.ndarray, whitened: Array) -> np.ndarray:
    """`unmixing @ samples` in float32, for `samples` that were fetched from `whitened`."""
    unmixing, samples = unmixing.astype(np.float32), samples.astype(np.float32, copy=False)
    if unmixing.shape[-2] < _MIN_DEVICE_COMPONENTS:
        return np.asarray(unmixing @ samples)
    return to_host(asarray_like(unmixing, whitened) @ asarray_like(samples, whitened))
