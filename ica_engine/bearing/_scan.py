"""Envelope spectra in a dyadic filter bank, each normalized by its noise floor.

The resonance that a fault excites is unknown, so every band is demodulated separately.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.signal.windows import tukey

from ..backends import threads
from ..dsp.median import compute_median
from ._envelope import allocate_fft_batch, transform_envelopes

_TUKEY_ALPHA = 0.15
_DITHER_AMPLITUDE = 3e-4  # 80 dB below a signal of unit variance
_MAX_DEPTH = 5
_WHITENING_BINS = 128
_TONE_BINS = 11
_FLOOR_BINS = 64


class BandScan(NamedTuple):
    snr: np.ndarray  # (n_signals, n_bands, n_bins) envelope power over noise floor; 1 for noise
    unlimited_snr: np.ndarray  # (n_signals, n_bins) the same, full band and without tone limiting
    tone_snr: np.ndarray  # (n_signals, n_bins) the same for the signal itself, not its envelope
    peak_snr: np.ndarray  # (n_signals, n_bands) the band's maximum, or a quarter of the signal's
    bands: list[tuple[float, float]]  # in Hz
    step: float  # bin spacing in Hz: about half the resolution
    n_segments: int  # number of averaged spectra

    def append_signals(self, other: "BandScan") -> "BandScan":
        snr, unlimited, tones, peaks = map(np.concatenate, zip(self[:4], other[:4], strict=True))
        return self._replace(snr=snr, unlimited_snr=unlimited, tone_snr=tones, peak_snr=peaks)


class _Level(NamedTuple):
    """One filter bank level: equal-width bands with 50% overlap, in FFT bins of a segment."""

    starts: np.ndarray
    width: int


def scan_bands(
    signals: np.ndarray, fs: float, max_hz: float, min_bandwidth: float, seconds: float
) -> BandScan:
    """Envelope spectra up to `max_hz` of unit-variance `(n_signals, n_samples)` signals.

    Segments last about `seconds`: longer ones would resolve only the drift of the shaft speed.
    """
    n_samples = signals.shape[1]
    hop = (1 - _TUKEY_ALPHA) / 2
    n_segments = max(1, round((n_samples / (seconds * fs) - 1) / hop) + 1)
    length = fft.prev_fast_len(int(n_samples / (1 + hop * (n_segments - 1))), real=True)
    offsets = np.linspace(0, n_samples - length, n_segments).astype(int)
    resolution, nyquist_bin = fs / length, length // 2
    depth = min(int(math.log2(fs / 2 / min_bandwidth)), _MAX_DEPTH)
    levels = [
        _Level(1 + np.arange(2 ** (i + 1) - 1) * nyquist_bin // 2 ** (i + 1), nyquist_bin // 2**i)
        for i in range(max(depth, 0) + 1)
    ]
    n_bins = 2 * math.ceil(max_hz / resolution) + _FLOOR_BINS
    taper = tukey(length, _TUKEY_ALPHA).astype(np.float32)
    scan_row = partial(_compute_power, offsets=offsets, taper=taper, levels=levels, n_bins=n_bins)
    edges = [(start - 1, start - 1 + width) for starts, width in levels for start in starts]
    bands = [(float(low) * resolution, float(high) * resolution) for low, high in edges]
    power = np.concatenate(list(threads.parallel_map(scan_row, list(signals))))
    power /= _estimate_noise_floor(power, n_segments)
    snr = power.reshape(len(signals), -1, n_bins)
    maxima = snr[:, 2:].max(axis=2)
    peaks = np.maximum(maxima, maxima.max(axis=1, keepdims=True) / 4)
    spectra = snr[:, 2:].copy(), snr[:, 1], snr[:, 0]
    return BandScan(*spectra, peaks, bands, resolution / 2, n_segments)


def _compute_power(
    signal: np.ndarray, offsets: np.ndarray, taper: np.ndarray, levels: list[_Level], n_bins: int
) -> np.ndarray:
    """`(n_bands + 2, n_bins)` power of the signal, its unlimited envelope, and the bands'."""
    length = len(taper)
    power = np.zeros((2 + sum(len(level.starts) for level in levels), n_bins), np.float32)
    # Dither keeps whitening from amplifying the rounding error of a noise-free, simulated signal.
    rng = np.random.default_rng(0)
    for start in offsets:
        dither = _DITHER_AMPLITUDE * rng.random(length, np.float32)
        segment = signal[start : start + length] + dither
        spectrum = whiten_spectrum(fft.rfft((segment - segment.mean()) * taper))
        energy = np.convolve(abs(spectrum) ** 2, np.ones(_TONE_BINS, np.float32), "same")
        row = 1
        for level in levels:
            limited = _limit_tones(spectrum, energy, level, len(offsets))
            bands = [limited[first : first + level.width] for first in level.starts.tolist()]
            if level is levels[0]:
                bands.insert(0, spectrum[1 : 1 + level.width])
            power[row : row + len(bands)] += _compute_envelope_power(bands, n_bins)
            row += len(bands)
        tones = abs(transform_envelopes(segment[None], 2 * length, n_bins)[0]) ** 2
        power[0, : len(tones)] += tones
    return power


def whiten_spectrum(spectrum: np.ndarray) -> np.ndarray:
    """Scale the noise to unit power at every frequency, so that no strong band masks another."""
    power, width = abs(spectrum) ** 2, min(_WHITENING_BINS, len(spectrum))
    medians = compute_median(power[: len(power) // width * width].reshape(-1, width))
    floor = np.interp(np.arange(len(power)), (np.arange(len(medians)) + 0.5) * width, medians)
    return np.asarray(spectrum / np.sqrt(floor / math.log(2), dtype=np.float32))


def _limit_tones(
    spectrum: np.ndarray, energy: np.ndarray, level: _Level, n_segments: int
) -> np.ndarray:
    """Attenuate tones until the beat of any two is below the envelope noise in a band of `level`.

    Impacts remain detectable, since their many spectral lines all beat at the same frequency.
    """
    max_energy = 2.5 * _TONE_BINS + math.sqrt(level.width / math.sqrt(n_segments))
    return np.asarray(spectrum * np.sqrt(max_energy / np.maximum(energy, max_energy)))


def _compute_envelope_power(bands: list[np.ndarray], n_bins: int) -> np.ndarray:
    """`(n_bands, n_bins)` power spectra of the squared envelopes of equally wide `bands`."""
    width = len(bands[0])
    n_fft = fft.next_fast_len(max(width + n_bins // 2, n_bins), real=True)
    edge = math.ceil(n_fft * _TUKEY_ALPHA / 2)
    padded = allocate_fft_batch(len(bands), n_fft, bands[0].dtype)
    np.stack(bands, out=padded[: len(bands), :width])
    squared = abs(fft.ifft(padded, norm="forward", overwrite_x=True)[: len(bands), edge:-edge])
    squared *= squared
    # Clip isolated transients, which would raise the noise floor. Recurring impacts are unchanged.
    peaks = np.maximum.reduceat(squared, np.arange(8) * squared.shape[1] // 8, axis=1)
    envelopes = np.minimum(squared, 1.5 * compute_median(peaks)[:, None], out=squared)
    envelopes /= width
    return np.asarray(abs(transform_envelopes(envelopes, 2 * n_fft, n_bins)) ** 2)


def _estimate_noise_floor(power: np.ndarray, n_segments: int) -> np.ndarray:
    """Noise floor of `(n_bands, n_bins)` power: the greater of the left and right medians.

    A two-sided median would be too low on the slope caused by slow amplitude modulation.
    """
    n_bins = power.shape[1]
    knots = np.unique(np.geomspace(4, n_bins - 4, 24).astype(int))
    medians = np.empty((len(power), len(knots)), power.dtype)
    for i, knot in enumerate(knots):
        width = max(_FLOOR_BINS, knot // 4)
        sides = power[:, max(knot // 3, knot - width) : knot], power[:, knot : knot + width]
        # Adjacent bins are correlated, so every other one carries nearly all the information.
        sides = sides[0][:, ::2], sides[1][:, ::2]
        medians[:, i] = np.maximum(*map(compute_median, sides))
    median_over_mean = (1 - 1 / (9 * n_segments)) ** 3  # Wilson-Hilferty approximation
    positions = np.interp(np.arange(n_bins), knots, np.arange(len(knots))).astype(power.dtype)
    weights = 1 - abs(positions - np.arange(len(knots), dtype=power.dtype)[:, None])
    floor = medians @ np.maximum(weights, 0, out=weights)  # linear interpolation
    rounding = 1e-6 * power.max(axis=1, keepdims=True) + 1e-12
    return np.asarray(np.maximum(floor / median_over_mean, rounding, dtype=np.float32))
