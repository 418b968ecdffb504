"""The genetic search for any number of sources: Jacobi-like sweeps over the pairs of outputs.

The samples stay on their device. The unmixing matrices are on the host, and change once a round.
"""

import numpy as np
from numpy.random import Generator

from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...backends.elementwise import normalize_rows
from ...reductions.histogram.reference import prepare_pairs
from ...solvers._interface import SolverResult
from ...solvers.adaptive.solver import ica
from .evolution import EvolvedPairs, GeneticOptions, evolve_pairs, get_null_threshold
from .selection import MIN_ANGLE, NegentropyScorer, select_rows

_MAX_SWEEPS = 12
_MIN_QUANTIZATION_STEP = 1e-3  # in standard deviations; no histogram or spacing resolves less
_MAX_OBJECTIVE_LOSS = 0.01  # in nats, below the objective of the initial solution


def solve(
    whitened: Array, initial_unmixing: Array, options: GeneticOptions, quantization_basis: Array
) -> SolverResult:
    """The result is on the host, with the statistics "negentropy" and "fitness_history".

    The random `initial_unmixing` also seeds the search. Each column of `quantization_basis`, of
    shape (n_components, n_channels), is one channel's quantization step in the whitened space.
    """
    initial = to_host(initial_unmixing)
    generator = np.random.default_rng(initial[0, 0].view(np.uint32))
    if options.assisted:
        initial = to_host(ica(whitened.mT, initial).unmixing).astype(float)
    else:
        initial = np.linalg.qr(initial).Q
    noise = generator.standard_normal(whitened.shape[1], dtype=np.float32)
    scorer = NegentropyScorer(asarray_like(noise, whitened))
    dithered = _add_dither(whitened, quantization_basis, generator)
    unmixing, history, error = _sweep_pairs(dithered, initial, options, generator, scorer)
    negentropy, objective = scorer.score_solutions(whitened, unmixing)
    if options.assisted:
        # Unsmoothed, a sum of discrete sources that falls on a lattice beats a slightly inexact
        # source. And dithering destroys sources whose mixtures are themselves integers.
        initial_negentropy, initial_objective = scorer.score_solutions(whitened, initial)
        worse = objective < initial_objective - _MAX_OBJECTIVE_LOSS
        unmixing[worse], objective[worse] = initial[worse], initial_objective[worse]
        negentropy[worse] = initial_negentropy[worse]
    statistics = {"negentropy": negentropy, "fitness_history": history}
    n_iter = np.full(len(history), history.shape[1])
    return SolverResult(unmixing, n_iter, error, objective, statistics)


def schedule_round_robin(n_rows: int) -> np.ndarray:
    """All pairs i < j, in rounds of disjoint pairs, as (n_rounds, n_rows // 2, 2).

    With an odd `n_rows`, pair i, j is in round (i + j) % n_rows. With an even one, the last row is
    paired with the row that would be idle.
    """
    n_rounds, (first, second) = n_rows - 1 + n_rows % 2, np.triu_indices(n_rows, 1)
    rounds = (first + np.where(second == n_rounds, first, second)) % n_rounds
    pairs: np.ndarray = np.c_[first, second][rounds.argsort(kind="stable")]
    return pairs.reshape(n_rounds, n_rows // 2, 2)


def _add_dither(whitened: Array, basis: np.ndarray, generator: Generator) -> Array:
    """Add one quantization step of uniform noise, or a lattice would look like discrete sources."""
    if not (basis := basis[:, abs(basis).max(axis=0) > _MIN_QUANTIZATION_STEP]).size:
        return whitened
    offsets = generator.uniform(-0.5, 0.5, (basis.shape[1], whitened.shape[1]))
    return whitened + asarray_like(basis @ offsets, whitened, whitened.dtype)


def _sweep_pairs(
    whitened: Array,
    initial: np.ndarray,
    options: GeneticOptions,
    generator: Generator,
    scorer: NegentropyScorer,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The improved matrices, their mean fitness history, and their convergence errors."""
    unmixing, (n_restarts, n_rows, _) = initial.copy(), initial.shape
    if n_rows == 1:
        return unmixing, np.zeros((n_restarts, 1)), np.zeros(n_restarts)

    def search_planes(rows: np.ndarray) -> tuple[np.ndarray, EvolvedPairs]:
        """Search the span of each of (n_pairs, 2, n_rows) rows for two better ones."""
        signals = asarray_like(rows, whitened, whitened.dtype) @ whitened
        pairs = prepare_pairs(_resample_signals(signals, options.bootstrap_length, generator))
        correlation = np.vecdot(rows[:, 0], rows[:, 1])
        evolved = evolve_pairs(pairs, correlation, options, generator)
        best = evolved.matrices[:, 0]
        if options.assisted:
            best = select_rows(signals, correlation, evolved, scorer)
        elif n_rows > 2:  # where the sweeps would otherwise follow the histogram's noise forever
            gain = evolved.initial_fitness - evolved.history[:, -1]
            best[gain < get_null_threshold(whitened.shape[1])] = np.eye(2)
        is_swapped = abs(best[:, 0, 1] * best[:, 1, 0]) > abs(best[:, 0, 0] * best[:, 1, 1])
        best[is_swapped] = best[is_swapped, ::-1]  # each output keeps its index in the schedule
        return normalize_rows(best @ rows), evolved

    histories, errors = [], np.zeros((n_restarts, n_rows, n_rows))
    is_pending = np.ones((n_rows, n_rows), dtype=bool)
    for _ in range(_MAX_SWEEPS):
        for pairs in schedule_round_robin(n_rows):
            if not len(pairs := pairs[is_pending[*pairs.T]]):
                continue
            old_rows = unmixing[:, pairs]
            new_rows, evolved = search_planes(old_rows.reshape(-1, 2, n_rows))
            unmixing[:, pairs] = new_rows = new_rows.reshape(old_rows.shape)
            errors[:, *pairs.T] = evolved.convergence_error.reshape(n_restarts, -1)
            histories.append(evolved.history.reshape(n_restarts, len(pairs), -1))
            # An output that has rotated must be paired with the others again.
            cosines = abs(new_rows @ old_rows.mT).max(axis=-1).min(axis=0)
            rotated = pairs[1 - cosines**2 > MIN_ANGLE**2]
            is_pending[rotated, :] = is_pending[:, rotated] = True
            is_pending[*pairs.T] = False
        if not np.triu(is_pending, 1).any():
            return unmixing, _average_histories(histories), errors.max(axis=(1, 2))
    return unmixing, _average_histories(histories), np.full(n_restarts, MIN_ANGLE)


def _average_histories(histories: list[np.ndarray]) -> np.ndarray:
    """The mean of (n_restarts, n_pairs, n_generations) arrays, padded with their last values."""
    generations = np.arange(max(history.shape[2] for history in histories))
    padded = [history.take(generations, axis=2, mode="clip") for history in histories]
    return np.asarray(np.concatenate(padded, axis=1).mean(axis=1, dtype=float))


def _resample_signals(signals: Array, length: int, generator: Generator) -> Array:
    """A smoothed bootstrap. Exact repeats would only make finer bins out of the same samples."""
    xp, n_samples = get_namespace(signals), signals.shape[2]
    if length <= n_samples:
        return signals
    indices = asarray_like(np.resize(generator.permutation(n_samples), length), signals)
    jitter = generator.normal(0, n_samples ** (-1 / 6) / 3, (2, length))
    return xp.take(signals, indices, axis=2) + asarray_like(jitter, signals, signals.dtype)
