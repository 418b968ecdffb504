"""The iKAGRA study on simulated channels, and on real strain with simulated couplings."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.signal

from ..estimators.witness_filter.estimator import WitnessFilter
from ._injection import inject, separate_by_snr, sweep
from ._matched_filter import peak_frequency, snr_scan
from ._spectra import amplitude_spectrum, rank_channels

RATE = 8.0
SEISMIC_PEAKS = (0.01, 0.04)
SEARCH_BAND = (0.005, 0.5)
STRAIN_BAND = (50.0, 300.0)
_DURATION_SECONDS = 224
_N_WITNESSES = 35
_LAGS = 32


class Setting(NamedTuple):
    correlations: tuple[float, float]  # of the strain with the two seismometers
    frequency: float
    amplitude: float
    noise_floor: float  # the standard deviation of the noise that no witness contains


# The paper's values, except `noise_floor`, which is chosen to match its SNR for the strong line.
SETTINGS = {
    "strong": Setting((-0.6409, 0.5892), 0.125, 1.3e-9, 3.5e-9),
    "weak": Setting((0.3078, -0.2312), 0.227, 3e-11, 1.3e-10),
}


class CleaningResult(NamedTuple):
    signal: np.ndarray
    snr: np.ndarray  # at the injected frequency, and then at each seismic peak
    peak: float  # the frequency of the highest SNR, in Hz


class SimulationResult(NamedTuple):
    correlations: dict[int, float]  # the two best witnesses' scores, by column index
    outcomes: dict[str, CleaningResult]


def simulate_channels(setting: Setting, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Witnesses and strain. Each ground motion is a sinusoid plus bursts of red noise."""
    rng, n_samples = np.random.default_rng(seed), int(_DURATION_SECONDS * RATE)
    bursts = scipy.signal.lfilter([1], [1, -0.5], rng.laplace(size=(2, n_samples)) ** 3)
    angles = 2 * np.pi * np.outer(SEISMIC_PEAKS, np.arange(n_samples) / RATE)
    ground = bursts / bursts.std(axis=1, keepdims=True) + np.sin(angles + rng.uniform(0, 7, (2, 1)))
    ground /= ground.std(axis=1, keepdims=True)
    witnesses = ground.T @ rng.uniform(-0.4, 0.4, (2, _N_WITNESSES))
    witnesses += rng.normal(size=witnesses.shape)
    seismometers = ground + 0.02 * rng.normal(size=ground.shape)
    witnesses[:, rng.choice(_N_WITNESSES, 2, replace=False)] = seismometers.T
    correlations = np.array(setting.correlations)
    coupled = correlations @ ground / np.sqrt(1 - correlations @ correlations)
    return witnesses, setting.noise_floor * (coupled + rng.normal(size=n_samples))


def _subtract_least_squares(witnesses: np.ndarray, target: np.ndarray, _: float = 0) -> np.ndarray:
    model = WitnessFilter(weighting="none").fit(witnesses, target)
    return np.asarray(model.subtract(witnesses, target))


def run_simulation(setting: Setting, seed: int) -> SimulationResult:
    """Inject a sinusoid, apply each cleaning method, and measure the SNRs."""
    witnesses, strain = simulate_channels(setting, seed)
    order, score = rank_channels(witnesses, strain)
    target = inject(strain, RATE, setting.frequency, setting.amplitude)
    first, second, both = witnesses[:, order[0]], witnesses[:, order[1]], witnesses[:, order[:2]]
    default_filter = WitnessFilter().fit(witnesses, target)
    cleaned = {
        "raw": target,
        "correlation, best witness": _subtract_least_squares(first, target),
        "correlation, second witness": _subtract_least_squares(second, target),
        "correlation, both": _subtract_least_squares(both, target),
        "FastICA, best witness": separate_by_snr(first, target, RATE, setting.frequency),
        "FastICA, both": separate_by_snr(both, target, RATE, setting.frequency),
        "default filter, all 35": default_filter.subtract(witnesses, target),
    }
    frequencies, outcomes = [setting.frequency, *SEISMIC_PEAKS], {}
    for name, x in cleaned.items():
        peak = peak_frequency(x, RATE, SEARCH_BAND).frequency
        outcomes[name] = CleaningResult(x, snr_scan(x, RATE, frequencies), peak)
    return SimulationResult({int(i): float(score[i]) for i in order[:2]}, outcomes)


def sweep_injections(setting: Setting, seed: int, frequencies: np.ndarray) -> dict[str, np.ndarray]:
    """The SNR of a line at each frequency: raw, and cleaned with the two best witnesses."""
    witnesses, strain = simulate_channels(setting, seed)
    best = witnesses[:, rank_channels(witnesses, strain).order[:2]]
    args = best, strain, RATE, frequencies, setting.amplitude
    _, raw, decorrelated = sweep(*args, _subtract_least_squares)
    separated = sweep(*args, lambda witnesses, x, f: separate_by_snr(witnesses, x, RATE, f)).after
    return {"raw": raw, "correlation": decorrelated, "FastICA": separated}


class StrainResult(NamedTuple):
    """Median ratios of amplitude spectra to that of the clean strain, in `STRAIN_BAND`."""

    coupling: str
    weighting: str
    before: float
    fitted: float
    unseen: float
    kept: tuple[float, ...]  # the fraction of a chirp's amplitude that remains in each half


def clean_strain(strain: np.ndarray, fs: float, seed: int) -> Iterator[StrainResult]:
    """Couple white witnesses to real strain, fit on its first half, and clean both halves."""
    rng, halves = np.random.default_rng(seed), np.array_split(np.arange(len(strain)), 2)
    witnesses = rng.normal(size=(len(strain), _N_WITNESSES))

    def compute_ratio(x: np.ndarray, clean: np.ndarray) -> float:
        frequencies, density = amplitude_spectrum(np.column_stack([x, clean]), fs)
        in_band = (frequencies >= STRAIN_BAND[0]) & (frequencies <= STRAIN_BAND[1])
        return float(np.median(density[in_band, 0] / density[in_band, 1]))

    def simulate_coupling(*sources: np.ndarray) -> np.ndarray:
        noise = np.sum([scipy.signal.lfilter(rng.normal(size=_LAGS + 1), 1, x) for x in sources], 0)
        return np.asarray(noise * np.sqrt(99) / compute_ratio(noise, strain))

    chirp = scipy.signal.chirp(np.arange(len(strain)) / fs % 4, STRAIN_BAND[0], 4, STRAIN_BAND[1])
    chirp *= np.std(strain) / compute_ratio(np.std(strain) * chirp, strain)  # a ratio of 1
    delayed = simulate_coupling(witnesses[:, 0], witnesses[:, 1])
    bilinear = simulate_coupling(witnesses[:, 0] * witnesses[:, 1])
    for name, noise, model in (
        ("delayed", delayed, WitnessFilter(_LAGS, weighting="none")),
        ("delayed", delayed, WitnessFilter(_LAGS)),
        ("bilinear", bilinear, WitnessFilter(_LAGS, bilinear=True)),
    ):
        target = strain + noise + chirp
        model.fit(witnesses[halves[0]], target[halves[0]])
        ratios, retained = [], []
        for half in halves:
            cleaned = model.subtract(witnesses[half], target[half])
            ratios.append(compute_ratio(cleaned - chirp[half], strain[half]))
            retained.append((cleaned - strain[half]) @ chirp[half] / (chirp[half] @ chirp[half]))
        before = compute_ratio(strain + noise, strain)
        yield StrainResult(name, model.weighting, before, ratios[0], ratios[1], tuple(retained))
