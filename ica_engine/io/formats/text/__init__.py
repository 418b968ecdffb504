"""Delimited text, and the table reader that Parquet and XLSX share with it."""

from .reader import TextReader
from .writer import write_file

__all__ = ["TextReader", "write_file"]
