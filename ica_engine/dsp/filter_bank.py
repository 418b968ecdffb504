"""A uniform brick-wall filter bank, computed with one FFT of the whole signal."""

from collections.abc import Sequence

import numpy as np
import scipy.fft

from ..backends.arrays import Array, asarray_like, get_namespace, to_host
from ..backends.signal import get_fft_module
from ..backends.utils import ceil_div

_TAPER_LENGTH = 16  # in decimated samples


class FilterBank:
    """Splits `(n_channels, n_samples)` into `bands`, each `(n_decimated_samples, n_channels)`."""

    def __init__(self, x: Array, n_bands: int) -> None:
        xp, (n_channels, n_samples) = get_namespace(x), x.shape
        self._n_bins = scipy.fft.next_fast_len(ceil_div(n_samples, 2 * n_bands), real=True)
        # The FFT is circular: untapered, a strong band would leak into all others at the ends.
        start = min(_TAPER_LENGTH, n_samples // n_bands // 16) * n_bands
        ramp = asarray_like(np.sin(np.linspace(0, np.pi / 2, start)) ** 2, x, x.dtype)
        end = n_samples - start
        tapered = xp.concat([x[:, :start] * ramp, x[:, start:end], x[:, end:] * (1 - ramp)], axis=1)
        spectrum = get_fft_module(x).rfft(tapered, n=2 * self._n_bins * n_bands)
        self._spectra = xp.reshape(spectrum[:, :-1], (n_channels, n_bands, -1))
        self._untapered = slice(start, end)
        # Shift each band to baseband, which decimates it by n_bands.
        baseband = get_fft_module(x).irfft(self._spectra, n=2 * self._n_bins)
        baseband = xp.permute_dims(baseband[..., start // n_bands : end // n_bands], (1, 0, 2))
        self.bands = [band.mT for band in xp.unstack(baseband)]
        self.covariances = to_host(baseband @ baseband.mT) / baseband.shape[-1]

    def merge_bands(self, gains: Sequence[float] | np.ndarray) -> Array:
        """Sum the bands with `(n_bands,)` gains, at the full rate: `(n_untapered, n_channels)`."""
        xp, (n_channels, n_bands, _) = get_namespace(self._spectra), self._spectra.shape
        weights = asarray_like(np.asarray(gains)[:, None], self._spectra, self.bands[0].dtype)
        spectrum = xp.reshape(self._spectra * weights, (n_channels, -1))
        signals = get_fft_module(spectrum).irfft(spectrum, n=2 * self._n_bins * n_bands)
        return signals[:, self._untapered].mT
