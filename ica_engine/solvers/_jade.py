"""JADE: joint diagonalization of the fourth-order cumulant matrices."""

from ..backends.arrays import Array
from ..reductions.cumulants import compute_cumulants, compute_kurtosis
from ._interface import SolverOptions, SolverResult
from ._joint_diagonalization import joint_diagonalize


def solve(whitened: Array, options: SolverOptions) -> SolverResult:
    """The statistic is each component's excess "kurtosis"."""
    cumulants = compute_cumulants(whitened)
    result = joint_diagonalize(cumulants, whitened.shape[0], options)
    kurtosis = compute_kurtosis(cumulants, result.unmixing[0, ...])
    return result._replace(statistics={"kurtosis": kurtosis[None, :]})
