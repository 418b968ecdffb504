"""A failed or terminated command leaves the output directory as it was, and prints one line."""

import shlex
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import soundfile

from ica_engine import FastICA
from ica_engine._files import create_atomic_directory
from ica_engine.cli import main

from ..support import make_mixture

X = make_mixture(3, 20_000).X
SEPARATE = "separate --method fastica --no-report --quiet --force --out out"
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="requires POSIX signals and limits")


@pytest.fixture(autouse=True)
def _create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("a.npy", X)
    soundfile.write("a.wav", X / 50, 8000)


def read_tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@contextmanager
def limit_file_size(n_bytes):
    """Make writes fail beyond `n_bytes`, as on a full disk."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (n_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@posix_only
@pytest.mark.parametrize(
    "line",
    [
        f"{SEPARATE} a.npy",
        f"{SEPARATE}/new/nested a.npy",
        "subtract a.npy --target 0 --lags 1 --force --out out",
        *(
            f"remove a.wav --model out --components 0 --out cleaned.{extension}"
            for extension in [
                "csv",
                "csv.gz",
                "parquet",
                "xlsx",
                "npz",
                "mat",
                "h5",
                "fif",
                "wav",
                "flac",
            ]
        ),
    ],
)
def test_full_disk_changes_nothing(capsys, line):
    assert main(f"{SEPARATE} a.wav".split()) == 0
    expected = read_tree()
    with limit_file_size(30_000):
        assert main(line.split()) == 1
    (error,) = capsys.readouterr().err.splitlines()
    assert "Cannot write" in error
    assert ".part" not in error
    assert read_tree() == expected


@posix_only
def test_sigterm_changes_nothing(capsys, monkeypatch):
    assert main(f"{SEPARATE} a.wav".split()) == 0
    expected = read_tree()
    monkeypatch.setattr(FastICA, "save", lambda *_: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(SystemExit, match="143"):
        main(f"{SEPARATE} a.npy".split())
    assert capsys.readouterr().err == "ica-engine: error: Terminated by SIGTERM.\n"
    assert read_tree() == expected
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize("failing_index", range(4))
def test_interrupted_commit_is_rolled_back(monkeypatch, failing_index):
    expected, replace, indices = read_tree(), Path.replace, iter(range(100))

    def replace_and_interrupt(source, destination):
        replace(source, destination)
        if next(indices) == failing_index:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):  # noqa: PT012, SIM117
        with create_atomic_directory(Path(), [Path("a.wav")]) as staging:
            (staging / "a.npy").touch()
            (staging / "b.npy").touch()
    assert read_tree() == expected


def test_force_names_deleted_outputs_of_another_command(capsys):
    assert main(f"{SEPARATE} a.wav --components 2".split()) == 0
    assert main(shlex.split("subtract a.npy --target 0 --lags 1 --force --out out")) == 0
    assert "source-0.wav, source-1.wav, sources.wav from out" in capsys.readouterr().err
    assert {path.stem for path in Path("out").glob("[!.]*")} == {"cleaned", "model", "spectra"}
