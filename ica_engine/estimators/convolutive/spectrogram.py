"""The STFT of the training data, whitened in each bin and stored as outer products.

An iteration reads it through two real matrix products. Those run on the device of the samples,
while the unmixing matrices stay on the host, as `(n_outputs, n_inputs, n_restarts, n_bins)`: with
the bins last, NumPy vectorizes the algebra on the small matrices over them.
"""

from typing import NamedTuple

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, get_widest_float, to_host
from ...backends.settings import jit_if_jax
from ...backends.signal import gather_frames, get_fft_module
from ...dsp.stft import get_sine_window, pad_zeros

# A longer recording is subsampled, to whichever of these two gives more frames.
_MAX_FRAMES, _MAX_SAMPLES = 128, 2**19
_MIN_EIGENVALUE_RATIO = 1e-8  # to the largest in the bin
_MIN_GLOBAL_EIGENVALUE_RATIO = 1e-13  # to the largest in any bin: the rounding of a float32 FFT
_DIAGONAL_LOADING = 2e-6  # exceeds the rounding of float32, so quadratic forms stay positive


class Spectrogram(NamedTuple):
    """The Nyquist bin is omitted, so `n_bins` is half the frame length."""

    products: Array  # (n_bins, n * n, n_frames): the real plus the imaginary part of z z^H
    whitening: np.ndarray  # (n_bins, n, rank)
    dewhitening: np.ndarray  # (n_bins, rank, n)
    bin_weights: np.ndarray  # (n_bins,): the amplitude spectrum, which sums to one


def count_frames(n_samples: int, frame_length: int) -> int:
    """The number of frames that `compute_spectrogram` takes from `n_samples`."""
    hop = frame_length // 2
    return min(n_samples // hop + 1, max(_MAX_FRAMES, _MAX_SAMPLES // hop))


def compute_spectrogram(signals: Array, frame_length: int, n_components: int) -> Spectrogram:
    """Transform `(rank, n_samples)` float32 signals, and keep `n_components` axes in each bin."""
    n_samples = signals.shape[1]
    starts = np.linspace(0, n_samples, count_frames(n_samples, frame_length)).astype(int)
    spectra, covariance = _transform_frames(signals, starts, frame_length)
    values, vectors = np.linalg.eigh(to_host(covariance))
    amplitudes = np.sqrt(abs(values.sum(axis=1)))
    floor = _MIN_EIGENVALUE_RATIO * values[:, -1:] + _MIN_GLOBAL_EIGENVALUE_RATIO * values.max()
    scales = np.sqrt(np.maximum(values, floor))[:, None, -n_components:]
    vectors = vectors[..., -n_components:]
    # Symmetric whitening keeps an output near the same input in every bin.
    rotation = vectors
    if n_components < signals.shape[0]:
        rotation = np.linalg.qr(vectors[:, :n_components].mT).Q.mT
    whitening = rotation @ (vectors / scales).conj().mT
    dewhitening = (vectors * scales) @ rotation.conj().mT
    products = _compute_products(spectra, asarray_like(whitening.astype(np.complex64), signals))
    return Spectrogram(products, whitening, dewhitening, amplitudes / amplitudes.sum())


@jit_if_jax("length")
def _transform_frames(signals: Array, starts: Array, length: int) -> tuple[Array, Array]:
    """The `(n_bins, rank, n_frames)` spectra, and their covariance in each bin."""
    xp = get_namespace(signals)
    frames = gather_frames(pad_zeros(signals, length // 2, length // 2), starts, length)
    frames *= asarray_like(get_sine_window(length), signals, signals.dtype)
    spectra = get_fft_module(signals).rfft(frames, norm="ortho")[..., :-1]
    spectra = _copy_contiguous(xp.permute_dims(spectra, (2, 0, 1)))
    # Close microphones are nearly collinear at low frequencies.
    wide = xp.astype(spectra, xp.result_type(get_widest_float(signals), xp.complex64))
    return spectra, wide @ xp.conj(wide).mT / starts.shape[0]


def _copy_contiguous(x: Array) -> Array:
    xp = get_namespace(x)
    return xp.reshape(xp.reshape(x, (-1,)), x.shape)


@jit_if_jax()
def _compute_products(spectra: Array, whitening: Array) -> Array:
    xp, whitened = get_namespace(spectra), whitening @ spectra
    real, imaginary = xp.real(whitened), xp.imag(whitened)
    products = (real + imaginary)[:, :, None, :] * _copy_contiguous(real)[:, None, :, :]
    products += (imaginary - real)[:, :, None, :] * _copy_contiguous(imaginary)[:, None, :, :]
    return xp.reshape(products, (spectra.shape[0], -1, spectra.shape[2]))


def compute_band_power(products: Array, unmixing: np.ndarray, band_width: int) -> Array:
    """The outputs' mean power in bands of `band_width` bins, `(n_bands, n_restarts * n, n_frames)`.

    The rows of `unmixing` have unit norm, so each output has unit power in each bin.
    """
    n, _, n_restarts, n_bins = unmixing.shape
    outer = unmixing.conj()[:, :, None] * unmixing[:, None]
    forms = outer.real + outer.imag
    forms[:, range(n), range(n)] += _DIAGONAL_LOADING
    forms = (forms / band_width).reshape(n, n * n, n_restarts, -1, band_width)
    forms = np.ascontiguousarray(forms.transpose(3, 2, 0, 4, 1), np.float32)
    return _evaluate_forms(products, forms.reshape(n_bins // band_width, n_restarts * n, -1))


@jit_if_jax()
def _evaluate_forms(products: Array, forms: Array) -> Array:
    return asarray_like(forms, products) @ _group_bins(products, forms.shape[0])


@jit_if_jax()
def _sum_weighted_frames(products: Array, weights: Array) -> Array:
    return _group_bins(products, weights.shape[0]) @ weights.mT


def _group_bins(products: Array, n_bands: int) -> Array:
    return get_namespace(products).reshape(products, (n_bands, -1, products.shape[2]))


def compute_weighted_covariances(products: Array, weights: Array, n: int) -> np.ndarray:
    """The sum over frames of `weight * z z^H` for each output, `(n, n, n, n_restarts, n_bins)`.

    `weights` has the shape that `compute_band_power` returns.
    """
    n_bins, _, n_frames = products.shape
    sums = to_host(_sum_weighted_frames(products, weights))
    sums = np.ascontiguousarray(sums.reshape(n_bins, n, n, -1, n).transpose(4, 1, 2, 3, 0))
    covariances = np.empty(sums.shape, np.complex64)
    covariances.real, covariances.imag = sums + sums.swapaxes(1, 2), sums - sums.swapaxes(1, 2)
    traces = np.trace(covariances.real, axis1=1, axis2=2)
    covariances[:, range(n), range(n)] += _DIAGONAL_LOADING * (traces[:, None] + n_frames)
    return covariances
