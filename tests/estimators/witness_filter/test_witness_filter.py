"""WitnessFilter, against formulas, a design matrix and known couplings."""

import array_api_strict
import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

from ica_engine import WitnessFilter, load, witness
from ica_engine.backends.arrays import to_host

from ...support import SAVED_MODELS
from ...witness_support import (
    build_design_matrix,
    compute_max_band_gain,
    make_coupled_signals,
    make_red_noise,
)


def fit_and_subtract(W, target, mask=None, **options):
    return WitnessFilter(**options).fit(W, target, mask).subtract(W, target)


def test_unweighted_fit_matches_gram_schmidt():
    rng = np.random.default_rng(0)
    x1, x2, x3 = rng.normal(size=(3, 3)) @ rng.laplace(size=(3, 3000))
    x1, x2, x3 = x1 - x1.mean(), x2 - x2.mean(), x3 - x3.mean()
    y3 = x3 / x3.std()
    y2 = x2 - np.mean(x2 * y3) * y3
    y2 /= y2.std()
    y1 = x1 - np.mean(x1 * y2) * y2 - np.mean(x1 * y3) * y3
    assert_allclose(fit_and_subtract(np.c_[x2, x3], x1 + 7, weighting="none"), y1 + 7, atol=1e-12)


@pytest.mark.parametrize("perturbation", [1, 1e-3, 1e-5])
def test_unweighted_residual_is_uncorrelated_with_each_witness(perturbation):
    rng = np.random.default_rng(0)
    independent = make_red_noise(rng.normal(size=(5000, 35)))
    W = (independent[:, :1] + perturbation * independent) * np.logspace(-20, 5, 35)
    residual = fit_and_subtract(
        W, 1e-21 * (independent.sum(axis=1) + rng.normal(size=5000)), weighting="none"
    )
    standardized = W / W.std(axis=0)
    assert np.abs(np.corrcoef(standardized.T, 1e21 * residual)[-1, :-1]).max() < 1e-8


@pytest.mark.parametrize("lags", [1, 4, 5, 17])
def test_unweighted_taps_match_lstsq_with_gaps(lags):
    rng = np.random.default_rng(lags)
    W, target = make_red_noise(rng.normal(size=(5000, 3))) + 5, rng.normal(size=5000)
    target += np.roll(W[:, 0], 1)
    mask = rng.random(5000) > 0.003
    rows = build_design_matrix(mask[:, None], lags).all(axis=1)
    design = np.c_[build_design_matrix(W, lags), np.ones(len(rows))]
    expected = np.linalg.lstsq(design[rows], target[lags:-lags][rows])[0][:-1]
    W[~mask], target[~mask] = np.nan, np.inf
    model = WitnessFilter(lags, weighting="none").fit(W, target, mask)
    assert_allclose(model.taps_.ravel(), expected, atol=1e-10)
    centered = build_design_matrix(W - model.mean_, lags)[rows]
    assert_allclose(model.predict(W)[lags:-lags][rows], centered @ expected, atol=1e-8)
    assert_array_equal(np.isfinite(model.subtract(W, target)), mask)


def test_taps_and_transfer_function_match_true_coupling():
    W, signal, _ = make_coupled_signals(20_000)
    taps = np.array([0.5, -1, 2])
    target = make_red_noise(signal) + scipy.signal.lfilter(taps, 1, W[:, 2])
    model = WitnessFilter(lags=3, fs=100).fit(W * [1, 1, 1e3, 1], target)
    assert_array_equal(model.used_, [False, False, True, False])
    assert_allclose(1e3 * model.taps_[2], [0, 0, 0, *taps, 0], atol=0.03)
    frequencies, response = model.transfer_function([10, 25, 50])
    expected = scipy.signal.freqz(taps, worN=frequencies, fs=100)[1]
    assert_allclose(1e3 * response[2], expected, atol=0.05)
    assert model.transfer_function().frequencies[-1] == 50


@pytest.mark.usefixtures("witnesses_stay_in_jax")
def test_fit_agrees_across_backends(asarray):
    W, signal, noise = make_coupled_signals()
    target = make_red_noise(signal) + np.roll(noise + 2 * W[:, 0] * W[:, 2], 2)
    mask = np.arange(len(W)) // 100 != 20
    W[~mask] = np.nan
    expected = WitnessFilter(5, bilinear=True).fit(W[:, :3], target, mask)
    W, device_target = W[:, :3], asarray(target)
    model = WitnessFilter(5, bilinear=True).fit(asarray(W), device_target, asarray(mask))
    result = model.subtract(asarray(W), device_target)
    assert type(result) is type(model.taps_) is type(device_target)
    assert model.term_names() == ["w0", "w1", "w2", "w0 × w2"]
    assert_allclose(to_host(model.taps_), expected.taps_, atol=1e-8)
    assert_allclose(to_host(result), expected.subtract(W, target), atol=1e-7)


def test_padded_device_chunks_match_numpy(monkeypatch):
    W, signal, noise = make_coupled_signals(10_001)
    target, mask = make_red_noise(signal) + noise, np.arange(len(W)) // 100 != 20

    def compute_results(W):
        by_lags = [fit_and_subtract(W, target, mask, lags=lags) for lags in (2, 0)]
        ranking = witness.rank_channels(W, target, 1, (0.1, 0.3), mask=mask)
        return [*by_lags, ranking.score, witness.amplitude_spectrum(W, 1, mask).density]

    expected = compute_results(W)
    monkeypatch.setattr("ica_engine.dsp.regressors._DEVICE_CHUNK_SIZE", 2**12)
    actual = compute_results(array_api_strict.asarray(W, device=array_api_strict.Device("device1")))
    for actual_array, expected_array in zip(actual, expected, strict=True):
        assert_allclose(to_host(actual_array), expected_array, atol=1e-8)


@pytest.mark.usefixtures("witnesses_stay_in_jax")
def test_jax_fits_host_arrays_in_float64():
    W, signal, noise = make_coupled_signals()
    expected = WitnessFilter(weighting="none").fit(W, signal + noise).taps_
    taps = WitnessFilter(weighting="none", backend="jax").fit(W, signal + noise).taps_
    assert isinstance(taps, np.ndarray)
    assert_allclose(taps, expected, atol=1e-12)


@pytest.mark.parametrize("weighting", ["auto", "none"])
def test_multi_target_fit_matches_separate_fits(weighting):
    W, signal, noise = make_coupled_signals()
    targets = np.c_[signal + noise, 1e-9 * (make_red_noise(signal) + W[:, 2] * W[:, 3])]
    options = {"lags": 1, "bilinear": True, "weighting": weighting}
    joint = fit_and_subtract(W, targets, **options)
    for target, result in zip(targets.T, joint.T, strict=True):
        assert_allclose(
            result[1:-1], fit_and_subtract(W, target, **options)[1:-1], atol=1e-8 * target.std()
        )


def test_bilinear_fit_selects_products_of_unequal_strength():
    rng = np.random.default_rng(0)
    W, signal = rng.normal(size=(20_000, 12)), make_red_noise(rng.normal(size=20_000))
    noise = 300 * np.roll(W[:, 2] * W[:, 9], 3) + 0.5 * W[:, 4] ** 2 + W[:, 0]
    model = WitnessFilter(lags=4, bilinear=True).fit(W + 10, signal + noise)
    assert model.pairs_.tolist() == [[2, 9], [4, 4]]
    assert (model.predict(W + 10) - noise)[4:].std() < 0.2


def test_fit_keeps_jointly_significant_witnesses():
    W, signal, _ = make_coupled_signals(20_000)
    noise = W[:, 0] - W[:, 1]
    W[:, :2] += 1e3 * np.random.default_rng(1).normal(size=(len(W), 1))
    assert np.abs(fit_and_subtract(W, signal + noise, lags=3) - signal).max() < 0.3


def test_fit_uses_all_samples_of_long_recording():
    W, signal, noise = make_coupled_signals(300_000)
    W[:, 2] *= np.arange(len(W)) // 1000 == 25
    model = WitnessFilter().fit(W, make_red_noise(signal) + noise + 5 * W[:, 2])
    assert_allclose(model.taps_[:, 0], [3, -2, 5, 0], atol=0.1)


def test_band_constraint_limits_subtraction_and_warns():
    W, signal, _ = make_coupled_signals(20_000)
    hum = np.sin(0.7 * np.arange(len(W)))
    witness, target = hum + 0.2 * W[:, 0], signal + 5 * hum
    assert compute_max_band_gain(fit_and_subtract(witness, target, weighting="none"), target) > 1.3
    with pytest.warns(UserWarning, match=r"\d+% of the cleaned target's power.*Raise lags"):
        short_filter = WitnessFilter().fit(witness, target)
    long_filter = WitnessFilter(100).fit(witness, target)
    assert short_filter.held_back_
    assert compute_max_band_gain(short_filter.subtract(witness, target), target) < 1.05
    assert short_filter.subtract(witness, target).std() < 0.85 * target.std()
    assert not long_filter.held_back_
    assert (long_filter.subtract(witness, target) - signal).std() < 0.2


def test_delay_beyond_lags_increases_no_band_power():
    W, signal, _ = make_coupled_signals(20_000)
    witness = make_red_noise(W[:, 0], 0.9)
    target = signal + 5 * np.roll(witness, 6)
    assert compute_max_band_gain(fit_and_subtract(witness, target, weighting="none"), target) > 1.3
    with pytest.warns(UserWarning, match="Raise lags"):
        assert compute_max_band_gain(fit_and_subtract(witness, target), target) < 1.05


@pytest.mark.parametrize("weighting", ["auto", "none"])
def test_band_restricts_fitted_frequencies(weighting):
    W, signal, _ = make_coupled_signals(20_000)
    sos = scipy.signal.butter(8, (20, 40), "bandpass", fs=200, output="sos")
    target = 0.1 * signal + 3 * scipy.signal.sosfiltfilt(sos, W[:, 0]) - W[:, 0]
    model = WitnessFilter(weighting=weighting, fs=200, band=(24, 36)).fit(W[:, 0], target)
    assert_allclose(model.taps_, [[2]], atol=0.15 if weighting == "none" else 0.02)


def test_load_restores_saved_filter(tmp_path):
    W, signal, noise = make_coupled_signals()
    target = make_red_noise(signal) + np.roll(noise + W[:, 0] * W[:, 1], 1)
    model = WitnessFilter(2, bilinear=True, fs=100, band=(0, 50)).fit(W, target)
    model.save(tmp_path / "model.npz")
    for path in (tmp_path / "model.npz", SAVED_MODELS / "witnessfilter-format-1.npz"):
        loaded = load(path)
        assert (loaded.lags, loaded.term_names()[-1]) == (2, "w0 × w1")
        assert (loaded.subtract(W, target) - make_red_noise(signal))[1:].std() < 0.2
        assert_allclose(loaded.fit(W, target).taps_, model.taps_)
    assert_array_equal(load(tmp_path / "model.npz").predict(W), model.predict(W))
