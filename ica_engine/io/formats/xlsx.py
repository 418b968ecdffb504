"""Excel workbooks."""

import io
import logging
import math
import re
import zipfile
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import fastexcel
import numpy as np
import polars as pl
import xlsxwriter
from xlsxwriter.utility import xl_col_to_name

from .._base_reader import ReadOptions
from .._errors import ParameterError, check_memory, check_orientation, format_list
from .text import dialect
from .text.table import TableReader
from .text.writer import build_frame

_HEAD_ROWS, _MAX_ROWS, _MAX_COLUMNS = 100, 2**20, 2**14
_METADATA_RATIO = 20  # a sheet this many times shorter than the longest is not a recording
_CELL = re.compile(
    rb'<((?:\w+:)?)c ((?=[^>]*\br="([A-Z]+\d+)")[^>]*?)(?:/>|>.*?</(?:\w+:)?c>)', re.S
)
logging.getLogger("fastexcel.types.dtype").setLevel(logging.ERROR)  # it logs each empty column


class XlsxReader(TableReader):
    _EMPTY_CAUSE = "is empty, or holds an error such as #N/A"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        super().__init__(path, options)
        with zipfile.ZipFile(path) as archive:
            check_memory(path, 4 * sum(entry.file_size for entry in archive.infolist()))
            self._members = _find_sheet_members(archive)
        self._book, tables = fastexcel.read_excel(path), {}
        is_search = len(self._members) > 1 and not options.variable
        for name in options.variable or self._members:
            with suppress(ValueError) if is_search else nullcontext():  # a sheet without numbers
                tables[name] = self._read_table(name)
        max_rows = max((len(cells) for _, cells, _ in tables.values()), default=0)
        names = [
            name for name, table in tables.items() if _METADATA_RATIO * len(table[1]) > max_rows
        ]
        if len(names) != 1:
            problem = f"{path} has {len(names)} sheets of numbers: {format_list(names) or 'none'}."
            raise ParameterError(problem, "Select one with {}.", "variable", next(iter(names), ...))
        self._sheet_name = names[0]
        self._layout, self._cells, self._n_title_rows = tables[names[0]]
        if options.samples is None and dialect.may_be_transposed(self._layout):
            check_orientation(path, *self._cells.shape)
        self._load_cells(self._cells)
        del self._book

    def _read_table(self, name: str) -> tuple[dialect.Layout, pl.DataFrame, int | None]:
        """Return the layout, the cells and, if the table is transposed, the title row count."""
        path, n_titles = self.paths[0], None
        if name not in self._members:
            problem = f"{path} has no sheet {name!r}. It has {format_list(list(self._members))}."
            raise ParameterError(problem, "Select one with {}.", "variable", ...)
        if self._options.samples != "columns":
            # With the first row as the header, the columns below it are typed in one pass.
            first_row, cells = self._load_sheet(name, header_row=0)
            layout = dialect.find_layout(path, [first_row, *_get_head_rows(cells)], "\t")
            if layout.start:
                return layout, cells[layout.start - 1 :], None
        cells = self._load_sheet(name, header_row=None)[1]
        if self._options.samples == "columns":
            n_titles = dialect.count_titles(list(map(dialect.count_cells, _get_head_rows(cells))))
            cells = cells.cast(pl.String)[n_titles:].transpose()
        layout = dialect.find_layout(path, _get_head_rows(cells), "\t")
        start = layout.start + (n_titles or 0)
        return layout._replace(start=start), cells[layout.start :], n_titles

    def _load_sheet(self, name: str, header_row: int | None) -> tuple[list[str], pl.DataFrame]:
        """Return the header row and the other rows, from cell A1 on."""
        options: dict[str, Any] = {"header_row": header_row, "skip_rows": 0}
        options |= {"duplicate_column_separator": "\x1f", "unnamed_column_prefix": "\x1f"}
        try:
            sheet = self._book.load_sheet(name, schema_sample_rows=None, **options)
        except fastexcel.UnsupportedColumnTypeCombinationError:
            sheet = self._book.load_sheet(name, dtypes="string", **options)
        cells = sheet.to_polars()
        parsed = cells.select(pl.col(pl.String).cast(pl.Float64, strict=False))
        if mixed := [column for column in parsed if column.count()]:
            # fastexcel rounds the numbers in a column of strings to 9 decimals.
            exact = self._book.load_sheet(name, dtypes="float", **options).to_polars()
            for column in mixed:
                text = exact[column.name].cast(pl.String).str.strip_suffix(".0")
                text = text.set(column.is_null(), None).fill_null(cells[column.name])
                cells = cells.with_columns(text)
        for index in range(sheet.selected_columns[0].absolute_index if cells.width else 0):
            cells.insert_column(0, pl.lit(None, pl.String).alias(f"\x1f\x1f{index}"))
        return [column.partition("\x1f")[0] for column in cells.columns], cells

    def _get_cells(self) -> pl.DataFrame:
        return self._cells

    def write_copy(self, path: Path, columns: list[int], data: np.ndarray) -> None:
        """Replace cells in the sheet's XML. Libraries drop charts and the values of formulas."""
        updates, rows = {}, np.flatnonzero(self._is_data).tolist()
        for column, values in self._find_updates(self._cells, columns, data).items():
            for row, value in zip(rows, values.tolist(), strict=True):
                row_number, column_number = self._locate_cell(row, column)
                updates[f"{xl_col_to_name(column_number - 1)}{row_number}".encode()] = value
        with zipfile.ZipFile(self.paths[0]) as old, zipfile.ZipFile(path, "w") as new:
            has_updates = bool(updates)
            for entry in old.infolist():
                content = old.read(entry)
                if has_updates and entry.filename == self._members[self._sheet_name]:
                    content = self._replace_cells(content, updates)
                elif has_updates and entry.filename.endswith("calcChain.xml"):
                    continue  # it lists replaced formulas. Spreadsheets rebuild it
                elif has_updates and re.search(r"(workbook|Types\])\.xml", entry.filename):
                    content = re.sub(rb"<[^<>]*calcChain[^<>]*/>", b"", content)
                    content = re.sub(
                        rb"calcPr(?![^>]*fullCalc)(?= |/)", rb'\g<0> fullCalcOnLoad="1"', content
                    )
                new.writestr(entry, content, compresslevel=1)

    def _replace_cells(self, xml: bytes, updates: dict[bytes, float]) -> bytes:
        def format_cell(match: re.Match[bytes]) -> bytes:
            if (value := updates.pop(match[3], None)) is None:
                return match[0]
            prefix, attributes = match[1], re.sub(rb'\s*\bt="\w+"', b"", match[2])
            element = b"<%bv>%r</%bv>" % (prefix, value, prefix) if math.isfinite(value) else b""
            return b"<%bc %b>%b</%bc>" % (prefix, attributes, element, prefix)

        xml = _CELL.sub(format_cell, xml)
        shared = re.findall(rb'<(?:\w+:)?f (?=[^>]*\bsi="(\d+)")([^>]*)', xml)
        undefined = {i for i, _ in shared} - {
            i for i, attributes in shared if b"ref=" in attributes
        }
        if undefined or np.isfinite(list(updates.values())).any():
            problem = (
                f"{self.paths[0]} omits cells to replace, or shares their formulas with others."
            )
            raise ParameterError(problem, "Choose another extension for {}.", "path", ...)
        return xml


def _find_sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Map the name of each sheet to its file in the archive."""
    relationships = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {item.get("Id"): item.get("Target", "") for item in relationships}
    members = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        target = next(targets[value] for key, value in sheet.items() if key.endswith("}id"))
        if "chartsheets/" not in target:
            members[sheet.attrib["name"]] = target[1:] if target[0] == "/" else f"xl/{target}"
    return members


def _get_head_rows(cells: pl.DataFrame) -> list[list[str]]:
    head = cells.head(_HEAD_ROWS).rows()
    return [["" if c is None else str(c).removesuffix(".0") for c in row] for row in head]


def write_file(path: Path, data: np.ndarray, names: Sequence[str], rate: float | None) -> None:
    frame = build_frame(data, names, rate).fill_nan(None)
    if len(frame) >= _MAX_ROWS or frame.width > _MAX_COLUMNS:
        problem = f"A sheet holds {_MAX_ROWS - 1:,} x {_MAX_COLUMNS:,} values, not {frame.shape}."
        raise ParameterError(problem, "Choose another extension for {}.", "path", ...)
    options = {"in_memory": True, "strings_to_formulas": False, "strings_to_urls": False}
    with xlsxwriter.Workbook(buffer := io.BytesIO(), options) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate([frame.columns, *frame.rows()]):
            sheet.write_row(index, 0, row)
    path.write_bytes(buffer.getbuffer())
