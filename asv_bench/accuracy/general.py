"""Accuracy by source type, and the maximum likelihood estimators against their peers."""

import time
from functools import partial

import numpy as np
from mne.preprocessing import infomax
from scipy.optimize import minimize_scalar
from scipy.signal import lfilter

import ica_engine as engine
from ica_engine.metrics import amari_index, mutual_information_reduction

from ..benchmarks import peers
from ..benchmarks.data import RECORDINGS, load_audio, load_recording, mix_sources
from ..benchmarks.densities import DENSITIES, SHARP, SMOOTH, make_problem

METHODS = "ICA FastICA Infomax JADE KurtosisICA SOBI TimeFrequencyICA GeneticICA"
FAMILIES = {"18 densities": SMOOTH, "28 densities": DENSITIES}
# (n_sources, n_samples, n_problems)
SIZES = [(2, 1000, 40), (4, 1000, 20), (4, 5000, 12), (8, 2000, 6), (8, 20000, 4), (16, 20000, 2)]
GRID = np.linspace(-30, 30, 6001)


def fit_unmixing(name, X, **options):
    return getattr(engine, name)(**options).fit(X).components_


def compute_mean_error(fit, problems):
    return np.mean([amari_index(fit(X), mixing) for X, mixing, *_ in problems])


def make_colored_mixture(seed):
    noise = np.random.default_rng(seed).normal(size=(4, 10_000))
    poles = (-0.5, 0.2, 0.6, 0.9)
    sources = [lfilter([1], [1, -pole], row) for pole, row in zip(poles, noise, strict=True)]
    return mix_sources(np.transpose(sources), seed)


def make_glitch_mixture(seed):
    X, mixing, _ = make_problem(SMOOTH, 4, 10_000, seed)
    X[::1000] += 50 * np.random.default_rng(seed).normal(size=(10, 4)) @ mixing.T
    return X, mixing


def tabulate_methods():
    generators = {
        "Smooth": partial(make_problem, SMOOTH, 4, 10_000),
        "Sharp": partial(make_problem, SHARP, 4, 10_000),
        "Glitches": make_glitch_mixture,
        "Colored": make_colored_mixture,
        "Sound": partial(mix_sources, load_audio()[:100_000]),
    }
    problems = [[*map(generate, range(5))] for generate in generators.values()]
    eeg = load_recording("EEG 32")
    yield "Method", *generators, "EEG"
    for name in METHODS.split():
        fit = partial(fit_unmixing, name)
        is_slow = name == "GeneticICA"  # on 32 channels it would take minutes
        bits = "" if is_slow else f"{mutual_information_reduction(eeg, fit(eeg)):.2f}"
        yield name, *(f"{compute_mean_error(fit, group):.4f}" for group in problems), bits


def compute_errors_by_size(fit, family):
    return [
        compute_mean_error(
            fit, [make_problem(family, n_sources, n_samples, seed) for seed in range(n_problems)]
        )
        for n_sources, n_samples, n_problems in SIZES
    ]


def tabulate_densities():
    fits = {
        "ICA": partial(fit_unmixing, "ICA"),
        "scikit-learn": peers.fit_sklearn,
        "otica": peers.fit_otica,
    }
    yield (
        "Sources × samples",
        *(f"{len(family)}: {name}" for family in FAMILIES.values() for name in fits),
    )
    families = FAMILIES.values()
    errors = np.array([compute_errors_by_size(fit, f) for f in families for fit in fits.values()])
    titles = [f"{n_sources} × {n_samples:,}" for n_sources, n_samples, _ in SIZES]
    for title, row in zip([*titles, "Mean"], [*errors.T, errors.mean(axis=1)], strict=True):
        yield title, *(f"{error:.4f}" for error in row)


def tabulate_amica():
    def format_timed_fit(fit, X):
        fit(X[:5000, :2])  # imports are not timed
        start = time.perf_counter()
        unmixing, seconds = fit(X), time.perf_counter() - start
        return f"{mutual_information_reduction(X, unmixing):.3f} in {seconds:.2f} s"

    fits = partial(fit_unmixing, "ICA"), peers.fit_jamica, partial(peers.fit_picard, max_iter=2000)
    yield "Data", "ICA", "jamica", "python-picard"
    for name in RECORDINGS:
        yield name, *(format_timed_fit(fit, load_recording(name)) for fit in fits)
    for name, family in FAMILIES.items():
        errors = [np.mean(compute_errors_by_size(fit, family)) for fit in fits[:2]]
        yield name, *(f"{error:.4f}" for error in errors), ""


def compute_extended_likelihood(X, unmixing):
    """Return the mean log-likelihood, maximized over each output's scale and density sign."""
    outputs = unmixing @ (X - X.mean(axis=0)).T
    scales = outputs.std(axis=1)

    def compute_loss(log_scale, y, sign):
        y = np.exp(log_scale) * y
        norm = np.trapezoid(np.exp(-(GRID**2) / 2) / np.cosh(GRID) ** sign, GRID)
        return np.mean(y * y / 2 + sign * np.logaddexp(y, -y)) + np.log(norm / 2**sign) - log_scale

    losses = [
        min(minimize_scalar(compute_loss, (-1, 1), args=(y, sign)).fun for sign in (1, -1))
        for y in outputs / scales[:, None]
    ]
    return np.linalg.slogdet(unmixing / scales[:, None])[1] - sum(losses)


def tabulate_likelihood():
    def fit_mne(X, seed):
        whitened = engine.solvers.whiten(X)
        unmixing = infomax(whitened.white, extended=True, rng=seed, verbose="error")
        return unmixing @ whitened.whitening

    fits = {
        "Infomax": lambda X, seed: fit_unmixing("Infomax", X, tol=1e-6, random_state=seed),
        "python-picard": partial(peers.fit_picard, tol=1e-6, max_iter=2000),
        "MNE": fit_mne,
    }
    yield "Data", *fits
    for name in RECORDINGS:
        X = load_recording(name)
        scores = [
            [compute_extended_likelihood(X, fit(X, s)) for s in range(3)] for fit in fits.values()
        ]
        yield name, *(f"{score:.3f}" for score in np.median(scores, axis=1))
