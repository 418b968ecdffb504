"""`separate`, its report and `remove` on sound that arrives with echoes."""

import json

import numpy as np
import pytest
import soundfile

from ica_engine import ConvolutiveICA, load, metrics
from ica_engine.cli import main
from ica_engine.report._statistics import unmix_window

from ..estimators.convolutive.mixtures import (
    compute_snr,
    convolve_sources,
    load_sounds,
    make_bursts,
    match_sources,
)

X, IMAGES = convolve_sources(0.02 * make_bursts())


def run_separate(directory, recordings, *options):
    for name, data in recordings.items():
        soundfile.write(directory / name, data, 16_000, "PCM_24")
    paths = [str(directory / name) for name in recordings]
    assert main(["separate", *paths, "--out", str(directory / "out"), "--quiet", *options]) == 0


def test_speech_in_a_room_is_separated_and_cleaned_by_default(tmp_path, capsys):
    mixture, images = convolve_sources(0.03 * load_sounds("speech_198", "speech_3436"), 3200)
    run_separate(tmp_path, {"room.wav": mixture})
    stdout, stderr = capsys.readouterr()
    assert "delays or echoes, so ConvolutiveICA is used" in stdout
    assert not stderr
    assert "ConvolutiveICA is used" in (tmp_path / "out/report.html").read_text("utf-8")
    sources = soundfile.read(tmp_path / "out/sources.wav")[0]
    assert metrics.sdr(sources, images[:, 0]).min() > 12

    index, cleaned = match_sources(sources, images[:, 0])[0], tmp_path / "cleaned.wav"
    options = ["--model", str(tmp_path / "out"), "--components", str(index), "--out", str(cleaned)]
    assert main(["remove", str(tmp_path / "room.wav"), *options]) == 0
    assert compute_snr(soundfile.read(cleaned)[0], images[..., 1]).min() > 12


def test_each_file_gets_the_method_of_its_mixture(tmp_path, capsys):
    panned = 0.02 * make_bursts() @ [[1, 0.5], [0.3, 1]]
    recordings = {"a.wav": panned, "b.wav": X, "c.wav": panned[::-1]}
    run_separate(tmp_path, recordings, "--json", "--no-report")
    methods = [result["method"] for result in json.loads(capsys.readouterr().out)]
    assert methods == ["ICA", "ConvolutiveICA", "ICA"]


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize("options", [("--method", "ica"), ("--components", "0.999")])
def test_options_for_ica_keep_it_and_warn(tmp_path, capsys, options):
    mixture = convolve_sources(0.02 * make_bursts(), 400)[0]
    run_separate(tmp_path, {"room.wav": mixture}, "--no-report", *options)
    assert type(load(tmp_path / "out/model.npz")).__name__ == "ICA"
    assert "Use ConvolutiveICA" in capsys.readouterr().err


def test_large_array_needs_the_number_of_sources(tmp_path, capsys):
    mixture = convolve_sources(0.02 * make_bursts(), n_channels=9)[0]
    mixture += 1e-4 * np.random.default_rng(0).laplace(size=mixture.shape)
    run_separate(tmp_path, {"array.wav": mixture}, "--no-report", "--components", "2")
    assert "so ConvolutiveICA is used" in capsys.readouterr().out
    run_separate(tmp_path, {"array.wav": mixture}, "--no-report", "--force")
    assert "as --components to use ConvolutiveICA" in capsys.readouterr().out


def test_method_option_applies_to_arrays(tmp_path):
    np.save(path := tmp_path / "X.npy", X)
    options = ["--method", "convolutive", "--set", "frame_length=128", "--restarts", "2"]
    assert main(["separate", str(path), "--out", str(tmp_path / "out"), *options]) == 0
    assert metrics.sdr(np.load(tmp_path / "out/sources.npy"), IMAGES[:, 0]).min() > 20


def test_report_windows_include_the_filters_context():
    model = ConvolutiveICA(frame_length=1024).fit(X)
    for start in 0, 5000, len(X) - 300:
        expected = model.transform(X)[start : start + 300].T
        np.testing.assert_allclose(unmix_window(model, X, start, 300), expected, atol=1e-6)


def test_eeg_components_have_no_labels(tmp_path, capsys):
    path = tmp_path / "eeg.csv"
    np.savetxt(path, X, delimiter=",", header="Fz,Cz", comments="")
    options = ["--rate", "250", "--out", str(tmp_path / "out"), "--method", "convolutive"]
    assert main(["separate", str(path), *options]) == 0
    options = ["--model", str(tmp_path / "out"), "--out", str(tmp_path / "cleaned.csv")]
    assert main(["remove", str(path), *options, "--components", "blink"]) != 0
    assert "needs scalp maps" in capsys.readouterr().err
