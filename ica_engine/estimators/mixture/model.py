"""The parameters of an ICA mixture in the whitened space, and the update of its densities.

They stay on the host for every backend. Only the passes run where the samples are.
"""

from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array
from ...backends.host_state import upload_tree
from ...backends.loop import tree_map
from ...reductions.mixture import MixtureOperands
from ...reductions.score_table import BIN_CENTERS, BIN_WIDTHS, N_BINS, ScoreTable
from ...solvers.adaptive.density import Density
from ...solvers.adaptive.density_cuda import fit_histogram

# A regime's parameters are shrunk toward those of similar regimes, as by a conjugate prior: it
# borrows up to this many effective samples for each component, through the tempered posteriors.
_PRIOR_SAMPLES_PER_COMPONENT = 6
_MAX_BLEND = 0.5
_MIN_EFFECTIVE_SIZE = 50


class Mixture(NamedTuple):
    """Model h has the outputs `unmixing[h] @ (z - centers[h])`."""

    unmixing: np.ndarray  # (n_models, n, n)
    centers: np.ndarray  # (n_models, n)
    weights: np.ndarray  # (n_models,), the prior probabilities
    scales: np.ndarray  # (n_models, n), of the bins of each output's table, whose location is zero
    pieces: np.ndarray  # (n_models, n, 3, N_BINS), as in `ScoreTable`
    curvature: np.ndarray  # (n_models, n, n), as in `LossEvaluation`
    density: Density  # the warm start of the next density fit
    inflation: float  # the number of autocorrelated samples that are worth one independent sample

    def upload_operands(self, samples: Array, regularize: bool = True) -> MixtureOperands:
        """The operands of a pass over the float32 `samples`."""
        rows = np.concatenate([self.unmixing, -self.unmixing @ self.centers[..., None]], axis=2)
        log_factors = np.log(self.weights) + np.linalg.slogdet(self.unmixing).logabsdet
        table = create_table(self.scales, self.pieces)
        prior_size = _PRIOR_SAMPLES_PER_COMPONENT * self.centers.size * self.inflation
        blend = np.array([regularize * min(prior_size / samples.shape[1], _MAX_BLEND)])
        operands = MixtureOperands(rows.reshape(-1, rows.shape[2]), table, log_factors, blend)
        uploaded: MixtureOperands = upload_tree(tree_map(np.float32, operands), samples)
        return uploaded


def create_table(scales: np.ndarray, pieces: np.ndarray) -> ScoreTable:
    """One table for the outputs of all models."""
    location_scale = np.stack([np.zeros(scales.size), scales.ravel()], axis=1)
    return ScoreTable(location_scale, pieces.reshape(-1, 3, N_BINS))


def fit_densities(
    samples: Array,
    unmixing: np.ndarray,
    centers: np.ndarray,
    density: Density,
    counts: np.ndarray,
    inflation: float,
) -> Mixture:
    """The mixture for `counts`, (n_models, n, N_BINS), the histograms in the bins of `density`."""
    totals = np.maximum(counts.sum(axis=2, keepdims=True), 1e-30)
    histograms, sizes = counts / totals, totals[:, 0, 0]
    fits = [
        fit_histogram(
            samples, histogram, Density(*fields), max(round(size / inflation), _MIN_EFFECTIVE_SIZE)
        )
        for histogram, size, *fields in zip(histograms, sizes, *density, strict=True)
    ]
    density, ((locations, scales), pieces) = _stack_fits(fits)
    distances = scales[..., None] * BIN_CENTERS
    # The fit leaves the density of an output with a point mass unnormalized.
    pieces[:, :, 0] += compute_log_partition(scales, pieces)[..., None]

    weighted_g_prime = histograms * pieces[:, :, 2]
    variances = np.vecdot(histograms, distances**2)
    curvature = weighted_g_prime.sum(axis=2)[..., None] * variances[:, None, :]
    np.einsum("hii->hi", curvature)[...] = np.vecdot(weighted_g_prime, distances**2)
    # Centered outputs keep their locations when the unmixing matrix changes.
    centers = centers + np.linalg.solve(unmixing, locations[..., None])[..., 0]
    density.location_scale[..., 0] -= locations
    weights = sizes / sizes.sum()
    return Mixture(unmixing, centers, weights, scales, pieces, curvature, density, inflation)


def evaluate_bin_centers(scales: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """Minus the log density at the center of each bin: (n_models, n, N_BINS)."""
    distances = scales[..., None] * BIN_CENTERS
    constant, linear, quadratic = np.moveaxis(pieces, 2, 0)
    return np.asarray(constant + distances * (linear + distances * quadratic / 2))


def compute_log_partition(scales: np.ndarray, pieces: np.ndarray) -> np.ndarray:
    """The log of each density's integral, by the midpoint rule."""
    log_masses = np.log(scales[..., None] * BIN_WIDTHS) - evaluate_bin_centers(scales, pieces)
    return np.asarray(np.logaddexp.reduce(log_masses, axis=2))  # SciPy's logsumexp is far slower


def _stack_fits(
    fits: list[tuple[Density, ScoreTable]],
) -> tuple[Density, tuple[np.ndarray, np.ndarray]]:
    density, table = tree_map(lambda *arrays: np.stack(arrays), *fits)
    return density, (np.moveaxis(table.location_scale, 2, 0), table.pieces)
