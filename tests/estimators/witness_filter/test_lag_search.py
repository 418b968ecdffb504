"""`lags="auto"`, and the warning about a `lags` that is too small."""

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

from ica_engine import IdentifiabilityWarning, WitnessFilter, load
from ica_engine.dsp.regressors import Regressors
from ica_engine.dsp.segments import Segments
from ica_engine.estimators.witness_filter import leftover
from ica_engine.estimators.witness_filter.problem import AnalysisGrid, WienerProblem

from ...witness_support import (
    STRAIN_RATE,
    compute_amplitude_ratio,
    load_strain,
    make_coupled_signals,
    make_red_noise,
)

W, SIGNAL, _ = make_coupled_signals(16_000)
DELAYED = 3 * np.roll(W[:, 0], 200) - 2 * np.roll(W[:, 2], -30)
INTERIOR = slice(300, -300)


def make_problem(witnesses, target, rows):
    count = witnesses.shape[1]
    regressors = Regressors.from_data(witnesses, rows, np.zeros(count), np.ones(count))
    return WienerProblem(regressors, target[None, rows], AnalysisGrid(Segments.from_rows(rows)))


@pytest.mark.parametrize("ranges", [{0: (3, 9), 2: (-4, -4), 3: (-2, 1)}, {1: (0, 0)}])
def test_ragged_gram_equals_that_of_the_explicit_design_matrix(ranges):
    rows, whitening = np.r_[0:150, 170:400], np.array([1, -0.5, 0.2])
    problem = make_problem(W, SIGNAL, rows).with_delay_ranges(ranges)
    columns = [np.roll(W[:, i], k) for i, (a, b) in ranges.items() for k in range(a, b + 1)]
    design = np.column_stack([*columns, np.ones(len(W)), SIGNAL])
    before, after = np.max(list(ranges.values())) + 2, -np.min(list(ranges.values()))
    valid = np.r_[before : 150 - after, 170 + before : 400 - after]
    design = scipy.signal.lfilter(whitening, 1, design, axis=0)[valid]
    assert_allclose(problem.compute_gram(whitening, False), design.T @ design, atol=1e-9)


def test_z_scores_are_standard_normal_without_coupling():
    witnesses = make_red_noise(np.random.default_rng(1).normal(size=(len(W), 32)))
    problem = make_problem(witnesses, SIGNAL, np.arange(len(W)))
    starts = problem.grid.segments.get_frame_starts(2000, 500)
    residual = SIGNAL * np.exp(3 * np.sin(np.arange(len(W)) / 2000))
    z_scores = leftover.measure_leftover(problem, residual, starts, 2000).z_scores
    for part in np.array_split(z_scores, 7, axis=1):
        assert part.std() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("weighting", ["auto", "none"])
def test_auto_lags_find_each_delay(weighting, tmp_path):
    model = WitnessFilter("auto", weighting=weighting).fit(W, SIGNAL + DELAYED)
    assert model.get_delay_ranges().tolist() == [[200, 200], [0, -1], [-30, -30], [0, -1]]
    model.save(tmp_path / "model.npz")
    cleaned = load(tmp_path / "model.npz").subtract(W, SIGNAL + DELAYED)
    assert np.std((cleaned - SIGNAL)[INTERIOR]) < 0.03


def test_auto_lags_differ_between_targets_and_include_products():
    product = 4 * np.roll(W[:, 1] * W[:, 3], 17)
    targets = SIGNAL[:, None] + np.column_stack([DELAYED, product, 0 * product])
    model = WitnessFilter("auto", bilinear=True).fit(W, targets, np.arange(len(W)) % 5000 > 3)
    assert model.pairs_.tolist() == [[1, 3]]
    assert model.used_.sum(axis=1).tolist() == [2, 1, 0]
    assert np.std((model.subtract(W, targets) - SIGNAL[:, None])[INTERIOR], axis=0).max() < 0.1


def test_auto_lags_drop_witnesses_that_only_correlate_with_the_coupled_one():
    noise = np.random.default_rng(1).normal(size=(len(W), 30))
    witnesses = np.column_stack([W[:, :1] + 0.3 * noise, W[:, 0]])
    target = SIGNAL + scipy.signal.lfilter([0, 0, 5, 3, -4], 1, W[:, 0])
    assert np.flatnonzero(WitnessFilter("auto").fit(witnesses, target).used_).tolist() == [30]


def test_auto_lags_remove_a_spectral_line():
    phase = 0.7 * np.arange(len(W))
    witness, hum = np.sin(phase) + 0.01 * W[:, 0], 20 * np.sin(phase + 1)
    predicted = WitnessFilter("auto").fit(witness, SIGNAL + hum).predict(witness)
    assert np.std((predicted - hum)[2000:-2000]) < 0.2


@pytest.mark.parametrize("n_samples", [30, 200, 4000])
def test_auto_lags_fit_short_and_noiseless_recordings(n_samples):
    witnesses = W[:n_samples]
    model = WitnessFilter("auto").fit(witnesses, 3 * witnesses[:, 1])
    assert_allclose(model.taps_, [[0], [3], [0], [0]], atol=1e-9)


def test_auto_lags_subtract_nothing_without_coupling():
    with pytest.warns(IdentifiabilityWarning, match="No coupling"):
        model = WitnessFilter("auto").fit(make_red_noise(W), make_red_noise(SIGNAL))
    assert_array_equal(model.subtract(W, SIGNAL), SIGNAL)


@pytest.mark.parametrize("weighting", ["auto", "none"])
def test_given_lags_warn_about_leftover_coherence(weighting):
    target = SIGNAL + W[:, 1] + 5 * np.roll(W[:, 0], 200)
    with pytest.warns(UserWarning, match='with w0, which peaks at a delay of 200 .*lags="auto"'):
        WitnessFilter(8, weighting=weighting).fit(W, target)


@pytest.mark.parametrize(("delay", "frequency", "quality"), [(51, 120, 10), (-200, 250, 20)])
def test_auto_lags_restore_strain_with_resonance_and_glitch(delay, frequency, quality):
    clean = load_strain()
    witnesses = np.random.default_rng(quality).normal(size=(len(clean), 3))
    resonator = scipy.signal.iirpeak(frequency, quality, fs=STRAIN_RATE)
    noise = np.roll(scipy.signal.lfilter(*resonator, witnesses[:, 1]), delay)
    band = frequency * (1 - 1 / quality), frequency * (1 + 1 / quality)
    target = clean + 20 * noise / compute_amplitude_ratio(noise, clean, band)
    witnesses[50_000:50_100, 1] += 300 * np.hanning(100) * np.sin(0.2 * np.arange(100))
    cleaned = WitnessFilter("auto").fit(witnesses, target).subtract(witnesses, target)
    for test_band in (band, (10, 50), (50, 300), (300, 2000)):
        assert compute_amplitude_ratio(cleaned, clean, test_band) == pytest.approx(1, abs=0.05)

    # GW150914 is in the target alone.
    sos = scipy.signal.butter(4, (43, 300), "bandpass", fs=STRAIN_RATE, output="sos")
    actual, expected = scipy.signal.sosfiltfilt(sos, [cleaned, clean])[:, 66_900:67_400]
    assert actual @ expected / (expected @ expected) == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("delay", "edge"), [(600, "first"), (-600, "last")])
def test_long_delay_warns_about_the_uncleaned_edge(delay, edge):
    rng = np.random.default_rng(0)
    witness, clean = rng.normal(size=22_000), rng.normal(size=20_000)
    target = clean + 10 * np.roll(witness, delay)[1000:-1000]
    model = WitnessFilter("auto").fit(witness := witness[1000:-1000, None], target)
    with pytest.warns(UserWarning, match=f"The {edge} 600 of 20,000 samples keep their noise"):
        error = model.subtract(witness, target) - clean
    assert (error[600:] if delay > 0 else error[:-600]).std() < 0.15
