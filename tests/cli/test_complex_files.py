"""`separate` and `remove` on complex files."""

import json

import numpy as np
import pytest

from ica_engine import io, load
from ica_engine.cli import main
from ica_engine.metrics import amari_index

from ..io.test_complex_files import LAYOUTS, MIXING, X, write_complex_file


def run_command(*arguments):
    return main([*map(str, arguments)])


@pytest.mark.parametrize("name", LAYOUTS)
def test_complex_file_is_separated_and_cleaned(tmp_path, capsys, name):
    path, directory = write_complex_file(tmp_path / name), tmp_path / "out"
    assert run_command("separate", path, "--out", directory, "--components", 3, "--json") == 0
    result, model = json.loads(capsys.readouterr().out), load(directory / "model.npz")
    assert result["method"] == "ComplexICA"
    assert amari_index(model.components_, MIXING) < 0.005
    kurtoses = [component["kurtosis"] for component in result["components"]]
    np.testing.assert_allclose(sorted(kurtoses), [-2, -1, -0.68], atol=0.05)  # BPSK, QPSK, 16-QAM
    sources = io.read(directory / f"sources{path.suffix}").data
    np.testing.assert_allclose(sources, (X - model.mean_) @ model.components_.T, atol=1e-4)

    cleaned = path.with_stem("cleaned")
    assert (
        run_command("remove", path, "--model", directory, "--components", 0, "--out", cleaned) == 0
    )
    expected = X - sources[:, :1] @ model.mixing_[:, :1].T
    np.testing.assert_allclose(io.read(cleaned).data, expected, atol=0.01)


def test_peak_frequency_has_a_sign(tmp_path, capsys):
    tones = np.exp(2j * np.pi * np.arange(4096)[:, None] * [-100 / 1024, 250 / 1024])
    np.savez(tmp_path / "tones.npz", iq=tones @ MIXING[:2, :2], fs=1024)
    assert run_command("separate", tmp_path / "tones.npz", "--out", tmp_path / "out", "--json") == 0
    components = json.loads(capsys.readouterr().out)["components"]
    assert sorted(component["peak_hz"] for component in components) == [-100, 250]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (X, ["--method", "fastica"], "use ComplexICA"),
        (X, ["--highpass", 5, "--rate", 100], "--highpass does not apply"),
        (X.real, ["--method", "complex"], "holds real values"),
        (X[:, :1], [], "has one channel"),
    ],
)
def test_inapplicable_request_is_an_error(tmp_path, capsys, data, options, message):
    np.save(tmp_path / "x.npy", data)
    assert run_command("separate", tmp_path / "x.npy", "--out", tmp_path / "out", *options) != 0
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()
