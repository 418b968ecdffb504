"""One self-contained page from which to decide which components to remove."""

from .._lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__, {"._page": ["write"], "._summary": ["Summary", "summarize"]}
)
