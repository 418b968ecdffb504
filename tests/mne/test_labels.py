"""Component labels: ICLabel against mne-icalabel, and the other methods on known sources."""

import sys

import mne
import numpy as np
import pytest
from mne_icalabel.iclabel import get_iclabel_features, run_iclabel
from scipy import signal

from ica_engine import FastICA
from ica_engine.mne import fit_ica
from ica_engine.mne.labels import Label, Reference, label_components
from ica_engine.mne.labels._correlation import iter_correlated
from ica_engine.mne.labels._iclabel import compute_features, run_network
from ica_engine.mne.labels._labeling import _select_label
from ica_engine.mne.labels.positions import add_standard_positions

from ..eeg_support import NAMES, RATE, simulate_eeg, simulate_heartbeat
from ..support import compute_correlations, get_data_file


@pytest.mark.filterwarnings("ignore:The provided")
@pytest.mark.parametrize("rate", [128, 250.5])
def test_features_equal_those_of_mne_icalabel(rate):
    rng, montage = np.random.default_rng(0), mne.channels.make_standard_montage("biosemi32")
    sources = signal.lfilter([1], [1, -0.8], rng.laplace(size=(3, 3000)) ** 3)
    volts = 1e-6 * rng.normal(size=(32, 3)) @ (sources - sources.mean(axis=1, keepdims=True))
    raw = mne.io.RawArray(volts, mne.create_info(montage.ch_names, rate, "eeg"), verbose=False)
    raw.set_montage(montage)
    referenced = raw.copy().set_eeg_reference("average", verbose=False)
    ica = fit_ica(referenced, FastICA(reject=None), verbose="error")
    sources = ica.get_sources(referenced).get_data()
    sources /= sources.std(axis=1, keepdims=True)
    patterns = np.linalg.lstsq(sources.T, volts.T)[0].T  # in the original reference
    positions = np.array([channel["loc"][:3] for channel in raw.info["chs"]])
    actual = compute_features(sources, patterns, positions, rate)
    expected = get_iclabel_features(referenced, ica)
    for feature, reference in zip(actual, expected, strict=True):
        np.testing.assert_allclose(feature, reference, atol=2e-3)
    probabilities = [run_iclabel(*features, backend="onnx") for features in (actual, expected)]
    np.testing.assert_allclose(*probabilities, atol=5e-3)
    np.testing.assert_allclose(run_network(*actual), probabilities[0], atol=1e-6)


def test_iclabel_needs_only_standard_names_and_no_torch(monkeypatch):
    monkeypatch.setitem(sys.modules, "mne_icalabel.iclabel.network.torch", None)
    raw = mne.io.read_raw(get_data_file("S001R03.edf"), preload=True, verbose=False).crop(0, 56)
    X = raw.filter(1, None, verbose=False).get_data(units="uV").T
    labels = label_components(FastICA(15).fit(X), X, 160, raw.ch_names)
    names = {
        label.name for label in labels if label.origin == "ICLabel" and label.probability > 0.9
    }
    assert {"blink", "heart", "brain"} <= names


def label_sources(S, references=(), names=NAMES, fs=RATE, channel_type="eeg"):
    """Return the label of the component that matches each of the sources (n_sources, n_samples)."""
    X = 1e-5 * S.T @ np.random.default_rng(0).normal(size=(len(S), len(names)))
    model, info = FastICA(reject=None).fit(X), mne.create_info(names, fs, channel_type)
    labels = label_components(model, X, fs, names, info, references)
    return [labels[i] for i in compute_correlations(model.transform(X), S.T).argmax(axis=1)]


def test_each_method_labels_its_source_without_positions():
    rng, times = np.random.default_rng(0), np.arange(40 * RATE) / RATE
    blinks = simulate_eeg(seconds=40).blink[0]
    saccades = np.repeat(rng.choice([-1.0, 1.0], 160), RATE // 4)
    alpha = np.sin(20 * np.pi * times) * (1 + np.sin(1.3 * times)) ** 2
    beats, hum = simulate_heartbeat(times), np.sin(100 * np.pi * times)
    muscle = np.diff(rng.laplace(size=len(times) + 1) ** 3)
    S = np.array([blinks, saccades, alpha, beats, hum, muscle])
    S /= S.std(axis=1, keepdims=True)
    S[2] += 0.01 * np.cumsum(rng.normal(size=len(times)))  # a falling spectrum
    references = [Reference("V", "eog", S[0] + S[2]), Reference("H", "eog", S[1])]
    labels = label_sources(S, references, names=list("abcdef"))
    assert [(label.name, label.origin) for label in labels] == [
        ("blink", "correlation with V"),
        ("eye", "correlation with H"),
        ("other", ""),  # although the EOG channel records it
        ("heart", "regular pulses"),
        ("line", "spectrum"),
        ("muscle", "find_bads_muscle"),
    ]
    assert labels[0].probability == pytest.approx(0.5**0.5, abs=0.05)


def test_irregular_heart_is_found_by_phase_locking_to_another_waveform():
    rng, times = np.random.default_rng(0), np.arange(60 * 200) / 200
    onsets = np.cumsum(rng.uniform(0.5, 1.2, 80))
    ecg = np.exp(-(((times - onsets[:, None]) / 0.015) ** 2)).sum(axis=0)
    S = np.r_[[np.gradient(ecg)], rng.laplace(size=(3, len(times)))]  # uncorrelated with `ecg`
    S /= S.std(axis=1, keepdims=True)
    labels = label_sources(S, [Reference("ECG", "ecg", ecg)], list("abcd"), 200, "mag")
    assert [label.name == "heart" for label in labels] == [True, False, False, False]
    assert labels[0].origin == "find_bads_ecg"
    assert labels[0].probability > 0.5


def test_rhythm_and_evoked_response_in_meg_are_not_a_heart():
    rng, times = np.random.default_rng(0), np.arange(60 * 200) / 200
    alpha = np.sin(20 * np.pi * times) * (1 + np.sin(7 * times))
    evoked = np.exp(-(((times % 1 - 0.3) / 0.04) ** 2))
    S = np.r_[[10 * alpha, 5 * evoked], rng.laplace(size=(2, len(times)))]
    labels = label_sources(S, names=list("abcd"), fs=200, channel_type="mag")
    assert "heart" not in [label.name for label in labels]


def test_chance_correlations_of_a_short_recording_give_no_label():
    walks = np.random.default_rng(0).normal(size=(101, 300)).cumsum(axis=1)
    walks = (walks - walks.mean(axis=1, keepdims=True)) / walks.std(axis=1, keepdims=True)
    assert (abs(walks[1:] @ walks[0]) / 300 > 0.5).sum() > 10
    assert not list(iter_correlated(walks[1:], walks[0], "eye", "EOG"))


def test_probable_brain_label_is_never_overridden():
    brain, blink = Label("brain", 0.55, "ICLabel"), Label("blink", 0.9, "correlation with EOG")
    assert _select_label(brain, blink) == brain
    assert _select_label(Label("other", 0.95, "ICLabel"), blink) == blink


@pytest.mark.parametrize("montage", ["biosemi32", "colin27_1005", "easycap-M1"])
def test_positions_are_replaced_only_if_they_contradict_the_names(montage):
    names = mne.channels.make_standard_montage("biosemi32").ch_names
    info = mne.create_info(names, 100, "eeg").set_montage(montage)
    assert add_standard_positions(info) is info
    for channel in info["chs"]:
        channel["loc"][:2] = channel["loc"][1], -channel["loc"][0]
    right, front, _ = add_standard_positions(info)["chs"][names.index("Fz")]["loc"][:3]
    assert abs(right) < 0.01 < front


def test_other_signals_have_no_labels():
    X = np.random.default_rng(0).laplace(size=(2000, 3))
    assert label_components(FastICA().fit(X), X, 100, ["left", "right", "P1"]) is None
