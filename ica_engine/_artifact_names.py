"""The names of the artifacts that can be removed. `ica-engine --help` imports this module."""

from collections.abc import Iterable

ARTIFACT_NAMES = ("blink", "eye", "heart", "muscle", "line", "channel")
DEFAULT_ARTIFACTS = ("blink", "eye", "heart")
# From this value on, a label is at least as probable as all the others together, brain included.
MIN_PROBABILITY = 0.5


def parse_artifact_names(names: str | Iterable[str]) -> tuple[str, ...]:
    """Return `names`, which may be comma-separated or "none", in the order of `ARTIFACT_NAMES`."""
    items = names.split(",") if isinstance(names, str) else names
    requested = {str(item).strip().lower() for item in items} - {"", "none"}
    if unknown := sorted(requested.difference(ARTIFACT_NAMES)):
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(ARTIFACT_NAMES)} or none")
    return tuple(name for name in ARTIFACT_NAMES if name in requested)
