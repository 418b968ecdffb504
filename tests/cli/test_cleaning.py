"""End-to-end tests of `ica-engine separate` and `ica-engine remove`."""

import html
import json
import shlex
import sys

import mne
import numpy as np
import pytest
import soundfile
from PIL import Image
from scipy import signal

from ica_engine import io, load
from ica_engine.cli import main
from ica_engine.cli._methods import METHODS

from ..support import assert_recovers, compute_correlations, get_data_file, make_mixture

X, S, MIXING = make_mixture(3, 3000)


@pytest.fixture(autouse=True)
def _change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command and returns its JSON or its one-line error."""

    def run_cli(line, *paths, expect_error=False):
        command, *arguments = shlex.split(line)
        status = main([command, *map(str, paths), *arguments, "--json"])
        captured = capsys.readouterr()
        assert status == expect_error, captured.err
        if not expect_error:
            return json.loads(captured.out)
        (error,) = captured.err.splitlines()
        return error

    return run_cli


def save_csv(name, columns, names):
    np.savetxt(name, columns, delimiter=",", header=",".join(names), comments="")


def test_remove_suppresses_only_blinks_in_edf(run_cli):
    path = get_data_file("S001R03.edf")
    components = run_cli("separate --out out --no-report", path)["components"]
    blinks = [
        str(component["component"])
        for component in components
        if "blink" in str(component["hints"])
    ]
    run_cli(f"remove --model out/model.npz --components {','.join(blinks)} --out clean.edf", path)
    before, after = (
        mne.io.read_raw_edf(p, preload=True, verbose=False) for p in (path, "clean.edf")
    )
    assert (after.annotations, after.n_times) == (before.annotations, before.n_times)

    def filter_band(raw, channel, low, high):
        return mne.filter.filter_data(raw.get_data(channel)[0], 160, low, high, verbose=False)

    peaks = signal.find_peaks(filtered := filter_band(before, "Fpz.", 1, 10), 150e-6, distance=50)[
        0
    ]
    assert len(peaks) > 35
    assert abs(filter_band(after, "Fpz.", 1, 10)[peaks].mean()) < 0.1 * filtered[peaks].mean()
    assert (
        np.corrcoef(filter_band(before, "Oz..", 8, 30), filter_band(after, "Oz..", 8, 30))[0, 1]
        > 0.99
    )
    np.testing.assert_allclose(after.get_data().mean(1), before.get_data().mean(1), atol=1e-7)


def test_separate_finds_maternal_and_fetal_heart_rates(run_cli, tmp_path):
    result = run_cli("separate --out out --rate 250", get_data_file("foetal_ecg.dat"))
    rates = {round(component["rate_per_minute"] or 0) for component in result["components"]}
    assert {82, 134} <= rates
    assert "134 a minute" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_separate_recovers_voices_from_mono_files(run_cli):
    voices = io.read([get_data_file("speech_198.wav"), get_data_file("speech_3436.wav")]).data
    for name, gains in ("left", [0.6, 0.3]), ("right", [0.4, 0.5]):
        soundfile.write(f"{name}.wav", voices @ gains, 16_000)
    assert run_cli("separate left.wav right.wav --out out")["channels"] == ["left", "right"]
    sources = io.read(["out/source-0.wav", "out/source-1.wav"]).data
    assert_recovers(sources, voices, above=0.999)
    run_cli("remove right.wav left.wav --model out --components 0 --out cleaned")
    assert compute_correlations(io.read("cleaned/left.wav").data, sources[:, [1]]) > 0.999


def test_separate_recovers_color_images(run_cli):
    layers = np.random.default_rng(0).uniform(0, 255, size=(40, 50, 3, 2))
    for name, gains in ("a", [0.7, 0.3]), ("b", [0.4, 0.6]):
        Image.fromarray((layers @ gains).astype("u1")).save(f"{name}.png")
    run_cli("separate a.png b.png --out out")
    sources = io.read(["out/source-0.png", "out/source-1.png"])
    assert sources.image_shape == (40, 50, 3)
    assert_recovers(sources.data, layers.reshape(-1, 2))


def test_remove_matches_channels_by_name_or_fails(run_cli):
    save_csv("a.csv", np.c_[np.arange(3000) / 100, X], ["time", "Fz", "Cz", "Pz"])
    save_csv("b.csv", np.c_[X[:, ::-1], S[:, 0]], ["Pz", "CZ", "Fz", "extra"])
    save_csv("c.csv", X, ["Fz", "Cz", "Oz"])
    np.save("d.npy", X)
    assert run_cli("separate a.csv --out out --no-report")["left_out"] == {"time": "time"}
    sources = io.read("out/sources.csv")
    assert sources.rate == 100
    component = compute_correlations(sources.data, S)[0].argmax()
    remove = f"remove --model out/model.npz --components {component}"
    expected = X - np.outer(S[:, 0] - S[:, 0].mean(), MIXING[:, 0])

    assert run_cli(f"{remove} b.csv --out b2.csv")["left_out"] == {"extra": "not chosen"}
    cleaned = np.loadtxt("b2.csv", delimiter=",", skiprows=1)
    assert np.std(cleaned[:, 2::-1] - expected) < 0.1 * np.std(X - expected)
    np.testing.assert_array_equal(cleaned[:, 3], S[:, 0])
    assert "no channel 'Pz'" in run_cli(f"{remove} c.csv --out c2.csv", expect_error=True)
    assert "--channels" in run_cli(f"{remove} d.npy --out d2.npy", expect_error=True)
    run_cli(f"{remove} d.npy --channels 0-2 --out d2.npy")
    np.testing.assert_allclose(np.load("d2.npy"), cleaned[:, 2::-1], atol=1e-12)


def test_model_stores_selection_of_unnamed_channels(run_cli):
    np.save("a.npy", np.c_[X, S])
    run_cli("separate a.npy --channels 2,0,1 --out out --no-report")
    run_cli("remove a.npy --model out --components 0-2 --out b.npy")
    np.testing.assert_allclose(np.load("b.npy"), np.c_[0 * X + X.mean(0), S], atol=1e-9)


def test_report_command_runs_and_names_are_escaped(run_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # as in an environment that is not activated
    names = ["<script>alert(1)</script>", "=1+1", "c"]
    np.savez("my eeg.npz", rest=X, task=X, channels=names)
    run_cli("separate 'my eeg.npz' --variable task --out out")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert names[0] not in page
    assert html.escape(names[0]) in page
    arguments = html.unescape(
        page[page.index(" remove ", page.index("ica_engine")) :].partition("<")[0].partition('"')[0]
    )
    result = run_cli(f"{arguments.partition('--components')[0]} --components 0")
    with np.load(result["written"][0]) as cleaned:
        assert np.linalg.matrix_rank(cleaned["task"] - X.mean(0), tol=1e-6) == 2


def test_highpass_filters_only_training_data(run_cli):
    drift = 30 * np.sin(np.arange(3000)[:, None] / [200, 310, 170]) + 1000
    np.save("a.npy", X + drift)
    assert "--rate" in run_cli("separate a.npy --highpass 1 --out out", expect_error=True)
    run_cli("separate a.npy --highpass 1 --rate 100 --out out --no-report")
    assert_recovers(load("out/model.npz").transform(X), S)
    run_cli("remove a.npy --model out --components 1 --out b.npy")
    np.testing.assert_allclose(np.load("b.npy").mean(0), (X + drift).mean(0))


def test_bad_segments_are_not_fitted(run_cli):
    corrupted = X.copy()
    corrupted[1000:1500] = 100 * np.random.default_rng(0).normal(size=(500, 3))
    raw = mne.io.RawArray(corrupted.T, mne.create_info(3, 100, "eeg"), verbose=False)
    raw.set_annotations(mne.Annotations(10, 5, "BAD")).save("a_raw.fif", verbose=False)
    assert run_cli("separate a_raw.fif --out out --no-report")["highpass"] == 1
    assert_recovers(X @ load("out/model.npz").components_.T, S)


def test_failed_recording_does_not_stop_the_others(run_cli):
    np.save("a.npy", X)
    save_csv("b.csv", X[:, :2], "xy")
    np.save("c.npy", X * [1, np.nan, 1])
    results = run_cli("separate a.npy b.csv --out both --no-report")
    assert [result["n_components"] for result in results] == [3, 2]
    assert "c.npy: X contains NaN" in run_cli(
        "separate a.npy c.npy --out out --no-report", expect_error=True
    )
    assert_recovers(np.load("out/a/sources.npy"), S)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_separates_and_removes(run_cli, method):
    bursts = np.random.default_rng(0).gamma(0.3, size=(30, 2)).repeat(100, axis=0)
    sources = bursts * np.c_[S[:, 0], signal.lfilter([1], [1, -0.8], S[:, 1])]
    if method == "complex":
        sources = sources * np.exp(2j * np.pi * np.random.default_rng(1).random(sources.shape))
    np.save("a.npy", sources @ [[1, 0.5], [0.4, 1]])
    result = run_cli(f"separate a.npy --method {method} --components 2 --out out --no-report")
    assert result["method"] == METHODS[method]
    model = load("out/model.npz")
    assert (model.n_components, model.backend) == (2, "numpy")
    estimates = np.load("out/sources.npy")
    if method == "complex":  # each estimate has an arbitrary phase
        estimates, sources = abs(estimates), abs(sources)
    assert_recovers(estimates, sources, above=0.95)
    run_cli("remove a.npy --model out --components 0 --out b.npy")
    assert np.load("b.npy").var() < np.load("a.npy").var()


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("separate a.npy --out new --method jade --restarts 3", "--restarts does not apply"),
        ("separate a.npy --out new --set color=red", "--set color does not apply"),
        ("separate a.npy --out new --method FastICA --set fun=sine", "'sine'"),
        ("separate a.npy --out new --channels 0,7", "no channel '7'"),
        ("separate a.npy --out new --rate 100 --highpass 60", "between 0 and 50 Hz"),
        ("separate a.edf --out new", 'pip install ".[mne]"'),
        ("remove a.npy --model out --components 3 --out new.npy", "0 to 2"),
        ("remove a.npy --model a.npy --components 0 --out new.npy", "not an ica-engine model"),
        ("remove a.npy --model out --components 0 --out a.npy --force", "is the input"),
        ("remove a.npy --model out --components 0 --out out/model.npz --force", "is the input"),
        ("remove a.npy --model out --components 0 --out out/sources.npy", "--force"),
        ("remove a.npy --model out --components 0 --out new.png", "Choose .npy"),
        ("remove a.npy --model out --components 0 --out new.npy --exclude 1", "gives 2"),
    ],
)
def test_invalid_arguments_name_the_cause_and_write_nothing(
    run_cli, tmp_path, monkeypatch, line, cause
):
    np.save("a.npy", X)
    run_cli("separate a.npy --out out --no-report")
    (tmp_path / "a.edf").touch()
    monkeypatch.delitem(sys.modules, "ica_engine.io.formats.edf", raising=False)
    monkeypatch.setitem(sys.modules, "edfio", None)
    assert cause in run_cli(line, expect_error=True)
    assert not list(tmp_path.glob("new*"))


def test_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(shlex.split("remove a.npy --model m --out b.npy --components one"))
    (line,) = capsys.readouterr().err.splitlines()
    assert "'one' is not a number" in line
