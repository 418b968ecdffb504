"""The kernel of `reductions.histogram.reference.count_reference_cells`."""

from .layout import STRIP_LENGTH, STRIP_STRIDE
from .simd import (
    Int32Pointer,
    Pointer,
    advance_pointer,
    compile_inline,
    count_lanes,
    load_vector,
    select_max,
    select_min,
    store_vector,
)
from .strips import load_strip


@compile_inline
def count_cells(
    samples: Pointer,
    workspace: Pointer,
    bins: Int32Pointer,
    counts: Int32Pointer,
    transforms: Pointer,
    n_transforms: int,
    n_samples: int,
    n_bins: int,
) -> None:
    """Add to `counts`, `(n_transforms, n_bins, n_bins)`. `bins` holds two rows of a strip.

    `samples` is `(2, n_samples)` in C order. A bin is in range for any input, even a NaN.
    """
    for index in range(n_transforms):
        histogram = advance_pointer(counts, index * n_bins * n_bins)
        for start in range(0, n_samples, STRIP_LENGTH):
            n_valid = min(STRIP_LENGTH, n_samples - start)
            length = load_strip(advance_pointer(samples, start), n_samples, 2, n_valid, workspace)
            for axis in range(2):
                row = advance_pointer(transforms, 6 * index + 3 * axis)
                first, second, offset = row[0], row[1], row[2]
                for t in range(0, length, count_lanes(samples)):
                    x, y = load_vector(workspace, t), load_vector(workspace, STRIP_STRIDE + t)
                    position = select_max(first * x + second * y + offset, 0)
                    store_vector(bins, axis * STRIP_STRIDE + t, select_min(position, n_bins - 1))
            for t in range(n_valid):
                histogram[bins[t] * n_bins + bins[STRIP_STRIDE + t]] += 1
