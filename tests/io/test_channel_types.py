"""Only signals are fitted and rewritten, in every format that names its channels."""

import mne
import numpy as np
import pytest

from ica_engine import io

RNG = np.random.default_rng(0)


def write_named_channels(path, names):
    X = RNG.laplace(size=(200, len(names)))
    if path.suffix == ".csv":
        np.savetxt(path, X, delimiter=",", header=",".join(names), comments="")
    elif path.suffix == ".npz":
        np.savez(path, data=X, ch_names=names)
    else:
        raw = mne.io.RawArray(X.T, mne.create_info(names, 100, "eeg"), verbose=False)
        raw.save(path, fmt="double", verbose="error")
    return X


@pytest.mark.parametrize(
    ("signals", "auxiliary"),
    [
        ("Fz,Cz", "ECG,VEOGb,EOG(L),ChinEMG,acc1,acc2,acc3,GyroX"),
        ("EEG FP1-REF,EEG T1-REF", "EEG EKG1-REF,EEG ROC-REF,PHOTIC-REF"),
        ("C3-M2,C4-M1", "E1-M2,Chin,THOR RES,Airflow,SpO2,Position"),
        ("RAW_TP9,RAW_AF7", "Delta_TP9,AUX_RIGHT,Accelerometer_X,HSI_TP9,Battery"),
        ("EEG.AF3,EEG.T7", "EEG.Counter,TIME_STAMP_ms,EEG.Interpolated,CQ.AF3,MOT.Q0"),
        ("EXG Channel 0,EXG Channel 1,EXG Channel 2", "Accel Channel 0,Accel Channel 1"),
        ("A1,A2,B1,B2,EXG1", "GSR1,Resp,Plet"),
        ("ECG1,ECG2,ECG3", "Resp"),
        ("acc_x,acc_y,gyro_x,gyro_y", ""),
        ("thorax1,abdomen1,abdomen2,direct", ""),
        ("temp,flow,position,geography,accuracy,response", ""),
    ],
)
def test_auxiliary_channels_are_left_out(tmp_path, signals, auxiliary):
    write_named_channels(tmp_path / "in.npz", f"{signals},{auxiliary}".strip(",").split(","))
    recording = io.read(tmp_path / "in.npz")
    assert (",".join(recording.channels), ",".join(recording.left_out)) == (signals, auxiliary)


@pytest.mark.parametrize("suffix", [".csv", ".npz", ".fif"])
def test_left_out_channels_keep_their_type_and_samples(tmp_path, suffix):
    X = write_named_channels(path := tmp_path / f"in{suffix}", ["Fp1", "HEOG", "Cz", "EKG"])
    recording = io.read(path)
    assert recording.left_out == {"HEOG": "eog channel", "EKG": "ecg channel"}
    assert recording.channel_types == {"Fp1": "eeg", "HEOG": "eog", "Cz": "eeg", "EKG": "ecg"}
    io.write(path.with_stem("out"), -recording.data, like=recording)
    actual = io.read(path.with_stem("out")).get_channels(["Fp1", "HEOG", "Cz", "EKG"])
    np.testing.assert_array_equal(actual, X * [-1, 1, -1, 1])


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_timestamps_are_exact(tmp_path, dtype):
    table = RNG.integers(1000, 9000, (200, 3)).astype(dtype)
    table[:, 0] = 1_700_000_000_000_000_001 + 3_906_251 * np.arange(200)
    np.savez(tmp_path / "in.npz", table=table)
    recording = io.read(tmp_path / "in.npz")
    io.write(tmp_path / "out.npz", recording.data + 0.75, like=recording)
    with np.load(tmp_path / "out.npz") as copy:
        np.testing.assert_array_equal(copy["table"], table + dtype([0, 1, 1]), strict=True)
    with pytest.raises(ValueError, match="does not fit"):
        io.write(tmp_path / "out.npz", recording.data * -1e30, like=recording)
