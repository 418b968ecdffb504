"""BrainVision, the read-only formats of MNE, FIF details, and conversions among them."""

import mne
import numpy as np
import pytest

from ica_engine import io

from ..support import get_data_file, make_mixture
from .test_eeg_files import create_raw

COUNTS = np.rint(300 * make_mixture(4, 1000).X).astype("<i2")
HEADER = """Brain Vision Data Exchange Header File Version 1.0
; Größe of the cap: 56
[Common Infos]
Codepage=UTF-8
DataFile=in.dat
MarkerFile=in.vmrk
DataFormat={}
DataOrientation={}
DataPoints=1000
NumberOfChannels=4
SamplingInterval=10000
{}
[Channel Infos]
Ch1=Fz,Cz,0.1,µV
Ch2=Pz,Cz,0.5,µV
Ch3=ECG,,0.0488281,mV
Ch4=Oz,Cz,0.1,µV
"""
MARKERS = """Brain Vision Data Exchange Marker File, Version 1.0
[Common Infos]
Codepage=UTF-8
DataFile=in.dat
[Marker Infos]
Mk1=New Segment,,1,1,0,20200203101112000000
Mk2=Stimulus,S  7,30,1,0
Mk3=Bad Interval,Userdefined,201,50,0
Mk4=New Segment,,601,1,0,20200203101512000000
"""
STEPS = np.array([0.1e-6, 0.5e-6, 0.0488281e-3, 0.1e-6])


def write_brainvision(directory, data_format="BINARY", orientation="MULTIPLEXED"):
    if data_format == "ASCII":
        section = "[ASCII Infos]\nDecimalSymbol=.\nSkipLines=0\nSkipColumns=0"
        np.savetxt(directory / "in.dat", COUNTS, "%d")
    else:
        section = "[Binary Infos]\nBinaryFormat=INT_16"
        (COUNTS.T if orientation == "VECTORIZED" else COUNTS).tofile(directory / "in.dat")
    (directory / "in.vmrk").write_text(MARKERS, "utf-8")
    (directory / "in.vhdr").write_text(HEADER.format(data_format, orientation, section), "utf-8")
    return directory / "in.vhdr"


@pytest.mark.parametrize("factor", [-1, 1000], ids=["fits int16", "needs float32"])
@pytest.mark.parametrize(
    "layout", [("BINARY", "MULTIPLEXED"), ("BINARY", "VECTORIZED"), ("ASCII", "MULTIPLEXED")]
)
def test_brainvision_copy_changes_only_the_signals(tmp_path, layout, factor):
    path = write_brainvision(tmp_path, *layout)
    recording = io.read(path.with_suffix(".dat"))
    assert (recording.channels, recording.rate) == (("Fz", "Pz", "Oz"), 100)
    assert recording.spans == (slice(0, 200), slice(250, 600), slice(600, 1000))
    io.write(tmp_path / "out.vhdr", factor * recording.data, like=recording)
    copy = mne.io.read_raw_brainvision(tmp_path / "out.vhdr", verbose="error").get_data().T
    np.testing.assert_allclose(copy, COUNTS * STEPS * [factor, factor, 1, factor], rtol=1e-12)
    np.testing.assert_array_equal(copy[:, 2:3], recording.get_channels(["ECG"]))
    assert (tmp_path / "out.vmrk").read_text("utf-8") == MARKERS.replace("in.dat", "out.eeg")
    if (layout[0], factor) == ("BINARY", -1):
        expected = path.read_bytes().replace(b"in.dat", b"out.eeg").replace(b"in.v", b"out.v")
        assert (tmp_path / "out.vhdr").read_bytes() == expected


def test_brainvision_parts_are_protected_and_checked(tmp_path):
    path = write_brainvision(tmp_path).rename(tmp_path / "renamed.vhdr")
    recording = io.read(path)
    with pytest.raises(FileExistsError, match=r"in\.vmrk is the input"):
        io.write(tmp_path / "in.vhdr", recording.data, like=recording)
    (tmp_path / "in.dat").write_bytes(COUNTS[:-1].tobytes())
    with pytest.raises(ValueError, match=r"7,992 bytes in in\.dat"):
        io.read(path)


def write_persyst(directory):
    COUNTS.tofile(directory / "in.dat")
    (directory / "in.lay").write_text(
        "[FileInfo]\nFile=in.dat\nFileType=Interleaved\nSamplingRate=100\nHeaderLength=0\n"
        "Calibration=0.5\nWaveformCount=4\nDataType=0\n[Patient]\nSex=m\nHand=r\nBirthDate=-\n"
        "TestDate=02/03/2020\nTestTime=10:11:12\n[ChannelMap]\nFz=1\nPz=2\nECG=3\nOz=4\n"
        "[Comments]\n0.29,0.0,0,100,tone\n2.0,0.5,0,100,BAD movement\n"
    )
    return directory / "in.lay"


@pytest.mark.parametrize("suffix", [".fif", ".edf", ".bdf", ".set", ".vhdr"])
def test_read_only_format_is_converted(tmp_path, suffix):
    recording = io.read(write_persyst(tmp_path))
    assert (recording.suffix, recording.left_out) == (".fif", {"ECG": "ecg channel"})
    io.write(path := tmp_path / f"out{suffix}", -recording.data, like=recording)
    raw = mne.io.read_raw(path, verbose="error")
    np.testing.assert_allclose(raw.get_data().T / 0.5e-6, COUNTS * [-1, -1, 1, -1], atol=0.1)
    np.testing.assert_allclose(raw.annotations.onset, [0.29, 2], atol=1e-5)
    assert io.read(path).spans == (slice(0, 200), slice(250, 1000))
    with pytest.raises(ValueError, match="Cannot write"):
        io.write(tmp_path / "out.lay", recording.data, like=recording)


@pytest.mark.parametrize("suffix", [".edf", ".bdf", ".set", ".vhdr"])
@pytest.mark.filterwarnings("ignore:Encountered unsupported non-voltage")
def test_export_keeps_trigger_codes(tmp_path, suffix):
    raw = create_raw().rename_channels({"STI 014": "Status"} if "df" in suffix else {})
    codes = np.arange(1000) // 10 % 7 * 41.0
    raw.apply_function(lambda _: codes, picks="stim").save(tmp_path / "in_raw.fif", verbose=False)
    recording = io.read(tmp_path / "in_raw.fif")
    io.write(path := tmp_path / f"out{suffix}", recording.data, like=recording)
    actual = mne.io.read_raw(path, verbose="error").get_data()[4]
    np.testing.assert_allclose(actual, codes, rtol=1e-6)
    assert io.read(path).spans == recording.spans


def test_export_refuses_what_the_format_lacks(tmp_path):
    raw = create_raw().rename_channels({"Fz": "a very long channel name"})
    raw.save(tmp_path / "long_raw.fif", verbose=False)
    mne.make_fixed_length_epochs(raw, verbose=False).save(tmp_path / "in-epo.fif", verbose=False)
    raw.set_channel_types({"Pz": "mag"}, on_unit_change="ignore").save(tmp_path / "meg_raw.fif")
    for name, cause in ("long_raw", "16 ASCII"), ("in-epo", "no epochs"), ("meg_raw", "no MEG"):
        recording = io.read(tmp_path / f"{name}.fif")
        with pytest.raises(ValueError, match=cause):
            io.write(tmp_path / "out.edf", recording.data, like=recording)


@pytest.mark.parametrize("is_active", [False, True])
def test_epochs_are_read_and_copied_as_stored(tmp_path, is_active):
    info = mne.create_info(["Fz", "Cz", "Pz", "R"], 100, ["eeg"] * 3 + ["ref_meg"])
    raw = mne.io.RawArray(1e-6 * COUNTS.T, info).set_eeg_reference(projection=True)
    epochs = mne.make_fixed_length_epochs(raw, proj=is_active, preload=True)
    epochs.info["bads"] = ["Pz"]
    epochs.save(tmp_path / "in-epo.fif", fmt="double")
    recording = io.read(tmp_path / "in-epo.fif")
    io.write(tmp_path / "out-epo.fif", -recording.data, like=recording)
    copy = mne.read_epochs(tmp_path / "out-epo.fif", proj=False)
    np.testing.assert_array_equal(copy.get_data(), epochs.get_data() * [[-1], [-1], [1], [1]])
    assert copy.info["projs"][0]["active"] == is_active


def test_split_epochs_list_all_parts(tmp_path):
    info = mne.create_info(4, 100, "eeg")
    epochs = mne.EpochsArray(np.random.default_rng(0).laplace(size=(60, 4, 1000)), info)
    parts = epochs.save(tmp_path / "in-epo.fif", split_size="1.5MB", fmt="double")
    assert len(parts) > 2
    assert io.read(parts[0]).paths == tuple(parts)


def test_real_meg_copy_is_exact(tmp_path):
    recording = io.read(get_data_file("meg_maxfiltered_raw_sss.fif"))
    io.write(tmp_path / "out.fif", recording.data, like=recording)
    np.testing.assert_allclose(io.read(tmp_path / "out.fif").data, recording.data, rtol=1e-15)


def test_nicolet_is_not_read_as_text(tmp_path):
    COUNTS.tofile(tmp_path / "in.data")
    (tmp_path / "in.head").write_text(
        "elec_names=[Fz,Pz,ECG,Oz]\nconversion_factor=0.5\nsample_freq=100\nnum_samples=1000\n"
        "start_ts=2020-02-03 10:11:12.000\nnum_channels=4\n"
    )
    np.testing.assert_allclose(io.read(tmp_path / "in.data").data, 0.5e-6 * COUNTS[:, [0, 1, 3]])


def test_marker_file_without_its_header_is_rejected(tmp_path):
    write_brainvision(tmp_path).unlink()
    with pytest.raises(FileNotFoundError, match=r"needs its header .*in\.vhdr"):
        io.read(tmp_path / "in.vmrk")
