"""The HTML report describes each component correctly and escapes user-supplied text."""

import base64
import html
import io
import re
import shlex
import sys
import tracemalloc

import mne
import numpy as np
import pandas as pd
import pytest
import soundfile
from matplotlib.figure import Figure
from PIL import Image
from scipy.stats import kurtosis
from sklearn.exceptions import NotFittedError

from ica_engine import FastICA, report

from ..browser import run_chromium
from ..support import compute_correlations, get_data_file, make_mixture

EEG_LABELS = ["Fp1.", "EEG FP2-REF", "F7", "F8", "T3", "T4", "Cz", "O1", "O2"]


@pytest.fixture
def render_report(tmp_path):
    def write_report(X, model=None, **options):
        report.write(tmp_path / "report.html", model or FastICA().fit(X), X, **options)
        return (tmp_path / "report.html").read_text("utf-8")

    return write_report


def parse_hints(text):
    return {int(index): hint for index, hint in re.findall(r"Component (\d+)</a>: (.*)<", text)}


def decode_data_uris(text):
    return [
        io.BytesIO(base64.b64decode(payload)) for payload in re.findall(r'base64,([^"]*)', text)
    ]


def parse_command(text):
    return html.unescape(re.sub("<.*?>", "", re.search("<pre>(.*)</pre>", text, re.DOTALL)[1]))


@pytest.mark.parametrize("fs", [250, 4096])
def test_summaries_and_hints_match_sources(render_report, fs):
    rng, time = np.random.default_rng(0), np.arange(60 * fs) / fs
    pulses = 10 * (time % 0.8 < 0.03) + 0.3 * rng.normal(size=len(time))
    S = np.c_[pulses, np.sin(2 * np.pi * 60 * time), rng.laplace(size=(len(time), 6))]
    mixing = np.eye(8) + 0.5 * rng.normal(size=(8, 8))
    mixing[:, 2] = 3 * np.eye(8)[5]
    X = S @ mixing.T * np.logspace(-20, 0, 8)
    model = FastICA(n_restarts=2).fit(X)
    matched = compute_correlations(model.transform(X), S).argmax(axis=1)
    ecg, mains, single_channel = (report.summarize(model, X, fs)[index] for index in matched[:3])
    assert ecg.rate_per_minute == pytest.approx(75, abs=0.5)
    assert ecg.kurtosis == pytest.approx(kurtosis(pulses), rel=0.01)
    assert (mains.peak_hz, mains.rate_per_minute, single_channel.channel) == (60, None, "5")
    assert mains.stability > 0.9
    assert parse_hints(render_report(X, model, fs=fs)) == {
        matched[0]: "Regular pulses, 75 a minute",
        matched[1]: "Looks like mains hum at 60 Hz",
        matched[2]: "Only in channel 5",
    }


def test_report_escapes_text_and_has_no_external_resources(render_report):
    names = ["<script>alert(1)</script>", "=1+1", "$x_$", '{{ 7*7 }}"&amp;脳']
    X = pd.DataFrame(make_mixture().X, columns=names)
    arguments = ["ica-engine", "remove", "it's  $HOME; `a` </pre>.edf"]
    text = render_report(X, title=names[0], notes=[names[0]], command=arguments)
    assert text.count("<script") == 1
    assert set(names) <= {html.unescape(cell) for cell in re.findall("<th>(.*?)<td>", text)}
    assert shlex.split(parse_command(text))[:-1] == [*arguments, "--components"]
    assert set(re.findall(r'(?:src|href)="(data:|.)', text)) <= {"#", "data:"}


def test_checkboxes_update_command_in_browser(render_report, tmp_path):
    arguments = ["ica-engine", "remove", "<b>it's.edf"]
    clicks = (
        "<script>for (n of [3, 1, 0, 1]) document.querySelectorAll('input')[n].click()</script>"
    )
    (tmp_path / "clicked.html").write_text(
        render_report(make_mixture().X, command=arguments) + clicks, "utf-8"
    )
    dom = run_chromium(tmp_path / "clicked.html", "--dump-dom")
    assert shlex.split(parse_command(dom)) == [*arguments, "--components", "0,3"]
    assert '<div id="removal-command">' in dom


def test_topomap_peaks_at_active_sensor(render_report):
    X = np.random.default_rng(0).laplace(size=(3000, 1)) * (np.eye(9)[0] + 0.01)
    (image,) = decode_data_uris(render_report(X, channel_names=EEG_LABELS))
    levels = np.asarray(Image.open(image))
    row, column = np.array(np.unravel_index(levels.argmax(), levels.shape)) / len(levels)
    assert row < 0.25
    assert 0.2 < column < 0.45


def test_topomaps_require_sensor_positions(render_report, monkeypatch):
    X = make_mixture(2, 500, 9).X
    info = mne.create_info([f"E{number}" for number in range(1, 10)], 100, "eeg")
    assert not decode_data_uris(render_report(X, info=info))
    assert not decode_data_uris(
        render_report(X, channel_names=[f"P{number}" for number in range(1, 10)])
    )
    assert len(decode_data_uris(render_report(X, info=info.set_montage("GSN-HydroCel-32")))) == 2
    info["chs"][1]["loc"] = info["chs"][0]["loc"]
    assert not decode_data_uris(render_report(X, info=info))
    monkeypatch.setitem(sys.modules, "mne", None)
    assert not decode_data_uris(render_report(X, channel_names=EEG_LABELS))


def test_embedded_audio_and_images_match_sources(render_report):
    X = make_mixture(2, 48 * 64).X
    S = FastICA().fit_transform(X)
    audio = np.array(
        [soundfile.read(f)[0] for f in decode_data_uris(render_report(X, fs=8000, audio=True))]
    ).T
    assert np.diag(compute_correlations(audio, S)).min() > 0.9999
    assert abs(audio).max() < 0.95
    images = np.array(
        [Image.open(f) for f in decode_data_uris(render_report(X, image_shape=(48, 64)))]
    )
    assert np.diag(compute_correlations(images.reshape(2, -1).T, S)).min() > 0.9


def test_long_recording_is_streamed_and_preserves_single_spike(render_report, monkeypatch):
    monkeypatch.setattr("ica_engine.report._statistics._MAX_VALUES", 2**14)
    monkeypatch.setattr("ica_engine.report._figures._VALUES_PER_BLOCK", 2**16)
    X = np.random.default_rng(0).uniform(size=(2_000_000, 2))
    model = FastICA().fit(X[:5000])
    X[1_234_567] = 1000
    render_report(X[:5000], model)  # trigger the lazy imports before tracing
    tracemalloc.start()
    text = render_report(X, model)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes / 4
    steps = re.search(r'height="200"/><path d="m([^"]*)', text)[1].split()
    x, y = np.array(steps, int).reshape(-1, 2).cumsum(axis=0).T
    assert x[abs(y - np.median(y)) > 100] / 6000 == pytest.approx([0.617], abs=0.01)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shape", [(2, 2), (3, 1), (10, 30), (501, 3)])
@pytest.mark.parametrize("fs", [None, 1e-3, 1, 1e6])
def test_degenerate_fits_render_finite_values_and_warnings(render_report, shape, fs):
    X = np.c_[np.random.default_rng(0).normal(size=shape), np.zeros(shape[0])]
    model = FastICA(max_iter=1).fit(X)
    text = render_report(X, model, fs=fs)
    assert not re.search(r"\b(nan|inf)\b", text)
    assert ("did not converge" in text) != model.converged_
    assert text.count("Not identifiable") == np.count_nonzero(~model.identifiable_)


def test_invalid_input_preserves_existing_report(render_report, tmp_path):
    X = make_mixture().X
    original, model, X_with_nan = render_report(X), FastICA().fit(X), X.copy()
    X_with_nan[1900, 2] = np.nan
    for data, options, message in [
        (X[:, :3], {}, "3 features"),
        (X[:0], {}, "0 sample"),
        (X_with_nan, {"fs": 10}, "row 1900, column 2"),
        (X, {"channel_names": ["a"]}, "1 names for 4"),
        (X, {"fs": 0}, "positive rate"),
        (X, {"audio": True}, "sampling rate"),
        (X, {"image_shape": (3, 3)}, "do not fill"),
    ]:
        with pytest.raises(ValueError, match=message):
            render_report(data, model, **options)
    with pytest.raises(NotFittedError):
        render_report(X, FastICA())
    assert (tmp_path / "report.html").read_text("utf-8") == original


def test_hints_report_maternal_and_fetal_heart_rates(render_report):
    hints = parse_hints(
        render_report(np.loadtxt(get_data_file("foetal_ecg.dat"))[:, 1:], fs=250)
    ).values()
    assert {"Regular pulses, 82 a minute", "Regular pulses, 134 a minute"} <= set(hints)


@pytest.mark.parametrize(("name", "frontal_index"), [("S001R03.edf", 22), ("eeglab_data.set", 0)])
def test_hints_label_blink_component(render_report, name, frontal_index):
    raw = mne.io.read_raw(get_data_file(name), preload=True, verbose="error")
    X = raw.filter(1, None, verbose="error").get_data().T
    model = FastICA(20).fit(X)
    blinks = [
        n
        for n, hint in parse_hints(render_report(X, model, info=raw.info)).items()
        if "blink" in hint
    ]
    strongest = abs(model.transform(X) * model.mixing_[frontal_index]).max(axis=0).argmax()
    assert strongest in blinks
    assert len(blinks) <= 2


def test_sensor_layout_matches_mne(render_report):
    info = mne.create_info(["Fp1", "F8", "T7", "Cz", "O2", "P9"], 100, "eeg")
    info.set_montage("spherical_1005")
    actual = re.findall(r"M(-?\d+) (-?\d+)h0", render_report(make_mixture(2, 500, 6).X, info=info))
    ax = Figure().add_subplot()
    mne.viz.plot_topomap(np.zeros(6), info, axes=ax, contours=0, show=False)
    expected = ax.collections[0].get_offsets() * [10_000, -10_000]
    np.testing.assert_allclose(np.array(actual, float), expected, atol=1)
