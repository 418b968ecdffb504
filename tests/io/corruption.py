"""Reads corrupted copies of a file of every format, and prints each incorrect outcome.

Run `python -m tests.io.corruption DIRECTORY COUNT [NAME...]` for COUNT copies of each format. As a
subprocess, its time and memory can be capped, and a crash in a library is detected.
"""

import faulthandler
import resource
import sys
import warnings
from pathlib import Path

import edfio
import h5py
import mne
import numpy as np
import psutil
import scipy.io
import soundfile
from PIL import Image

from ica_engine import FastICA, io, load

from ..support import make_mixture

X = make_mixture(3, 400).X
NAMES = ["Fz", "Cz", "Pz"]
TIMEOUT_SECONDS, MAX_BYTES = 20, 2**30
CHECKSUMMED_SUFFIXES = (".npz", "packed.mat", ".flac", ".png", ".gz")


def write_files(directory):
    """Write a file of every format, and return the file names."""
    np.savez(directory / "x.npz", data=X / 50, channels=NAMES, rate=100)
    converted = ["x.npy", "x.mat", "x.h5", "x.csv", "x.wav", "x.flac", "x.fif", "x.fif.gz"]
    for name in converted:
        io.write(directory / name, X / 50, like=io.read(directory / "x.npz"))
    text = (directory / "x.csv").read_text().replace(" (s)", "")
    (directory / "x.txt").write_text(text.replace(",", "  "), "utf-16")
    np.savez_compressed(directory / "packed.npz", X)
    scipy.io.savemat(directory / "packed.mat", {"s": {"x": X, "fs": 100}}, do_compression=True)
    scipy.io.savemat(directory / "old.mat", {"x": X}, format="4")
    with h5py.File(directory / "new.mat", "w", userblock_size=512) as file:
        file.create_dataset("x", data=X.T, chunks=(3, 100), compression="gzip")
    with (directory / "new.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    soundfile.write(directory / "long.wav", X / 50, 100, format="RF64")

    for file_class, signal_class in (edfio.Edf, edfio.EdfSignal), (edfio.Bdf, edfio.BdfSignal):
        signals = [signal_class(x, 100, label=name) for name, x in zip(NAMES, X.T, strict=True)]
        annotations = [edfio.EdfAnnotation(1, 0.5, "BAD")]
        file_class(signals, annotations=annotations).write(
            directory / f"x.{file_class.__name__.lower()}"
        )
    raw = mne.io.RawArray(X.T, mne.create_info(NAMES, 100, "eeg"))
    mne.make_fixed_length_epochs(raw).save(directory / "x-epo.fif")
    fields = {"nbchan": 3.0, "pnts": 400, "trials": 1, "srate": 100.0, "xmin": 0.0, "xmax": 3.99}
    fields |= {"chanlocs": np.rec.fromarrays([np.array(NAMES, object)], names="labels")}
    for name, data in ("x.set", X.T), ("y.set", "y.fdt"):
        scipy.io.savemat(directory / name, fields | {"data": data, "event": []}, appendmat=False)
    X.astype("<f4").tofile(directory / "y.fdt")

    pixels = np.random.default_rng(0).integers(256, size=(20, 20, 3), dtype="u1")
    for name in "x.png", "x.jpg", "x.bmp":
        Image.fromarray(pixels).save(directory / name)
    first, *others = map(Image.fromarray, pixels.T)
    first.save(directory / "x.tif", save_all=True, append_images=others)
    FastICA(n_restarts=2).fit(X).save(directory / "model.npz")
    return sorted(path.name for path in directory.iterdir())


def generate_corruptions(original, count):
    """Yield (description, corrupted bytes) pairs. Most changes are in the header."""
    rng = np.random.default_rng(0)
    for length in (
        0,
        len(original) - 1,
        len(original) // 2,
        *rng.integers(len(original), size=count),
    ):
        yield f"cut to {length}", original[:length]
    for _ in range(count):
        offset = int(rng.integers(min(len(original), rng.choice([64, 512, 2048, len(original)]))))
        patch = [
            bytes([original[offset] ^ 1 << rng.integers(8)]),
            rng.bytes(4),
            rng.choice([b"\x7f\xff\xff\x7f", b"\xff" * 4, b"99999999", b"-1"]),
            bytes(rng.choice([1, 4, 512])),
        ][rng.integers(4)][: len(original) - offset]
        yield (
            f"{patch[:8]} at {offset}",
            original[:offset] + patch + original[offset + len(patch) :],
        )
        yield f"lost bytes at {offset}", original[:offset] + original[offset + len(patch) :]


def read_values(path):
    return load(path).components_ if path.name == "model.npz" else np.array(io.read(path).data)


def check_read(path, change, expected):
    """Return a description of an incorrect result or error for a corrupted file, or None."""
    try:
        actual = read_values(path)
    except (MemoryError, OSError, ValueError) as error:
        return None if str(path).replace(".fdt", ".set") in str(error) else f"unnamed: {error!r}"
    if path.suffix in (".csv", ".txt"):  # text has no length, so its last number may be cut
        is_truncated = change.startswith("cut") and len(actual) > 3  # time detection needs 4 rows
        is_wrong = is_truncated and not np.array_equal(actual[:-1], expected[: len(actual) - 1])
    elif change.startswith("cut") or path.name.endswith(CHECKSUMMED_SUFFIXES):
        is_wrong = not np.array_equal(actual, expected)
    else:  # without a checksum, a modified sample is undetectable
        is_wrong = len(actual) < len(expected) and path.suffix not in (".jpg", ".bmp", ".tif")
    return f"misread, with shape {actual.shape}" if is_wrong else None


def main(directory, count, *names):
    mne.set_log_level("error")
    warnings.simplefilter("ignore")
    faulthandler.enable()
    all_names = write_files(Path(directory))
    paths = [Path(directory, name) for name in names or all_names]
    originals = {path: (path.read_bytes(), read_values(path)) for path in paths}
    resource.setrlimit(resource.RLIMIT_AS, [psutil.Process().memory_info().vms + MAX_BYTES] * 2)
    for path, (original, expected) in originals.items():
        for change, content in generate_corruptions(original, int(count)):
            print(path.name, change, file=sys.stderr)
            path.write_bytes(content)
            faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
            if failure := check_read(path, change, expected):
                print(f"{path.name}, {change}: {failure}")
        path.write_bytes(original)


if __name__ == "__main__":
    main(*sys.argv[1:])
