"""Spectra, ranking and the matched filter against formulas and SciPy, and the simulated study."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

from ica_engine import witness
from ica_engine.backends.arrays import to_host
from ica_engine.witness import _study as study

from ..witness_support import make_coupled_signals, make_red_noise

W, SIGNAL, NOISE = make_coupled_signals(4096)


def test_amplitude_spectrum_matches_scipy_welch(asarray):
    x = make_red_noise(W[:, :2]) + 5
    window = np.sin(np.pi * (np.arange(512) + 0.5) / 512) ** 4
    expected = scipy.signal.welch(
        x - x.mean(axis=0), 50, window, noverlap=384, detrend=False, axis=0
    )
    frequencies, density = witness.amplitude_spectrum(asarray(x), 50)
    assert type(density) is type(asarray(x))
    assert_allclose(to_host(frequencies), expected[0])
    assert_allclose(to_host(density), np.sqrt(expected[1]), rtol=1e-9)


def test_amplitude_spectrum_handles_tiny_scale_strong_line_and_gap():
    x = (1e-21 * witness.inject(SIGNAL, 2, 0.1, 1e5)).astype(np.float32)
    x[2000:2010] = np.nan
    frequencies, density = witness.amplitude_spectrum(x, 2, np.isfinite(x), resolution=1 / 128)
    assert (density.dtype, frequencies[1]) == (np.float32, 1 / 128)
    assert np.median(density[frequencies > 0.4]) == pytest.approx(1e-21, rel=0.05, abs=0)


def test_ranking_matches_pearson_correlation(asarray):
    expected = np.abs(np.corrcoef(W.T, SIGNAL + NOISE)[-1, :-1])
    witnesses = np.c_[(W + 100) * [1e-25, 1, 1e25, 1], np.ones(len(W))]
    order, score = witness.rank_channels(asarray(witnesses), asarray(1e-21 * (SIGNAL + NOISE)))
    assert_allclose(to_host(score), [*expected, 0], atol=1e-12)
    assert_array_equal(to_host(order), [*np.argsort(-expected), 4])


def test_ranking_ignores_masked_samples(asarray):
    mask = np.arange(len(W)) % 50 > 3
    expected = np.abs(np.corrcoef(W[mask].T, NOISE[mask])[-1, :-1])
    witnesses = asarray(np.where(mask[:, None], W * [1e-200, 1, 1e200, 1], np.nan))
    score = witness.rank_channels(witnesses, np.where(mask, NOISE, np.inf), mask=mask).score
    assert_allclose(to_host(score), expected, atol=1e-12)


def test_ranking_with_band_uses_coherence(asarray):
    target = np.roll(2 * W[:, 2], 5) + W[:, 1]
    target += 1e4 * np.sin(0.01 * np.arange(len(W)))
    order, score = witness.rank_channels(asarray(W), asarray(target), 100, (20, 40))
    assert to_host(order)[:2].tolist() == [2, 1]
    assert_allclose(to_host(score), [0, 0.2, 0.8, 0], atol=0.06)


@pytest.mark.parametrize("snr", [20, 2000])
@pytest.mark.parametrize(("frequency", "pole"), [(0.04, 0), (0.125, 0), (3.3, 0), (3.3, 0.99)])
def test_snr_matches_formula_at_any_amplitude(frequency, pole, snr):
    fs, rng = 16, np.random.default_rng(0)
    noise = make_red_noise(rng.normal(size=(224 * fs, 40)), pole)
    density = 2 / fs / abs(1 - pole * np.exp(2j * np.pi * frequency / fs)) ** 2
    amplitude = snr * np.sqrt(density / 224)
    injected = [
        witness.inject(x, fs, frequency, amplitude, phase) for phase, x in enumerate(noise.T)
    ]
    actual = witness.snr_scan(1e-21 * np.transpose(injected), fs, frequency)
    assert actual.mean() == pytest.approx(snr, rel=0.06)


@pytest.mark.parametrize("n_integrations", [0, 1, 2])
def test_snr_of_noise_has_mean_square_two_at_any_spectral_slope(n_integrations):
    noise = np.random.default_rng(0).normal(size=(4000, 20))
    for _ in range(n_integrations):
        noise = noise.cumsum(axis=0)
    squared_snr = witness.snr_scan(noise, 1, np.geomspace(0.002, 0.49, 200)) ** 2
    assert_allclose(squared_snr.reshape(4, -1).mean(axis=1), 2, rtol=0.25)


def test_snr_of_steep_noise_has_no_low_frequency_peak():
    noise = np.random.default_rng(0).normal(size=(20_000, 20)).cumsum(axis=0).cumsum(axis=0)
    assert witness.snr_scan(noise, 20_000, np.arange(0, 10, 0.25)).max() < 8


def test_snr_scan_and_peak_frequency_agree_across_backends(asarray):
    x = witness.inject(asarray(SIGNAL), 100, 12.3456, 1)
    grid = np.linspace(0, 50, 77)
    assert_allclose(
        to_host(witness.snr_scan(x, 100, grid)), witness.snr_scan(to_host(x), 100, grid)
    )
    assert witness.peak_frequency(x, 100).frequency == pytest.approx(12.3456, abs=1e-3)
    assert witness.peak_frequency(x, 100, (20, 40)).snr < 5


def test_separate_by_snr_can_select_witness_noise():
    vibration = witness.inject(W[:, 0] ** 3, 100, 7, 2)
    component = witness.separate_by_snr(vibration, SIGNAL**3 + vibration, 100, 7)
    assert abs(np.corrcoef(component, vibration)[0, 1]) > 0.99


def test_sweep_snr_gain_equals_noise_reduction():
    _, before, after = witness.sweep(W, SIGNAL + NOISE, 100, np.linspace(5, 45, 9), amplitude=2)
    assert np.mean(after / before) == pytest.approx(np.sqrt(14), rel=0.1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: witness.snr_scan(SIGNAL, 100, [10, 60]), "fs / 2 = 50, not 60"),
        (lambda: witness.snr_scan(np.r_[SIGNAL, np.nan], 100, 10), "NaN, first at row 4096"),
        (lambda: witness.snr_scan(SIGNAL[:9], 100, 10), "minimum of 32"),
        (lambda: witness.amplitude_spectrum(SIGNAL, 0), "fs must be"),
        (lambda: witness.amplitude_spectrum(SIGNAL, 1, resolution=1e-5), "resolution must be"),
        (lambda: witness.rank_channels(W, W), "one channel"),
        (lambda: witness.rank_channels(W, SIGNAL, band=(1, 2)), "sampling rate"),
        (lambda: witness.rank_channels(W[:20], SIGNAL[:20], 10, (1, 2)), "longer record"),
        (lambda: witness.amplitude_spectrum(SIGNAL, 1, SIGNAL > 0), "fewer gaps"),
    ],
)
def test_invalid_input_raises_descriptive_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", study.SETTINGS)
def test_study_detects_injection_only_after_cleaning(name):
    setting = study.SETTINGS[name]
    correlations, outcomes = study.run_simulation(setting, seed=0)
    assert_allclose(list(correlations.values()), np.abs(setting.correlations), atol=0.05)
    assert abs(outcomes["raw"].peak - setting.frequency) > 0.05
    for method in ("correlation, both", "FastICA, both", "default filter, all 35"):
        snr, peak = outcomes[method][1:]
        assert peak == pytest.approx(setting.frequency, abs=1e-3)
        assert snr[0] > 1.3 * outcomes["raw"].snr[0]
        assert snr[1:].max() < 3
    has_seismic_peak = [
        outcomes[f"correlation, {rank} witness"].snr[1:] > 3 for rank in ("best", "second")
    ]
    assert_array_equal(has_seismic_peak, [[False, True], [True, False]])
