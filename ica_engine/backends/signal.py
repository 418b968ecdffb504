"""Signal-processing operations that NumPy runs faster through views or its own routines."""

from itertools import pairwise

import numpy as np
import scipy.fft

from .arrays import Array, Namespace, asarray_like, get_namespace, is_numpy
from .elementwise import can_fold, fold_rows, matmul_transposed
from .settings import jit_if_jax

_MAX_DIRECT_TAPS = 11  # NumPy unrolls the direct convolution up to this many taps
_MAX_MATMUL_TAPS = 64  # of all outputs; an FFT costs about as much as this many
_MIN_RUN_LENGTH = 256  # mean rows per run, from which slicing is faster than integer indexing
_MAX_FOLDED_COLUMNS = 4


def get_fft_module(x: Array) -> Namespace:
    return scipy.fft if is_numpy(x) else get_namespace(x).fft  # SciPy's vectorizes across rows


def split_blocks(x: Array, hop: int, overlap: int) -> Array:
    """Shape `(n_rows, n_blocks, hop + overlap)`. `hop >= overlap` must divide the row length."""
    if is_numpy(x):
        shape = len(x), x.shape[1] // hop - bool(overlap), hop + overlap
        strides = x.strides[0], hop * x.strides[1], x.strides[1]
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)
    xp = get_namespace(x)
    hops = xp.reshape(x, (x.shape[0], -1, hop))
    return xp.concat([hops[:, :-1, :], hops[:, 1:, :overlap]], axis=-1) if overlap else hops


def gather_frames(x: Array, starts: Array, length: int) -> Array:
    """Copy `x[..., start : start + length]` for each start, as `(..., n_frames, length)`."""
    if is_numpy(x):
        return np.lib.stride_tricks.sliding_window_view(x, length, axis=-1)[..., starts, :]
    xp = get_namespace(x)
    indices = asarray_like(starts[:, None], x) + asarray_like(np.arange(length), x)
    return xp.reshape(xp.take(x, xp.reshape(indices, (-1,)), axis=-1), (*x.shape[:-1], -1, length))


def as_real(z: Array) -> Array:
    """The real and imaginary parts as `(..., 2 * n)`, in an order that depends on the backend."""
    if is_numpy(z):
        return np.ascontiguousarray(z).view(z.real.dtype)
    xp = get_namespace(z)
    return xp.concat([xp.real(z), xp.imag(z)], axis=-1)


def sum_real_products(a: Array, b: Array) -> Array:
    """`real(a * conj(b))` summed over frames: from `(..., n_frames, n_bins)` to `(..., n_bins)`."""
    if is_numpy(a):
        parts = np.einsum("...fb,...fb->...b", a.view(a.real.dtype), b.view(b.real.dtype))
        return parts[..., ::2] + parts[..., 1::2]
    xp = get_namespace(a)
    return xp.sum(xp.real(a * xp.conj(b)), axis=-2)


def try_convolve_direct(x: Array, taps: Array) -> Array | None:
    """`dsp.convolution.convolve_valid` in the time domain, or None if an FFT would be faster."""
    if not is_numpy(x):
        return None
    n_taps = taps.shape[-1]
    if taps.ndim == 1 and n_taps <= _MAX_DIRECT_TAPS:
        return np.convolve(x.ravel(), taps)[: x.size].reshape(x.shape)[:, n_taps - 1 :]
    if taps.ndim == 3 and len(taps) * n_taps <= min(_MAX_MATMUL_TAPS, 8 * len(x)):
        # Each row of `sums` holds one delay. The output is the sum along their diagonals.
        sums = np.ascontiguousarray(taps[..., ::-1].mT) @ x
        shape, (outer, row, item) = (len(taps), n_taps, x.shape[1] - n_taps + 1), sums.strides
        return np.lib.stride_tricks.as_strided(sums, shape, (outer, row + item, item)).sum(axis=1)
    return None


@jit_if_jax()
def dot_columns(a: Array, b: Array) -> Array:
    """`a.T @ b`. Row folding makes `metrics.sdr` up to 1.4 times faster for 2 or 3 columns."""
    if not all(can_fold(x) and x.shape[1] <= _MAX_FOLDED_COLUMNS for x in (a, b)):
        return matmul_transposed(a.mT, b.mT)
    (folded_a, tail_a), (folded_b, tail_b) = fold_rows(a, 4), fold_rows(b, 4)
    blocks = (folded_a.T @ folded_b).reshape(4, a.shape[1], 4, b.shape[1])
    return blocks.trace(0, 0, 2) + tail_a.T @ tail_b


def gather_standardized(
    X: Array, rows: Array, columns: Array, mean: Array, scale: Array, extra: Array, is_range: bool
) -> Array:
    """`((X[rows] - mean) / scale).T[columns]` in float64. Only `X` may be on a device.

    `columns` ascend. Rows past the end of `X` index `extra`, which is None or
    `(len(columns), n_extra)`, already standardized. `is_range` means that `rows` are consecutive,
    unless any is past the end.
    """
    if not is_numpy(X):
        return _gather_on_device(X, rows, columns, mean, scale, extra)
    last = len(X) - 1
    has_extra = extra is not None and rows.max() > last
    is_consecutive = len(columns) and columns[-1] - columns[0] == len(columns) - 1
    index = slice(columns[0], columns[-1] + 1) if is_consecutive else columns  # a slice is a view
    values, clipped = np.empty((len(columns), len(rows))), np.minimum(rows, last)
    breaks: Array = [] if is_range and not has_extra else np.flatnonzero(np.diff(clipped) != 1) + 1
    if len(breaks) * _MIN_RUN_LENGTH < len(rows):  # copy each run of consecutive rows
        for start, stop in pairwise([0, *breaks, len(rows)]):
            values[:, start:stop] = X[clipped[start] : clipped[stop - 1] + 1].T[index]
    elif 4 * len(columns) <= X.shape[1]:  # whole rows could be a copy of most of `X`
        values[:] = X[clipped[:, None], columns].T
    else:  # `take` is faster, but first copies the whole array unless it is C-contiguous
        values[:] = (X.take(clipped, 0) if X.flags.c_contiguous else X[clipped]).T[index]
    values -= mean[index, None]
    values /= scale[index, None]
    if has_extra:
        values[:, rows > last] = extra[:, rows[rows > last] - last - 1]
    return values


@jit_if_jax()
def _gather_on_device(
    X: Array, rows: Array, columns: Array, mean: Array, scale: Array, extra: Array
) -> Array:
    # Host arrays are converted inside the compiled call, which is ten times faster in JAX.
    xp, last, rows = get_namespace(X), X.shape[0] - 1, asarray_like(rows, X)
    mean, scale = (asarray_like(x[columns, None], X) for x in (mean, scale))
    block = xp.take(xp.take(X, xp.clip(rows, 0, last), axis=0).mT, asarray_like(columns, X), axis=0)
    values = (xp.astype(block, mean.dtype) - mean) / scale
    if extra is None:
        return values
    appended = xp.take(asarray_like(extra, X), xp.clip(rows - last - 1, 0, None), axis=1)
    return xp.where(rows > last, appended, values)
