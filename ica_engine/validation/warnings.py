"""The library's warning categories, and how warnings are emitted and captured."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import FrameType

import sklearn

_LIBRARY_DIRECTORIES = (f"{Path(__file__).parents[1]}{os.sep}", f"{sklearn.__path__[0]}{os.sep}")


class RankWarning(UserWarning):
    """The rank is below the requested count or in doubt, or channels outnumber samples."""


class IdentifiabilityWarning(UserWarning):
    """The data lacks the statistical structure by which the method separates components."""


_captured: ContextVar[list[Warning] | None] = ContextVar("captured", default=None)


@contextmanager
def capture_warnings() -> Iterator[list[Warning]]:
    """Collect this thread's `emit_warning` calls. `warnings.catch_warnings` is not thread-safe."""
    captured: list[Warning] = []
    token = _captured.set(captured)
    try:
        yield captured
    finally:
        _captured.reset(token)


def emit_warning(message: str, category: type[Warning]) -> None:
    """Warn with the `stacklevel` of the first caller outside this library and scikit-learn."""
    if (captured := _captured.get()) is not None:
        captured.append(category(message))
        return
    frame: FrameType | None = inspect.currentframe()
    level = 1
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARY_DIRECTORIES):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
