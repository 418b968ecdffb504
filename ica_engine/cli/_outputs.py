"""Output path checks and result printing. No heavy library is imported here."""

import json
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from .._files import create_atomic_directory, open_atomic

_MANIFEST = ".written.json"
_OUTPUT_NAME = re.compile(r"sources\.\w+|source-\d+\.(wav|png)|report\.html|spectra\.png")


def check_targets(targets: Iterable[Path], inputs: Collection[Path], force: bool) -> None:
    """Raise if a target is one of `inputs`, or exists without `force`. Call it before any work.

    `Recording.paths` lists the inputs of a recording, including those that its header references.
    """
    for target in targets:
        if target.parent.is_file():
            raise NotADirectoryError(f"--out must be a directory, and {target.parent} is a file.")
        if target.is_dir():
            raise IsADirectoryError(f"{target} is a directory. Choose another --out.")
        if not target.exists():
            continue
        if any(target.samefile(path) for path in inputs):
            raise FileExistsError(f"{target} is the input. Choose another --out.")
        if not force:
            raise FileExistsError(f"{target} exists. Choose another --out, or pass --force.")


@contextmanager
def replace_outputs(directory: Path, inputs: Collection[Path]) -> Iterator[Path]:
    """Yield a staging directory, whose files replace a model's outputs in `directory` atomically.

    The previous run's other outputs could be mistaken for current results, so they are deleted,
    and named on stderr. A manifest of sizes and modification times distinguishes them from files
    that the user created or modified.
    """
    try:
        manifest = dict(json.loads((directory / _MANIFEST).read_bytes()))
    except (FileNotFoundError, TypeError, ValueError):
        manifest = {}
    stale_paths: list[Path] = []
    with create_atomic_directory(directory, stale_paths) as staging:
        yield staging
        signatures = {path.name: get_signature(path) for path in staging.iterdir()}
        for path in sorted(directory.iterdir()):
            if path.name in signatures or not _OUTPUT_NAME.fullmatch(path.name):
                continue
            is_unmodified = manifest.get(path.name) == get_signature(path)
            if is_unmodified and not any(map(path.samefile, inputs)):
                stale_paths.append(path)
            else:
                warnings.warn(f"{path} is not from this run. It is kept.", stacklevel=1)
        with open_atomic(staging / _MANIFEST) as file:
            file.write(json.dumps(signatures).encode())
    if stale_paths:
        names = ", ".join(path.name for path in stale_paths)
        print(f"Deleted the previous run's {names} from {directory}.", file=sys.stderr)


def get_signature(path: Path) -> list[int]:
    return [path.lstat().st_size, path.lstat().st_mtime_ns]


def print_json(result: object) -> None:
    """Print `result` as JSON, with arrays as lists and paths as strings."""

    def encode_value(value: object) -> object:
        return value.tolist() if hasattr(value, "tolist") else str(value)

    print(json.dumps(result, default=encode_value, indent=2))


def format_left_out(left_out: Mapping[str, str]) -> list[str]:
    """Return one line per exclusion reason, listing its channels."""
    notes = []
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name, other in left_out.items() if other == reason]
        remainder = f" and {len(names) - 8} more" if len(names) > 8 else ""
        notes.append(f"Left out ({reason}): {', '.join(names[:8])}{remainder}")
    return notes


def print_left_out(left_out: Mapping[str, str]) -> None:
    for note in format_left_out(left_out):
        print(note)
