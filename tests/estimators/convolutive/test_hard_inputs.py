"""ConvolutiveICA gives a right result or a clear error on hard inputs."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import resample_poly
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from ica_engine import ConvolutiveICA, IdentifiabilityWarning, RankWarning
from ica_engine.estimators.convolutive.repetition import find_period

from ..test_properties import DEGENERATE_TRANSFORMS, get_expected_causes
from .mixtures import compute_matched_snr, convolve_sources, make_bursts

X, IMAGES = convolve_sources(make_bursts())
EXPECTED = IMAGES[:, 0]


@pytest.mark.parametrize(
    ("data", "parameters", "message"),
    [
        (X[:, :1], {}, "at least two distinct channels"),
        (X[:, :1] * [1, 0], {}, "at least two distinct channels"),
        (X[:, :1] * [1, -2], {}, "at least two distinct channels"),
        (0 * X, {}, "constant"),
        (X[:200], {}, "too few samples.* 448"),
        (X, {"frame_length": 4096}, "too few samples.*lower frame_length"),
        (np.where(X[700, 1] == X, np.nan, X), {}, "NaN, first at row 700"),
        (make_bursts(9), {}, "at most 8 sources"),
        (X, {"n_components": 9}, "n_components must be"),
        (X, {"frame_length": 1000}, "power of two"),
        (X, {"source_model": "laplace"}, "source_model must be"),
        (X, {"reference_channel": 2}, "reference_channel must be"),
        (np.c_[X, 0 * X], {"reference_channel": 2}, "not silent"),
        (X, {"tol": -1}, "tol must be"),
    ],
)
def test_invalid_input_names_the_cause(data, parameters, message):
    with pytest.raises(ValueError, match=message):
        ConvolutiveICA(**parameters).fit(data)


def test_transform_checks_the_model_and_its_input():
    with pytest.raises(NotFittedError):
        ConvolutiveICA().transform(X)
    frame = pd.DataFrame(X, columns=["left", "right"])
    model = ConvolutiveICA(frame_length=64).fit(frame)
    with pytest.raises(ValueError, match="feature names"):
        model.transform(frame[["right", "left"]])
    with pytest.raises(ValueError, match="infinity, first at row 700"):
        model.transform(frame.mask(frame == X[700, 1], np.inf))


def test_silent_and_duplicate_channels_add_no_component():
    data = np.c_[0 * X[:, 0], X, X[:, 1]]
    with pytest.warns(RankWarning, match="reduced to 2"):
        model = ConvolutiveICA(3).fit(data)
    assert compute_matched_snr(model.transform(data), EXPECTED).min() > 20
    assert model.reference_channels_.tolist() == [1, 1]
    assert not model.remove(data, 0)[:, 0].any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scales", [(1e-19, 1e-19), (1e12, 1e-12)])
def test_units_and_offsets_do_not_matter(scales, dtype):
    sources = ConvolutiveICA().fit_transform(((X + 100) * scales).astype(dtype))
    assert compute_matched_snr(sources.astype(float) / scales[0], EXPECTED).min() > 20


def test_integer_samples_give_float_sources():
    sources = ConvolutiveICA().fit_transform(np.round(500 * X).astype(np.int16))
    assert compute_matched_snr(sources / 500, EXPECTED).min() > 20


def test_empty_frequency_bands_do_not_matter():
    data, expected = (resample_poly(x, 3, 1, window=("kaiser", 14)) for x in (X, EXPECTED))
    assert compute_matched_snr(ConvolutiveICA().fit_transform(data), expected).min() > 18


@pytest.mark.parametrize("reject", ["auto", None])
def test_digital_silence_does_not_matter(reject):
    model = ConvolutiveICA(reject=reject).fit(np.pad(X, ((30_000, 10_000), (0, 0))))
    assert compute_matched_snr(model.transform(X), EXPECTED).min() > 20


def test_looped_recording_gives_the_result_of_one_period():
    data, images = convolve_sources(make_bursts(n_samples=20_011), 300)
    looped = np.tile(data, (12, 1))[:-5000]
    looped += 1e-3 * np.random.default_rng(0).normal(size=looped.shape)
    model, reference = ConvolutiveICA().fit(looped), ConvolutiveICA().fit(data)
    assert model.frame_length_ == reference.frame_length_
    actual, expected = (
        compute_matched_snr(fitted.transform(data), images[:, 0]) for fitted in (model, reference)
    )
    np.testing.assert_allclose(actual, expected, atol=1)


def test_one_looped_source_does_not_shorten_the_recording():
    S = np.c_[np.tile(10 * make_bursts(1, 5000), (8, 1)), make_bursts(1, 40_000, seed=1)]
    assert find_period(np.float32(S.T)) is None
    assert find_period(np.float32(S.T[:1])) == 5000


def test_glitch_is_rejected():
    data = X.copy()
    data[5000, 0] = 1e6
    model = ConvolutiveICA().fit(data)
    assert any(start <= 5000 < stop for start, stop in model.rejected_spans_)
    assert compute_matched_snr(model.transform(X), EXPECTED).min() > 20


def test_loud_noise_does_not_bias_the_fit():
    data = X.copy()
    data[5000:6000] += 10 * X.std() * np.random.default_rng(3).normal(size=(1000, 2))
    assert compute_matched_snr(ConvolutiveICA().fit(data).transform(X), EXPECTED).min() > 20


def test_masked_rows_may_be_nan():
    data, mask = X.copy(), np.arange(len(X)) // 1000 != 3
    data[~mask] = np.nan
    sources = ConvolutiveICA().fit_transform(data, mask=mask)
    np.testing.assert_array_equal(np.isnan(sources).all(axis=1), ~mask)
    assert compute_matched_snr(sources[mask], EXPECTED[mask]).min() > 20
    with pytest.raises(ValueError, match="consecutive samples"):
        ConvolutiveICA().fit(X, mask=np.arange(len(X)) % 2 == 0)


@pytest.mark.parametrize("frame_length", ["auto", 64, 1024])
@pytest.mark.parametrize("n_sources", [2, 4])
def test_stationary_gaussian_sources_warn(n_sources, frame_length):
    data = convolve_sources(np.random.default_rng(0).normal(size=(16_000, n_sources)))[0]
    with pytest.warns(IdentifiabilityWarning, match="No component is identifiable"):
        assert not ConvolutiveICA(frame_length=frame_length).fit(data).identifiable_.any()


def test_one_stationary_gaussian_source_is_identifiable():
    S = np.c_[make_bursts(1), np.random.default_rng(1).normal(size=16_000)]
    data, images = convolve_sources(S)
    assert compute_matched_snr(ConvolutiveICA().fit_transform(data), images[:, 0]).min() > 15


def test_iteration_limit_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        assert not ConvolutiveICA(max_iter=2, tol=0).fit(X).converged_


@pytest.mark.filterwarnings("ignore::UserWarning")  # NumPy's own warnings stay errors
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", DEGENERATE_TRANSFORMS)
def test_finite_input_gives_finite_output_or_names_the_cause(name, dtype):
    rng = np.random.default_rng(0)
    data = DEGENERATE_TRANSFORMS[name](rng.laplace(size=(500, 3)).astype(dtype), rng)
    try:
        is_valid = np.isfinite(ConvolutiveICA().fit_transform(data.astype(dtype))).all()
    except ValueError as error:
        is_valid = any(cause in str(error) for cause in get_expected_causes(name))
    assert is_valid
