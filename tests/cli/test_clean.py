"""`ica-engine clean` on files and BIDS datasets, and labels in `ica-engine remove`."""

import csv
import hashlib
import json
import re
import shlex
import shutil
from pathlib import Path

import mne
import mne_bids
import numpy as np
import pytest

from ica_engine import FastICA, io, load
from ica_engine.cli import main
from ica_engine.cli.batch.index import write_index

from ..eeg_support import NAMES, RATE, measure_residual, simulate_eeg, write_bids_run


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mne.use_log_level("error"):
        yield


@pytest.fixture
def run_clean(capsys):
    def run_command(arguments, status=0, with_report=False):
        """Return the summaries by name, and the standard error."""
        options = ["--json", "--method", "fastica", *["--no-report"] * (not with_report)]
        assert main(["clean", "--out", "out", *options, *shlex.split(arguments)]) == status
        output, errors = capsys.readouterr()
        return {summary["name"]: summary for summary in json.loads(output or "[]")}, errors

    return run_command


def get_statuses(result):
    return [summary["status"] for summary in result[0].values()]


@pytest.mark.parametrize("name", ["a.edf", "a.set", "a.vhdr", "a_raw.fif"])
def test_copy_keeps_the_format_and_loses_the_artifacts(run_clean, name):
    raw, brain, blink, heart = simulate_eeg()
    raw.save(name) if name.endswith(".fif") else raw.export(name)
    run_clean(name)
    cleaned = mne.io.read_raw(Path("out", Path(name).stem, f"cleaned_{name}")).get_data()
    assert measure_residual(cleaned[:8], brain, blink + heart) < 0.01
    assert np.array_equal(cleaned[8:], mne.io.read_raw(name).get_data()[8:])


def test_bids_runs_are_fitted_together_with_their_sidecars(run_clean):
    simulations = [simulate_eeg(seed) for seed in range(2)]
    for run, (raw, *_) in enumerate(simulations, 1):
        rng, info = np.random.default_rng(run), mne.create_info(["Cz", "X1"], RATE, "eeg")
        raw.add_channels([mne.io.RawArray(rng.normal(0, 1e-4, (2, raw.n_times)), info)])
        raw.rename_channels({"VEOG": "EXG1"}).set_channel_types({"X1": "misc"})
        raw.info["bads"] = ["Cz"]
        path = write_bids_run("bids", raw, "01", run, session="a")
    events = path.copy().update(suffix="events", extension=".tsv").fpath
    events.write_text("onset\tduration\ttrial_type\n2\t3\tBAD_talking\n")
    shutil.copytree("bids/sub-01", "bids/derivatives/other/sub-01")
    assert list(run_clean("bids", with_report=True)[0]) == ["sub-01_ses-a"]

    paths = mne_bids.find_matching_paths("out", descriptions="clean", extensions=".vhdr")
    prefix = "out/sub-01/ses-a/eeg/sub-01_ses-a"
    ica, model = mne.preprocessing.read_ica(f"{prefix}_ica.fif"), load(f"{prefix}_model.npz")
    assert ica.ch_names == NAMES
    for path, (raw, brain, blink, heart) in zip(sorted(paths, key=str), simulations, strict=True):
        cleaned = mne_bids.read_raw_bids(path)
        assert cleaned.info["bads"] == ["Cz"]
        assert measure_residual(cleaned.get_data(NAMES), brain, blink + heart) < 0.01
        assert measure_residual(ica.apply(raw.copy()).get_data(NAMES), brain, blink) < 0.01
        np.testing.assert_allclose(cleaned.get_data(["Cz", "X1"]), raw.get_data(["Cz", "X1"]), 1e-6)
    with Path(f"{prefix}_components.tsv").open() as file:
        rows = [row for row in csv.DictReader(file, delimiter="\t") if row["status"] == "bad"]
    assert [int(row["component"]) for row in rows] == list(ica.exclude)
    assert {row["label"] for row in rows} == {"blink", "heart"}

    provenance = json.loads(Path(f"{prefix}_provenance.json").read_text())
    assert provenance == model.provenance_
    assert provenance["filter"]["highpass_hz"] == 1
    assert provenance["versions"]["mne"] == mne.__version__
    assert "correlation with EXG1" in [row["origin"] for row in provenance["removed"]]
    assert [run["bad_spans"] for run in provenance["inputs"]] == [[], [[2 * RATE, 5 * RATE]]]
    data_file = min(Path("bids/sub-01").rglob("*.eeg"))
    digest = hashlib.sha256(data_file.read_bytes()).hexdigest()
    assert provenance["inputs"][0]["sha256"][data_file.name] == digest
    description = json.loads(Path("out/dataset_description.json").read_text())
    assert description["DatasetType"] == "derivative"
    (link,) = re.findall('href="(.*?)"', Path("out/index.html").read_text())
    assert "correlation with EXG1" in Path("out", link).read_text("utf-8")


def test_damaged_run_costs_only_itself_and_reruns_skip_finished_subjects(run_clean):
    for subject, run in ("01", 1), ("02", 1), ("02", 2), ("03", 1):
        write_bids_run("bids", simulate_eeg(run, 20).raw, subject, run)
    damaged = [max(Path(f"bids/sub-{subject}").rglob("*.eeg")) for subject in ("02", "03")]
    contents = [path.read_bytes() for path in damaged]
    for path in damaged:
        path.write_bytes(b"short")
    summaries, errors = run_clean("bids", status=1)
    assert [summary.get("n_runs") for summary in summaries.values()] == [1, 1, None]
    assert all(path.stem in errors for path in damaged)
    assert re.findall(r'"row">(.*?)<', Path("out/index.html").read_text())[-1] == "sub-01"
    assert get_statuses(run_clean("bids", status=1)) == ["skipped", "cleaned", "failed"]
    for path, content in zip(damaged, contents, strict=True):
        path.write_bytes(content)
    assert get_statuses(run_clean("bids")) == ["skipped", "cleaned", "cleaned"]
    mne_bids.mark_channels(
        mne_bids.BIDSPath("03", task="rest", run=1, root="bids"), ch_names="O2", status="bad"
    )
    next(Path("out/sub-01").rglob("*_ica.fif")).unlink()
    assert get_statuses(run_clean("bids")) == ["cleaned", "skipped", "cleaned"]
    assert get_statuses(run_clean("bids/sub-01 --remove blink")) == ["cleaned"]
    assert "3 of 3 subjects" in Path("out/index.html").read_text()
    assert "also made from" in run_clean(str(damaged[0].with_suffix(".vhdr")), status=1)[1]


def test_edited_outputs_and_other_files_need_force(run_clean):
    Path("data/deep").mkdir(parents=True)
    simulate_eeg(seconds=20).raw.save("data/deep/a_raw.fif")
    run_clean("data --out data/out")
    shutil.copyfile("data/out/a_raw/a_raw_ica.fif", "data/a_ica.fif")
    (table := Path("data/out/a_raw/a_raw_components.tsv")).write_text("edited")
    assert get_statuses(run_clean("data --out data/out")) == ["skipped"]
    assert "--force" in run_clean("data --out data/out --seed 1", status=1)[1]
    assert table.read_text() == "edited"
    assert get_statuses(run_clean("data --out data/out --seed 1 --force")) == ["cleaned"]
    assert get_statuses(run_clean("data missing.edf", status=1)) == ["cleaned", "failed"]
    assert "is an input" in run_clean("data --out data", status=1)[1]
    Path("out/index.html").write_text("another page")
    assert "index.html exists" in run_clean("data", status=1)[1]


def test_index_lists_outliers_first_and_escapes_text(tmp_path):
    typical = {"errors": [], "removed": [], "removed_variance": 0.3, "rank": 64, "report": None}
    summaries = [
        typical | {"name": f"s{i}", "directory": ".", "rejected_fraction": 0.002 * i}
        for i in range(9)
    ]
    summaries[4] |= {"rank": 40}
    summaries[6] |= {"rejected_fraction": 0.2}
    summaries.append({"name": "<b>", "directory": ".", "errors": ["<script>"]})
    page = write_index(tmp_path, summaries).read_text()
    assert re.findall(r'"row">(.*?)<', page)[:4] == ["&lt;b&gt;", "s4", "s6", "s0"]
    assert re.findall("<mark>(.*?)<", page)[1:] == ["40", "20.0%"]
    assert "<script>" not in page


@pytest.mark.parametrize("has_labels", [True, False])
def test_remove_takes_labels(has_labels):
    raw, brain, blink, heart = simulate_eeg()
    raw.save("a_raw.fif")
    if has_labels:
        assert main(["separate", "a_raw.fif", "--out", ".", "--no-report", "--quiet"]) == 0
    else:
        FastICA().fit(io.read("a_raw.fif").data).save("model.npz")
    assert main(shlex.split("remove a_raw.fif --model . --components blink --out b_raw.fif")) == 0
    assert measure_residual(io.read("b_raw.fif").data.T, brain + heart, blink) < 0.01


def test_remove_rejects_labels_for_other_signals(capsys):
    np.save("a.npy", X := np.random.default_rng(0).laplace(size=(2000, 3)))
    FastICA().fit(X).save("model.npz")
    assert main(shlex.split("remove a.npy --model . --components 0,heart --out b.npy")) == 1
    assert "heart needs EEG or MEG" in capsys.readouterr().err
