"""Projection of the channels onto their principal axes, and of a solution back to the channels."""

import numpy as np

from ..base.preprocessing import WhiteningTransform
from .solver import Solution

_MIN_REFERENCE_POWER = 0.1  # relative to the standardized channel where a source is strongest


def compute_principal_axes(transform: WhiteningTransform) -> WhiteningTransform:
    """The orthonormal transform of the standardized channels onto the whitening's subspace.

    Unit variances would amplify the sensor noise before each bin selects its principal components.
    """
    channels, whitening, dewhitening = transform
    standardized = dewhitening * channels.weights[:, None]
    axes, singular_values, rotation = np.linalg.svd(standardized, full_matrices=False)
    projection = singular_values[:, None] * rotation @ whitening
    return WhiteningTransform(channels, projection, axes * channels.scale[:, None])


def compute_fitted_arrays(
    solution: Solution,
    transform: WhiteningTransform,
    reference_channel: int | None,
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """The fitted arrays of `ConvolutiveICA`, and the outputs' order by explained variance."""
    spectrogram, (channels, projection, axes) = solution.spectrogram, transform
    rows = solution.unmixing[:, :, 0].transpose(2, 0, 1).astype(complex)
    unmixing = rows @ spectrogram.whitening @ projection
    mixing = axes @ (spectrogram.dewhitening @ np.linalg.inv(rows))
    # The sine window has a mean square of one half.
    power = 2 * np.square(abs(mixing * channels.weights[:, None])).mean(axis=0)
    order = np.argsort(-power.sum(axis=0))
    power = power[:, order]
    references = (power >= _MIN_REFERENCE_POWER * power.max(axis=0)).argmax(axis=0)
    if reference_channel is not None:
        references[:] = reference_channel
    amplitudes = np.sqrt(power) * channels.scale[:, None]
    arrays = {
        "frequency_unmixing_": unmixing[:, order],
        "frequency_mixing_": mixing[..., order],
        "gains_": amplitudes / amplitudes[references, np.arange(len(order))],
        "reference_channels_": references,
        "mean_": channels.mean,
        "explained_variance_ratio_": power.sum(axis=0)
        / max(np.count_nonzero(channels.scale), power.sum()),
    }
    return arrays, order
