"""The passes of an ICA mixture, in which each model weights a sample by its posterior probability.

`samples` is `(n + 1, n_samples)`: the whitened samples, and a row of ones. That row lets one matrix
product subtract each model's center, and another sum the weights along with the moments.

The objective is a blend of log sum(p) and of its tempered form log sum(p ** b) / b, where p is each
model's joint density. Its derivative weights a sample by the same blend of two posteriors.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..backends import cuda, native
from ..backends.arrays import Array, get_namespace
from ..backends.elementwise import apply_inplace, row_dot
from ..backends.host_state import upload_tree
from ..backends.loop import tree_map
from ..backends.settings import jit_if_jax
from ..backends.utils import ceil_div, get_chunk_size
from ..chunking.tiles import ArrayTuple, sum_tiles
from .histogram.outputs import count_tile_bins
from .score_table import N_BINS, ScoreTable
from .strips import get_workspace

_INVERSE_TEMPERATURE = 0.1  # b
_THREADS = 128
_MAX_LANES = 16  # of a CPU's float32 vector
_MIN_LOG_RATIO = -40.0  # of two posteriors; far smaller weights give slow subnormal products


class MixtureOperands(NamedTuple):
    """A mixture's parameters, in the dtype and on the device of the samples."""

    rows: Array  # (n_models * n, n + 1)
    table: ScoreTable  # minus the log density of each output; every location is zero
    log_factors: Array  # (n_models,), the log of each model's prior times its determinant
    blend: Array  # (1,), the tempered objective's fraction


def compute_log_joint(outputs: Array, table: ScoreTable, log_factors: Array) -> tuple[Array, Array]:
    """log p(sample, model), `(n_models, n_samples)`, and the scores g of the `outputs`."""
    xp = get_namespace(outputs)
    contrast, scores = table.evaluate_centered(outputs)
    contrast = xp.reshape(contrast, (log_factors.shape[0], -1, outputs.shape[1]))
    return log_factors[:, None] - xp.sum(contrast, axis=1), scores


def normalize_log_joint(log_joint: Array) -> tuple[Array, Array]:
    """The posteriors `(n_models, n_samples)` and the log likelihood `(1, n_samples)`."""
    xp = get_namespace(log_joint)
    largest = xp.max(log_joint, axis=0, keepdims=True)
    ratios = apply_inplace(xp.exp, xp.maximum(log_joint - largest, _MIN_LOG_RATIO))
    total = xp.sum(ratios, axis=0, keepdims=True)
    return ratios / total, largest + xp.log(total)


def compute_reference_terms(
    outputs: Array, table: ScoreTable, log_factors: Array, blend: Array
) -> Array:
    """The rows of weighted scores, then each model's sample weights, and last the objective."""
    xp, (n_rows, n_samples) = get_namespace(outputs), outputs.shape
    log_joint, scores = compute_log_joint(outputs, table, log_factors)
    posteriors, log_likelihood = normalize_log_joint(log_joint)
    tempered, tempered_objective = normalize_log_joint(_INVERSE_TEMPERATURE * log_joint)
    weights = posteriors + blend * (tempered - posteriors)
    objective = (1 - blend) * log_likelihood + blend / _INVERSE_TEMPERATURE * tempered_objective
    scores = xp.reshape(scores, (log_factors.shape[0], -1, n_samples))
    scores *= weights[:, None, :]
    return xp.concat((xp.reshape(scores, (n_rows, n_samples)), weights, objective))


@jit_if_jax()
def sum_weighted_moments(samples: Array, operands: MixtureOperands) -> Array:
    """The products of `compute_reference_terms` with the samples, summed over the samples."""
    compute_terms = _bind_terms(samples, operands)

    def reduce_tile(tile: Array) -> ArrayTuple:
        return (compute_terms(operands.rows @ tile) @ tile.mT,)

    return sum_tiles(reduce_tile, (samples,), 1, _get_footprint(operands))[0]


@jit_if_jax()
def count_weighted_bins(samples: Array, operands: MixtureOperands, location_scale: Array) -> Array:
    """Each output's weighted histogram over the bins of `location_scale`: `(n_rows, N_BINS)`."""
    compute_terms = _bind_terms(samples, operands)

    def reduce_tile(tile: Array) -> ArrayTuple:
        outputs = operands.rows @ tile
        weights = compute_terms(outputs)[outputs.shape[0] : -1, :]
        return (count_tile_bins(outputs, location_scale, weights),)

    return sum_tiles(reduce_tile, (samples,), 1, _get_footprint(operands))[0]


@jit_if_jax()
def sum_weighted_powers(samples: Array, operands: MixtureOperands) -> Array:
    """The weighted sums of each output's powers 0 to 3: `(4, n_models, n)`."""
    xp, n_models = get_namespace(samples), operands.log_factors.shape[0]
    compute_terms = _bind_terms(samples, operands)

    def reduce_tile(tile: Array) -> ArrayTuple:
        outputs = operands.rows @ tile
        weights = compute_terms(outputs)[outputs.shape[0] : -1, None, :]
        y = xp.reshape(outputs, (n_models, -1, tile.shape[1]))
        powers = (xp.ones_like(y), y, y * y, y * y * y)
        return (xp.stack([row_dot(power, weights) for power in powers]),)

    return sum_tiles(reduce_tile, (samples,), 1, _get_footprint(operands))[0]


def _get_footprint(operands: MixtureOperands) -> int:
    """On a CPU, short tiles keep the temporaries of the table lookup in the cache."""
    return int(operands.rows.shape[0]) * get_chunk_size(operands.rows, cpu=4, gpu=1)


def _bind_terms(samples: Array, operands: MixtureOperands) -> Callable[[Array], Array]:
    """`compute_reference_terms` as a function of the outputs, by a kernel where there is one."""
    if not native.select_kernels(samples):
        return lambda outputs: _compute_terms(outputs, operands)
    rows, table, log_factors, blend = operands
    n_rows, n_models = len(rows), len(log_factors)
    constants = np.concatenate([blend, [_INVERSE_TEMPERATURE, _MIN_LOG_RATIO], log_factors])
    parameters = table.location_scale, table.interleave_pieces(rows.dtype), constants
    arrays = [np.ascontiguousarray(array, rows.dtype) for array in parameters]

    def compute_on_cpu(outputs: np.ndarray) -> Array:
        if (kernel := native.get_kernel("mixture.compute_terms", rows.dtype)) is None:
            return _compute_terms(outputs, operands)
        n_samples = outputs.shape[1]
        length = ceil_div(n_samples, _MAX_LANES) * _MAX_LANES
        stride = length | _MAX_LANES  # an odd number of cache lines spreads the rows over its sets
        terms = np.empty((n_rows + n_models + 1, stride), rows.dtype)
        terms[:n_rows, :n_samples], terms[:n_rows, n_samples:] = outputs, 0
        addresses = terms.ctypes.data, *get_workspace(), *[array.ctypes.data for array in arrays]
        kernel(*addresses, stride, length, n_models, n_rows // n_models)
        return terms[:, :n_samples]

    return compute_on_cpu


def _compute_terms(outputs: Array, operands: MixtureOperands) -> Array:
    if (gpu := cuda.get_gpu(outputs)) is None:
        return compute_reference_terms(outputs, *operands[1:])
    gpu.verify_kernel(KERNEL, outputs)
    return _launch_terms(gpu, outputs, *operands[1:])


def _launch_terms(
    gpu: cuda.Gpu, outputs: Array, table: ScoreTable, log_factors: Array, blend: Array
) -> Array:
    (n_rows, n_samples), n_models = outputs.shape, log_factors.shape[0]
    terms = gpu.allocate_array((n_rows + n_models + 1, n_samples), outputs)
    inputs = map(gpu.make_contiguous, (outputs, *table, log_factors, blend))
    arguments = (*inputs, terms, n_samples, n_models, n_rows // n_models, _INVERSE_TEMPERATURE)
    gpu.launch_kernel(KERNEL, (ceil_div(n_samples, _THREADS), 1), _THREADS, 0, arguments)
    return terms


def _measure_error(gpu: cuda.Gpu, _: cuda.Kernel, probe: Array) -> float:
    """The error of the terms of three models with two outputs each, for smooth tables."""
    rng = np.random.default_rng(0)
    outputs = rng.laplace(size=(6, 2 * _THREADS + 37))
    location_scale = rng.uniform([0, 0.5], [0, 2], size=(6, 2))
    pieces = rng.uniform(0, 0.5, (6, 3, 1)) + np.linspace(0, 0.01, N_BINS)
    table, blend = ScoreTable(location_scale, pieces), np.array([0.2])
    inputs = tree_map(np.float32, (outputs, table, rng.normal(size=3), blend))
    actual = _launch_terms(gpu, *upload_tree(inputs, probe))
    return cuda.compute_max_error(actual, compute_reference_terms(*inputs))


KERNEL = cuda.Kernel(
    "mixture_terms", "float", (*["float32*"] * 6, *["int32"] * 3, "float32"), _measure_error, 1e-4
)
