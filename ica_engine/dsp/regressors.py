"""Standardized witnesses and their pairwise products, read in chunks from the input array."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..backends import threads
from ..backends.arrays import Array, asarray_like, get_namespace, to_host
from ..backends.settings import jit_if_jax
from ..backends.signal import gather_standardized
from ..backends.utils import ceil_div, get_chunk_size, prefers_static_shapes
from ..chunking.streams import ArrayTuple, sum_partials

Chunks = list[tuple[int, int]]  # (start, stop)
NO_PAIRS = np.empty((0, 2), dtype=int)
_CPU_CHUNK_SIZE = 2**17  # values, to fill a cache
_DEVICE_CHUNK_SIZE = 2**21  # values, to saturate a device


class Patch(NamedTuple):
    """Replacement values for some rows of one column, in the units of the data."""

    column: int
    rows: np.ndarray  # ascending
    values: np.ndarray


@dataclass(frozen=True, eq=False)
class Regressors:
    """Regression terms: `columns` of `data`, then products of `pairs` of its columns."""

    data: Array  # (n_samples, n_channels), the only field that may be on a device
    rows: np.ndarray  # (n_positions,): indices into `data`, continued by `extrapolated_samples`
    mean: np.ndarray  # (n_channels,)
    scale: np.ndarray  # (n_channels,)
    columns: np.ndarray  # (n_linear_terms,)
    pairs: np.ndarray = field(default_factory=lambda: NO_PAIRS)  # (n_products, 2)
    extrapolated_samples: np.ndarray | None = None  # (n_factors, n_extrapolated), standardized
    patches: tuple[Patch, ...] = ()  # at most one for each column

    @classmethod
    def from_data(cls, data: Array, rows: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> Self:
        """One linear term per column, and no products."""
        return cls(data, rows, np.asarray(mean, float), scale, np.arange(len(mean)))

    def with_rows(self, rows: np.ndarray) -> Self:
        return replace(self, rows=rows)

    def with_pairs(self, pairs: np.ndarray) -> Self:
        return replace(self, pairs=pairs)

    def with_patches(self, patches: Iterable[Patch]) -> Self:
        """`patches` must not overlap, and those of one column must be in ascending order."""
        by_column: dict[int, list[Patch]] = {}
        for patch in patches:
            by_column.setdefault(patch.column, []).append(patch)
        merged = (
            Patch(
                column, np.concatenate([p.rows for p in x]), np.concatenate([p.values for p in x])
            )
            for column, x in by_column.items()
        )
        return replace(self, patches=tuple(merged))

    def select_terms(self, mask: Array) -> Self:
        """`mask` is a host array of shape `(n_terms,)`."""
        split = len(self.columns)
        return replace(self, columns=self.columns[mask[:split]], pairs=self.pairs[mask[split:]])

    @cached_property
    def factors(self) -> Self:
        """One linear term for each column that any term uses."""
        if not len(self.pairs):
            return self
        return replace(self, columns=np.union1d(self.columns, self.pairs), pairs=NO_PAIRS)

    @property
    def n_terms(self) -> int:
        return len(self.columns) + len(self.pairs)

    @property
    def values_per_chunk(self) -> int:
        return get_chunk_size(self.data, _CPU_CHUNK_SIZE, _DEVICE_CHUNK_SIZE, _DEVICE_CHUNK_SIZE)

    def get_chunks(self, n_signals: int, min_length: int, first: int = 0) -> Chunks:
        """Split the positions from `first` on into chunks, for `n_signals` values per position.

        On a device the last chunk overruns the end, so that all have one shape and compile once.
        """
        total, max_length = len(self.rows), max(self.values_per_chunk // n_signals, min_length)
        length = ceil_div(total, ceil_div(total, max_length))
        end = total + length if prefers_static_shapes(self.data) else total
        return [(start, min(start + length, end)) for start in range(first, total, length)]

    def read_slice(self, start: int, stop: int) -> Array:
        """Shape `(n_terms, stop - start)`. Positions out of range repeat the edge sample."""
        rows = slice_clamped(self.rows, start, stop)
        is_range = start >= 0 and stop <= len(self.rows) and rows[-1] - rows[0] == len(rows) - 1
        return self.read_rows(rows, is_range)

    def read_rows(self, rows: np.ndarray, is_range: bool = False) -> Array:
        """The terms at the given `rows` of `data`, of shape `(n_terms, len(rows))`."""
        data, columns, extra = self.data, self.factors.columns, self.extrapolated_samples
        factors = gather_standardized(data, rows, columns, self.mean, self.scale, extra, is_range)
        if self.patches:
            factors = self._apply_patches(factors, rows)
        if not len(self.pairs):
            return factors
        indices = (np.searchsorted(columns, x) for x in (self.columns, *self.pairs.T))
        return _build_terms(factors, *indices)

    def _apply_patches(self, factors: Array, rows: np.ndarray) -> Array:
        columns, first, last, values = self.factors.columns, rows.min(), rows.max(), None
        for column, patch_rows, patch_values in self.patches:
            if np.ptp(patch_rows.searchsorted([first, last + 1])) and column in columns:
                values = np.full(factors.shape, np.nan) if values is None else values
                indices = np.minimum(patch_rows.searchsorted(rows), len(patch_rows) - 1)
                is_patched = patch_rows[indices] == rows
                centered = patch_values[indices[is_patched]] - self.mean[column]
                values[columns.searchsorted(column), is_patched] = centered / self.scale[column]
        if values is None:
            return factors
        xp, replacements = get_namespace(factors), asarray_like(values, factors)
        return xp.where(xp.isnan(replacements), factors, replacements)


@jit_if_jax()
def _build_terms(factors: Array, *indices: Array) -> Array:
    """`indices` into `factors`: the linear terms, and the products' first and second factors."""
    xp = get_namespace(factors)
    linear, products, second = (xp.take(factors, asarray_like(i, factors), axis=0) for i in indices)
    products *= second
    return xp.concat([linear, products]) if linear.shape[0] else products


def slice_clamped(x: np.ndarray, start: int, stop: int) -> np.ndarray:
    """`x[..., start:stop]`, repeating the edge value for indices out of range."""
    if start >= 0 and stop <= x.shape[-1]:
        return x[..., start:stop]
    return x.take(np.arange(start, stop), axis=-1, mode="clip")


def sum_chunks(reduce_chunk: Callable[[int, int], ArrayTuple], chunks: Chunks) -> ArrayTuple:
    """Sum `reduce_chunk(start, stop)` over `chunks`, and return the sums on the host."""
    partials = threads.parallel_map(lambda chunk: reduce_chunk(*chunk), chunks)
    return tuple(map(to_host, sum_partials(partials)))
