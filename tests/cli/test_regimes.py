"""`ica-engine regimes`."""

import json

import numpy as np
import pandas as pd

from ica_engine import load
from ica_engine.cli import main

from ..estimators.mixture.regimes import make_regimes


def test_regimes_selects_the_count_and_keeps_a_loud_regime_through_the_filter(tmp_path, capsys):
    X = make_regimes(3, 8000)[0]
    labels = (np.arange(8000) // 200 % 8 == 5).astype(int)
    X = np.where(labels[:, None], 30 * X[:, ::-1], make_regimes(3, 80_000)[0][:8000]) + 500
    X[3000] += [1e6, -2e6, 5e5]
    frame = pd.DataFrame(X, columns=list("abc"))
    frame.to_csv(path := tmp_path / "input.csv", index=False)
    command = ["regimes", str(path), "--out", str(tmp_path / "out"), "--rate=100", "--highpass=1"]
    assert main([*command, "--models=1,2", "--smooth=9", "--json"]) == 0

    result = json.loads(capsys.readouterr().out)
    assert (result["n_models"], result["rejected_spans"]) == (2, [[3000, 3001]])
    table = pd.read_csv(tmp_path / "out" / "probabilities.csv", index_col="time")
    assert table.index[table["model 1"].isna()].tolist() == [30]
    assert np.mean((table["model 1"] > 0.5) == labels) > 0.9
    assert (tmp_path / "out" / "probabilities.png").read_bytes().startswith(b"\x89PNG")
    assert load(tmp_path / "out" / "model.npz").feature_names_in_.tolist() == list("abc")

    assert main(command) == 1
    assert "--force" in capsys.readouterr().err
    options = "--model", str(tmp_path / "out"), "--components=0", "--out", str(tmp_path / "x.csv")
    assert main(["remove", str(path), *options]) == 1
    assert "MixtureICA.remove" in capsys.readouterr().err
