"""The passes over the samples, which fuse the projection, a function of it, and the reduction.

`samples` is `(n_batch, n_channels, n_samples)`, with consecutive values on its last axis, and
`rows` is `(n_batch, n_rows, n_channels)`. `workspace` holds `n_channels + WORKSPACE_ROWS` rows of
`STRIP_STRIDE` values, and `bins` one. Each pass adds to its `results`.
"""

from .contrasts import apply_cube, apply_exp, apply_logcosh, apply_table, find_bins
from .layout import (
    BLOCK_ROWS,
    CUBE,
    EXP,
    EXTRA_SUMS,
    LOGCOSH,
    N_BINS,
    RECORD_LENGTH,
    STRIP_LENGTH,
    STRIP_STRIDE,
)
from .simd import Float64Pointer, Int32Pointer, Pointer, advance_pointer, compile_inline
from .strips import add_cross_products, fill_mask, load_strip, project_strip


@compile_inline
def sum_moments(
    samples: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    results: Float64Pointer,
    rows: Pointer,
    parameters: Pointer,
    records: Pointer,
    batch_stride: int,
    channel_stride: int,
    n_batch: int,
    n_channels: int,
    n_samples: int,
    n_rows: int,
    kind: int,
    with_likelihood: int,
) -> None:
    """`reference.sum_moments`, as `(n_batch, n_row_blocks, n_channels + EXTRA_SUMS, BLOCK_ROWS)`.

    `parameters` holds alpha, or each row's location and scale for a table of `records`.
    """
    mask, outputs = workspace, advance_pointer(workspace, STRIP_STRIDE)
    strip = advance_pointer(outputs, BLOCK_ROWS * STRIP_STRIDE)
    for i in range(2 * STRIP_STRIDE):
        strip[n_channels * STRIP_STRIDE + i] = 0
    n_strips, mask_length = (n_samples + STRIP_LENGTH - 1) // STRIP_LENGTH, 0
    padded_rows, n_sums = (
        (n_rows + BLOCK_ROWS - 1) // BLOCK_ROWS * BLOCK_ROWS,
        n_channels + EXTRA_SUMS,
    )
    for index in range(n_batch * n_strips):
        element, start = index // n_strips, index % n_strips * STRIP_LENGTH
        n_valid = min(STRIP_LENGTH, n_samples - start)
        source = advance_pointer(samples, element * batch_stride + start)
        length = load_strip(source, channel_stride, n_channels, n_valid, strip)
        if mask_length != n_valid:
            mask_length = fill_mask(mask, n_valid)
        for offset in range(0, n_rows, BLOCK_ROWS):
            first = element * n_rows + offset
            sums = advance_pointer(results, (element * padded_rows + offset) * n_sums)
            block = advance_pointer(rows, first * n_channels)
            project_strip(block, n_rows - offset, n_channels, strip, length, outputs)
            for i in range(min(BLOCK_ROWS, n_rows - offset)):
                y = advance_pointer(outputs, i * STRIP_STRIDE)
                totals = advance_pointer(sums, (n_sums - 3) * BLOCK_ROWS + i)
                if kind == LOGCOSH:
                    apply_logcosh(y, mask, length, parameters[0], with_likelihood != 0, totals)
                elif kind == EXP:
                    apply_exp(y, mask, length, totals)
                elif kind == CUBE:
                    apply_cube(y, length, totals)
                else:
                    table = advance_pointer(records, (first + i) * N_BINS * RECORD_LENGTH)
                    location_scale = advance_pointer(parameters, 2 * (first + i))
                    apply_table(y, mask, length, location_scale, table, bins, totals)
            add_cross_products(outputs, strip, n_channels, length, sums)


@compile_inline
def count_bins(
    samples: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    results: Float64Pointer,
    rows: Pointer,
    location_scale: Pointer,
    batch_stride: int,
    channel_stride: int,
    n_batch: int,
    n_channels: int,
    n_samples: int,
    n_rows: int,
) -> None:
    """Each output's histogram: `(n_batch, n_rows, N_BINS)`."""
    outputs, strip = workspace, advance_pointer(workspace, BLOCK_ROWS * STRIP_STRIDE)
    n_strips = (n_samples + STRIP_LENGTH - 1) // STRIP_LENGTH
    for index in range(n_batch * n_strips):
        element, start = index // n_strips, index % n_strips * STRIP_LENGTH
        n_valid = min(STRIP_LENGTH, n_samples - start)
        source = advance_pointer(samples, element * batch_stride + start)
        length = load_strip(source, channel_stride, n_channels, n_valid, strip)
        for offset in range(0, n_rows, BLOCK_ROWS):
            first = element * n_rows + offset
            block = advance_pointer(rows, first * n_channels)
            project_strip(block, n_rows - offset, n_channels, strip, length, outputs)
            for i in range(min(BLOCK_ROWS, n_rows - offset)):
                y = advance_pointer(outputs, i * STRIP_STRIDE)
                find_bins(y, length, advance_pointer(location_scale, 2 * (first + i)), bins)
                histogram = advance_pointer(results, (first + i) * N_BINS)
                for t in range(n_valid):
                    histogram[bins[t]] += 1
