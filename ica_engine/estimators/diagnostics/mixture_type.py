"""The choice of a mixing model for a recording, before a method is fitted to it."""

from typing import Any

import numpy as np

from ...backends.arrays import to_host
from ...backends.settings import configure_backend
from ...validation.arrays import as_matrix
from ...validation.warnings import capture_warnings
from .._fastica import FastICA
from ..base.preprocessing import fit_whitening
from .dependence import compute_coherence, compute_frame_spectra
from .model_violation import MAX_COMPONENTS, ModelViolation, find_model_violation, skip_model_test
from .outputs import fetch_output_blocks

_MIN_SAMPLES, _MAX_SAMPLES = 2**11, 2**17
# Instantaneous mixtures of speech and music give at most 0.001, and simulated rooms at least 0.05.
_MIN_IMAGINARY_COHERENCE = 0.01
_MIN_Z_SCORE = 6.0


def has_delays(sound: np.ndarray) -> bool:
    """Whether the channels of `sound`, (n_samples, n_channels), have an imaginary coherence.

    No instantaneous mixture of independent sources has one. This is more sensitive than
    `detect_model_violation`, which must also tolerate the phase lags of EEG rhythms.
    """
    with capture_warnings(), configure_backend(sound, min(sound.shape)):
        channels, whitening, _ = fit_whitening(sound, None, "auto")
        if len(whitening) < 2 or len(sound) < _MIN_SAMPLES:
            return False
        centered = (sound - channels.mean).T
        blocks = fetch_output_blocks(centered, whitening[:MAX_COMPONENTS], _MAX_SAMPLES)
        _, imaginary, z_score = compute_coherence(compute_frame_spectra(blocks))
    return imaginary > _MIN_IMAGINARY_COHERENCE and z_score > _MIN_Z_SCORE


def detect_model_violation(X: Any, n_components: int | None = None) -> ModelViolation | None:
    """Why no unmixing matrix separates `X`, of shape (n_samples, n_channels), or None if one may.

    The result is "convolutive" for delays or echoes, and "overcomplete" for more sources than
    channels. It costs one `FastICA` fit, and emits no warning.
    """
    matrix = to_host(as_matrix(X, min_samples=2))
    if min(n_components or matrix.shape[1], matrix.shape[1]) > MAX_COMPONENTS:
        return None
    with capture_warnings(), skip_model_test():
        model = FastICA(n_components, max_iter=100).fit(matrix)
    noise_gains = model.components_ * matrix.std(axis=0)
    return find_model_violation(model.transform(matrix).T, np.eye(len(noise_gains)), noise_gains)
