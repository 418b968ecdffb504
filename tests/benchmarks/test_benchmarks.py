"""The benchmark table covers the public API, and reports the measured values."""

import inspect
import pkgutil
import shutil
from pathlib import Path

import numpy as np
import pytest
from sklearn.base import BaseEstimator

import ica_engine
from asv_bench import goals, page, table
from asv_bench.accuracy import __main__ as accuracy
from asv_bench.benchmarks import suite
from asv_bench.benchmarks.memory import measure_peak_bytes
from asv_bench.benchmarks.rows import ROWS
from ica_engine.cli import commands


def list_public_names(module, prefix=""):
    for name in module.__all__:
        value = getattr(module, name)
        if inspect.ismodule(value):
            yield from list_public_names(value, f"{name}.")
        elif issubclass(value, BaseEstimator) if inspect.isclass(value) else callable(value):
            yield prefix + name


def test_every_estimator_function_and_command_has_a_row():
    expected = {*list_public_names(ica_engine)}
    expected |= {f"ica-engine {module.name}" for module in pkgutil.iter_modules(commands.__path__)}
    assert {"JADE", "fit_many", "witness.sweep", "plot.taps", "ica-engine remove"} <= expected
    subjects = {name.split(",")[0] for name in ROWS}
    assert not expected - subjects - {subject.split(".")[0] for subject in subjects}


def test_asv_suite_has_every_row_at_every_size():
    classes = [value for value in vars(suite).values() if hasattr(value, "row")]
    assert {cls.row.name: cls.params for cls in classes} == {
        name: [*row.shapes] for name, row in ROWS.items()
    }


def test_measure_case_records_the_row_and_its_peers():
    record = table.measure_case(ROWS["FastICA"], "small", rates=[1e9, 1e12, 1e12])
    assert record["shape"] == (5, 3_100)
    assert record["floor"] == pytest.approx(5 * 3_100 * 8 / 1e9)
    assert record["quality"][1] < 0.03
    for peer in "scikit-learn", "scikit-learn, fastest":
        assert record["peers"][peer]["quality"] == pytest.approx(record["quality"][1], rel=0.1)


@pytest.mark.parametrize("traced", [True, False])
def test_peak_bytes_match_the_allocation(traced):
    assert measure_peak_bytes(lambda: np.ones(10**7), traced) == pytest.approx(8e7, rel=0.1)


def make_record(seconds=1.0, n_bytes=1e6, peers=None, **fields):
    peers = {name: {"seconds": s, "baseline": False} for name, s in (peers or {"a": 5}).items()}
    return {
        "shape": (2, 9),
        "seconds": seconds,
        "floor": 0.1,
        "bytes": n_bytes,
        "peers": peers,
    } | fields


def test_summary_lists_the_cases_that_miss_a_goal():
    text = goals.format_findings(
        {
            "FastICA": {"small": make_record(peers={"scikit-learn": 2.5})},
            "JADE": {"large": make_record(), "10x": make_record(13, 9e6, {"a": 26, "b": 6.5})},
            "JADE on JAX": {"large": make_record(3, peers={"NumPy": 1}, compiles=[9, 0])},
            "moments pass, 32 channels": {"large": make_record(0.15)},
        }
    )
    for expected in [
        "a peer:** missed in 1 of 4 cases. JADE (10x): 0.5×.",
        "3× scikit-learn:** missed in 1 of 1 cases. FastICA (small): 2.5×.",
        "NumPy:** missed in 1 of 1 cases. JADE on JAX (large): 3×.",
        "compiles nothing:** met",
        "its roofline bound:** met",
        "12× the time:** missed in 1 of 1 cases. JADE: 13×.",
        "memory:** met",
    ]:
        assert expected in text


@pytest.fixture
def read_pages(tmp_path, monkeypatch):
    """Redirect output to copies of the two pages, and return a function that reads them."""
    for name in "SUMMARY_PAGE", "TABLES_PAGE":
        monkeypatch.setattr(page, name, Path(shutil.copy(getattr(page, name), tmp_path)))
    return lambda: [path.read_text("utf-8") for path in (page.SUMMARY_PAGE, page.TABLES_PAGE)]


def test_write_speeds_requires_a_result_for_every_row(read_pages, monkeypatch):
    before = read_pages()
    monkeypatch.setattr(page, "version", lambda _: "1.0")
    rows = {name: dict.fromkeys(row.shapes) for name, row in ROWS.items()}
    rows["JADE"] = {"small": make_record(0.002), "large": make_record()}
    saved = {"rows": rows, "rates": [1e9] * 3}
    with pytest.raises(SystemExit, match="unchanged"):
        page.write_speeds(saved)
    assert read_pages() == before

    rows["JADE"]["10x"] = make_record(10)
    page.write_speeds(saved)
    summary, tables = after = read_pages()
    assert "1 GFLOP/s in float32, 1 in float64" in summary
    assert "slower than a peer:** missed in 1 of 3 cases.\n" in summary
    assert "slower than a peer:** JADE (10x): 0.5×.\n" in tables
    assert "| JADE | 2×9 / 2×9 / 10x | 2.0 / 1,000 / 10,000 |" in tables
    for marker, old, new in zip(
        ["<!-- /goals -->", "<!-- /speeds -->"], before, after, strict=True
    ):
        assert new.split(marker)[1] == old.split(marker)[1]


@pytest.mark.parametrize("name", accuracy.TABLES)
def test_accuracy_table_is_written_to_the_tables_page(name, read_pages, monkeypatch):
    summary, _ = read_pages()
    monkeypatch.setitem(accuracy.TABLES, name, lambda: [["header"], ["cell"]])
    monkeypatch.setattr("sys.argv", ["accuracy", "--only", name, "--page"])
    accuracy.main()
    actual_summary, tables = read_pages()
    assert actual_summary == summary
    assert f"<!-- {name} -->\n\n| header |\n| --- |\n| cell |\n\n<!-- /{name} -->" in tables
