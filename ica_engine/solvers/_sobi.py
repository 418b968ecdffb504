"""SOBI: joint diagonalization of the lagged covariances."""

from dataclasses import dataclass

import numpy as np

from ..backends.arrays import Array, asarray_like
from ..dsp.cross_spectra import (
    compute_cross_spectrum,
    compute_lagged_covariances,
    compute_power_products,
)
from ..reductions.packed import pack_outer_products
from ._interface import SolverOptions, SolverResult
from ._joint_diagonalization import joint_diagonalize


@dataclass(frozen=True, kw_only=True)
class SOBIOptions(SolverOptions):
    lags: tuple[int, ...]  # in samples, ascending
    frame_length: int  # of the cross-spectrum from which the covariances are computed


def solve(whitened: Array, options: SOBIOptions) -> SolverResult:
    """The statistics are "power_spectra", (1, n, n_bins), and "power_products", (1, n, n)."""
    n_components, n_samples = whitened.shape
    spectrum = compute_cross_spectrum(whitened, options.frame_length)
    lags = asarray_like(np.array(options.lags), spectrum)
    result = joint_diagonalize(compute_lagged_covariances(spectrum, lags), n_components, options)
    unmixing = asarray_like(result.unmixing[0, ...], spectrum)
    window_length = min(max(options.lags[-1], 32), n_samples)
    statistics = {
        "power_spectra": (pack_outer_products(unmixing) @ spectrum.mT)[None, ...],
        "power_products": compute_power_products(whitened, unmixing, window_length)[None, ...],
    }
    return result._replace(statistics=statistics)
