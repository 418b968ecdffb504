"""The Gaussian likelihood of the covariances of time-frequency cells (Pham and Cardoso, 2001).

The likelihood weights all cells equally, whatever their power, so it would diagonalize the sensor
noise instead of the sources. A noise floor therefore makes the background, estimated from the
lowest-power cells, isotropic: in whitened data, that is nearly diagonal for the sources too. The
floor costs some accuracy, so it is omitted if the background clearly comes from the sources.
"""

import math
from typing import NamedTuple

import numpy as np

from ..backends.arrays import Array, asarray_like, get_namespace
from ..backends.elementwise import normalize_rows, row_dot
from ..backends.host_state import place_state
from ..backends.linalg import get_identity
from ..backends.loop import tree_map
from ..backends.settings import jit_if_jax
from ..dsp.cross_spectra import compute_cell_covariances, compute_cross_spectrum
from ..reductions import packed
from ._interface import SolverOptions, SolverResult
from ._joint_diagonalization import run_jacobi_sweeps
from .optimize.ascent import refine_with_lbfgs
from .optimize.lbfgs import LBFGS, LossEvaluation

_MAX_CELLS = 2048
_MIN_CELL_SIZE = 16
_ANGLE_TOL = 0.1  # the sweeps optimize another criterion, and need only escape its saddle points
_BACKGROUND_DIVISOR = 8  # the background is the eighth of the cells with the lowest power
_RIDGE = 1e-6  # well above float32 rounding error, in high-power cells and in empty ones
_MAX_SQUARED_DEVIATION = 1.0  # bounds the influence of one cell
_LEAKAGE_POWER = 1e-3
_MIN_VARIANCE = 0.1  # a few cells can be diagonalized whatever their covariances


class Tiling(NamedTuple):
    cells: Array  # (n_cells, n (n + 1) / 2), packed covariances
    power: Array  # (n_cells, 1)
    background: Array  # (1, n, n)
    n_bands: int  # consecutive cells that may be correlated, since an impulse fills every band


def get_cell_size(n_components: int, n_samples: int) -> int:
    """The number of STFT coefficients in a time-frequency cell."""
    return max(_MIN_CELL_SIZE, 2 * n_components, n_samples // _MAX_CELLS)


def solve(whitened: Array, options: SolverOptions) -> SolverResult:
    """The statistic is "power_z_score": each output's power against that of the most similar."""
    n_components, n_samples = whitened.shape
    cell_size = get_cell_size(n_components, n_samples)
    if n_samples < 4 * cell_size:  # too short for cells to differ
        z_score = {"power_z_score": np.full((1, n_components), 0.0 if n_components > 1 else np.inf)}
        zero = np.zeros(1)
        result = SolverResult(np.eye(n_components)[None], np.ones(1, int), zero, zero, z_score)
        return SolverResult(*tree_map(lambda field: asarray_like(field, whitened), result))
    # Short frames resolve bursts, and long ones resolve tones.
    n_bins = math.isqrt(cell_size)
    n_frames = math.ceil(cell_size / n_bins)
    short_frame = min(2 * math.sqrt(n_samples), 2 * n_samples / (n_frames + 1))
    long_frame = min(max(4 * math.sqrt(n_samples), 256), 3 * n_samples / cell_size)
    bursts = compute_cell_covariances(whitened, 2 ** int(math.log2(short_frame)), n_frames, n_bins)
    tones = compute_cross_spectrum(whitened, 2 ** int(math.log2(long_frame)), pad_ends=False)
    return _diagonalize_cells(bursts, tones, n_components, n_samples, options)


@jit_if_jax("n", "n_samples", "options")
def _diagonalize_cells(
    bursts: Array, tones: Array, n: int, n_samples: int, options: SolverOptions
) -> SolverResult:
    """Unmix packed n × n covariances: `bursts` (n_times, n_bands, ...), `tones` (n_bins, ...)."""
    xp, identity = get_namespace(bursts), get_identity(n, bursts)[None, ...]
    # An impulse is in few burst cells, but in the background of every tone cell.
    tilings = _build_tiling(bursts, identity), _build_tiling(tones[:, None, :], identity)
    backgrounds = xp.concat([tiling.background for tiling in tilings])
    floors = packed.pack_symmetric(_compute_isotropic_loading(backgrounds))

    def add_noise_floor(floors: Array) -> Array:
        return xp.concat([tiling.cells + floors[i, :] for i, tiling in enumerate(tilings)])

    cells = add_noise_floor(floors)
    unit_trace = cells / (cells @ packed.pack_symmetric(identity).mT)
    initial = run_jacobi_sweeps(unit_trace, n, _ANGLE_TOL, options.criteria.max_iter)
    noise_weight = _estimate_noise_weight(
        backgrounds, asarray_like(initial.unmixing, cells), n_samples
    )
    cells, n_cells = add_noise_floor(floors * noise_weight), cells.shape[0]
    cells = packed.to_diagonal_layout(place_state(cells, cells, cells.size), n)

    def evaluate_loss(unmixing: Array, _: object) -> LossEvaluation:
        xp, identity = get_namespace(unmixing), get_identity(n, unmixing)[None, ...]
        weighted, ratios, log_powers = packed.sum_diagonal_terms(
            cells, unmixing[0, ...], _compute_log_terms
        )
        loss = xp.sum(log_powers) / (2 * n_cells) - xp.linalg.slogdet(unmixing).logabsdet
        gradient = (weighted / n_cells - identity) * (1 - identity)
        curvature = ratios[None, ...] / n_cells
        error = xp.max(xp.abs(gradient) / curvature, axis=(1, 2))
        return LossEvaluation(loss, gradient, curvature, error, {})

    loss_noise = 1e4 * n * float(xp.finfo(identity.dtype).eps)
    optimizer = LBFGS(evaluate_loss, False, loss_noise, options.on_step)
    result = refine_with_lbfgs(optimizer, initial, options.criteria)
    unmixing = asarray_like(normalize_rows(result.unmixing), identity)
    excess, variance = tree_map(xp.add, *(_compare_powers(tiling, unmixing) for tiling in tilings))
    z_scores = excess / xp.sqrt(variance + _MIN_VARIANCE)
    z_scores = xp.take(z_scores, asarray_like(packed.get_triangle(n).position.ravel(), z_scores))
    z_score = xp.min(xp.where(identity > 0, xp.inf, xp.reshape(z_scores, identity.shape)), axis=2)
    return result._replace(unmixing=unmixing, statistics={"power_z_score": z_score})


def _compute_log_terms(power: Array) -> tuple[Array, Array]:
    xp = get_namespace(power)
    return 1 / power, xp.sum(xp.log(power), axis=1)


def _build_tiling(grid: Array, identity: Array) -> Tiling:
    xp, n, flat_identity = get_namespace(grid), identity.shape[-1], packed.pack_symmetric(identity)
    cells = xp.reshape(grid, (-1, grid.shape[-1]))
    power = cells @ flat_identity.mT / n
    cells = cells + _RIDGE * (power + 1) * flat_identity
    weakest = xp.argsort(power[:, 0])[: max(1, cells.shape[0] // _BACKGROUND_DIVISOR)]
    background = xp.mean(xp.take(cells, weakest, axis=0), axis=0, keepdims=True)
    return Tiling(cells, power, packed.unpack_symmetric(background, n), grid.shape[1])


def _compute_isotropic_loading(background: Array) -> Array:
    """The smallest covariance whose addition makes `background`, (n_tilings, n, n), isotropic."""
    max_eigenvalue = get_namespace(background).linalg.eigvalsh(background)[:, -1:, None]
    return max_eigenvalue * get_identity(background.shape[-1], background) - background


def _estimate_noise_weight(backgrounds: Array, unmixing: Array, n_samples: int) -> Array:
    """Shape (n_tilings, 1): from 0, if the outputs' background is uncorrelated, to 1 for noise."""
    xp, n = get_namespace(unmixing), unmixing.shape[-1]
    covariances = unmixing @ backgrounds @ unmixing.mT
    std = xp.sqrt(xp.linalg.diagonal(covariances))
    correlation = covariances / (std[:, None, :] * std[..., None]) - get_identity(n, unmixing)
    threshold = (1.5 + 2 * math.sqrt(math.log(n))) * math.sqrt(_BACKGROUND_DIVISOR / n_samples)
    return xp.clip(xp.max(xp.abs(correlation), axis=(1, 2)) / threshold - 1, 0.0, 1.0)[:, None]


def _compare_powers(tiling: Tiling, unmixing: Array) -> tuple[Array, Array]:
    """Each pair's excess variation in log power ratio, and its null variance, in packed order.

    Two sources with the same power profile are unidentifiable. Under that null hypothesis, their
    log ratio varies over the cells only as much as the Fisher transform of their correlation.
    """
    xp, n, (cells, power, background, n_bands) = get_namespace(unmixing), unmixing.shape[-1], tiling
    # Scale the outputs to unit background power, so that the floor favors no rotation.
    scaled = unmixing / xp.sqrt(row_dot(unmixing @ background, unmixing))[..., None]
    floor = _compute_isotropic_loading(scaled @ background @ scaled.mT)[0, ..., None]
    covariances = packed.apply_congruence(packed.unpack_batch_last(cells, n), scaled[0, ...])[0]
    covariances = xp.astype(covariances, xp.float32)
    covariances += xp.astype(floor, xp.float32)
    covariances = xp.reshape(covariances, (n * n, -1))
    # The weakest cells may hold only spectral leakage, which is similar in all of them.
    weight = xp.astype(power / (power + _LEAKAGE_POWER), xp.float32)[:, 0]

    def square_deviations(values: Array) -> Array:
        values -= (values @ weight)[:, None] / (xp.sum(weight) + _RIDGE)
        values *= values
        return weight * xp.minimum(values, _MAX_SQUARED_DEVIATION)

    i, j = (asarray_like(indices, unmixing) for indices in packed.get_triangle(n)[:2])
    std = xp.sqrt(covariances[:: n + 1, :])
    std_i, std_j = xp.take(std, i, axis=0), xp.take(std, j, axis=0)
    cross, bound = xp.take(covariances, i * n + j, axis=0), std_i * std_j
    cross *= 1 - _RIDGE
    observed = square_deviations(xp.log(std_i / std_j))
    null = square_deviations(xp.log((bound + cross) / (bound - cross)) / 2)  # NumPy's atanh is slow
    band_sums = xp.reshape(null, (i.shape[0], -1, n_bands)) @ xp.ones_like(weight[:n_bands])
    band_sums -= xp.mean(band_sums, axis=1, keepdims=True)
    variance = xp.maximum(row_dot(null, null), row_dot(band_sums, band_sums))
    return xp.sum(observed - null, axis=1), 4 / 3 * variance
