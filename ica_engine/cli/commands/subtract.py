"""Subtract from target channels the noise that the witness channels predict.

It ranks the witnesses, and writes a cleaned copy of the recording, the filter, and a plot of
the spectra before and after.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import Any

from .._options import add_common_options, add_input_options, parse_list
from .._outputs import check_targets, print_json, print_left_out, replace_outputs

_MAX_PRINTED = 10


def add_arguments(parser: ArgumentParser) -> None:
    add_input_options(parser)
    add = parser.add_argument
    text = "the channels to clean: names, indices from 0, or ranges (2-9)"
    add("--target", type=parse_list, action="extend", required=True, metavar="A,B", help=text)
    add("--out", type=Path, required=True, metavar="DIR", help="output directory")
    add("--witnesses", type=parse_list, metavar="A,B", help="default: the reference channels")
    text = "the maximum delay in samples (default: auto, each witness's delay and filter length)"
    add("--lags", type=_parse_lags, default="auto", metavar="N", help=text)
    add("--no-reject", action="store_true", help="fit and subtract glitches too")
    add("--bilinear", action="store_true", help="add products of witnesses")
    add("--weighting", choices=("auto", "none"), default="auto")
    add("--band", type=float, nargs=2, metavar=("LOW", "HIGH"), help="the band to fit, in Hz")
    add_common_options(parser, "--backend", "--force", "--json")


def _parse_lags(text: str) -> int | str:
    if not (text == "auto" or text.isdecimal()):
        raise ArgumentTypeError(f"expected auto or an integer, 0 or more, got {text!r}")
    return text if text == "auto" else int(text)


def run(options: Namespace) -> int:
    import numpy as np

    from ... import io, witness
    from ...backends.memory import check_available_memory
    from ...estimators import WitnessFilter
    from .._witness_selection import read_selection

    recording, columns, channels, witnesses = read_selection(options)
    names, rate = [recording.channels[i] for i in columns], recording.rate
    if options.band and rate is None:
        raise ValueError(f"--band is in Hz, and {options.files[0]} has no rate. Pass --rate.")
    copy_path = options.out / f"cleaned{recording.suffix}"
    written = [*recording.copies(copy_path), options.out / "model.npz", options.out / "spectra.png"]
    check_targets(written, recording.paths, options.force)
    n_bytes = 24 * recording.data.size
    check_available_memory(n_bytes, f"Cleaning {options.files[0]}", "Use a shorter file.")

    targets = recording.data[:, columns]
    target = targets[:, 0] if len(columns) == 1 else targets
    spans = [slice(*span.indices(len(target))) for span in recording.spans]
    mask = _compute_valid_mask([targets, witnesses], [*names, *channels], spans)
    fs = rate or 1.0
    correlation, coherence = (
        np.max(
            [witness.rank_channels(witnesses, y, fs, band, mask=mask).score for y in targets.T], 0
        )
        for band in (None, options.band or (0, fs / 2))
    )
    model = WitnessFilter(
        options.lags,
        options.bilinear,
        options.weighting,
        rate,
        options.band,
        backend=options.backend,
    )
    model.set_params(reject=None if options.no_reject else "auto")
    cleaned = model.fit(witnesses, target, mask).subtract(witnesses, target)
    if len(spans) > 1:
        for span in spans:  # no filter tap may cross a segment boundary
            cleaned[span] = model.subtract(witnesses[span], target[span])

    data = recording.data.astype(cleaned.dtype)
    data[:, columns] = cleaned = cleaned.reshape(targets.shape)
    used = model.used_.reshape(len(names), -1)
    with replace_outputs(options.out, recording.paths) as staging:
        io.write(staging / copy_path.name, data, like=recording)
        if recording.is_named:
            model.feature_names_in_ = np.array(channels, dtype=object)
        model.save(staging / "model.npz")
        model.feature_names_in_ = np.array(channels, dtype=object)
        # The figure shows the target whose variance fell by the largest factor.
        with np.errstate(all="ignore"):
            ratios = cleaned[mask].std(axis=0, dtype=float) / targets[mask].std(axis=0, dtype=float)
        shown = int(np.argsort(ratios)[0])
        signals = {"before": targets[:, shown], "after": cleaned[:, shown]}
        _plot_spectra(staging / "spectra.png", names[shown], signals, model, mask)

    terms, ranges = model.term_names(), model.get_delay_ranges().reshape(*used.shape, 2)
    result = {
        "target": ", ".join(names),
        "lags": model.taps_.shape[-1] // 2,
        "delays": {
            name: {terms[i]: ranges[row, i].tolist() for i in np.flatnonzero(used[row])}
            for row, name in enumerate(names)
        },
        "witnesses": [
            {"name": channels[i], "coherence": coherence[i], "correlation": correlation[i]}
            for i in np.argsort(-coherence, kind="stable")
        ],
        "used": [terms[i] for i in np.flatnonzero(used.any(axis=0))],
        "held_back": bool(model.held_back_.any()),
        "rejected_spans": model.rejected_spans_.tolist(),
        "samples_in_gaps": int(np.isnan(cleaned).any(axis=1).sum()),
        "left_out": {k: v for k, v in recording.left_out.items() if k not in channels},
        "written": written,
    }
    (print_json if options.json else _print_result)(result)
    return 0


def _compute_valid_mask(arrays: list[Any], names: list[str], spans: list[slice]) -> Any:
    """Return a (n_samples,) mask of the finite rows in `spans`, less one at each span boundary."""
    import numpy as np

    is_finite = np.hstack([np.isfinite(x) for x in arrays])
    if not is_finite.any(axis=0).all():
        empty = names[is_finite.any(axis=0).argmin()]
        raise ValueError(f"Channel {empty} has no finite values. Omit it with --exclude.")
    mask = np.zeros(len(is_finite), dtype=bool)
    for span in spans:
        mask[span.start + (span.start > 0) : span.stop] = True
    return mask & is_finite.all(axis=1)


def _plot_spectra(path: Path, name: str, signals: dict[str, Any], model: Any, mask: Any) -> None:
    from matplotlib.figure import Figure

    from ... import plot
    from ..._files import open_atomic

    figure = Figure(figsize=(9, 7), layout="constrained")
    axes = figure.subplots(1 + (model.used_.ndim == 1 and model.used_.any()), squeeze=False)[:, 0]
    plot.spectra(signals, model.fs, ax=axes[0], mask=mask).set_title(name, parse_math=False)
    if len(axes) > 1:
        plot.transfer_functions(model, ax=axes[1])
    with open_atomic(path) as file:
        figure.savefig(file, format="png")


def _print_result(result: dict[str, Any]) -> None:
    print_left_out(result["left_out"])
    print("coherence  correlation  witness")
    for row in result["witnesses"][:_MAX_PRINTED]:
        print(f"{row['coherence']:>9.3f}  {row['correlation']:>11.3f}  {row['name']}")
    if (n_omitted := len(result["witnesses"]) - _MAX_PRINTED) > 0:
        print(f"and {n_omitted} more")
    for target, delays in result["delays"].items():
        lags = max((abs(delay) for bounds in delays.values() for delay in bounds), default=0)
        print(f"Subtracted {', '.join(delays) or 'nothing'} from {target}, with {lags} lags.")
        if len(result["delays"]) == 1:
            for term, (first, last) in delays.items():
                print(f"  {term}: delays {first} to {last}")
    if n_rejected := sum(stop - start for start, stop in result["rejected_spans"]):
        print(f"{n_rejected:,} samples hold glitches or dropouts, and were not fitted.")
    if result["held_back"]:
        print("Some noise was left in, so that no band gets louder.")
    if result["samples_in_gaps"]:
        print(f"{result['samples_in_gaps']:,} samples lie in gaps, and have no cleaned value.")
    print(f"Wrote {', '.join(map(str, result['written']))}.")
