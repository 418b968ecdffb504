"""Number parsing and formatting, with a decimal point or comma and thousands separators."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

PADDING = ' \t\u00a0"'
_THOUSANDS_MARKS = {".": "[, '\u00a0\u202f]", ",": "[. '\u00a0\u202f]"}
_MINUS = "\u2212"
_NUMBER = {
    mark: re.compile(
        rf"^[-+{_MINUS}]?(([0-9]+|[1-9][0-9]{{0,2}}({group}[0-9]{{3}})+)([{mark}][0-9]*)?"
        rf"|[{mark}][0-9]+)([eE][-+]?[0-9]+)?$"
    )
    for mark, group in _THOUSANDS_MARKS.items()
}
TIME_OF_DAY = re.compile(r"([0-9]{1,2}):([0-9]{2}):([0-9]{2}(?:[.,][0-9]+)?)")
_MISSING = re.compile(r"|[-+]?(nan|inf(inity)?)|n/?a|null|none|[-?.]|#n/a|#[a-z/0]+[!?]", re.I)


def is_number(cell: str) -> bool:
    stripped = cell.strip(PADDING)
    return bool(_NUMBER["."].match(stripped) or _NUMBER[","].match(stripped))


def is_missing(cell: str) -> bool:
    """Return whether `cell` is empty or a missing-value marker, such as NaN or #N/A."""
    return bool(_MISSING.fullmatch(cell.strip(PADDING)))


def detect_marks(cells: Sequence[str]) -> set[str]:
    """Return the decimal marks that some cell uses unambiguously. "1,234" is ambiguous."""
    return {
        mark
        for mark, other in ((".", ","), (",", "."))
        if any(mark in c and _NUMBER[mark].match(c) and not _NUMBER[other].match(c) for c in cells)
    }


def to_strings(cells: pl.Series) -> pl.Series:
    """Return the cells as strings without padding and quotes, and "" for null."""
    return cells.cast(pl.String).str.strip_chars(PADDING).fill_null("")


def parse_cells(cells: pl.Series, mark: str) -> pl.Series:
    """Parse strings with the decimal `mark` to Float64, with null for each invalid cell."""
    if cells.dtype != pl.String:
        return cells
    if mark == "." and not (numbers := cells.cast(pl.Float64, strict=False)).has_nulls():
        return numbers
    stripped = cells.str.strip_chars(PADDING)
    ungrouped = stripped.str.replace_all(_THOUSANDS_MARKS[mark], "")
    normalized = ungrouped.str.replace_many([_MINUS, ","], ["-", "."])
    is_invalid = ~stripped.str.contains(_NUMBER[mark].pattern)
    return normalized.cast(pl.Float64, strict=False).set(is_invalid, None)


def parse_seconds(cells: pl.Series) -> np.ndarray:
    """Return times in seconds. In strings, dates have too many formats, and are ignored."""
    if cells.dtype != pl.String:
        elapsed = pl.select(pl.lit(cells) - pl.lit(cells.drop_nulls()).first()).to_series()
        return elapsed.dt.total_seconds(fractional=True).to_numpy()
    parts = cells.str.replace(",", ".").str.extract_groups(TIME_OF_DAY.pattern).struct.unnest()
    seconds: np.ndarray = parts.cast(pl.Float64, strict=False).to_numpy() @ [3600, 60, 1]
    return seconds


def format_cells(values: np.ndarray, mark: str, separator: str) -> pl.Series:
    """Return cells that Polars writes as the shortest strings that round-trip."""
    if mark == ".":
        return pl.Series(values)
    cells = pl.Series(values).cast(pl.String).str.replace(".", mark, literal=True)
    return '"' + cells + '"' if mark == separator else cells
