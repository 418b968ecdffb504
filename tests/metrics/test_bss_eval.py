"""The BSS Eval metrics against their definitions and against mir_eval."""

import numpy as np
import pytest
from scipy.signal import lfilter

from ica_engine import FastICA
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index, global_matrix_test, sar, sdr, sir, snr

from ..support import make_mixture


def make_separation(crosstalk=0.1, seed=0):
    rng = np.random.default_rng(seed)
    S = lfilter([1], [1, -0.8], rng.laplace(size=(3000, 3)), axis=0)
    outputs = lfilter([1, 0.2], [1], S @ (np.eye(3) + crosstalk * rng.normal(size=(3, 3))), axis=0)
    return (outputs + 0.1 * rng.normal(size=S.shape))[:, [2, 0, 1]] * [-2, 1, 30], S


def compute_expected_ratios(output, references, target_index, n_taps):
    delayed = [
        np.stack([np.pad(s, (k, n_taps - 1 - k)) for k in range(n_taps)]).T for s in references.T
    ]
    output = np.pad(output, (0, n_taps - 1))
    target, explained = (
        basis @ np.linalg.lstsq(basis, output)[0]
        for basis in (delayed[target_index], np.hstack(delayed))
    )
    pairs = (target, output - target), (target, explained - target), (explained, output - explained)
    return [10 * np.log10((a @ a) / (b @ b)) for a, b in pairs]


@pytest.mark.parametrize("n_taps", [1, 9])
def test_ratios_match_least_squares_definition(asarray, n_taps):
    outputs, S = make_separation()
    expected = [
        compute_expected_ratios(outputs[:, j], S, i, n_taps) for i, j in enumerate([1, 2, 0])
    ]
    actual = [metric(asarray(outputs), S, n_taps) for metric in (sdr, sir, sar)]
    assert type(actual[0]) is type(asarray(S))
    np.testing.assert_allclose(np.transpose([to_host(x) for x in actual]), expected, atol=1e-7)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_ratios_match_mir_eval_when_outputs_share_best_reference():
    mir_eval = pytest.importorskip("mir_eval.separation")
    outputs, S = make_separation()
    outputs, S = np.c_[outputs[:, 1] + 0.3 * S[:, 1], outputs[:, 1] + S[:, 2]], S[:, :2]
    expected = mir_eval.bss_eval_sources(S.T, outputs.T)[:3]
    np.testing.assert_allclose([f(outputs, S, 512) for f in (sdr, sir, sar)], expected, atol=1e-6)


@pytest.mark.parametrize("n_taps", [1, 3])
def test_long_signals_match_definition_in_c_and_fortran_order(n_taps):
    outputs, S = (np.tile(x, (4, 1))[5:] for x in make_separation())
    expected = np.array(
        [compute_expected_ratios(outputs[:, j], S, i, n_taps) for i, j in enumerate([1, 2, 0])]
    )
    for order in "CF":
        actual = sir(np.array(outputs, order=order), np.array(S, order=order), n_taps)
        np.testing.assert_allclose(actual, expected[:, 1], atol=1e-7)
        np.testing.assert_allclose(sdr(np.array(outputs, order=order), S, n_taps), expected[:, 0])


def test_snr_compares_waveforms_of_equal_power():
    outputs, S = make_separation()
    matched = outputs[:, [1, 2, 0]] * [1, 1, -1]
    error = S - matched * np.linalg.norm(S, axis=0) / np.linalg.norm(matched, axis=0)
    np.testing.assert_allclose(snr(outputs, S), 10 * np.log10(sum(S**2) / sum(error**2)))


def test_sdr_handles_unequal_counts_scales_and_offsets():
    outputs, S = make_separation()
    expected = sdr(outputs, S)
    np.testing.assert_allclose(sdr(outputs, S[:, 1]), expected[1])
    np.testing.assert_allclose(sdr(outputs[:, :2], S), expected[[0, 2]])
    np.testing.assert_allclose(sdr(outputs * 1e-250, np.float32(S * 1e30)), expected, atol=1e-4)
    np.testing.assert_allclose(sdr(np.int16(outputs * 50), S / 1e3), expected, atol=0.01)
    centered = sdr(outputs - outputs.mean(axis=0), S - S.mean(axis=0))
    np.testing.assert_allclose(sdr(outputs, S + 100, zero_mean=True), centered)


def test_perfect_outputs_and_dependent_references_stay_finite():
    tones = np.sin(np.arange(20_000)[:, None] * [0.01, 0.01, 0.3]) * np.hanning(20_000)[:, None]
    for n_taps in 1, 128:
        assert np.all(abs(sdr(tones, tones, n_taps) - 130) < 30)
        assert np.all(abs(sar(tones, tones, n_taps) - 130) < 30)


@pytest.mark.parametrize("metric", [snr, sir, sdr, sar])
def test_metric_selects_best_restart(metric):
    X, S, mixing = make_mixture(n_channels=6)
    X = X + 0.05 * np.random.default_rng(1).normal(size=X.shape)
    model = FastICA(4, n_restarts=5, select=lambda outputs: metric(outputs, S).mean()).fit(X)
    assert metric(model.transform(X), S).mean() == pytest.approx(model.restarts_.score.max())
    assert amari_index(model.components_, mixing) < 0.05


@pytest.mark.parametrize(
    ("make_arguments", "message"),
    [
        (lambda a, b: (a.T, b.T), "n_samples, n_signals"),
        (lambda a, b: (a[1:], b), "same samples"),
        (lambda a, b: (a, b * [1, 0, 1]), "Column 1 of references is silent"),
        (lambda a, b: (a * [1, 1, np.nan], b), "Column 2 of sources holds NaN"),
        (lambda a, b: (a * 1j, b), "complex"),
        (lambda a, b: (a, b, 0), "filter_length"),
    ],
)
def test_invalid_input_raises_descriptive_error(make_arguments, message):
    with pytest.raises(ValueError, match=message):
        sdr(*make_arguments(*make_separation()))


def test_global_matrix_reports_rank_determinant_and_amari_index(asarray):
    mixing = make_mixture(3).mixing
    gains = [
        [[0, 2, 0], [0, 0, -1e-200], [5, 0, 0]],
        [[1, 0, 0], [1, 1, 0], [0, 0, 1]],
        [[1, 0, 0], [-2, 0, 0], [0, 0, 0]],
        [[1, 1, 0], [1, -1, 0], [0, 0, 1]],
    ]
    actual = global_matrix_test(asarray(gains @ np.linalg.inv(mixing)), mixing)
    assert to_host(actual.rank).tolist() == [3, 3, 1, 3]
    np.testing.assert_allclose(to_host(actual.determinant), [1, 0.5**0.5, 0, 1], atol=1e-12)
    assert (to_host(actual.amari_index) < 1e-9).tolist() == [True, False, False, False]
