"""The record of a finished subject, from which a rerun decides what to skip or replace."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from .._outputs import check_targets, get_signature
from .discovery import STATE_PATTERN, Subject


class State(NamedTuple):
    runs: list[str]
    inputs: dict[str, list[int]]  # the signature of each data file and sidecar, by absolute path
    options: dict[str, Any]
    outputs: dict[str, list[int]]  # by file name
    summary: dict[str, Any]


def get_state_name(subject: Subject) -> str:
    return STATE_PATTERN.replace("*", subject.name)


def read_state(path: Path) -> State | None:
    try:
        return State(**json.loads(path.read_bytes()))
    except (OSError, TypeError, ValueError):
        return None


def sign_inputs(paths: Iterable[Path]) -> dict[str, list[int]]:
    """The signatures of the existing `paths`. Links are followed, and directories are expanded."""
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]))
    return {str(file): get_signature(file.resolve()) for file in files if file.is_file()}


def is_up_to_date(
    state: State, subject: Subject, sidecars: list[Path], options: dict[str, Any], directory: Path
) -> bool:
    return (
        state.options == options
        and state.runs == list(map(str, subject.runs))
        and not state.summary["errors"]
        and state.inputs == sign_inputs([*subject.runs, *sidecars, *map(Path, state.inputs)])
        and all((directory / name).exists() for name in state.outputs)
    )


def check_replaceable(
    state: State | None, subject: Subject, targets: Iterable[Path], inputs: list[Path], force: bool
) -> None:
    """Without `force`, only the unmodified outputs of the same runs may be replaced."""
    runs, outputs = set(map(str, subject.runs)), state.outputs if state else {}
    others = [run for run in state.runs if run not in runs and Path(run).exists()] if state else []
    if others and not force:
        problem = f"The outputs of {subject.name} were also made from {others[0]}"
        raise FileExistsError(f"{problem}. Pass that too, another --out, or --force.")
    for target in targets:
        is_unmodified = target.is_file() and outputs.get(target.name) == get_signature(target)
        check_targets([target], inputs, force or is_unmodified)
