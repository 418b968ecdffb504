"""Solvers for a Wiener filter's normal equations, on the host.

`gram` is a result of `compute_design_gram`, and is overwritten. Its first `n_coefs` columns are
the terms' taps, in groups of `n_taps`. The series follow, and the first of them is a constant.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg.lapack import dpotrf, dpotri, dpotrs, dtrtrs
from scipy.special import chdtri

_SIGNIFICANCE_LEVEL = 1e-3
_MIN_LOG_ODDS = 4.0  # to select a term, in addition to log(n_terms)
_PRIOR_VARIANCES = np.logspace(-2, 16, 55)  # of a tap, in units of its error on white input
_PRIOR_INFLATION = 10.0
_MAX_TESTS = 3
_MAX_REFINEMENTS = 8
_MAX_CANCELLATION = 1e10  # the taps' power divided by the residual's
_ELIMINATION_RIDGE = 1e-10  # bounds the covariance, so that downdating it is accurate
_JITTERS = np.logspace(-14, -5, 7)


def _normalize_gram(gram: np.ndarray, n_coefs: int, n_taps: int) -> np.ndarray:
    """Scale each term and series to unit power, and return each column's original norm."""
    power = gram.diagonal().copy()
    power[:n_coefs] = (power[:n_coefs].reshape(-1, n_taps).sum(axis=1) / n_taps).repeat(n_taps)
    norms = np.sqrt(np.where(power > 0, power, 1))
    gram /= norms
    gram /= norms[:, None]
    return norms


def compute_cholesky(gram: np.ndarray, columns: np.ndarray, ridge: ArrayLike) -> np.ndarray:
    """The lower Cholesky factor of a submatrix, with the least diagonal jitter that succeeds."""
    is_large = len(columns) > 2048  # `take` is faster, but needs a second copy
    for jitter in _JITTERS * np.sqrt(len(columns)):
        matrix = (
            gram[columns[:, None], columns] if is_large else gram.take(columns, 0).take(columns, 1)
        )
        matrix.ravel()[:: len(columns) + 1] += jitter + ridge
        lower, info = dpotrf(matrix.T, lower=True, overwrite_a=True)
        if not info:
            return np.asarray(lower)
    raise np.linalg.LinAlgError("The products of witnesses overflow. Mask the extreme samples.")


def solve_least_squares(
    gram: np.ndarray, n_coefs: int, n_taps: int, precision: float
) -> tuple[np.ndarray, bool]:
    """Taps of shape `(n_targets, n_terms, n_taps)`, for the series after the constant.

    The flag is True if the taps are so large that rounding error justifies fitting the residual.
    """
    norms = _normalize_gram(gram, n_coefs, n_taps)
    inputs, targets = slice(n_coefs + 1), slice(n_coefs + 1, None)
    lower = compute_cholesky(gram, np.arange(n_coefs + 1), precision**2)
    cross = gram[inputs, targets]
    taps, residual = np.zeros_like(cross), cross
    # Iterative refinement removes the ridge's bias in every direction that the data determine.
    for _ in range(_MAX_REFINEMENTS):
        taps += dpotrs(lower, residual, lower=True)[0]
        residual = cross - gram[inputs, inputs] @ taps
        if np.abs(residual).max() < 1e-14:
            break
    residual_power = 1 - np.sum(taps * cross, axis=0)
    needs_refit = np.any(np.sum(taps**2, axis=0) > _MAX_CANCELLATION * residual_power)
    scaled = taps.T[:, :n_coefs] * norms[targets, None] / norms[:n_coefs]
    return scaled.reshape(len(scaled), -1, n_taps), bool(needs_refit)


def solve_with_selection(
    gram: np.ndarray, n_coefs: int, n_taps: int, n_rows: int, band_fraction: float
) -> np.ndarray:
    """Taps of shape `(n_terms, n_taps)` for the last series, zero for the insignificant terms.

    The series between the constant and the last are polynomial trends. The residual is assumed
    white over `band_fraction` of the spectrum, and weak elsewhere.
    """
    norms = _normalize_gram(gram, n_coefs, n_taps)
    groups, target = np.arange(n_coefs).reshape(-1, n_taps), len(gram) - 1
    # A short recording determines only some terms: keep those that explain most individually.
    max_terms = max(n_rows // 2 // n_taps, 1)
    ranked = groups[np.argsort(-_compute_marginal_gains(gram, groups))][:max_terms]

    def regress_on(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """The Cholesky factor, the columns' sequential effects, and the residual variance."""
        lower = compute_cholesky(gram, np.concatenate([*columns, [target]]), 0)
        return lower, lower[-1, :-1], _estimate_noise_variance(lower, n_rows, band_fraction)

    nuisance = np.arange(n_coefs, target)
    lower, effects, noise_var = regress_on(nuisance, ranked.ravel())
    # Trends would dominate the fit, so they are regressed out unless the terms explain them.
    trends = slice(1, len(nuisance))
    threshold = noise_var * chdtri(len(nuisance) - 1, _SIGNIFICANCE_LEVEL)
    if np.sum(effects[trends] ** 2) > threshold > _compute_partial_gain(lower, trends):
        nuisance = nuisance[:1]
        lower, effects, noise_var = regress_on(nuisance, ranked.ravel())

    full_gain, tested, prior_var = np.sum(effects**2), ranked, 0.0
    for n_retests in reversed(range(_MAX_TESTS)):
        indices = len(nuisance) + np.arange(tested.size).reshape(tested.shape)
        blocks = lower[indices[:, :, None], indices[:, None, :]]
        log_odds, variances = _compute_log_odds(blocks, effects[indices] / np.sqrt(noise_var))
        passed = log_odds > _MIN_LOG_ODDS + np.log(len(groups))
        prior_var = max(prior_var, variances[passed | (log_odds == log_odds.max())].max())
        # A term that precedes a far stronger one absorbs part of its effect by chance correlation.
        suffix_max = np.maximum.accumulate(log_odds[::-1])[::-1]
        if not (n_retests and np.any(passed & (suffix_max > 10 * log_odds))):
            break
        tested = tested[passed][np.argsort(-log_odds[passed])]
        lower, effects, _ = regress_on(nuisance, tested.ravel())

    # The prior regularizes the taps at frequencies where a witness has almost no power.
    ridge = 1 / (_PRIOR_INFLATION * prior_var)
    taps = np.zeros(len(gram))
    for selected in (tested[passed], ranked):
        columns = np.concatenate([nuisance, selected.ravel(), [target]])
        lower = compute_cholesky(gram, columns, ridge * (columns < n_coefs))
        taps[columns] = _back_substitute(lower)
        # A term can be insignificant alone and yet cancel another's noise, so test the joint loss.
        loss = full_gain - np.sum(lower[-1, :-1] ** 2) - ridge * np.sum(taps[:n_coefs] ** 2)
        n_dropped = max(ranked.size - selected.size, 1)
        if loss <= noise_var * (chdtri(n_dropped, _SIGNIFICANCE_LEVEL) + ranked.size):
            break
    return np.reshape(taps[:n_coefs] * norms[target] / norms[:n_coefs], (-1, n_taps))


def solve_regularized(
    gram: np.ndarray, n_coefs: int, n_rows: int, band_fraction: float
) -> np.ndarray:
    """All `n_coefs` taps, in groups of any length. Otherwise as `solve_with_selection`."""
    norms, target = _normalize_gram(gram, n_coefs, 1), len(gram) - 1
    columns = np.arange(len(gram))
    lower = compute_cholesky(gram, columns, 0)
    noise_var = _estimate_noise_variance(lower, n_rows, band_fraction)
    # In each factor the trends come last, after the constant alone and after the terms too.
    marginal = compute_cholesky(gram, columns[n_coefs:], 0)[-1, 1:-1]
    partial = lower[-1, n_coefs + 1 : -1]
    if (
        marginal @ marginal
        > noise_var * chdtri(len(partial), _SIGNIFICANCE_LEVEL)
        > partial @ partial
    ):
        columns = np.append(columns[: n_coefs + 1], target)
    del lower
    # The prior lets each tap alone have `_PRIOR_INFLATION` times the amplitude of the target.
    lower = compute_cholesky(gram, columns, noise_var / _PRIOR_INFLATION**2 * (columns < n_coefs))
    return np.asarray(_back_substitute(lower)[:n_coefs] * norms[target] / norms[:n_coefs])


def find_significant_terms(
    gram: np.ndarray, lengths: np.ndarray, n_rows: int, band_fraction: float
) -> np.ndarray:
    """The mask of the terms, of `lengths` taps each, that backward elimination keeps."""
    n_coefs = int(lengths.sum())
    _normalize_gram(gram, n_coefs, 1)
    lower = compute_cholesky(gram, np.arange(len(gram)), _ELIMINATION_RIDGE)
    thresholds = chdtri(lengths, _SIGNIFICANCE_LEVEL / len(lengths))
    thresholds *= _estimate_noise_variance(lower, n_rows, band_fraction)
    taps = _back_substitute(lower)[:n_coefs]
    # With this last pivot the inverse is that of the regressors alone.
    lower[-1], lower[-1, -1] = 0, 1
    covariance = dpotri(lower, lower=True, overwrite_c=True)[0][:n_coefs, :n_coefs]
    covariance += np.tril(covariance, -1).T
    groups, is_kept = (
        np.split(np.arange(n_coefs), lengths.cumsum()[:-1]),
        np.ones(len(lengths), bool),
    )
    while is_kept.any():
        factors = {i: compute_cholesky(covariance, groups[i], 0) for i in np.flatnonzero(is_kept)}
        effects = {
            i: dtrtrs(factor, taps[groups[i]], lower=True)[0] for i, factor in factors.items()
        }
        weakest = min(effects, key=lambda i: effects[i] @ effects[i] / thresholds[i])
        if effects[weakest] @ effects[weakest] > thresholds[weakest]:
            break
        # Condition the other taps on these being zero.
        loadings = dtrtrs(factors[weakest], covariance[groups[weakest]], lower=True)[0]
        taps -= effects[weakest] @ loadings
        covariance -= loadings.T @ loadings
        is_kept[weakest] = False
    return is_kept


def _estimate_noise_variance(lower: np.ndarray, n_rows: int, band_fraction: float) -> float:
    """Per row, from a Cholesky factor whose last column is the target."""
    return float(lower[-1, -1] ** 2 / max(n_rows - len(lower), 1) / band_fraction)


def _back_substitute(lower: np.ndarray) -> np.ndarray:
    """The coefficients of a Cholesky factor's last column on the others, followed by -1."""
    rhs = np.eye(1, len(lower), len(lower) - 1)[0] * lower[-1, -1]
    return np.asarray(-dtrtrs(lower, rhs, lower=True, trans=1)[0])


def _compute_partial_gain(lower: np.ndarray, columns: slice) -> float:
    """The partial sum of squares: what only `columns` explain of a Cholesky factor's last one."""
    identity = np.eye(len(lower), columns.stop)[:, columns]
    inverse = dtrtrs(lower, identity, lower=True)[0][:-1]
    return float(np.sum((lower[-1, :-1] @ np.linalg.qr(inverse)[0]) ** 2))


def _compute_marginal_gains(gram: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The sum of squares that each term explains alone. `groups` is `(n_terms, n_taps)` indices."""
    blocks = gram[groups[:, :, None], groups[:, None, :]] + 1e-10 * np.eye(groups.shape[1])
    cross = gram[-1, groups][..., None]
    return np.asarray(np.sum(cross * np.linalg.solve(blocks, cross), axis=(1, 2)))


def _compute_log_odds(blocks: np.ndarray, z_scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each term's largest log Bayes factor over Gaussian priors on its taps, and that variance.

    `blocks` is `(n_terms, n_taps, n_taps)`, and variances are relative to the noise. Only the
    directions in which a term has power are penalized, so narrowband terms are detected as well.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(blocks.mT @ blocks)
    squares = (z_scores[:, None, :] @ eigenvectors) ** 2
    prior_snr = _PRIOR_VARIANCES[:, None] * np.maximum(eigenvalues, 0)[:, None, :]
    log_odds = np.sum(squares * prior_snr / (1 + prior_snr) - np.log1p(prior_snr), axis=-1) / 2
    return log_odds.max(axis=1), _PRIOR_VARIANCES[log_odds.argmax(axis=1)]
