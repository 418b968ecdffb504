"""Comparison of the fault hypotheses, on recordings and on simulated machines."""

import numpy as np
import pytest

from asv_bench.accuracy.bearings import GEOMETRIES, RATE, load_records
from asv_bench.benchmarks.machines import BEARINGS, Machine, simulate_field_machine
from ica_engine.bearing import diagnose, fault_frequencies

from ..support import get_data_file


def test_recorded_faults_are_named_with_speed_error():
    right_count = wrong_count = 0
    records = load_records(get_data_file("bearing_records.npz"))
    for index, (X, shaft_hz, geometry, fault) in enumerate(records):
        frequencies = fault_frequencies((0.97, 1.03)[index % 2] * shaft_hz, *geometry)
        diagnosis = diagnose(X, RATE, frequencies)
        right_count += diagnosis.fault == fault
        wrong_count += diagnosis.fault not in (fault, None)
        assert diagnosis.shaft_hz == pytest.approx(shaft_hz, rel=2e-3)
        if diagnosis.fault in ("inner", "outer"):
            assert "ball" not in diagnosis.suspects
    assert right_count >= 20
    assert wrong_count <= 2


def test_recorded_speed_matches_tachometer_reading():
    with np.load(get_data_file("bearing_records.npz")) as records:
        X = records["130_drive_outer_1796"].astype(float)
    diagnosis = diagnose(X, RATE, fault_frequencies(1750 / 60, *GEOMETRIES["drive"]))
    assert 60 * diagnosis.shaft_hz == pytest.approx(1796, abs=1)


@pytest.mark.parametrize("position", GEOMETRIES)
def test_healthy_recording_has_no_suspects(position):
    with np.load(get_data_file("bearing_healthy_97.npz")) as file:
        frequencies = fault_frequencies(1796 / 60, *GEOMETRIES[position])
        assert diagnose(file["X"], 48_000, frequencies).suspects == ()


def test_simulated_healthy_machines_have_no_suspects():
    assert not [seed for seed in range(20) if diagnose(*simulate_field_machine(seed)).suspects]


def test_equal_faults_are_both_suspects():
    machine = Machine(bearing=BEARINGS[1])
    impacts = [machine.simulate_impacts(hz, 0.005) for hz in machine.frequencies[:3:2]]
    diagnosis = diagnose(sum(impacts) + machine.simulate_noise(), machine.fs, machine.frequencies)
    assert set(diagnosis.suspects) == {"inner", "ball"}


@pytest.mark.parametrize(("inner_level", "outer_level"), [(1, 1), (1, 0.6), (0.6, 1)])
@pytest.mark.parametrize("bearing", BEARINGS[:3])
def test_two_damaged_races_are_both_suspects(bearing, inner_level, outer_level):
    machine = Machine(seed=40, bearing=bearing)
    x = inner_level * machine.simulate_fault("inner") + machine.simulate_motor()
    x += outer_level * machine.simulate_fault("outer")
    assert set(diagnose(x, machine.fs, machine.frequencies).suspects) == {"inner", "outer"}


def test_unresolved_second_race_is_not_excluded():
    machine = Machine(seed=40, slip=0.02, seconds=1)  # BPFO is 3.015 shaft orders
    x = 2 * machine.simulate_fault("outer") + machine.simulate_motor()
    diagnosis = diagnose(x, machine.fs, machine.frequencies)
    assert diagnosis.suspects == ("outer",)
    assert diagnosis.evidence["inner"].note.startswith("not excluded")


@pytest.mark.parametrize("duty_cycle", [0.1, 0.4])
@pytest.mark.parametrize("fault", ["inner", "outer"])
def test_folded_sidebands_are_not_a_second_race(fault, duty_cycle):
    machine = Machine(seed=41, bearing=BEARINGS[1])
    gate = machine.t * machine.shaft % 1 < duty_cycle
    x = 5 * gate * machine.simulate_fault(fault, jitter=0.002) + machine.simulate_motor()
    assert len(diagnose(x, machine.fs, machine.frequencies).suspects) == 1


def test_false_alarm_rate_sets_threshold():
    machine = Machine(seconds=1)
    x = 0.6 * machine.simulate_fault("outer") + machine.simulate_noise()
    diagnosis = diagnose(x, machine.fs, machine.frequencies)
    assert diagnosis.fault == "outer"
    score = diagnosis.evidence["outer"].score
    for threshold, expected in (0.8 * score, ("outer",)), (1.1 * score, ()):
        strict = diagnose(x, machine.fs, machine.frequencies, false_alarm_rate=40 / 10**threshold)
        assert (strict.fault, strict.suspects) == (None, expected)
    with pytest.raises(ValueError, match="false_alarm_rate"):
        diagnose(x, machine.fs, machine.frequencies, false_alarm_rate=5)


@pytest.mark.parametrize("shaft_hz", [30, 31.48, 32.22])
def test_aliases_of_exactly_periodic_impacts_are_not_faults(shaft_hz):
    frequencies, t = fault_frequencies(shaft_hz, *GEOMETRIES["drive"]), np.arange(4 * RATE) / RATE
    for name, hz in ("inner", frequencies.inner), ("ball", 2 * frequencies.ball):
        x = np.exp(-800 * (t % (1 / hz))) * np.sin(2 * np.pi * 3000 * t)
        assert diagnose(x, RATE, frequencies).suspects == (name,)
