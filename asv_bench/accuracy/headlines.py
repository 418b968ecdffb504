"""The headline speedups, over sizes, source densities, real recordings and seeds."""

from functools import partial

import numpy as np
from scipy.stats import gmean

from ica_engine import io
from ica_engine.metrics import amari_index, mutual_information_reduction

from ..benchmarks import data, peers
from ..measure import time_interleaved
from .general import fit_unmixing

SEEDS = range(3)
SHAPES = [(3, 5_000), (8, 20_000), (16, 50_000), (32, 100_000), (64, 100_000), (96, 100_000)]


def make_varied_mixture(n_channels, n_samples, seed):
    """Laplace, uniform, exponential and Student's t sources in turn."""
    rng = np.random.default_rng([seed, 1])
    generators = rng.laplace, rng.uniform, rng.exponential, partial(rng.standard_t, 5)
    sources = [generators[index % 4](size=n_samples) for index in range(n_channels)]
    return data.mix_sources(np.transpose(sources), seed)


def compare_with_sklearn(make_mixture, shape, seed):
    """FastICA's time in ms, its speedup, and its Amari index over scikit-learn's."""
    X, mixing = make_mixture(*shape, seed)
    calls = partial(fit_unmixing, "FastICA", X), partial(peers.fit_sklearn, X)
    results = time_interleaved(dict(enumerate(calls)))
    (unmixing, seconds), (peer_unmixing, peer_seconds) = results.values()
    error_ratio = amari_index(unmixing, mixing) / amari_index(peer_unmixing, mixing)
    return 1e3 * seconds, peer_seconds / seconds, error_ratio


def tabulate_sizes():
    families = {
        "Laplace": data.make_laplace_mixture,
        "Laplace and uniform": data.make_mixture,
        "Four densities": make_varied_mixture,
    }
    results = np.array(
        [
            [
                [compare_with_sklearn(make, shape, seed) for seed in SEEDS]
                for make in families.values()
            ]
            for shape in SHAPES
        ]
    )
    yield "Channels × samples", "ms", *families, "Lowest speedup", "Amari ratio"
    titles = [f"{n_channels} × {n_samples:,}" for n_channels, n_samples in SHAPES]
    for title, cases in zip([*titles, "All"], [*results, np.hstack(results)], strict=True):
        times, speedups, error_ratios = cases.transpose(2, 0, 1)
        yield (
            title,
            "" if title == "All" else f"{gmean(times, axis=None):.1f}",
            *(f"{speedup:.1f}×" for speedup in [*gmean(speedups, axis=1), speedups.min()]),
            f"{gmean(error_ratios, axis=None):.3f}",
        )


def load_recordings():
    yield from ((name, data.load_recording(name)) for name in data.RECORDINGS)
    yield "Fetal ECG", np.loadtxt(data.get_data_file("foetal_ecg.dat"))[:, 1:]
    yield "Bearing", io.read(data.get_data_file("bearing_outer_130.mat")).data
    yield "Sound", data.mix_sources(data.load_audio(), 0)[0]


def tabulate_recordings():
    fits = {
        name: lambda X, seed, name=name: fit_unmixing(name, X, random_state=seed)
        for name in ("FastICA", "ICA", "Infomax")
    }
    fits |= {
        "scikit-learn": peers.fit_sklearn,
        "python-picard": partial(peers.fit_picard, tol=1e-4),
    }
    peer_names = {"FastICA": "scikit-learn", "ICA": "python-picard", "Infomax": "python-picard"}
    yield "Recording", "Channels × samples", *peer_names
    for title, X in load_recordings():
        runs = [
            time_interleaved({name: partial(fit, X, seed) for name, fit in fits.items()})
            for seed in SEEDS
        ]
        seconds = {name: np.mean([run[name][1] for run in runs]) for name in fits}
        bits = {
            name: np.mean([mutual_information_reduction(X, run[name][0]) for run in runs])
            for name in fits
        }
        cells = [
            f"{1e3 * seconds[name]:,.0f} ms, {seconds[peer] / seconds[name]:.1f}×, "
            f"{bits[name] - bits[peer]:+.2f} bit"
            for name, peer in peer_names.items()
        ]
        yield title, f"{X.shape[1]} × {len(X):,}", *cells
