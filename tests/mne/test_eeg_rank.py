"""`fit_ica` finds the rank of quantized EEG files that were preprocessed after loading."""

from functools import cache

import edfio
import mne
import numpy as np
import pybv
import pytest
import scipy.signal

from ica_engine import FastICA
from ica_engine.mne import clean, fit_ica
from ica_engine.mne._eeg_rank import read_quantization_steps
from ica_engine.validation.warnings import RankWarning, capture_warnings

from ..support import get_data_file

RECORDINGS = ["S001R03.edf", "eeglab_data.set"]
INTERPOLATED = ["FC1", "P4", "C3"]
PREPROCESSING = {
    "high-pass": lambda raw: raw.filter(1, None),
    "average": lambda raw: raw.set_eeg_reference(),
    "projector": lambda raw: raw.set_eeg_reference(projection=True).apply_proj().filter(1, 40),
    "mastoids": lambda raw: raw.set_eeg_reference(["T7", "T8"]).filter(1, 15, method="iir"),
    "resampling": lambda raw: raw.set_eeg_reference(["Cz"]).filter(1, None).resample(64),
}


@pytest.fixture(autouse=True)
def silence_mne():
    with mne.use_log_level("error"):
        yield


@cache
def read_eeg(name, is_reduced, start=70):
    raw = mne.io.read_raw(get_data_file(name)).crop(start, start + 40, include_tmax=False)
    raw.load_data().drop_channels(["EOG1", "EOG2"], on_missing="ignore")
    if name.endswith(".edf"):
        mne.datasets.eegbci.standardize(raw)
        raw.set_montage("spherical_1005")
    if is_reduced:
        raw.info["bads"] = INTERPOLATED
        raw.interpolate_bads(origin=(0.0, 0.0, 0.0)).set_eeg_reference()
    return raw


def quantize_to_file(raw, storage, directory, **read_options):
    microvolts, fs = 1e6 * raw.get_data(), raw.info["sfreq"]
    if storage == "brainvision":
        options = {"fname_base": "eeg", "folder_out": directory, "fmt": "binary_int16"}
        volts = 0.5e-6 * (1 + 1e-9) * np.rint(2 * microvolts)  # pybv truncates
        pybv.write_brainvision(
            data=volts, sfreq=fs, ch_names=raw.ch_names, resolution=0.5, **options
        )
        return mne.io.read_raw(directory / "eeg.vhdr", preload=True)
    signals = [
        edfio.EdfSignal(
            values,
            fs,
            label=name,
            physical_dimension="uV",
            physical_range=None if storage == "12-bit channels" else (-2048, 2047),
            digital_range=(-2048, 2047),
        )
        for name, values in zip(raw.ch_names, microvolts, strict=True)
    ]
    edfio.Edf(signals).write(directory / "eeg.edf")
    return mne.io.read_raw(directory / "eeg.edf", preload=True, **read_options)


def fit_rank(inst, n_components=None):
    """Return the number of components, and whether the fit warned about it."""
    with capture_warnings() as warnings:
        ica = fit_ica(inst, FastICA(n_components, max_iter=1, reject=None))
    return ica.n_components_, any(isinstance(warning, RankWarning) for warning in warnings)


@pytest.mark.parametrize("name", RECORDINGS)
@pytest.mark.parametrize("storage", ["1 microvolt", "12-bit channels", "brainvision"])
@pytest.mark.parametrize("is_reduced", [True, False])
def test_rank_excludes_only_rounding_noise(tmp_path, name, storage, is_reduced):
    raw = quantize_to_file(read_eeg(name, is_reduced), storage, tmp_path)
    for step in PREPROCESSING if storage == "1 microvolt" else ["high-pass", "average"]:
        n_missing = 1 + len(INTERPOLATED) if is_reduced else step != "high-pass"
        assert fit_rank(PREPROCESSING[step](raw.copy())) == (len(raw.ch_names) - n_missing, False)


def test_unknown_step_gives_a_warning_and_a_count_overrides_it(tmp_path):
    raw = quantize_to_file(read_eeg(RECORDINGS[1], True), "1 microvolt", tmp_path).filter(1, 40)
    epochs = mne.make_fixed_length_epochs(raw, 2, preload=True)
    assert fit_rank(epochs) == (26, True)
    assert fit_rank(epochs, 30) == (30, False)
    assert fit_rank(raw, 30) == (26, True)


def test_clean_finds_the_rank_of_filtered_data(tmp_path):
    raw = quantize_to_file(read_eeg(RECORDINGS[1], True), "1 microvolt", tmp_path).filter(1, 40)
    with capture_warnings() as warnings:
        _, ica = clean(raw, estimator=FastICA(max_iter=1), return_ica=True)
    assert ica.n_components_ == 26
    assert not any(isinstance(warning, RankWarning) for warning in warnings)


def test_no_component_amplifies_the_next_run(tmp_path):
    raw = quantize_to_file(read_eeg(RECORDINGS[0], True), "1 microvolt", tmp_path).filter(1, None)
    original = raw.get_data()
    with capture_warnings():
        ica = fit_ica(raw, FastICA(max_iter=20))
    np.testing.assert_allclose(ica.apply(raw.copy()).get_data(), original, atol=1e-15)
    next_run = read_eeg(RECORDINGS[0], False, start=0).copy().set_eeg_reference().filter(1, None)
    assert ica.get_sources(next_run).get_data().std(axis=1).max() < 5  # 1 in the fitted run


@pytest.mark.parametrize("kind", ["spikes", "rhythm"])
def test_source_near_the_quantization_step_is_kept(tmp_path, kind):
    rng, n_samples = np.random.default_rng(0), 6400
    S = scipy.signal.lfilter([1], [1, -0.9], rng.laplace(size=(8, n_samples)))
    weak = rng.random(n_samples) < 0.01 if kind == "spikes" else np.sin(0.5 * np.arange(n_samples))
    S[7] = 0.5 * weak / weak.std()
    mixing = np.linalg.qr(rng.normal(size=(10, 8)))[0] * [*7 * [10], 1]
    raw = mne.io.RawArray(1e-6 * mixing @ S, mne.create_info(10, 128, "eeg"))
    assert fit_rank(quantize_to_file(raw, "1 microvolt", tmp_path).filter(1, None)) == (8, False)


def test_steps_follow_excluded_reordered_and_added_channels(tmp_path):
    source = read_eeg(RECORDINGS[1], False)
    raw = quantize_to_file(source, "12-bit channels", tmp_path, exclude=["F3"])
    raw.reorder_channels(["Oz", "Fz", "C3"]).add_reference_channels("REF")
    expected = [*np.ptp(source.get_data(["C3", "Oz"]), axis=1) / 4095, 0]
    np.testing.assert_allclose(read_quantization_steps(raw, ["C3", "Oz", "REF"]), expected, 1e-4)
