"""The summary and component table that `ica-engine separate` prints."""

from typing import Any

import numpy as np

from ..report._rejection import describe_rejected_spans

_COLUMNS = {
    "variance": ("variance", "{:.1%}"),
    "kurtosis": ("kurtosis", "{:.1f}"),
    "peak_hz": ("peak Hz", "{:.4g}"),
    "rate_per_minute": ("beats/min", "{:.0f}"),
    "stability": ("stability", "{:.2f}"),
    "identifiable": ("identifiable", "{}"),
    "channel": ("strongest in", "{}"),
}


def print_result(result: dict[str, Any]) -> None:
    files, written = result["files"], list(result["written"].values())
    rate = f" at {result['rate']:g} Hz" if result["rate"] else ""
    convergence = ""
    if result["converged"] is not None:
        status = "converged" if result["converged"] else "did not converge"
        convergence = f"; {result['method']} {status} in {result['n_iter']} iterations"
    name = files[0].name + " and others" * bool(files[1:])
    shape = f"{result['n_samples']:,} samples of {len(result['channels'])} channels"
    print(f"{name}: {result['n_components']} components from {shape}{rate}{convergence}.")
    for note in result["notes"]:
        if not note.startswith("Warning"):
            print(note)
    if result["rejected_spans"]:
        print(describe_rejected_spans(np.array(result["rejected_spans"]), result["rate"]))
    columns = [["component", *map(str, range(result["n_components"]))]]
    for key, (heading, template) in _COLUMNS.items():
        values = [component[key] for component in result["components"]]
        if any(value is not None for value in values):
            columns.append([heading, *(_format_cell(value, template) for value in values)])
    widths = [max(map(len, column)) for column in columns]
    hints = ["", *("; ".join(component["hints"]) for component in result["components"])]
    for *row, hint in zip(*columns, hints, strict=True):
        print("  ".join([*map(str.rjust, row, widths), hint]).rstrip())
    print(f"Wrote {', '.join(path.name for path in written)} to {written[0].parent}.")


def _format_cell(value: object, template: str) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else template.format(value)
