"""`ica-engine subtract` and `ica-engine study`."""

import json

import mne
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from ica_engine import load
from ica_engine.cli import main

from ..witness_support import make_coupled_signals

W, SIGNAL, NOISE = make_coupled_signals(8000)
FRAME = pd.DataFrame(W, columns=["tilt", "$x$", "mic", "mag"])
FRAME.insert(0, "time", np.arange(len(W)) / 100)
FRAME.insert(2, "strain", 1e-21 * (SIGNAL + np.roll(NOISE, 3)))


def run_subtract(path, *options, target="strain"):
    return main(
        ["subtract", str(path), "--target", target, "--out", str(path.parent / "out"), *options]
    )


def test_subtract_handles_delay_and_gap_in_csv(tmp_path, capsys):
    frame = FRAME.copy()
    frame.loc[100:109, "tilt"] = frame.loc[200:209, "mic"] = np.nan
    frame.to_csv(tmp_path / "site.csv", index=False)
    assert run_subtract(tmp_path / "site.csv", "--json") == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in result["witnesses"][:2]] == result["used"] == ["tilt", "$x$"]
    assert result["samples_in_gaps"] == 10

    cleaned = pd.read_csv(tmp_path / "out/cleaned.csv")
    assert np.nanstd(1e21 * cleaned.pop("strain") - SIGNAL) < 0.2
    assert_allclose(cleaned, frame.drop(columns="strain"))
    assert load(tmp_path / "out/model.npz").term_names() == ["tilt", "$x$", "mic", "mag"]
    assert (tmp_path / "out/spectra.png").read_bytes().startswith(b"\x89PNG")
    assert run_subtract(tmp_path / "site.csv") == 1
    assert "--force" in capsys.readouterr().err


def test_subtract_cleans_epochs_independently(tmp_path, capsys):
    data = 1e-6 * np.c_[SIGNAL + np.roll(NOISE, 1), W].reshape(20, 400, 5)
    info = mne.create_info(["Fz", *"abcd"], 100, ["eeg"] + 4 * ["eog"])
    mne.EpochsArray(data.mT, info, verbose="error").save(tmp_path / "run-epo.fif", verbose="error")
    assert (
        run_subtract(tmp_path / "run-epo.fif", "--witnesses", "b,a", "--lags", "2", target="Fz")
        == 0
    )
    assert "Subtracted b, a from Fz, with 2 lags." in capsys.readouterr().out
    (path,) = (tmp_path / "out").glob("cleaned*")
    cleaned = mne.read_epochs(path, verbose="error").get_data().mT
    assert np.abs(1e6 * cleaned[..., 0] - SIGNAL.reshape(20, -1))[:, 1:].max() < 0.3
    assert_array_equal(cleaned[..., 1:], data[..., 1:].astype(np.float32))


@pytest.mark.parametrize(
    ("options", "expected_witnesses"), [([], ["EOG", "ECG"]), (["--exclude", "ECG"], ["EOG"])]
)
def test_subtract_cleans_several_targets_with_reference_channels(
    tmp_path, capsys, options, expected_witnesses
):
    eeg = SIGNAL[:, None] + np.outer(W[:, 0], [3, -2, 1])
    names = ["Fz", "Cz", "Pz", "EOG", "ECG"]
    pd.DataFrame(np.c_[eeg, W[:, :2]], columns=names).to_csv(tmp_path / "eeg.csv", index=False)
    assert run_subtract(tmp_path / "eeg.csv", "--json", *options, target="Fz,Cz") == 0
    result = json.loads(capsys.readouterr().out)
    assert [row["name"] for row in result["witnesses"]] == expected_witnesses
    assert result["delays"] == {"Fz": {"EOG": [0, 0]}, "Cz": {"EOG": [0, 0]}}
    cleaned = pd.read_csv(tmp_path / "out/cleaned.csv").to_numpy()
    assert np.abs(cleaned[:, :2] - SIGNAL[:, None]).max() < 0.2
    assert_allclose(cleaned[:, 2:], np.c_[eeg[:, 2], W[:, :2]])


@pytest.mark.parametrize("names", [["Cz", "Fz", "Pz", "Oz"], ["ch1", "ch2", "ch3", "ch4"]])
def test_subtract_requires_witnesses_among_sensors_of_one_kind(tmp_path, capsys, names):
    pd.DataFrame(W[:500], columns=names).to_csv(tmp_path / "eeg.csv", index=False)
    assert run_subtract(tmp_path / "eeg.csv", target=names[0]) == 1
    assert "--witnesses" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "stain"], "stain"),
        (["--channels", "strain"], "no channel to witness strain"),
        (["--band", "10", "80"], "fs / 2 = 50"),
    ],
)
def test_subtract_error_writes_nothing(tmp_path, capsys, options, message):
    FRAME[:500].to_csv(tmp_path / "site.csv", index=False)
    assert run_subtract(tmp_path / "site.csv", *options) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "invalid_channel", [W[::4, 1], np.nan * SIGNAL], ids=["another rate", "all NaN"]
)
def test_subtract_error_names_invalid_channel(tmp_path, capsys, invalid_channel):
    np.savez(tmp_path / "site.npz", strain=SIGNAL, tilt=W[:, 0], magnet=invalid_channel)
    assert run_subtract(tmp_path / "site.npz") == 1
    assert "magnet" in capsys.readouterr().err


def test_study_prints_tables_and_writes_figure(tmp_path, capsys):
    assert main(["study", "--out", str(tmp_path)]) == 0
    stdout = capsys.readouterr().out
    assert "simulated" in stdout
    assert stdout.count("| FastICA, both |") == 2
    assert (tmp_path / "study.png").stat().st_size > 10_000
