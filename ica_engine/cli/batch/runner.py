"""The loop over the subjects of a study, which holds one of them in memory at a time."""

import gc
import json
import sys
from argparse import Namespace
from typing import Any

from sklearn.base import clone
from tqdm import tqdm

from ... import __version__
from ...mne._clean import check_cleaning_parameters
from ...mne.labels._iclabel import is_iclabel_installed
from .._methods import build_estimator
from .._options import get_read_options, should_show_progress
from .._outputs import print_json
from .discovery import Subject, find_subjects
from .index import check_index, write_index
from .state import get_state_name, is_up_to_date, read_state
from .subject import clean_subject, describe_error, list_sidecars

_RESULT_OPTIONS = ("remove", "min_probability", "highpass", "montage", "method", "no_report")


def clean_study(options: Namespace) -> int:
    estimator = build_estimator(options, progress=False)
    check_cleaning_parameters(estimator, options.min_probability)
    subjects = find_subjects(options.paths, options.out)
    check_index(options.out, options.force)
    if root := next((subject.bids_root for subject in subjects if subject.bids_root), None):
        from .bids import write_description

        write_description(options.out, root)
    settings, summaries = _collect_settings(options, estimator), []
    try:
        is_quiet = not should_show_progress(options)
        for subject in (bar := tqdm(subjects, "Cleaning", unit="subject", disable=is_quiet)):
            bar.set_postfix_str(subject.name)
            summaries.append(summary := _process_subject(subject, estimator, options, settings))
            for text in summary["errors"]:
                tqdm.write(f"ica-engine: error: {text}", sys.stderr)
            for text in summary.get("warnings", []) * (summary["status"] != "skipped"):
                tqdm.write(f"ica-engine: warning: {subject.name}: {text}", sys.stderr)
    finally:  # an interrupted batch gets its index too
        index_path = write_index(options.out, summaries)
    # Print last, so that a closed pipe (`| head`) leaves no subject uncleaned.
    if options.json:
        print_json(summaries)
    else:
        for summary in summaries:
            print(_format_summary(summary))
        print(f"Wrote {index_path}.")
    if failed := [summary["name"] for summary in summaries if summary["errors"]]:
        raise ValueError(
            f"{len(failed)} of {len(subjects)} subjects had errors: {', '.join(failed)}"
        )
    return 0


def _collect_settings(options: Namespace, estimator: Any) -> dict[str, Any]:
    """Everything but the inputs that affects the outputs, as it reads back from JSON."""
    settings = {name: getattr(options, name) for name in _RESULT_OPTIONS}
    settings |= get_read_options(options) | {"parameters": estimator.get_params()}
    settings |= {"version": __version__, "iclabel": is_iclabel_installed()}
    return dict(json.loads(json.dumps(settings, default=repr)))


def _process_subject(
    subject: Subject, estimator: Any, options: Namespace, settings: dict[str, Any]
) -> dict[str, Any]:
    directory = options.out / subject.directory
    try:
        state = None if options.force else read_state(directory / get_state_name(subject))
        if state and is_up_to_date(state, subject, list_sidecars(subject), settings, directory):
            return state.summary | {"status": "skipped"}
        gc.collect()  # MNE's objects hold the previous subject's samples in reference cycles
        summary = clean_subject(subject, clone(estimator), options, settings)
    except Exception as error:  # whatever one subject raises must not stop the others
        errors = [describe_error(subject.runs[0], error)]
        summary = {"name": subject.name, "directory": str(subject.directory), "errors": errors}
    return summary | {"status": "cleaned" if "rank" in summary else "failed"}


def _format_summary(summary: dict[str, Any]) -> str:
    if summary["status"] == "failed":
        return f"{summary['name']}: failed."
    removed = ", ".join(f"{row['component']} ({row['name']})" for row in summary["removed"])
    return (
        f"{summary['name']}: {'up to date; ' * (summary['status'] == 'skipped')}rank "
        f"{summary['rank']}, {summary['rejected_fraction']:.1%} rejected, removed "
        f"{removed or 'none'}."
    )
