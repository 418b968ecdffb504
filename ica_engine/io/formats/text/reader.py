"""Parsing of delimited text: typed by Polars if the file is regular, or else split into strings."""

import csv
import gzip
import io
import re
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from bs4.dammit import UnicodeDammit

from ..._base_reader import ReadOptions
from ..._errors import check_memory, check_orientation
from . import dialect, numbers, writer
from .dialect import COMMENT, count_cells, iter_lines, parse_rows
from .table import TableReader

_HEAD_BYTES = 2**17


class RawTextTable:
    """A text file as verbatim lines and cells, so that a copy differs only in the updated cells."""

    preamble: list[str]  # the lines before the first data row
    lines: pl.Series  # the other rows, each with its line ending
    cells: pl.DataFrame  # null if missing. An extra last column holds the rest of longer rows

    def __init__(self, path: Path, content: bytes, samples: str | None) -> None:
        decoded = UnicodeDammit(content or b"\n", user_encodings=["utf-8", "windows-1252"])
        if decoded.contains_replacement_characters:
            raise ValueError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
        self.encoding, text = decoded.original_encoding, decoded.unicode_markup or ""
        self.byte_order_mark = "\ufeff" if decoded.detector.sniffed_encoding else ""
        del decoded, content
        try:
            self._find_layout(path, text, samples)
        except csv.Error as error:
            raise ValueError(f"{path} is not a table: {error}. Is a quote unclosed?") from error

    def _find_layout(self, path: Path, text: str, samples: str | None) -> None:
        head = dialect.get_head_lines(text)
        self.separator = dialect.find_separator(head)
        ends = {line[len(line.rstrip("\r\n")) :] for line in head} - {""}
        self.newline, self.mixes_newlines = max(sorted(ends), key=len, default="\n"), len(ends) > 1
        self.n_title_lines = None  # the lines above a transposed table; None unless transposed
        if samples == "columns":
            self.n_title_lines = dialect.count_titles([line.count(self.separator) for line in head])
            head = dialect.get_head_lines(text := self.transpose_text(text))
        rows = list(parse_rows(head, self.separator)) if '"' in "".join(head) else head
        self.layout = dialect.find_layout(path, rows, self.separator)
        list(islice(reader := parse_rows(head, self.separator), self.layout.start))
        self.preamble, n_columns = head[: reader.line_num], len(self.layout.names)
        if samples is None and dialect.may_be_transposed(self.layout):
            check_orientation(path, sum(1 for _ in islice(iter_lines(text), n_columns)), n_columns)
        self._body = text[sum(map(len, self.preamble)) :]
        self.is_quoted = '"' in self._body

    def split_cells(self) -> None:
        """Set `lines` and `cells`. A regular expression is used only where it must: it is slow."""
        body, separator, n_columns = self._body, self.separator, len(self.layout.names)
        self._body = ""  # frees the memory
        cell = dialect.get_cell_pattern(separator)
        if self.is_quoted or re.search(r"\r(?!\n)", body):
            pattern = rf"(?:[ \t]*#+[ \t][^\r\n]*|{cell}(?:[{separator}]{cell})*)(?:\r\n?|\n|$)"
            lines = pl.Series([body]).str.extract_all(pattern)
        else:
            lines = pl.Series([body]).str.split("\n", inclusive=True)
        self.lines = lines.explode()
        rows = self.lines.str.strip_chars_end("\r\n")
        rows = rows.set(rows.str.contains(COMMENT), "#")
        if self.is_quoted or (separator == " " and rows.str.contains("^ |  ").any()):
            lists = (rows.str.strip_chars_end(" ") if separator == " " else rows) + separator
            items = pl.lit(lists.str.extract_all(f"{cell}[{separator}]")).list
            columns = [items.get(i, null_on_oob=True) for i in range(n_columns)]
            columns.append(items.slice(n_columns).list.join("").replace("", None))
            self.cells = pl.select(c.str.head(-1).alias(str(i)) for i, c in enumerate(columns))
        else:
            self.cells = rows.str.splitn(separator, n_columns + 1).struct.unnest()

    def transpose_text(self, text: str) -> str:
        lines, buffer = iter_lines(text), io.StringIO(newline="")
        buffer.writelines(islice(lines, self.n_title_lines))
        rows = filter(count_cells, parse_rows(lines, self.separator))
        csv_writer = csv.writer(buffer, delimiter=self.separator, lineterminator=self.newline)
        csv_writer.writerows(zip_longest(*rows, fillvalue=""))
        return buffer.getvalue()


class TextReader(TableReader):
    """Infers a file's schema from its head, and parses it in one pass if it is regular."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        self._is_gzip, self._n_bytes = path.suffix.lower() == ".gz", path.stat().st_size
        if self._is_gzip:
            with path.open("rb") as file:  # the trailer holds the uncompressed size, modulo 2**32
                file.seek(max(self._n_bytes - 4, 0))
                self._n_bytes = max(self._n_bytes, int.from_bytes(file.read(), "little"))
        head, cells = self._read_bytes(_HEAD_BYTES + 1), None
        self._is_large = len(head) > _HEAD_BYTES
        self._regular_head: RawTextTable | None = None  # set if Polars can also copy the rows
        check_memory(path, 4 * self._n_bytes)
        is_utf16 = b"\0" in head
        if options.samples != "columns" and not is_utf16:
            with suppress(ValueError, pl.exceptions.PolarsError):  # the fallback reports the cause
                cells = self._try_typed_read(head)
        if cells is None:
            self._load_cells(self._get_cells())
            return
        # Parsed columns no longer show their decimal mark, which a copy must keep.
        marks = {i: self._decimals[i] for i, dtype in enumerate(cells.dtypes) if dtype.is_float()}
        self._load_cells(cells)
        self._decimals |= {i: mark for i, mark in marks.items() if i in self._decimals}

    def _read_bytes(self, max_bytes: int = -1) -> bytes:
        with gzip.open(self.paths[0]) if self._is_gzip else self.paths[0].open("rb") as file:
            return file.read(max_bytes)

    def _try_typed_read(self, head: bytes) -> pl.DataFrame | None:
        """Return the cells, or None unless Polars parses the numeric columns directly."""
        if self._is_large:
            complete_lines = head[: max(map(head.rfind, b"\r\n")) + 1]
            table = RawTextTable(self.paths[0], complete_lines, self._options.samples)
        else:
            table = self._unsplit_table
        self._layout = table.layout
        numeric: Iterable[int]
        if table.layout.is_plain and not table.is_quoted and self._options.decimal != ",":
            self._decimals = dict.fromkeys(numeric := range(len(table.layout.names)), ".")
        elif self._is_large:
            table.split_cells()
            self._infer_schema(table.cells)
            # A column that is empty in the head may hold text later.
            numeric = [i for i in self._decimals if table.cells.to_series(i).max()]
        else:
            return None
        decimal_comma = "," in self._decimals.values()
        # With `decimal_comma`, Polars would parse a thousands point as a decimal point.
        start = len("".join(table.preamble).encode(table.encoding or "utf-8"))
        if table.mixes_newlines or (decimal_comma and self._read_bytes().find(b".", start) >= 0):
            return None
        cells = self._read_csv(table, numeric, decimal_comma=decimal_comma)
        if table.separator == " " and any(column.has_nulls() for column in cells):
            return None  # Polars takes repeated spaces for empty cells
        texts = [column.str for column in cells if column.dtype == pl.String]
        if any(text.contains(r"[\r\n]" if table.is_quoted else '"').any() for text in texts):
            return None  # a stray quote may have joined or split rows
        misdecoded = "\ufffd" if table.encoding == "utf-8" else r"[^\x00-\x7f]"
        is_lossy = any(text.contains(misdecoded).any() for text in texts)
        if self._is_large and not (is_lossy or table.is_quoted or cells.to_series(-1).has_nulls()):
            self._regular_head = table
        return cells

    def _read_csv(self, head: RawTextTable, numeric: Iterable[int], **options: Any) -> pl.DataFrame:
        """Parse the whole file in the dialect of its `head`, with the `numeric` columns typed."""
        columns = range(len(head.layout.names))
        return pl.read_csv(
            self.paths[0].absolute(),
            has_header=False,
            separator=head.separator,
            quote_char='"' if head.is_quoted else None,
            eol_char=head.newline[-1],
            skip_lines="".join(head.preamble).count(head.newline[-1]),
            schema={str(i): pl.String for i in columns} | {str(i): pl.Float64 for i in numeric},
            missing_columns="insert",
            truncate_ragged_lines=False,
            encoding="utf8-lossy",
            glob=False,
            **options,
        )

    @cached_property
    def _unsplit_table(self) -> RawTextTable:
        check_memory(self.paths[0], 8 * self._n_bytes)
        return RawTextTable(self.paths[0], self._read_bytes(), self._options.samples)

    @cached_property
    def _table(self) -> RawTextTable:
        (table := self._unsplit_table).split_cells()
        del self._unsplit_table  # it can be split only once, and the checks below may raise
        self._layout, self._n_title_rows = table.layout, table.n_title_lines
        if table.is_quoted:
            self._check_quotes(table.cells)
        self._check_row_lengths(table.cells)
        return table

    def _check_quotes(self, cells: pl.DataFrame) -> None:
        """Raise for a cell whose quote never closes, or closes only in a subsequent row."""
        separator, n_separators = self._layout.separator, min(cells.width - 2, 3)
        pattern = rf'^ *"[^"]*$|[\r\n](.*[{separator}]){{{n_separators}}}'
        for index, column in enumerate(cells):
            if len(rows := column.str.contains(pattern).arg_true()):
                raise ValueError(f"{self._describe_cell(rows[0], index)} has an unclosed quote.")

    def _check_row_lengths(self, cells: pl.DataFrame) -> None:
        """Raise for a row with shifted cells. Text after a last numeric column is a remark."""
        rows, layout = cells.to_series(-1).is_not_null().arg_true(), self._layout
        extra = cells[rows, layout.n_filled :].select(
            pl.concat_str(pl.all(), separator=layout.separator, ignore_nulls=True)
        )
        has_content = extra.to_series().str.strip_chars(numbers.PADDING + layout.separator) != ""
        for row in rows.filter(has_content):
            line = layout.separator.join(cell or "" for cell in cells.row(row))
            values = next(parse_rows([line], layout.separator))
            if layout.ends_with_text or numbers.is_number(values[layout.n_filled]):
                raise ValueError(
                    f"Row {row + layout.start + 1} of {self.paths[0]} has {count_cells(values)} "
                    f"cells, too many. Does a cell contain {layout.separator!r}?"
                )

    def _get_cells(self) -> pl.DataFrame:
        return self._table.cells

    @property
    def suffix(self) -> str:
        return "".join(self.paths[0].suffixes[-1 - self._is_gzip :]).lower()

    def can_copy_to(self, suffix: str) -> bool:
        own_suffix = self.suffix.removesuffix(".gz")
        if suffix in (".csv", ".tsv") and suffix != own_suffix:
            return self._layout.separator in ("\t" if suffix == ".tsv" else ",;")
        return suffix in (own_suffix, ".txt", ".dat")

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        head = self._regular_head if self._is_data.all() else None
        table = head or self._table
        cells = self._read_csv(head, []) if head else table.cells
        updates = {
            column: numbers.format_cells(values, self._decimals[column], table.separator)
            for column, values in self._find_updates(cells, columns, data).items()
        }
        if head:
            writer.write_text(table, path, writer.format_regular_rows(table, cells, updates))
        else:
            writer.write_text(table, path, writer.format_rows(table, self._is_data, updates))
