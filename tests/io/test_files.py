"""Reading array, audio and image files, and preserving their content in a copy."""

import struct
import zipfile

import h5py
import numpy as np
import pytest
import scipy.io
import soundfile
from PIL import Image

from ica_engine import io

from ..support import get_data_file, make_mixture

X = make_mixture(3, 600).X
NAMES = ("a", "bb", "c")
EOG_LEFT_OUT = {"EOG1": "eog channel", "EOG2": "eog channel"}


@pytest.mark.parametrize(
    ("name", "shape", "rate", "left_out"),
    [
        ("foetal_ecg.dat", (2500, 8), 500, {"0": "time"}),
        ("eeglab_data.set", (30504, 30), 128, EOG_LEFT_OUT),
        ("eeglab_data.fdt", (30504, 30), 128, EOG_LEFT_OUT),
        ("S001R03.edf", (20000, 64), 160, {}),
        ("meg_empty_room_raw.fif", (900, 306), 90, {}),
        ("speech_198.wav", (160000, 1), 16000, {}),
        ("bearing_outer_130.mat", (121991, 3), None, {}),
        ("bearing_healthy_97.npz", (243938, 2), 48000, {}),
        ("H-H1_LOSC_4_V2-1126259446-32.hdf5", (131072, 1), 4096, {}),
        ("magic04.data", (19020, 10), None, {"10": "text"}),
        ("Khan_xtrain.csv", (63, 2308), None, {}),
        ("chelsea.png", (135300, 1), None, {}),
    ],
)
def test_real_file_round_trips(tmp_path, name, shape, rate, left_out):
    recording = io.read(get_data_file(name))
    assert (recording.data.shape, recording.rate, recording.left_out) == (shape, rate, left_out)
    io.write(path := tmp_path / f"copy{recording.suffix}", recording.data[::-1], like=recording)
    copy = io.read(path)
    np.testing.assert_allclose(copy.data, recording.data[::-1], rtol=2e-7)
    assert (copy.channels, copy.rate, copy.left_out) == (recording.channels, rate, left_out)


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5", ".csv", ".fif", ".NPZ"])
def test_conversion_preserves_names_and_rate(tmp_path, suffix):
    np.savez(tmp_path / "in.npz", eeg=X.T, ch_names=NAMES, fs=250.5, mixing=np.eye(3))
    io.write(tmp_path / f"out{suffix}", -X, like=io.read(tmp_path / "in.npz"))
    copy = io.read(tmp_path / f"out{suffix}")
    assert (copy.channels, copy.rate) == (NAMES, 250.5)
    np.testing.assert_array_equal(copy.data, -X)


def test_npz_lists_ambiguous_arrays_and_preserves_unselected_ones(tmp_path):
    np.savez_compressed(tmp_path / "in.npz", rest=X, task=X[:400].astype("f4"), notes={"a": 1})
    with pytest.raises(ValueError, match=r"rest \(600, 3\), task \(400, 3\).*variable='rest'"):
        io.read(tmp_path / "in.npz")
    with pytest.raises(ValueError, match=r"no numeric array 'tusk'.*task"):
        io.read(tmp_path / "in.npz", variable="tusk")
    recording = io.read(tmp_path / "in.npz", variable="task", channels=[2, 0])
    io.write(tmp_path / "out.npz", -recording.data, like=recording)
    with np.load(tmp_path / "out.npz", allow_pickle=True) as copy:
        np.testing.assert_array_equal(
            copy["task"], (X[:400] * [-1, 1, -1]).astype("f4"), strict=True
        )
        np.testing.assert_array_equal(copy["rest"], X)
        assert copy["notes"] == {"a": 1}


@pytest.mark.parametrize("compressed", [False, True])
def test_mat_struct_preserves_other_fields(tmp_path, compressed):
    session = {"eeg": (100 * X.T).astype("i2"), "t": np.arange(600) / 200, "ok": True, "who": "X"}
    variables = {"s": session, "z": 1j, "cells": np.array(["x", 1], object)}
    scipy.io.savemat(tmp_path / "in.mat", variables, do_compression=compressed)
    recording = io.read(tmp_path / "in.mat")
    assert recording.rate == 200
    io.write(tmp_path / "out.mat", X, like=recording)
    copy = scipy.io.loadmat(tmp_path / "out.mat", simplify_cells=True)
    np.testing.assert_array_equal(copy["s"]["eeg"], X.T)
    assert (copy["s"]["who"], copy["z"], list(copy["cells"])) == ("X", 1j, ["x", 1])
    typed = scipy.io.loadmat(tmp_path / "out.mat", variable_names="s", mat_dtype=True)
    assert typed["s"]["ok"].item().dtype == bool


def test_mat_version_7_3_round_trips(tmp_path):
    with h5py.File(tmp_path / "in.mat", "w", userblock_size=512) as file:
        file["eeg"], file["Fs"], file["text"] = X.T, [[100.0]], np.full((600, 1), 65, "u2")
        file["text"].attrs["MATLAB_class"] = np.bytes_("char")
    with (tmp_path / "in.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    io.write(tmp_path / "out.mat", -X, like=io.read(tmp_path / "in.mat"))
    copy = io.read(tmp_path / "out.mat")
    np.testing.assert_array_equal(copy.data, -X)
    assert copy.rate == 100


def test_hdf5_preserves_attributes_and_external_storage(tmp_path):
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["run/a"], file["run/b"] = X[:, 0], (100 * X[:, 1]).astype("i2")
        file.create_dataset("run/c", data=X[:, 2], external=str(tmp_path / "c.bin"))
        file["run"].attrs["sample_rate"], file["run/b"].attrs["unit"] = 64, "counts"
    recording = io.read(tmp_path / "in.h5")
    io.write(tmp_path / "out.h5", -X, like=recording)
    np.testing.assert_array_equal(np.fromfile(tmp_path / "c.bin"), X[:, 2])
    np.testing.assert_array_equal(io.read(tmp_path / "out.h5", variable="run").data, -X)
    with h5py.File(tmp_path / "out.h5") as copy:
        assert (recording.rate, copy["run/b"].attrs["unit"]) == (64, "counts")


def write_huge_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10**12, 8), float, chunks=(1000, 8))


def write_huge_npz(path):
    with zipfile.ZipFile(path, "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**14, 8)}
        np.lib.format.write_array_header_1_0(member, header)


def write_huge_mat(path):
    scipy.io.savemat(path, {"x": X})
    shapes = struct.pack("<2i", 600, 3), struct.pack("<2i", 2**30, 2**10)
    path.write_bytes(path.read_bytes().replace(*shapes))


def write_huge_flac(path):
    soundfile.write(path, np.zeros((10, 8)), 8000)
    content = bytearray(path.read_bytes())
    content[21] |= 15  # the high bits of the sample count
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("x.h5", write_huge_hdf5),
        ("x.npz", write_huge_npz),
        ("x.mat", write_huge_mat),
        ("x.flac", write_huge_flac),
    ],
)
def test_oversized_header_raises_memory_error(tmp_path, name, write):
    write(tmp_path / name)
    with pytest.raises(MemoryError):
        io.read(tmp_path / name)


@pytest.mark.parametrize(
    "suffix", [".npz", ".mat", ".h5", ".flac", ".png", ".edf", ".bdf", ".fif", ".set"]
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_content_of_another_format_is_rejected(tmp_path, suffix):
    (tmp_path / f"x{suffix}").write_text("This is something else. " * 50)
    with pytest.raises(ValueError, match=f"is not a valid {suffix}"):
        io.read(tmp_path / f"x{suffix}")


@pytest.mark.parametrize(
    ("subtype", "layout", "step"),
    [
        ("PCM_U8", {}, 2**-7),
        ("PCM_16", {"endian": "BIG"}, 2**-15),
        ("PCM_24", {"format": "WAVEX"}, 2**-23),
        ("PCM_32", {"format": "RF64"}, 2**-31),
        ("FLOAT", {}, 2**-24),
        ("PCM_16", {"format": "FLAC"}, 2**-15),
    ],
)
def test_audio_preserves_bit_depth_and_tags(tmp_path, subtype, layout, step):
    path = tmp_path / ("in.flac" if layout.get("format") == "FLAC" else "in.wav")
    with soundfile.SoundFile(path, "w", 8000, 3, subtype, **layout) as audio:
        audio.title = "Take 2"
        audio.write(X / 50)
    recording = io.read(path, channels=[0, 1])
    io.write(path.with_stem("out"), X[:, :2] / 70, like=recording)
    with soundfile.SoundFile(path.with_stem("out")) as copy:
        assert (copy.subtype, copy.title, copy.samplerate) == (subtype, "Take 2", 8000)
        samples = copy.read()
    np.testing.assert_allclose(samples[:, :2], X[:, :2] / 70, rtol=0, atol=step / 2)
    np.testing.assert_array_equal(samples[:, 2], soundfile.read(path)[0][:, 2])


def test_wav_preserves_unknown_chunks(tmp_path):
    soundfile.write(tmp_path / "in.wav", X / 50, 8000)
    original, chunk = (tmp_path / "in.wav").read_bytes(), b"iXML\x08\0\0\0<a>b</a>"
    content = (
        b"RIFF"
        + struct.pack("<I", len(original) + 24)
        + original[8:36]
        + chunk
        + original[36:]
        + chunk
    )
    (tmp_path / "in.wav").write_bytes(content)
    recording = io.read(tmp_path / "in.wav")
    io.write(tmp_path / "out.wav", recording.data, like=recording)
    assert (tmp_path / "out.wav").read_bytes() == content


def test_audio_is_attenuated_instead_of_clipped(tmp_path):
    soundfile.write(tmp_path / "in.wav", X / 50, 8000)
    for sign in (1, -1):
        with pytest.warns(UserWarning, match="quieter"):
            io.write(tmp_path / "out.wav", sign * X, like=io.read(tmp_path / "in.wav"))
        written = soundfile.read(tmp_path / "out.wav")[0]
        np.testing.assert_allclose(written, sign * X / np.abs(X).max(), atol=1e-4)


def test_mismatched_single_channel_files_are_rejected(tmp_path):
    for name, length, rate in ("a", 600, 8000), ("short", 500, 8000), ("fast", 600, 9000):
        soundfile.write(tmp_path / f"{name}.wav", X[:length, 0] / 50, rate)
    for other, cause in ("short", "short has 500"), ("fast", "9000 Hz"), ("a", "twice"):
        with pytest.raises(ValueError, match=cause):
            io.read([tmp_path / "a.wav", tmp_path / f"{other}.wav"])


PIXELS = np.random.default_rng(0).integers(256, size=(20, 30, 4), dtype="u1")


def test_image_bands_are_channels_and_alpha_is_preserved(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "in.png", dpi=(300, 300))
    recording = io.read(tmp_path / "in.png")
    assert (recording.channels, recording.image_shape) == (("R", "G", "B"), (20, 30))
    with pytest.warns(UserWarning, match="outside 0 to 255"):
        io.write(tmp_path / "out.png", recording.data + 9.6, like=recording)
    with Image.open(tmp_path / "out.png") as copy:
        np.testing.assert_array_equal(copy, np.minimum(PIXELS + [10, 10, 10, 0], 255))  # noqa: RUF005
        assert round(copy.info["dpi"][0]) == 300


def test_16_bit_tiff_stack_round_trips(tmp_path):
    first, *others = (
        Image.fromarray(200 * page.astype("u2")) for page in PIXELS.transpose(2, 0, 1)
    )
    first.save(tmp_path / "in.tif", save_all=True, append_images=others)
    recording = io.read(tmp_path / "in.tif")
    io.write(tmp_path / "out.tif", recording.data + 1.0, like=recording)
    expected = 200 * PIXELS.reshape(-1, 4).astype("u2") + 1
    np.testing.assert_array_equal(io.read(tmp_path / "out.tif").data, expected, strict=True)


def test_failed_write_preserves_existing_file_and_input(tmp_path):
    np.save(tmp_path / "in.npy", X)
    (tmp_path / "out.wav").write_text("old")
    recording = io.read(tmp_path / "in.npy")
    with pytest.raises(ValueError, match="rate=<value>"):
        io.write(tmp_path / "out.wav", X / 50, like=recording)
    with pytest.raises(FileExistsError, match="is the input"):
        io.write(tmp_path / "in.npy", -X, like=recording)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.npy", "out.wav"]
    assert (tmp_path / "out.wav").read_text() == "old"


@pytest.mark.parametrize("suffix", [".npz", ".mat", ".h5", ".fif", ".edf"])
def test_data_modified_in_place_is_written(tmp_path, suffix):
    np.savez(tmp_path / "a.npz", x=1e-5 * X, rate=100)
    io.write(tmp_path / "a.fif", 1e-5 * X, like=io.read(tmp_path / "a.npz"))
    io.write(tmp_path / f"b{suffix}", 1e-5 * X, like=io.read(tmp_path / "a.fif"))
    recording = io.read(tmp_path / f"b{suffix}")
    recording.data[:] *= 0.5
    io.write(tmp_path / f"c{suffix}", recording.data, like=recording)
    np.testing.assert_allclose(io.read(tmp_path / f"c{suffix}").data, 0.5e-5 * X, atol=1e-8)
