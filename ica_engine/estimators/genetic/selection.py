"""Selection by mutual information from the last generation, for `assisted=True`.

The histogram's optimum varies with its noise, and is biased towards few occupied bins. The mutual
information has neither fault, but costs a sort for each row.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ...backends import cuda
from ...backends.arrays import Array, asarray_like, to_host
from ...backends.elementwise import normalize_rows
from ...backends.threads import parallel_map
from ...backends.utils import ceil_div
from ...metrics._nongaussianity import negentropy
from .evolution import MAX_CORRELATION, EvolvedPairs

MIN_ANGLE = 0.03  # in radians; a smaller rotation counts as none
_MAX_SEPARABLE_FITNESS = 0.9
_ROW_NOISE_STD = 1e-6  # without any noise, the entropy of a discrete source is not finite
_SOLUTION_NOISE_STD = 0.1  # under which whole solutions are compared
_GPU_VALUES_PER_CHUNK = 2**24


class NegentropyScorer(NamedTuple):
    noise: Array  # (n_samples,), standard normal

    def score_rows(self, signals: Array, rows: np.ndarray, noise_std: float) -> np.ndarray:
        """The negentropy of each output of `rows @ signals`, with noise added."""
        outputs = asarray_like(rows, signals, signals.dtype) @ signals
        outputs += noise_std * self.noise
        return to_host(negentropy(outputs.mT))

    def score_solutions(self, whitened: Array, unmixing: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each output's negentropy, and for each matrix a constant less the mutual information."""
        scores = np.stack([self.score_rows(whitened, W, _SOLUTION_NOISE_STD) for W in unmixing])
        return scores, scores.sum(axis=1) + np.linalg.slogdet(unmixing).logabsdet


def select_rows(
    signals: Array, correlation: np.ndarray, evolved: EvolvedPairs, scorer: NegentropyScorer
) -> np.ndarray:
    """The best (n_pairs, 2, 2) matrices for `signals` of shape (n_pairs, 2, n_samples)."""
    fitness = evolved.initial_fitness, evolved.history[:, -1]
    matrices = [
        _minimize_information(signals[i, ...], correlation[i], candidates, scorer)
        for i, candidates in enumerate(map(_filter_candidates, evolved.matrices, *fitness))
    ]
    return np.stack(matrices)


def _filter_candidates(matrices: np.ndarray, initial_fitness: float, fitness: float) -> np.ndarray:
    """The (n, 2) rows that rotate an output no farther than the gain in fitness justifies.

    For sources that no matrix makes independent, such as a tone and its harmonic, the minimum of
    the dependence is almost arbitrary.
    """
    rows = matrices.reshape(-1, 2)
    if fitness > _MAX_SEPARABLE_FITNESS:
        return rows[:0]
    if fitness < 2 / 3 * initial_fitness:
        return rows
    relative_gain = (initial_fitness - fitness) / (initial_fitness + 1e-9)
    return np.asarray(rows[_compute_tangents(rows) < MIN_ANGLE + relative_gain])


def _compute_tangents(rows: np.ndarray) -> np.ndarray:
    """The tangent of each row's angle to the nearer of the current outputs."""
    return np.asarray(abs(rows).min(axis=1) / abs(rows).max(axis=1))


def _minimize_information(
    signals: Array, correlation: float, candidates: np.ndarray, scorer: NegentropyScorer
) -> np.ndarray:
    """The two rows, of `candidates` and the identity, whose outputs are the least dependent."""
    n_samples, rows = signals.shape[1], normalize_rows(np.concatenate([np.eye(2), candidates]))
    unique = list(dict.fromkeys(map(tuple, rows)))
    chunk_size = 8 if n_samples < 2**17 else 1  # equal chunks, so that JAX compiles once
    if cuda.get_gpu(signals) is not None:
        chunk_size = ceil_div(len(unique), ceil_div(len(unique) * n_samples, _GPU_VALUES_PER_CHUNK))
    chunks = np.resize(unique, (ceil_div(len(unique), chunk_size), chunk_size, 2))
    score_chunk = partial(scorer.score_rows, signals, noise_std=_ROW_NOISE_STD)
    rows, scores = chunks.reshape(-1, 2), np.concatenate([*parallel_map(score_chunk, list(chunks))])
    # Neither estimation noise nor the sample dependence of slow signals must move a row.
    scores[2:] -= n_samples**-0.75 / 2 + np.minimum(2 * _compute_tangents(rows[2:]) ** 2, 0.05)
    covariance = rows @ [[1, correlation], [correlation, 1]] @ rows.T
    r_squared = covariance**2 / np.outer(*[covariance.diagonal()] * 2)
    information = -np.log(1 - r_squared) / 2 - scores - scores[:, None]
    best = np.where(r_squared < MAX_CORRELATION**2, information, np.inf).argmin()
    return np.asarray(rows[list(divmod(best, len(rows)))])
