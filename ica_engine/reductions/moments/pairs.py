"""Moments of pairs of outputs, for FastICA's saddle-point test. On a GPU each is one launch.

`unmixing` is `(n_matrices, n, n)`. The kernel takes it from the host, and returns host arrays.
"""

import numpy as np

from ...backends import cuda
from ...backends.arrays import Array, asarray_like, get_namespace, get_reference_array, to_host
from ...backends.linalg import BLOCK_MATRIX_THREADS
from ...backends.utils import ceil_div
from ...chunking.batches import PaddedBatch, get_sample_counts
from ...chunking.streams import Stream
from ...chunking.tiles import ArrayTuple
from . import reference

_TILE = 64  # samples of a tile, and rows of a group
_LANES = BLOCK_MATRIX_THREADS // _TILE
_BLOCKS_PER_MULTIPROCESSOR = 4
_MIN_TILES_PER_BLOCK = 4
_MAX_SAMPLES_PER_SUM = 2**14  # in one float32 register; the partial sums are added in float64


def compute_abs_covariance(whitened: Array, unmixing: Array) -> Array:
    """`reference.compute_abs_covariance`, by a kernel where one applies."""
    if whitened.shape[0] > _TILE or (gpu := _select_gpu(whitened, unmixing)) is None:
        return reference.compute_abs_covariance(whitened, unmixing)
    return _run_abs_covariance(gpu, whitened, unmixing)


def compute_fourth_moments(whitened: Array, unmixing: Array, partner: Array) -> ArrayTuple:
    """`reference.compute_fourth_moments`, for a `partner` that is its own inverse."""
    if (gpu := _select_gpu(whitened, unmixing)) is None:
        return reference.compute_fourth_moments(whitened, unmixing, partner)
    return _run_fourth_moments(gpu, whitened, unmixing, partner)


def _select_gpu(whitened: Array, unmixing: Array) -> cuda.Gpu | None:
    gpu = cuda.get_gpu(whitened)
    if gpu is None or cuda.get_gpu(unmixing) is not None or isinstance(whitened, Stream):
        return None
    if gpu.max_shared_bytes < _get_shared_bytes(max(whitened.shape[0], _TILE)):
        return None
    gpu.verify_kernel(KERNEL, whitened)
    return gpu


def _get_shared_bytes(n_channels: int) -> int:
    return 4 * (2 * n_channels + _TILE) * (_TILE + 4)


def _run_abs_covariance(gpu: cuda.Gpu, whitened: Array, unmixing: np.ndarray) -> Array:
    means = _compute_means(gpu, whitened, unmixing, None)
    mean_abs = means[..., -_LANES:].sum(axis=-1, keepdims=True)
    return means[..., :-_LANES] - mean_abs * mean_abs.mT


def _run_fourth_moments(
    gpu: cuda.Gpu, whitened: Array, unmixing: np.ndarray, partner: np.ndarray
) -> ArrayTuple:
    # Sorting the pairs to the front, each with adjacent rows, keeps every pair within one group.
    matrices, indices = np.ogrid[: len(partner), : partner.shape[1]]
    order = np.where(partner == indices, indices.size, np.minimum(partner, indices)).argsort(axis=1)
    positions = order.argsort(axis=1)
    partners = np.array(positions[matrices, partner[matrices, order]], np.int32, order="C")
    means = _compute_means(
        gpu, whitened, unmixing[matrices, order], asarray_like(partners, whitened)
    )
    means = means[matrices, positions]
    return tuple([lanes.sum(axis=-1) for lanes in np.split(means, 3, axis=-1)])


def _compute_means(
    gpu: cuda.Gpu, whitened: Array, unmixing: np.ndarray, partners: Array | None
) -> np.ndarray:
    """The columns of `kernels/pair_moments.cu`, averaged over the samples."""
    samples = gpu.make_contiguous(get_reference_array(whitened))
    (n, n_samples), n_matrices = whitened.shape, len(unmixing)
    n_groups = n_matrices * ceil_div(n, _TILE)
    occupancy_chunks = ceil_div(_BLOCKS_PER_MULTIPROCESSOR * gpu.multiprocessors, n_groups)
    max_chunks = ceil_div(n_samples, _MIN_TILES_PER_BLOCK * _TILE)
    min_chunks = ceil_div(n_samples, _MAX_SAMPLES_PER_SUM)
    n_chunks = min(max(min(occupancy_chunks, max_chunks), min_chunks), 65535)
    n_columns = n + _LANES if partners is None else 3 * _LANES
    partials = gpu.allocate_array((n_chunks, n_matrices, n, n_columns), samples)
    rows = asarray_like(np.array(unmixing, np.float32, order="C"), samples)
    is_batch = isinstance(whitened, PaddedBatch)
    arguments = (rows, partners, samples, partials, n, n_samples, is_batch * n * n_samples)
    grid = (n_groups, n_chunks)
    gpu.launch_kernel(KERNEL, grid, BLOCK_MATRIX_THREADS, _get_shared_bytes(n), arguments)
    xp = get_namespace(partials)
    totals = to_host(xp.sum(partials, axis=0, dtype=xp.float64))
    means: np.ndarray = totals / get_sample_counts(whitened, n_matrices)[:, None, None]
    return means


def _measure_error(gpu: cuda.Gpu, kernel: cuda.Kernel, probe: Array) -> float:
    rng, n = np.random.default_rng(0), _TILE - 3
    whitened = rng.laplace(size=(n, 5 * _TILE + 37), scale=0.5**0.5)
    unmixing, partner = rng.normal(size=(2, n, n)) / n**0.5, np.tile(np.arange(n)[::-1], (2, 1))
    samples = asarray_like(whitened.astype(np.float32), probe)
    actual = _run_fourth_moments(gpu, samples, unmixing, partner)
    expected = reference.compute_fourth_moments(whitened, unmixing, partner)
    actual += (_run_abs_covariance(gpu, samples, unmixing),)
    expected += (reference.compute_abs_covariance(whitened, unmixing),)
    return float(np.max(list(map(cuda.compute_max_error, actual, expected))))


_PARAMETERS = ("float32*", "int32*", "float32*", "float32*", "int32", "int64", "int64")
KERNEL = cuda.Kernel("pair_moments", str(_TILE // 16), _PARAMETERS, _measure_error, 2e-5)
