"""Detection of the rows of a table that are not samples."""

import re

import numpy as np
import polars as pl

from .dialect import COMMENT, MIN_ROWS, is_outlier_row
from .numbers import PADDING, TIME_OF_DAY, is_missing, is_number, parse_cells, to_strings

MAX_EDGE_ROWS = 10
_MAX_SUMMARY_ROWS, _MAX_COMPARED_ROWS = 4, 100
_ROW_LABEL = re.compile(
    r"(grand )?(totals?|sum(me)?|gesamt|mean|average|avg|mittelwert|median|(min|max)(imum)?|rms"
    r"|sd|std|stdev|variance|count|(sampl\w+ )?rate|fs|gain|offset)\W*(\(.*\))?",
    re.I,
)


def find_data_rows(cells: pl.DataFrame) -> np.ndarray:
    """Return a mask that is False for blank rows, comments, footers and labeled first or last rows.

    A label is a word in place of a time, or a unique word such as "Total" in the first column.
    """
    first = cells.to_series(0)
    is_data = np.ones(len(first), bool)
    if first.dtype == pl.String:
        is_data[first.str.contains(COMMENT).arg_true()] = False
    blank = np.flatnonzero(_is_blank(first))
    for column in cells.get_columns()[1:]:
        if len(blank):
            blank = blank[_is_blank(column[blank])]
    is_data[blank] = False
    rows = np.flatnonzero(is_data) if first.dtype == pl.String else np.empty(0, int)
    for edge_rows, is_end in (rows[:MAX_EDGE_ROWS], False), (rows[::-1][:MAX_EDGE_ROWS], True):
        for row in edge_rows.tolist():
            cell = (first[row] or "").strip(PADDING)
            if not cell or cell[0].isdigit() or is_number(cell) or TIME_OF_DAY.search(cell):
                break
            others = cells.row(row)[1:]
            is_footer = (
                is_end and others and all(not str(c).strip() for c in others if c is not None)
            )
            is_label = _ROW_LABEL.fullmatch(cell) and (first == first[row]).sum() == 1
            is_word = not (is_missing(cell) or re.search(r"\d", cell))
            if not (
                is_footer or is_label or (is_word and _is_clock(first[rows[len(rows) // 2 :]]))
            ):
                break
            is_data[row] = False
    return is_data


def _is_blank(cells: pl.Series) -> np.ndarray:
    if cells.dtype == pl.String:
        return (to_strings(cells) == "").to_numpy()
    return cells.is_null().to_numpy() if cells.has_nulls() else np.zeros(len(cells), bool)


def _is_clock(cells: pl.Series) -> bool:
    cells = cells.head(MIN_ROWS)
    steps = (np.diff(parse_cells(cells, mark).to_numpy()) for mark in ".,")
    is_sorted = len(cells) == MIN_ROWS and any((step > 0).all() for step in steps)
    return is_sorted or cells.str.contains(TIME_OF_DAY.pattern).all()


def find_event_rows(data: np.ndarray, text_columns: list[pl.Series]) -> np.ndarray:
    """Return a mask of the rows that hold an event's text in place of samples.

    Such a text column is filled only in rows where most of the numeric columns `data` are NaN.
    """
    is_event = np.zeros(len(data), bool)
    for column in text_columns:
        is_filled = ~_is_blank(column)
        if (2 * np.isnan(data[is_filled]).sum(axis=1) > data.shape[1]).all():
            is_event |= is_filled
    return is_event


def find_sample_range(data: np.ndarray, sums: np.ndarray) -> slice:
    """Return the rows of `data` between unlabeled leading settings and trailing sums or means.

    A setting, such as the rate, is a positive integer that repeats across the columns, far from
    their samples. `sums` are the column sums of `data`.
    """
    start, stop = 0, len(data)
    if stop < 2 * MIN_ROWS or data.shape[1] < 2:
        return slice(start, stop)
    for index, row in enumerate(data[:2]):
        values = row[np.isfinite(row)]
        is_repeated = 0 < 2 * len(set(values)) <= len(values) + 1 and len(values) > 1
        is_setting = is_repeated and (values > 0).all() and (values == np.rint(values)).all()
        if not (is_setting and (index or is_outlier_row(row, data[2:_MAX_COMPARED_ROWS]))):
            break
        start += 1
    # A sample matches the mean to this tolerance with a probability near 1e-3 per column.
    steps = np.diff(data[-_MAX_COMPARED_ROWS:-_MAX_SUMMARY_ROWS], axis=0)
    tolerance = 1e-3 * np.median(np.abs(steps), axis=0)
    for index in range(stop - 1, stop - 1 - _MAX_SUMMARY_ROWS, -1):
        sums = sums - np.nan_to_num(row := data[index])
        is_mean = np.abs(row - sums / index) < np.minimum(tolerance, 0.1 * np.abs(row))
        n_matches = max(is_mean.sum(), (np.abs(row - sums) < 1e-3 * np.abs(row)).sum())
        if n_matches > max(1, np.isfinite(row).sum() / 2):
            stop = index
    return slice(start, stop)
