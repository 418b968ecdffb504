"""The constants that the kernels share with their callers, which do not import Numba."""

STRIP_LENGTH = 384  # samples; a multiple of three vectors of any width
STRIP_STRIDE = STRIP_LENGTH + 16  # so that the channels of a strip use all of the cache's sets
BLOCK_ROWS = 4
WORKSPACE_ROWS = BLOCK_ROWS + 3  # beside the channels: the outputs, a mask, and two rows of zeros
EXTRA_SUMS = 5  # beside a row's sums of g(y) z: two of padding, and those of g', G and g' y²
N_BINS = 256  # of a score table; also in kernels/contrasts.cuh
RECORD_LENGTH = 4  # a bin's constant, linear and quadratic coefficients, and padding
MAX_KNOTS = 32  # of a learned density; a multiple of four float64 vectors of any width
DENSITY_WORKSPACE = (6 + MAX_KNOTS) * N_BINS + 2 * MAX_KNOTS**2

LOGCOSH, EXP, CUBE, TABLE = range(4)  # the first three in the order of `contrasts.BUILT_IN`

# Each kernel's module and function, with the dtype of its samples, in the order of compilation.
KERNEL_NAMES = (
    "passes.sum_moments.float32",
    "fixed_point.iterate_symmetric.float32",
    "passes.count_bins.float32",
    "density.fit_splines.float64",
    "mixture.compute_terms.float32",
    "ridges.sum_ridges.float32",
    "cumulants.sum_fourth_moments.float32",
    "joint_histogram.count_cells.float32",
    "passes.sum_moments.float64",
    "fixed_point.iterate_deflation.float32",
)
