"""ComplexICA against known sources and mixing matrices, and on hard inputs."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import soundfile
from scipy import signal
from sklearn.exceptions import ConvergenceWarning

import ica_engine
from asv_bench.benchmarks.radio import draw_circular_normal, make_radio_mixture, make_radio_sources
from asv_bench.launch_count.rows import ROWS, measure_row
from ica_engine import ComplexICA, IdentifiabilityWarning, RankWarning, fit_many, load
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index

from ...support import get_data_file

X, MIXING = make_radio_mixture(6, 3000)


def mix_sources(sources, rng, n_channels=None):
    mixing = draw_circular_normal(rng, (n_channels or sources.shape[1], sources.shape[1]))
    return sources @ mixing.T, mixing


def assert_separates(data, mixing=MIXING, **parameters):
    model = ComplexICA(**parameters).fit(data)
    assert model.n_components_ == mixing.shape[1]
    assert amari_index(to_host(model.components_), mixing) < 0.008
    assert model.converged_
    assert to_host(model.identifiable_).all()
    return model


@pytest.mark.parametrize(("noise_std", "n_components"), [(0, None), (0.05, 5)])
@pytest.mark.parametrize("seed", range(3))
def test_radio_sources_are_separated(seed, noise_std, n_components):
    data, mixing = make_radio_mixture(6, 20_000, seed, noise_std)
    model = ComplexICA(n_components).fit(data)
    assert amari_index(model.components_, mixing) < 0.006
    assert model.identifiable_.all()
    assert len(model.rejected_spans_) == 0
    np.testing.assert_allclose(np.sort(model.circularity_), [0, 0, 0, 0, 1], atol=0.06)


@pytest.mark.parametrize("n_channels", [6, 9])
def test_auto_counts_the_sources_above_the_noise(n_channels):
    rng = np.random.default_rng(0)
    data, mixing = mix_sources(make_radio_sources(rng, 4000)[:, 1:], rng, n_channels)
    data += 0.05 * draw_circular_normal(rng, data.shape)
    assert_separates(data, mixing, n_components="auto")


@pytest.mark.parametrize("n_channels", [4, 6])
def test_auto_keeps_every_source_of_a_noiseless_mixture(n_channels):
    rng = np.random.default_rng(0)
    data, mixing = mix_sources(make_radio_sources(rng, 4000)[:, 1:], rng, n_channels)
    assert_separates(data, mixing, n_components="auto")


def test_no_seed_ends_at_a_saddle_point():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        data, mixing = mix_sources(make_radio_sources(rng, 500, ["FM", "16-QAM", "16-QAM"]), rng)
        assert amari_index(ComplexICA().fit(data).components_, mixing) < 0.01


@pytest.mark.parametrize("seed", [5, 7, 8])
def test_intermittent_transmitters_escape_local_maxima(seed):
    rng = np.random.default_rng(seed)
    sources = make_radio_sources(rng, 8000) * (rng.random((40, 5)) < 0.3).repeat(200, axis=0)
    data, mixing = mix_sources(sources / sources.std(axis=0), rng, 6)
    assert_separates(data + 0.03 * draw_circular_normal(rng, data.shape), mixing, n_components=5)


@pytest.mark.parametrize("seed", range(3))
def test_sources_without_kurtosis_are_separated(seed):
    rng = np.random.default_rng(seed)
    sources = make_radio_sources(rng, 4000, ["QPSK"] * 4) * (rng.random((4000, 4)) < 0.5)
    assert_separates(*mix_sources(sources, rng))


@pytest.mark.parametrize(("n_sources", "seed"), [(4, 1), (7, 7)])
def test_bursts_escape_equal_mixtures_of_several_sources(n_sources, seed):
    rng = np.random.default_rng(seed)
    sources = make_radio_sources(rng, 4000, ["FM"] * n_sources)
    sources *= (rng.random((40, n_sources)) < 0.6).repeat(100, axis=0)
    data, mixing = mix_sources(sources / sources.std(axis=0), rng, n_sources + 1)
    data += 0.03 * draw_circular_normal(rng, data.shape)
    assert_separates(data, mixing, n_components=n_sources)


@pytest.mark.parametrize("is_synchronous", [False, True])
def test_long_recording_is_separated_whatever_its_subsample_holds(is_synchronous):
    rng = np.random.default_rng(0)
    sources = make_radio_sources(rng, 41_000, ["QPSK", "16-QAM", "FM"])
    sources[::5, 0] *= not is_synchronous  # the subsample has a stride of 5
    data, mixing = mix_sources(sources, rng)
    assert amari_index(ComplexICA().fit(data).components_, mixing) < 2e-4


def test_rounding_of_a_long_mean_adds_no_direction():
    assert_separates(*make_radio_mixture(4, 1_000_000), reject=None)  # a warning is an error


def test_every_backend_gives_the_same_sources(asarray):
    expected = ComplexICA().fit_transform(X @ np.linalg.pinv(MIXING).T[:, :4])
    data = asarray((X @ np.linalg.pinv(MIXING).T[:, :4]).astype(np.complex64))
    model = ComplexICA().fit(data)
    sources = model.transform(data)
    assert type(sources) is type(model.components_) is type(data)
    assert to_host(sources).dtype == to_host(model.mixing_).dtype == np.complex64
    assert abs(to_host(sources).T @ expected.conj() / len(X)).max(axis=1).min() > 0.999


def test_transforms_follow_the_model():
    model = assert_separates(data := X + (3 - 2j))
    sources = model.transform(data)
    np.testing.assert_allclose(sources, (data - model.mean_) @ model.components_.T, atol=1e-9)
    np.testing.assert_allclose(sources.var(axis=0), 1, atol=1e-6)
    np.testing.assert_allclose(model.inverse_transform(sources), data, atol=1e-9)
    expected, out = data - sources[:, [1]] @ model.mixing_[:, [1]].T, np.empty_like(data)
    np.testing.assert_allclose(model.remove(data, [1], out=out), expected, atol=1e-9)
    with pytest.raises(ValueError, match="out must be a complex array"):
        model.remove(data, [1], out=np.empty(data.shape))
    assert ComplexICA().fit(out.astype(np.complex64)).n_components_ == 4


def test_seeds_agree_on_order_and_phases():
    expected = ComplexICA().fit(X).components_
    np.testing.assert_allclose(ComplexICA(random_state=1).fit(X).components_, expected, atol=5e-3)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("channel", [0, 7.3 - 2j, X[:, 1], 1j * X[:, 1]], ids=range(4))
def test_silent_or_duplicate_channel_adds_no_component(channel, dtype):
    loading = np.linalg.lstsq(X @ np.linalg.pinv(MIXING).T, (channel + 0 * X[:, 0]))[0]
    loading *= np.ndim(channel)
    assert_separates(np.insert(X, 0, channel, axis=1).astype(dtype), np.r_[[loading], MIXING])


@pytest.mark.parametrize(
    ("scales", "offset", "dtype"),
    [
        (1e-21, 0, np.complex64),
        (1e30, 0, np.complex64),
        (1e-250, 0, np.complex128),
        (1e250, 0, np.complex128),
        ([1e-13, 1e-13, 1, 1, 1, 1e5], 0, np.complex64),
        (1, 1e3 - 1e3j, np.complex64),
        (1, 1e10j, np.complex128),
    ],
    ids=str,
)
def test_scales_and_offsets_do_not_matter(scales, offset, dtype):
    with np.errstate(over="raise", invalid="raise", divide="raise"):
        assert_separates((X * scales + offset).astype(dtype), (MIXING.T * scales).T)


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        pd.DataFrame,
        np.asfortranarray,
        np.clongdouble,
        lambda x: x.astype(">c16"),
    ],
)
def test_array_like_inputs_are_accepted(convert):
    assert assert_separates(convert(X)).components_.dtype == np.complex128


def test_real_input_is_separated():
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(3, 3))
    assert_separates(rng.uniform(size=(5000, 3)) @ mixing.T, mixing)


def test_glitches_and_padding_are_rejected():
    data = X.copy()
    data[:300], data[2000, 2] = 0, 1e4j
    spans = assert_separates(data).rejected_spans_
    assert spans[0].tolist() == [0, 300]
    assert spans[1, 0] <= 2000 < spans[1, 1]
    assert ComplexICA(reject=None, max_iter=500).fit(data[300:]).n_components_ == 6


def test_masked_rows_may_be_nan():
    data, mask = X.copy(), np.arange(len(X)) >= 100
    data[7, 2] = np.nan
    with pytest.raises(ValueError, match="NaN, first at row 7, column 2"):
        ComplexICA().fit(data)
    sources = ComplexICA().fit_transform(data, mask=mask)
    np.testing.assert_allclose(sources[100:], ComplexICA().fit_transform(X[100:]), atol=1e-9)
    assert np.isnan(sources[7]).all()


def test_counts_and_fractions_select_the_components():
    with pytest.warns(RankWarning, match="n_components=6 is more .* reduced to 5"):
        assert_separates(X, n_components=6)
    rng = np.random.default_rng(0)
    sources = make_radio_sources(rng, 2000, ["QPSK"] * 3) * np.sqrt([0.6, 0.3, 0.1])
    for fraction, expected in (0.2, 1), (0.5, 1), (0.7, 2), (0.85, 2), (0.92, 3):
        model = ComplexICA(fraction).fit(sources @ np.linalg.qr(MIXING[:3, :3]).Q)
        assert model.n_components_ == expected


def test_one_channel_is_standardized():
    sources = ComplexICA().fit_transform(X[:, :1])
    np.testing.assert_allclose(sources[:, 0], (X[:, 0] - X[:, 0].mean()) / X[:, 0].std(), atol=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [(X[:1], "1 sample"), (X[:, 0], "must be 2-D"), (0 * X + 1j, "Every channel of X is constant")],
)
def test_degenerate_input_raises(data, message):
    with pytest.raises(ValueError, match=message):
        ComplexICA().fit(data)


@pytest.mark.parametrize("n_samples", [3, 5, 12])
def test_too_few_samples_are_not_identifiable(n_samples):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        model = ComplexICA(max_iter=50).fit(X[:n_samples])
    assert any("No component is identifiable" in str(warning.message) for warning in caught)
    assert model.n_components_ == min(n_samples - 1, 5)
    np.testing.assert_allclose(model.inverse_transform(model.transform(X[:3])), X[:3], atol=1e-6)


@pytest.mark.parametrize(("pole", "aspect"), [(0, 1), (0.9j, 1), (0.995j, 1), (0, 0.5)])
def test_gaussian_sources_are_not_identifiable(pole, aspect):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        noise = signal.lfilter([1], [1, -pole], draw_circular_normal(rng, (1000, 3)), axis=0)
        with pytest.warns(UserWarning, match="No component is identifiable"):
            ComplexICA(max_iter=100).fit(mix_sources(noise.real + aspect * 1j * noise.imag, rng)[0])


def test_gaussian_sources_with_distinct_circularity_are_separated():
    rng = np.random.default_rng(0)
    noise = draw_circular_normal(rng, (20_000, 3))
    data, mixing = mix_sources(noise.real + 1j * noise.imag * [1, 0.6, 0.1], rng)
    model = ComplexICA().fit(data)
    assert amari_index(model.components_, mixing) < 0.02
    assert model.identifiable_.all()


def test_carriers_are_identifiable():
    tones = np.exp(1j * np.arange(3000)[:, None] * [0.1, 0.37, -0.71])
    assert_separates(*mix_sources(tones, np.random.default_rng(0)))


def test_more_sources_than_channels_warn():
    sources = make_radio_sources(np.random.default_rng(0), 5000, ["QPSK"] * 3)
    with pytest.warns(IdentifiabilityWarning, match="more sources than components"):
        model = ComplexICA().fit(sources @ np.array([[1, 0], [0, 1], [0.7, 0.7j]]))
    assert not model.identifiable_.any()


def test_reaching_max_iter_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=4"):
        assert ComplexICA(max_iter=4, tol=0).fit(make_radio_mixture(3, 3000)[0]).n_iter_ == 4


@pytest.mark.parametrize("name", ["ICA", "FastICA", "SOBI", "OvercompleteICA"])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, pd.DataFrame])
def test_real_estimators_name_complex_ica(name, convert):
    with pytest.raises(ValueError, match="use ComplexICA"):
        getattr(ica_engine, name)().fit(convert(X[:50]))


def test_fit_many_and_saving_keep_the_model(tmp_path):
    first, second = fit_many(ComplexICA(), [X, X[:1000, :5]])
    np.testing.assert_array_equal(first.components_, ComplexICA().fit(X).components_)
    second.save(tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    np.testing.assert_array_equal(loaded.transform(X[:, :5]), second.transform(X[:, :5]))


def test_format_1_file_still_separates():
    model = load(Path(__file__).parents[2] / "data" / "complexica-format-1.npz")
    assert amari_index(model.components_, MIXING) < 0.008


def test_device_operations_are_within_the_budget():
    measurement = measure_row(ROWS["complex-6"])
    assert measurement.operations <= measurement.budget


def test_one_band_of_recorded_sound_is_separated():
    names = "speech_198", "speech_3436", "music_brahms", "music_vibe_ace"
    sounds = [soundfile.read(get_data_file(f"{name}.wav"), always_2d=True)[0] for name in names]
    spectra = signal.stft([x[: min(map(len, sounds)), 0] for x in sounds], nperseg=512)[2]
    errors = []
    for band in range(10, 110, 10):
        sources = spectra[:, band].T / spectra[:, band].std(axis=1)
        data, mixing = mix_sources(sources, np.random.default_rng(band))
        errors.append(amari_index(ComplexICA().fit(data).components_, mixing))
    assert np.mean(errors) < 0.01
