"""Applying a fitted ICA mixture to `X`, of shape (n_samples, n_channels), on its own device."""

from typing import NamedTuple

from ...backends.arrays import Array, DType, get_device, get_namespace
from ...backends.settings import jit_if_jax
from ...chunking.tiles import map_tiles
from ...reductions.mixture import compute_log_joint
from ...reductions.score_table import ScoreTable

# The least posterior that smoothing admits. Without it, one sample of a loud regime would outvote a
# whole window of a quiet one.
_MIN_POSTERIOR = 0.01


class FittedMixture(NamedTuple):
    """In the widest float, on the device of `X`."""

    components: Array  # (n_models, n, n_channels)
    means: Array  # (n_models, n_channels)
    locations: Array  # (n_models, n), of the densities
    table: ScoreTable  # for the sources minus their `locations`
    log_factors: Array  # (n_models,)


@jit_if_jax()
def compute_sample_log_joint(X: Array, mixture: FittedMixture) -> Array:
    """log p(sample, model): `(n_models, n_samples)`. It is NaN for a row that is not finite."""
    xp, (n_models, n, n_channels) = get_namespace(X), mixture.components.shape

    def transform_tile(tile: Array) -> Array:
        distances = _unmix_tile(tile, mixture.means, mixture.components)
        distances = xp.reshape(distances - mixture.locations[..., None], (n_models * n, -1))
        is_finite = xp.isfinite(distances)  # NaN must not index the table
        finite = xp.where(is_finite, distances, 0.0)
        log_joint = compute_log_joint(finite, mixture.table, mixture.log_factors)[0]
        return xp.where(xp.all(is_finite, axis=0), log_joint, xp.nan)

    footprint = 8 * n_models * n_channels
    return map_tiles(transform_tile, (X,), 0, footprint, (n_models, -1), mixture.means.dtype)


@jit_if_jax("window_length")
def pool_evidence(posteriors: Array, weights: Array, *, window_length: int) -> Array:
    """log p(window, model) plus a constant, for the window that is centered on each sample.

    `posteriors` is `(n_models, n_samples)`, and `weights` holds the priors.
    """
    xp, n_samples, priors = get_namespace(posteriors), posteriors.shape[1], weights[:, None]
    evidence = xp.log(posteriors / priors + _MIN_POSTERIOR)
    totals = xp.cumulative_sum(evidence, axis=1, include_initial=True)
    starts = xp.arange(n_samples, device=get_device(posteriors)) - window_length // 2
    first, last = (xp.clip(index, 0, n_samples) for index in (starts, starts + window_length))
    return xp.take(totals, last, axis=1) - xp.take(totals, first, axis=1) + xp.log(priors)


@jit_if_jax("dtype")
def unmix_weighted(
    X: Array, weights: Array, means: Array, components: Array, *, dtype: DType
) -> Array:
    """The sum of the models' sources, by `weights` of shape `(n_samples, n_models)`."""
    xp, (n_models, n, n_channels) = get_namespace(X), components.shape

    def transform_tile(tile: Array, weights: Array) -> Array:
        return xp.sum(_unmix_tile(tile, means, components) * weights.mT[:, None, :], axis=0).mT

    return map_tiles(transform_tile, (X, weights), 0, 4 * n_models * n_channels, (-1, n), dtype)


@jit_if_jax("dtype")
def mix_weighted(
    sources: Array, weights: Array, means: Array, mixing: Array, *, dtype: DType
) -> Array:
    """The sum of the models' mixtures of `sources`, by `weights` as above."""
    xp, (n_models, n_channels, _) = get_namespace(sources), mixing.shape

    def transform_tile(tile: Array, weights: Array) -> Array:
        channels = xp.astype(tile, means.dtype) @ mixing.mT + means[:, None, :]
        return xp.sum(channels * weights.mT[..., None], axis=0)

    footprint = 4 * n_models * n_channels
    return map_tiles(transform_tile, (sources, weights), 0, footprint, (-1, n_channels), dtype)


@jit_if_jax("dtype")
def subtract_weighted(
    X: Array, weights: Array, means: Array, components: Array, mixing: Array, *, dtype: DType
) -> Array:
    """`X` minus the projections of each model's `components`, by `weights` as above."""
    xp, (n_models, n, n_channels) = get_namespace(X), components.shape
    patterns = xp.reshape(mixing.mT, (n_models * n, n_channels))

    def transform_tile(tile: Array, weights: Array) -> Array:
        sources = _unmix_tile(tile, means, components) * weights.mT[:, None, :]
        return xp.astype(tile, means.dtype) - xp.reshape(sources, (n_models * n, -1)).mT @ patterns

    footprint = 4 * n_models * n_channels
    return map_tiles(transform_tile, (X, weights), 0, footprint, (-1, n_channels), dtype)


def _unmix_tile(tile: Array, means: Array, components: Array) -> Array:
    """Every model's sources: `(n_models, n, n_samples)`."""
    return components @ (get_namespace(tile).astype(tile, means.dtype) - means[:, None, :]).mT
