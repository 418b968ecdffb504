"""The search among local optima: several short runs on a subsample, and a full run of the best."""

import numpy as np

from ...backends.arrays import Array, asarray_like, get_device, get_namespace, to_host
from ...chunking.tiles import map_tiles
from ...solvers._interface import SolverOptions
from .initialization import initialize_mixture
from .solver import MixtureResult, get_min_model_size, maximize_likelihood

_MIN_SUBSAMPLE_SIZE = 2**14
_SUBSAMPLE_MODEL_SIZES = 8  # for each model, in units of `get_min_model_size`
_WINDOW_LENGTH = 32
_SHORT_RUN_ITER = 14


def append_ones(whitened: Array) -> Array:
    """The `(n + 1, n_samples)` input of the mixture's passes."""
    xp, n_rows = get_namespace(whitened), whitened.shape[0] + 1

    def extend_tile(tile: Array) -> Array:
        ones = xp.ones((1, tile.shape[1]), dtype=tile.dtype, device=get_device(tile))
        return xp.concat((tile, ones))

    return map_tiles(extend_tile, (whitened,), 1, n_rows, (n_rows, -1), xp.float32)


def draw_subsample(samples: Array, n_models: int) -> np.ndarray:
    """Evenly spaced windows of `samples`, on the host."""
    n_rows, n_samples = samples.shape
    size = _SUBSAMPLE_MODEL_SIZES * n_models * get_min_model_size(n_rows - 1)
    n_windows = max(size, _MIN_SUBSAMPLE_SIZE) // _WINDOW_LENGTH
    if n_samples <= n_windows * _WINDOW_LENGTH:
        return to_host(samples)
    starts = np.linspace(0, n_samples - _WINDOW_LENGTH, n_windows).astype(int)
    indices = asarray_like((starts[:, None] + np.arange(_WINDOW_LENGTH)).ravel(), samples)
    return to_host(get_namespace(samples).take(samples, indices, axis=1))


def search_mixture(
    samples: Array,
    subsample: np.ndarray,
    n_models: int,
    options: SolverOptions,
    generator: np.random.Generator,
) -> MixtureResult:
    """One restart. Its `n_iter` includes the short runs."""
    criteria, on_step = options.criteria, options.on_step
    window_lengths = (_WINDOW_LENGTH, 1) if n_models > 1 else (1,)
    short = criteria._replace(max_iter=min(_SHORT_RUN_ITER, criteria.max_iter // 4))
    starts = [
        initialize_mixture(samples, subsample, n_models, length, generator)
        for length in window_lengths
    ]
    # A cluster that spans two regimes overstates the autocorrelation.
    inflation = min(start.inflation for start in starts)
    trial_samples = asarray_like(subsample, samples)
    trials = [
        maximize_likelihood(trial_samples, start._replace(inflation=inflation), short, on_step)
        for start in starts
    ]

    n_iter, results = sum(trial.n_iter for trial in trials), []
    for trial in sorted(trials, key=get_rank_key, reverse=True):
        remaining = criteria._replace(max_iter=criteria.max_iter - n_iter)
        results.append(maximize_likelihood(samples, trial.mixture, remaining, on_step))
        n_iter += results[-1].n_iter
        if not results[-1].is_degenerate or n_iter >= criteria.max_iter:
            break
    return max(results, key=get_rank_key)._replace(n_iter=n_iter)


def get_rank_key(result: MixtureResult) -> tuple[bool, float]:
    """Higher is better. A collapsing model has a high likelihood, but generalizes to nothing."""
    return not result.is_degenerate, result.objective
