"""Checks of the measured records against the project's performance goals."""

from statistics import geometric_mean
from typing import NamedTuple

from .benchmarks.rows import ROWS
from .benchmarks.rows.fastica import SKLEARN, SKLEARN_FASTEST

ACCURACY_MARGIN = {True: 0.1, False: 0.01}  # relative, keyed by `lower_is_better`


class Finding(NamedTuple):
    title: str
    summary: str = ""  # counts and means over the cases
    details: str = ""  # individual cases


def _check_goal(goal, values, is_met, unit="×"):
    """Count and list the cases in `values`, `{name: value}`, that fail `is_met`."""
    if not values:
        return None
    misses = [f"{name}: {value:.3g}{unit}" for name, value in values.items() if not is_met(value)]
    if not misses:
        return Finding(goal, f"met in all {len(values)} cases")
    return Finding(goal, f"missed in {len(misses)} of {len(values)} cases", "; ".join(misses))


def _rank_cases(title, values, reverse=False):
    worst = sorted(values, key=values.get, reverse=reverse)[:5]
    listing = "; ".join(f"{name}: {values[name]:,.{2 * (not reverse)}f}×" for name in worst)
    return Finding(title, details=listing)


def _compute_speedup(record, peer):
    return record["peers"][peer]["seconds"] / record["seconds"]


def _list_peers(record):
    """Return the names of the peers that are not baselines."""
    return [name for name, peer in record["peers"].items() if not peer["baseline"]]


def _compute_quality_deficit(record):
    """Return the largest relative quality deficit to a peer, in units of `ACCURACY_MARGIN`."""
    quality, lower_is_better = record["quality"][1], record["lower_is_better"]
    peer_qualities = [record["peers"][name]["quality"] for name in _list_peers(record)]
    deficits = [
        (quality - other) / abs(other) * (1 if lower_is_better else -1) for other in peer_qualities
    ]
    return max(deficits) / ACCURACY_MARGIN[lower_is_better]


def format_findings(results, fields=("summary", "details")):
    """Return a Markdown list with these `fields` of each `Finding` that has any of them."""
    lines = []
    for finding in _check_goals(results):
        if parts := [text for field in fields if (text := getattr(finding, field))]:
            lines.append(f"- **{finding.title}:** {'. '.join(parts)}.")
    return "\n".join(lines)


def _check_goals(results):
    """Return a list of `Finding`. `results` is indexed by row name, then by size."""
    cases = [
        (f"{name} ({size})", ROWS[name], record)
        for name, records in results.items()
        for size, record in records.items()
    ]
    numpy_cases = [case for case in cases if case[1].backend == "numpy"]
    jax_records = {name: record for name, row, record in cases if row.backend == "jax"}
    speedups = {
        name: min(_compute_speedup(record, peer) for peer in _list_peers(record))
        for name, _, record in numpy_cases
        if _list_peers(record)
    }
    findings = [_check_goal("No row is slower than a peer", speedups, lambda speedup: speedup >= 1)]
    baseline_speedups = [
        _compute_speedup(record, name)
        for *_, record in numpy_cases
        for name in record["peers"].keys() - _list_peers(record)
    ]
    if baseline_speedups:
        n_slower = sum(speedup < 1 for speedup in baseline_speedups)
        count = f"in {n_slower} of {len(baseline_speedups)} cases"
        findings.append(Finding("A baseline is faster", count))
    less_accurate = [
        name
        for name, _, record in numpy_cases
        if "quality" in record and _list_peers(record) and _compute_quality_deficit(record) > 1
    ]
    title = "An error 10% above a peer's, or a score 1% below"
    findings.append(Finding(title, "; ".join(less_accurate) or "none"))
    for goal, title in {3: "FastICA's options", 2: "Wide input", 1.5: "`transform`"}.items():
        same, fastest = (
            {
                name: _compute_speedup(record, peer)
                for name, row, record in numpy_cases
                if row.min_speedup == goal and peer in record["peers"]
            }
            for peer in (SKLEARN, SKLEARN_FASTEST)
        )
        if same:
            findings.append(
                _check_goal(f"{title} at {goal}× scikit-learn", same, float(goal).__le__)
            )
            means = f"{geometric_mean(same.values()):.1f}× scikit-learn"
            if fastest:
                means += f", and {geometric_mean(fastest.values()):.1f}× its fastest settings"
            findings.append(Finding(f"{title}, geometric mean speedup", means))
    roofline_ratios = {name: r["seconds"] / r["floor"] for name, _, r in numpy_cases if r["floor"]}
    pairs = {
        name: (records["large"], records["10x"])
        for name, records in results.items()
        if {"large", "10x"} <= set(records)
    }
    findings += [
        _check_goal(
            "Compiled JAX within 2× of NumPy",
            {name: 1 / _compute_speedup(record, "NumPy") for name, record in jax_records.items()},
            lambda ratio: ratio <= 2,
        ),
        _check_goal(
            "A second JAX call compiles nothing",
            {name: record["compiles"][1] for name, record in jax_records.items()},
            lambda count: count == 0,
            " programs",
        ),
        _check_goal(
            "The moments pass within 2× of its roofline bound",
            {name: roofline_ratios[name] for name, row, _ in numpy_cases if row.max_roofline_ratio},
            lambda ratio: ratio <= 2,
        ),
        _check_goal(
            "Ten times the samples in 12× the time",
            {name: x10["seconds"] / x1["seconds"] for name, (x1, x10) in pairs.items()},
            lambda ratio: ratio <= 12,
        ),
        _check_goal(
            "Ten times the samples in 10× the traced memory",
            {n: x10["bytes"] / x1["bytes"] for n, (x1, x10) in pairs.items() if ROWS[n].traced},
            lambda ratio: ratio <= 10,
        ),
        _rank_cases("The lowest speedups over a peer", speedups),
        _rank_cases(
            "The furthest from the roofline bound at the 10x size",
            {name: ratio for name, ratio in roofline_ratios.items() if name.endswith("(10x)")},
            reverse=True,
        ),
    ]
    return list(filter(None, findings))
