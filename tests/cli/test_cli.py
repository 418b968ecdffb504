import subprocess
import sys

import numpy as np
import pytest
import soundfile

from ica_engine import load
from ica_engine.cli import main

from ..support import assert_recovers, make_mixture

X, S, _ = make_mixture(2, 8000)


def run_separate(path, *options):
    return main(["separate", str(path), "--out", str(path.parent / "out"), *options])


def test_demo_recovers_its_sources(capsys):
    assert main(["demo"]) == 0
    stdout = capsys.readouterr().out
    assert "Found 4 components" in stdout
    assert float(stdout.split("Amari index:")[1].split()[0]) < 0.01


def test_check_passes_on_numpy_and_jax(capsys):
    assert main(["check"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert {"numpy", "jax"} <= {line.split()[0] for line in lines if line.split()[1] == "ok"}


def test_help_does_not_import_numpy():
    command = [sys.executable, "-X", "importtime", "-m", "ica_engine", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "separate" in process.stdout
    assert "| numpy" not in process.stderr


@pytest.mark.parametrize("is_terminal", [False, True])
def test_progress_bar_is_shown_only_on_a_terminal(is_terminal, tmp_path, capsys, monkeypatch):
    np.save(tmp_path / "data.npy", X)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert run_separate(tmp_path / "data.npy", "--no-report") == 0
    stderr = capsys.readouterr().err
    assert "100%" in stderr if is_terminal else not stderr


def test_separate_npy_writes_sources_and_model(tmp_path):
    np.save(tmp_path / "mix.npy", X)
    assert run_separate(tmp_path / "mix.npy", "--restarts", "3") == 0
    actual = np.load(tmp_path / "out" / "sources.npy")
    assert_recovers(actual, S)
    np.testing.assert_array_equal(load(tmp_path / "out" / "model.npz").transform(X), actual)


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_separate_wav_writes_normalized_sources(tmp_path, subtype):
    mixed = S @ [[1, 0.6], [0.5, 1]]
    soundfile.write(tmp_path / "MIX.WAV", mixed / np.abs(mixed).max(), 22_050, subtype=subtype)
    assert run_separate(tmp_path / "MIX.WAV") == 0
    actual, rate = soundfile.read(tmp_path / "out" / "sources.wav")
    assert_recovers(actual, S)
    assert rate == 22_050
    assert 0.5 < np.abs(actual).max() < 1


def test_overwrite_requires_force_and_excludes_input(tmp_path, capsys):
    np.save(tmp_path / "mix.npy", X)
    sources = tmp_path / "out" / "sources.npy"
    assert run_separate(tmp_path / "mix.npy") == 0
    assert run_separate(tmp_path / "mix.npy", "--components", "1") == 1
    assert main(["separate", str(sources), "--out", str(sources.parent), "--force"]) == 1
    assert "is the input" in capsys.readouterr().err
    assert np.load(sources).shape == X.shape
    assert run_separate(tmp_path / "mix.npy", "--components", "1", "--force") == 0
    assert np.load(sources).shape == (len(X), 1)


def write_truncated(path):
    np.save(path, X)
    path.write_bytes(path.read_bytes()[:1000])


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("absent.npy", lambda path: None, "No such file"),
        ("mix.xyz", lambda path: path.touch(), ".npy"),
        ("empty.npy", lambda path: path.touch(), "not a valid .npy"),
        ("cut.npy", write_truncated, "not a valid .npy"),
        ("text.wav", lambda path: path.write_text("hello"), "not a valid .wav"),
        ("objects.npy", lambda path: np.save(path, X.astype(object)), "not a valid .npy"),
        ("mono.wav", lambda path: soundfile.write(path, X[:, 0] / 50, 8000), "one channel"),
        ("twice.wav", lambda path: soundfile.write(path, X[:, [0, 0]] / 50, 8000), "copies of one"),
        ("flat.npy", lambda path: np.save(path, X[:, 0]), "each column is one channel"),
        ("wide.npy", lambda path: np.save(path, X.T), "--samples columns"),
        ("gap.npy", lambda path: np.save(path, X * [1, np.nan]), "row 0, column 1"),
    ],
)
def test_errors_are_one_line_and_write_nothing(tmp_path, capsys, name, write, cause):
    write(tmp_path / name)
    assert run_separate(tmp_path / name) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("ica-engine: error:")
    assert cause in line
    assert not (tmp_path / "out").exists()


def test_separate_accepts_transposed_npy(tmp_path):
    np.save(tmp_path / "mix.npy", np.ascontiguousarray(X.T))
    assert run_separate(tmp_path / "mix.npy", "--samples", "columns") == 0
    assert_recovers(np.load(tmp_path / "out" / "sources.npy"), S)


def test_audio_beyond_wav_limit_is_written_as_rf64(tmp_path, monkeypatch):
    monkeypatch.setattr("ica_engine.io.formats.audio._MAX_WAV_BYTES", 3 * X.size - 1)
    soundfile.write(tmp_path / "mix.wav", X / 50, 8000)
    assert run_separate(tmp_path / "mix.wav") == 0
    written = soundfile.info(tmp_path / "out" / "sources.wav")
    assert (written.format, written.frames) == ("RF64", len(X))


def test_warnings_are_printed_to_stderr(tmp_path, capsys):
    np.save(tmp_path / "mix.npy", make_mixture(4, 10, n_channels=30).X)
    assert run_separate(tmp_path / "mix.npy", "--samples", "rows", "--quiet") == 0
    assert "ica-engine: warning: X has 10 samples" in capsys.readouterr().err


def test_force_deletes_only_stale_outputs(tmp_path, capsys):
    path, out = tmp_path / "mix.wav", tmp_path / "out"
    soundfile.write(path, make_mixture(6, 4000).X / 50, 8000)
    assert run_separate(path) == 0
    for name in "source-4.wav", "source-9.wav":
        (out / name).write_text("mine")
    assert run_separate(path, "--components", "2", "--no-report", "--force") == 0
    expected = {"model", "sources", "source-0", "source-1", "source-4", "source-9"}
    assert {path.stem for path in out.glob("[!.]*")} == expected
    assert "source-4.wav is not from this run" in capsys.readouterr().err

    assert run_separate(path, "--components", "4", "--force") == 0
    inputs = [out / "source-2.wav", out / "source-3.wav"]
    assert main(["separate", *map(str, inputs), "--out", str(out), "--force"]) == 0
    assert all(path.exists() for path in inputs)


def test_closed_stdout_gives_no_error_and_all_outputs(tmp_path):
    for name in "ab":
        np.save(tmp_path / name, X)
    command = [sys.executable, "-m", "ica_engine", "separate", "a.npy", "b.npy", "--out", "."]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--quiet"], cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
    assert (tmp_path / "b" / "model.npz").exists()
