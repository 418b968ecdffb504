"""An EEGLAB copy stores the model, and FIF sources keep the annotations and epochs."""

import mne
import numpy as np
import pandas as pd
import pytest
from scipy.io import loadmat, savemat

from ica_engine import FastICA, io, load
from ica_engine.cli import main

from ..support import get_data_file, make_mixture

NAMES = ["STI 014", "Fz", "EOG", "Cz", "Pz", "Oz"]


def make_raw(first_samp=0):
    values = 1e-5 * make_mixture(6, 2000).X.T * np.sign(np.arange(6))[:, None]
    info = mne.create_info(NAMES, 100, ["stim", "eeg", "eog", "eeg", "eeg", "eeg"])
    return mne.io.RawArray(values, info, first_samp, verbose="error")


def make_epochs(raw):
    events = np.c_[raw.first_samp + np.arange(100, 1900, 200), [0] * 9, [1, 2, 1] * 3]
    metadata = pd.DataFrame({"response_time": np.arange(9) / 10})
    options = {"baseline": None, "metadata": metadata, "preload": True, "verbose": "error"}
    return mne.Epochs(raw, events, {"left": 1, "right": 2}, -0.5, 1, **options).drop([3])


def assert_stores_model(path, model, X, names):
    """The sources by EEGLAB's formula in µV, and by MNE in volts, equal the model's."""
    ica = mne.preprocessing.read_ica_eeglab(path, verbose="warning")
    assert ica.ch_names == list(names)
    expected, fields = model.transform(X), loadmat(path, simplify_cells=True)
    fields = fields.get("EEG", fields)
    raw = mne.io.RawArray(X.T, ica.info, verbose="error")
    for sources in (
        1e6 * ica.get_sources(raw).get_data().T,
        1e6 * X @ (fields["icaweights"] @ fields["icasphere"]).T,
    ):
        np.testing.assert_allclose(
            sources - sources.mean(0), expected - expected.mean(0), atol=1e-4
        )
    np.testing.assert_allclose(fields["icawinv"], 1e6 * model.mixing_, rtol=1e-4, atol=1e-6)
    return fields


@pytest.mark.filterwarnings("ignore:.*did not converge")
def test_remove_stores_the_model_in_real_eeglab_file(tmp_path):
    path, output = get_data_file("eeglab_data.set"), tmp_path / "cleaned.set"
    options = ["--method=fastica", "--components=10", "--max-iter=5", "--no-report", "--quiet"]
    assert main(["separate", str(path), f"--out={tmp_path}", *options]) == 0
    assert (
        main(["remove", str(path), f"--model={tmp_path}", "--components=1", f"--out={output}"]) == 0
    )
    model, recording = load(tmp_path / "model.npz"), io.read(path)
    del model.feature_names_in_
    assert (
        len(assert_stores_model(output, model, recording.data, recording.channels)["event"]) == 154
    )
    sources = mne.io.read_raw(tmp_path / "sources.fif", verbose="error")
    original = mne.io.read_raw(path, verbose="error").annotations
    np.testing.assert_allclose(sources.annotations.onset, original.onset, atol=1e-4)


@pytest.mark.parametrize("is_epochs", [False, True])
@pytest.mark.parametrize("layout", ["converted", "flat", "nested"])
def test_missing_fields_are_added_and_stale_results_cleared(tmp_path, is_epochs, layout):
    inst = make_epochs(make_raw()) if is_epochs else make_raw()
    if layout == "converted":
        inst.save(path := tmp_path / "input.fif", verbose="error")
    else:
        inst.export(path := tmp_path / "input.set", verbose="error")
        fields = {key: value for key, value in loadmat(path).items() if key[0] != "_"}
        fields |= {"etc": {"ic_classification": np.ones((9, 7)), "note": "kept"}, "reject": []}
        savemat(path, {"EEG": fields} if layout == "nested" else fields)
    recording = io.read(path)
    model = FastICA(3).fit(recording.data)
    io.write(tmp_path / "output.set", recording.data, like=recording, model=model)
    fields = assert_stores_model(tmp_path / "output.set", model, recording.data, recording.channels)
    np.testing.assert_allclose(io.read(tmp_path / "output.set").data, recording.data, atol=1e-10)
    if layout != "converted":
        assert (fields["etc"]["ic_classification"].size, fields["etc"]["note"]) == (0, "kept")
    with pytest.raises(ValueError, match="model has 2 channels"):
        io.write(
            tmp_path / "x.set",
            recording.data,
            recording,
            model=FastICA().fit(recording.data[:, :2]),
        )


@pytest.mark.parametrize("date", [None, 1_600_000_000])
@pytest.mark.parametrize("is_epochs", [False, True])
def test_sources_keep_annotations_and_epochs(tmp_path, caplog, capsys, date, is_epochs):
    raw = make_raw(first_samp=250).set_meas_date(date)
    raw.set_annotations(mne.Annotations([1, 5.2], [0.5, 0], ["eyes", "pop"], ch_names=[[], ["Fz"]]))
    (make_epochs(raw) if is_epochs else raw).save(path := tmp_path / "input.fif", verbose="error")
    recording = io.read(path)
    capsys.readouterr(), caplog.clear()
    io.write_sources(tmp_path / "sources.fif", 1e5 * recording.data, like=recording)
    assert not any([*capsys.readouterr(), caplog.text])
    read = mne.read_epochs if is_epochs else mne.io.read_raw
    expected, actual = (read(file, verbose="error") for file in (path, tmp_path / "sources.fif"))
    np.testing.assert_allclose(actual.get_data(), 1e5 * expected.get_data("eeg"))
    np.testing.assert_array_equal(actual.times, expected.times)
    for name in "onset", "duration", "description", "orig_time":
        np.testing.assert_equal(
            getattr(actual.annotations, name), getattr(expected.annotations, name)
        )
    for name in ("events", "event_id", "drop_log") if is_epochs else ("first_samp",):
        np.testing.assert_equal(getattr(actual, name), getattr(expected, name))
    assert not is_epochs or actual.metadata.equals(expected.metadata)
