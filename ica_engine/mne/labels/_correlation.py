"""Labels from the correlation of the sources with EOG and ECG channels."""

from collections.abc import Iterator

import numpy as np
import scipy  # imports its subpackages lazily

from ._label import Label

# The sources are nearly uncorrelated, so their squared correlations with one channel sum to at
# most 1, and no more than four can reach this value.
_MIN_CORRELATION = 0.5
_SIGNIFICANCE_LEVEL = 0.01  # over all the components, for one channel


def iter_correlated(
    sources: np.ndarray, values: np.ndarray, name: str, origin: str
) -> Iterator[tuple[int, Label]]:
    """Yield the index and label of each source that correlates with `values` (n_samples,).

    `sources` (n_components, n_samples) and `values` have zero mean, and unit or zero variance.
    """
    correlations = np.minimum(abs(sources @ values) / len(values), 1)
    critical_z = -scipy.special.ndtri(_SIGNIFICANCE_LEVEL / (2 * len(sources)))
    for index in np.flatnonzero(correlations >= _MIN_CORRELATION).tolist():
        # Fisher's transform of the correlation of independent signals has variance 1 / (n - 3).
        precision = max(_estimate_effective_size(sources[index], values) - 3, 1)
        if correlations[index] > np.tanh(critical_z / np.sqrt(precision)):
            yield index, Label(name, float(correlations[index]), origin)


def _estimate_effective_size(first: np.ndarray, second: np.ndarray) -> float:
    """Bartlett's formula, `n / sum(rho_first * rho_second)` over all lags, by Parseval."""
    spectra = abs(scipy.fft.fft(np.stack([first, second]))).astype(float) ** 2
    spectra /= spectra.sum(axis=1, keepdims=True)
    return float(1 / (spectra[0] @ spectra[1]))
