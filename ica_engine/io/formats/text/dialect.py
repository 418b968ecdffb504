"""Detection of a table's separator, header and first data row."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, pairwise
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from .numbers import is_missing, is_number

COMMENT = r"^\s*#+(\s|$)"  # not "#N/A" or a label such as "#12"
MIN_ROWS = 10  # to judge a row by the others
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_UNIT = re.compile(r"[\[(].*[\])]|[fpnuµμmck]?(s|sec|V|A|g|T|Hz|Pa|m|m/s.*|volts?)|min|h|%|°.|-")
_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_SEPARATORS = "\t;,| "
_MAX_HEADER_ROWS = 4
_HEAD_LINES, _HEAD_CHARACTERS, _PROBE_ROWS, _PROBE_CHARACTERS = 1000, 2**19, 20, 2000


class Layout(NamedTuple):
    start: int  # the index of the first data row
    names: list[str]  # one per column; "" if unnamed
    units: Sequence[str] = ()  # the row between the names and the data
    separator: str = "\t"
    n_filled: int = 0  # the column count without the empty columns of trailing separators
    ends_with_text: bool = False  # whether the last of those columns holds text
    is_plain: bool = False  # whether the last rows hold only numbers, with a decimal point if any


class _LazyRows(dict[int, list[str]]):
    """Parses and strips each row on first access, since layout detection reads few of them."""

    def __init__(self, rows: Sequence[list[str] | str], separator: str) -> None:
        self._rows, self._separator = rows, separator

    def __missing__(self, index: int) -> list[str]:
        row = self._rows[index]
        cells = next(parse_rows([row], self._separator)) if isinstance(row, str) else row
        cells = cells[: count_cells(cells)] if self._separator == " " else cells
        return self.setdefault(index, [cell.strip() for cell in cells])


def iter_lines(text: str) -> Iterator[str]:
    return (match[0] for match in _LINE.finditer(text))


def parse_rows(lines: Iterable[str], separator: str) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def count_cells(row: list[str]) -> int:
    """Return the length of `row` without its trailing empty cells."""
    return next((len(row) - i for i, cell in enumerate(reversed(row)) if cell.strip()), 0)


def is_comment(text: str) -> bool:
    return bool(re.match(COMMENT, text))


def get_cell_pattern(separator: str) -> str:
    """Return the regular expression of one cell, with its padding and quotes."""
    return rf' *(?:"(?:[^"]|"")*")?[^{separator}\r\n]*'


def count_titles(row_lengths: list[int]) -> int:
    """Return the number of short rows above a transposed table."""
    return next((i for i, n in enumerate(row_lengths) if 2 * n >= max(row_lengths)), 0)


def may_be_transposed(layout: Layout) -> bool:
    return sum(map(bool, layout.names)) < 2 and len(layout.names) > 8


def get_head_lines(text: str) -> list[str]:
    lines, n_characters = [], 0
    for line in iter_lines(text):
        lines.append(line)
        n_characters += len(line)
        if len(lines) == _HEAD_LINES or (n_characters > _HEAD_CHARACTERS and len(lines) > 4):
            break
    return lines


def find_separator(head: list[str]) -> str:
    """Return the separator that yields the most numbers. In a tie, as in "1,5;a", ";" beats ","."""
    with_digits = (line[:_PROBE_CHARACTERS] for line in head[::-1] if re.search(r"\d", line))
    probe = list(islice(with_digits, _PROBE_ROWS))

    def count_numbers(separator: str) -> int:
        rows = (row for line in probe for row in parse_rows([line], separator))
        cells = [cell for row in rows if len(row) > 1 for cell in row]
        non_numeric = [cell for cell in cells if not is_number(cell)]
        # Spaces also occur in dates and labels; splitting there leaves the true separator in cells.
        penalty = len(re.findall(r"[\t;,|]", "".join(non_numeric))) if separator == " " else 0
        return len(cells) - len(non_numeric) - penalty

    counts = {separator: count_numbers(separator) for separator in _SEPARATORS}
    return max(counts, key=counts.__getitem__) if max(counts.values()) > 0 else ","


def find_layout(path: Path, head: Sequence[list[str] | str], separator: str) -> Layout:
    """Infer the numeric columns from the last rows of `head`, then find where they start.

    Each row is a list of cells, or a line without quotes.
    """
    rows = _LazyRows(head, separator)

    def find_numeric_rows(order: range) -> list[int]:
        indices = (i for i in order if any(map(is_number, rows[i])) and not is_comment(rows[i][0]))
        return sorted(islice(indices, _PROBE_ROWS))

    probe = [rows[i] for i in find_numeric_rows(range(len(head))[::-1])]
    n_columns = median_high(map(len, probe)) if probe else 0
    counts = [sum(is_number(row[i]) for row in probe if i < len(row)) for i in range(n_columns)]
    numeric = [i for i, count in enumerate(counts) if 2 * count >= len(probe)]
    if not numeric:
        raise ValueError(f"{path} contains no rows of numbers.")

    def get_cells(i: int) -> list[str]:
        return [rows[i][column] if column < len(rows[i]) else "" for column in numeric]

    start = next((i for i in range(len(head)) if _is_data(rows[i], get_cells(i), numeric[-1])), 0)
    above = [i for i in range(start) if count_cells(rows[i])][-_MAX_HEADER_ROWS:]
    parsed = {i: _parse_header(rows[i], numeric, n_columns, separator) for i in above}
    headers = {i: names for i, names in parsed.items() if names}
    best = max(reversed(headers), key=lambda i: _score_header(headers[i]), default=None)
    units: list[str] = []
    names, below = [], [get_cells(i) for i in find_numeric_rows(range(start + 1, len(head)))]
    if best is not None:
        names = headers[best]
        start = next((i for i in above if i > best and _has_values(rows[i], get_cells(i))), start)
        units = next((rows[i] for i in above if best < i < start), [])
    elif below and _is_numeric_header(get_cells(start), below):
        names, start = rows[start], start + 1
    elif above and len(rows[last := above[-1]]) == n_columns:
        start = last if _has_values(rows[last], get_cells(last)) else start
    if separator == "," and count_cells(names) < n_columns:
        _check_split_decimals(path, count_cells(rows[above[-1]]) if above else 0, probe)
    n_filled = median_high(map(count_cells, probe))
    if count_cells(names) == n_filled - 1 and _has_row_names(probe):
        names.insert(0, "")
    names = [re.sub(r"^'(?=[-+=@])", "", name) for name in names]  # unescapes formulas
    names += [""] * (n_columns - len(names))
    n_filled = max(n_filled, count_cells(names))
    last_cells = [cell for row in probe for cell in row[n_filled - 1 : n_filled]]
    ends_with_text = not all(is_number(cell) or is_missing(cell) for cell in last_cells)
    # A semicolon usually goes with a decimal comma, so that "1.234" is ambiguous.
    is_plain = separator != ";" and counts == [len(probe)] * len(names)
    is_plain &= bool(_PLAIN_CHARACTERS.fullmatch("".join(map("".join, probe))))
    return Layout(start, names, units, separator, n_filled, ends_with_text, is_plain)


def _is_data(row: list[str], cells: list[str], last_numeric: int) -> bool:
    """A row with some invalid numeric `cells` is data too, so it is reported and not skipped."""
    if not row or is_comment(row[0]):
        return False
    if len(row) > last_numeric and set(cells) - {"", "-"}:
        return all(is_number(c) or is_missing(c) for c in cells) or _is_mostly_numeric(cells)
    return _is_mostly_numeric(cells)


def _is_mostly_numeric(cells: list[str]) -> bool:
    return 2 * sum(map(is_number, cells)) > len(cells)


def _has_values(row: list[str], cells: list[str]) -> bool:
    return not is_comment(row[0]) and any(re.fullmatch(r"\W*\d[\W\deE]*", c) for c in cells)


def _parse_header(row: list[str], numeric: list[int], n_columns: int, separator: str) -> list[str]:
    """Return the column names in `row`, or [] unless it spans the `numeric` columns."""
    names = [row[0].lstrip("#% "), *row[1:]]
    if separator == " " and row[0] and not names[0]:
        del names[0]
    n_names = sum(map(bool, names))
    spans_table = len(names) >= max(numeric[-1], min(n_columns, 2)) and 2 * n_names > len(numeric)
    is_prose = separator == " " and len(names) > n_columns
    has_fractions = any(is_number(name) and not name.isdecimal() for name in names)
    return names if spans_table and not is_prose and not has_fractions else []


def _score_header(row: list[str]) -> tuple[bool, int]:
    """Rank a row of names above a row of units, and above group names, which repeat."""
    names = {cell for cell in row if cell and not is_number(cell)}
    return 2 * sum(bool(_UNIT.fullmatch(name)) for name in names) <= len(names), len(names)


def _is_numeric_header(first: list[str], below: list[list[str]]) -> bool:
    """Return whether the `first` row is a header, such as 0, 1, 2 or "time", 450, 451."""
    if not is_number(first[0]) and not is_missing(first[0]) and not re.search(r"\d", first[0]):
        return True
    if not first[0]:  # an unnamed index column
        first, below = first[1:], [row[1:] for row in below]
    if len(set(first)) < max(2, len(first)):
        return False
    texts = [cell.replace(",", ".") for row in (first, *below) for cell in row]
    table = pl.Series(texts).cast(pl.Float64, strict=False).to_numpy().reshape(-1, len(first))
    values, samples, steps = table[0], table[1:], np.diff(table)
    is_integer = all(map(str.isdecimal, first))
    is_range = is_integer and values[0] <= 1 and bool((steps[0] == 1).all())
    if is_range and len(first) > 2:
        return True
    if len(below) >= MIN_ROWS and ((steps[0] > 0).all() or (steps[0] < 0).all()):
        is_uniform = np.ptp(steps, axis=1) < 1e-3 * np.abs(steps[:, 0])
        is_axis = len(first) > 4 - (not is_integer) and is_uniform[0] and not is_uniform[1:].any()
        if is_axis or (values.min() > 0 and is_outlier_row(values, samples)):
            return True
    has_fractions = (re.fullmatch(r"[-+]?\d*[.,]\d+([eE].?\d+)?", c) for r in below for c in r)
    if not (is_integer and all(has_fractions)):
        return False
    if is_range:  # a header, unless it is the value 1 at time 0
        return bool((np.diff(samples[:, 0]) < 0).any())
    return bool((_measure_outlier_distance(values, samples) > 1).any())


def _measure_outlier_distance(row: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Return how far `row` lies outside each column of `samples`, in units of its range."""
    low, high = np.fmin.reduce(samples), np.fmax.reduce(samples)
    with np.errstate(all="ignore"):
        return np.asarray(np.maximum(low - row, row - high) / (high - low))


def is_outlier_row(row: np.ndarray, samples: np.ndarray) -> bool:
    """Return whether most of `row` lies far outside the varying columns of `samples`."""
    distances = _measure_outlier_distance(row, samples)
    return bool(2 * (np.isfinite(distances) & (distances > 3)).sum() > np.isfinite(row).sum())


def _has_row_names(probe: list[list[str]]) -> bool:
    """R writes row names in a first column that has no header cell."""
    first_column = [row[0] for row in probe]
    if all(cell.isdecimal() for cell in first_column):
        return all(int(b) - int(a) == 1 for a, b in pairwise(first_column))
    return not any(map(is_number, first_column))


def _check_split_decimals(path: Path, n_names: int, probe: list[list[str]]) -> None:
    """Reject comma-separated decimal commas, which parse as twice as many integer columns."""
    if any(is_number(cell) and not re.fullmatch(r"-?\d+", cell) for row in probe for cell in row):
        return
    cells = [cell for row in probe for cell in row]
    is_split = "-0" in cells or any(re.match(r"0\d", c) for row in probe for c in row[1::2])
    is_zero_padded = any(re.match(r"0\d", row[0]) for row in probe)
    if (is_split and not is_zero_padded) or 1 < n_names < count_cells(probe[0]) - 1:
        raise ValueError(
            f"{path} seems to use the comma as both decimal mark and separator. Save it with "
            "semicolons, or with decimal points."
        )
