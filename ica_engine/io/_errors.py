"""Error types, checks and message formatting shared by the readers and writers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..backends.memory import check_available_memory


class ParameterError(ValueError):
    """A `problem` that setting `parameter` of `read` or `write` resolves.

    `advice` has one `{}` for each of the suggested `values`; `...` stands for any value.
    """

    def __init__(self, problem: str, advice: str, parameter: str, *values: Any) -> None:
        super().__init__(problem, advice, parameter, *values)

    def format_message(self, format_argument: Callable[[str, Any], str]) -> str:
        problem, advice, parameter, *values = self.args
        return f"{problem} {advice.format(*(format_argument(parameter, v) for v in values))}"

    def __str__(self) -> str:
        return self.format_message(_format_keyword)


def _format_keyword(parameter: str, value: Any) -> str:
    return f"{parameter}=<value>" if value is ... else f"{parameter}={value!r}"


def check_memory(path: Path, n_bytes: int) -> None:
    check_available_memory(n_bytes, f"Reading {path}", "Use a shorter file or more memory.")


@contextmanager
def wrap_parse_errors(path: Path) -> Iterator[None]:
    """Convert a library's parsing error to a ValueError or MemoryError that names `path`."""
    try:
        yield
    except Exception as error:
        names_path = isinstance(error, MemoryError | ValueError) and str(path) in str(error)
        if names_path or isinstance(error, ImportError):
            raise
        if isinstance(error, MemoryError):
            raise MemoryError(f"{path} does not fit in memory, or it is corrupted.") from error
        cause = getattr(error, "error_string", error)
        raise ValueError(f"{path} is not a valid {path.suffix.lower()} file: {cause}") from error


def check_orientation(path: Path, n_rows: int, n_columns: int) -> None:
    if 0 < n_rows < n_columns:
        problem = f"{path} has {n_rows:,} rows and {n_columns:,} columns, so it may be transposed."
        advice = "Pass {} if each row is a channel, or else {}."
        raise ParameterError(problem, advice, "samples", "columns", "rows")


def format_list(items: Sequence[str], max_items: int = 12) -> str:
    remainder = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(items[:max_items]) + remainder
