"""Diagnose the fault of a rolling bearing from its vibration or sound."""

from argparse import ArgumentParser, Namespace
from itertools import compress
from typing import TYPE_CHECKING

from .._options import add_common_options, add_input_options, get_read_options
from .._outputs import print_json, print_left_out

if TYPE_CHECKING:
    from ...bearing import Diagnosis

_LOCATIONS = {
    "inner": "the inner race",
    "outer": "the outer race",
    "ball": "a ball",
    "cage": "the cage",
}


def add_arguments(parser: ArgumentParser) -> None:
    add_input_options(parser)
    group = parser.add_argument_group("the bearing")
    speed = group.add_mutually_exclusive_group(required=True)
    speed.add_argument("--rpm", type=float, help="the shaft's mean speed, within 4%%")
    speed.add_argument("--shaft-hz", type=float, metavar="HZ", help="the same, in Hz")
    group.add_argument(
        "--tachometer", metavar="CHANNEL", help="a channel of pulses, or of the speed"
    )
    group.add_argument("--balls", type=int, required=True, metavar="N", help="in one row")
    for name, text in ("ball", "in any unit"), ("pitch", "in the same unit"):
        group.add_argument(f"--{name}-diameter", type=float, required=True, metavar="D", help=text)
    group.add_argument(
        "--contact-angle", type=float, default=0, metavar="DEGREES", help="default: 0"
    )
    parser.add_argument("--genetic", action="store_true", help="use GeneticICA instead of FastICA")
    parser.add_argument(
        "--false-alarm-rate", type=float, default=0.01, metavar="P", help="default: 0.01"
    )
    add_common_options(parser, "--json")


def run(options: Namespace) -> int:
    from ... import bearing, io
    from ...estimators.genetic.estimator import GeneticICA

    shaft_hz = options.shaft_hz if options.rpm is None else options.rpm / 60
    geometry = options.balls, options.ball_diameter, options.pitch_diameter, options.contact_angle
    frequencies = bearing.fault_frequencies(shaft_hz, *geometry)
    recording = io.read(options.files, **get_read_options(options))
    if recording.rate is None:
        raise ValueError(f"{options.files[0]} has no sampling rate. Pass --rate.")
    estimator = GeneticICA() if options.genetic else None
    data, channels, tachometer = recording.data, recording.channels, None
    left_out = dict(recording.left_out)
    if options.tachometer is not None:
        tachometer = recording.get_channels([options.tachometer])
        is_vibration = (data != tachometer[:, :1]).any(axis=0)
        if not is_vibration.any():
            raise ValueError(f"{options.files[0]} has no channel besides the tachometer.")
        left_out |= dict.fromkeys(compress(channels, ~is_vibration), "tachometer")
        data, channels = data[:, is_vibration], tuple(compress(channels, is_vibration))
    diagnosis = bearing.diagnose(
        data,
        recording.rate,
        frequencies,
        estimator,
        tachometer=tachometer,
        false_alarm_rate=options.false_alarm_rate,
    )
    if options.json:
        result = {
            "fault": diagnosis.fault,
            "suspects": diagnosis.suspects,
            "shaft_hz": diagnosis.shaft_hz,
            "speed_range": [diagnosis.speed.min(), diagnosis.speed.max()],
            "evidence": {name: item._asdict() for name, item in diagnosis.evidence.items()},
            "band": diagnosis.spectrum.band,
            "weights": dict(zip(channels, diagnosis.weights, strict=True)),
            "left_out": left_out,
        }
        print_json(result)
        return 0

    print_left_out(left_out)
    print(_format_verdict(diagnosis))
    print(_format_speed(diagnosis))
    print("fault  expected Hz  found Hz    score  harmonics")
    for name, (expected, frequency, score, harmonics, note) in diagnosis.evidence.items():
        detected = f"{frequency:.1f}" if harmonics else "-"
        line = f"{name:<5}  {expected:>11.1f}  {detected:>8}  {score:>7.1f}  {len(harmonics):>9}"
        print(f"{line}  {note}".rstrip())
    return 0


def _format_verdict(diagnosis: "Diagnosis") -> str:
    suspects = [_LOCATIONS[name] for name in diagnosis.suspects]
    if not suspects:
        return "No fault found."
    if diagnosis.fault is None:
        return f"Signs of damage, but too few to name a part. Suspected: {' or '.join(suspects)}."
    low, high = diagnosis.spectrum.band
    others = f" Also suspected: {' and '.join(suspects[1:])}." if suspects[1:] else ""
    return f"Fault: {suspects[0]}, clearest from {low:.0f} to {high:.0f} Hz.{others}"


def _format_speed(diagnosis: "Diagnosis") -> str:
    rpm = 60 * diagnosis.speed
    origin = "measured" if diagnosis.shaft_hz else "as given, since no shaft harmonics show"
    tracked = f", tracked from {rpm.min():.1f} to {rpm.max():.1f}" if rpm.max() > rpm.min() else ""
    return f"Speed: {rpm.mean():.1f} rpm, {origin}{tracked}."
