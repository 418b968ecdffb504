"""Write the tables of docs/bearings.md: python -m asv_bench.accuracy.bearings"""

import argparse
from collections import Counter

import numpy as np

from ica_engine import bearing

from .. import page
from ..benchmarks.data import get_data_file
from ..benchmarks.machines import simulate_field_machine
from ..measure import format_table

PAGE = page.TABLES_PAGE.with_name("bearings.md")
FAULTS = ["inner", "outer", "ball", "cage"]
OUTCOMES = [*FAULTS, "undecided", "none"]
GEOMETRIES = {"drive": (9, 0.3126, 1.537), "fan": (8, 0.2656, 1.122)}
RATE = 12_000


def load_records(path):
    """Yield `(X, shaft_hz, geometry, fault)` for each Case Western Reserve University record."""
    with np.load(path) as records:
        for key, X in records.items():
            _, position, fault, rpm = key.split("_")
            yield X.astype(float), int(rpm) / 60, GEOMETRIES[position], fault


def classify_recording(X, fs, frequencies):
    """Return the entry of `OUTCOMES` that `diagnose` gives."""
    diagnosis = bearing.diagnose(X, fs, frequencies)
    return diagnosis.fault or ("undecided" if diagnosis.suspects else "none")


def count_outcomes(select=lambda X: X, speed_ratio=1.0):
    """Count `(fault, outcome)` on `select(X)`, with the speed given as `speed_ratio` times true."""
    counts = Counter()
    for X, shaft_hz, geometry, fault in load_records(get_data_file("bearing_records.npz")):
        frequencies = bearing.fault_frequencies(speed_ratio * shaft_hz, *geometry)
        counts[fault, classify_recording(select(X), RATE, frequencies)] += 1
    return counts


def generate_confusion_rows(counts):
    yield "True fault", *OUTCOMES
    for fault in dict.fromkeys(fault for fault, _ in sorted(counts)):
        yield fault, *(f"{counts[fault, outcome]:,}" for outcome in OUTCOMES)


def tabulate_confusion():
    return generate_confusion_rows(count_outcomes())


def tabulate_robustness():
    yield "Input", "Right", "Wrong part", "Undecided or none"
    for name, options in {
        "Speed given 3% high": {"speed_ratio": 1.03},
        "Speed given 3% low": {"speed_ratio": 0.97},
        "Drive-end channel alone": {"select": lambda X: X[:, 0]},
        "First 3 s": {"select": lambda X: X[: len(X) // 2]},
        "Last 3 s": {"select": lambda X: X[len(X) // 2 :]},
    }.items():
        outcomes = list(count_outcomes(**options).elements())
        n_right = sum(fault == outcome for fault, outcome in outcomes)
        n_named = sum(outcome in FAULTS for _, outcome in outcomes)
        yield name, str(n_right), str(n_named - n_right), str(len(outcomes) - n_named)


def tabulate_simulated():
    cases = [(seed, None) for seed in range(10_000, 11_000)]
    cases += [(seed, fault) for fault in FAULTS for seed in range(11_000, 11_040)]
    counts = Counter(
        (fault or "none", classify_recording(*simulate_field_machine(seed, fault)))
        for seed, fault in cases
    )
    return generate_confusion_rows(counts)


TABLES = {
    "confusion": tabulate_confusion,
    "robustness": tabulate_robustness,
    "simulated": tabulate_simulated,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=TABLES, default=list(TABLES))
    for name in parser.parse_args().only:
        text = format_table(*TABLES[name]())
        print(f"\n{name}\n\n{text}", flush=True)
        page.write_section(PAGE, name, text)


if __name__ == "__main__":
    main()
