"""A truncated or corrupted file raises an error that names it, or is read correctly."""

import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from ica_engine import io

from .test_eeg_files import write_edf


@pytest.mark.skipif(sys.platform != "linux", reason="the memory limit requires Linux")
def test_corrupted_file_of_every_format_is_rejected_or_read_correctly(tmp_path):
    command = [sys.executable, "-m", "tests.io.corruption", tmp_path, "12"]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
    assert process.returncode == 0, process.stderr.decode()[-3000:]
    assert process.stdout.decode() == ""
    assert process.stderr.count(b" cut to 0\n") == len(list(tmp_path.iterdir())) > 20


def write_wav_with_length(path, length, tail=b""):
    soundfile.write(path, np.random.default_rng(0).uniform(-1, 1, (500, 2)), 8000)
    content = path.read_bytes()
    path.write_bytes(content[:40] + struct.pack("<I", length) + content[44:] + tail)
    return path


@pytest.mark.parametrize(
    ("length", "tail"),
    [(2**32 - 1, b""), (0x7FFFEFFC, b""), (2000, bytes(5000)), (2000, b"ID3\4" + bytes(range(99)))],
    ids=["ffmpeg pipe", "sox pipe", "padding", "tag"],
)
def test_wav_with_placeholder_length_or_trailer_is_read(tmp_path, length, tail):
    assert io.read(write_wav_with_length(tmp_path / "a.wav", length, tail)).data.shape == (500, 2)


def test_wav_with_stale_length_is_rejected(tmp_path):
    with pytest.raises(ValueError, match="2,000 bytes of audio, but its header declares 1,000"):
        io.read(write_wav_with_length(tmp_path / "a.wav", 1000))


def test_unfinalized_edf_is_read_to_the_end(tmp_path):
    write_edf(path := tmp_path / "a.edf")
    path.write_bytes(path.read_bytes()[:236] + b"-1      " + path.read_bytes()[244:])
    with pytest.warns(RuntimeWarning, match="Number of records"):
        assert len(io.read(path).data) == 1000


def test_mat_that_would_crash_scipy_is_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.eye(50, 3))
    io.write(path := tmp_path / "a.mat", np.eye(50, 3), like=io.read(tmp_path / "a.npz"))
    original = path.read_bytes()
    for offset, byte in (145, 8), (176, 0):  # sets the complex flag; clears the data type
        path.write_bytes(original[:offset] + bytes([byte]) + original[offset + 1 :])
        with pytest.raises(ValueError, match="no value at byte"):
            io.read(path)
