"""Refinement and tracking of the shaft speed, from the vibration or a tachometer."""

import json

import numpy as np
import pytest
import soundfile

from asv_bench.benchmarks.machines import BEARINGS, Machine
from ica_engine.bearing import diagnose, fault_frequencies
from ica_engine.cli import main


def simulate_varying_speed(fault_level):
    """Return a machine, its outer-race fault in noise, its speed in Hz and its revolutions."""
    machine = Machine(bearing=BEARINGS[1], shaft=29.3, fs=8000, seconds=5)
    speed = machine.shaft * (1 + 0.05 * np.sin(2 * np.pi * machine.t / 5))
    revolutions = np.cumsum(speed) / machine.fs
    angles = np.arange(1, revolutions[-1] - 1, machine.shaft / machine.frequencies.outer)
    fault = machine.simulate_ringing(np.interp(angles, revolutions, machine.t))
    return machine, fault_level * fault + machine.simulate_noise(), speed, revolutions


@pytest.mark.parametrize("speed_ratio", [0.97, 1.03])
@pytest.mark.parametrize("name", ["inner", "outer", "ball", None])
def test_speed_error_is_corrected(name, speed_ratio):
    machine = Machine(slip=0.01, seconds=1)
    x = machine.simulate_motor() + (machine.simulate_fault(name) if name else 0)
    diagnosis = diagnose(x, machine.fs, fault_frequencies(speed_ratio * 52.3, *BEARINGS[0]))
    assert diagnosis.fault == name
    assert diagnosis.shaft_hz == pytest.approx(52.3, rel=1e-3)


@pytest.mark.parametrize("offset_hz", [-2.0, -0.8, 0.8])
@pytest.mark.parametrize("bearing", [BEARINGS[2], BEARINGS[3]], ids=str)
def test_inner_race_sidebands_do_not_bias_speed(bearing, offset_hz):
    machine = Machine(bearing=bearing, shaft=30, fs=12_000, seconds=3)
    fault_hz = 30 * round(machine.frequencies.inner / 30) + offset_hz
    x = machine.simulate_impacts(fault_hz, 0.005, load_rate=30) + machine.simulate_noise()
    diagnosis = diagnose(x, machine.fs, machine.frequencies)
    assert diagnosis.fault == "inner"
    assert diagnosis.shaft_hz == pytest.approx(30, abs=0.02)
    assert diagnosis.evidence["inner"].frequency == pytest.approx(fault_hz, abs=0.15)


def test_speed_is_none_without_shaft_harmonics():
    machine = Machine(seconds=1)
    diagnosis = diagnose(machine.simulate_noise(), machine.fs, machine.frequencies)
    assert diagnosis.shaft_hz is None
    np.testing.assert_allclose(diagnosis.speed, machine.shaft)


def test_speed_variation_is_tracked_without_tachometer():
    machine, x, speed, _ = simulate_varying_speed(0.7)
    diagnosis = diagnose(x, machine.fs, machine.frequencies)
    assert diagnosis.fault == "outer"
    edge = int(40 / machine.frequencies.outer * machine.fs)  # one frame of the tracker
    assert np.std((diagnosis.speed / speed)[edge:-edge]) < 0.004


@pytest.mark.parametrize(
    "create_tachometer",
    [
        lambda speed, revolutions: 5.0 * (revolutions % 1 < 0.02),
        lambda speed, revolutions: revolutions % 1 < 0.5,
        lambda speed, revolutions: -1.0 * (revolutions % 1 < 0.1) * (revolutions // 1 != 50),
        lambda speed, revolutions: np.sin(2 * np.pi * 60 * revolutions),
        lambda speed, revolutions: 60 * speed,
        lambda speed, revolutions: speed + np.random.default_rng(0).normal(size=len(speed)),
    ],
    ids=["pulses", "boolean", "missing pulse", "60 teeth", "rpm", "noisy speed"],
)
def test_tachometer_reveals_weak_fault(create_tachometer):
    machine, x, speed, revolutions = simulate_varying_speed(0.27)
    assert diagnose(x, machine.fs, machine.frequencies).fault is None
    tachometer = create_tachometer(speed, revolutions)
    diagnosis = diagnose(x, machine.fs, machine.frequencies, tachometer=tachometer)
    assert diagnosis.fault == "outer"
    assert np.std(diagnosis.speed / speed) < 0.004


def test_invalid_tachometer_raises():
    machine, x, _, revolutions = simulate_varying_speed(1)
    for tachometer, message in [
        (x[1:], "one value for each sample"),
        (x, "right channel"),
        (0 * x, "right channel"),
        (np.sin(3 * np.pi * revolutions), "not a whole number per revolution"),
    ]:
        with pytest.raises(ValueError, match=message):
            diagnose(x, machine.fs, machine.frequencies, tachometer=tachometer)


def test_command_reads_tachometer_channel(tmp_path, capsys):
    machine, x, speed, revolutions = simulate_varying_speed(0.27)
    soundfile.write(path := tmp_path / "rig.wav", np.c_[revolutions % 1 < 0.1, x] / 8, machine.fs)
    options = "--rpm 1800 --balls 9 --ball-diameter 7.94 --pitch-diameter 39.04 --tachometer 0"
    assert main(["bearing", str(path), *options.split(), "--json"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert (output["fault"], list(output["weights"])) == ("outer", ["1"])
    assert output["shaft_hz"] == pytest.approx(speed.mean(), rel=1e-3)
    assert main(["bearing", str(path), *options.split(), "--channels", "1"]) == 0
    assert "measured, tracked from 16" in capsys.readouterr().out
