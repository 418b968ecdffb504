"""ConvolutiveICA against known source images, on every backend."""

import numpy as np
import pytest
from scipy.signal import fftconvolve

from asv_bench.launch_count.arrays import COUNTS
from asv_bench.launch_count.stand_in import use_stand_in
from ica_engine import ConvolutiveICA, IdentifiabilityWarning, fit_many, load
from ica_engine.backends.arrays import to_host
from ica_engine.estimators.convolutive.filters import apply_filters
from ica_engine.estimators.convolutive.permutations import find_permutations
from ica_engine.estimators.convolutive.realignment import compare_bands, find_band_order

from ...support import SAVED_MODELS
from .mixtures import (
    compute_matched_snr,
    compute_snr,
    convolve_sources,
    load_sounds,
    make_bursts,
    match_sources,
)

X, IMAGES = convolve_sources(make_bursts())


@pytest.fixture(scope="module")
def model():
    return ConvolutiveICA().fit(X)


def test_sources_and_removal_match_the_images_on_every_backend(asarray):
    model = ConvolutiveICA(frame_length=128)
    sources = model.fit_transform(data := asarray(X.astype(np.float32)))
    assert type(sources) is type(model.frequency_unmixing_) is type(data)
    assert to_host(sources).dtype == np.float32
    assert to_host(model.frequency_unmixing_).dtype == np.complex64
    assert compute_matched_snr(sources, IMAGES[:, 0]).min() > 20
    index = match_sources(sources, IMAGES[:, 0])[0]
    assert compute_snr(model.remove(data, index), IMAGES[..., 1]).min() > 20


def test_cupy_route_agrees_with_numpy_within_the_operation_budget(model):
    with use_stand_in() as cupy:
        data = cupy.asarray(X)
        COUNTS.reset_counts()
        fitted = ConvolutiveICA().fit(data)
        assert COUNTS.operations.total() <= 300 + 10 * fitted.n_iter_
        assert compute_snr(fitted.transform(data).get(), model.transform(X)).min() > 40


@pytest.mark.parametrize(
    ("names", "n_taps", "min_snr"),
    [
        (("speech_198", "speech_3436"), 3200, 12),
        (("speech_3436", "music_brahms"), 4800, 8),
        (("speech_198", "speech_3436", "music_vibe_ace"), 2400, 6),
    ],
)
def test_separates_reverberant_speech_and_music(names, n_taps, min_snr):
    mixture, images = convolve_sources(load_sounds(*names), n_taps)
    model = ConvolutiveICA()
    assert compute_matched_snr(model.fit_transform(mixture), images[:, 0]).min() > min_snr
    assert model.frame_length_ > n_taps
    assert model.converged_
    assert model.identifiable_.all()


def test_short_echoes_select_short_frames():
    mixture, images = convolve_sources(load_sounds("speech_198", "speech_3436"), 8)
    model = ConvolutiveICA()
    assert compute_matched_snr(model.fit_transform(mixture), images[:, 0]).min() > 28
    assert model.frame_length_ <= 512


def test_white_stationary_sources_select_the_gaussian_model():
    mixture, images = convolve_sources(np.random.default_rng(0).laplace(size=(40_000, 2)), 4)
    model = ConvolutiveICA()
    assert compute_matched_snr(model.fit_transform(mixture), images[:, 0]).min() > 10
    assert model.source_model_ == "gaussian"


@pytest.mark.parametrize(("n_sources", "n_samples", "n_taps"), [(3, 100_000, 4), (2, 40_000, 12)])
def test_white_laplace_sources_have_no_swapped_bands(n_sources, n_samples, n_taps):
    S = np.random.default_rng(1).laplace(size=(n_samples, n_sources))
    mixture, images = convolve_sources(S, n_taps, seed=1)
    model = ConvolutiveICA()
    assert compute_matched_snr(model.fit_transform(mixture), images[:, 0]).min() > 8
    assert model.frame_length_ <= 64


def make_note_power(rng, n_bins=512, n_frames=40):
    """Three outputs that play 8 notes each, whose partials are 8 bins wide and 64 bins apart."""
    notes = rng.exponential(size=(8, 3, n_frames)) ** 3
    power = np.tile(notes.repeat(8, axis=0), (n_bins // 64, 1, 1))
    power = power * rng.exponential(size=power.shape)
    mixing = np.tile(np.eye(3) + 0.5j, (n_bins, 1, 1)) + 0.3 * rng.normal(size=(n_bins, 3, 3))
    return power / power.mean(axis=2, keepdims=True), mixing


def test_realignment_repairs_a_swapped_partial():
    power, mixing = make_note_power(np.random.default_rng(0))
    expected = np.tile(np.arange(3), (len(power), 1))
    expected[72:80] = [1, 0, 2]
    power = np.take_along_axis(power, expected[..., None], axis=1)
    mixing = np.take_along_axis(mixing, expected[:, None], axis=2)
    bands = compare_bands(power, mixing, np.ones(len(power)), is_broadband=False)
    np.testing.assert_array_equal(find_band_order(bands, len(power)), expected)


def test_swapped_ranges_in_a_short_reverberant_recording_warn():
    S = load_sounds("speech_198", "speech_3436", "music_vibe_ace", "music_brahms")[:60_000]
    mixture, images = convolve_sources(S, 6000)
    model = ConvolutiveICA()
    with pytest.warns(IdentifiabilityWarning, match="may have swapped frequency ranges"):
        sources = model.fit_transform(mixture)
    is_poor = compute_matched_snr(sources, images[:, 0]) < 3
    assert is_poor.any()
    assert not model.identifiable_[match_sources(sources, images[:, 0])[is_poor]].any()


@pytest.mark.parametrize(
    "parameters",
    [{"source_model": name} for name in ("local", "gaussian", "low-rank")] + [{"n_restarts": 3}],
    ids=str,
)
def test_every_source_model_and_restarts_separate(parameters):
    mixture, images = convolve_sources(make_bursts(3, 30_000))
    sources = ConvolutiveICA(frame_length=256, **parameters).fit_transform(mixture)
    assert compute_matched_snr(sources, images[:, 0]).min() > 18


def test_six_sources_are_aligned_without_enumerating_permutations():
    mixture, images = convolve_sources(make_bursts(6, 60_000))
    sources = ConvolutiveICA(frame_length=256).fit_transform(mixture)
    assert compute_matched_snr(sources, images[:, 0]).min() > 12


def test_more_channels_than_sources_with_sensor_noise():
    mixture, images = convolve_sources(make_bursts(), n_channels=5)
    noise = 0.01 * np.random.default_rng(1).normal(size=mixture.shape)
    model = ConvolutiveICA(2, reference_channel=3)
    sources = model.fit_transform(mixture + noise)
    assert compute_matched_snr(sources, images[:, 3]).min() > 20
    order = match_sources(sources, images[:, 3])
    assert compute_snr(model.remove(mixture, order[1]), images[..., 0]).min() > 18
    amplitudes = images.std(axis=0)
    np.testing.assert_allclose(model.gains_[:, order], amplitudes / amplitudes[3], rtol=0.1)


def test_source_that_is_absent_from_the_first_channel_gets_another_reference():
    S = make_bursts()
    model = ConvolutiveICA()
    sources = model.fit_transform(np.c_[S[:, 0], S[:, 1] + 0.7 * np.roll(S[:, 0], 3)])
    assert compute_matched_snr(sources, S).min() > 20
    assert model.reference_channels_[match_sources(sources, S)].tolist() == [0, 1]


def test_removal_is_consistent_with_transform(model):
    np.testing.assert_array_equal(model.remove(X, []), X)
    np.testing.assert_allclose(
        model.remove(X, [0, 1]), np.tile(model.mean_, (len(X), 1)), atol=1e-9
    )
    np.testing.assert_allclose((X - model.remove(X, 1))[:, 0], model.transform(X)[:, 1], atol=1e-9)
    assert np.all(np.diff(model.explained_variance_ratio_) <= 0)
    assert model.explained_variance_ratio_.sum() == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize(("n_samples", "n_taps"), [(1, 32), (100, 4096), (300_001, 64)])
def test_chunked_filtering_equals_one_convolution(n_samples, n_taps):
    rng = np.random.default_rng(0)
    signals, taps = rng.normal(size=(n_samples, 2)), rng.normal(size=(3, 2, n_taps))
    full = fftconvolve((signals - [1, 2]).T[None], taps, axes=2).sum(axis=1)
    actual = apply_filters(signals, np.array([1.0, 2.0]), taps, np.float64)
    np.testing.assert_allclose(actual, full[:, n_taps // 2 :][:, :n_samples].T, atol=1e-9)


@pytest.mark.parametrize("block_width", [1, 16, 128])
def test_alignment_repairs_swapped_bins_and_bands(block_width):
    rng, n_bins = np.random.default_rng(0), 512
    power = rng.exponential(size=(3, 60)) ** 2 * rng.exponential(size=(n_bins, 3, 60))
    shuffled = rng.permuted(np.tile(np.arange(3), (n_bins // block_width, 1)), axis=1)
    shuffled = shuffled.repeat(block_width, axis=0)
    mixing = np.exp(2j * np.pi * rng.random((n_bins, 3, 3)))  # directions give no information
    order = find_permutations(np.take_along_axis(power, shuffled[..., None], 1), mixing)
    assert len(np.unique(np.take_along_axis(shuffled, order, 1), axis=0)) == 1


def test_long_recording_is_subsampled_over_its_whole_length():
    S = make_bursts(2, 700_000)
    S[:550_000, 1] = 0
    mixture, images = convolve_sources(S)
    sources = ConvolutiveICA(frame_length=128).fit_transform(mixture)
    assert compute_matched_snr(sources, images[:, 0]).min() > 20


def test_fit_many_equals_separate_fits(model):
    other = convolve_sources(make_bursts(seed=1), seed=1)[0]
    first, second = fit_many(ConvolutiveICA(), [X, other])
    np.testing.assert_allclose(first.transform(X), model.transform(X), atol=1e-3)
    np.testing.assert_allclose(second.transform(other), ConvolutiveICA().fit_transform(other))


def test_saved_model_gives_the_same_sources(model, tmp_path):
    model.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(load(tmp_path / "model.npz").transform(X), model.transform(X))


def test_format_1_file_separates_the_mixture_it_was_fitted_to():
    sources = load(SAVED_MODELS / "convolutiveica-format-1.npz").transform(X)
    assert compute_matched_snr(sources, IMAGES[:, 0]).min() > 20
