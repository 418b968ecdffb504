"""Products with the design matrix of delayed regressors, which is never materialized."""

from collections.abc import Callable

import numpy as np

from ...backends import threads
from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...backends.elementwise import matmul_transposed
from ...backends.settings import jit_if_jax
from ...backends.utils import prefers_static_shapes
from ...chunking.streams import ArrayTuple
from ...dsp.convolution import convolve_valid, correlate_valid, get_block_length
from ...dsp.regressors import Regressors, slice_clamped, sum_chunks
from ...dsp.segments import Segments

NO_WHITENING = np.ones(1)
_MIN_PADDED_ORDER = 32
_MIN_BLOCKS, _MAX_BLOCKS = 32, 128  # per chunk; one block per term amortizes the inverse FFTs


def compute_design_gram(
    regressors: Regressors,
    read_series: Callable[[int, int], np.ndarray] | None,
    segments: Segments,
    max_delay: int,
    whitening: np.ndarray = NO_WHITENING,
) -> np.ndarray:
    """The Gram matrix of the design matrix, on the host.

    The columns are each term at delays 0 to `max_delay`, then the `n_series` signals that
    `read_series(start, stop)` returns, all filtered by the FIR filter `whitening`. There is a row
    for each position that needs no sample from outside its segment.
    """
    lagged, series_gram = _sum_lagged_products(
        regressors, read_series, segments, max_delay, max_delay, whitening
    )
    edges = _build_edge_rows(regressors, segments, max_delay, whitening) if max_delay else None
    return _assemble_gram(lagged, series_gram, edges)


def compute_ragged_gram(
    regressors: Regressors,
    read_series: Callable[[int, int], np.ndarray],
    segments: Segments,
    ranges: np.ndarray,
    series_delay: int,
    whitening: np.ndarray,
) -> np.ndarray:
    """`compute_design_gram` with term `i` at the delays `ranges[i, 0]` to `ranges[i, 1]` only.

    `read_series` delays its signals by up to `series_delay`.
    """
    offsets, lengths = ranges[:, 0], ranges[:, 1] - ranges[:, 0] + 1
    history, n_terms = max(int(ranges.max()), series_delay), regressors.n_terms
    lagged, series_gram = _sum_lagged_products(
        regressors, read_series, segments, int(lengths.max()) - 1, history, whitening, offsets
    )
    stops = lengths.cumsum()
    blocks, n_coefs = (
        [slice(*bounds) for bounds in zip(stops - lengths, stops, strict=True)],
        stops[-1],
    )
    gram = np.zeros((n_coefs + len(series_gram),) * 2)
    gram[n_coefs:, n_coefs:] = series_gram
    if history:
        edges = _build_edge_rows(regressors, segments, history, whitening, ranges)
        signs = np.repeat([1.0, -1.0], len(edges) // 2)
        np.matmul(edges.T * signs, edges, out=gram[:n_coefs, :n_coefs])
    is_free = np.arange(lengths.max()) < lengths[:, None]
    first_rows = lagged[:, is_free]
    gram[n_coefs:, :n_coefs], gram[:n_coefs, n_coefs:] = (
        first_rows[n_terms:],
        first_rows[n_terms:].T,
    )
    for term, block in enumerate(blocks):  # the recursion of `_assemble_gram`, row by row
        gram[block.start, :n_coefs] = first_rows[term]
        for row in range(block.start + 1, block.stop):
            gram[row, 1:n_coefs] += gram[row - 1, : n_coefs - 1]
            gram[row, stops - lengths] = first_rows[:n_terms, row]
    return gram


def _sum_lagged_products(
    regressors: Regressors,
    read_series: Callable[[int, int], np.ndarray] | None,
    segments: Segments,
    max_delay: int,
    history: int,
    whitening: np.ndarray,
    offsets: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of delay 0, `(n_terms + n_series, n_terms, max_delay + 1)`, and the series' Gram.

    Each term is first delayed by its entry in `offsets`. A row needs `history` earlier samples.
    """
    n_terms, order = regressors.n_terms, len(whitening) - 1
    is_valid = np.append(segments.get_interior_mask(order + history, 0), False)
    is_static, padded_order = prefers_static_shapes(regressors.data), order
    if order and is_static:  # similar orders share one compiled function
        padded_order = max(1 << (order - 1).bit_length(), _MIN_PADDED_ORDER)
    taps = np.concatenate([whitening, np.zeros(padded_order - order)])

    def read_terms(start: int, stop: int) -> Array:
        if offsets is None:
            return regressors.read_slice(start, stop)
        x = regressors.read_slice(start - int(offsets.max()), stop)
        shifts = enumerate((offsets.max() - offsets).tolist())
        return get_namespace(x).stack([x[i, shift : shift + stop - start] for i, shift in shifts])

    def reduce_chunk(start: int, stop: int) -> ArrayTuple:
        bounds = start - max_delay - padded_order, stop
        valid = slice_clamped(is_valid, start, stop)
        mask = valid if is_static or not valid.all() else None
        series = None if read_series is None else read_series(*bounds)
        return _correlate_chunk(read_terms(*bounds), series, mask, taps, max_delay)

    n_blocks = min(max(n_terms, _MIN_BLOCKS), _MAX_BLOCKS) if max_delay else 8
    min_length = max(n_blocks * get_block_length(max_delay), 8 * order)
    chunks = regressors.get_chunks(n_terms + 4, min_length, order + history)
    lagged, series_gram = sum_chunks(reduce_chunk, chunks)
    return lagged[::-1].transpose(1, 2, 0), series_gram


def _assemble_gram(lagged: Array, series_gram: Array, edges: Array | None) -> np.ndarray:
    """Complete the Gram matrix from its rows of delay 0, by recursion along block diagonals."""
    _, n_terms, n_taps = lagged.shape
    n_coefs, n_series = n_terms * n_taps, len(series_gram)
    gram = np.zeros((n_coefs + n_series,) * 2)
    gram[n_coefs:, n_coefs:] = series_gram
    gram[n_coefs:, :n_coefs] = lagged[n_terms:].reshape(n_series, n_coefs)
    gram[:n_coefs, n_coefs:] = gram[n_coefs:, :n_coefs].T
    if edges is not None:
        # Delaying both columns by one sample adds a row before each segment, and drops its last.
        signs = np.repeat([1.0, -1.0], len(edges) // 2)
        np.matmul(edges.T * signs, edges, out=gram[:n_coefs, :n_coefs])
    blocks = gram[:n_coefs, :n_coefs].reshape((n_terms, n_taps) * 2, copy=False)
    blocks[:, 0] = lagged[:n_terms]
    blocks[..., 0] = lagged[:n_terms].transpose(1, 2, 0)
    for delay in range(n_taps - 1):
        blocks[:, delay + 1, :, 1:] += blocks[:, delay, :, :-1]
    return gram


@jit_if_jax("max_delay")
def _correlate_chunk(
    x: Array, series: Array | None, mask: Array | None, taps: Array, max_delay: int
) -> ArrayTuple:
    """Lagged products, `(n_taps, n_terms + n_series, n_terms)`, and the Gram matrix of `series`."""
    xp, n_terms = get_namespace(x), x.shape[0]
    signals = x if series is None else xp.concat([x, asarray_like(series, x)])
    signals = convolve_valid(signals, taps) if taps.shape[0] > 1 else signals
    undelayed = signals[:, max_delay:]
    undelayed = undelayed if mask is None else undelayed * asarray_like(mask, x, x.dtype)
    if max_delay:
        series = undelayed[n_terms:, :]
        return correlate_valid(undelayed, signals[:n_terms, :]), matmul_transposed(series, series)
    gram = matmul_transposed(undelayed, undelayed)
    return gram[None, :, :n_terms], gram[n_terms:, n_terms:]


def _build_edge_rows(
    regressors: Regressors,
    segments: Segments,
    max_delay: int,
    whitening: np.ndarray,
    ranges: np.ndarray | None = None,
) -> np.ndarray:
    """Each segment's first row, then the row after each one's last. Delay 0 is set to zero.

    With `ranges`, only the columns of those delays are returned.
    """
    n_terms, history = regressors.n_terms, len(whitening) - 1 + max_delay
    has_rows = segments.lengths > history
    first = segments.starts[has_rows]
    starts = np.concatenate([first, first + segments.lengths[has_rows] - history])
    edges = np.zeros((len(starts), n_terms, max_delay + 1))
    step = max(regressors.values_per_chunk // (n_terms * history), 1)
    for i in range(0, len(starts), step):
        rows = regressors.rows[starts[i : i + step, None] + np.arange(history)].ravel()
        past = convolve_valid(to_host(regressors.read_rows(rows)).reshape(-1, history), whitening)
        edges[i : i + step, :, :0:-1] = past.reshape(n_terms, -1, max_delay).swapaxes(0, 1)
    if ranges is None:
        return edges.reshape(len(starts), -1)
    delays = np.arange(max_delay + 1)
    return edges[:, (delays >= ranges[:, :1]) & (delays <= ranges[:, 1:])]


def apply_taps(regressors: Regressors, taps: np.ndarray) -> Array:
    """Filter and sum the terms. `taps` has shape `(n_outputs, n_terms, 2 * lags + 1)`.

    The result, of shape `(n_outputs, n_positions)`, is invalid within `lags` of a segment's ends.
    """
    lags = taps.shape[-1] // 2

    def transform_chunk(chunk: tuple[int, int]) -> Array:
        return convolve_valid(regressors.read_slice(chunk[0] - lags, chunk[1] + lags), taps)

    chunks = regressors.get_chunks(regressors.n_terms + len(taps), 8 * get_block_length(2 * lags))
    parts = list(threads.parallel_map(transform_chunk, chunks))
    output = get_namespace(regressors.data).concat(parts, axis=1) if len(parts) > 1 else parts[0]
    return output[:, : len(regressors.rows)]
