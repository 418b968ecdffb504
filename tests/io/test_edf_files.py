"""EDF and BDF files, against the values that the EDF+ specification gives them."""

import datetime

import edfio
import mne
import numpy as np
import pytest

from ica_engine import FastICA, io

from ..support import get_data_file, make_mixture

X = 10 * make_mixture(3, 1000).X


def write_signals(path, rates, annotations=None, **options):
    """Write 10 s of noise in microvolts for each label in `rates`."""
    is_bdf, rng = path.suffix == ".bdf", np.random.default_rng(0)
    file_class, signal_class = (
        (edfio.Bdf, edfio.BdfSignal) if is_bdf else (edfio.Edf, edfio.EdfSignal)
    )
    signals = [
        signal_class(rng.laplace(size=10 * rate), rate, label=label, physical_dimension="uV")
        for label, rate in rates.items()
    ]
    file_class(signals, annotations=annotations, **options).write(path)
    return {signal.label: 1e-6 * signal.data for signal in signals}


def test_real_file_matches_mne():
    recording = io.read(path := get_data_file("S001R03.edf"))
    raw = mne.io.read_raw_edf(path, verbose="error")
    np.testing.assert_allclose(recording.data, raw.get_data().T, rtol=0, atol=1e-18)
    for key in "meas_date", "highpass", "lowpass", "ch_names":
        assert recording.info[key] == raw.info[key]


@pytest.mark.parametrize(
    ("rates", "expected"),
    [
        (
            {"EEG Fpz-Cz": 100, "EEG Pz-Oz": 100, "EOG horizontal": 100, "Resp oro-nasal": 1}
            | {"EMG submental": 1, "Temp rectal": 1, "Event marker": 1},
            ("EEG Fpz-Cz", "EEG Pz-Oz"),
        ),
        ({"Mic": 2000, "C3-M2": 128, "C4-M1": 128, "ECG": 512}, ("C3-M2", "C4-M1")),
        ({"x": 2, "y": 2, "z": 2, "left": 200, "right": 200}, ("left", "right")),
        ({"ECG I": 500, "ECG II": 500, "Resp chest": 10}, ("ECG I", "ECG II")),
    ],
)
def test_mixed_rates_select_the_signals(tmp_path, rates, expected):
    signals = write_signals(tmp_path / "in.edf", rates)
    recording = io.read(tmp_path / "in.edf")
    assert (recording.channels, recording.rate) == (expected, rates[expected[0]])
    assert set(recording.left_out) == set(rates) - set(expected)
    np.testing.assert_allclose(recording.data.T, [signals[name] for name in expected])


def test_selection_or_model_sets_the_rate(tmp_path):
    signals = write_signals(path := tmp_path / "in.bdf", {"Fz": 200, "a": 50, "Cz": 200, "b": 50})
    model = FastICA().fit(io.read(path, channels=["b", "a"]).data)
    model.feature_names_in_ = np.array(["b", "a"], object)
    for options in {"channels": [3, 1]}, {"exclude": ["Fz", "Cz"]}, {"model": model}:
        recording = io.read(path, **options)
        assert (sorted(recording.channels), recording.rate) == (["a", "b"], 50)
    io.write(tmp_path / "out.bdf", recording.data / 2, like=recording)
    for signal, factor in zip(
        edfio.read_bdf(tmp_path / "out.bdf").signals, [1, 0.5] * 2, strict=True
    ):
        atol = 0 if factor == 1 else 1e-12
        np.testing.assert_allclose(1e-6 * signal.data, factor * signals[signal.label], 0, atol)


@pytest.mark.parametrize(
    ("unit", "scale"),
    [(b"mV", 1e-3), (b"nV", 1e-9), (b"UV", 1e-6), (b"\xb5V", 1e-6), ("μV".encode(), 1e-6)],
)
def test_units_are_converted_in_both_directions(tmp_path, unit, scale):
    signals = write_signals(path := tmp_path / "in.edf", {"Fz": 100, "Cz": 100})
    path.write_bytes(path.read_bytes().replace(b"uV      ", unit.ljust(8), 1))
    recording = io.read(path)
    np.testing.assert_allclose(recording.data[:, 0], 1e6 * scale * signals["Fz"])
    with pytest.warns(UserWarning, match="physical range"):
        io.write(tmp_path / "out.edf", 3 * recording.data, like=recording)
    actual = io.read(tmp_path / "out.edf").data[:, 0]
    np.testing.assert_allclose(actual, 3 * recording.data[:, 0], atol=1e-3 * scale)


def test_unknown_label_in_another_unit_is_left_out(tmp_path):
    write_signals(path := tmp_path / "in.edf", {"Cannula": 100, "Fz": 100, "Cz": 100, "X1": 100})
    path.write_bytes(path.read_bytes().replace(b"uV      ", b"cmH2O   ", 1))
    assert io.read(path).left_out == {"Cannula": "misc channel"}


@pytest.mark.parametrize(("suffix", "encoding"), [(".edf", "utf-8"), (".bdf", "latin1")])
def test_gaps_split_the_recording_and_shift_the_annotations(tmp_path, suffix, encoding):
    path, placeholder = tmp_path / f"in{suffix}", edfio.EdfAnnotation(0, None, "x" * 50)
    start = {"recording": edfio.Recording(startdate=datetime.date(2020, 2, 3))}
    write_signals(path, {"Fz": 100, "Cz": 100}, [placeholder], **start)
    content = path.read_bytes().replace(b"DF+C", b"DF+D")
    records = np.frombuffer(content[1024:], "u1").reshape(10, -1).copy()
    texts = {2: "+2.75\x1560\x14BAD across\x14\0", 8: "+98.5\x14Gähnen\x14tone\x14\0"}
    for index, record in enumerate(records[:, 600 if suffix == ".bdf" else 400 :]):
        onset = 0.25 + index + 59 * (index >= 3) + 31 * (index >= 6)
        text = f"+{onset}\x14\x14\0{texts.get(index, '')}".encode(encoding)
        record[:] = list(text.ljust(len(record), b"\0"))
    path.write_bytes(content[:1024] + records.tobytes())

    recording = io.read(path)
    assert recording.spans == (slice(0, 250), slice(350, 600), slice(600, 1000))
    io.write(tmp_path / "out.fif", recording.data, like=recording)
    raw = mne.io.read_raw_fif(tmp_path / "out.fif", verbose="error")
    assert raw.annotations.description[-2:].tolist() == ["Gähnen", "tone"]
    assert raw.annotations.onset[-1] == pytest.approx(8.25)
    assert raw.info["meas_date"].date() == datetime.date(2020, 2, 3)
    assert io.read(tmp_path / "out.fif").spans == recording.spans
    io.write(path.with_stem("out"), recording.data / 2, like=recording)
    assert io.read(path.with_stem("out")).spans == recording.spans


@pytest.mark.parametrize("ranges", [{}, {"physical_range": (0, 1), "digital_range": (0, 1)}])
def test_flat_channel_receives_new_values(tmp_path, ranges):
    signals = [edfio.EdfSignal(x, 100, physical_dimension="mV") for x in X.T[:2]]
    signals.append(edfio.EdfSignal(np.zeros(1000), 100, physical_dimension="mV", **ranges))
    edfio.Edf(signals).write(tmp_path / "in.edf")
    with pytest.warns(UserWarning, match="physical range of 2 "):
        io.write(tmp_path / "out.edf", 1e-3 * X, like=io.read(tmp_path / "in.edf"))
    actual = edfio.read_edf(tmp_path / "out.edf").signals[2].data
    np.testing.assert_allclose(actual, X[:, 2], atol=np.ptp(X) / 2**16)


def test_samples_beyond_the_declared_range_keep_the_header(tmp_path):
    counts = np.rint(20 * X.T).astype("i2")
    ranges = {"physical_range": (-9999, 9999), "digital_range": (-9999, 9999)}
    edfio.Edf([edfio.EdfSignal.from_digital(c, 100, **ranges) for c in counts]).write(
        path := tmp_path / "in.edf"
    )
    header = path.read_bytes()[:1024].replace(b"9999", b"10  ")
    path.write_bytes(header + path.read_bytes()[1024:])
    recording = io.read(path)
    io.write(tmp_path / "out.edf", recording.data[::-1], like=recording)
    assert (tmp_path / "out.edf").read_bytes()[:1024] == header
    np.testing.assert_array_equal(io.read(tmp_path / "out.edf").data, counts.T[::-1])
    with pytest.raises(ValueError, match="NaN"):
        io.write(tmp_path / "out.edf", recording.data * np.nan, like=recording)


def test_montage_matches_prefixed_labels(tmp_path):
    write_signals(tmp_path / "in.edf", {"EEG FP1-REF": 100, "EEG O2": 100})
    front, back = (c["loc"] for c in io.read(tmp_path / "in.edf", montage="biosemi64").info["chs"])
    assert front[1] > 0 > back[1]
