"""Read recordings from files, and write copies that preserve the remaining content."""

from ._read import read, read_each
from ._recording import Recording
from ._write import write, write_sources

__all__ = ["Recording", "read", "read_each", "write", "write_sources"]
