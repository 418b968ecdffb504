"""Run the examples in the README and the manual, and check the sizes of their figures.

With ICA_ENGINE_REDRAW=1, the generated figures replace those in the manual.
"""

import os
import re
import shlex
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest
import soundfile
from PIL import Image
from sybil import Sybil
from sybil.parsers.myst import PythonCodeBlockParser

from ica_engine import io
from ica_engine.cli import main

from .browser import run_chromium
from .support import assert_recovers, get_data_file

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
PAGES_WITH_DATA = sorted([*DOCS.glob("examples/*.md"), DOCS / "mne.md", DOCS / "cleaning.md"])
PAGES = [
    page
    for page in (ROOT / "README.md", *sorted({*DOCS.glob("*.md"), *PAGES_WITH_DATA}))
    if "```python" in page.read_text("utf-8")
]
REDRAW = os.environ.get("ICA_ENGINE_REDRAW") == "1"
MAX_FIGURE_BYTES = 60_000


@pytest.fixture(autouse=True)
def isolated_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    yield
    plt.close("all")


def copy_recordings(text):
    """Copy the data files that `text` mentions into the working directory."""
    for file in get_data_file("").iterdir():
        if file.stem in text:
            shutil.copyfile(file, file.name)


def save_quantized_figure(source_path, output_path):
    """Save a PNG with the largest palette that keeps it below MAX_FIGURE_BYTES."""
    with Image.open(source_path) as image:
        for n_colors in (128, 96, 64, 48, 32):
            paletted = image.convert("RGB").quantize(n_colors, Image.Quantize.MAXCOVERAGE, kmeans=1)
            paletted.save(output_path, optimize=True)
            if output_path.stat().st_size < MAX_FIGURE_BYTES:
                return
    pytest.fail(f"{output_path.name} exceeds {MAX_FIGURE_BYTES} bytes with {n_colors} colors")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_match_figure_sizes(page):
    text = page.read_text("utf-8")
    if page in PAGES_WITH_DATA:
        copy_recordings(text)
    examples = list(Sybil([PythonCodeBlockParser()]).parse(page))
    assert examples
    for example in examples:
        example.evaluate()
    for name in re.findall(r'savefig\("(.*?)"', text):
        (figure_link,) = re.findall(rf"\]\((\S*{name})\)", text)
        if REDRAW:
            save_quantized_figure(name, page.parent / figure_link)
        with Image.open(name) as actual, Image.open(page.parent / figure_link) as expected:
            assert actual.size == expected.size


def test_quick_start_commands_give_documented_results():
    text = (DOCS / "quick-start.md").read_text("utf-8")
    copy_recordings(text)
    voices = io.read([get_data_file("speech_198.wav"), get_data_file("speech_3436.wav")])
    for name, gains in {"left.wav": [0.5, 0.3], "right.wav": [0.2, 0.5]}.items():
        soundfile.write(name, voices.data @ gains, int(voices.rate))
    for line in re.findall(r"^ica-engine (.*)", text, re.MULTILINE):
        assert main(shlex.split(line)) == 0

    eeg, ecg = (Path(name, "report.html").read_text("utf-8") for name in ("eeg", "ecg"))
    assert re.search(r"Component [01]</a>: blink, ", eeg)
    assert re.search(r"Component [01]</a>: .*Regular pulses", eeg)
    assert {"82", "134"} <= set(re.findall(r"pulses, (\d+)", ecg))
    assert_recovers(io.read(sorted(Path("voices").glob("source-*"))).data, voices.data)
    if REDRAW:
        page, screenshot = Path("eeg/report.html").resolve(), Path("report.png").resolve()
        run_chromium(page, "--window-size=1100,680", f"--screenshot={screenshot}")
        save_quantized_figure(screenshot, DOCS / "examples/report.png")
