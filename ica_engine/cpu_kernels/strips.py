"""Matrix products on a strip: `STRIP_LENGTH` samples of each channel, copied to stay in the cache.

Both products keep 4 × 3 vectors of sums in registers.
"""

from .layout import BLOCK_ROWS, STRIP_LENGTH, STRIP_STRIDE
from .simd import (
    Float64Pointer,
    Pointer,
    Vector,
    add_lane_sums,
    advance_pointer,
    compile_inline,
    count_lanes,
    fill_vector,
    load_vector,
    store_vector,
)


@compile_inline
def load_strip(
    samples: Pointer, channel_stride: int, n_channels: int, n_valid: int, strip: Pointer
) -> int:
    """Copy `n_valid` samples of each channel, and return their number after zero padding."""
    n_lanes: int = count_lanes(strip)
    length = (n_valid + 3 * n_lanes - 1) // (3 * n_lanes) * (3 * n_lanes)
    n_aligned = n_valid - n_valid % n_lanes
    for channel in range(n_channels):
        source = advance_pointer(samples, channel * channel_stride)
        target = advance_pointer(strip, channel * STRIP_STRIDE)
        for t in range(0, n_aligned, n_lanes):
            store_vector(target, t, load_vector(source, t))
        for t in range(n_aligned, length):
            target[t] = source[t] if t < n_valid else 0
    return length


@compile_inline
def fill_mask(mask: Pointer, n_valid: int) -> int:
    """Set a row to 1 for `n_valid` samples and to 0 for the padding, and return `n_valid`."""
    for t in range(STRIP_LENGTH):
        mask[t] = t < n_valid
    return n_valid


@compile_inline
def _add_scaled(sums: Vector, scale: Vector, vectors: Vector) -> Vector:
    return sums[0] + scale * vectors[0], sums[1] + scale * vectors[1], sums[2] + scale * vectors[2]


@compile_inline
def _load_three(pointer: Pointer, offset: int, step: int) -> Vector:
    first, second = load_vector(pointer, offset), load_vector(pointer, offset + step)
    return first, second, load_vector(pointer, offset + 2 * step)


@compile_inline
def project_strip(
    rows: Pointer, n_rows: int, n_channels: int, strip: Pointer, length: int, outputs: Pointer
) -> None:
    """`outputs[:BLOCK_ROWS] = rows[:BLOCK_ROWS] @ strip`, repeating the last of `n_rows` rows."""
    n_lanes, zero = count_lanes(strip), fill_vector(strip, 0)
    row1 = advance_pointer(rows, min(1, n_rows - 1) * n_channels)
    row2 = advance_pointer(rows, min(2, n_rows - 1) * n_channels)
    row3 = advance_pointer(rows, min(3, n_rows - 1) * n_channels)
    for t in range(0, length, 3 * n_lanes):
        a = b = c = d = (zero, zero, zero)
        for channel in range(n_channels):
            z = _load_three(strip, channel * STRIP_STRIDE + t, n_lanes)
            a, b = _add_scaled(a, rows[channel], z), _add_scaled(b, row1[channel], z)
            c, d = _add_scaled(c, row2[channel], z), _add_scaled(d, row3[channel], z)
        for i in range(3):
            store_vector(outputs, t + i * n_lanes, a[i])
            store_vector(outputs, t + i * n_lanes + STRIP_STRIDE, b[i])
            store_vector(outputs, t + i * n_lanes + 2 * STRIP_STRIDE, c[i])
            store_vector(outputs, t + i * n_lanes + 3 * STRIP_STRIDE, d[i])


@compile_inline
def add_cross_products(
    outputs: Pointer, strip: Pointer, n_channels: int, length: int, totals: Float64Pointer
) -> None:
    """`totals += strip @ outputs[:BLOCK_ROWS].T`, with the channels rounded up to 3 at a time."""
    zero = fill_vector(strip, 0)
    for channel in range(0, n_channels, 3):
        a = b = c = d = (zero, zero, zero)
        for t in range(0, length, count_lanes(strip)):
            z = _load_three(strip, channel * STRIP_STRIDE + t, STRIP_STRIDE)
            a = _add_scaled(a, load_vector(outputs, t), z)
            b = _add_scaled(b, load_vector(outputs, t + STRIP_STRIDE), z)
            c = _add_scaled(c, load_vector(outputs, t + 2 * STRIP_STRIDE), z)
            d = _add_scaled(d, load_vector(outputs, t + 3 * STRIP_STRIDE), z)
        for i in range(3):
            address = advance_pointer(totals, (channel + i) * BLOCK_ROWS)
            add_lane_sums(address, 1, (a[i], b[i], c[i], d[i]))
