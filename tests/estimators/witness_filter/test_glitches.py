"""Glitches, transients that couple, and signals in the target alone."""

from pathlib import Path

import numpy as np
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal

from ica_engine import WitnessFilter, load

from ...support import get_data_file
from ...witness_support import make_coupled_signals, make_red_noise

W, SIGNAL, _ = make_coupled_signals(12_000)
BURST = 80 * np.hanning(60) * np.sin(np.arange(60))
parametrize_lags = pytest.mark.parametrize("lags", [4, "auto"])


def couple_witnesses(witnesses):
    return scipy.signal.lfilter([0, 5, -3], 1, witnesses[:, 0]) + 2 * witnesses[:, 1]


def add_transients(x, starts, waveform):
    result = x.copy()
    for start in starts:
        result.reshape(len(x), -1)[start : start + len(waveform), 0] += waveform
    return result


def compute_max_error(model, witnesses, target, expected=SIGNAL):
    return np.abs(model.subtract(witnesses, target) - expected)[10:-10].max()


@parametrize_lags
@pytest.mark.parametrize(
    ("starts", "waveform"),
    [([5000], [300]), ([5000], [1e30]), ([5000], BURST), (range(100, 12_000, 300), [200])],
    ids=["spike", "sentinel", "burst", "recurring"],
)
def test_witness_glitch_is_neither_fitted_nor_injected(starts, waveform, lags):
    witnesses, target = add_transients(W, starts, waveform), SIGNAL + couple_witnesses(W)
    model = WitnessFilter(lags).fit(witnesses, target)
    assert len(model.rejected_spans_) == len(starts)
    assert compute_max_error(model, W, target) < 0.4
    # At the glitch, the signal cannot be told from the noise of the lost samples.
    assert compute_max_error(model, witnesses, target) < 4


def test_glitch_is_found_below_the_level_of_a_colored_witness():
    smooth = make_red_noise(make_red_noise(W))
    witnesses = add_transients(smooth, [5000], [smooth.std() / 2])
    target = SIGNAL + np.diff(smooth[:, 0], prepend=0)
    assert compute_max_error(WitnessFilter(2).fit(witnesses, target), witnesses, target) < 4


@parametrize_lags
def test_coupled_transient_is_subtracted_and_target_signal_is_kept(lags):
    true_witnesses, signal = add_transients(W, [3000], BURST), add_transients(SIGNAL, [7000], BURST)
    witnesses = add_transients(true_witnesses, [9000], BURST)
    target = signal + couple_witnesses(true_witnesses)
    cleaned = WitnessFilter(lags).fit(witnesses, target).subtract(witnesses, target)
    assert np.abs(cleaned - signal)[10:8900].max() < 1.5
    assert np.abs(cleaned - signal)[8900:-10].max() < 4


def test_transients_are_fitted_if_only_they_couple():
    blinks = add_transients(np.zeros(len(W)), [2000, 8000], 40 * np.hanning(75))
    witness = add_transients(blinks + 0.1 * W[:, 0], [5000], [1e4])
    model = WitnessFilter().fit(witness, SIGNAL + blinks)
    assert model.taps_.item() == pytest.approx(1, abs=0.02)
    assert compute_max_error(model, witness, SIGNAL + blinks) < 1


@parametrize_lags
@pytest.mark.parametrize("column", [1, 4])
def test_recurring_heartbeats_are_fitted_where_each_couples_weakly(column, lags):
    ecg = np.loadtxt(get_data_file("foetal_ecg.dat"))
    thoracic, abdominal = ecg[:, 6:], ecg[:, column]
    models = [WitnessFilter(lags, reject=r).fit(thoracic, abdominal) for r in ("auto", None)]
    assert len(models[0].rejected_spans_) <= 1  # of 14 beats; the first is at the edge
    actual, expected = (model.subtract(thoracic, abdominal).std() for model in models)
    assert actual < 1.03 * expected


@parametrize_lags
def test_target_glitches_and_padding_do_not_bias_the_taps(lags):
    signal = add_transients(SIGNAL + 100, range(500, 9000, 2000), [1e5])
    witnesses, target = W + 50, signal + couple_witnesses(W)
    witnesses[11_000:] = target[11_000:] = 0
    model = WitnessFilter(lags).fit(witnesses, target)
    assert model.rejected_spans_[-1, 0] <= 11_000
    assert np.std((model.subtract(witnesses, target) - signal)[10:10_900]) < 0.1


def test_subtract_repairs_glitches_in_new_data_with_gaps():
    target = SIGNAL + couple_witnesses(W)
    model = WitnessFilter(4).fit(W, target, np.ones(len(W), bool))
    witnesses = add_transients(W, [5000], [300])
    witnesses[100:120, 1] = target[8000:8010] = np.nan
    errors = np.abs(model.subtract(witnesses, target) - SIGNAL)
    assert np.count_nonzero(np.isnan(errors)) == 30
    assert np.nanmax(errors[130:-10]) < 4


def test_rejection_does_not_change_a_clean_fit():
    target = SIGNAL + couple_witnesses(W)
    models = [WitnessFilter(4, reject=reject).fit(W, target) for reject in ("auto", None)]
    assert_array_equal(*(model.subtract(W, target) for model in models))


def test_subtract_is_linear_without_rejection_and_for_format_1_file():
    witnesses, target = add_transients(W, [5000], [300]), SIGNAL + couple_witnesses(W)
    saved = load(Path(__file__).parents[2] / "data/witnessfilter-format-1.npz")
    for model in (saved, WitnessFilter(4, reject=None).fit(W, target)):
        assert_allclose(model.subtract(witnesses, target), target - model.predict(witnesses))
