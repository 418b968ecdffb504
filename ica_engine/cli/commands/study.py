"""Repeat the iKAGRA study of noise subtraction, on simulated channels.

It prints the study's tables in Markdown. With --strain, it also cleans real strain to which it
has added simulated couplings.
"""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ..._files import create_atomic_directory, open_atomic
from .._options import add_common_options, add_read_options, get_read_options
from .._outputs import check_targets


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="output directory for study.png")
    parser.add_argument("--strain", type=Path, metavar="FILE", help="a GWOSC strain file")
    parser.add_argument("--seed", type=int, default=0, help="default: 0")
    add_read_options(parser)
    add_common_options(parser, "--force")


def _print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def _print_header(caption: str, *cells: str) -> None:
    print(f"\n{caption}\n")
    _print_row(*cells)
    _print_row(*["---"] * len(cells))


def run(options: Namespace) -> int:
    from ... import io
    from ...witness import _study as study

    recording = options.strain and io.read(options.strain, **get_read_options(options))
    rate = (recording.rate or 0) if recording else 0
    if recording and (len(recording.channels) > 1 or rate < 1024):
        raise ValueError(f"{options.strain} must have one channel and a rate of 1024 Hz or more.")
    if options.out:
        inputs = recording.paths if recording else []
        check_targets([options.out / "study.png"], inputs, options.force)

    print("The witnesses are simulated: none of these figures comes from iKAGRA's data.")
    results = {name: study.run_simulation(s, options.seed) for name, s in study.SETTINGS.items()}
    for name, (correlations, outcomes) in results.items():
        line_hz = study.SETTINGS[name].frequency
        scores = " and ".join(f"{score:.2f}" for score in correlations.values())
        _print_header(
            f"{name.capitalize()} correlation ({scores}), with a line at {line_hz} Hz:",
            "Cleaning",
            *(f"SNR at {frequency} Hz" for frequency in (line_hz, *study.SEISMIC_PEAKS)),
            "Highest peak (Hz)",
        )
        for method, (_, snrs, peak) in outcomes.items():
            _print_row(method, *(f"{snr:.2f}" for snr in snrs), f"{peak:.4f}")
    if recording:
        _print_header(
            "Real strain, as a multiple of its own amplitude spectrum in 50-300 Hz:",
            *("Coupling", "Weighting", "Before", "Fitted half", "Unseen half"),
            *("Chirp kept, fitted", "Chirp kept, unseen"),
        )
        for row in study.clean_strain(recording.data[:, 0].astype(float), rate, options.seed):
            values = row.before, row.fitted, row.unseen, *row.kept
            _print_row(row.coupling, row.weighting, *(f"{figure:.4f}" for figure in values))
    if options.out:
        with create_atomic_directory(options.out) as staging:
            _plot_study(staging / "study.png", results, options.seed)
        print(f"\nWrote {options.out / 'study.png'}.")
    return 0


def _plot_study(path: Path, results: dict[str, Any], seed: int) -> None:
    import numpy as np
    from matplotlib.figure import Figure

    from ... import plot, witness
    from ...witness import _study as study

    figure = Figure(figsize=(15, 8), layout="constrained")
    scan_hz = np.linspace(*study.SEARCH_BAND, 1000)
    sweep_hz = np.geomspace(study.SEISMIC_PEAKS[0], 0.64, 13)
    for axes, (name, result) in zip(figure.subplots(2, 3), results.items(), strict=True):
        methods = ("raw", "correlation, best witness", "correlation, both")
        signals = {key: result.outcomes[key].signal for key in methods}
        scans = {key: witness.snr_scan(x, study.RATE, scan_hz) for key, x in signals.items()}
        plot.spectra(signals, study.RATE, ax=axes[0]).set_title(f"Simulated, {name} correlation")
        plot.snr_scan(scan_hz, scans, ax=axes[1]).set(title="Search for the line", xscale="log")
        sweep = study.sweep_injections(study.SETTINGS[name], seed, sweep_hz)
        plot.snr_scan(sweep_hz, sweep, ax=axes[2]).set(title="Sweep of the line", xscale="log")
    with open_atomic(path) as file:
        figure.savefig(file, format="png")
