"""Output of delimited text: new files, and copies that preserve the input's dialect."""

import gzip
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ..._column_types import find_non_signals
from .dialect import get_cell_pattern
from .numbers import is_missing, is_number, parse_cells

if TYPE_CHECKING:
    from .reader import RawTextTable

_FORMULA_START = re.compile(r'^ *"?(?=\s*[-+=@]\s*[^\s"])')
_ROWS_PER_CHUNK = 2**16


def build_frame(data: np.ndarray, names: Sequence[str], rate: float | None) -> pl.DataFrame:
    """Return the table of a new file, with a time column that stores `rate`."""
    columns = dict(zip(names, data.T, strict=True))
    if rate and "time" not in find_non_signals(names, data).values():
        columns = {"time (s)": np.arange(len(data)) / rate, **columns}
    return pl.DataFrame(columns)


def _open_output(path: Path) -> Any:
    # Level 1 compresses numbers several times faster than the default, to about 10% more bytes.
    return gzip.open(path, "wb", 1) if path.suffix.lower() == ".gz" else path.open("wb")


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    frame = build_frame(data, list(map(_escape_formula, names)), rate)
    separator = "," if path.name.lower().endswith((".csv", ".csv.gz")) else "\t"
    with _open_output(path) as file:
        for index, chunk in enumerate(frame.iter_slices(_ROWS_PER_CHUNK)):
            chunk.write_csv(buffer := io.BytesIO(), separator=separator, include_header=not index)
            file.write(buffer.getbuffer())


def write_text(table: "RawTextTable", path: Path, chunks: Iterable[str]) -> None:
    """Write the preamble of `table` and then `chunks`, in its encoding and orientation."""
    chunks = chain([_escape_cells("".join(table.preamble), table.separator)], chunks)
    with io.TextIOWrapper(_open_output(path), table.encoding, newline="") as file:
        file.write(table.byte_order_mark)
        is_transposed = table.n_title_lines is not None
        file.writelines([table.transpose_text("".join(chunks))] if is_transposed else chunks)


def format_regular_rows(
    table: "RawTextTable", cells: pl.DataFrame, updates: dict[int, pl.Series]
) -> Iterator[str]:
    """Yield the text of unquoted, complete data rows, with the columns in `updates` replaced."""
    frame = pl.DataFrame(_update_columns(cells, updates, table.separator))
    options: dict[str, Any] = {"separator": table.separator, "line_terminator": table.newline}
    for chunk in frame.iter_slices(_ROWS_PER_CHUNK):
        yield chunk.write_csv(include_header=False, quote_style="never", **options)


def _update_columns(
    cells: pl.DataFrame, updates: dict[int, pl.Series], separator: str
) -> list[pl.Series]:
    return [
        updates[i].alias(column.name) if i in updates else _escape_column(column, separator)
        for i, column in enumerate(cells)
    ]


def format_rows(
    table: "RawTextTable", is_data: np.ndarray, updates: dict[int, pl.Series]
) -> Iterator[str]:
    """Yield the text of any rows, with the rows `is_data` of the columns in `updates` replaced."""
    separator, n_written = table.separator, 0
    for start in range(0, len(is_data), _ROWS_PER_CHUNK):
        rows = slice(start, start + _ROWS_PER_CHUNK)
        lines, mask = table.lines[rows], pl.Series(is_data[rows])
        cells = table.cells[rows].filter(mask)
        chunk_updates = {i: new.slice(n_written, len(cells)) for i, new in updates.items()}
        columns = _update_columns(cells, chunk_updates, separator)
        endings = lines.str.strip_prefix(lines.str.strip_chars_end("\r\n")).filter(mask)
        joined = pl.concat_str(map(pl.lit, columns), separator=separator, ignore_nulls=True)
        new_lines = pl.select(joined + endings).to_series()
        if not mask.all():
            new_lines = _escape_column(lines.set(mask, None), separator).scatter(
                mask.arg_true(), new_lines
            )
        n_written += len(cells)
        yield new_lines.str.join("").item()


def _escape_column(cells: pl.Series, separator: str) -> pl.Series:
    suspects = cells.filter(cells.str.contains(rf'(^|[{separator}])[\s"]*[-+=@]'))
    if suspects.is_empty():
        return cells
    for mark in ".,":
        suspects = suspects.filter(parse_cells(suspects, mark).is_null())
    escaped = {text: _escape_cells(text, separator) for text in suspects.unique()}
    return cells.replace(escaped) if escaped else cells


def _escape_cells(text: str, separator: str) -> str:
    return re.sub(get_cell_pattern(separator), lambda match: _escape_formula(match[0]), text)


def _escape_formula(cell: str) -> str:
    """Insert an apostrophe before text that a spreadsheet would evaluate as a formula."""
    return cell if is_number(cell) or is_missing(cell) else _FORMULA_START.sub(r"\g<0>'", cell)
