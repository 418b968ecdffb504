"""`ica_engine.mne.clean` on simulated and real recordings."""

import mne
import numpy as np
import pytest
from scipy import signal

from ica_engine import ComplexICA, FastICA, OvercompleteICA
from ica_engine.mne import clean

from ..eeg_support import RATE, measure_residual, simulate_eeg, simulate_heartbeat
from ..support import get_data_file


@pytest.mark.parametrize(
    ("name", "frontal", "posterior"),
    [("S001R03.edf", "Fpz.", ["O1..", "Oz..", "O2.."]), ("eeglab_data.set", "FPz", ["O1", "O2"])],
)
def test_defaults_remove_real_blinks_and_keep_alpha(name, frontal, posterior):
    raw = mne.io.read_raw(get_data_file(name), verbose="error")
    both, fs = (raw, clean(raw)), raw.info["sfreq"]
    before, after = (mne.filter.filter_data(r[frontal][0][0], fs, 1, 10, verbose=0) for r in both)
    peaks = signal.find_peaks(before, 150e-6, distance=fs / 3)[0]
    assert len(peaks) >= 10
    assert abs(after[peaks].mean()) < 0.2 * before[peaks].mean()
    spectra = [r.compute_psd(fmin=8, fmax=12, picks=posterior, verbose=False) for r in both]
    assert spectra[1].data.sum() > 0.85 * spectra[0].data.sum()


def test_rare_blinks_are_found_without_iclabel(monkeypatch):
    monkeypatch.setattr("ica_engine.mne.labels._iclabel.is_iclabel_installed", lambda: False)
    raw = mne.io.read_raw(get_data_file("eeglab_data.set"), verbose="error")
    _, ica = clean(raw, FastICA(15), return_ica=True)
    (removed,) = ica.estimator_.provenance_["removed"]
    assert removed["name"] == "blink"
    assert ica.ch_names[abs(ica.get_components()[:, removed["component"]]).argmax()] == "FPz"


def test_heartbeat_injected_into_maxfiltered_meg_is_removed():
    raw = mne.io.read_raw(get_data_file("meg_maxfiltered_raw_sss.fif"), preload=True, verbose=False)
    original, beats = raw.get_data("meg"), simulate_heartbeat(raw.times, 0.6)
    scale = original.std(axis=1, keepdims=True)
    pattern = np.diff(original) @ np.random.default_rng(0).normal(size=1200)  # in the SSS space
    heart = 5 * np.outer(pattern / (pattern / scale.T).std(), beats)
    raw.apply_function(lambda x: x + heart, "meg", channel_wise=False)
    raw.apply_function(lambda x: x + 10 * x.std() * beats, "ecg")
    cleaned, ica = clean(raw, return_ica=True)
    assert measure_residual(cleaned.get_data("meg") / scale, original / scale, heart / scale) < 0.15
    assert ica.estimator_.provenance_["rank"] == 72 + 60


def test_only_the_requested_artifacts_leave_the_unfiltered_data():
    raw, brain, blink, heart = simulate_eeg()
    original = raw.get_data()
    cleaned, ica = clean(raw, return_ica=True)
    assert np.array_equal(raw.get_data(), original)
    assert np.array_equal(cleaned.get_data()[8:], original[8:])
    assert measure_residual(cleaned.get_data("eeg"), brain, blink + heart) < 0.01
    np.testing.assert_allclose(cleaned.get_data().mean(axis=1), original.mean(axis=1))
    assert sorted(ica.exclude) == sorted(ica.labels_["eog"] + ica.labels_["ecg"])
    applied = ica.apply(raw.copy(), verbose=False).get_data()
    np.testing.assert_allclose(applied, cleaned.get_data(), atol=1e-12)
    assert measure_residual(clean(raw, remove="blink").get_data("eeg"), brain + heart, blink) < 0.01
    assert np.array_equal(clean(raw, FastICA(), remove="none").get_data(), original)


def test_default_keeps_a_heart_component_with_much_other_activity():
    raw, _, _, heart = simulate_eeg()
    noise = np.random.default_rng(1).laplace(size=raw.n_times) * 0.8 * heart[0].std() / 2**0.5
    raw[:8] = (
        raw.get_data("eeg")
        + np.outer(heart.max(axis=1) + heart.min(axis=1), noise) / abs(heart[0]).max()
    )
    for remove, expected in (None, ["blink"]), ("heart", ["heart"]):
        _, ica = clean(raw, FastICA(), remove=remove, return_ica=True)
        assert [row["name"] for row in ica.estimator_.provenance_["removed"]] == expected


def test_bad_channels_and_segments_are_not_fitted():
    raw, brain, blink, heart = simulate_eeg()
    raw.info["bads"] = ["VEOG"]
    raw[:, 5 * RATE : 6 * RATE] = raw[8, :] = np.nan
    raw.set_annotations(mne.Annotations([5], [3], ["BAD_gap"]))
    cleaned, ica = clean(raw, FastICA(), remove="blink,heart", return_ica=True)
    assert ica.estimator_.provenance_["inputs"][0]["bad_spans"] == [[5 * RATE, 8 * RATE]]
    assert np.array_equal(np.isnan(cleaned.get_data()), np.isnan(raw.get_data()))
    actual, expected = cleaned.get_data("eeg")[:, 6 * RATE :], brain[:, 6 * RATE :]
    assert measure_residual(actual, expected, blink + heart) < 0.02


def test_runs_may_differ_in_rate_and_bad_channels():
    first, second = simulate_eeg(1), simulate_eeg(2)
    extra = mne.io.RawArray(
        second.raw.get_data("Fp1") / 2, mne.create_info(["Fpz"], RATE, "eeg"), verbose=False
    )
    second.raw.add_channels([extra])
    faster = mne.io.RawArray(
        first.raw.get_data(), mne.Info({**first.raw.info, "sfreq": 160.0}), verbose=False
    )
    cleaned = clean([second.raw, faster], FastICA())
    assert measure_residual(cleaned[1].get_data("eeg"), first.brain, first.blink) < 0.02
    assert (
        measure_residual(cleaned[0].get_data("Fpz"), second.brain[:1] / 2, second.blink[:1] / 2)
        < 0.02
    )


def test_epochs_stay_epochs():
    raw, brain, blink, _ = simulate_eeg()
    cleaned = clean(mne.make_fixed_length_epochs(raw, 5, verbose=False), FastICA())
    assert measure_residual(np.hstack(cleaned.get_data("eeg")), brain, blink) < 0.02


def test_artifact_that_cannot_be_labeled_is_named():
    with pytest.warns(UserWarning, match="labeled as eye, .* no EOG channel, .* fewer than 12"):
        clean(simulate_eeg().raw.pick("eeg"), FastICA())


def test_invalid_arguments_are_named():
    raw = simulate_eeg(seconds=5).raw
    with pytest.raises(ValueError, match="'brain' is not one of blink, eye"):
        clean(raw, remove=["brain"])
    with pytest.raises(ValueError, match="min_probability"):
        clean(raw, min_probability=0.2)
    with pytest.raises(TypeError, match="ComplexICA is complex"):
        clean(raw, ComplexICA(2))
    with pytest.raises(TypeError, match="OvercompleteICA"):
        clean(raw, OvercompleteICA())
    with pytest.raises(TypeError, match="Raw or Epochs"):
        clean(raw.get_data())
    info = mne.create_info(["a", "b"], RATE, "misc")
    with pytest.raises(ValueError, match="no EEG or MEG"):
        clean(mne.io.RawArray(raw.get_data()[:2], info, verbose=False))
