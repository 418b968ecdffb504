"""The L1 distance between the joint histogram of two outputs and the product of its marginals.

This is the Array API implementation: the CPU and JAX path, and the kernels' reference.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends import native
from ...backends.arrays import Array, get_device, get_namespace
from ...backends.indexing import bincount
from ...backends.loop import vmap
from ...backends.utils import ceil_div, get_chunk_size, prefers_static_shapes
from ...chunking.tiles import map_groups
from ..strips import get_workspace

_CPU_SAMPLES_PER_CHUNK = 2**18
_GPU_SAMPLES_PER_CHUNK = 2**22
_BIN_ROUNDING_MARGIN = 0.01
_DIRECTIONS = np.array([[np.cos(a), np.sin(a)] for a in np.arange(8) * np.pi / 4], np.float32)
_NEXT_VERTEX = np.roll(np.arange(8), -1)


class Pairs(NamedTuple):
    """Pairs of signals, preprocessed for repeated histogram evaluations."""

    samples: Array  # float32 (n_pairs, 3, n_samples): a row of ones makes an affine map one product
    outermost: tuple[Array, ...]  # per pair, (2, n) samples that include the convex hull's vertices


def get_bins_per_range(n_samples: int) -> float:
    """An output's range divided by its bin width. The last bin is only partly covered."""
    return float(1.87 * (n_samples - 1) ** 0.4)


def count_bins(n_samples: int) -> int:
    return int(get_bins_per_range(n_samples) + _BIN_ROUNDING_MARGIN) + 1


def prepare_pairs(signals: Array) -> Pairs:
    """Prepare `(n_pairs, 2, n_samples)` signals that are finite, centered and nearly white."""
    xp = get_namespace(signals)
    float32_signals = xp.asarray(signals, dtype=xp.float32)
    samples = xp.concat([float32_signals, xp.ones_like(float32_signals[:, :1, :])], axis=1)
    pairs = [samples[i, :2, :] for i in range(samples.shape[0])]
    outermost = pairs if prefers_static_shapes(samples) else map(_drop_interior, pairs)
    return Pairs(samples, tuple(outermost))


def _drop_interior(pair: np.ndarray) -> np.ndarray:
    """Akl-Toussaint heuristic: drop the `(2, n)` samples inside the octagon of extreme points."""
    vertices = pair.take((_DIRECTIONS @ pair).argmax(axis=1), axis=1)
    dx, dy = vertices[:, _NEXT_VERTEX] - vertices
    normals = np.array([dy, -dx]).T
    outside = (normals @ pair > np.vecdot(normals, vertices.T)[:, None]).any(axis=0)
    return np.concatenate([vertices, pair[:, outside]], axis=1)


def compute_dependence(pairs: Pairs, candidates: Array) -> Array:
    """The dependence under each of `(n_pairs, population, 2, 2)` float32 matrices."""
    population, n_samples = candidates.shape[1], pairs.samples.shape[2]
    transforms = [
        _compute_bin_transforms(candidates[i, ...], outermost, n_samples)
        for i, outermost in enumerate(pairs.outermost)
    ]
    chunk_size = get_chunk_size(candidates, _CPU_SAMPLES_PER_CHUNK, _GPU_SAMPLES_PER_CHUNK)
    group_size = ceil_div(population, ceil_div(population * max(n_samples, 1000), chunk_size))

    def score_pair(samples: Array, pair_transforms: Array) -> Array:
        return map_groups(partial(_score_group, samples), pair_transforms, group_size)

    return vmap(score_pair, pairs.samples, get_namespace(candidates).stack(transforms))


def _compute_bin_transforms(candidates: Array, outermost: Array, n_samples: int) -> Array:
    """The `(population, 2, 3)` affine maps from samples to fractional bin indices."""
    xp = get_namespace(candidates)
    rows = xp.reshape(candidates, (-1, 2))
    outputs = rows @ outermost
    low, high = xp.min(outputs, axis=1, keepdims=True), xp.max(outputs, axis=1, keepdims=True)
    gain = get_bins_per_range(n_samples) / xp.where(high > low, high - low, xp.inf)
    return xp.reshape(gain * xp.concat([rows, -low], axis=1), (-1, 2, 3))


def count_reference_cells(samples: Array, transforms: Array, n_bins: int) -> Array:
    """The flattened `(n_transforms, n_bins, n_bins)` joint histograms of `transforms @ samples`."""
    xp, n_cells = get_namespace(samples), transforms.shape[0] * n_bins**2
    index_dtype = xp.int16 if n_bins**2 < 2**15 else xp.int32
    # The cast truncates toward zero, so a minimum that was rounded below zero falls in bin 0.
    bins = xp.astype(xp.reshape(transforms, (-1, 3)) @ samples, index_dtype)
    cells = bins[0::2, :] * n_bins
    cells += bins[1::2, :]
    offsets = xp.arange(0, n_cells, n_bins**2, device=get_device(samples))
    return bincount(xp.reshape(cells + offsets[:, None], (-1,)), n_cells)


def count_cells(samples: Array, transforms: Array, n_bins: int) -> Array:
    """`count_reference_cells`, by the Numba kernel where there is one."""
    name = "joint_histogram.count_cells"
    if not (kernel := native.select_kernels(samples) and native.get_kernel(name, samples.dtype)):
        return count_reference_cells(samples, transforms, n_bins)
    samples, transforms = (np.ascontiguousarray(x, np.float32) for x in (samples, transforms))
    counts = np.zeros(len(transforms) * n_bins**2, np.int32)
    addresses = samples.ctypes.data, *get_workspace(), counts.ctypes.data, transforms.ctypes.data
    kernel(*addresses, len(transforms), samples.shape[1], n_bins)
    return counts


def _score_group(samples: Array, transforms: Array) -> Array:
    xp, group_size, n_samples = get_namespace(samples), transforms.shape[0], samples.shape[1]
    n_bins = count_bins(n_samples)
    counts = count_cells(samples, transforms, n_bins)
    joint = xp.reshape(xp.astype(counts, xp.float32), (group_size, n_bins, n_bins))
    ones = xp.ones((n_bins, 1), dtype=xp.float32, device=get_device(samples))
    joint -= (joint @ ones) * (ones.mT @ joint / n_samples)
    return xp.sum(xp.abs(joint) @ ones, axis=(1, 2)) / n_samples
