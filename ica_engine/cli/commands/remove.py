"""Write a copy of a recording without some of its components.

The channels are matched to the model's by name. The rest of the file is preserved.
"""

import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from ..._artifact_names import ARTIFACT_NAMES
from .._options import add_common_options, add_input_options, get_read_options, parse_list
from .._outputs import check_targets, print_json, print_left_out


def _parse_components(text: str) -> list[range | str]:
    """Return the ranges of indices and the artifact names in `text`."""
    ranges: list[range | str] = []
    for item in [] if text.lower() == "none" else parse_list(text):
        if item.lower() in ARTIFACT_NAMES:
            ranges.append(item.lower())
            continue
        first, dash, last = item.partition("-")
        last = last if dash else first
        if not (first.isdecimal() and last.isdecimal() and int(first) <= int(last)):
            problem = f"{item!r} is not a number >= 0, or a range such as 5-7"
            raise ArgumentTypeError(f"{problem}, or one of {', '.join(ARTIFACT_NAMES)}")
        ranges.append(range(int(first), int(last) + 1))
    return ranges


def add_arguments(parser: ArgumentParser) -> None:
    add_input_options(parser)
    parser.add_argument("--model", type=Path, required=True, help="the model.npz from separate")
    text = f"zero-based indices, ranges such as 5-7, labels ({', '.join(ARTIFACT_NAMES)}) or none"
    parser.add_argument(
        "--components", type=_parse_components, required=True, metavar="0,3", help=text
    )
    text = "its extension selects the format; for several input files, a directory"
    parser.add_argument("--out", type=Path, required=True, metavar="FILE", help=text)
    add_common_options(parser, "--force", "--json")


def _find_labeled(model: Any, recording: Any, names: list[str]) -> list[int]:
    """The components with one of `names`. A model without labels is labeled on `recording`."""
    from ...cleaning.training_data import prepare_training_data, select_cutoff
    from ...mne.labels import get_stored_labels, label_recording, select_components

    if (labels := get_stored_labels(model)) is None:
        cutoff = select_cutoff(recording, None)
        data = prepare_training_data(recording, cutoff, "auto")
        labels = label_recording(model, recording, data.X, data.artifact_spans, cutoff)
    if labels is None:
        needs = "EEG or MEG channels, their rate, and MNE-Python"
        if not hasattr(model, "mixing_"):
            needs = f"scalp maps, which {type(model).__name__} does not have"
        problem = f"--components {names[0]} needs {needs}"
        raise ValueError(f"{problem}. Pass the indices of the components instead.")
    for name in names:
        if not select_components(labels, [name]):
            warnings.warn(f"No component is labeled as {name}.", stacklevel=1)
    return select_components(labels, names)


def run(options: Namespace) -> int:
    from ... import io
    from ...backends.memory import check_available_memory
    from ...cleaning.removal import clean_recording
    from ...estimators import load

    model_path = options.model / "model.npz" if options.model.is_dir() else options.model
    model = load(model_path)
    if not hasattr(model, "remove"):
        raise ValueError(f"{model_path} holds a {type(model).__name__}, which has no components.")
    if hasattr(model, "predict_proba"):
        raise ValueError(
            f"{model_path} holds a MixtureICA, whose components differ between its models. "
            "Select them for each model with MixtureICA.remove in Python."
        )
    n_components = model.n_components_
    ranges = [item for item in options.components if isinstance(item, range)]
    if invalid := [span[-1] for span in ranges if span[-1] >= n_components]:
        raise ValueError(f"--components must be 0 to {n_components - 1}, got {invalid[0]}.")
    indices = {index for span in ranges for index in span}

    recording = io.read(options.files, model=model, **get_read_options(options))
    targets = recording.copies(options.out)
    check_targets(targets, [*recording.paths, model_path], options.force)
    n_bytes = 16 * recording.data.size
    check_available_memory(n_bytes, f"Cleaning {options.files[0]}", "Use a shorter file.")
    vars(model).pop("feature_names_in_", None)  # `read` has already matched the names
    if names := [item for item in options.components if isinstance(item, str)]:
        indices.update(_find_labeled(model, recording, names))
    removed, cleaned = sorted(indices), recording.data
    if removed:
        cleaned = clean_recording(lambda data: model.remove(data, removed), recording)
    io.write(options.out, cleaned, like=recording, model=model)

    if options.json:
        result = {
            "files": options.files,
            "removed": removed,
            "channels": recording.channels,
            "left_out": recording.left_out,
            "written": targets,
        }
        print_json(result)
    else:
        print_left_out(recording.left_out)
        counts = f"{len(removed)} of {n_components} components from {len(recording.channels)}"
        print(f"Removed {counts} channels. Wrote {', '.join(map(str, targets))}.")
    return 0
