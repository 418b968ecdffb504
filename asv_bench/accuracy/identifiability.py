"""How often each estimator marks a component of Gaussian noise as identifiable."""

from functools import partial

import numpy as np
from scipy import ndimage, signal

import ica_engine as engine

N_DRAWS = 200
_ESTIMATORS = [
    *("ICA", "FastICA", "Infomax", "JADE", "KurtosisICA", "SOBI"),
    *("TimeFrequencyICA", "SubbandICA", "OvercompleteICA"),
]


def _filter_pink(white):
    spectrum = np.fft.rfft(white, axis=0)
    spectrum[1:] /= np.sqrt(np.arange(1, len(spectrum)))[:, None]
    return np.fft.irfft(spectrum, len(white), axis=0)


_FILTERS = [
    np.asarray,
    *(partial(signal.lfilter, [1], [1, -pole], axis=0) for pole in (0.9, 0.99, 0.995)),
    partial(signal.sosfilt, signal.butter(4, 0.1, output="sos"), axis=0),
    partial(signal.sosfilt, signal.butter(4, (0.12, 0.2), "bandpass", output="sos"), axis=0),
    partial(ndimage.gaussian_filter1d, sigma=8, axis=0),
    _filter_pink,
]


def draw_noise(seed):
    """Return mixed Gaussian noise of 2 to 16 channels, with 5 to 1,000 samples per channel."""
    rng = np.random.default_rng(seed)
    n_channels = rng.choice([2, 3, 4, 6, 8, 16])
    n_samples = n_channels * rng.choice([5, 10, 30, 100, 300, 1000])
    noise = _FILTERS[seed % len(_FILTERS)](rng.normal(size=(n_samples, n_channels)))
    return noise @ rng.normal(size=(n_channels, n_channels))


def tabulate_false_positives():
    yield "Estimator", f"Draws of {N_DRAWS} with an identifiable component"
    for name in _ESTIMATORS:
        fits = (getattr(engine, name)().fit(draw_noise(seed)) for seed in range(N_DRAWS))
        yield f"`{name}`", str(sum(fit.identifiable_.any() for fit in fits))
