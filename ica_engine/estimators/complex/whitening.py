"""Complex whitening, by the real estimators' decisions on rank, units and the noise floor.

The samples x and ix together are circular, so their real covariance is the real representation of
the Hermitian one: each eigenvalue appears twice.
"""

import numpy as np

from ...backends.arrays import (
    Array,
    DType,
    asarray_like,
    get_device,
    get_namespace,
    get_widest_float,
)
from ...backends.elementwise import add_row, sum_columns
from ...reductions.covariance import apply_whitening
from ...solvers.complex.representation import build_block_matrix
from ...solvers.whitening.decomposition import ChannelStatistics
from ...solvers.whitening.whiten import Standardize
from ...validation.parameters import NComponents, get_requested_count
from ...validation.warnings import RankWarning, capture_warnings, emit_warning
from ..base.preprocessing import WhiteningTransform, fit_whitening, warn_about_rank


def fit_complex_whitening(
    parts: Array, n_components: NComponents, standardize: Standardize
) -> WhiteningTransform:
    """The complex transform, for `parts` of (n_samples, 2 * n_channels): real, then imaginary."""
    xp, n_channels = get_namespace(parts), parts.shape[1] // 2
    n_requested = get_requested_count(n_components)
    # Relative to the first row, a constant channel stays exactly constant.
    origin = xp.asarray(parts[0, :], dtype=get_widest_float(parts))
    deviations = add_row(parts, -origin)
    offset = sum_columns(deviations) / parts.shape[0]
    deviations = add_row(deviations, -offset, overwrite=True)
    # The rounding error of that long sum would shift the rotated copy, which adds to the rank.
    error = sum_columns(deviations) / parts.shape[0]
    times_i = build_block_matrix(np.zeros((n_channels, n_channels)), np.eye(n_channels))
    times_i = asarray_like(times_i.T, origin, origin.dtype)
    # Rotating about the mean keeps the offsets, whose rounding errors the rank depends on.
    shift = origin + (offset + error - error @ times_i)
    rotated = add_row(deviations @ times_i, shift, overwrite=True)
    circular = xp.concat((parts, xp.asarray(rotated, dtype=parts.dtype)))
    del deviations, rotated
    with capture_warnings() as warnings:  # their counts would be those of the real representation
        count = 2 * n_requested if n_requested else n_components
        channels, whitening, dewhitening = fit_whitening(circular, count, standardize)
        if n_components == "auto":
            # One complex direction is a pair of equal eigenvalues, which mimics a noise floor.
            full_rank = fit_whitening(circular, None, standardize)
            if len(full_rank.whitening) - len(whitening) <= 2:
                channels, whitening, dewhitening = full_rank
        if len(whitening) % 2:  # a fraction, or a threshold, has split a pair
            _, whitening, dewhitening = fit_whitening(circular, len(whitening) + 1, standardize)
    whitening = whitening[:, :n_channels] - 1j * whitening[:, n_channels:]
    dewhitening = dewhitening[:n_channels] + 1j * dewhitening[n_channels:]
    # This product is twice an orthogonal projector, on one vector of each pair.
    product = whitening @ dewhitening
    rank = min(max(len(product) // 2, 1), parts.shape[0] - 1)
    basis = np.linalg.eigh(product + product.conj().T).eigenvectors[:, ::-1][:, :rank]
    whitening, dewhitening = basis.conj().T @ whitening, dewhitening @ basis
    whitening = np.linalg.solve(whitening @ dewhitening, whitening)
    warn_about_rank(parts[:, :n_channels], n_requested, rank)
    if warnings and not n_requested and parts.shape[0] >= n_channels:
        emit_warning(
            f"Weak directions of X resemble rounding noise and are dropped, which leaves a rank of "
            f"{rank}. If they are weak sources, pass a larger n_components.",
            RankWarning,
        )
    mean = channels.mean[:n_channels] + 1j * channels.mean[n_channels:]
    scale, weights = channels.scale[:n_channels] * 2**0.5, channels.weights[:n_channels] / 2**0.5
    return WhiteningTransform(ChannelStatistics(mean, scale, weights, None), whitening, dewhitening)


def whiten_parts(parts: Array, transform: WhiteningTransform, dtype: DType) -> Array:
    """The samples in the solver's real representation: (2 * n_components + 1, n_samples)."""
    xp, whitening, mean = get_namespace(parts), transform.whitening, transform.channels.mean
    operands = np.r_[mean.real, mean.imag], build_block_matrix(whitening.real, whitening.imag)
    mean, matrix = (asarray_like(x, parts, get_widest_float(parts)) for x in operands)
    ones = xp.ones((1, parts.shape[0]), dtype=dtype, device=get_device(parts))
    return xp.concat((apply_whitening(parts, mean, matrix, dtype), ones))
