"""The rank of real EEG and MEG recordings, through `fit_ica` and the command line."""

import mne
import numpy as np
import pytest

import ica_engine
from ica_engine import FastICA
from ica_engine.cli import main
from ica_engine.mne import fit_ica
from ica_engine.validation.warnings import capture_warnings

from ..support import get_data_file, make_mixture


@pytest.fixture(autouse=True)
def silence_mne():
    with mne.use_log_level("error"):
        yield


def read_eeg(start, stop):
    raw = mne.io.read_raw(get_data_file("S001R03.edf")).crop(start, stop, include_tmax=False)
    mne.datasets.eegbci.standardize(raw.load_data())
    return raw.set_montage("spherical_1005")


def interpolate_channels(raw, names):
    raw.info["bads"] = names
    return raw.interpolate_bads(origin=(0.0, 0.0, 0.0)).set_eeg_reference()


def fit_component_count(raw, n_components=None):
    with capture_warnings():
        return fit_ica(raw, FastICA(n_components, max_iter=1)).n_components_


def run_separate(path, *options):
    output_directory = path.parent / "output"
    arguments = ["separate", str(path), "--out", str(output_directory), "--no-report", "--quiet"]
    assert main([*arguments, "--method", "fastica", *options]) == 0
    return ica_engine.load(output_directory / "model.npz")


@pytest.mark.parametrize("noise_level", [0, 0.002])
def test_maxfiltered_meg_has_the_rank_of_its_header(noise_level):
    raw = mne.io.read_raw(get_data_file("meg_maxfiltered_raw_sss.fif"), preload=True).pick("meg")
    rng = np.random.default_rng(0)  # the noise stands for coarse storage, whose grid was lost
    raw.apply_function(lambda x: x + noise_level * x.std() * rng.normal(size=len(x)))
    assert fit_component_count(raw) == 72


def test_eeg_near_its_quantization_step_keeps_its_rank_beside_maxfiltered_meg():
    raw = mne.io.read_raw(get_data_file("meg_maxfiltered_raw_sss.fif")).pick(["meg", "eeg"])
    with capture_warnings():
        assert FastICA(max_iter=1).fit(raw.get_data().T).n_components_ == 72 + 60


def test_header_rank_is_ignored_if_the_data_contradicts_it():
    raw = mne.io.read_raw(get_data_file("meg_maxfiltered_raw_sss.fif"), preload=True).pick("mag")
    rng = np.random.default_rng(0)
    raw.apply_function(lambda x: x + 0.5 * x.std() * rng.laplace(size=len(x)))
    assert fit_component_count(raw) == 102


def test_blink_removal_from_the_next_run_does_not_amplify(tmp_path):
    raw = read_eeg(0, 40)
    offsets = np.random.default_rng(1).uniform(-0.02, 0.02, (64, 1))
    raw.apply_function(lambda data: data + offsets, channel_wise=False)
    interpolate_channels(raw, ["Cz", "T8"]).save(tmp_path / "first_raw.fif")
    raw = mne.io.read_raw(tmp_path / "first_raw.fif", preload=True).filter(1, 40)
    with capture_warnings():
        ica = fit_ica(raw, FastICA(max_iter=30))
    assert ica.n_components_ == 61
    blink = abs(np.corrcoef(raw.get_data("Fpz"), ica.get_sources(raw).get_data())[0, 1:]).argmax()
    next_run = read_eeg(60, 100).set_eeg_reference().filter(1, 40)
    cleaned = ica.apply(next_run.copy(), exclude=[blink])
    assert cleaned.get_data("Fpz").std() < 0.6 * next_run.get_data("Fpz").std()


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_command_finds_the_rank_of_a_coarsely_quantized_edf_before_filtering(tmp_path):
    raw = interpolate_channels(read_eeg(60, 100), ["C4", "Pz", "F3", "O1"])
    raw.export(tmp_path / "eeg.edf", physical_range=(-30_000, 30_000))  # a step of 0.9 microvolts
    assert run_separate(tmp_path / "eeg.edf", "--max-iter", "1").n_components_ == 59


def test_auto_count_through_fit_ica_and_the_command(tmp_path):
    X = make_mixture(3, 3000, 20).X + np.random.default_rng(1).normal(size=(3000, 20))
    np.save(tmp_path / "data.npy", X)
    assert run_separate(tmp_path / "data.npy", "--components", "auto").n_components_ == 3
    raw = mne.io.RawArray(1e-6 * X.T, mne.create_info(20, 250, "eeg"))
    assert fit_component_count(raw, "auto") == 3
