"""The convergence error of `ICA`, and the tolerance that `tol="auto"` stands for."""

import math
from collections.abc import Callable
from typing import TypeAlias

from ...backends.arrays import Array, get_namespace
from .._likelihood import Tolerance, estimate_max_sampling_error

ErrorFunction: TypeAlias = Callable[[Array, Array], Array]  # of a gradient and its curvature

_STRICT_TOL = 1e-4
# An independent error of this fraction of the sampling error raises the total error by 0.1%. The
# margin is for weakly non-Gaussian pairs, whose gradient understates their error.
_NEGLIGIBLE_FRACTION = 0.05
_MAX_OVERFIT_RATIO = 5.0  # 25% of the sampling error raises the total error by 3%
SHARP_CURVATURE = 100.0  # above it, the density is close to a point mass
# In log likelihood over all the samples. Fitting sampling noise gains 0.5 for each entry.
_MIN_UNMIXING_GAIN_PER_ENTRY, _MIN_UNMIXING_GAIN_PER_ROW = 0.03, 1.5
_MAX_NEGLIGIBLE_NEGENTROPY = 5e-4  # for each row and sample, which limits the latter on short data


def resolve_tol(tol: Tolerance) -> float:
    """The bound on `compute_gradient_error`."""
    return _STRICT_TOL if tol == "auto" else tol


def compute_overfit_ratio(n_components: int, n_samples: int) -> float:
    """The matrix entries for each sample, clipped to [1, `_MAX_OVERFIT_RATIO`].

    Fitting sampling noise gains half a nat for each entry. With more entries than samples, late
    iterations gain mostly that, so this ratio scales the tolerance and divides the rounds.
    """
    return min(max(n_components**2 / n_samples, 1.0), _MAX_OVERFIT_RATIO)


def compute_min_unmixing_gain(n_components: int, n_samples: int) -> float:
    """The log likelihood that a round must gain by unmixing for another round to follow."""
    gain_per_row = min(_MIN_UNMIXING_GAIN_PER_ROW, _MAX_NEGLIGIBLE_NEGENTROPY * n_samples)
    return float(
        n_components * max(gain_per_row, _MIN_UNMIXING_GAIN_PER_ENTRY * (n_components - 1))
    )


def compute_relaxation(n_components: int, n_samples: int) -> float:
    """The factor by which `tol="auto"` relaxes `_STRICT_TOL`.

    The sampling error of each scaled gradient entry is `1 / sqrt(n_samples)`.
    """
    max_sampling_error = estimate_max_sampling_error(n_components, n_samples)
    fraction = _NEGLIGIBLE_FRACTION * compute_overfit_ratio(n_components, n_samples)
    return max(fraction * max_sampling_error / _STRICT_TOL, 1.0)


def compute_gradient_error(gradient: Array, curvature: Array, relaxation: float = 1.0) -> Array:
    """The largest entry of each `(n, n)` gradient, scaled by its curvature and by `relaxation`.

    A sharp density has a large gradient for a small error. Near a point mass, scaling by the
    curvature itself, and not its root, keeps `tol` above the rounding error. There the estimate is
    also more accurate than `1 / sqrt(n_samples)` implies, so `relaxation` is phased out.
    """
    xp = get_namespace(gradient)
    sharpness = xp.maximum(curvature, 1.0)
    scale = xp.maximum(xp.sqrt(sharpness), sharpness / math.sqrt(SHARP_CURVATURE))
    if relaxation > 1:
        smoothness = SHARP_CURVATURE / xp.maximum(sharpness, SHARP_CURVATURE)
        scale = scale * xp.maximum(relaxation * smoothness * smoothness, 1.0)
    return xp.max(xp.abs(gradient) / scale, axis=(1, 2))


def compute_sharp_error(gradient: Array, curvature: Array) -> Array:
    """`compute_gradient_error` over only the entries whose curvature is that of a sharp density."""
    sharp_gradient = get_namespace(gradient).where(curvature > SHARP_CURVATURE, gradient, 0.0)
    return compute_gradient_error(sharp_gradient, curvature)
