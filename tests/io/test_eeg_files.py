"""The formats that MNE reads."""

import edfio
import mne
import numpy as np
import pytest
import scipy.io

from ica_engine import io

from ..support import make_mixture

X = 10 * make_mixture(3, 1000).X
NAMES = ("EEG Fz", "EEG Cz", "EEG Pz")


def write_edf(path):
    file_class, signal = (
        (edfio.Bdf, edfio.BdfSignal) if path.suffix == ".bdf" else (edfio.Edf, edfio.EdfSignal)
    )
    eeg = {"physical_range": (-500, 500), "physical_dimension": "uV"}
    signals = [
        signal(np.sin(np.arange(2000)), 200, label="Pulse"),
        *(signal(x, 100, label=name, **eeg) for name, x in zip(NAMES, X.T, strict=True)),
        signal(X[::-1, 0], 100, label="ECG II"),
        signal.from_digital(
            (np.arange(1000) % 90 == 0).astype(signal._digital_dtype), 100, label="Status"
        ),
    ]
    annotations = [
        edfio.EdfAnnotation(2, 1.5, "BAD movement"),
        edfio.EdfAnnotation(5, None, "tone"),
    ]
    file_class(signals, patient=edfio.Patient(name="Someone"), annotations=annotations).write(path)


@pytest.mark.parametrize(("suffix", "step"), [(".edf", 1000 / 2**16), (".bdf", 1000 / 2**24)])
def test_edf_copy_changes_only_selected_samples(tmp_path, suffix, step):
    write_edf(path := tmp_path / f"in{suffix}")
    recording = io.read(path)
    assert (recording.channels, recording.rate) == (NAMES, 100)
    assert recording.left_out == {
        "ECG II": "ecg channel",
        "Status": "trigger",
        "Pulse": "at 200 Hz",
    }
    assert recording.spans == (slice(0, 200), slice(350, 1000))
    np.testing.assert_allclose(recording.data * 1e6, X, atol=step)
    with pytest.raises(ValueError, match="Pulse is at 200 Hz"):
        io.read(path, channels=["Pulse", "EEG Cz"])

    io.write(path.with_stem("half"), recording.data / 2, like=recording)
    half = io.read(path.with_stem("half"))
    np.testing.assert_allclose(half.data, recording.data / 2, rtol=0, atol=0.51e-6 * step)
    io.write(path.with_stem("again"), recording.data, like=half)
    assert path.with_stem("again").read_bytes() == path.read_bytes()

    with pytest.warns(UserWarning, match="physical range"):
        io.write(path.with_stem("large"), recording.data * 50, like=recording)
    large = io.read(path.with_stem("large")).data
    np.testing.assert_allclose(large, recording.data * 50, rtol=0, atol=50e-6 * step)


def create_raw():
    info = mne.create_info(["Fz", "Cz", "Pz", "EOG", "STI 014"], 100, ["eeg"] * 3 + ["eog", "stim"])
    info["bads"] = ["Cz"]
    data = np.vstack([X.T * 1e-6, X[::-1, 0] * 1e-6, np.arange(1000) % 200 == 50])
    raw = mne.io.RawArray(data, info, first_samp=300, verbose=False)
    return raw.set_annotations(mne.Annotations([1, 6], [1, 0], ["bad blink", "tone"]))


def test_fif_preserves_other_channels_annotations_and_precision(tmp_path):
    create_raw().save(tmp_path / "in_raw.fif", fmt="double", verbose=False)
    recording = io.read(tmp_path / "in_raw.fif")
    assert recording.info.ch_names == ["Fz", "Pz"]
    assert recording.left_out == {"Cz": "marked bad", "EOG": "eog channel", "STI 014": "trigger"}
    assert recording.spans == (slice(0, 100), slice(200, 1000))
    io.write(tmp_path / "out.fif", -recording.data, like=recording)
    copy = mne.io.read_raw_fif(tmp_path / "out.fif", verbose="error")
    np.testing.assert_array_equal(copy.get_data().T, create_raw().get_data().T * [-1, 1, -1, 1, 1])
    assert (copy.first_samp, copy.info["bads"], len(copy.annotations)) == (300, ["Cz"], 2)


def test_fif_epochs_round_trip(tmp_path):
    events = [[650, 0, 1], [850, 0, 2]]
    epochs = mne.Epochs(create_raw(), events, tmin=0, tmax=0.99, baseline=None, verbose=False)
    epochs.save(tmp_path / "in-epo.fif", verbose=False)
    recording = io.read(tmp_path / "in-epo.fif")
    assert recording.spans == (slice(0, 100), slice(100, 200))
    io.write(tmp_path / "out-epo.fif", -recording.data, like=recording)
    copy = mne.read_epochs(tmp_path / "out-epo.fif", verbose=False)
    np.testing.assert_allclose(copy.get_data()[1, 0], -1e-6 * X[550:650, 0], rtol=1e-6)
    assert copy.events.tolist() == events


@pytest.mark.parametrize(("nested", "n_epochs"), [(True, 1), (False, 1), (True, 2)])
def test_eeglab_preserves_fields_and_input_fdt(tmp_path, nested, n_epochs):
    X.astype("<f4").tofile(tmp_path / "in.fdt")
    n_times = 1000 // n_epochs
    events = [("tone", 1.0 + i * n_times, i + 1.0) for i in range(2)]
    fields = {
        "data": "in.fdt",
        **{"nbchan": 3.0, "pnts": n_times, "trials": n_epochs, "srate": 100.0, "xmin": 0.0},
        "xmax": (n_times - 1) / 100,
        "chanlocs": np.rec.fromarrays([np.array(["Fz", "Cz", "Pz"], object)], names="labels"),
        "event": np.rec.fromrecords(events[:n_epochs], names="type,latency,epoch"),
        "epoch": np.rec.fromrecords(
            [(i + 1.0, "tone", 0.0) for i in range(n_epochs)], names="event,eventtype,eventlatency"
        ),
        "history": "pop_reref",
    }
    scipy.io.savemat(tmp_path / "in.set", {"EEG": fields} if nested else fields, appendmat=False)
    recording = io.read(tmp_path / "in.set")
    assert tmp_path / "in.fdt" in recording.paths
    io.write(tmp_path / "out.set", -recording.data, like=recording)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "in.fdt", "<f4"), X.astype("f4").ravel())
    np.testing.assert_allclose(io.read(tmp_path / "out.set").data, -1e-6 * X, rtol=1e-6)
    copy = scipy.io.loadmat(tmp_path / "out.set", simplify_cells=True)
    assert copy.get("EEG", copy)["history"] == "pop_reref"
    scipy.io.savemat(tmp_path / "in.set", fields | {"trials": 10**6}, appendmat=False)
    with pytest.raises(ValueError, match="too short for its 1000000 epochs"):
        io.read(tmp_path / "in.set")


def test_montage_sets_electrode_positions(tmp_path):
    np.savez(tmp_path / "in.npz", x=X, channels=["FZ", "Cz..", "other"])
    (tmp_path / "cap.locs").write_text("1 0 0.25 Fz\n2 90 0 Cz\n3 180 0.25 Pz\n4 90 0.5 T8\n")
    info = io.read(tmp_path / "in.npz", montage=tmp_path / "cap.locs").info
    front, top, unknown = (channel["loc"][:3] for channel in info["chs"])
    assert front[1] > top[1]
    assert np.isnan(unknown).all()
