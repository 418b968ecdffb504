"""Accuracy on audio, dependent sources, the GeneticICA experiments, bearings and large files."""

import tempfile
import time
import tracemalloc
from collections import Counter, defaultdict
from functools import partial
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment

import ica_engine as engine
from ica_engine import metrics

from ..benchmarks import data, peers
from ..benchmarks.genetic import make_experiments
from ..benchmarks.machines import Machine
from .general import fit_unmixing


def tabulate_sound():
    S = data.load_audio()
    fits = {name: partial(fit_unmixing, name) for name in ("TimeFrequencyICA", "SOBI", "FastICA")}
    fits["qndiag"] = partial(
        peers.fit_joint_diagonalization, peers.compute_cell_covariances, peers.run_qndiag
    )
    yield "Sensor noise", *fits
    for noise in 0, 0.001, 0.01, 0.05:
        ratios = []
        for rng in map(np.random.default_rng, range(10)):
            mixing = rng.normal(size=(4, 4))
            X = S @ mixing.T + noise * rng.normal(size=S.shape)
            power = np.sort([(fit(X) @ mixing) ** 2 for fit in fits.values()])
            ratios.append(10 * np.log10(power[..., -1] / power[..., :-1].sum(axis=-1)))
        yield f"{noise:.1%}", *(f"{ratio:.0f} dB" for ratio in np.median(ratios, axis=(0, 2)))


def make_panning_matrix(*degrees):
    """Return the `(2, n_sources)` stereo mixing matrix whose columns have these angles."""
    return np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


def compute_max_angle(actual, expected):
    """Return the largest angle, in degrees, between matched columns of two mixing matrices."""
    actual, expected = (a / np.linalg.norm(a, axis=0) for a in (actual, expected))
    angles = np.degrees(np.arccos(np.minimum(abs(expected.T @ actual), 1)))
    return angles[linear_sum_assignment(angles)].max()


def tabulate_overcomplete():
    audio = data.load_audio()[:, [0, 2, 1, 3]]
    sources = np.c_[audio, audio[::-1, 0]]  # the fifth source is the first, time-reversed
    mixing3, mixing5 = make_panning_matrix(15, 45, 75), np.random.default_rng(0).normal(size=(3, 5))
    yield "Sources in channels", "Settings", "Worst direction", "Mean SDR"
    for name, mixing, noise, settings in [
        ("3 in 2", mixing3, 0, {}),
        ("3 in 2", mixing3, 0, {"smooth": False}),
        ("3 in 2", mixing3, 0, {"domain": "dct"}),
        ("3 in 2, 1° apart", make_panning_matrix(44, 45, 46), 0, {}),
        ("3 in 2, levels 20 dB apart", mixing3 * [1, 0.1, 0.3], 0, {}),
        ("3 in 2, noise of 0.3", mixing3, 0.3, {}),
        ("3 in 2, noise of 0.3", mixing3, 0.3, {"noise": "auto"}),
        ("4 in 2", make_panning_matrix(10, 35, 60, 85), 0, {}),
        ("5 in 3", mixing5, 0, {}),
    ]:
        S = sources[:, : mixing.shape[1]]
        X = S @ mixing.T + noise * np.random.default_rng(0).normal(size=(len(S), len(mixing)))
        model = engine.OvercompleteICA(S.shape[1], **settings)
        sdr = metrics.sdr(model.fit_transform(X), S).mean()
        label = "".join(f"`{key}={value!r}`" for key, value in settings.items())
        yield name, label, f"{compute_max_angle(model.mixing_, mixing):.2f}°", f"{sdr:.1f} dB"


def tabulate_subband():
    fits = {
        "FastICA": partial(fit_unmixing, "FastICA"),
        "SubbandICA": partial(fit_unmixing, "SubbandICA"),
        "SubbandICA with FastICA": partial(fit_unmixing, "SubbandICA", estimator=engine.FastICA()),
        "By hand": peers.fit_per_band,
    }
    yield "Channels × samples", *fits
    for size in (3, 20_000), (8, 50_000), (16, 200_000):
        X, mixing = data.make_drifting_mixture(*size)
        errors = [metrics.amari_index(fit(X), mixing) for fit in fits.values()]
        yield "{} × {:,}".format(*size), *(f"{error:.3f}" for error in errors)


def tabulate_genetic():
    def format_cell(models, S, mixing):
        ratios = [metrics.r_sn(model.fit_transform(S @ mixing.T), S) for model in models]
        return "{:.0f}, {:.0f} ({:.0f})".format(*np.median(ratios, axis=0), np.min(ratios))

    def make_seeded_models(estimator, **options):
        return [estimator(random_state=seed, **options) for seed in range(20)]

    problems = make_experiments()
    yield "Method", *map(str.capitalize, problems)
    for name, models in {
        "GeneticICA": make_seeded_models(engine.GeneticICA),
        "GeneticICA, unassisted": make_seeded_models(engine.GeneticICA, assisted=False),
        "ICA": make_seeded_models(engine.ICA),
        "FastICA": make_seeded_models(engine.FastICA),
        "Infomax": make_seeded_models(engine.Infomax),
        "JADE": [engine.JADE()],
    }.items():
        yield name, *(format_cell(models, *problem) for problem in problems.values())


def generate_recordings(machine):
    """Yield `(condition, X, fault name or None)` for each simulated condition."""
    for disturbance in machine.simulate_healthy().values():
        yield "none", disturbance + machine.simulate_noise(), None
    for name in "inner", "outer", "ball", "cage":
        fault, noise = machine.simulate_fault(name), machine.simulate_noise()
        yield "as strong as the noise", fault + noise, name
        yield "10 dB below the noise", 0.316 * fault + noise, name
        yield (
            "beside a knock each turn",
            fault + machine.simulate_impacts(machine.shaft) + noise,
            name,
        )
        yield "40 dB below a motor, two sensors", machine.simulate_masked_fault(name), name


def tabulate_bearings():
    outcomes = defaultdict(Counter)
    for machine in map(Machine.draw_random, range(1000, 1050)):
        for condition, X, expected in generate_recordings(machine):
            actual = engine.bearing.diagnose(X, machine.fs, machine.frequencies).fault
            outcome = "Right" if actual == expected else "Wrong" if actual else "Missed"
            outcomes[condition][outcome] += 1
    columns = "Right", "Missed", "Wrong"
    yield "Fault", *columns
    for condition, counts in outcomes.items():
        yield condition, *(str(counts[column]) for column in columns)


def tabulate_large_files():
    mixing, rng = data.make_mixture(32, 10)[1].astype(np.float32), np.random.default_rng(0)
    yield "File", "Time", "Allocated", "Amari index"
    for gigabytes in 2, 10:
        with tempfile.TemporaryDirectory() as directory:
            shape = (gigabytes * 10**9 // 128, 32)
            X = np.lib.format.open_memmap(Path(directory, "X.npy"), "w+", np.float32, shape)
            for start in range(0, len(X), 2**16):
                block = X[start : start + 2**16]
                pair = rng.standard_exponential((2, *block.shape), np.float32)
                block[:] = (pair[0] - pair[1]) @ mixing.T
            X.flush()
            tracemalloc.start()
            start = time.perf_counter()
            unmixing, seconds = fit_unmixing("FastICA", X), time.perf_counter() - start
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        error = metrics.amari_index(unmixing, mixing)
        yield f"{gigabytes} GB", f"{seconds:.1f} s", f"{peak / 1e6:.0f} MB", f"{error:.6f}"
