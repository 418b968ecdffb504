"""Conversion of a table's cells, typed or not, to channels."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from ..._base_reader import BaseReader, ReadOptions
from ..._channel_names import find_channels, make_unique
from ..._column_types import find_non_signals, infer_rate
from ..._errors import ParameterError
from . import numbers, rows
from .dialect import Layout
from .numbers import TIME_OF_DAY, is_missing, is_number, to_strings

_SAMPLED_CELLS, _MIN_SAMPLED_ROWS, _MAX_TIME_ROWS = 2000, 30, 2**14
_EMPTY = "empty or nearly so"


class TableReader(BaseReader):
    """A subclass passes `_load_cells` the table from its first data row on, in any dtypes."""

    checks_finite = True
    _EMPTY_CAUSE = "is empty"
    _layout: Layout
    _is_data: np.ndarray  # (len(cells),); True for the rows of `data`
    _n_title_rows: int | None = None  # the rows above a transposed table; None unless transposed

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.paths, self._options = (path,), options

    def _get_cells(self) -> pl.DataFrame:
        """Return the cells again. They are not kept beside `data`, to save memory."""
        raise NotImplementedError

    def _infer_schema(self, cells: pl.DataFrame) -> None:
        """Find the data rows, and from a sample of them the numeric columns and decimal marks."""
        self._is_data = rows.find_data_rows(cells)
        indices = np.flatnonzero(self._is_data)
        if not len(indices):
            raise ValueError(f"{self.paths[0]} contains no samples.")
        n_sampled = min(len(indices), max(_MIN_SAMPLED_ROWS, _SAMPLED_CELLS // cells.width))
        indices = indices[np.linspace(0, len(indices) - 1, n_sampled).astype(int)]
        sampled = cells[indices] if pl.String in cells.dtypes else cells  # only strings are read
        self.names = [*self._layout.names, ""][: cells.width]
        while self.names[1:] and not self.names[-1]:
            if (to_strings(cells.to_series(len(self.names) - 1)) != "").any():
                break
            del self.names[-1]  # a trailing separator in each row
        self.non_signals, strings = {}, {}
        for index, column in enumerate(sampled.get_columns()[: len(self.names)]):
            is_string = column.dtype == pl.String
            texts = (
                [(cell or "").strip(numbers.PADDING) for cell in column.to_list()]
                if is_string
                else []
            )
            if column.dtype.is_temporal():
                self.non_signals[index] = "time"
            elif not (is_string or column.dtype.is_numeric() or column.dtype == pl.Boolean):
                self.non_signals[index] = "text"
            elif is_string and (reason := _classify_cells(texts)):
                self.non_signals[index] = reason
            else:
                strings[index] = texts
        self._decimals = self._infer_decimals(strings)

    def _infer_decimals(self, columns: dict[int, list[str]]) -> dict[int, str]:
        """Return each column's decimal mark: its own, else the file's, else the usual one."""
        decimal = self._options.decimal
        marks = {i: {decimal} if decimal else numbers.detect_marks(c) for i, c in columns.items()}
        file_marks = set().union(*marks.values())
        default, other = (",", ".") if self._layout.separator == ";" else (".", ",")
        decimals = {}
        for index, cells in columns.items():
            unique = next((m for m in (marks[index], file_marks) if len(m) == 1), None)
            if not unique and (ambiguous := [c for c in cells if other in c and is_number(c)]):
                column = f"column {make_unique(self.names)[index]!r} of {self.paths[0]}"
                problem = f"In {column}, {ambiguous[0]} may have a thousands or a decimal mark."
                raise ParameterError(problem, "Pass {} or {}", "decimal", ".", ",")
            decimals[index] = min(unique) if unique else default
        return decimals

    def _load_cells(self, cells: pl.DataFrame) -> None:
        """Set `data`, with NaN for every cell that is not a number, and classify its columns."""
        self._infer_schema(cells)
        columns = (cells if self._is_data.all() else cells.filter(self._is_data)).get_columns()
        parsed = {i: numbers.parse_cells(columns[i], mark) for i, mark in self._decimals.items()}
        is_float32 = {column.dtype for column in parsed.values()} == {pl.Float32}
        self.data = np.empty((len(columns[0]), len(self.names)), "f4" if is_float32 else "f8", "F")
        self.data[:, list(self.non_signals)] = np.nan
        for index, column in parsed.items():  # three times faster than `DataFrame.to_numpy`
            chunks = column.cast(pl.Float32 if is_float32 else pl.Float64).get_chunks()
            np.concatenate([chunk.to_numpy() for chunk in chunks], out=self.data[:, index])
        n_missing = self._drop_non_samples(columns)
        reasons = dict(self.non_signals)
        for index in self._decimals:
            if 10 * n_missing[index] > 9 * len(self.data):
                reasons[index] = _EMPTY
        self.non_numeric = frozenset(reasons)
        types = find_non_signals(self.names, self.data)
        if not self._options.gaps and (n_missing == 0).sum() > 1:
            sparse = np.flatnonzero(2 * n_missing >= len(self.data) - 1).tolist()
            types = dict.fromkeys(sparse, "sparse") | types
        self.non_signals = types | reasons
        self._n_missing = n_missing
        self.rate = infer_rate(self.names, self.data, types, self._layout.units)
        for index in (index for index, reason in reasons.items() if reason == "time"):
            times = cells.to_series(index).filter(pl.Series(self._is_data)).head(_MAX_TIME_ROWS)
            seconds = numbers.parse_seconds(times)
            self.rate = self.rate or infer_rate(["s"], seconds[:, None], {0: "time"})

    def _drop_non_samples(self, columns: list[pl.Series]) -> np.ndarray:
        """Drop event, setting and summary rows. Return each column's count of non-finite values."""
        numeric, indices = list(self._decimals), np.flatnonzero(self._is_data)
        with np.errstate(all="ignore"):
            sums = self.data.sum(axis=0, dtype=float)
            incomplete = [i for i in numeric if not np.isfinite(sums[i])]
            if 2 * len(incomplete) > len(numeric):
                texts = [columns[i] for i in np.flatnonzero(np.isnan(self.data).all(axis=0))]
                if (is_event := rows.find_event_rows(self.data[:, numeric], texts)).any():
                    self.data, indices = self.data[~is_event], indices[~is_event]
            sums[incomplete] = [np.nansum(self.data[:, i]) for i in incomplete]
            span = rows.find_sample_range(self.data, sums)
        if len(indices[span]) < len(columns[0]):
            self.data, self._is_data[:] = self.data[span], False
            self._is_data[indices[span]] = True
        n_missing = np.full(len(self.names), len(self.data))
        n_missing[numeric] = 0
        n_missing[incomplete] = [(~np.isfinite(self.data[:, i])).sum() for i in incomplete]
        return n_missing

    def _iter_invalid_cells(self, column: int) -> Iterator[tuple[int, str, str]]:
        """Yield the sample index, text and description of each non-finite cell of `column`."""
        if not self._n_missing[column] or column in self.non_numeric:
            return
        indices = np.flatnonzero(~np.isfinite(self.data[:, column]))
        cell_rows = np.flatnonzero(self._is_data)[indices]
        cells = to_strings(self._get_cells().to_series(column)[cell_rows])
        for index, row, cell in zip(indices, cell_rows, cells, strict=True):
            cause = f"holds {cell[:40]!r}, not a number" if cell else self._EMPTY_CAUSE
            yield int(index), cell, f"{self._describe_cell(row, column)} {cause}."

    def _locate_cell(self, row: int, column: int) -> tuple[int, int]:
        """Return the one-based row and column in the file of `cells[row, column]`."""
        row += self._layout.start + 1
        if self._n_title_rows is None:
            return row, column + 1
        return column + 1 + self._n_title_rows, row - self._n_title_rows

    def _describe_cell(self, row: int, column: int) -> str:
        row, number = self._locate_cell(row, column)
        name = [*self._layout.names, ""][column]
        return f"Row {row}, column {number}{f' ({name!r})' * bool(name)} of {self.paths[0]}"

    def get_columns(self, columns: list[int]) -> np.ndarray:
        for column in columns:
            if column in self.non_numeric:
                name, reason = make_unique(self.names)[column], self.non_signals[column]
                raise ValueError(f"Column {name!r} of {self.paths[0]} is not numeric ({reason}).")
            for _, cell, problem in self._iter_invalid_cells(column):
                if not (self._options.gaps and is_missing(cell)):
                    name = make_unique(self.names)[column]
                    advice = "Correct it, delete the row, or omit the column with {}."
                    raise ParameterError(problem, advice, "exclude", name)
        if self.non_signals.get(0) in ("time", "index") and self._options.model is None:
            self._check_clock()
        return super().get_columns(columns)

    def _check_clock(self) -> None:
        """Raise for a possible summary row: one with a word for its time, or a last one without."""
        names, options = make_unique(self.names), self._options
        is_ignored = 0 in find_channels(options.exclude, names, self.paths[0])
        if is_ignored or self._n_missing[0] > rows.MAX_EDGE_ROWS:
            return
        for index, cell, problem in self._iter_invalid_cells(0):
            if index == len(self.data) - 1 or not (is_missing(cell) or re.search(r"\d", cell)):
                advice = "Delete the row if it is not a sample, or else pass {}."
                raise ParameterError(problem, advice, "exclude", names[0])

    def _find_updates(
        self, cells: pl.DataFrame, columns: Sequence[int], data: np.ndarray
    ) -> dict[int, np.ndarray]:
        """Return the columns of `data` that differ from the file's `cells`, by column index."""
        if len(cells) != len(self._is_data):
            raise ValueError(f"{self.paths[0]} has an unclosed quote, or changed after reading.")
        indices = np.flatnonzero(self._is_data)

        # `self.data` is no reference: the caller may have modified it through `Recording.data`.
        def is_equal(column: int, values: np.ndarray) -> bool:
            stored = cells.to_series(column)[indices[: len(values)]]
            parsed = numbers.parse_cells(stored, self._decimals[column]).cast(pl.Float64)
            return np.array_equal(parsed.to_numpy(), values, equal_nan=True)

        pairs = zip(columns, data.T, strict=True)
        return {i: new for i, new in pairs if not (is_equal(i, new[:8]) and is_equal(i, new))}


def _classify_cells(cells: list[str]) -> str | None:
    """Return why a column is not numeric, or None. Occasional invalid cells are reported later."""
    n_numbers = sum(map(is_number, cells))
    n_present = len(cells) - (n_numbers < len(cells) and sum(map(is_missing, cells)))
    if all(map(TIME_OF_DAY.search, cells)):
        return "time"
    if 4 * n_numbers >= n_present:
        return None
    return _EMPTY if 10 * n_present < len(cells) else "text"
