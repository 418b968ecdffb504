"""An error advises a keyword argument in the Python API, and a flag on the command line."""

import pickle
import shlex
from pathlib import Path

import numpy as np
import pytest
import scipy.io

from ica_engine import FastICA, io, load
from ica_engine.cli import main

from ..support import make_mixture

X = make_mixture(3, 600).X


@pytest.fixture(autouse=True)
def _create_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", X)
    np.save("{wide}.npy", X.T)
    np.save("two.npy", X[:, :2])
    np.save("index.npy", np.arange(600))
    np.savez("several.npz", rest=X, task=X)
    np.savez("nan.npz", x=X * [1, np.nan, 1], channels=["a", "EEG {b}", "c"])
    scipy.io.savemat("v4.mat", {"x": X}, format="4")
    Path("ambiguous.tsv").write_text("a\tb\n1,234\t999\n12\t2,500\n7\t8\n")
    Path("gap.csv").write_text("a,b\n1.5,2.5\n0.5,\n3.5,1.5\n-1.5,0.5\n")
    Path("cap.locs").touch()
    model = FastICA().fit(X)
    model.save("model.npz")
    model.feature_names_in_ = np.array(["Fz", "Cz", "Pz"], dtype=object)
    model.save("named.npz")


@pytest.mark.parametrize(
    ("source", "model", "output", "keyword", "flag"),
    [
        ("{wide}.npy", "model", "out.npy", "samples='columns'", "--samples columns"),
        ("several.npz", "model", "out.npy", "variable='rest'", "--variable rest"),
        ("ambiguous.tsv", "model", "out.npy", "decimal=','", "--decimal . or --decimal ,"),
        ("nan.npz", "model", "out.npy", "exclude='EEG {b}'", "--exclude 'EEG {b}'"),
        ("gap.csv", None, "out", "exclude='b'", "--exclude b"),
        ("index.npy", None, "out", "channels=<value>", "with --channels."),
        ("two.npy", "model", "out.npy", "channels=<value>", "with --channels."),
        ("x.npy", "named", "out.npy", "channels=<value>", "with --channels."),
        ("cap.locs", None, "out", "montage='cap.locs'", "--montage cap.locs"),
        ("x.npy", "model", "out.fif", "rate=<value>", "with --rate."),
        ("v4.mat", "model", "out.mat", "path=<value>", "for --out."),
    ],
)
def test_error_advises_keyword_in_python_and_flag_in_cli(
    capsys, source, model, output, keyword, flag
):
    with pytest.raises(ValueError, match=r"\w=") as raised:
        io.write(output, -X, like=io.read(source, model=model and load(f"{model}.npz")))
    assert keyword in str(raised.value)
    assert "--" not in str(raised.value)

    command = f"remove --model {model}.npz --components 0" if model else "separate"
    assert main([*shlex.split(command), source, "--out", output]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert flag in line
    assert keyword not in line


def test_error_survives_pickling():
    with pytest.raises(ValueError, match="transposed") as raised:
        io.read("{wide}.npy")
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_error_advises_only_flags_of_its_command(capsys):
    assert main(shlex.split("remove cap.locs --model model.npz --components 0 --out o.npy")) == 1
    assert capsys.readouterr().err == "ica-engine: error: cap.locs holds electrode positions.\n"
    assert main(shlex.split("study --strain several.npz")) == 1
    assert "--variable rest" in capsys.readouterr().err
    assert main(shlex.split("study --strain several.npz --variable rest")) == 1
    assert "must have one channel" in capsys.readouterr().err
