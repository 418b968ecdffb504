"""The moments pass: project the whitened samples, apply a contrast, and average.

Whitened samples are stored as `(n_channels, n_samples)`, so that each output is a contiguous row.
"""

from typing import NamedTuple

from ...backends import cuda
from ...backends.arrays import Array, DType, get_namespace, get_reference_array
from ...backends.host_state import offload_to_samples, take_leading
from ...chunking.batches import PaddedBatch
from ...chunking.streams import Stream
from ...chunking.tiles import can_group_rows, map_tiles, split_range, sum_blocks
from ..contrasts import AnyContrast, Contrast
from ..score_table import ScoreTable
from ..strips import can_fuse_pass
from . import cpu, reference
from . import cuda as moments_cuda
from .wide import encode_contrast

_MAX_ROWS_PER_PASS = 2048  # bounds the size of the partial sums, and keeps tiles long
_MAX_WEIGHTS_PER_GPU_PASS = 2**19


class Moments(NamedTuple):
    """Means over the samples z, for each row w, with y = w · z and contrast G with G' = g."""

    mean_g_z: Array  # g(y) z: (n_batch, n_rows, n_channels)
    mean_g_prime: Array  # g'(y): (n_batch, n_rows), as are the next two
    mean_contrast: Array | None = None  # G(y), for a likelihood
    curvature: Array | None = None  # g'(y) y², for a likelihood's Hessian


class Samples(NamedTuple):
    """Whitened samples, and whether a pass over them may use tensor cores."""

    whitened: Array
    tensor_cores: bool = False
    covariance: Array | None = None  # of a subsample, which is only approximately white
    packed: Array | None = None  # a float16 copy, without which each tensor-core pass makes one

    def take_active(self, indices: Array) -> "Samples":
        """Narrow a batch of recordings. Other samples are common to all batch elements."""
        if not isinstance(self.whitened, PaddedBatch):
            return self
        covariance, packed = (
            None if array is None else take_leading(array, indices)
            for array in (self.covariance, self.packed)
        )
        return Samples(self.whitened.take_active(indices), self.tensor_cores, covariance, packed)


def to_pass_layout(whitened: Array, dtype: DType) -> Array:
    """Copy a `(n_channels, n_samples)` view to C order and `dtype`, for the fastest passes."""
    if isinstance(whitened, PaddedBatch):
        return whitened.astype(dtype)
    n_channels = whitened.shape[0]
    return map_tiles(lambda tile: tile, (whitened,), 1, n_channels, (n_channels, -1), dtype)


def subsample_strided(samples: Samples, stride: int) -> Samples:
    """Every `stride`-th sample."""
    if stride == 1:
        return samples
    subsample = to_pass_layout(samples.whitened[:, ::stride], samples.whitened.dtype)
    samples = samples._replace(whitened=subsample, packed=None)
    return enable_tensor_cores(samples) if samples.tensor_cores else samples


def subsample_fits_memory(whitened: Array, stride: int) -> bool:
    """Whether `subsample_strided` returns an array, and not a stream that rereads its file."""
    return not isinstance(whitened, Stream) or whitened.can_materialize(whitened.rows[::stride])


def prefers_tensor_cores(whitened: Array, contrast: Contrast) -> bool:
    gpu = cuda.get_gpu(whitened)
    if gpu is None or callable(contrast.fun):
        return False
    return moments_cuda.gains_from_tensor_cores(gpu, whitened)


def enable_tensor_cores(samples: Samples) -> Samples:
    """Let the passes over float32 `samples` round their operands to float16."""
    gpu, packed = cuda.get_gpu(samples.whitened), None
    if gpu is not None and not isinstance(samples.whitened, Stream):
        packed = moments_cuda.pack_for_fused_pass(gpu, get_reference_array(samples.whitened))
    return samples._replace(tensor_cores=True, packed=packed)


def prepare_pass(
    samples: Samples,
    rows: Array,
    contrast: AnyContrast,
    with_likelihood: bool = False,
    active: Array | None = None,
) -> moments_cuda.FusedPass | None:
    """Bind a fused kernel for repeated launches, or return None if none applies.

    `rows` is `(n_batch, n_rows, n_channels)` in float64, and `active` is `(n_batch,)` in int32.
    Both are contiguous. The results are undefined where `active` is zero, and include the padding
    of a `PaddedBatch`.
    """
    gpu, whitened = cuda.get_gpu(samples.whitened), get_reference_array(samples.whitened)
    if gpu is None or callable(contrast.fun) or isinstance(samples.whitened, Stream):
        return None
    arguments = encode_contrast(gpu, contrast, with_likelihood)
    likelihood = arguments.with_likelihood
    kernel = moments_cuda.select_kernel(gpu, whitened, samples.tensor_cores, likelihood)
    if not moments_cuda.is_fused(kernel):
        return None
    weight = 1 / whitened.shape[-1]
    inputs = moments_cuda.PassInput(whitened, rows, arguments, weight, samples.packed, active)
    return moments_cuda.bind_pass(gpu, kernel, inputs)


@offload_to_samples
def compute_moments(
    samples: Samples, unmixing: Array, contrast: AnyContrast, with_likelihood: bool = False
) -> Moments:
    """The moments of each row of `unmixing`, `(n_batch, n_rows, n_channels)`, in one pass."""
    whitened = samples.whitened
    if cuda.get_gpu(whitened) is not None and not callable(contrast.fun):
        return _compute_on_gpu(samples, unmixing, contrast, with_likelihood)
    xp, n_samples = get_namespace(whitened), float(whitened.shape[1])
    rows = reference.flatten_rows(unmixing, whitened)
    is_fused = not callable(contrast.fun) and can_fuse_pass(whitened)
    sum_moments = cpu.sum_moments if is_fused else reference.sum_moments
    if rows.shape[0] <= _MAX_ROWS_PER_PASS or not can_group_rows(whitened):
        sum_g_z, *row_sums = sum_moments(whitened, rows, contrast, with_likelihood)
    else:
        groups = [
            sum_moments(whitened, rows[i:j, :], contrast.select_rows(i, j), with_likelihood)
            for i, j in split_range(rows.shape[0], _MAX_ROWS_PER_PASS)
        ]
        sum_g_z, *row_sums = (xp.concat(parts) for parts in zip(*groups, strict=True))
    row_means = [xp.reshape(total, unmixing.shape[:-1]) / n_samples for total in row_sums]
    return Moments(xp.reshape(sum_g_z, unmixing.shape) / n_samples, *row_means)


def _compute_on_gpu(
    samples: Samples, unmixing: Array, contrast: AnyContrast, with_likelihood: bool
) -> Moments:
    """`compute_moments` by the kernels. The fields are views of one array."""
    xp, (n, n_samples) = get_namespace(samples.whitened), samples.whitened.shape
    rows = xp.asarray(xp.reshape(unmixing, (-1, n)), dtype=xp.float64)
    # `reduce_block` may be sent to Dask's workers, so it must not refer to the stream.
    whole, (_, tensor_cores, _, packed) = get_reference_array(samples.whitened), samples

    def compute_group(start: int, stop: int) -> Array:
        def reduce_block(block: Array) -> tuple[Array]:
            gpu = cuda.get_gpu(block)  # on a Dask worker, this is the worker's device
            assert gpu is not None
            arguments = encode_contrast(gpu, contrast.select_rows(start, stop), with_likelihood)
            likelihood = arguments.with_likelihood
            kernel = moments_cuda.select_kernel(gpu, block, tensor_cores, likelihood)
            cached = packed if block is whole else None
            group = gpu.make_contiguous(rows[start:stop, :])
            inputs = moments_cuda.PassInput(block, group, arguments, 1 / n_samples, cached)
            return (moments_cuda.compute_means(gpu, kernel, inputs),)

        return sum_blocks(reduce_block, samples.whitened)[0]

    max_rows = max(_MAX_ROWS_PER_PASS, _MAX_WEIGHTS_PER_GPU_PASS // n, n)
    if rows.shape[0] <= max_rows or not can_group_rows(samples.whitened):
        means = compute_group(0, rows.shape[0])
    else:
        means = xp.concat([compute_group(*span) for span in split_range(rows.shape[0], max_rows)])
    means = xp.reshape(means, (*unmixing.shape[:-1], -1))
    n_row_means = 3 if with_likelihood or isinstance(contrast, ScoreTable) else 1
    return Moments(means[..., :n], *[means[..., n + i] for i in range(n_row_means)])
