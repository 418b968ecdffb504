"""The algebraic estimate of the mixing matrix, for sources that are sparse in no domain.

It solves the cumulant equations (De Lathauwer, Comon, De Moor and Vandewalle, 1999, for three
sources in two channels) by weighted least squares. The sources' cumulants enter linearly and are
projected out, and Levenberg-Marquardt steps move the directions, from many initial values at once.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import null_space
from scipy.special import chdtri

from ...backends.elementwise import normalize_rows
from .cumulant_equations import MAX_CHANNELS, CumulantEquations, build_equations

_N_RESTARTS = 12
_MAX_ITER = 60
_MAX_STEP = 0.5  # radians
_MIN_DECREASE = 1e-3  # of chi-squared, relative to its value
_MAX_ANGLE_ERROR = math.radians(3)  # the standard error of an identifiable direction
_FIT_SIGNIFICANCE_LEVEL = 1e-4
_FIT_MARGIN = 1.3  # on chi-squared, whose weights are estimates too
_MIN_KURTOSIS_Z_SCORE = 6.0
_MIN_RELATIVE_VARIANCE = 0.02


class _Fit(NamedTuple):
    directions: np.ndarray  # (n_restarts, n_sources, n_channels), unit rows
    chi_squared: np.ndarray  # (n_restarts,)
    gradient: np.ndarray  # (n_restarts, n_sources * n_channels, 1), toward a lower chi-squared
    hessian: np.ndarray  # (n_restarts, n_sources * n_channels, n_sources * n_channels)


def has_nongaussian_complement(whitened: np.ndarray, columns: np.ndarray) -> bool:
    """Whether the part of `whitened` that is orthogonal to `columns` has a significant kurtosis."""
    outputs = null_space(columns.T).T @ whitened
    power = np.square(outputs - outputs.mean(axis=1, keepdims=True))
    kurtosis = np.mean(power * power, axis=1) / (power.mean(axis=1) ** 2 + 1e-30) - 3
    return bool((abs(kurtosis) > _MIN_KURTOSIS_Z_SCORE * math.sqrt(24 / whitened.shape[1])).any())


def solve_directions(
    whitened: np.ndarray, n_sources: int | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """Unit columns `(n_channels, n_sources)`, and the mask of those that the cumulants determine.

    By default the count is the least, from `n_channels` up, that explains the cumulants to within
    their sampling error. Returns None if no count does, or if `n_sources` does not.
    """
    n_channels, rng = len(whitened), np.random.default_rng(0)
    max_sources = min(2 * n_channels, math.comb(n_channels + 1, 2) + 1)
    if not (1 < n_channels <= MAX_CHANNELS and (n_sources or 0) <= max_sources):
        return None
    if (equations := build_equations(whitened)) is None:
        return None
    directions = np.empty((0, n_channels))
    for count in range(1, (n_sources or max_sources) + 1):
        initial = normalize_rows(rng.normal(size=(_N_RESTARTS, count, n_channels)))
        initial[: _N_RESTARTS // 2, :-1] = directions  # the others are random throughout
        fit = _minimize_residual(equations, initial)
        best = fit.chi_squared.argmin()
        directions = fit.directions[best]
        n_dof = len(equations.targets) - count * (n_channels - 1 + len(equations.orders))
        fits_data = fit.chi_squared[best] < _FIT_MARGIN * chdtri(n_dof, _FIT_SIGNIFICANCE_LEVEL)
        if fits_data and count >= (n_sources or n_channels):
            variances = np.linalg.inv(fit.hessian[best] + 1e-6 * np.eye(directions.size)).diagonal()
            errors = np.sqrt(abs(variances).reshape(count, -1).sum(axis=1))
            return directions.T, errors < _MAX_ANGLE_ERROR
    return None


def _minimize_residual(equations: CumulantEquations, initial: np.ndarray) -> _Fit:
    fit, damping = _evaluate_fit(equations, initial), np.full(len(initial), 1e-2)
    active, identity = np.arange(len(initial)), np.eye(initial[0].size)
    for _ in range(_MAX_ITER):
        directions, chi_squared, gradient, hessian = (x[active] for x in fit)
        # Scaling by chi-squared bounds the step of a direction that the equations barely constrain.
        ridge = damping[active] * (chi_squared + 1) * 100
        step = np.linalg.solve(hessian + ridge[:, None, None] * identity, gradient)
        step = step.reshape(directions.shape)
        step /= np.maximum(np.linalg.norm(step, axis=2, keepdims=True) / _MAX_STEP, 1)
        trial = _evaluate_fit(equations, normalize_rows(directions + step))
        decrease = chi_squared - trial.chi_squared
        is_accepted = decrease > 0
        for current, new in zip(fit, trial, strict=True):
            current[active[is_accepted]] = new[is_accepted]
        damping[active] *= np.where(is_accepted, 0.3, 5)
        active = active[abs(decrease) > _MIN_DECREASE * chi_squared]
        if not len(active):
            break
    return fit


def _evaluate_fit(equations: CumulantEquations, directions: np.ndarray) -> _Fit:
    """The residual after the best source cumulants, and its Gauss-Newton model (Kaufman, 1975)."""
    (probes, orders, operators, targets), (n_restarts, n_sources, _) = equations, directions.shape
    cosines = (directions @ probes.T).reshape(-1, len(probes))
    powers = np.cumprod(np.broadcast_to(cosines, (orders[-1], *cosines.shape)), axis=0)
    design = (powers[orders - 1] @ operators.mT).reshape(len(orders), n_restarts, n_sources, -1)
    design = design.swapaxes(0, 1).reshape(n_restarts, -1, len(targets))
    gram = design @ design.mT
    gram += np.eye(gram.shape[-1]) * 1e-9 * gram  # two directions may coincide
    solver = np.linalg.solve(gram, design)
    cumulants = solver @ targets
    residual = targets - (cumulants[:, None, :] @ design)[:, 0]
    gains = (
        cumulants.reshape(n_restarts, len(orders), -1).swapaxes(0, 1).reshape(len(orders), -1, 1)
    )
    slopes = orders[:, None, None] * gains * powers[orders - 2]
    derivatives = (slopes[:, :, None, :] * probes.T).reshape(len(orders), -1, len(probes))
    jacobian = (derivatives @ operators.mT).sum(axis=0).reshape(n_restarts, -1, len(targets))
    jacobian -= jacobian @ solver.mT @ design
    hessian = jacobian @ jacobian.mT
    # A direction's length is absorbed by its cumulants. This term holds it fixed.
    radial = (np.eye(n_sources)[:, :, None] * directions[:, None]).reshape(
        n_restarts, n_sources, -1
    )
    hessian += radial.mT @ radial / (1e-3 * _MAX_ANGLE_ERROR) ** 2
    return _Fit(directions, np.vecdot(residual, residual), jacobian @ residual[..., None], hessian)


def compute_linear_unmixing(mixing: np.ndarray, noise_covariance: np.ndarray) -> np.ndarray:
    """The `(n_sources, n_channels)` filter of least mean squared error, for whitened mixtures.

    The sources' variances are those that best explain the covariance, and are nearest to equal.
    """
    n_channels, n_sources = mixing.shape
    design = (mixing[:, None] * mixing).reshape(-1, n_sources)
    mean_variance = n_channels / n_sources
    residual = (np.eye(n_channels) - noise_covariance).ravel() - design.sum(axis=1) * mean_variance
    variances = mean_variance + np.linalg.lstsq(design, residual, rcond=1e-3)[0]
    weighted = mixing * np.maximum(variances, _MIN_RELATIVE_VARIANCE * mean_variance)
    return np.asarray((np.linalg.pinv(weighted @ mixing.T + noise_covariance) @ weighted).T)
