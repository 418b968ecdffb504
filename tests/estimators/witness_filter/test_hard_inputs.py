"""WitnessFilter with default parameters, on edge cases and invalid input."""

import numpy as np
import pandas as pd
import pytest
import scipy.signal
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.utils.estimator_checks import parametrize_with_checks

from ica_engine import IdentifiabilityWarning, WitnessFilter

from ...witness_support import compute_max_band_gain, make_coupled_signals, make_red_noise

W, SIGNAL, NOISE = make_coupled_signals()
TARGET = SIGNAL + NOISE
TIME = np.linspace(-1, 1, len(W))
HUM = np.sin(0.7 * np.arange(len(W)))
parametrize_lags = pytest.mark.parametrize("lags", [0, 6])


def compute_prediction_error(witnesses, target, noise=NOISE, mask=None, **options):
    """The standard deviation of predicted minus true noise. That of SIGNAL is 1."""
    with np.errstate(all="raise"):
        predicted = WitnessFilter(**options).fit(witnesses, target, mask).predict(witnesses)
    return np.nanstd(predicted - noise)


WITNESSES = {
    "duplicated": np.c_[W[:, 0], W, 3 * W[:, 1], W[:, 0] + W[:, 1]],
    "constant": np.c_[np.zeros(len(W)), W, np.full(len(W), 0.1)],
    "units 25 orders apart": W * [1e-20, 1e5, 1, 1e-10],
    "units in float32": (W * [1e-21, 1e30, 1, 1e-13]).astype(np.float32),
    "copies in float32": np.c_[W, W / 3].astype(np.float32),
    "offset in float32": (W + 1e4).astype(np.float32),
    "int16": (1000 * W).astype(np.int16),
    "lists": W.tolist(),
    "Fortran order": np.asfortranarray(W),
    "strided": np.repeat(W, 2, axis=1)[:, ::2],
    "read-only": np.broadcast_to(W, W.shape),
    "masked array without masked values": np.ma.array(W),
}


@parametrize_lags
@pytest.mark.parametrize("weighting", ["auto", "none"])
@pytest.mark.parametrize("name", WITNESSES)
def test_fit_accepts_any_witness_dtype_scale_and_layout(name, weighting, lags):
    original = np.array(WITNESSES[name])
    assert compute_prediction_error(WITNESSES[name], TARGET, lags=lags, weighting=weighting) < 0.15
    assert_array_equal(WITNESSES[name], original)


@pytest.mark.parametrize("scale", [1e-21, 1e30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_subtract_preserves_target_scale_offset_and_dtype(scale, dtype):
    witnesses, target = (1e15 * W).astype(dtype), (scale * (TARGET + 50)).astype(dtype)
    model = WitnessFilter(2, bilinear=True).fit(witnesses, target)
    result = model.subtract(witnesses, target)
    assert result.dtype == model.taps_.dtype == model.predict(witnesses).dtype == dtype
    assert np.abs(result / scale - 50 - SIGNAL).max() < 0.5


def test_predict_is_accurate_when_taps_underflow():
    model = WitnessFilter().fit(1e200 * W, 1e-200 * TARGET)
    assert np.std(1e200 * model.predict(1e200 * W) - NOISE) < 0.15


def test_float32_tap_overflow_warns_and_keeps_transfer_function_accurate():
    with pytest.warns(UserWarning, match="taps_ overflows float32"):
        model = WitnessFilter(1, True).fit(np.float32(1e-21 * W), SIGNAL + W[:, 0] * W[:, 1])
    assert abs(model.transfer_function([0.1]).response[-1, 0]) == pytest.approx(1e42, rel=0.1)


@parametrize_lags
@pytest.mark.parametrize(
    "colored_noise",
    [
        1e3 * TIME,
        1e4 * HUM,
        make_red_noise(make_red_noise(make_red_noise(SIGNAL))),
        SIGNAL.cumsum(),
    ],
    ids=["drift", "line", "steep", "walk"],
)
def test_colored_target_noise_does_not_bias_taps(colored_noise, lags):
    residual = (
        WitnessFilter(lags).fit(W, TARGET + colored_noise).subtract(W, TARGET + colored_noise)
    )
    assert compute_max_band_gain(residual, SIGNAL + colored_noise) < 1.05


@parametrize_lags
@pytest.mark.parametrize("amplitude", [3, 3000])
def test_witness_drift_is_subtracted_only_if_target_contains_it(amplitude, lags):
    drift = amplitude * (TIME + TIME**2)
    drifting = W + np.outer(drift, [1, 0, 0, 0])
    assert compute_prediction_error(drifting, TARGET, lags=lags) < 0.2
    assert (
        compute_prediction_error(drifting, TARGET + 3 * drift, NOISE + 3 * drift, lags=lags) < 0.2
    )


@parametrize_lags
def test_fit_is_accurate_when_noise_dominates_signal(lags):
    assert (
        compute_prediction_error(
            make_red_noise(W),
            SIGNAL + 1e6 * make_red_noise(NOISE),
            1e6 * make_red_noise(NOISE),
            lags=lags,
        )
        < 0.15
    )
    assert compute_prediction_error(W, NOISE, lags=lags) < 1e-9


@pytest.mark.parametrize(("n_samples", "lags"), [(20, 0), (100, 2), (400, 16)])
def test_fit_is_accurate_when_taps_are_underdetermined(n_samples, lags):
    witnesses = np.random.default_rng(1).normal(size=(n_samples, 15))
    noise = 10 * witnesses[:, 7]
    assert compute_prediction_error(witnesses, SIGNAL[:n_samples] + noise, noise, lags=lags) < 0.7


def test_predict_has_no_edge_transient():
    sos = scipy.signal.butter(4, 0.02, output="sos")
    smooth = scipy.signal.sosfilt(sos, 100 * W[:, 0]) + 500 * TIME + 50 * HUM
    noise, interior = np.roll(smooth, 3) - np.roll(smooth, -3), slice(500, -500)
    model = WitnessFilter(lags=8).fit(smooth[interior], (SIGNAL + noise)[interior])
    for rows in (interior, slice(100, 400)):
        residual = model.predict(smooth[rows]) - noise[rows]
        assert np.abs(residual - np.median(residual)).max() < 0.5
    assert np.isfinite(model.predict(smooth[:1])).all()


@parametrize_lags
@pytest.mark.parametrize(
    "mask", [np.abs(TIME) > 0.1, np.arange(len(W)) % 40 > 0], ids=["one", "many"]
)
def test_fit_ignores_masked_gaps_and_outliers(mask, lags):
    witnesses, target = (
        np.where(mask[:, None], W, np.nan),
        np.where(mask, make_red_noise(SIGNAL) + NOISE, 1e9),
    )
    model = WitnessFilter(lags).fit(witnesses, target, mask)
    assert (
        compute_max_band_gain(
            model.subtract(W, make_red_noise(SIGNAL) + NOISE), make_red_noise(SIGNAL)
        )
        < 1.05
    )
    assert_array_equal(np.isfinite(model.predict(witnesses)), mask)


def test_fit_accepts_1d_witness_and_dataframes():
    frame, series = pd.DataFrame(W, columns=list("abcd")), pd.Series(TARGET)
    model = WitnessFilter(1).fit(frame, series)
    assert model.term_names() == list("abcd")
    expected = WitnessFilter(1).fit(W, TARGET).subtract(W, TARGET)
    assert_allclose(model.subtract(frame, series), expected, atol=1e-12)
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacd")])
    for witness in (W[:, 0], frame["a"], list(W[:, 0])):
        assert_allclose(
            WitnessFilter().fit(witness, TARGET).predict(witness), 3 * W[:, 0], atol=0.4
        )
    assert WitnessFilter().fit(W, TARGET[:, None]).predict(W).shape == (len(W), 1)


@pytest.mark.parametrize(
    ("witnesses", "target"), [(W, SIGNAL), (np.ones(len(W)), SIGNAL), (W, np.ones(len(W)))]
)
def test_fit_warns_once_without_coupling(witnesses, target):
    with pytest.warns(IdentifiabilityWarning, match="No coupling") as caught:
        model = WitnessFilter(2).fit(witnesses, target)
    assert len(caught) == 1
    assert_array_equal(model.subtract(witnesses, target), target)


W_WITH_NAN = W.copy()
W_WITH_NAN[17, 2] = np.nan


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((W_WITH_NAN, TARGET), {}, "witnesses contains NaN, first at row 17, column 2"),
        ((W_WITH_NAN, TARGET, np.arange(len(W)) > 9), {}, "row 17, column 2.*True only for"),
        ((W, np.r_[TARGET[:-1], np.inf]), {}, "target contains infinity, first at row 3999"),
        ((W.T, TARGET), {}, "transposed"),
        ((W[:10, [0] * 30], TARGET[:10]), {}, "transposed"),
        ((W[::2], TARGET), {}, "same rate"),
        ((W[:0], TARGET[:0]), {}, "witnesses has 0 sample"),
        ((W[:50], TARGET[:50]), {"lags": 20}, "Lower lags"),
        ((W + 1j, TARGET), {}, "Complex"),
        ((W.astype(str), TARGET), {}, "witnesses holds text"),
        ((np.ma.masked_invalid(W_WITH_NAN), TARGET), {}, "masked values"),
        ((W, TARGET, np.arange(len(W))), {}, "one boolean for each"),
        ((W, TARGET, np.zeros(len(W), bool)), {}, "no sample"),
        ((W, TARGET), {"lags": -1}, "lags must be"),
        ((W, TARGET), {"weighting": None}, "weighting must be"),
        ((W, TARGET), {"band": (1, 2)}, "needs the sampling rate"),
        ((W, TARGET), {"band": (10, 60), "fs": 100}, "band must be"),
    ],
)
def test_fit_raises_descriptive_error_for_invalid_input(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        WitnessFilter(**options).fit(*arguments)


def test_methods_raise_descriptive_errors_for_invalid_use():
    with pytest.raises(NotFittedError):
        WitnessFilter().subtract(W, TARGET)
    model = WitnessFilter().fit(W, TARGET)
    with pytest.raises(ValueError, match=r"witnesses contains NaN.*pass a mask"):
        model.predict(W_WITH_NAN)
    with pytest.raises(ValueError, match="target contains NaN"):
        model.subtract(W, W_WITH_NAN[:, 2])
    with pytest.raises(ValueError, match="fitted to 1"):
        model.subtract(W, W)
    with pytest.raises(MemoryError, match="Lower lags"):
        WitnessFilter(5000).fit(np.broadcast_to(0.0, (10**6, 100)), np.zeros(10**6))


ONE_CHANNEL_REASON = "a 1-D array is one witness"


@pytest.mark.filterwarnings("ignore::ica_engine.IdentifiabilityWarning")
@parametrize_with_checks(
    [WitnessFilter()],
    expected_failed_checks=lambda _: {
        "check_fit1d": ONE_CHANNEL_REASON,
        "check_fit2d_predict1d": ONE_CHANNEL_REASON,
        "check_fit_score_takes_y": "the second argument is named target",
        "check_requires_y_none": "the second argument is named target",
    },
)
def test_estimator_passes_scikit_learn_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("witnesses_stay_in_jax")
def test_fit_rejects_witnesses_that_jax_would_flush_to_zero():
    rng = np.random.default_rng(0)
    with pytest.raises(ValueError, match="too small for JAX"):
        WitnessFilter(1, backend="jax").fit(rng.laplace(size=(150, 3)) * 2e-308, rng.random(150))
