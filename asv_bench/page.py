"""Formatting of the results, and their insertion into the documentation."""

import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

from . import goals
from .benchmarks.rows import ROWS
from .measure import format_table

SUMMARY_PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
TABLES_PAGE = SUMMARY_PAGE.with_name("benchmark-tables.md")
LIBRARIES = ["numpy", "scipy", "jax", "scikit-learn", "python-picard", "otica", "mne", "pandas"]


def write_section(path, section, text):
    """Replace the text between the section's start and end markers in the file `path`."""
    start, end = f"<!-- {section} -->", f"<!-- /{section} -->"
    before, _, after = re.split(f"{start}|{end}", path.read_text("utf-8"))
    path.write_text(f"{before}{start}\n\n{text.strip()}\n\n{end}{after}", "utf-8")


def _format_number(value):
    """Keep two significant digits, or the whole integer part if that is longer."""
    return f"{value:,.0f}" if value >= 9.95 else f"{value:#.2g}" if value >= 0.001 else "0"


def _format_shape(record):
    return "×".join(f"{length:,}" for length in record["shape"])


def _format_quality(record, peer):
    if "quality" in peer:
        name, quality = record["quality"]
        digits = ".2f" if name == "bits" else "#.3g"
        return f"{name} {quality:{digits}}, {peer['quality']:{digits}}"
    if "difference" in peer:
        return f"within {peer['difference']:.0e}" if peer["difference"] else "equal"
    return ""


def format_case(row, size, record):
    """Return the progress line that is printed after a case is measured."""
    seconds, parts = record["seconds"], [f"{_format_number(record['bytes'] / 1e6)} MB"]
    if record["floor"]:
        parts.append(f"{_format_number(seconds / record['floor'])}× roofline")
    if "first" in record:
        parts.append(
            "first {:.1f} s, compiles {} then {}".format(record["first"], *record["compiles"])
        )
    for name, peer in record["peers"].items():
        peer_ms, speedup = _format_number(1e3 * peer["seconds"]), peer["seconds"] / seconds
        timing = f"{name}: {peer_ms} ms, speedup {speedup:.2f}×"
        parts.append(" ".join(filter(None, [timing, _format_quality(record, peer)])))
    title = f"{row.name} ({size} {_format_shape(record)})"
    return f"{title}: {_format_number(1e3 * seconds)} ms | {' | '.join(parts)}"


def _generate_lines(row, records):
    """Yield one `{column: cell}` table line per peer. A cell holds one value per size."""

    def join_sizes(get_value):
        values = [get_value(record) for record in records.values()]
        return " / ".join("-" if value is None else _format_number(value) for value in values)

    def join_peer_sizes(name, get_value):
        return join_sizes(
            lambda r: get_value(r["peers"][name]["seconds"], r) if name in r["peers"] else None
        )

    shapes = [
        "10x" if size == "10x" and "large" in records else _format_shape(r)
        for size, r in records.items()
    ]
    row_cells = {
        "Row": row.name.removesuffix(f" on {row.topic}"),
        "Channels × samples": " / ".join(shapes),
        "ms": join_sizes(lambda r: 1e3 * r["seconds"]),
        "MB": join_sizes(lambda r: r["bytes"] / 1e6) + ("" if row.traced else " †"),
        "× roofline": join_sizes(lambda r: r["seconds"] / r["floor"] if r["floor"] else None),
    }
    if row.backend == "jax":
        row_cells["First call, s"] = join_sizes(lambda r: r["first"])
        row_cells["Recompilations"] = str(sum(r["compiles"][1] for r in records.values()))
    for name in dict.fromkeys(name for record in records.values() for name in record["peers"]):
        candidates = [r for size, r in records.items() if name in r["peers"] and size != "10x"]
        quality_record = (candidates or [*records.values()])[-1]
        peer = quality_record["peers"][name]
        yield row_cells | {
            "Peer": f"*{name}*" if peer["baseline"] else name,
            "Peer ms": join_peer_sizes(name, lambda seconds, _: 1e3 * seconds),
            "Speedup": join_peer_sizes(name, lambda seconds, r: seconds / r["seconds"]),
            "Quality": _format_quality(quality_record, peer),
        }
        row_cells = dict.fromkeys(row_cells, "")


def format_tables(results):
    topics = {}
    for name in sorted(results, key=lambda name: ROWS[name].backend != "numpy"):
        topics.setdefault(ROWS[name].topic, []).extend(_generate_lines(ROWS[name], results[name]))
    parts = []
    for topic, lines in topics.items():
        columns = [column for column in lines[0] if any(cells[column] for cells in lines)]
        body = ([cells[column] for column in columns] for cells in lines)
        parts += [f"### {topic}", format_table(columns, *body)]
    return "\n\n".join(parts)


def write_speeds(saved):
    """Write the saved results to the documentation. Exit if a row has no result."""
    results = {
        name: {size: saved["rows"].get(name, {}).get(size, False) for size in row.shapes}
        for name, row in ROWS.items()
    }
    if missing := [name for name, records in results.items() if False in records.values()]:
        sys.exit(f"The pages are unchanged: {len(missing)} rows have no result. Add --missing.")
    results = {name: records for name, records in results.items() if all(records.values())}
    bandwidth, gflops32, gflops64 = (rate / 1e9 for rate in saved["rates"])
    libraries = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    write_section(
        SUMMARY_PAGE,
        "machine",
        f"{os.cpu_count()} cores, measured at {gflops32:.0f} GFLOP/s in float32, {gflops64:.0f} in "
        f"float64, and {bandwidth:.0f} GB/s from memory.\n"
        f"Python {platform.python_version()}, {libraries}.",
    )
    write_section(SUMMARY_PAGE, "goals", goals.format_findings(results, ["summary"]))
    write_section(TABLES_PAGE, "misses", goals.format_findings(results, ["details"]))
    write_section(TABLES_PAGE, "speeds", format_tables(results))
