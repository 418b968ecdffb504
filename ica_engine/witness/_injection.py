"""Injection of a sinusoid, and its SNR before and after noise subtraction."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ..backends.arrays import Array, asarray_like, get_namespace, to_host
from ..backends.settings import enable_float64
from ..estimators._fastica import FastICA
from ..estimators.witness_filter.estimator import WitnessFilter
from ..validation import signals
from ..validation.arrays import get_result_dtype
from ..validation.parameters import check_parameter, is_real
from ..validation.time_series import as_hertz, restore_series
from ._matched_filter import snr_scan


class Sweep(NamedTuple):
    """The SNR of a sinusoid injected at each frequency in turn, on the host."""

    frequencies: np.ndarray
    before: np.ndarray
    after: np.ndarray


def inject(x: Any, fs: float, frequency: float, amplitude: float, phase: float = 0) -> Array:
    """A copy of the signal `x`, plus `amplitude * sin(2 π frequency t + phase)`.

    Examples
    --------
    >>> from ica_engine import witness
    >>> witness.inject([0.0, 0.0, 0.0, 0.0], fs=4, frequency=1, amplitude=2).round(9)
    array([ 0.,  2.,  0., -2.])
    """
    signal, frequency = signals.as_signal(x, "x"), as_hertz(frequency, "frequency")
    for name, value in (("frequency", frequency), ("amplitude", amplitude), ("phase", phase)):
        check_parameter(name, value, is_real(value) and math.isfinite(value), "a number")
    data, dtype = signal.data, get_result_dtype(signal.data)
    cycles_per_sample = float(signals.normalize_frequencies(frequency, fs))
    # The angle addition formula needs O(√n) sines and cosines: seven times faster than `np.sin`.
    n_angles = math.isqrt(data.shape[0]) + 1
    angles = 2 * np.pi * cycles_per_sample * np.arange(n_angles)
    coarse, fine = n_angles * angles + phase, amplitude * np.array([np.cos(angles), np.sin(angles)])
    wave = (np.array([np.sin(coarse), np.cos(coarse)]).T @ fine).reshape(-1, 1)[: data.shape[0]]
    with enable_float64(data):
        injected = get_namespace(data).asarray(data, dtype=dtype) + asarray_like(wave, data, dtype)
        return restore_series(signals.convert_output(injected, signal, dtype), x)


def separate_by_snr(
    witnesses: Any, target: Any, fs: float, frequencies: Any, n_restarts: int = 30
) -> Array:
    """The FastICA component of target and witnesses that has the highest SNR in any restart.

    The SNR is the highest that `snr_scan` finds at `frequencies`. This criterion can select
    noise: if a witness has a spectral line there, that line is returned. The component has unit
    variance, and not the target's units.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import witness
    >>> noise, floor = np.random.default_rng(0).laplace(size=(2, 5000))
    >>> target = witness.inject(floor + 10 * noise, fs=100, frequency=7.3, amplitude=0.5)
    >>> cleaned = witness.separate_by_snr(noise, target, 100, 7.3)
    >>> print(witness.snr_scan(cleaned, 100, 7.3) > 5 * witness.snr_scan(target, 100, 7.3))
    True
    """
    X, y = signals.as_signals(witnesses, "witnesses"), signals.as_signal(target, "target")
    signals.check_same_length(X, y)
    data, xp = y.data, get_namespace(y.data)
    dtype = get_result_dtype(data)
    channels = xp.concat([xp.astype(data, dtype), asarray_like(X.data, data, dtype)], axis=1)

    def compute_peak_snrs(sources: Array) -> np.ndarray:
        snr = to_host(snr_scan(sources, fs, frequencies))
        return np.asarray(snr.reshape(-1, sources.shape[1]).max(axis=0))

    model = FastICA(n_restarts=n_restarts, select=lambda sources: compute_peak_snrs(sources).max())
    sources = model.set_output(transform="default").fit_transform(channels)
    return sources[:, int(compute_peak_snrs(sources).argmax())]


def sweep(
    witnesses: Any,
    target: Any,
    fs: float,
    frequencies: Any,
    amplitude: float,
    clean: Callable[[Any, Array, float], Array] | None = None,
) -> Sweep:
    """Inject a sinusoid at each frequency in turn, and measure its SNR before and after cleaning.

    `clean(witnesses, injected, frequency)` returns the cleaned signal. By default a new
    `WitnessFilter` is fitted to each injection.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import witness
    >>> noise, floor = np.random.default_rng(0).normal(size=(2, 5000))
    >>> result = witness.sweep(noise, floor + 10 * noise, 100, [5, 10, 20], amplitude=0.5)
    >>> result.after > 3 * result.before
    array([ True,  True,  True])
    """
    fs = signals.as_sampling_rate(fs)
    grid = fs * signals.normalize_frequencies(frequencies, fs).ravel()
    before, after = np.empty((2, len(grid)))
    for i, frequency in enumerate(grid):
        injected = inject(target, fs, frequency, amplitude)
        if clean is None:
            cleaned = WitnessFilter().fit(witnesses, injected).subtract(witnesses, injected)
        else:
            cleaned = clean(witnesses, injected, frequency)
        before[i] = to_host(snr_scan(injected, fs, frequency)).item()
        after[i] = to_host(snr_scan(cleaned, fs, frequency)).item()
    return Sweep(grid, before, after)
