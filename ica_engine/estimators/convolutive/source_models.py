"""Models of a source's variance over time and frequency.

Each source is complex Gaussian, given its variance. A model maps the outputs' power in bands,
`(n_bands, n_outputs, n_frames)`, to the weights of the next update: the inverse variances.
"""

from typing import Literal, TypeAlias

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, to_host
from ...backends.settings import jit_if_jax

SourceModelName: TypeAlias = Literal["local", "gaussian", "low-rank"]
SOURCE_MODELS: tuple[SourceModelName, ...] = ("local", "gaussian", "low-rank")

VARIANCE_FLOOR = 1e-3  # relative to the mean power, so that no frame gets an unbounded weight
_RANK = 8
_MIN_FACTOR = 1e-12  # the updates would otherwise reach subnormal numbers, which are slow
_N_INITIAL_NMF_ITERATIONS = 10


class SourceModel:
    """The time-varying Gaussian model: one variance for each band and frame (Ono, 2011)."""

    def __init__(self, band_width: int, floor: float = VARIANCE_FLOOR) -> None:
        self.band_width, self.floor = band_width, floor

    def compute_weights(self, power: Array) -> Array:
        return 1 / (power + self.floor)

    def count_parameters(self, n_bands: int, n_frames: int) -> float:
        """The degrees of freedom of one source."""
        return n_bands * n_frames


class LocalModel(SourceModel):
    """The variance is the mean power of three adjacent bands."""

    _padded_indices: Array = None

    def compute_weights(self, power: Array) -> Array:
        if self._padded_indices is None:
            indices = np.pad(np.arange(power.shape[0]), 1, mode="reflect")
            self._padded_indices = asarray_like(indices, power)
        return _invert_local_power(power, self._padded_indices, self.floor)

    def count_parameters(self, n_bands: int, n_frames: int) -> float:
        return n_bands * n_frames / 3


@jit_if_jax("floor")
def _invert_local_power(power: Array, padded_indices: Array, floor: float) -> Array:
    padded = get_namespace(power).take(power, padded_indices, axis=0)
    total = padded[:-2, ...] + padded[2:, ...]
    total += power
    total += 3 * floor
    return 3 / total


class LowRankModel(SourceModel):
    """The variance is a nonnegative matrix factorization, as in ILRMA (Kitamura et al., 2016)."""

    _factors: tuple[np.ndarray, np.ndarray] | None = None

    def compute_weights(self, power: Array) -> Array:
        """The factors are on the host: their updates are many operations on small arrays."""
        target = np.add(to_host(power).swapaxes(0, 1), self.floor, order="C")
        # Factors that do not fit the outputs yet would undo their separation.
        n_iterations = 1 if self._factors else _N_INITIAL_NMF_ITERATIONS
        bases, activations = self._factors or _initialize_factors(target)
        for _ in range(n_iterations):  # multiplicative updates of the Itakura-Saito divergence
            inverse = 1 / (bases @ activations)
            activations *= (bases.mT @ (target * inverse * inverse)) / (bases.mT @ inverse)
            inverse = 1 / (bases @ activations)
            bases *= ((target * inverse * inverse) @ activations.mT) / (inverse @ activations.mT)
            np.maximum(bases, _MIN_FACTOR, out=bases)
            np.maximum(activations, _MIN_FACTOR, out=activations)
        self._factors = bases, activations
        weights = np.divide(1, (bases @ activations).swapaxes(0, 1), order="C")
        return asarray_like(weights, power)

    def count_parameters(self, n_bands: int, n_frames: int) -> float:
        return _RANK * (n_bands + n_frames)


def _initialize_factors(target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each basis starts on its own range of frequencies, and with the envelope of that range."""
    n_outputs, n_bands, _ = target.shape
    distances = np.linspace(0, _RANK - 1, n_bands)[:, None] - np.arange(_RANK)
    bumps = (np.exp(-(distances**2)) + 0.01).astype(np.float32)
    bases = np.tile(bumps / bumps.sum(axis=1, keepdims=True), (n_outputs, 1, 1))
    return bases, (bases.mT @ target) * (_RANK / n_bands)


def create_source_model(name: SourceModelName, n_bins: int) -> SourceModel:
    if name == "gaussian":
        return SourceModel(n_bins)
    return LocalModel(2) if name == "local" else LowRankModel(2)
