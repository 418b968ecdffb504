"""Complex arrays are read and written in the layouts that NumPy, MATLAB and HDF5 tools use."""

import h5py
import numpy as np
import pytest
import scipy.io

from asv_bench.benchmarks.radio import make_radio_mixture
from ica_engine import io

X, MIXING = make_radio_mixture(4, 2000)
X = np.round(X * 1000)
LAYOUTS = ["plain.npy", "time.npz", "vectors.npz", "v5.mat", "v73.mat", "h5py.h5", "integers.h5"]


def write_complex_file(path):
    time = np.arange(len(X)) / 1000
    if path.stem == "plain":
        np.save(path, X.astype(np.complex64))
    elif path.stem == "time":
        np.savez(path, iq=X.T, time=time)
    elif path.stem == "vectors":
        np.savez(path, time=time, **dict(zip("abcd", X.T, strict=True)))
    elif path.stem == "v5":
        scipy.io.savemat(path, {"iq": X, "fs": 1000})
    elif path.stem == "v73":
        with h5py.File(path, "w", userblock_size=512) as file:
            file["iq"] = np.rec.fromarrays([X.T.real, X.T.imag], names="real,imag")
            file["iq"].attrs["MATLAB_class"] = np.bytes_("double")
        with path.open("r+b") as file:
            file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    else:
        integers = np.rec.fromarrays([np.int16(X.real), np.int16(X.imag)], names="I,Q")
        with h5py.File(path, "w") as file:
            file.update({"iq": X if path.stem == "h5py" else integers, "fs": 1000})
    return path


@pytest.mark.parametrize("name", LAYOUTS)
def test_complex_file_round_trips(tmp_path, name):
    recording = io.read(path := write_complex_file(tmp_path / name))
    np.testing.assert_array_equal(recording.data, X)
    assert recording.rate == (None if path.stem in ("plain", "v73") else 1000)
    io.write(path.with_stem("copy"), recording.data * 0.25j, like=recording)
    copy = io.read(path.with_stem("copy"))
    np.testing.assert_array_equal(copy.data, X * 0.25j)
    assert (copy.data.dtype, copy.rate) == (recording.data.dtype, recording.rate)
    if path.stem == "v73":
        with h5py.File(path.with_stem("copy")) as file:
            assert file["iq"].dtype.names == ("real", "imag")


@pytest.mark.parametrize("suffix", [".csv", ".wav", ".parquet"])
def test_real_formats_refuse_complex_values(tmp_path, suffix):
    recording = io.read(write_complex_file(tmp_path / "v5.mat"))
    for write in io.write, io.write_sources:
        with pytest.raises(ValueError, match="Cannot write complex values"):
            write(tmp_path / f"out{suffix}", recording.data, like=recording)
    assert not (tmp_path / f"out{suffix}").exists()


def test_real_signal_beside_its_spectrum_is_ambiguous(tmp_path):
    np.savez(tmp_path / "x.npz", signal=X[:, 0].real, spectrum=np.fft.fft(X[:, 0].real))
    with pytest.raises(ValueError, match="several arrays"):
        io.read(tmp_path / "x.npz")
