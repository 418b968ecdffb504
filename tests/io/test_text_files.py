"""Each text dialect gives the reference file's numbers, or an error that names the cause."""

import csv
import re

import numpy as np
import pytest

from ica_engine import io

from ..support import make_mixture

X = (make_mixture(3, 60).X * [1, 30, 2000]).round(4)
NAMES = ("Fp1", "Cz µV", "O2")


def format_table(separator=",", format_number=repr, header=True, label="left hand"):
    rows = [
        [format_number(i / 250), *map(format_number, row), label]
        for i, row in enumerate(X.tolist())
    ]
    rows = [["time", *NAMES, "task"]] * header + rows
    return "".join(separator.join(row) + "\n" for row in rows)


def insert_line(text, index, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:index], line + "\n", *lines[index:]])


def replace_cell(row, column, cell, header=True):
    rows = [line.split(",") for line in format_table(header=header).splitlines()]
    rows[row - 1][column - 1] = cell
    return "\n".join(map(",".join, rows))


def format_comma(value):
    return repr(value).replace(".", ",")


def format_german(value):
    return f"{value:,.4f}".translate(str.maketrans(",.", ".,"))


CLEAN, LATE_VALUE = format_table(), X[-10:, 2].max()
NAMED = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": format_table("\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "late windows-1252": (CLEAN[:-5] + "Händ\n").encode("cp1252"),
    "color codes": format_table(label="\x1b[31mleft\x1b[0m"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "doubled cr": CLEAN.replace("\n", "\r\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r", 3),
    "clock": re.sub(r"(?m)^0\.", "31 Jan 2024 09:15:00.", CLEAN),
    "no last line end": CLEAN.rstrip(),
    "semicolons": format_table(";"),
    "decimal commas": format_table(";", format_comma),
    "decimal commas and tabs": format_table("\t", format_comma),
    "quoted decimal commas": format_table(",", lambda value: f'"{format_comma(value)}"'),
    "thousands points": format_table(";", format_german),
    "thousands commas": format_table(",", lambda value: f'"{value:,.4f}"'),
    "thousands spaces": format_table(
        ";", lambda value: format_german(value).replace(".", "\u202f")
    ),
    "one late thousands point": format_table(
        ";", lambda v: (format_german if v == LATE_VALUE else format_comma)(v)
    ),
    "exponents": format_table(format_number="{:+.10E}".format),
    "minus signs": CLEAN.replace("-", "\u2212"),
    "padding": format_table(" , "),
    "bars": format_table("|"),
    "title": "Subject 12, day 2\n\n" + CLEAN,
    "padded title": "Subject 12,,,,\n,,,,\n" + CLEAN,
    "details": "sep=;\nRate;250\nGain;1,5\n" + format_table(";", format_comma),
    "comments": "# 1, 2, 3, 4\n" + insert_line(CLEAN, 9, "# pause, a, b, c, d, e, f"),
    "commented header": "# " + CLEAN,
    "units": insert_line(CLEAN, 1, "s,mV,V,g,-"),
    "dashes for units": insert_line(CLEAN, 1, "s,-,-,-,-"),
    "groups": ",EEG,EEG,EEG,\n" + CLEAN,
    "blank rows": insert_line(insert_line(CLEAN, 5, ""), 1, "  ") + ",,,,\n\n",
    "footer": CLEAN + "End of export\n",
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": CLEAN.replace("hand\n", "hand,\n"),
    "some trailing separators": CLEAN.replace("hand\n", "hand,,\n", 3),
    "last cell missing": CLEAN.replace(",left hand\n", "\n", 20),
    "line break in a label": format_table(label='"left,\nhand"'),
    "aligned": format_table("   ", "{:12.4f}".format, label="a").replace("Cz µV", '"Cz µV"'),
    "row names of R": re.sub(r"\n(?=.)", lambda m: f'\n"r{m.start()}",', CLEAN),
}
UNNAMED = {
    "commas": format_table(header=False),
    "decimal commas": format_table(";", format_comma, header=False),
    "spaces and decimal commas": format_table(" ", format_comma, header=False, label="a"),
    "title": "Recorded on 1 May\n" + format_table("\t", header=False),
    "counts above": "60 3\n" + format_table(" ", header=False, label="a"),
    "numbers for names": "0,1,2,3,4\n" + format_table(header=False),
}


def write_file(tmp_path, content, name="table.csv"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.fixture(params=["short", "long"])
def head_size(request, monkeypatch):
    """Test both parsers: a file longer than its head takes the typed path."""
    if request.param == "long":
        monkeypatch.setattr("ica_engine.io.formats.text.reader._HEAD_BYTES", 700)


@pytest.mark.usefixtures("head_size")
@pytest.mark.parametrize(
    ("content", "names"),
    [pytest.param(text, NAMES, id=key) for key, text in NAMED.items()]
    + [pytest.param(text, ("1", "2", "3"), id=f"unnamed, {key}") for key, text in UNNAMED.items()],
)
def test_dialect_round_trips(tmp_path, content, names):
    recording = io.read(write_file(tmp_path, content))
    np.testing.assert_array_equal(recording.data, X)
    assert (recording.channels, recording.rate) == (names, 250)
    io.write(tmp_path / "copy.csv", X / 7, like=recording)
    copy = io.read(tmp_path / "copy.csv")
    np.testing.assert_array_equal(copy.data, X / 7)
    assert (copy.channels, copy.rate, copy.left_out) == (names, 250, recording.left_out)


@pytest.mark.usefixtures("head_size")
@pytest.mark.parametrize(
    "variant",
    [
        "clean",
        "byte-order mark",
        "utf-16",
        "windows-1252",
        "late windows-1252",
        "cr",
        "details",
        "comments",
        "units",
        "crlf",
        "padding",
        "aligned",
        "mixed line ends",
        "last cell missing",
        "row names of R",
    ],
)
def test_unchanged_copy_is_byte_identical(tmp_path, variant):
    path = write_file(tmp_path, NAMED[variant])
    io.write(tmp_path / "copy.csv", X, like=io.read(path))
    assert (tmp_path / "copy.csv").read_bytes() == path.read_bytes()


@pytest.mark.usefixtures("head_size")
@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (replace_cell(7, 2, ""), r"Row 7, column 2 \('Fp1'\) .* is empty"),
        ("Title\n\n" + insert_line(replace_cell(7, 4, ""), 3, ""), "Row 10, column 4"),
        (replace_cell(2, 2, "#DIV/0!"), "Row 2, column 2 .* '#DIV/0!'"),
        (replace_cell(61, 3, "inf"), "Row 61, column 3"),
        (replace_cell(1, 2, "", header=False), "Row 1, column 2 of"),
        (insert_line(CLEAN, 1, "0,ca. 1,about 2,3 or so,a"), "Row 2, column 2"),
        (insert_line(CLEAN, 1, "NaN,NaN,NaN,NaN,a"), "Row 2, column 2"),
        (
            format_table(format_number=lambda v: f"({-v})" if v < 0 else repr(v)),
            r"holds '\(.*not a number",
        ),
        (insert_line(CLEAN, 30, CLEAN.splitlines()[0]), "Row 31, column 2"),
        (replace_cell(50, 3, ""), "Row 50, column 3"),
        (replace_cell(50, 3, "1.5 mV"), "Row 50, column 3"),
        (replace_cell(50, 3, "1,5"), "Row 50 .* 6 cells"),
        (replace_cell(50, 3, "1,5").replace("\n", ",\n"), "Row 50 .* 6 cells"),
        (replace_cell(2, 5, '"a"').replace("0.2,", '0.2,"'), "Row 52, column 2 .* quote"),
        (CLEAN + "0.24,1.5", "Row 62, column 3"),
        (replace_cell(9, 5, '"left'), "Row 9, column 5 .* quote"),
        (
            format_table(",", format_comma).replace(",left hand", "").replace(",task", ""),
            "decimal mark",
        ),
        (format_table(",", format_comma, header=False), "decimal mark"),
        ("a\tb\n1,234\t999\n12\t2,500\n7\t8\n", r"decimal='\.' or decimal=','"),
        ("\n".join(",".join(map(str, row)) for row in X.T), "samples='columns'"),
        ("", "no rows of numbers"),
        ("a,b\n", "no rows of numbers"),
        (bytes(range(256)) * 9, "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_invalid_text_error_names_the_cause(tmp_path, content, cause):
    with pytest.raises(ValueError, match=cause):
        io.read(write_file(tmp_path, content))


@pytest.mark.parametrize(("decimal", "first"), [(",", 1.234), (".", 1234)])
def test_decimal_parameter_resolves_ambiguous_numbers(tmp_path, decimal, first):
    path = write_file(tmp_path, "a\tb\n1,234\t999\n12\t2,500\n7\t8\n")
    assert io.read(path, decimal=decimal).data[0].tolist() == [first, 999]


def test_column_with_empty_cell_is_excluded_or_read_with_gaps(tmp_path):
    path = write_file(tmp_path, replace_cell(7, 2, ""))
    np.testing.assert_array_equal(io.read(path, exclude=["fp1"]).data, X[:, 1:])
    assert np.argwhere(np.isnan(io.read(path, gaps=True).data)).tolist() == [[5, 0]]


@pytest.mark.parametrize(
    ("first", "is_header"),
    [("0,1,2", True), ("101,205,307", True), ("0,0,0", False), ("1,7,2", False)],
)
def test_integer_first_row_is_classified_as_header_or_data(tmp_path, first, is_header):
    np.savetxt(tmp_path / "t.csv", X, "%.4f", ",", header=first, comments="")
    assert len(io.read(tmp_path / "t.csv").data) == len(X) + (not is_header)


@pytest.mark.usefixtures("head_size")
@pytest.mark.parametrize("last", [7, 0.5, 2**40])
def test_integer_column_may_end_with_non_int32_value(tmp_path, last):
    values = np.vstack([(100 * X).round(), [last, 1, 1]])
    np.savetxt(tmp_path / "t.csv", values, "%.17g", ",", header="a,b,c", comments="")
    np.testing.assert_array_equal(io.read(tmp_path / "t.csv").data, values)


def test_single_greek_letter_is_decoded_as_utf8(tmp_path):
    path = write_file(tmp_path, "a,Δx\n1.5,2\n-3,1\n2,0.5\n")
    assert io.read(path).channels == ("a", "Δx")


def test_transposed_text_round_trips(tmp_path):
    rows = [",".join([name, *map(str, row)]) for name, row in zip(NAMES, X.T, strict=True)]
    recording = io.read(write_file(tmp_path, "\n".join(["Title", *rows])), samples="columns")
    assert recording.channels == NAMES
    io.write(tmp_path / "copy.csv", -X, like=recording)
    assert (tmp_path / "copy.csv").read_text("utf-8").startswith(f"Title\nFp1,{-X[0, 0]},")
    np.testing.assert_array_equal(io.read(tmp_path / "copy.csv", samples="columns").data, -X)


def test_formulas_are_escaped_and_names_restored(tmp_path):
    recording = io.read(write_file(tmp_path, format_table(label="@SUM(A1)").replace("Fp1", "=1+1")))
    io.write(tmp_path / "copy.csv", X, like=recording)
    with pytest.warns(UserWarning, match="lacks task"):
        io.write(tmp_path / "converted.tsv", X, like=recording)
    for name, separator in ("copy.csv", ","), ("converted.tsv", "\t"):
        lines = (tmp_path / name).read_text("utf-8").splitlines()
        cells = [cell for row in csv.reader(lines, delimiter=separator) for cell in row]
        assert "'=1+1" in cells
        assert not any(cell.startswith(("=", "@")) for cell in cells)
        assert io.read(tmp_path / name).channels[0] == "=1+1"


INDEX = np.arange(600)
NOISE = np.random.default_rng(0).normal(size=(3, 600))


@pytest.mark.parametrize(
    ("name", "column", "reason", "rate"),
    [
        ("", INDEX, "index", None),
        ("n", INDEX % 256, "index", None),
        ("x", INDEX / 128 + 5, "time", 128),
        ("Time (ms)", 4 * INDEX, "time", 250),
        ("time_us", 100 * INDEX, "time", 10_000),
        ("Time", 4 * INDEX, "time", None),
        ("time", (INDEX / 256).round(2), "time", 256),
        ("time", INDEX % 200 / 100, "time", 100),
        ("timestamp", 1.7e9 + INDEX / 250, "time", 250),
        ("y", NOISE[2] > 0, "label", None),
        ("class", INDEX % 30 * 2, "label", None),
        ("Trigger", (INDEX % 40 == 7) * INDEX, "trigger", None),
        ("Marker", (INDEX % 40 == 7) * 0.37, "trigger", None),
        ("TRIG_1", (INDEX % 40 == 7) + NOISE[2] / 99, "trigger", None),
        ("marker_x", (100 * NOISE[2]).round(), None, None),
        ("T", NOISE[2], None, None),
        ("target", (100 * NOISE[2]).round(), None, None),
        ("X130_DE_time", NOISE[2], None, None),
        ("drift", INDEX / 100 + NOISE[2], None, None),
        ("sawtooth", INDEX % 50 / 50, None, None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_non_signal_column_and_rate_are_detected(tmp_path, name, column, reason, rate):
    columns = np.column_stack([NOISE[0], NOISE[1], column])
    np.savetxt(tmp_path / "t.csv", columns, "%.17g", ",", header=f"a,b,{name}", comments="")
    recording = io.read(tmp_path / "t.csv")
    assert list(recording.left_out.values()) == ([reason] if reason else [])
    assert recording.rate == rate
    assert io.read(tmp_path / "t.csv", channels=["0-2"]).data.shape == (600, 3)


@pytest.mark.parametrize(("separator", "mark"), [(";", "."), ("\t", ","), (";", ","), (",", ".")])
def test_copy_of_a_large_file_keeps_its_decimal_mark(tmp_path, separator, mark):
    values = np.random.default_rng(0).normal(size=(9000, 2)).round(5)
    lines = (separator.join(f"{value:.5f}".replace(".", mark) for value in row) for row in values)
    (path := tmp_path / "large.csv").write_text("\n".join([f"a{separator}b", *lines, ""]))
    recording = io.read(path)
    io.write(tmp_path / "copy.csv", values * [2, 1], like=recording)
    first_row = (tmp_path / "copy.csv").read_text().splitlines()[1]
    assert first_row == f"0{mark}25146{separator}-0{mark}13210"


@pytest.mark.parametrize("n_rows", [60, 9000])
def test_repeated_spaces_are_one_separator_in_a_short_row(tmp_path, n_rows):
    np.savetxt(path := tmp_path / "x.txt", np.random.default_rng(0).normal(size=(n_rows, 3)))
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:30], "1  3", *lines[30:]]))
    np.testing.assert_array_equal(io.read(path, gaps=True).data[30], [1, 3, np.nan])
