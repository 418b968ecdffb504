"""Batches whose elements have different whitened samples, usable wherever one array is.

A pass multiplies its rows, ordered by batch element, by a tile. If it uses `batched_matmul`, and
each of its sums has the row axis first, then neither it nor its solver needs any other change.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Self

import numpy as np

from ..backends import cuda
from ..backends.arrays import (
    Array,
    ArrayProxy,
    DType,
    asarray_like,
    get_namespace,
    get_widest_float,
    is_jax,
    to_host,
)
from ..backends.elementwise import matmul_transposed
from ..backends.host_state import take_leading
from ..backends.memory import get_cache_limit_bytes
from ..backends.utils import ceil_div
from .streams import ArrayTuple

_MAX_CPU_BATCH_VALUES = 2**21  # so that a batch stays in the last-level cache between passes
_MAX_ELEMENT_VALUES = 2**18  # above this, a pass costs more than its Python overhead
MAX_BATCH_COMPONENTS = 32  # the channel limit of the fused kernels for a batch


@dataclass(frozen=True, eq=False)
class PaddedBatch(ArrayProxy):
    """Zero-padded recordings. `shape` is that of one element: `(n_channels, max_length)`."""

    reference: Array  # (n_batch, n_channels, max_length)
    lengths: Array | None = None  # (n_batch,), before zero padding; None if there is no padding

    ndim = 2

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.reference.shape[1:])

    @property
    def dtype(self) -> DType:
        return self.reference.dtype

    def __getitem__(self, index: tuple[slice, slice]) -> "PaddedBatch":
        """Strided subsampling: `index` must be `[:, ::step]`."""
        step = index[1].step
        assert index == (slice(None), slice(None, None, step))
        lengths = None if self.lengths is None else ceil_div(self.lengths, step)
        return PaddedBatch(self.reference[:, :, ::step], lengths)

    def astype(self, dtype: DType) -> Self:
        return replace(self, reference=get_namespace(self).astype(self.reference, dtype))

    def sum(self, function: Callable[[Array], ArrayTuple]) -> ArrayTuple:
        """Each element's sums without its padding, rescaled to `max_length` samples.

        `function` maps `(n_batch, n_channels, n_samples)` to sums whose first axis is by element.
        """
        xp, samples, lengths = get_namespace(self), self.reference, self.lengths
        sums = function(samples)
        if lengths is None:
            return sums
        max_length, lengths = self.shape[1], lengths[:, None]

        def remove_padding(total: Array, zero_sum: Array) -> Array:
            shape = (lengths.shape[0], -1)
            valid = xp.reshape(total, shape) - (max_length - lengths) * xp.reshape(zero_sum, shape)
            return xp.reshape(valid * (max_length / lengths), total.shape)

        return tuple(map(remove_padding, sums, function(xp.zeros_like(samples[:, :, :1]))))

    def take_active(self, indices: Array) -> "PaddedBatch":
        lengths = None if self.lengths is None else take_leading(self.lengths, indices)
        return PaddedBatch(take_leading(self.reference, indices), lengths)


def batched_matmul(rows: Array, tile: Array, transposed: bool = False) -> Array:
    """`rows @ tile`, or `rows @ tile.mT`. In a batch, each element's rows multiply its samples."""
    if not isinstance(tile, PaddedBatch):
        return matmul_transposed(rows, tile) if transposed else rows @ tile
    xp, samples = get_namespace(rows), tile.reference
    grouped = xp.reshape(rows, (samples.shape[0], -1, rows.shape[-1]))
    return xp.reshape(batched_matmul(grouped, samples, transposed), (*rows.shape[:-1], -1))


def get_sample_counts(whitened: Array, n_batch: int) -> np.ndarray:
    """The number of samples of each batch element without padding: `(n_batch,)`, on the host."""
    if isinstance(whitened, PaddedBatch) and whitened.lengths is not None:
        return to_host(whitened.lengths)
    return np.full(n_batch, float(whitened.shape[1]))


def get_batch_size(shape: tuple[int, int], n_copies: int, reference: Array) -> int:
    """How many `(n_components, n_samples)` recordings to batch, with `n_copies` restarts each."""
    n_values = math.prod(shape)
    if shape[0] > MAX_BATCH_COMPONENTS or n_values > _MAX_ELEMENT_VALUES:
        return 1
    # Per value: float64 and float32 copies, and the same again for the active elements.
    capacity = get_cache_limit_bytes(reference) // 24
    if cuda.get_gpu(reference) is None:
        capacity = min(capacity, _MAX_CPU_BATCH_VALUES)
    return max(1, capacity // (n_values * n_copies))


def stack_recordings(arrays: Sequence[np.ndarray], n_copies: int, reference: Array) -> PaddedBatch:
    """Batch `(n_channels, length)` arrays on the device of `reference`, each `n_copies` times."""
    lengths = np.repeat([array.shape[1] for array in arrays], n_copies)
    samples = np.empty((len(arrays), len(arrays[0]), lengths.max()), arrays[0].dtype)
    for padded, array in zip(samples, arrays, strict=True):
        padded[:, : array.shape[1]], padded[:, array.shape[1] :] = array, 0
    samples = asarray_like(samples, reference)
    if n_copies > 1:
        indices = np.arange(len(lengths)) // n_copies
        samples = get_namespace(reference).take(samples, asarray_like(indices, reference), axis=0)
    if is_jax(reference):
        _register_pytree()
    if lengths.min() == lengths.max():
        return PaddedBatch(samples)
    return PaddedBatch(samples, asarray_like(lengths, reference, get_widest_float(reference)))


def tile_for_batch(matrices: np.ndarray, whitened: Array) -> Array:
    """Move `(n_restarts, n, n)` matrices to the device of `whitened`, repeated per recording."""
    if isinstance(whitened, PaddedBatch):
        matrices = np.tile(matrices, (whitened.reference.shape[0] // len(matrices), 1, 1))
    return asarray_like(matrices, whitened, get_widest_float(whitened))


@cache
def _register_pytree() -> None:
    import_module("jax").tree_util.register_dataclass(PaddedBatch, ["reference", "lengths"], [])
