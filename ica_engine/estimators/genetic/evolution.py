"""The genetic algorithm of Li et al. (2013), for a batch of signal pairs.

A chromosome is four genes, the entries of a 2 × 2 matrix, each a Gray code for a number in
(-1, 1). Its bits are stored as ±1, so that mutation and decoding are products.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from ...backends.arrays import Array, asarray_like, get_device, get_namespace, to_host
from ...backends.host_state import place_state
from ...backends.loop import STOP
from ...backends.settings import jit_if_jax
from ...reductions.histogram.dispatch import compute_dependence
from ...reductions.histogram.reference import Pairs
from ...solvers._interface import SolverOptions

MAX_CORRELATION = 0.8  # between the two outputs of a valid chromosome
_WORST_FITNESS = 2.0
_SELECTION_PRESSURE = 4.0  # the fittest member's expected offspring, relative to the average
_GENERATIONS_PER_CHECK = 5
_STALL_GENERATIONS = 20  # the window of the stopping test
_MIN_UNASSISTED_GENERATIONS = 60  # a random population is slow to find a narrow optimum


@dataclass(frozen=True, kw_only=True)
class GeneticOptions(SolverOptions):
    population: int
    chromosome_length: int
    crossover: float
    mutation: float
    assisted: bool
    bootstrap_length: int


class Population(NamedTuple):
    chromosomes: Array  # (n_pairs, n_members, chromosome_length), fittest first
    fitness: Array  # (n_pairs, n_members), lower is better


class RandomDraws(NamedTuple):
    """The random numbers for one generation's offspring. None depends on the fitness."""

    parents: Array  # (2, n_pairs * n_offspring), ranks in the flattened population
    crossover_mask: Array  # (n_pairs, n_offspring, chromosome_length), True for the second parent
    mutation: Array  # of that shape, -1 for each bit to flip
    duplicate_mutation: Array  # flips one more bit, for an offspring that is a duplicate


class EvolvedPairs(NamedTuple):
    matrices: np.ndarray  # (n_pairs, n_members, 2, 2), the last generation, fittest first
    initial_fitness: np.ndarray  # (n_pairs,), of the identity matrix
    history: np.ndarray  # (n_pairs, n_generations), the best fitness
    convergence_error: np.ndarray  # (n_pairs,), the last generations' gain beyond sampling noise


def get_null_threshold(n_samples: int) -> float:
    """Approximately the largest gain in fitness from overfitting the histogram's noise."""
    return 2 / math.sqrt(n_samples)


def evolve_pairs(
    pairs: Pairs, correlation: np.ndarray, options: GeneticOptions, generator: Generator
) -> EvolvedPairs:
    """Evolve until every pair stalls. The signals have unit variance, and the given `correlation`.

    With a population on a device, only the stopping test, every few generations, synchronizes.
    """
    (n_pairs, _, n_samples), (tol, max_iter) = pairs.samples.shape, options.criteria
    rho = asarray_like(correlation[:, None], pairs.samples, pairs.samples.dtype)
    rho = place_state(rho, pairs.samples, n_pairs * options.population * options.chromosome_length)
    xp = get_namespace(rho)
    chromosomes = asarray_like(_initialize_population(n_pairs, options, generator), rho)
    initial_fitness = _compute_fitness(chromosomes, pairs, rho)
    population = _sort_population(chromosomes, initial_fitness)
    # The history starts at the first quartile, so that a young search has always gained.
    history = to_host(population.fitness[:, options.population // 4])[:, None]
    min_iter = 0 if options.assisted else _MIN_UNASSISTED_GENERATIONS
    for n_iter in range(0, max_iter, _GENERATIONS_PER_CHECK):
        n_steps, best = min(max_iter - n_iter, _GENERATIONS_PER_CHECK), []
        draws = [asarray_like(x, rho) for x in _draw_random(n_steps, n_pairs, options, generator)]
        for index in range(n_steps):
            population = step(rho, pairs, population, RandomDraws(*[x[index, ...] for x in draws]))
            best.append(population.fitness[:, 0])
            if options.on_step is not None and options.on_step() is STOP:
                raise KeyboardInterrupt
        history = np.concatenate([history, to_host(xp.stack(best, axis=1))], axis=1)
        gain = history[:, -1 - _STALL_GENERATIONS :][:, 0] - history[:, -1]
        error = np.maximum(gain - get_null_threshold(n_samples) / 2, 0)
        if error.max() < tol and n_iter + n_steps >= min_iter:
            break
    matrices = to_host(_decode_chromosomes(population.chromosomes)).astype(float)
    return EvolvedPairs(matrices, to_host(initial_fitness[:, 0]), history[:, 1:], error)


@jit_if_jax()
def step(
    correlation: Array, pairs: Pairs, population: Population, draws: RandomDraws
) -> Population:
    """One generation with elitism: offspring replace all members but the fittest."""
    xp, (chromosomes, fitness) = get_namespace(correlation), population
    (n_pairs, n_members, length), elite = chromosomes.shape, chromosomes[:, :1, :]
    members, shape = xp.reshape(chromosomes, (-1, length)), (n_pairs, n_members - 1, length)
    parents = draws.parents
    first, second = (xp.reshape(xp.take(members, parents[i, :], axis=0), shape) for i in (0, 1))
    offspring = xp.where(draws.crossover_mask, second, first) * draws.mutation
    # Duplicates would destroy the diversity, and each would cost a redundant histogram.
    is_equal = xp.astype(offspring @ xp.concat([elite, offspring], axis=1).mT == length, xp.float32)
    is_duplicate = xp.sum(xp.tril(is_equal), axis=2, keepdims=True) > 0
    offspring *= xp.where(is_duplicate, draws.duplicate_mutation, 1)
    fitness = xp.concat([fitness[:, :1], _compute_fitness(offspring, pairs, correlation)], axis=1)
    return _sort_population(xp.concat([elite, offspring], axis=1), fitness)


def _decode_chromosomes(chromosomes: Array) -> Array:
    """Matrices of shape (n_pairs, n_members, 2, 2)."""
    xp, (n_pairs, n_members, length) = get_namespace(chromosomes), chromosomes.shape
    binary = xp.cumulative_prod(xp.reshape(chromosomes, (n_pairs, n_members, 2, 2, -1)), axis=4)
    exponents = xp.arange(1, length // 4 + 1, dtype=xp.float32, device=get_device(chromosomes))
    return binary @ 0.5**exponents


@jit_if_jax()
def _compute_fitness(chromosomes: Array, pairs: Pairs, correlation: Array) -> Array:
    """The histogram dependence, or the worst fitness if the outputs are nearly collinear.

    An outlier in both outputs would put all other samples in one bin, which looks independent.
    """
    xp, matrices = get_namespace(chromosomes), _decode_chromosomes(chromosomes)
    # In a basis where the pair is uncorrelated, the outputs' correlation is the rows' cosine.
    x = matrices[..., 0] + correlation[..., None] * matrices[..., 1]
    y = xp.sqrt(1 - correlation**2)[..., None] * matrices[..., 1]
    covariance, variance = x[..., 0] * x[..., 1] + y[..., 0] * y[..., 1], x * x + y * y
    is_valid = covariance**2 < MAX_CORRELATION**2 * variance[..., 0] * variance[..., 1]
    return xp.where(is_valid, compute_dependence(pairs, matrices), _WORST_FITNESS)


def _sort_population(chromosomes: Array, fitness: Array) -> Population:
    xp = get_namespace(fitness)
    order = xp.argsort(fitness, axis=1)
    chromosomes = xp.take_along_axis(chromosomes, order[..., None], axis=1)
    return Population(chromosomes, xp.take_along_axis(fitness, order, axis=1))


def _initialize_population(n_pairs: int, options: GeneticOptions, generator: Generator) -> Array:
    """Random chromosomes. The first of each pair encodes the nearest matrix to the identity."""
    shape = (n_pairs, options.population, 4, options.chromosome_length // 4)
    bits = generator.choice(np.array([-1, 1], np.float32), shape)
    bits[:, 0] = 1
    bits[:, 0, 1:3, 1] = -1
    return bits.reshape(n_pairs, options.population, -1)


def _draw_random(
    n_steps: int, n_pairs: int, options: GeneticOptions, generator: Generator
) -> RandomDraws:
    """Draws on the host, with a leading axis for `n_steps` generations."""
    n_members, length = options.population, options.chromosome_length
    shape, bit = (n_steps, n_pairs, n_members - 1), np.arange(length)
    # Rank selection: a member's probability depends on its rank, and not on its fitness.
    ranks = (n_members * generator.beta(1, _SELECTION_PRESSURE, (2, *shape))).astype(int)
    parents = (ranks + n_members * np.arange(n_pairs)[:, None]).reshape(2, n_steps, -1)
    cut, extra_bit = generator.integers([1, 0], length, (*shape, 2)).transpose(3, 0, 1, 2)
    crosses = (generator.random(shape) < options.crossover)[..., None] & (bit >= cut[..., None])
    flips = generator.random((*shape, length), dtype=np.float32) < options.mutation
    mutations = [1 - 2 * np.float32(mask) for mask in (flips, bit == extra_bit[..., None])]
    return RandomDraws(parents.swapaxes(0, 1), crosses, *mutations)
