"""The kernel of `reductions.ridges.sum_reference_ridges`."""

from .contrasts import apply_logcosh
from .layout import BLOCK_ROWS, EXTRA_SUMS, STRIP_LENGTH, STRIP_STRIDE
from .simd import Float64Pointer, Int32Pointer, Pointer, advance_pointer, compile_inline
from .strips import add_cross_products, load_strip, project_strip


@compile_inline
def sum_ridges(
    samples: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    results: Float64Pointer,
    rows: Pointer,
    weights: Pointer,
    batch_stride: int,
    channel_stride: int,
    n_batch: int,
    n_channels: int,
    n_samples: int,
    n_rows: int,
    n_ridges: int,
) -> None:
    """A pass as in `passes`, for `n_batch = 1`. Each output has three `rows`.

    `weights` is `(n_ridges, 3)`, in whole blocks of rows. `results` is `(n_outputs, n_row_blocks,
    n_channels + n_ridges + EXTRA_SUMS, BLOCK_ROWS)`: each ridge's products with the channels, and
    with the ridges up to its own block. `workspace` needs `n_ridges` more rows than for `passes`.
    """
    parts, strip = workspace, advance_pointer(workspace, BLOCK_ROWS * STRIP_STRIDE)
    n_sums = n_channels + n_ridges + EXTRA_SUMS
    for i in range(n_channels * STRIP_STRIDE, (n_channels + n_ridges + 2) * STRIP_STRIDE):
        strip[i] = 0
    for start in range(0, n_samples, STRIP_LENGTH):
        n_valid, source = min(STRIP_LENGTH, n_samples - start), advance_pointer(samples, start)
        length = load_strip(source, channel_stride, n_channels, n_valid, strip)
        for output in range(n_rows // 3):
            linear = advance_pointer(rows, 3 * output * n_channels)
            project_strip(linear, 3, n_channels, strip, length, parts)
            for first in range(0, n_ridges, BLOCK_ROWS):
                ridges = advance_pointer(strip, (n_channels + first) * STRIP_STRIDE)
                block_weights = advance_pointer(weights, 3 * first)
                project_strip(block_weights, BLOCK_ROWS, 3, parts, length, ridges)
                sums = advance_pointer(results, (output * n_ridges + first) * n_sums)
                unused_totals = advance_pointer(sums, (n_sums - 3) * BLOCK_ROWS)
                for i in range(BLOCK_ROWS):
                    y = advance_pointer(ridges, i * STRIP_STRIDE)
                    apply_logcosh(y, parts, length, 1.0, False, unused_totals)
                add_cross_products(ridges, strip, n_channels + first + BLOCK_ROWS, length, sums)
