"""The report's times, spectra and epoch figures, and its rendering of EEG and MEG in a browser."""

import html
import json
import re

import mne
import numpy as np
import pytest
import scipy.signal
from PIL import Image

from ica_engine import FastICA, report
from ica_engine.chunking.row_selection import drop_rows
from ica_engine.mne.labels import Label, store_labels

from ..browser import run_chromium
from ..support import make_mixture
from .test_report import decode_data_uris

FS = 100
INSPECTION_SCRIPT = """<script>
document.querySelectorAll("input")[2].click();
addEventListener("load", () => document.body.dataset.result = JSON.stringify({
  overflow: document.documentElement.scrollWidth - innerWidth,
  command: document.querySelector("pre").textContent,
  selected: [...document.querySelectorAll("nav .selected")].map((link) => link.textContent),
  maps: [...document.querySelectorAll("nav svg")].map((svg) => svg.getBoundingClientRect()),
  imageHeights: [...document.images].map((image) => image.naturalHeight),
}));
</script>"""


def render_report(tmp_path, model, X, **options):
    report.write(tmp_path / "report.html", model, X, fs=FS, **options)
    return (tmp_path / "report.html").read_text("utf-8")


def parse_path(text, prefix):
    """The vertices, (n_points, 2), of the first SVG path after the regular expression `prefix`."""
    steps = re.findall(r"-?\d+", re.search(prefix + r'.*?d="(m[^"]*)', text, re.DOTALL)[1])
    return np.array(steps, int).reshape(-1, 2).cumsum(axis=0)


@pytest.mark.parametrize(
    "seconds", [[(0, 60)], [(20, 30), (102, 104), (107, 108)], [(33, 103), (106, 120)]]
)
def test_traces_and_captions_have_the_times_of_the_recording(tmp_path, seconds):
    X = np.random.default_rng(0).uniform(size=(120 * FS, 1))
    model, spans = FastICA().fit(X), FS * np.array(seconds)
    X[105 * FS] = 100
    text = render_report(tmp_path, model, drop_rows(X, spans), dropped_spans=spans)
    assert "The whole component, 0 to 120 s" in text
    excerpt = re.search(r"strongest, ([\d.]+) to ([\d.]+) s", text).groups()
    assert float(excerpt[1]) - float(excerpt[0]) <= 25
    for prefix, limits in [("The whole", (0, 120)), ("Where it is strongest", excerpt)]:
        x, y = parse_path(text, prefix).T
        times = np.interp(x, [0, 6000], np.array(limits, float))
        assert times[abs(y - np.median(y)) > 100] == pytest.approx([105], abs=0.25)
        assert not any(
            ((start + 0.3 < times) & (times < stop - 0.3)).any() for start, stop in seconds
        )


def test_rejected_glitch_has_an_excerpt_of_its_channel(tmp_path):
    X = make_mixture(4, 120 * FS).X
    X[105 * FS, 2] += 1e4
    model = FastICA().fit(X)
    spans = np.r_[[[0, 60 * FS]], model.rejected_spans_]
    text = render_report(tmp_path, model, drop_rows(X, spans), dropped_spans=spans, X_full=X)
    limits = re.search(r"Channel 2 with the rejected rows shaded, ([\d.]+) to ([\d.]+) s", text)
    x, y = parse_path(text, "Rejected segments").T
    times = np.interp(x, [0, 6000], np.array(limits.groups(), float))
    assert times[y.argmin()] == pytest.approx(105, abs=0.02)


def test_spectrum_levels_match_welch(tmp_path):
    noise = np.random.default_rng(0).laplace(size=(60_000, 1))
    X = scipy.signal.lfilter([1], [1, -0.9], noise, axis=0)
    text = render_report(tmp_path, FastICA().fit(X), X)
    top, _, bottom = map(int, re.findall(r"<span>(-?\d+)</span>", text))
    x, y = parse_path(text, 'class="gridline"').T
    frequencies, density = scipy.signal.welch(X[:, 0] / X.std(), FS, nperseg=2 * FS)
    expected = np.interp(0.5 * 100 ** (x / 1000), frequencies, 10 * np.log10(density))
    np.testing.assert_allclose(np.interp(y, [0, 200], [top, bottom])[:-1], expected[:-1], atol=1)


@pytest.mark.parametrize("n_epochs", [40, 300])
def test_epoch_figures_show_the_response_and_the_noisy_epoch(tmp_path, n_epochs):
    times = np.arange(-20, 80) / FS
    epochs = np.random.default_rng(0).normal(size=(n_epochs, len(times)))
    epochs[31] *= 5
    epochs += 8 * np.exp(-(((times - 0.3) / 0.02) ** 2))
    X, spans = epochs.reshape(-1, 1), np.array([[300, 650]])
    model = FastICA(reject=None).fit(X)
    text = render_report(
        tmp_path, model, drop_rows(X, spans), dropped_spans=spans, epoch_times=times
    )
    assert f"epochs 0 to {n_epochs - 1}, largest in epoch 31<" in text
    x, y = parse_path(text, "Mean of the epochs").T
    assert times[abs(y - np.median(y)).argmax()] == 0.3
    x, y = parse_path(text, "Variance of").T
    assert x[y.argmin()] / 6000 * n_epochs == pytest.approx(31)
    levels = np.asarray(Image.open(*decode_data_uris(text))).astype(int)
    assert levels.shape == (min(n_epochs, 100), 100)
    assert times[abs(np.median(levels, axis=0) - 32).argmax()] == 0.3
    assert np.count_nonzero(levels == 65) == (350 if n_epochs == 40 else 100)  # the dropped rows


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("dropped_spans", [1, 2]),
        ("dropped_spans", [[5, 2]]),
        ("dropped_spans", [[9000, 9001]]),
        ("X_full", np.zeros((7, 4))),
        ("epoch_times", np.arange(7)),
    ],
)
def test_inconsistent_timeline_is_rejected(tmp_path, name, value):
    X = make_mixture().X
    with pytest.raises(ValueError, match=name):
        render_report(tmp_path, FastICA().fit(X), X, **{name: value})


def create_info(channel_type):
    if channel_type == "eeg":
        montage = mne.channels.make_standard_montage("biosemi32")
        return mne.create_info(montage.ch_names, FS, "eeg").set_montage(montage)
    info = mne.channels.read_meg_canonical_info("neuromag", verbose="error")
    return mne.pick_info(info, mne.pick_types(info, meg=channel_type))


@pytest.mark.parametrize(("channel_type", "width"), [("eeg", 1280), (True, 1280), ("grad", 500)])
def test_browser_draws_each_map_at_its_source(tmp_path, channel_type, width):
    info = create_info(channel_type)
    x, y, _ = np.array([channel["loc"][:3] for channel in info["chs"]]).T
    mixing = np.exp(40 * np.stack([-x, x, y]))  # left, right and front
    X = make_mixture(3, 3000).S @ (mixing / mixing.max(axis=1, keepdims=True))
    model = FastICA(3).fit(X)
    store_labels(model, [Label("brain", 0.75, "ICLabel"), *2 * [Label("heart", 0.9, "<ECG>")]])
    text = render_report(
        tmp_path, model, X, info=info, selected=[0], epoch_times=np.arange(100) / FS
    )
    assert all(label in html.unescape(text) for label in ("75% (ICLabel)", "heart, 90% (<ECG>)"))
    (page := tmp_path / "inspected.html").write_text(text + INSPECTION_SCRIPT, "utf-8")
    flags = "--dump-dom", f"--window-size={width},900", f"--screenshot={tmp_path / 'page.png'}"
    dom = run_chromium(page, *flags)
    result = json.loads(html.unescape(re.search('data-result="([^"]*)', dom)[1]))
    assert result["overflow"] <= 0
    assert result["command"] == "cleaned = model.remove(X, [0,2])"
    assert result["selected"] == ["0 brain 75%", "2 heart 90%"]
    assert result["imageHeights"] == [30] * 3
    screenshot = Image.open(tmp_path / "page.png").convert("RGB")
    sources = np.corrcoef(abs(model.mixing_.T), mixing)[:3, 3:].argmax(axis=1)
    for box, source in zip(result["maps"], sources, strict=True):
        edges = [box[side] for side in ("left", "top", "right", "bottom")]
        red, green, blue = np.asarray(screenshot.crop(edges), int).transpose(2, 0, 1)
        is_peak = (abs(red - blue) > 50) & (green < 100)
        row, column = np.argwhere(is_peak).mean(axis=0) / is_peak.shape
        assert [column < 0.35, column > 0.65, row < 0.35] == [source == i for i in range(3)]
