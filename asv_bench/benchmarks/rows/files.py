"""File input and output, and the commands, each of which runs in a subprocess."""

import os
import subprocess
import sys
from functools import partial

import h5py
import mne
import numpy as np
import pandas as pd
import polars as pl
import scipy.io
import soundfile

from ica_engine import FastICA, io

from .. import data, registry
from ..machines import Machine
from ..registry import REAL, SMALL, Case, Work, estimate_fit_work, estimate_io_work, make_shapes

add_row = partial(registry.register_row, "Files")
add_command = partial(registry.register_row, "Commands", traced=False)
FS = 100  # so that each size is a whole number of EDF's one-second records


def to_raw(X):
    return mne.io.RawArray(1e-4 * X.T, mne.create_info(X.shape[1], FS, "eeg"), verbose="error")


def write_hdf5(path, X):
    with h5py.File(path, "w") as file:
        file["X"] = X


def read_hdf5(path):
    with h5py.File(path) as file:
        return file["X"][:]


def read_raw(path):
    return mne.io.read_raw(path, verbose="error").get_data()


# {extension: (library, writer, reader)}. Only pandas and MNE also detect channel names, types
# and sampling rates, so the other libraries are baselines.
FORMATS = {
    "csv": ("pandas", lambda path, X: pd.DataFrame(X).to_csv(path, index=False), pd.read_csv),
    "edf": (
        "MNE",
        lambda path, X: to_raw(X).export(path, overwrite=True, verbose="error"),
        read_raw,
    ),
    "vhdr": (
        "MNE",
        lambda path, X: to_raw(X).export(path, overwrite=True, verbose="error"),
        read_raw,
    ),
    "fif": ("MNE", lambda path, X: to_raw(X).save(path, overwrite=True, verbose="error"), read_raw),
    "wav": ("soundfile", lambda path, X: soundfile.write(path, X, FS), soundfile.read),
    "parquet": ("Polars", lambda path, X: pl.DataFrame(X).write_parquet(path), pl.read_parquet),
    "csv.gz": (
        "Polars",
        lambda path, X: pl.DataFrame(X).write_csv(path, compression="gzip", compression_level=1),
        pl.read_csv,
    ),
    "xlsx": ("Polars", lambda path, X: pl.DataFrame(X).write_excel(path), pl.read_excel),
    "npy": ("NumPy", np.save, np.load),
    "mat": ("SciPy", lambda path, X: scipy.io.savemat(path, {"X": X}), scipy.io.loadmat),
    "h5": ("h5py", write_hdf5, read_hdf5),
}


def write_input(extension, ctx):
    X, path = ctx.get_data()[0], ctx.make_directory() / f"recording.{extension}"
    X = (X / abs(X).max() / 2).round(6)
    if extension == "csv":
        pl.DataFrame(X).write_csv(path)  # pandas would take longer than the benchmark
    else:
        FORMATS[extension][1](path, X)
    return X, path


def make_file_case(call, X, path, library, peer_function, slow=False):
    case = Case(call, X.shape, Work(X.nbytes + path.stat().st_size))
    peers = case.slow_peers if slow else case.peers
    (peers if library in ("pandas", "MNE") else case.baselines)[library] = peer_function
    return case


def make_read_case(extension, ctx):
    (X, path), (library, _, peer_function) = write_input(extension, ctx), FORMATS[extension]
    return make_file_case(partial(io.read, path), X, path, library, partial(peer_function, path))


def make_write_case(function, extension, ctx):
    (X, path), (library, peer_function, _) = write_input(extension, ctx), FORMATS[extension]
    recording, output_path = io.read(path), path.with_stem("copy")
    call = partial(function, output_path, 0.9 * recording.data, like=recording)
    return make_file_case(
        call, X, path, library, partial(peer_function, output_path, X), slow=extension == "csv"
    )


def make_read_each_case(ctx):
    X, path = write_input("csv", ctx)
    case = Case(partial(io.read_each, [path, path]), X.shape, estimate_io_work(X, X))
    case.peers["pandas"] = lambda: [pd.read_csv(path) for _ in range(2)]
    return case


def make_real_read_case(name, ctx):
    path = data.get_data_file(name)
    return make_file_case(
        partial(io.read, path), io.read(path).data, path, "MNE", partial(read_raw, path)
    )


for extension in FORMATS:
    add_row(
        f"io.read, {extension.upper()}",
        partial(make_read_case, extension),
        *[SMALL] * (extension == "xlsx"),  # a sheet has at most 2**20 rows, and is slow to write
        traced=extension not in ("csv", "csv.gz", "parquet", "xlsx"),
    )
add_row("io.read, EEGLAB", partial(make_real_read_case, "eeglab_data.set"), REAL)
add_row("io.read_each, 2 CSV", make_read_each_case, SMALL, traced=False)
for extension in "csv", "edf", "wav":
    add_row(
        f"io.write, {extension.upper()}",
        partial(make_write_case, io.write, extension),
        traced=extension != "csv",
    )
add_row("io.write_sources, WAV", partial(make_write_case, io.write_sources, "wav"))


# Copied at import: a Dask cluster sets variables that limit threads and slow malloc in children.
ENVIRONMENT = dict(os.environ)


def bind_python(*arguments):
    command = [sys.executable, *map(str, arguments)]
    return partial(subprocess.run, command, check=True, capture_output=True, env=ENVIRONMENT)


bind_command = partial(bind_python, "-m", "ica_engine")
IMPORT_BASELINE = {"importing scikit-learn": bind_python("-c", "import sklearn.decomposition")}
# Equivalent user scripts. Their arguments are the input path and the output path.
SKLEARN_SCRIPT = """import sys, numpy as np; from sklearn.decomposition import FastICA
np.save(sys.argv[2], FastICA(random_state=0).fit_transform(np.load(sys.argv[1])))"""
MNE_SCRIPT = """import sys, mne
raw = mne.io.read_raw(sys.argv[1], preload=True)
ica = mne.preprocessing.ICA(random_state=0).fit(raw.copy().filter(1, None))
ica.get_sources(raw).save(sys.argv[2], overwrite=True)"""


def make_separate_case(options, ctx):
    X, path = write_input("npy", ctx)
    call = bind_command("separate", path, "--out", path.with_name("out"), "--force", *options)
    script = {
        "scikit-learn script": bind_python("-c", SKLEARN_SCRIPT, path, path.with_stem("sources"))
    }
    return Case(
        call, X.shape, estimate_fit_work(X), **{"peers" if options else "baselines": script}
    )


def make_separate_eeg_case(ctx):
    path, X = data.get_data_file("S001R03.edf"), data.load_recording("EEG 64")
    directory = ctx.make_directory()
    script = {"MNE script": bind_python("-c", MNE_SCRIPT, path, directory / "sources.fif")}
    return Case(
        bind_command("separate", path, "--out", directory, "--force"),
        X.shape,
        estimate_fit_work(X),
        script,
    )


def make_clean_case(ctx):
    """`python -m asv_bench.study` compares the command with a peer."""
    path, X = data.get_data_file("S001R03.edf"), data.load_recording("EEG 64")
    call = bind_command("clean", path, "--out", ctx.make_directory(), "--force")
    return Case(call, X.shape, estimate_fit_work(X), baselines=IMPORT_BASELINE)


def make_remove_case(ctx):
    X, path = write_input("npy", ctx)
    FastICA().fit(X[:10_000]).save(model := path.with_name("model.npz"))
    options = "--components", "0,1", "--out", path.with_stem("cleaned"), "--force"
    call = bind_command("remove", path, "--model", model, *options)
    return Case(call, X.shape, estimate_io_work(X, X), baselines=IMPORT_BASELINE)


def make_regimes_case(ctx):
    X, path = write_input("npy", ctx)
    call = bind_command("regimes", path, "--out", path.with_name("out"), "--force")
    return Case(call, X.shape, estimate_fit_work(X), baselines=IMPORT_BASELINE)


def make_subtract_case(ctx):
    X, path = write_input("npy", ctx)
    options = "--target", 0, "--lags", 8, "--rate", FS, "--out", path.with_name("out"), "--force"
    return Case(
        bind_command("subtract", path, *options),
        X.shape,
        estimate_io_work(X, X),
        baselines=IMPORT_BASELINE,
    )


def make_bearing_case(ctx):
    machine = Machine(seconds=ctx.n_samples / 20_000)
    np.save(
        path := ctx.make_directory() / "vibration.npy", X := machine.simulate_masked_fault("inner")
    )
    rate_options = "--rate", machine.fs, "--shaft-hz", machine.shaft
    call = bind_command(
        "bearing", path, *rate_options, "--balls=8", "--ball-diameter=15", "--pitch-diameter=65"
    )
    return Case(call, X.shape, estimate_io_work(X), baselines=IMPORT_BASELINE)


def make_no_input_case(name, baselines, ctx):
    return Case(bind_command(name), (), Work(), baselines=baselines)


add_command("ica-engine separate", partial(make_separate_case, ()))
add_command("ica-engine separate, EEG", make_separate_eeg_case, REAL)
add_command(
    "ica-engine separate, FastICA, no report",
    partial(make_separate_case, ("--method=fastica", "--no-report")),
)
add_command("ica-engine clean", make_clean_case, REAL)
add_command("ica-engine remove", make_remove_case)
add_command("ica-engine regimes", make_regimes_case, SMALL)
add_command("ica-engine subtract", make_subtract_case)
add_command("ica-engine bearing", make_bearing_case, make_shapes((2, 13_000), (2, 41_000)))
for name in "study", "demo", "check":
    add_command(f"ica-engine {name}", partial(make_no_input_case, name, IMPORT_BASELINE), SMALL)
STARTUP_BASELINE = {"starting Python": bind_python("-c", "")}
add_command("ica-engine --help", partial(make_no_input_case, "--help", STARTUP_BASELINE), SMALL)
