"""The kernel of the fourth moments in `reductions.cumulants.compute_cumulants`."""

from .layout import BLOCK_ROWS, STRIP_LENGTH, STRIP_STRIDE
from .simd import (
    Float64Pointer,
    Pointer,
    advance_pointer,
    compile_inline,
    count_lanes,
    load_vector,
    store_vector,
)
from .strips import add_cross_products, load_strip


@compile_inline
def _multiply_rows(a: Pointer, b: Pointer, length: int, product: Pointer) -> None:
    for t in range(0, length, count_lanes(a)):
        store_vector(product, t, load_vector(a, t) * load_vector(b, t))


@compile_inline
def sum_fourth_moments(
    samples: Pointer,
    workspace: Pointer,
    results: Float64Pointer,
    channel_stride: int,
    n_channels: int,
    n_samples: int,
) -> None:
    """Add the sums of z[a] z[b] z[c] z[d], for a ≤ b ≤ c ≤ d, to `results`.

    For each b in turn, the pairs (c, d) are in packed order and in blocks of `BLOCK_ROWS`. A block
    is `(b // 3 * 3 + 3, BLOCK_ROWS)`, with a on its first axis. `workspace` is as for `passes`.
    """
    pair, triples = workspace, advance_pointer(workspace, STRIP_STRIDE)
    strip = advance_pointer(triples, BLOCK_ROWS * STRIP_STRIDE)
    for i in range((1 + BLOCK_ROWS + n_channels + 2) * STRIP_STRIDE):
        workspace[i] = 0
    for start in range(0, n_samples, STRIP_LENGTH):
        n_valid, source = min(STRIP_LENGTH, n_samples - start), advance_pointer(samples, start)
        length, sums = load_strip(source, channel_stride, n_channels, n_valid, strip), results
        for b in range(n_channels):
            z_b, row = advance_pointer(strip, b * STRIP_STRIDE), 0
            for c in range(b, n_channels):
                _multiply_rows(z_b, advance_pointer(strip, c * STRIP_STRIDE), length, pair)
                for d in range(c, n_channels):
                    triple = advance_pointer(triples, row * STRIP_STRIDE)
                    _multiply_rows(pair, advance_pointer(strip, d * STRIP_STRIDE), length, triple)
                    row += 1
                    if row == BLOCK_ROWS or c == n_channels - 1:
                        add_cross_products(triples, strip, b + 1, length, sums)
                        sums, row = advance_pointer(sums, (b // 3 * 3 + 3) * BLOCK_ROWS), 0
