"""The sampling rate of array files, and the content that a copy keeps beside the samples."""

import struct
from pathlib import Path

import h5py
import numpy as np
import pytest
import scipy.io
import soundfile
from PIL import Image, PngImagePlugin

from ica_engine import io

from ..support import make_mixture

X = make_mixture(3, 600).X
COUNTS = (100 * X).astype("i2")
PIXELS = np.random.default_rng(0).integers(1, 4, size=(20, 30, 3), dtype="u1")


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"bearing": {"rate": 25, "sr": 48828, "gs": X}}, 48828),
        ({"Fs_Hz": 500, "run": {"rate": 25, "x": X}}, 500),
        ({"fs": 1000, "run": {"fs": 250, "x": X}}, 250),
        ({"x": X, "sampFreq": 300, "fs": 300.0001, "dx": 2}, 300),
        ({"x": X, "rate": 25}, 25),
    ],
)
def test_sampling_rate_among_several_scalars(tmp_path, variables, expected):
    scipy.io.savemat(tmp_path / "in.mat", variables)
    assert io.read(tmp_path / "in.mat").rate == expected


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"fs": 25, "sr": 100}, "25 Hz from fs, 100 Hz from sr"),
        ({"rate": 25, "dt": 0.01}, "25 Hz from rate, 100 Hz from dt"),
        ({"rate": 25, "time": np.arange(600) / 100}, "100 Hz from the time vector"),
    ],
)
def test_conflicting_sampling_rates_are_named(tmp_path, variables, message):
    scipy.io.savemat(tmp_path / "in.mat", {"x": X, **variables})
    with pytest.raises(ValueError, match=message):
        io.read(tmp_path / "in.mat")
    assert io.read(tmp_path / "in.mat", rate=100).rate == 100


@pytest.mark.parametrize("compressed", [False, True])
def test_mat_copy_keeps_other_fields_as_bytes(tmp_path, compressed):
    def write_struct(path, data):
        run = {"empty": {}, "x": data, "z": np.complex64(1j), "cells": np.array([{}, "a"], object)}
        variables = {"s": {"before": True, "run": run, "after": {}}, "last": 1}
        scipy.io.savemat(path, variables, do_compression=compressed and data is COUNTS)
        return path

    recording = io.read(write_struct(tmp_path / "in.mat", COUNTS))
    io.write(tmp_path / "out.mat", X, like=recording)
    expected = write_struct(tmp_path / "expected.mat", X).read_bytes()[128:-64]
    assert (tmp_path / "out.mat").read_bytes()[128:].startswith(expected)


def test_mat_copy_points_to_matlab_objects(tmp_path):
    source = Path(scipy.io.matlab.__file__).parent / "tests/data/some_functions.mat"
    if not source.exists():
        pytest.skip("SciPy is installed without its test data")
    content = source.read_bytes()  # saved by MATLAB, with function handles
    (offset,) = struct.unpack_from("<Q", content, 116)
    scipy.io.savemat(tmp_path / "x.mat", {"x": COUNTS})
    variable = (tmp_path / "x.mat").read_bytes()[128:]
    header = content[:116] + struct.pack("<Q", offset + len(variable)) + content[124:128]
    (tmp_path / "in.mat").write_bytes(header + variable + content[128:])
    io.write(tmp_path / "out.mat", X, like=io.read(tmp_path / "in.mat", variable="x"))
    copy = (tmp_path / "out.mat").read_bytes()
    assert copy[struct.unpack_from("<Q", copy, 116)[0] :] == content[offset:]
    np.testing.assert_array_equal(scipy.io.loadmat(tmp_path / "out.mat")["x"], X)


def test_hdf5_copy_keeps_layout_links_references_and_scales(tmp_path):
    layout = {"maxshape": (None, 3), "chunks": (1024, 3), "compression_opts": 7, "shuffle": True}
    with h5py.File(tmp_path / "in.h5", "w") as file:
        data = file.create_dataset("raw/x", data=COUNTS, compression="gzip", **layout)
        file["soft"], file["zhard"], file["gain"] = h5py.SoftLink("/raw"), data, [1, 2, 3]
        file["gain"].make_scale()
        data.dims[1].attach_scale(file["gain"])
        data.attrs["unit"] = np.bytes_("counts")
        file["raw"].attrs["window"] = data.regionref[5:9]
        file.create_dataset("refs", data=[data.ref, file["gain"].ref], dtype=h5py.ref_dtype)
    io.write(tmp_path / "out.h5", X, like=io.read(tmp_path / "in.h5", variable="soft"))
    with h5py.File(tmp_path / "out.h5", "r+") as file:
        data, window = file["raw/x"], file["raw"].attrs["window"]
        assert {key: getattr(data, key) for key in layout} == layout
        assert file["soft/x"] == file["zhard"] == file[file["refs"][0]] == data
        assert file[file["refs"][1]] == data.dims[1][0] == file["gain"]
        assert h5py.h5ds.is_attached(data.id, file["gain"].id, 1)
        assert data.attrs["unit"] == b"counts"
        np.testing.assert_array_equal(file[window][window], X[5:9])


def test_hdf5_external_link_is_read_but_never_written(tmp_path):
    with h5py.File(tmp_path / "part.h5", "w") as file:
        file["run/x"], file["run/fs"] = X, 50
    with h5py.File(tmp_path / "in.h5", "w") as file:
        file["run"], file["lost"] = (h5py.ExternalLink(n, "/run") for n in ("part.h5", "no.h5"))
    original, recording = (tmp_path / "part.h5").read_bytes(), io.read(tmp_path / "in.h5")
    io.write(tmp_path / "out.h5", -X, like=recording)
    with pytest.raises(FileExistsError):
        io.write(tmp_path / "part.h5", -X, like=recording)
    assert (tmp_path / "part.h5").read_bytes() == original
    np.testing.assert_array_equal((copy := io.read(tmp_path / "out.h5")).data, -X)
    assert copy.rate == 50


def test_piped_flac_keeps_all_metadata_blocks(tmp_path):
    samples = np.tile(COUNTS, (40, 1))
    soundfile.write(path := tmp_path / "in.flac", samples, 8000)
    content = bytearray(path.read_bytes())
    content[22:42] = bytes(20)  # an unknown sample count and checksum
    comments = struct.pack("<3I", 0, 1, 11) + b"ROOM=studio"
    blocks = b"\x04" + len(comments).to_bytes(3) + comments + b"\x82\0\0\x08appldata"
    path.write_bytes(content[:42] + blocks + content[46 + int.from_bytes(content[43:46]) :])
    recording = io.read(path)
    io.write(tmp_path / "out.flac", -recording.data, like=recording)
    np.testing.assert_array_equal(soundfile.read(tmp_path / "out.flac", dtype="int16")[0], -samples)
    assert (tmp_path / "out.flac").read_bytes()[42:].startswith(blocks)


@pytest.mark.parametrize(("pixels", "color"), [(PIXELS, (1, 2, 3)), (PIXELS[..., 0], 2)])
def test_png_keeps_its_transparent_pixels_and_text(tmp_path, pixels, color):
    (text := PngImagePlugin.PngInfo()).add_text("Author", "Zoë")
    Image.fromarray(pixels).save(tmp_path / "in.png", transparency=color, pnginfo=text)
    recording = io.read(tmp_path / "in.png")
    io.write(tmp_path / "out.png", recording.data + 1.0, like=recording)
    with Image.open(tmp_path / "in.png") as original, Image.open(tmp_path / "out.png") as copy:
        is_opaque = np.asarray(original.convert("RGBA"))[..., 3] > 0
        np.testing.assert_array_equal(np.asarray(copy.convert("RGBA"))[..., 3] > 0, is_opaque)
        np.testing.assert_allclose(np.asarray(copy)[is_opaque], pixels[is_opaque] + 1, atol=1)
        assert copy.text == {"Author": "Zoë"}


@pytest.mark.parametrize("n_bits", [8, 16])
def test_signed_tiff_stack_keeps_sign_depth_and_tags(tmp_path, n_bits):
    signed = (40 * PIXELS.astype(int) - 90).astype(f"i{n_bits // 8}")
    first, *others = map(Image.fromarray, np.moveaxis(signed.view(f"u{n_bits // 8}"), 2, 0))
    options = {"tiffinfo": {339: 2, 270: "scan 4"}, "compression": "tiff_lzw"}
    first.save(tmp_path / "in.tif", save_all=True, append_images=others, **options)
    recording = io.read(tmp_path / "in.tif")
    io.write(tmp_path / "out.tif", -recording.data, like=recording)
    actual = io.read(tmp_path / "out.tif").data
    np.testing.assert_array_equal(actual, -signed.reshape(-1, 3), strict=True)
    with Image.open(tmp_path / "out.tif") as copy:
        assert (copy.tag_v2[270], copy.info["compression"]) == ("scan 4", "tiff_lzw")
