"""Choosing the number of components by how many of them are stable."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from ...backends.arrays import to_host
from ...backends.elementwise import normalize_rows
from ...validation.parameters import check_count, check_parameter
from ...validation.warnings import IdentifiabilityWarning, capture_warnings, emit_warning
from ..base.ica import BaseICA
from ..base.random_init import BaseRandomInitICA

_MIN_STABILITY = 0.8
_MIN_CORRELATION = 0.9


class StabilitySweep(NamedTuple):
    """What `stability_sweep` returns."""

    best: int
    """The smallest size with the most reliable components, or 0 if no size has any."""
    n_components: np.ndarray
    """The sizes that were tried, in ascending order. The other fields have an entry for each."""
    n_reliable: np.ndarray
    mean_stability: np.ndarray
    estimators: list[Any]


def stability_sweep(estimator: BaseICA, X: Any, n_components: Iterable[int]) -> StabilitySweep:
    """Fit `estimator` at several sizes, and count the components that are reliable at each.

    A component is reliable if it is identifiable, its stability is above 0.8, and the next
    larger fit has such a component too that correlates with it above 0.9. The last condition
    rules out a lone direction of noise, which is stable only because nothing else is left.

    Parameters
    ----------
    estimator : estimator
        `ICA`, `FastICA`, `Infomax` or `GeneticICA` with `n_restarts` above 1. It is not modified.
    X : array of shape (n_samples, n_channels)
    n_components : iterable of int
        The sizes to try. Those beyond the rank of `X` are left out.

    Returns
    -------
    named tuple
        `best`, and for each size `n_components`, `n_reliable`, `mean_stability`, `estimators`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import FastICA, stability_sweep
    >>> rng = np.random.default_rng(0)
    >>> X = rng.laplace(size=(5000, 3)) @ rng.normal(size=(3, 8))
    >>> X += 0.1 * rng.normal(size=X.shape)
    >>> stability_sweep(FastICA(n_restarts=10), X, range(2, 7)).best
    3
    """
    if not isinstance(estimator, BaseRandomInitICA):
        raise ValueError(
            f"estimator={estimator!r} has no stability_. Pass ICA, FastICA, Infomax or GeneticICA "
            "with n_restarts above 1."
        )
    n_restarts = estimator.n_restarts
    check_parameter("n_restarts", n_restarts, n_restarts > 1, "above 1 to measure stability")
    sizes = list(n_components) if isinstance(n_components, Iterable) else []
    check_parameter(
        "n_components", n_components, bool(sizes), "several sizes, such as range(2, 21)"
    )
    for size in sizes:
        check_count("Each entry of n_components", size)

    fits: list[Any] = []
    warnings: dict[int, list[Warning]] = {}
    for size in sorted({*sizes, max(sizes) + 1}):
        with (
            capture_warnings() as captured
        ):  # sizes that are too large are expected not to converge
            fit = clone(estimator).set_params(n_components=size).fit(X)
        warnings.setdefault(fit.n_components_, captured)
        if not fits or fit.n_components_ > fits[-1].n_components_:
            fits.append(fit)
        if fit.n_components_ < size:
            break
    pairs = zip(fits, [*fits[1:], fits[-1]], strict=True)
    counts = np.array([_count_reliable(a, b) for a, b in pairs if a.n_components_ <= max(sizes)])
    fits = fits[: len(counts)]
    fitted_sizes = np.array([fit.n_components_ for fit in fits])
    means = np.array([to_host(fit.stability_).mean() for fit in fits])
    best = int(fitted_sizes[counts.argmax()]) if counts.any() else 0
    if not best:
        emit_warning("No component is reliable at any of these sizes.", IdentifiabilityWarning)
    for warning in warnings.get(best, []):
        emit_warning(str(warning), type(warning))
    return StabilitySweep(best, fitted_sizes, counts, means, fits)


def _count_reliable(fit: Any, larger: Any) -> int:
    def find_stable(model: Any) -> np.ndarray:
        mask: np.ndarray = to_host(model.identifiable_) & (
            to_host(model.stability_) > _MIN_STABILITY
        )
        return mask

    # The larger fit's space holds the smaller's, so this expresses each source by its sources.
    stable_components = to_host(fit.components_)[find_stable(fit)]
    correlations = normalize_rows(stable_components @ to_host(larger.mixing_))
    return int((abs(correlations[:, find_stable(larger)]) > _MIN_CORRELATION).any(axis=1).sum())
