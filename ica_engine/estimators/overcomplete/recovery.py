"""Sparse source recovery: L1 norm minimization (basis pursuit), then Wiener filtering.

All coefficients are solved as one batch. `mixtures` is `(n_channels, n_parts, n_frames, n_bins)`,
`sources` is `(n_sources, n_parts, n_frames, n_bins)`, and `variances` lacks the parts axis.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import ConvexHull

from ...backends import threads
from ...backends.arrays import Array, asarray_like, get_namespace
from ...backends.loop import while_loop
from ...backends.settings import jit_if_jax
from ...backends.utils import ceil_div, get_chunk_size
from ...dsp.stft import pad_zeros
from ...solvers._interface import create_iteration_counts
from .domains import Domain

_MAX_FACETS = 600
_IRLS_STEPS = 30
_WIENER_STEPS = 2
_CPU_VALUES_PER_CHUNK = 2**20
_GPU_VALUES_PER_CHUNK = 2**25


class MixingSystem(NamedTuple):
    """Precomputed operands: the last two in the dtype of the data, the others in float32."""

    mixing: Array  # (n_channels, n_sources): unit columns in whitened space
    noise_covariance: Array  # (n_channels, n_channels), of one coefficient
    facet_normals: Array  # (n_facets, n_channels); empty above _MAX_FACETS
    facet_inverses: Array  # (n_sources * n_channels, n_facets)
    null_space: Array  # (n_sources - n_channels, n_sources): orthonormal rows
    pseudo_inverse: Array  # (n_sources, n_channels)


class RecoveryOptions(NamedTuple):
    domain: Domain
    smooth: bool
    noisy: bool


def build_system(mixing: np.ndarray, covariance: np.ndarray, reference: Array) -> MixingSystem:
    """Precompute the operands for `mixing` and a noise `covariance`, on `reference`'s backend."""
    xp, (n_channels, n_sources) = get_namespace(reference), mixing.shape
    normals, vertices = _find_facets(mixing)
    inverses = np.zeros((len(vertices), n_sources, n_channels))
    inverses[np.arange(len(vertices))[:, None], vertices] = np.linalg.pinv(mixing.T[vertices].mT)
    operands = mixing, covariance, normals, inverses.reshape(-1, n_sources * n_channels).T.copy()
    projections = np.linalg.svd(mixing).Vh[n_channels:], np.linalg.pinv(mixing)
    return MixingSystem(
        *[asarray_like(array, reference, xp.float32) for array in operands],
        *[asarray_like(array, reference, reference.dtype) for array in projections],
    )


def _find_facets(mixing: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Normals and vertex indices, both `(n_facets, n_channels)`, of one of each opposite pair.

    `mixing` maps the L1 unit ball onto the convex hull of its columns and their negatives. The
    support of a mixture's minimum L1 solution is the vertices of the facet that its ray crosses.
    """
    n_channels, n_sources = mixing.shape
    if n_sources == n_channels:  # every facet has the same vertices, up to sign
        return np.ones((1, n_channels)), np.arange(n_channels)[None]
    if 2 ** (n_channels - 1) * (1 + (n_sources - n_channels) * (n_channels - 1) / 3) > _MAX_FACETS:
        return np.zeros((0, n_channels)), np.zeros((0, n_channels), int)
    hull = ConvexHull(np.vstack([mixing.T, -mixing.T]), qhull_options="QJ")
    normals = hull.equations[:, :-1] / hull.equations[:, -1:]
    in_half_space = normals @ np.cos(np.arange(n_channels)) > 0  # any vector in general position
    return normals[in_half_space], hull.simplices[in_half_space] % n_sources


def recover_sources(whitened: Array, system: MixingSystem, options: RecoveryOptions) -> Array:
    """Map `(n_channels, n_samples)` to `(n_sources, n_samples)`, in overlapping chunks."""
    xp, (n_channels, n_samples) = get_namespace(whitened), whitened.shape
    if not (system.null_space.shape[0] or options.noisy):  # the solution is unique
        return system.pseudo_inverse @ whitened
    hop = max(options.domain.frame_length // 2, 1)
    margin = (_WIENER_STEPS + 1) * hop  # the extent of a chunk's edge effects
    values_per_sample = 2 * (system.facet_normals.shape[0] + system.mixing.shape[1] * n_channels)
    max_values = get_chunk_size(whitened, _CPU_VALUES_PER_CHUNK, _GPU_VALUES_PER_CHUNK)
    n_chunks = ceil_div(n_samples, max(max_values // values_per_sample, 6 * margin))
    n_chunks += n_chunks % 2 if n_chunks > 1 else 0  # an even count balances two threads
    length = ceil_div(n_samples, n_chunks * hop) * hop
    padded = pad_zeros(whitened, margin, n_chunks * length - n_samples + margin)

    def transform_chunk(start: int) -> Array:
        sources = _recover_chunk(padded[:, start : start + length + 2 * margin], system, options)
        return sources[:, margin : margin + length]

    chunks = threads.parallel_map(transform_chunk, range(0, n_samples, length))
    return xp.concat(list(chunks), axis=1)[:, :n_samples]


@jit_if_jax("options")
def _recover_chunk(whitened: Array, system: MixingSystem, options: RecoveryOptions) -> Array:
    xp, domain, n_samples = get_namespace(whitened), options.domain, whitened.shape[1]
    mixtures = domain.forward_transform(xp.astype(whitened, xp.float32, copy=False))
    signals = domain.inverse_transform(_estimate_sources(mixtures, system, options), n_samples)
    signals = xp.astype(signals, whitened.dtype, copy=False)
    if options.noisy:
        return signals
    null_space = system.null_space
    # Only the null-space part comes from float32, so the sources reproduce `whitened` exactly.
    return system.pseudo_inverse @ whitened + _apply_matrix(null_space.mT, null_space @ signals)


def _estimate_sources(mixtures: Array, system: MixingSystem, options: RecoveryOptions) -> Array:
    sources = minimize_l1_norm(mixtures, system)
    for _ in range(_WIENER_STEPS if options.smooth or options.noisy else 0):
        variances = _estimate_variances(sources, options.smooth)
        sources = _apply_wiener_filter(mixtures, sources, variances, system, options.noisy)
    return sources


def minimize_l1_norm(mixtures: Array, system: MixingSystem) -> Array:
    """The sources of minimum L1 norm that reproduce each coefficient of `mixtures` exactly."""
    xp, (n_channels, n_sources) = get_namespace(mixtures), system.mixing.shape
    flat = xp.reshape(mixtures, (n_channels, -1))
    if system.facet_normals.shape[0]:
        scores = xp.abs(system.facet_normals @ flat)
        indices = asarray_like(np.arange(scores.shape[0], dtype=np.int16)[:, None], flat)
        # Several times faster than NumPy's argmax along a short axis.
        facet = xp.max(xp.astype(scores == xp.max(scores, axis=0), xp.int16) * indices, axis=0)
        inverses = xp.take(system.facet_inverses, facet, axis=1)
        inverses = xp.reshape(inverses, (n_sources, n_channels, -1))
        terms = (inverses[:, i, :] * flat[i, :] for i in range(1, n_channels))
        sources = sum(terms, inverses[:, 0, :] * flat[0, :])
    else:
        sources = _solve_irls(flat[:, None, :], system)
    return xp.reshape(sources, (n_sources, *mixtures.shape[1:]))


def _solve_irls(mixtures: Array, system: MixingSystem) -> Array:
    """Minimize the L1 norm by iteratively reweighted least squares, on `(n_channels, 1, n)`."""
    xp = get_namespace(mixtures)

    def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
        n_iter, sources = state[0], state[1][0, ...]
        updated = _apply_wiener_filter(mixtures, sources, xp.abs(sources), system, noisy=False)
        return n_iter + 1, updated[None, ...]

    initial = _apply_matrix(xp.astype(system.pseudo_inverse, xp.float32), mixtures)[None, ...]
    initial_state = create_iteration_counts(initial), initial
    return while_loop(step, initial_state, lambda state: state[0] < _IRLS_STEPS)[1]


@jit_if_jax("options")
def refit_mixing(mixtures: Array, system: MixingSystem, options: RecoveryOptions) -> Array:
    """Regress `mixtures` on each recovered source: `(n_channels, n_sources)`, up to column scale.

    A coefficient's weight falls with the interference in it. Unweighted least squares, as in the
    joint MAP estimate, drifts by several degrees: it also fits the errors where sources overlap.
    """
    xp, (n_channels, n_sources) = get_namespace(mixtures), system.mixing.shape
    sources = _estimate_sources(mixtures, system, options)
    variances = _estimate_variances(sources, options.smooth)
    noise_variance = xp.linalg.trace(system.noise_covariance) / n_channels + 1e-14
    interference = xp.sum(variances, axis=0) * (1 + 1e-5) - variances + noise_variance
    weights = xp.maximum(1 - 5 * interference / (variances + 1e-14), 0.0) ** 2 / interference
    weighted = xp.reshape(weights[:, None, ...] * sources, (n_sources, -1))
    return xp.reshape(mixtures, (n_channels, -1)) @ weighted.mT + 1e-9 * system.mixing


def _estimate_variances(sources: Array, smooth: bool) -> Array:
    """Each source's power per coefficient; with `smooth`, averaged over its 3 × 3 neighborhood."""
    xp = get_namespace(sources)
    power = xp.sum(sources * sources, axis=1)
    for axis in (1, 2) if smooth else ():
        neighbors = xp.roll(power, 1, axis=axis)
        neighbors += xp.roll(power, -1, axis=axis)
        neighbors *= 0.4
        power += neighbors
    power *= 1 / (sources.shape[1] * (1.8**2 if smooth else 1))
    return power


def _apply_wiener_filter(
    mixtures: Array, sources: Array, variances: Array, system: MixingSystem, noisy: bool
) -> Array:
    """The posterior mean of Gaussian sources with `variances`, given `mixtures`.

    Without noise, it is `sources` minus a null-space correction, which may have fewer unknowns.
    """
    xp, (n_channels, n_sources) = get_namespace(sources), system.mixing.shape
    n_parts = sources.shape[1]
    variances = xp.reshape(variances, (n_sources, 1, -1))
    relative_floor = xp.full_like(system.mixing[:1, :], 1e-5)  # keeps every system nonsingular
    floored = variances + (_apply_matrix(relative_floor, variances) + 1e-14)
    if noisy or n_sources >= 2 * n_channels:
        covariances = _compute_weighted_gram(system.mixing, floored)
        covariances += system.noise_covariance[..., None] if noisy else 0.0
        solution = _solve_batched(covariances, xp.reshape(mixtures, (n_channels, n_parts, -1)))
        return xp.reshape(_apply_matrix(system.mixing.mT, solution) * floored, sources.shape)
    null_space, weights = xp.astype(system.null_space, xp.float32), 1 / floored
    rhs = _apply_matrix(null_space, weights * xp.reshape(sources, (n_sources, n_parts, -1)))
    solution = _solve_batched(_compute_weighted_gram(null_space, weights), rhs)
    return sources - xp.reshape(_apply_matrix(null_space.mT, solution), sources.shape)


def _compute_weighted_gram(matrix: Array, weights: Array) -> Array:
    """`matrix @ diag(w) @ matrix.T` for each w of `(n_sources, 1, n)`: `(n_rows, n_rows, n)`."""
    xp, (n_rows, n_sources) = get_namespace(matrix), matrix.shape
    outer = xp.reshape(matrix[:, None, :] * matrix, (-1, n_sources))
    return xp.reshape(outer @ weights[:, 0, :], (n_rows, n_rows, -1))


def _apply_matrix(matrix: Array, x: Array) -> Array:
    """Multiply `(m, k)` by `(k, ...)`, giving `(m, ...)`."""
    xp = get_namespace(x)
    flat = xp.reshape(x, (x.shape[0], -1))
    # NumPy's matmul of a column and a row does not use BLAS, and is several times slower.
    return xp.reshape(matrix * flat if flat.shape[0] == 1 else matrix @ flat, (-1, *x.shape[1:]))


def _solve_batched(matrices: Array, rhs: Array) -> Array:
    """Gaussian elimination on positive definite `(k, k, n)`, with `rhs` of `(k, n_parts, n)`.

    One LAPACK call for each of the `n` systems would take fifty times as long.
    """
    xp = get_namespace(matrices)
    head = rhs[:1, ...] / matrices[0, 0, :]
    if matrices.shape[0] == 1:
        return head
    column = matrices[1:, :1, :]
    row = matrices[:1, 1:, :] / matrices[0, 0, :]
    tail = _solve_batched(matrices[1:, 1:, :] - column * row, rhs[1:, ...] - column * head)
    for i in range(tail.shape[0]):  # a single reduction is several times slower under XLA
        head -= row[0, i, :] * tail[i, ...]
    return xp.concat([head, tail])
