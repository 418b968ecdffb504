"""A learned contrast for each output: a quadratic spline G, stored as a lookup table.

With d = y - location, the bins are uniform in d / (scale + |d|), so they are narrow near the
location and still cover every outlier.
"""

from typing import NamedTuple

import numpy as np

from ..backends.arrays import (
    Array,
    get_device,
    get_namespace,
    get_reference_array,
    get_widest_float,
)
from ..backends.elementwise import row_dot
from ..backends.host_state import get_sample_dtype, place_state, upload_tree
from ..backends.indexing import bincount, gather
from ..chunking.tiles import ArrayTuple, compute_gram, sum_tiles
from ..cpu_kernels.layout import N_BINS as N_BINS
from ..cpu_kernels.layout import RECORD_LENGTH

N_FEATURES = 4
_WARP_SCALE = N_BINS / 2 - 0.5  # the outermost bins are half as wide, so rounding stays in range

# The edges are in units of the scale. The first and last are finite substitutes for infinity.
_WARPED_EDGES = (np.clip(np.arange(N_BINS + 1.0), 0.75, N_BINS - 0.75) - N_BINS / 2) / _WARP_SCALE
BIN_EDGES = _WARPED_EDGES / (1 - abs(_WARPED_EDGES))
BIN_CENTERS, BIN_WIDTHS = (BIN_EDGES[1:] + BIN_EDGES[:-1]) / 2, np.diff(BIN_EDGES)


class ScoreTable(NamedTuple):
    """Replaces a `Contrast` in the moments pass, with a separate spline for each row of outputs."""

    location_scale: Array  # (n_rows, 2)
    pieces: Array  # (n_rows, 3, N_BINS): G = constant + linear d + quadratic d² / 2 in each bin

    @property
    def fun(self) -> str:
        return "table"

    def select_rows(self, start: int, stop: int) -> "ScoreTable":
        return ScoreTable(self.location_scale[start:stop, :], self.pieces[start:stop, ...])

    def compute_terms(self, y: Array, with_likelihood: bool) -> ArrayTuple:
        """`Contrast.compute_terms` with the likelihood, for `y` of shape `(n_rows, n_samples)`."""
        xp, center = get_namespace(y), self.location_scale[:, 0]
        y -= center[:, None]
        bins = _find_bins(y, self.location_scale, 3 * N_BINS)
        constant, linear, quadratic = self._flatten_pieces()
        g = gather(quadratic, bins)
        sum_g_prime = xp.sum(g, axis=-1)
        g *= y
        moment1, moment2 = xp.sum(g, axis=-1), row_dot(g, y)
        g += gather(linear, bins)
        sum_contrast = xp.sum(gather(constant, bins), axis=-1) + row_dot(g, y) - moment2 / 2
        return g, sum_g_prime, sum_contrast, moment2 + center * (2 * moment1 + center * sum_g_prime)

    def evaluate_centered(self, distances: Array) -> tuple[Array, Array]:
        """G and g for each of the `(n_rows, n_samples)` outputs, given minus their locations."""
        bins = _find_bins(distances, self.location_scale, 3 * N_BINS)
        contrast, g, half_change = (gather(part, bins) for part in self._flatten_pieces())
        half_change *= distances
        half_change *= 0.5
        g += half_change
        contrast += g * distances
        g += half_change
        return contrast, g

    def interleave_pieces(self, dtype: np.dtype) -> np.ndarray:
        """NumPy `pieces` as the Numba kernels read them: `(n_rows, N_BINS, RECORD_LENGTH)`."""
        records = np.zeros((len(self.pieces), N_BINS, RECORD_LENGTH), dtype)
        records.mT[:, :3] = self.pieces
        return records

    def _flatten_pieces(self) -> tuple[Array, Array, Array]:
        """The constant, linear and quadratic coefficients, by `3 * N_BINS * row + bin`."""
        flat = get_namespace(self.pieces).reshape(self.pieces, (-1,))
        return flat, flat[N_BINS:], flat[2 * N_BINS :]


def _find_bins(distances: Array, location_scale: Array, row_stride: int) -> Array:
    """The bin of each of `(n_rows, n_samples)` distances, plus `row_stride` times its row index."""
    xp = get_namespace(distances)
    denominator = xp.abs(distances)
    denominator += location_scale[:, 1:]
    positions = distances / denominator
    positions *= _WARP_SCALE
    positions += N_BINS / 2
    bins = xp.astype(positions, xp.int32)
    rows = xp.arange(location_scale.shape[0], dtype=xp.int32, device=get_device(location_scale))
    bins += row_stride * rows[:, None]
    return bins


def count_output_bins(outputs: Array, location_scale: Array, weights: Array | None = None) -> Array:
    """The number of `(n_rows, n_samples)` outputs in each bin: `(n_rows, N_BINS)`.

    `weights`, `(n_groups, n_samples)`, are the sample weights of equal groups of consecutive rows.
    """
    xp, n_rows = get_namespace(outputs), outputs.shape[0]
    bins = _find_bins(outputs - location_scale[:, :1], location_scale, N_BINS)
    if weights is not None:
        weights = xp.astype(weights, get_widest_float(weights))
        weights = xp.reshape(xp.repeat(weights, n_rows // weights.shape[0], axis=0), (-1,))
    return xp.reshape(bincount(xp.reshape(bins, (-1,)), n_rows * N_BINS, weights), (n_rows, N_BINS))


def compute_feature_covariance(whitened: Array, unmixing: Array, centers: Array) -> Array:
    """Per `(n, n)` matrix, the covariance of `N_FEATURES` bounded functions of each output.

    It is where `place_state` puts a matrix of its size.
    """
    xp, dtype = get_namespace(unmixing), get_sample_dtype(whitened, unmixing)
    footprint = N_FEATURES * unmixing.shape[0] * unmixing.shape[1]
    unmixing, centers = upload_tree(
        (xp.astype(unmixing, dtype), xp.astype(centers, dtype)), whitened
    )

    def reduce_tile(tile: Array) -> ArrayTuple:
        xp = get_namespace(tile)
        y = xp.clip(unmixing @ get_reference_array(tile) - centers, -4.0, 4.0)
        phase = 2.5 * y
        features = xp.concat((y, xp.abs(y), xp.cos(phase), xp.sin(phase)), axis=1)
        return compute_gram(features), xp.sum(features, axis=-1, keepdims=True)

    sums = sum_tiles(reduce_tile, (whitened,), 1, footprint)
    products, total = place_state(sums, whitened, footprint * N_FEATURES * unmixing.shape[1])
    mean = total / whitened.shape[1]
    return products / whitened.shape[1] - mean * mean.mT
