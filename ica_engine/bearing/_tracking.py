"""The shaft angle from the vibration itself, for order tracking without a tachometer."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import fft, ndimage

from ..dsp.median import compute_median
from ._geometry import FaultFrequencies
from ._resampling import compute_mains_gain, normalize_warp, resample_by_angle
from ._scan import whiten_spectrum

_LOG_SPEED_STEP = 0.002
_SPEEDS = np.exp(_LOG_SPEED_STEP * np.arange(-75, 76))  # within 15% of the given speed
_MAX_DEVIATION = 0.17  # from the mean speed; more means that the demodulated line was lost
_MAX_JUMP = 8  # in steps, between frames that overlap by half
_IMPACTS_PER_FRAME = 40
_MIN_FRAMES = 3
_N_SHAFT_HARMONICS, _N_FAULT_HARMONICS = 10, 3
_MIN_LOG_RATIO = math.log(1e3)
_MIN_DEMODULATION_SNR = 8  # in a frame; noise then rarely makes the phase slip by a cycle
_MIN_PHASE_ERROR = 0.1  # standard deviation in cycles; less costs a line under a third of its power
_MIN_SHARPENING = 2.0  # of the sum of the lines' log powers, which noise alone changes by about 1


class _Comb(NamedTuple):
    """Harmonics in one signal or envelope."""

    row: int
    cycles: np.ndarray  # per sample of the row, at the given speed
    log_ratio: np.ndarray  # (n_frames, n_speeds) log likelihood ratio against noise


def track_speed(signals: np.ndarray, fs: float, frequencies: FaultFrequencies) -> np.ndarray | None:
    """The time warp of `(n_signals, n_samples)`, or None if none sharpens the spectral lines.

    The harmonics of the shaft, or of a fault, are followed through the spectrograms of the signals
    and their envelopes by the Viterbi algorithm. The phase of one line then refines the angle.
    """
    n_samples = signals.shape[1]
    if n_samples / fs * frequencies.outer < _IMPACTS_PER_FRAME * (_MIN_FRAMES + 1) / 2:
        return None
    shaft_hz = frequencies.shaft * np.arange(1, _N_SHAFT_HARMONICS + 1)
    fundamentals = [frequencies.inner, frequencies.outer, 2 * frequencies.ball]
    fault_hz = np.outer(fundamentals, np.arange(1, _N_FAULT_HARMONICS + 1))
    rows, rate = _demodulate_signals(signals, fs, 1.3 * max(shaft_hz.max(), fault_hz.max()))
    hop = round(_IMPACTS_PER_FRAME / 2 * rate / frequencies.outer)
    snr = _compute_spectrogram(rows, hop)
    # The log likelihood ratio of a line that is absent or, equally likely, 4 times the noise. It
    # grows only logarithmically above that, so that no single line outweighs a series.
    log_ratio = np.log(0.5 + 0.1 * np.exp(0.8 * np.minimum(snr, 6))) + np.log1p(snr / 20)
    tone_rows, envelope_rows = np.split(np.arange(len(rows)), [len(signals)])
    combs = [
        _select_comb(log_ratio, tone_rows, shaft_hz[None] / rate),
        _select_comb(log_ratio, envelope_rows, shaft_hz[None] / rate),
        _select_comb(log_ratio, envelope_rows, fault_hz / rate),
    ]
    # A fault's lines have the offset of its slip, so they are followed apart from the shaft's.
    groups = [combs[:2], *([comb] for comb in combs)]
    # Frames overlap by half, so each counts as half an observation.
    emissions = np.stack([sum(comb.log_ratio for comb in group) / 2 for group in groups])
    paths, totals = _find_best_paths(emissions)
    steady_totals = emissions.sum(axis=1)
    best, min_total = int(totals.argmax()), _MIN_LOG_RATIO + math.log(4 * len(rows))
    candidates = [(groups[best], paths[best])] if totals[best] > min_total else []
    # A drift that is too small for the frames to resolve still shows in the phase of a line.
    if steady_totals[0].max() > min_total:
        candidates.append((groups[0], np.full(snr.shape[1], steady_totals[0].argmax())))

    warps = [
        w
        for group, path in candidates
        for w in _integrate_path(rows, snr, hop, group, _SPEEDS[path])
    ]
    uniform = np.arange(rows.shape[1])
    min_std = _MIN_PHASE_ERROR * rate / fault_hz.max()
    warps = [w for w in warps if abs(np.diff(w) - 1).max() < _MAX_DEVIATION]
    warps = [warp for warp in warps if np.std(warp - uniform) > min_std]
    if not warps:
        return None
    comb_rows = rows[[comb.row for comb in combs]]
    versions = [comb_rows, *(resample_by_angle(comb_rows, warp) for warp in warps)]
    sharpness = np.array([_measure_sharpness(version, combs) for version in versions])
    if sharpness[1:].max() < sharpness[0] + _MIN_SHARPENING:
        return None
    speed = np.gradient(warps[sharpness[1:].argmax()])
    return normalize_warp(np.cumsum(np.interp(np.arange(n_samples), uniform * (fs / rate), speed)))


def _select_comb(log_ratio: np.ndarray, rows: np.ndarray, templates: np.ndarray) -> _Comb:
    """The best of `rows` and of `(n_templates, n_lines)` frequencies in cycles per sample."""
    n_fft = 2 * (log_ratio.shape[2] - 1)
    bins = np.rint(templates[..., None] * _SPEEDS * n_fft).astype(int)
    sums = log_ratio[rows].take(bins, axis=2, mode="clip").sum(axis=3)
    row, template = divmod(int(sums.max(axis=3).sum(axis=1).argmax()), len(templates))
    return _Comb(int(rows[row]), templates[template], sums[row, :, template])


def _integrate_path(
    rows: np.ndarray, snr: np.ndarray, hop: int, combs: list[_Comb], speeds: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the time warp of `rows` for `(n_frames,)` relative `speeds`, then its refinement."""
    frames, n_bins = np.arange(len(speeds)), snr.shape[2]
    smoothed = ndimage.gaussian_filter1d(speeds, 0.7, mode="nearest")
    time = np.cumsum(np.interp(np.arange(rows.shape[1]), hop * (1 + frames), smoothed))
    yield normalize_warp(time)
    line_rows = np.concatenate([np.full(len(comb.cycles), comb.row) for comb in combs])
    cycles = np.concatenate([comb.cycles for comb in combs])
    bins = np.minimum(np.rint(np.outer(cycles, speeds) * 2 * (n_bins - 1)).astype(int), n_bins - 1)
    line_snr = compute_median(snr[line_rows[:, None], frames, bins])
    # The error of the angle is inversely proportional to the line's frequency and amplitude.
    precision = (line_snr > _MIN_DEMODULATION_SNR) * line_snr * cycles**2
    if precision[line := precision.argmax()] > 0:
        time += _demodulate_phase(rows[line_rows[line]], cycles[line] * time, hop) / cycles[line]
        yield normalize_warp(time)


def _measure_sharpness(rows: np.ndarray, combs: list[_Comb]) -> float:
    """The sum of the log powers of the lines of `combs`, each at its best constant speed."""
    n_fft = fft.next_fast_len(2 * rows.shape[1], real=True)
    power = abs(fft.rfft(rows * np.hanning(rows.shape[1]).astype(np.float32), n_fft)) ** 2
    log_snr = np.log1p(power / (8 * compute_median(power)[:, None]))
    total = 0.0
    for spectrum, comb in zip(log_snr, combs, strict=True):
        speeds = np.arange(0.93, 1.07, 1 / (comb.cycles.max() * n_fft))
        bins = np.rint(np.outer(comb.cycles, speeds) * n_fft).astype(int)
        total += float(spectrum.take(bins, mode="clip").sum(axis=0).max())
    return total


def _demodulate_signals(signals: np.ndarray, fs: float, max_hz: float) -> tuple[np.ndarray, float]:
    """The whitened signals, then their squared envelopes in three half bands, up to `max_hz`.

    Also returns their sampling rate.
    """
    n_fft = fft.next_fast_len(signals.shape[1], real=True)
    spectra = fft.rfft(signals, n_fft)
    spectra = np.stack([whiten_spectrum(spectrum) for spectrum in spectra])
    length = min(fft.next_fast_len(math.ceil(2 * max_hz / fs * n_fft), real=True), n_fft)
    width = n_fft // 4
    bands = sliding_window_view(spectra, width, axis=1)[:, :: width // 2][:, :3]
    n_ifft = fft.next_fast_len(width + length // 2, real=True)
    squared = abs(fft.ifft(bands, n_ifft, norm="ortho")).reshape(-1, n_ifft) ** 2
    envelopes = fft.rfft(squared)
    envelopes[:, 0] = 0
    n_kept, n_bins = length * signals.shape[1] // n_fft, length // 2 + 1
    parts = [
        x * compute_mains_gain(x, fs / n_fft) for x in (spectra[:, :n_bins], envelopes[:, :n_bins])
    ]
    return np.concatenate([fft.irfft(x, length)[:, :n_kept] for x in parts]), fs * length / n_fft


def _compute_spectrogram(rows: np.ndarray, hop: int) -> np.ndarray:
    """`(n_rows, n_frames, 3 * hop + 1)` power over each frame's noise level."""
    frames = sliding_window_view(rows, 2 * hop, axis=1)[:, ::hop]
    power = abs(fft.rfft(frames * np.hanning(2 * hop).astype(np.float32), 6 * hop)) ** 2
    medians = compute_median(power[..., 1::3])
    return np.asarray(power / (medians[..., None] / np.float32(math.log(2)) + np.float32(1e-30)))


def _find_best_paths(emissions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Viterbi paths through `(n_models, n_frames, n_speeds)` log ratios, and their totals.

    A total includes the path's log prior, so noise exceeds `t` with a probability below exp(-t).
    """
    n_models, n_frames, n_speeds = emissions.shape
    log_prior = -abs(np.arange(-_MAX_JUMP, _MAX_JUMP + 1, dtype=np.float32)) / 3
    log_prior -= np.log(np.exp(log_prior).sum())
    totals = np.full((n_frames, n_models, n_speeds + 2 * _MAX_JUMP), -np.inf, np.float32)
    interior = totals[..., _MAX_JUMP:-_MAX_JUMP]
    predecessors = sliding_window_view(totals, n_speeds, axis=2)
    interior[0] = emissions[:, 0] - math.log(n_speeds)
    for frame in range(1, n_frames):
        reachable = (predecessors[frame - 1] + log_prior[:, None]).max(axis=1)
        interior[frame] = reachable + emissions[:, frame]
    paths, models = np.empty((n_models, n_frames), int), np.arange(n_models)
    paths[:, -1] = interior[-1].argmax(axis=1)
    for frame in range(n_frames - 1, 0, -1):
        options = predecessors[frame - 1][models, :, paths[:, frame]] + log_prior
        paths[:, frame - 1] = paths[:, frame] + options.argmax(axis=1) - _MAX_JUMP
    return paths, interior[-1].max(axis=1)


def _demodulate_phase(row: np.ndarray, cycles: np.ndarray, hop: int) -> np.ndarray:
    """The phase of the line in `row` relative to the predicted `cycles`, in cycles."""
    baseband = row * np.exp(-2j * np.pi * cycles)
    for _ in range(3):
        baseband = ndimage.uniform_filter1d(baseband, hop, mode="constant")
    return np.asarray(np.unwrap(np.angle(baseband)) / (2 * np.pi))
