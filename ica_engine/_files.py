"""Atomic writes of files and directories: a failure leaves the existing files intact."""

import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def create_atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds.

    Other files written to its directory, such as the parts of a split recording, are moved too.
    """
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: directory {target.parent} does not exist.")
    with _create_temp_directory(target.parent) as temp_directory:
        temp_path = temp_directory / Path(path).name  # a symlink's target may have another suffix
        try:
            yield temp_path
        # On a full disk, soundfile raises AssertionError, and h5py RuntimeError.
        except (AssertionError, OSError, RuntimeError) as error:
            if isinstance(error, FileExistsError | FileNotFoundError | PermissionError):
                raise
            code = getattr(error, "errno", None)
            cause = os.strerror(code) if code else str(error) or "the disk may be full"
            raise OSError(f"Cannot write {path}: {cause}") from error
        moves = {source: target.with_name(source.name) for source in temp_directory.iterdir()}
        moves[temp_path] = target
        if not target.exists() and (existing := list(filter(Path.exists, moves.values()))):
            raise FileExistsError(f"Cannot write {path}: its part {existing[0]} already exists.")
        _commit_moves(moves, (), target.parent)


@contextmanager
def open_atomic(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a new binary file that replaces `path` if the block succeeds."""
    with create_atomic_path(path) as temp_path, temp_path.open("xb") as file:
        yield file


@contextmanager
def create_atomic_directory(directory: Path, stale_paths: Iterable[Path] = ()) -> Iterator[Path]:
    """Yield an empty staging directory, whose files move to `directory` if the block succeeds.

    Either all of them move and `stale_paths` are deleted, or nothing changes. Other files in
    `directory` are kept. `directory` and its parents are created if they do not exist.
    """
    created = [path for path in (directory, *directory.parents) if not path.exists()]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with _create_temp_directory(directory) as staging:
            try:
                yield staging
            except OSError as error:
                raise OSError(str(error).replace(str(staging), str(directory))) from error
            files = filter(Path.is_file, staging.rglob("*"))
            moves = {source: directory / source.relative_to(staging) for source in files}
            _commit_moves(moves, stale_paths, directory)
    except BaseException:
        for path in created:
            with suppress(OSError):
                path.rmdir()
        raise


@contextmanager
def _create_temp_directory(parent: Path) -> Iterator[Path]:
    """Unlike `TemporaryDirectory`, it also cleans up after a signal that arrives during `mkdir`."""
    path = parent / f".{os.urandom(8).hex()}.part"
    try:
        path.mkdir(0o700)
        yield path
    finally:
        shutil.rmtree(path, ignore_errors=True)


def _commit_moves(moves: Mapping[Path, Path], stale_paths: Iterable[Path], parent: Path) -> None:
    """Rename each source to its destination and delete `stale_paths`, or roll everything back.

    The old files move out first, so that not even SIGKILL leaves old and new files side by side.
    """
    for source, destination in moves.items():
        if destination.is_dir():
            raise IsADirectoryError(f"Cannot write {destination}: it is a directory.")
        destination.parent.mkdir(parents=True, exist_ok=True)
        if destination.exists():
            source.chmod(destination.stat().st_mode)
    old_paths = list(filter(os.path.lexists, dict.fromkeys([*moves.values(), *stale_paths])))
    if len(moves) == 1 and set(old_paths) <= {destination}:  # one rename is atomic
        source.replace(destination)
        return
    with _create_temp_directory(parent) as backup:
        renames = [*((path, backup / str(i)) for i, path in enumerate(old_paths)), *moves.items()]
        try:
            for source, destination in renames:
                source.replace(destination)
        except BaseException:
            for source, destination in reversed(renames):
                if not os.path.lexists(source):
                    destination.replace(source)
            raise
