"""The summary statistics of complex components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from ._summary import Summary

_MAX_SEGMENT_LENGTH = 1024
_MAX_SEGMENTS = 256


def summarize_complex(
    model: Any, X: np.ndarray, fs: float | None, channel_names: Sequence[str]
) -> list[Summary]:
    """`summarize` for `ComplexICA`. The spectrum is two-sided, so `peak_hz` may be negative."""
    length = min(len(X), _MAX_SEGMENT_LENGTH)
    starts = np.arange(0, len(X) - length + 1, max(length, len(X) // _MAX_SEGMENTS))
    rows = np.asarray(X[(starts[:, None] + np.arange(length)).ravel()], dtype=complex)
    sources = model.transform(rows)
    sources /= np.maximum(sources.std(axis=0), 1e-30)
    # The fourth-order cumulant, which is zero for every complex Gaussian.
    kurtoses = np.mean(abs(sources) ** 4, axis=0) - 2 - abs(np.mean(sources**2, axis=0)) ** 2
    segments = sources.T.reshape(-1, len(starts), length) * np.hanning(length)
    peaks = fft.fftfreq(length)[np.square(abs(fft.fft(segments))).mean(axis=1).argmax(axis=1)]
    std = rows.std(axis=0)
    channels = abs(model.mixing_.T / np.where(std > 0, std, np.inf)).argmax(axis=1)
    return [
        Summary(
            variance=float(model.explained_variance_ratio_[i]),
            kurtosis=float(kurtoses[i]),
            peak_hz=float(peaks[i] * fs) if fs else None,
            channel=channel_names[channels[i]],
            rate_per_minute=None,
            stability=None,
            identifiable=bool(model.identifiable_[i]),
            hints=[],
        )
        for i in range(model.n_components_)
    ]
