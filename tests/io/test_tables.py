"""Rows and columns of a table that are not samples, in each table format."""

import datetime
import gzip
import json
import zipfile

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from ica_engine import io
from ica_engine.cli import main

from ..support import make_mixture

N = 300
X = (make_mixture(4, N).X + np.array([50, 20, 80, 10])).round(4)
NAMES = ["a", "b", "c", "d"]
INDEX = np.arange(N)
TIMED = [[i / 250, *row] for i, row in enumerate(X.tolist())]
HEADER = ["time", *NAMES]
SUMS, MEANS = X.sum(axis=0).round(2).tolist(), X.mean(axis=0).round(4).tolist()
TIMESTAMPS = 1_700_000_000_000_000_001 + 3_906_250 * INDEX


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd hh:mm:ss.000"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def write_text(path, rows):
    text = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


@pytest.fixture(params=["csv", "long.csv", "long.csv.gz", "xlsx"])
def write_rows(request, tmp_path, monkeypatch):
    """A function that writes rows to a file. A file longer than its head takes the typed path."""
    if "long" in request.param:
        monkeypatch.setattr("ica_engine.io.formats.text.reader._HEAD_BYTES", 3000)
    path = tmp_path / f"table.{request.param}"
    if request.param == "xlsx":
        return lambda rows: write_workbook(path, data=rows)
    return lambda rows: write_text(path, rows)


def assert_round_trips(recording):
    path = recording.paths[0].with_name(f"copy{recording.suffix}")
    io.write(path, recording.data / 7e9, like=recording)
    copy = io.read(path)
    np.testing.assert_array_equal(copy.data, recording.data / 7e9)
    assert (copy.channels, copy.left_out) == (recording.channels, recording.left_out)
    assert copy.rate == recording.rate


NON_SAMPLE_ROWS = {
    "total and mean": [HEADER, *TIMED, [], ["Total", *SUMS], ["Mean (n=300)", *MEANS]],
    "any word for a time": [HEADER, ["Frequenza", 250, 250, 500, 500], *TIMED, ["Somma", *SUMS]],
    "text column": [["id", *NAMES], *([f"s{t}", *row] for t, *row in TIMED), ["Max", 1, 2, 3, 4]],
    "unlabeled sums and means": [NAMES, *X.tolist(), SUMS, MEANS],
    "sums without a time": [HEADER, *TIMED, ["", *SUMS]],
    "unlabeled rates": [NAMES, [250] * 4, *X.tolist()],
    "start time and rates": [[1495437325.0] * 4, [32.0] * 4, *X.tolist()],
    "wavelengths": [[450.5, 532.1, 650.5, 780.2], *X.tolist()],
    "axis within the data's range": [[20.5, 30.5, 40.5, 50.5], *X.tolist()],
    "title and offset": [["Subject 12"], [], ["", *HEADER], *(["", *row] for row in TIMED)],
    "event rows": [
        [*HEADER, "Elements"],
        *TIMED[:200],
        [0.8, "", "", "", "", "/muse/elements/blink"],
        *TIMED[200:],
    ],
}


@pytest.mark.parametrize("rows", NON_SAMPLE_ROWS.values(), ids=NON_SAMPLE_ROWS)
def test_only_samples_are_read(write_rows, rows):
    np.testing.assert_array_equal(io.read(write_rows(rows)).data, X)


@pytest.mark.parametrize("name", ["total and mean", "title and offset", "event rows"])
def test_copy_keeps_rows_that_are_not_samples(write_rows, name):
    assert_round_trips(io.read(write_rows(NON_SAMPLE_ROWS[name])))


@pytest.mark.parametrize("first", [[0, 0, 0, 0], [512.5, 3.25, 700.5, 1.5], [50, 50, 50, 50]])
def test_unusual_first_and_last_samples_are_kept(tmp_path, first):
    data = X if first[0] != 50 else X - X.mean(axis=0) + 50
    path = write_text(tmp_path / "a.csv", [first, *data.tolist(), [0, 0, 0, 0]])
    assert len(io.read(path).data) == N + 2


@pytest.mark.parametrize(("index", "label"), [(150, "Subtotal"), (N, "")])
def test_ambiguous_row_is_named(write_rows, index, label):
    path = write_rows([HEADER, *TIMED[:index], [label, 1.5, 2, 3, 4], *TIMED[index:]])
    with pytest.raises(ValueError, match=f"Row {index + 2}, column 1 .* exclude='time'"):
        io.read(path)
    assert len(io.read(path, exclude="time").data) == N + 1


@pytest.mark.parametrize(
    ("name", "times", "rate"),
    [
        ("time (min)", INDEX / 600, 10),
        ("Elapsed [h]", INDEX / 36_000, 10),
        ("TimeMs", INDEX / 10, 10_000),
        ("timestamp_ms", INDEX / 10, 10_000),
        ("Minutes", INDEX, 0.0166667),
        ("timestamps", INDEX / 256, 256),
        ("time_us", 4000 * INDEX, 250),
        ("Time", 45_300.375 + INDEX / 250 / 86_400, 250),
        ("Time", 0.375 + INDEX / 86_400, 1),
        ("Time", 45_300 + INDEX / 1440, None),
        ("Time", 45_300 + INDEX / 250, 250),
        ("Time (ticks)", INDEX / 10, None),
        ("timestamp", 1_700_000_000_000 + 4 * INDEX, 250),
        ("TIME_STAMP_ms", np.rint(INDEX * 1000 / 128) % 1000, 128),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_time_unit_gives_rate(tmp_path, name, times, rate):
    path = write_text(tmp_path / "a.csv", [[name, *NAMES], *np.c_[times, X].tolist()])
    assert io.read(path).rate == rate


def test_units_row_gives_time_unit(write_rows):
    assert io.read(write_rows([HEADER, ["ms", *["uV"] * 4], *TIMED])).rate == 250_000


def test_headset_columns_are_listed_and_copied_verbatim(tmp_path):
    columns = {
        "Packet": INDEX // 2 % 16,
        "n": 4 * INDEX % 256,
        "Clock": (INDEX * 7.8125 % 100).round(1),
        **dict(zip(["AF3", "F7", "O1", "O2"], X.T, strict=True)),
        "GYROX": [f"{value:+.2f}" for value in X[::-1, 0]],
        "unix": TIMESTAMPS,
        "skin": [f"{value:.3e}" if i % 4 == 0 else "" for i, value in enumerate(X[::-1, 1])],
    }
    rows = [list(columns), *map(list, zip(*columns.values(), strict=True))]
    rows[200].append("blink")
    recording = io.read(write_text(tmp_path / "a.csv", rows))
    assert recording.channels == ("AF3", "F7", "O1", "O2")
    reasons = ["index", "index", "time", "gyroscope channel", "time", "sparse"]
    assert list(recording.left_out.values()) == [*reasons, "empty or nearly so"]
    io.write(tmp_path / "copy.csv", -X, like=recording)
    for row, values in zip(rows[1:], -X, strict=True):
        row[3:7] = values
    assert (tmp_path / "copy.csv").read_text() == write_text(tmp_path / "b.csv", rows).read_text()
    with pytest.warns(UserWarning, match="lacks"), pytest.warns(UserWarning, match="rounds unix"):
        io.write(tmp_path / "converted.parquet", X, like=recording)


def test_event_rows_outside_the_sampled_rows_are_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr("ica_engine.io.formats.text.table._SAMPLED_CELLS", 0)
    recording = io.read(write_text(tmp_path / "a.csv", NON_SAMPLE_ROWS["event rows"]))
    np.testing.assert_array_equal(recording.data, X)


def test_negative_zero_keeps_its_sign(write_rows):
    counts = (100 * X).astype(int).tolist()
    assert np.signbit(io.read(write_rows([NAMES, *counts, ["-0", 1, 2, 3]])).data[-1, 0])


def test_data_modified_in_place_is_written(write_rows, tmp_path):
    recording = io.read(write_rows([HEADER, *TIMED]))
    recording.data[20:] = 0
    io.write(path := tmp_path / f"copy{recording.suffix}", recording.data, like=recording)
    np.testing.assert_array_equal(io.read(path).data, X * (INDEX < 20)[:, None])


def test_formulas_in_remark_rows_are_escaped(tmp_path):
    rows = [HEADER, *TIMED[:9], ["# note", '"=1+1"'], *TIMED[9:], ["Total", "=SUM(B:B)"], ["@end"]]
    io.write(tmp_path / "copy.csv", X, like=io.read(write_text(tmp_path / "a.csv", rows)))
    lines = (tmp_path / "copy.csv").read_text().splitlines()
    assert [lines[10], *lines[-2:]] == ['# note,"\'=1+1"', "Total,'=SUM(B:B)", "'@end"]


def test_corrupt_gzip_is_rejected(tmp_path):
    path = write_text(tmp_path / "a.csv.gz", [HEADER, *TIMED])
    path.write_bytes(path.read_bytes()[:-8] + bytes(4) + path.read_bytes()[-4:])
    with pytest.raises(ValueError, match=r"a\.csv\.gz is not a valid"):
        io.read(path)


def test_parquet_copy_changes_only_signals(tmp_path):
    frame = pl.DataFrame(
        {
            "when": pl.Series(TIMESTAMPS).cast(pl.Datetime("ns", "UTC")),
            "unix": TIMESTAMPS,
            "a": X[:, 0].astype("f4"),
            "b": (100 * X[:, 1]).astype("i2"),
            "task": pl.Series(["rest", None] * (N // 2), dtype=pl.Categorical),
            "tags": [[1, 2]] * N,
        }
    )
    pandas = json.dumps({"columns": [{"field_name": "b", "numpy_type": "Int16"}]})
    frame.write_parquet(tmp_path / "a.parquet", metadata={"site": "lab", "pandas": pandas})
    recording = io.read(tmp_path / "a.parquet")
    assert (recording.channels, recording.rate) == (("a", "b"), 256)
    io.write(path := tmp_path / "copy.parquet", recording.data, like=recording)
    assert pl.read_parquet(path).equals(frame)
    assert pl.read_parquet_schema(path) == frame.schema
    io.write(path, recording.data / 2, like=recording)
    assert pl.read_parquet(path).equals(frame.with_columns(pl.col("a", "b") / 2))
    assert pl.read_parquet_schema(path) == {**frame.schema, "b": pl.Float64}
    assert pl.read_parquet_metadata(path)["site"] == "lab"
    assert "Int16" not in pl.read_parquet_metadata(path)["pandas"]


def test_workbook_copy_changes_only_signal_cells(tmp_path):
    start, step = datetime.datetime(2024, 1, 31, 9), datetime.timedelta(milliseconds=4)
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        book.add_worksheet("notes").write_row(0, 0, ["gain", 24])
        sheet, style = book.add_worksheet("data"), book.add_format({"num_format": "hh:mm:ss.000"})
        sheet.write_row(0, 0, [*HEADER, "class"])
        for i, row in enumerate(X.tolist()):
            sheet.write_datetime(i + 1, 0, start + i * step, style)
            sheet.write_row(i + 1, 1, row)
            sheet.write_formula(i + 1, 5, f"=MOD(ROW({i}),2)", value=i % 2)
        (chart := book.add_chart({"type": "line"})).add_series({"values": "=data!B2:B9"})
        sheet.insert_chart("H2", chart)
    recording = io.read(tmp_path / "a.xlsx")
    assert (recording.rate, recording.left_out) == (250, {"time": "time", "class": "label"})
    assert_round_trips(recording)
    with (
        zipfile.ZipFile(tmp_path / "a.xlsx") as old,
        zipfile.ZipFile(tmp_path / "copy.xlsx") as new,
    ):
        changed = [name for name in old.namelist() if old.read(name) != new.read(name)]
        assert changed == ["xl/worksheets/sheet2.xml"]
        assert new.read(changed[0]).count(b"<f>MOD") == N


def test_formula_in_signal_cell_becomes_number(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([HEADER, *TIMED]):
            sheet.write_row(index, 0, row)
        sheet.write_formula("B2", "=Z1+1", value=X[0, 0])
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("xl/calcChain.xml", '<calcChain><c r="B2" i="1"/></calcChain>')
    assert_round_trips(io.read(path))
    with zipfile.ZipFile(tmp_path / "copy.xlsx") as archive:
        assert "xl/calcChain.xml" not in archive.namelist()
        assert b"<f>" not in archive.read("xl/worksheets/sheet1.xml")


def test_variable_selects_one_of_several_sheets(tmp_path):
    path = write_workbook(tmp_path / "a.xlsx", rest=X.tolist(), task=(-X).tolist())
    with pytest.raises(ValueError, match=r"rest, task.*variable='rest'"):
        io.read(path)
    with pytest.raises(ValueError, match="no sheet 'other'"):
        io.read(path, variable="other")
    np.testing.assert_array_equal(io.read(path, variable="task").data, -X)


def test_transposed_sheet_round_trips(tmp_path):
    rows = [["Title"], *([name, *row] for name, row in zip(NAMES, X.T.tolist(), strict=True))]
    recording = io.read(write_workbook(tmp_path / "a.xlsx", data=rows), samples="columns")
    assert list(recording.channels) == NAMES
    io.write(tmp_path / "copy.xlsx", X / 7, like=recording)
    np.testing.assert_array_equal(io.read(tmp_path / "copy.xlsx", samples="columns").data, X / 7)


@pytest.mark.parametrize("suffix", [".parquet", ".xlsx", ".csv.gz", ".tsv.gz"])
def test_commands_read_and_write_format(tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    io.write(f"a{suffix}", X, like=io.read(write_text(tmp_path / "in.csv", [HEADER, *TIMED])))
    assert main(f"separate a{suffix} --out out --method fastica --no-report --quiet".split()) == 0
    assert io.read(next(tmp_path.glob("out/sources.*"))).rate == 250
    for components, rank in ("none", 4), ("0", 3):
        line = f"remove a{suffix} --model out --components {components} --out {rank}{suffix}"
        assert main(line.split()) == 0
        cleaned = io.read(f"{rank}{suffix}")
        assert (cleaned.rate, list(cleaned.channels)) == (250, NAMES)
        assert np.linalg.matrix_rank(cleaned.data - X.mean(axis=0), tol=1e-6) == rank
    np.testing.assert_array_equal(io.read(f"4{suffix}").data, X)
