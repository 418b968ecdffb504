"""Bearing diagnosis on simulated machines and real recordings."""

import json

import numpy as np
import pytest
import scipy.io
import scipy.signal
import soundfile

from asv_bench.benchmarks.machines import BEARINGS, Machine
from ica_engine import GeneticICA
from ica_engine.bearing import diagnose, envelope_spectrum, fault_frequencies
from ica_engine.cli import main

from ..support import get_data_file

FAULTS = ["inner", "outer", "ball", "cage"]
PAPER_BEARING = fault_frequencies(52.3, 8, 15, 65)
CASE_WESTERN = fault_frequencies(1796 / 60, 9, 0.3126, 1.537)
GEOMETRY_OPTIONS = "--shaft-hz 52.3 --balls 8 --ball-diameter 15 --pitch-diameter 65"


def diagnose_fault(machine, X, **options):
    return diagnose(X, machine.fs, machine.frequencies, **options).fault


def test_fault_frequencies_match_published_values():
    np.testing.assert_allclose(PAPER_BEARING[:3], [257.6, 161.2, 107.2], rtol=3e-3)
    assert PAPER_BEARING.shaft == pytest.approx(52.3)


def test_contact_angle_is_in_degrees():
    assert fault_frequencies(10, 8, 15, 65, 90) == pytest.approx((40, 40, 650 / 30, 5))
    assert fault_frequencies(10, 8, 20, 100, 60).cage == pytest.approx(4.5)


@pytest.mark.parametrize(
    ("geometry", "message"),
    [
        ((52.3, 8, 65, 15), "swapped"),
        ((52.3, 14, 15, 65), "do not fit"),
        ((0, 8, 15, 65), "shaft_hz"),
        ((52.3, 8.5, 15, 65), "n_balls"),
        ((52.3, 0, 15, 65), "n_balls"),
        ((52.3, 8, -15, 65), "ball_diameter"),
        ((52.3, 8, 15, np.nan), "pitch_diameter"),
        ((52.3, 8, 15, 65, 120), "contact_angle"),
    ],
)
def test_invalid_geometry_raises(geometry, message):
    with pytest.raises(ValueError, match=message):
        fault_frequencies(*geometry)


@pytest.mark.parametrize(
    ("X", "fs", "frequencies", "message"),
    [
        (np.ones(9000), 500, PAPER_BEARING, "rate fs=500 Hz is too low"),
        (np.ones(9000), -1, PAPER_BEARING, "fs must be"),
        (np.ones(900), 20_000, PAPER_BEARING, "too few samples"),
        (np.ones((2, 9000)), 20_000, PAPER_BEARING, "transposed"),
        (np.ones(9000), 20_000, PAPER_BEARING, "constant"),
        (np.r_[np.ones(9000), np.nan], 20_000, PAPER_BEARING, "NaN, first at row 9000"),
        (np.ones(9000), 20_000, 161.2, "fault_frequencies"),
    ],
)
def test_invalid_recording_raises(X, fs, frequencies, message):
    with pytest.raises(ValueError, match=message):
        diagnose(X, fs, frequencies)


def test_envelope_spectrum_matches_hilbert_transform():
    machine = Machine(seconds=1)
    x = machine.simulate_fault("outer") + 0.3 * machine.simulate_noise()
    actual = envelope_spectrum(list(x), machine.fs)
    envelope = abs(scipy.signal.hilbert(x - x.mean()))
    hz, power = scipy.signal.periodogram(envelope, machine.fs, "hann", scaling="spectrum")
    np.testing.assert_allclose(actual.frequencies, hz[:-1])
    np.testing.assert_allclose(actual.amplitude[3:999], np.sqrt(2 * power[3:999]), atol=5e-3)
    t = np.arange(10_007) / 8000  # a prime length
    modulated = (1 + 0.5 * np.cos(2 * np.pi * 70 * t)) * np.cos(2 * np.pi * 2000 * t) + 100
    hz, amplitude, _ = envelope_spectrum(modulated, 8000)
    assert hz[amplitude.argmax()] == pytest.approx(70, abs=0.4)
    assert amplitude.max() == pytest.approx(0.5, rel=0.1)
    assert amplitude[abs(hz - 70) > 5].max() < 0.002
    for signal, band, message in (x, (10, 1e5), "band"), (np.c_[x, x], None, "one signal"):
        with pytest.raises(ValueError, match=message):
            envelope_spectrum(signal, machine.fs, band)


@pytest.mark.parametrize("name", FAULTS)
@pytest.mark.parametrize("bearing", BEARINGS, ids=str)
@pytest.mark.parametrize(
    ("shaft", "fs", "seconds", "slip", "jitter"),
    [(52.3, 20_000, 1, 0, 0), (29.5, 12_000, 3, 0.005, 0.01), (4, 2_000, 25, 0.022, 0.01)],
)
def test_each_fault_is_detected_in_one_noisy_channel(
    name, bearing, shaft, fs, seconds, slip, jitter
):
    machine = Machine(0, bearing, shaft, fs, seconds, slip)
    assert (
        diagnose_fault(
            machine, 0.7 * machine.simulate_fault(name, jitter) + machine.simulate_motor()
        )
        == name
    )


def test_evidence_locates_harmonics():
    machine = Machine(slip=0.01)
    diagnosis = diagnose(
        machine.simulate_fault("outer", 0) + machine.simulate_noise(), machine.fs, PAPER_BEARING
    )
    evidence, true_hz = diagnosis.evidence["outer"], 0.99 * PAPER_BEARING.outer
    assert evidence.expected == PAPER_BEARING.outer
    np.testing.assert_allclose(evidence.harmonics[:4], true_hz * np.arange(1, 5), rtol=1e-3)
    hz, amplitude, _ = diagnosis.spectrum
    assert amplitude[abs(hz - true_hz) < 1].max() > 10 > np.median(amplitude) * 5


@pytest.mark.parametrize("name", FAULTS)
def test_masked_fault_is_detected_after_separation(name):
    machine = Machine()
    X = machine.simulate_masked_fault(name)
    assert [diagnose_fault(machine, channel) for channel in X.T] == [None, None]
    diagnosis = diagnose(X, machine.fs, PAPER_BEARING)
    assert diagnosis.fault == name
    np.testing.assert_allclose(
        diagnosis.component, (X - X.mean(axis=0)) @ diagnosis.weights, atol=1e-9
    )
    assert diagnosis.component.std() == pytest.approx(1, rel=1e-3)


def test_custom_estimator_is_cloned():
    machine, estimator = Machine(seconds=1), GeneticICA(population=10)
    assert (
        diagnose_fault(machine, machine.simulate_masked_fault("outer"), estimator=estimator)
        == "outer"
    )
    assert not hasattr(estimator, "components_")


@pytest.mark.parametrize("seed", range(6))
def test_healthy_machines_give_no_false_positive(seed):
    machine = Machine.draw_random(seed)
    faults = {
        name: diagnose_fault(machine, x + machine.simulate_noise())
        for name, x in machine.simulate_healthy().items()
    }
    assert faults == dict.fromkeys(faults)
    assert (
        diagnose_fault(
            machine,
            np.c_[machine.simulate_noise(), machine.simulate_noise(), machine.simulate_motor()],
        )
        is None
    )


@pytest.mark.parametrize("name", ["inner", "outer"])
def test_fault_near_shaft_harmonic_is_detected(name):
    machine = Machine()
    shaft_impacts = machine.simulate_impacts(machine.shaft) + machine.simulate_noise()
    healthy = diagnose(shaft_impacts, machine.fs, PAPER_BEARING)
    assert healthy.fault is None
    assert "harmonic" in healthy.evidence[name].note
    assert diagnose_fault(machine, shaft_impacts + machine.simulate_fault(name)) == name


def test_fault_at_shaft_harmonic_has_note():
    machine = Machine(bearing=(10, 10, 50))
    diagnosis = diagnose(
        machine.simulate_fault("outer", 0) + machine.simulate_noise(),
        machine.fs,
        machine.frequencies,
    )
    assert diagnosis.fault == "outer"
    assert "shaft" in diagnosis.evidence["outer"].note


def test_mains_interference_is_rejected():
    machine = Machine(shaft=32.1)
    assert machine.frequencies.outer == pytest.approx(100, rel=0.015)
    assert diagnose_fault(machine, machine.simulate_impacts(100) + machine.simulate_noise()) is None


def test_ball_fault_is_detected_at_spin_frequency():
    machine = Machine()
    assert (
        diagnose_fault(
            machine, machine.simulate_impacts(PAPER_BEARING.ball, 0.01) + machine.simulate_noise()
        )
        == "ball"
    )


@pytest.mark.parametrize("fs", [8_000, 12_000, 20_000])
def test_noise_free_signals_are_diagnosed(fs):
    machine = Machine(fs=fs)
    assert [diagnose_fault(machine, machine.simulate_fault(name, 0)) for name in FAULTS] == FAULTS
    assert diagnose_fault(machine, machine.simulate_tones(machine.shaft * np.arange(1, 9))) is None


def test_fault_is_detected_under_speed_drift():
    machine = Machine(seconds=10, fs=8000)
    times = np.arange(1500) / PAPER_BEARING.outer
    x = 0.5 * machine.simulate_ringing(times + 0.0005 * times**2) + machine.simulate_noise()
    assert diagnose_fault(machine, x) == "outer"


@pytest.mark.parametrize(
    "transform",
    [
        lambda X: X * 1e-200,
        lambda X: np.float32(X * [1e-20, 1e10]),
        lambda X: np.int16(X * 3000 + 5000),
        lambda X: np.c_[0 * X[:, 0] + 7, X, X[:, 0]],
        lambda X: np.r_[X, 0 * X[:9000]],
        lambda X: X + 1e4 * (np.arange(len(X)) == 9000)[:, None] * [1, 0.8],
    ],
)
def test_diagnosis_is_robust_to_scale_constant_channels_padding_and_outliers(transform):
    machine = Machine()
    X = transform(machine.simulate_masked_fault("inner"))
    with np.errstate(all="raise"):
        assert diagnose_fault(machine, X) == "inner"


def test_recorded_outer_race_fault_is_detected():
    variables = scipy.io.loadmat(get_data_file("bearing_outer_130.mat"))
    X = np.hstack([variables[f"X130_{sensor}_time"] for sensor in ("DE", "FE", "BA")])
    diagnosis = diagnose(X, 12_000, CASE_WESTERN)
    assert diagnosis.fault == "outer"
    assert diagnosis.evidence["outer"].frequency == pytest.approx(107.6, abs=0.1)
    for segment in np.array_split(X, 10):
        assert [diagnose(x, 12_000, CASE_WESTERN).fault for x in segment.T] == ["outer"] * 3


def test_healthy_recording_has_no_fault():
    with np.load(get_data_file("bearing_healthy_97.npz")) as file:
        X = file["X"]
    for segment in X, *X.T, *np.array_split(X, 5):
        assert diagnose(segment, 48_000, CASE_WESTERN).fault is None
    # At a quarter of the true_hz fs, the shaft harmonics lie at frequencies unknown to diagnose.
    assert diagnose(X, 12_000, CASE_WESTERN).fault is None


def test_command_prints_diagnosis_as_text_and_json(tmp_path, capsys):
    machine, path = Machine(), tmp_path / "rig.wav"
    soundfile.write(path, machine.simulate_masked_fault("outer") / 8, machine.fs)
    assert main(["bearing", str(path), *GEOMETRY_OPTIONS.split()]) == 0
    assert capsys.readouterr().out.startswith("Fault: the outer race")
    assert main(["bearing", str(path), *GEOMETRY_OPTIONS.split(), "--channels", "0"]) == 0
    assert "No fault found." in capsys.readouterr().out
    assert main(["bearing", str(path), *GEOMETRY_OPTIONS.split(), "--json", "--genetic"]) == 0
    output = json.loads(capsys.readouterr().out)
    assert output["fault"] == "outer"
    assert output["evidence"]["outer"]["frequency"] == pytest.approx(PAPER_BEARING.outer, rel=3e-3)


def test_command_reports_missing_sampling_rate(tmp_path, capsys):
    np.save(path := tmp_path / "rig.npy", Machine().simulate_noise())
    assert main(["bearing", str(path), *GEOMETRY_OPTIONS.split()]) == 1
    assert "--rate" in capsys.readouterr().err
