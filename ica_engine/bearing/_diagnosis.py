"""Bearing fault diagnosis by source separation and envelope analysis."""

import math
import warnings
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning

from ..backends.settings import configure_backend
from ..estimators._fastica import FastICA
from ..validation.parameters import check_parameter, is_real
from ..validation.warnings import IdentifiabilityWarning
from ._envelope import EnvelopeSpectrum, as_channels
from ._evidence import CONCLUSIVE_RATIO, Evidence, Verdict, compare_faults, compute_threshold
from ._geometry import FaultFrequencies, check_positive
from ._resampling import rescan_by_angle
from ._scan import BandScan, scan_bands
from ._speed import is_speed_steady, refine_shaft_speed
from ._tachometer import read_tachometer
from ._tracking import track_speed

_N_HARMONICS = 4
_MIN_IMPACTS = 30
_IMPACTS_PER_SEGMENT = 500
_MIN_CAGE_REVOLUTIONS = 10


class Diagnosis(NamedTuple):
    fault: str | None
    """One of "inner", "outer", "ball", "cage", or None if the evidence names no single part."""
    evidence: dict[str, Evidence]
    """For each of the four fault types."""
    spectrum: EnvelopeSpectrum
    """Envelope spectrum of `component` in its best band, relative to the noise floor."""
    component: np.ndarray
    """The separated source, or the channel, with the best evidence. It has unit variance."""
    weights: np.ndarray
    """`component = (X - X.mean(axis=0)) @ weights`."""
    suspects: tuple[str, ...]
    """The parts with evidence of damage, best first. Empty if no damage is found."""
    shaft_hz: float | None
    """The mean shaft frequency by the tachometer's pulses or the harmonics in `X`, or None."""
    speed: np.ndarray
    """The shaft frequency in Hz that the analysis used at each sample."""


def diagnose(
    X: Any,
    fs: float,
    frequencies: FaultFrequencies,
    estimator: Any = None,
    *,
    tachometer: Any = None,
    false_alarm_rate: float = 0.01,
) -> Diagnosis:
    """Diagnose the fault, if any, of a rolling bearing.

    The shaft speed is refined and tracked. The envelope of each prewhitened channel is searched,
    band by band, for the harmonics of each fault, and the faults are compared. Unless a channel is
    conclusive, the independent components are searched too.

    Parameters
    ----------
    X : array of shape (n_samples, n_channels) or (n_samples,)
        Vibration or sound, lasting at least 30 periods of the outer race's frequency.
    fs : float
        The sampling rate in Hz: at least four times the highest fault frequency.
    frequencies : FaultFrequencies
        From `fault_frequencies`, for a speed within 4% of the mean speed.
    estimator : estimator, optional
        The separation method, such as `GeneticICA()`. By default, `FastICA()`.
    tachometer : array of shape (n_samples,), optional
        Pulses, any number per revolution, or the speed in any unit. By default, a speed variation
        is tracked in `X` itself.
    false_alarm_rate : float
        The accepted probability of any `suspects` on a healthy machine. It sets the threshold.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import bearing
    >>> frequencies = bearing.fault_frequencies(52.3, 8, 15, 65)
    >>> t = np.arange(20_000) / 20_000
    >>> since_impact = t % (1 / frequencies.outer)
    >>> ringing = np.exp(-900 * since_impact) * np.sin(2 * np.pi * 4000 * since_impact)
    >>> noise = np.random.default_rng(0).normal(size=len(t))
    >>> bearing.diagnose(2 * ringing + noise, 20_000, frequencies).fault
    'outer'
    >>> bearing.diagnose(noise, 20_000, frequencies).fault is None
    True
    """
    data = as_channels(X)
    max_hz = _check_recording(data.shape, fs, frequencies)
    is_valid = is_real(false_alarm_rate) and 0 < false_alarm_rate < 1
    check_parameter("false_alarm_rate", false_alarm_rate, is_valid, "between 0 and 1")
    warp, tachometer_hz = None, None
    if tachometer is not None:
        warp, tachometer_hz = read_tachometer(tachometer, len(data), fs, frequencies.shaft)

    def measure_speed(scan: BandScan) -> float | None:
        return tachometer_hz or refine_shaft_speed(scan, frequencies)

    scan_signals = partial(
        scan_bands,
        fs=fs,
        max_hz=1.08 * _N_HARMONICS * max_hz,
        min_bandwidth=_N_HARMONICS * max_hz,
        seconds=_IMPACTS_PER_SEGMENT / frequencies.outer,
    )
    with configure_backend(data, 16):
        centered = np.subtract(data.T, data.mean(axis=0, dtype=float)[:, None], order="C")
        signals, weights = _apply_filters(_select_channels(data), centered)
        scan = scan_signals(signals)
        shaft_hz = measure_speed(scan)
        if tachometer is None and not (shaft_hz and is_speed_steady(scan, shaft_hz)):
            warp = track_speed(signals, fs, frequencies)
        if warp is not None:
            scan = rescan_by_angle(scan, signals, fs, warp, scan_signals)
            shaft_hz = measure_speed(scan)
        verdict = _test_faults(scan, frequencies, shaft_hz, false_alarm_rate)

    conclusive_score = CONCLUSIVE_RATIO * compute_threshold(false_alarm_rate)
    is_conclusive = verdict.fault and verdict.evidence[verdict.fault].score > conclusive_score
    if len(signals) > 1 and (estimator is not None or not is_conclusive):
        unmixing = _fit_unmixing(data, FastICA() if estimator is None else clone(estimator))
        with configure_backend(data, 16):
            sources, unmixing = _apply_filters(unmixing, centered)
            source_scan = rescan_by_angle(scan_signals(sources), sources, fs, warp, scan_signals)
            scan, weights = scan.append_signals(source_scan), np.r_[weights, unmixing]
            shaft_hz = shaft_hz or measure_speed(scan)
            verdict = _test_faults(scan, frequencies, shaft_hz, false_alarm_rate)

    fault, suspects, evidence, row = verdict
    if len(data) / fs * frequencies.cage < _MIN_CAGE_REVOLUTIONS:
        note = f"a fault needs {_MIN_CAGE_REVOLUTIONS / frequencies.cage:.2g} s to show reliably"
        evidence["cage"] = evidence["cage"]._replace(note=note)
    signal, band = divmod(row, len(scan.bands))
    amplitude = np.sqrt(scan.snr[signal, band], dtype=float)
    spectrum = EnvelopeSpectrum(np.arange(len(amplitude)) * scan.step, amplitude, scan.bands[band])
    mean_hz = shaft_hz or frequencies.shaft
    speed = mean_hz * (np.ones(len(data)) if warp is None else np.gradient(warp))
    component = weights[signal] @ centered
    return Diagnosis(
        fault, evidence, spectrum, component, weights[signal], suspects, shaft_hz, speed
    )


def _test_faults(
    scan: BandScan, frequencies: FaultFrequencies, shaft_hz: float | None, false_alarm_rate: float
) -> Verdict:
    """The verdict at the measured `shaft_hz`, or near the given speed if that is None."""
    if shaft_hz is not None:
        frequencies = FaultFrequencies(*(hz * shaft_hz / frequencies.shaft for hz in frequencies))
    return compare_faults(scan, frequencies, shaft_hz is not None, false_alarm_rate)


def _check_recording(shape: tuple[int, ...], fs: float, frequencies: FaultFrequencies) -> float:
    """Check that `fs` and the duration resolve every fault. Returns the highest fault frequency."""
    check_positive("fs", fs)
    valid = isinstance(frequencies, FaultFrequencies)
    check_parameter("frequencies", frequencies, valid, "the result of bearing.fault_frequencies")
    for name, hz in frequencies._asdict().items():
        check_positive(f"frequencies.{name}", hz)
    max_hz = max(*frequencies, 2 * frequencies.ball)
    if fs < 4 * max_hz:
        raise ValueError(
            f"The sampling rate fs={fs:g} Hz is too low for a fault frequency of {max_hz:.1f} Hz: "
            f"it must be at least {4 * max_hz:.0f} Hz. Is the shaft's speed in Hz, not rpm?"
        )
    if shape[0] < (min_samples := math.ceil(_MIN_IMPACTS * fs / frequencies.outer)):
        hint = " Is it transposed?" if shape[1] > shape[0] else ""
        raise ValueError(
            f"X has too few samples: {shape[0]}, where {_MIN_IMPACTS} impacts on the outer race "
            f"take {min_samples} ({min_samples / fs:.2g} s).{hint}"
        )
    return max_hz


def _select_channels(data: np.ndarray) -> np.ndarray:
    """`(n_signals, n_channels)` weights that scale each nonconstant channel to a unit range."""
    ranges = np.array([float(channel.max()) - float(channel.min()) for channel in data.T])
    if not len(nonconstant := np.flatnonzero(ranges)):
        raise ValueError("Every channel of X is constant, so there is no vibration to diagnose.")
    return np.asarray(np.eye(len(ranges))[nonconstant] / ranges[nonconstant, None])


def _apply_filters(weights: np.ndarray, centered: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit-variance float32 signals `weights @ centered`, and the weights that give them."""
    signals = (weights @ centered).astype(np.float32)
    std = signals.std(axis=1, keepdims=True, dtype=float)
    signals /= std
    return signals, weights / std


def _fit_unmixing(X: np.ndarray, estimator: Any) -> np.ndarray:
    with warnings.catch_warnings():
        for category in ConvergenceWarning, IdentifiabilityWarning:  # healthy data is Gaussian
            warnings.simplefilter("ignore", category)
        return np.asarray(estimator.fit(X).components_, dtype=float)
