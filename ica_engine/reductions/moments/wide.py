"""The moments pass for more channels than a fused kernel holds: cuBLAS, in chunks of samples.

Each function takes the kernel that applies the contrast, and returns the sums over `whitened`,
`(n_rows, n_channels + N_ROW_SUMS)`, in float64.
"""

from typing import NamedTuple

from ...backends.arrays import Array, get_namespace
from ...backends.cuda import Gpu, Kernel
from ...backends.elementwise import row_dot
from ...backends.utils import ceil_div
from ...chunking.tiles import ArrayTuple, split_range, sum_tiles
from ..contrasts import BUILT_IN, AnyContrast
from ..score_table import ScoreTable
from .half import CHANNEL_ALIGNMENT, SAMPLE_ALIGNMENT, pack_samples

N_ROW_SUMS = 3
HALF_WARPS = 8
_MAX_CHUNK_LENGTH = 2**15  # of one float32 sum; the chunks are added in float64
_MAX_CHUNK_VALUES = 2**27
_BOUNDED_KINDS = (BUILT_IN.index("logcosh"), BUILT_IN.index("exp"))
_VELTKAMP_FACTOR = 2.0**42 + 1  # splits off the 11 bits of a float64 that float16 holds


class ContrastArguments(NamedTuple):
    """The last arguments of every moments kernel."""

    kind: int
    alpha: float
    with_likelihood: bool
    location_scale: Array | None = None
    pieces: Array | None = None


def encode_contrast(gpu: Gpu, contrast: AnyContrast, with_likelihood: bool) -> ContrastArguments:
    if isinstance(contrast, ScoreTable):
        return ContrastArguments(len(BUILT_IN), 1.0, True, *map(gpu.make_contiguous, contrast))
    return ContrastArguments(BUILT_IN.index(str(contrast.fun)), contrast.alpha, with_likelihood)


def sum_in_full_precision(
    gpu: Gpu, kernel: Kernel, whitened: Array, rows: Array, contrast: ContrastArguments
) -> Array:
    xp, n_rows = get_namespace(whitened), rows.shape[0]
    rows = xp.asarray(rows, dtype=whitened.dtype)

    def reduce_tile(tile: Array) -> ArrayTuple:
        tile = gpu.make_contiguous(tile)  # otherwise CuPy copies it for each product
        outputs = gpu.make_contiguous(rows @ tile)
        n_chunks = ceil_div(tile.shape[1], 2048)
        partials = gpu.allocate_array((n_chunks, n_rows, N_ROW_SUMS), whitened)
        arguments = (outputs, partials, tile.shape[1], *contrast)
        gpu.launch_kernel(kernel, (n_rows, n_chunks), 32, 0, arguments)
        return outputs @ tile.mT, xp.sum(partials, axis=0, dtype=xp.float64)

    return xp.concat(sum_tiles(reduce_tile, (whitened,), 1, max(n_rows, whitened.shape[0])), axis=1)


def sum_in_half_precision(
    gpu: Gpu, kernel: Kernel, whitened: Array, rows: Array, contrast: ContrastArguments
) -> Array:
    """Each chunk is rounded to float16 as it is used, so the samples are never copied whole."""
    xp, (n_rows, n_channels) = get_namespace(whitened), rows.shape
    whitened = gpu.make_contiguous(whitened)
    width = ceil_div(n_channels, CHANNEL_ALIGNMENT) * CHANNEL_ALIGNMENT
    scaled = rows * _VELTKAMP_FACTOR
    rounded = scaled - (scaled - rows)
    weights = pack_samples(gpu, xp.astype(rounded.mT, xp.float32), width, padded=False)
    n_groups = ceil_div(_MAX_CHUNK_VALUES, max(n_rows, width) * SAMPLE_ALIGNMENT)
    spans = split_range(whitened.shape[1], min(n_groups * SAMPLE_ALIGNMENT, _MAX_CHUNK_LENGTH))

    sum_g_z = xp.zeros((n_rows, width), dtype=xp.float64, device=whitened.device)
    partials = gpu.allocate_array((len(spans), n_rows, HALF_WARPS, N_ROW_SUMS), whitened)
    is_bounded = contrast.kind in _BOUNDED_KINDS
    units = None if is_bounded else gpu.allocate_array((n_rows, 1), whitened)
    for index, (start, stop) in enumerate(spans):
        chunk = pack_samples(gpu, whitened, width, (start, stop))
        outputs = gpu.multiply_half(weights, chunk, transposed=True)
        scores = gpu.allocate_array(outputs.shape, chunk)
        arrays = (outputs, scores, partials[index, ...], units)
        arguments = (*arrays, stop - start, chunk.shape[0], *contrast)
        gpu.launch_kernel(kernel, (n_rows, 1), 32 * HALF_WARPS, 4 * HALF_WARPS, arguments)
        product = gpu.multiply_half(scores, chunk)
        sum_g_z += product if is_bounded else product * units
        del chunk, outputs, scores, arrays, arguments  # so that the next chunk reuses their memory
    row_sums = xp.sum(partials, axis=(0, 2), dtype=xp.float64)
    sums = xp.concat((sum_g_z[:, :n_channels], row_sums), axis=1)
    return correct_rounding(sums, rows, rows - rounded, contrast.with_likelihood)


def correct_rounding(sums: Array, rows: Array, residual: Array, with_likelihood: bool) -> Array:
    """Move `sums`, in place and to first order, from `rows - residual` to `rows`.

    For independent outputs, the derivative of g(y) z by the weights is g'(y) across the row. Along
    it, the derivative is g'(y) y², which only rescales the update of a fixed-point solver.
    """
    n = rows.shape[1]
    g_prime, curvature = sums[:, n : n + 1], sums[:, n + 2 :]
    change = g_prime * residual
    if with_likelihood:
        norm2 = get_namespace(rows).maximum(row_dot(rows, rows), 1e-30)[:, None]
        change += row_dot(rows, residual)[:, None] / norm2 * (curvature / norm2 - g_prime) * rows
        sums[:, n + 1] += row_dot(sums[:, :n], residual)
    sums[:, :n] += change
    return sums
