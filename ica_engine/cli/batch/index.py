"""The index page of a study: one row per subject, with failures and outliers first."""

from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from ..._files import open_atomic
from .._outputs import check_targets
from .discovery import STATE_PATTERN
from .state import read_state

# Iglewicz and Hoaglin's limit for the z-score from the median and the median absolute deviation.
_OUTLIER_Z = 3.5
_MAD_TO_STD = 1.4826
# The least standard deviation of each measure. Most subjects often have one value, such as 0.
_MIN_STDS = {"rank": 1, "rejected_fraction": 0.02, "n_removed": 1, "removed_variance": 0.05}


def write_index(output_directory: Path, summaries: list[dict[str, Any]]) -> Path:
    """Write index.html for `summaries`, and for the other subjects that were finished earlier."""
    states = filter(None, map(read_state, sorted(output_directory.rglob(STATE_PATTERN))))
    unique = {(s["directory"], s["name"]): s for s in [*(s.summary for s in states), *summaries]}
    rows: list[dict[str, Any]] = [
        summary | {"outliers": [], "score": 0.0} for summary in unique.values()
    ]
    finished = [row for row in rows if "rank" in row]
    for row in finished:
        row["n_removed"] = len(row["removed"])
        row["link"] = row["report"] and Path(row["directory"], row["report"]).as_posix()
    for key, min_std in _MIN_STDS.items() if finished else ():
        values = np.array([row[key] for row in finished])
        deviations = abs(values - np.median(values))
        scores = deviations / max(_MAD_TO_STD * np.median(deviations), min_std)
        for row, score in zip(finished, scores, strict=True):
            if score > _OUTLIER_Z:
                row["outliers"].append(key)
                row["score"] = max(row["score"], score)
    rows.sort(key=lambda row: (not row["errors"], -row["score"], not row.get("warnings")))
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    html = environment.get_template("index.html").render(rows=rows, n_finished=len(finished))
    output_directory.mkdir(parents=True, exist_ok=True)
    with open_atomic(path := output_directory / "index.html") as file:
        file.write(html.encode(errors="replace"))
    return path


def check_index(output_directory: Path, force: bool) -> None:
    """Raise if index.html exists and another program wrote it, unless `force` is set."""
    path = output_directory / "index.html"
    is_generated = path.is_file() and b'content="ica-engine clean"' in path.read_bytes()
    check_targets([path], [], force or is_generated)
