"""Witness filters on real strain with simulated couplings, and on real EEG."""

import mne
import numpy as np
import pytest
import scipy.signal

from ica_engine import WitnessFilter, witness

from ...support import get_data_file
from ...witness_support import (
    STRAIN_RATE,
    compute_amplitude_ratio,
    compute_max_band_gain,
    load_strain,
)

BANDS = [(1, 10), (10, 50), (50, 300), (300, 1000), (1000, 2048)]
N_TRAINING_SAMPLES = 2**16


def make_witnesses_and_noise(clean, band_limited=False, bilinear=False, n_witnesses=35):
    """Two witnesses add noise of 10 times the strain's amplitude in 50-300 Hz, via 33 taps."""
    rng = np.random.default_rng(0)
    W = rng.normal(size=(len(clean), n_witnesses))
    if band_limited:
        sos = scipy.signal.butter(4, (50, 300), "bandpass", fs=STRAIN_RATE, output="sos")
        W = scipy.signal.sosfiltfilt(sos, W, axis=0)
    first_term = W[:, 3] * W[:, 5] if bilinear else W[:, 3]
    noise = sum(scipy.signal.lfilter(rng.normal(size=33), 1, x) for x in (first_term, W[:, 6]))
    return W, 10 * noise / compute_amplitude_ratio(noise, clean)


@pytest.mark.parametrize("band_limited", [False, True])
def test_subtract_restores_strain_in_every_band_and_preserves_chirp(band_limited):
    clean = load_strain()
    W, noise = make_witnesses_and_noise(clean, band_limited)
    time = np.arange(len(clean)) / STRAIN_RATE
    signal = 3e-22 * scipy.signal.chirp(time % 4, 50, 4, 300)
    target = clean + noise + signal
    model = WitnessFilter(lags=32).fit(W[:N_TRAINING_SAMPLES], target[:N_TRAINING_SAMPLES])
    assert np.flatnonzero(model.used_).tolist() == [3, 6]
    for rows in (slice(N_TRAINING_SAMPLES), slice(N_TRAINING_SAMPLES, None)):
        cleaned = model.subtract(W[rows], target[rows]) - signal[rows]
        for band in BANDS:
            assert compute_amplitude_ratio(cleaned, clean[rows], band) == pytest.approx(1, abs=0.02)
        assert abs((cleaned - clean[rows]) @ signal[rows]) < 0.01 * signal[rows] @ signal[rows]


def test_unweighted_fit_adds_noise_to_strain():
    clean = load_strain()
    W, noise = make_witnesses_and_noise(clean, n_witnesses=7)
    cleaned = WitnessFilter(32, weighting="none").fit(W, clean + noise).subtract(W, clean + noise)
    assert compute_amplitude_ratio(cleaned, clean) > 10


def test_bilinear_coupling_is_removed_from_strain():
    clean = load_strain()[:N_TRAINING_SAMPLES]
    W, noise = make_witnesses_and_noise(clean, bilinear=True, n_witnesses=12)
    model = WitnessFilter(32, bilinear=True).fit(W, clean + noise)
    assert model.pairs_.tolist() == [[3, 5]]
    assert compute_amplitude_ratio(model.subtract(W, clean + noise), clean) == pytest.approx(
        1, abs=0.02
    )


@pytest.mark.parametrize("band", [None, (50, 300)])
def test_subtract_restores_float32_strain(band):
    clean = load_strain()
    W, noise = make_witnesses_and_noise(clean, n_witnesses=7)
    W, target = W.astype(np.float32), (clean + noise).astype(np.float32)
    cleaned = WitnessFilter(32, fs=STRAIN_RATE, band=band).fit(W, target).subtract(W, target)
    for test_band in BANDS:
        assert compute_amplitude_ratio(cleaned.astype(float), clean, test_band) == pytest.approx(
            1, abs=0.02
        )


def test_coherence_ranking_finds_witnesses_that_correlation_misses():
    clean = load_strain()
    W, noise = make_witnesses_and_noise(clean, band_limited=True)
    noise /= 5
    assert set(witness.rank_channels(W, clean + noise).order[:2]) != {3, 6}
    assert set(witness.rank_channels(W, clean + noise, STRAIN_RATE, (50, 300)).order[:2]) == {3, 6}


@pytest.mark.parametrize(
    ("filename", "eog_columns", "frontal_column", "lags", "max_ratio"),
    [("eeglab_data.set", [1, 5], 0, 4, 0.6), ("S001R03.edf", [21, 23], 22, 0, 0.1)],
)
def test_subtract_removes_eeg_blinks_without_increasing_band_power(
    filename, eog_columns, frontal_column, lags, max_ratio
):
    raw = mne.io.read_raw(get_data_file(filename), verbose="error")
    X = raw.get_data().T
    eeg = X[:, [frontal_column, 10, 30]]
    cleaned = WitnessFilter(lags).fit(X[:, eog_columns], eeg).subtract(X[:, eog_columns], eeg)
    sos = scipy.signal.butter(2, (1, 10), "bandpass", fs=raw.info["sfreq"], output="sos")
    before, after = scipy.signal.sosfiltfilt(sos, [eeg[:, 0], cleaned[:, 0]])
    blinks, _ = scipy.signal.find_peaks(before, height=100e-6, distance=60)
    assert abs(after[blinks].mean()) < max_ratio * before[blinks].mean()
    assert max(map(compute_max_band_gain, cleaned.T, eeg.T)) < 1.05
