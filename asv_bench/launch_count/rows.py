"""The counted fits, their inputs and their budgets."""

import os
import warnings
from collections.abc import Callable
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy.signal import butter, lfilter, sosfiltfilt

from ica_engine import (
    ICA,
    JADE,
    SOBI,
    ComplexICA,
    ConvolutiveICA,
    FastICA,
    GeneticICA,
    Infomax,
    MixtureICA,
    SubbandICA,
)
from ica_engine.chunking import tiles
from ica_engine.estimators.genetic import selection
from ica_engine.solvers.fixed_point import saddle
from ica_engine.solvers.fixed_point import solver as fastica

from ..benchmarks import data, radio, rooms
from .arrays import COUNTS
from .stand_in import use_stand_in

_EEG_SHAPES = {"EEG 32": (32, 30_504), "EEG 64": (64, 20_000)}
_EEG_SAMPLING_RATES = {"EEG 32": 128, "EEG 64": 160}
_ENVELOPE_BLOCK_LENGTH = 100
_BACKGROUND_GAIN = 0.5
_POLE_RADIUS = 0.8  # of the simulated EEG's rhythms


class Row(NamedTuple):
    estimator: Callable  # returns the unfitted estimator
    data: str  # a key of `_EEG_SHAPES` or `_GENERATORS`
    shape: tuple[int, int] | None = None  # (n_channels, n_samples) of generated data
    budget: tuple[int, int] | None = None  # operations: fixed, and for each iteration
    scale: int = 1  # `n_samples` is divided by it


class Measurement(NamedTuple):
    n_iter: int
    operations: int
    synchronizations: int
    compiled_kernels: int
    budget: int | None


def make_graded_mixture(n_channels, n_samples, seed=0):
    """Mix Gaussian sources times log-normal envelopes, whose strength runs from 0.1 to 0.8."""
    rng = np.random.default_rng([seed, 1])
    n_blocks = -(-n_samples // _ENVELOPE_BLOCK_LENGTH)
    envelopes = np.exp(rng.normal(size=(n_blocks, n_channels)) * np.linspace(0.1, 0.8, n_channels))
    envelopes = envelopes.repeat(_ENVELOPE_BLOCK_LENGTH, axis=0)[:n_samples]
    return data.mix_sources(rng.normal(size=envelopes.shape) * envelopes, seed)


def has_recordings():
    return "ICA_ENGINE_DATA" in os.environ


def load_eeg(name):
    """A recording high-passed at 1 Hz. Without recordings, autocorrelated graded sources."""
    if not has_recordings():
        X, mixing = make_graded_mixture(*_EEG_SHAPES[name])
        sources = np.linalg.solve(mixing, X.T)
        frequencies = np.random.default_rng(0).permutation(np.linspace(0.1, 3, len(sources)))
        filtered = [
            lfilter([1], [1, -2 * _POLE_RADIUS * np.cos(frequency), _POLE_RADIUS**2], source)
            for frequency, source in zip(frequencies, sources, strict=True)
        ]
        # As on a real recording, no unmixing matrix makes the outputs independent.
        noise = np.random.default_rng(1).laplace(size=(len(X), 4 * len(mixing)))
        background = noise @ np.random.default_rng(2).normal(size=(noise.shape[1], len(mixing)))
        return np.transpose(filtered) @ mixing.T + _BACKGROUND_GAIN * background
    sections = butter(4, 1, "highpass", fs=_EEG_SAMPLING_RATES[name], output="sos")
    return np.ascontiguousarray(sosfiltfilt(sections, data.load_recording(name), axis=0))


_GENERATORS = {
    "Laplace": data.make_laplace_mixture,
    "graded": make_graded_mixture,
    "radio": radio.make_radio_mixture,
    "echoes": rooms.make_echo_mixture,
    "drifting": data.make_drifting_mixture,
}


def _with_restarts(estimator, n_restarts):
    return partial(estimator, n_restarts=n_restarts)


# Deflation, JADE, SOBI, GeneticICA and SubbandICA have a fifth of their count on an H100 in 0.3.0.
ROWS = {
    "fastica-3": Row(FastICA, "Laplace", (3, 3_584)),
    "fastica-3-restarts": Row(_with_restarts(FastICA, 30), "Laplace", (3, 3_584), (60, 0)),
    "fastica-8-restarts": Row(_with_restarts(FastICA, 64), "Laplace", (8, 100_000)),
    "fastica-eeg32": Row(FastICA, "EEG 32"),
    "fastica-eeg64": Row(FastICA, "EEG 64", budget=(100, 3)),
    "fastica-eeg64-restarts": Row(_with_restarts(FastICA, 100), "EEG 64"),
    "deflation-eeg64": Row(partial(FastICA, algorithm="deflation"), "EEG 64", budget=(7_963, 0)),
    "fastica-laplace64": Row(FastICA, "Laplace", (64, 10**6), scale=20),
    "fastica-laplace64-restarts": Row(
        _with_restarts(FastICA, 64), "Laplace", (64, 10**6), (300, 0), scale=20
    ),
    "fastica-graded64-restarts": Row(_with_restarts(FastICA, 64), "graded", (64, 10**6), scale=10),
    "fastica-graded128": Row(FastICA, "graded", (128, 500_000), scale=5),
    "fastica-graded256": Row(FastICA, "graded", (256, 10**6), scale=5),
    "ica-eeg32": Row(ICA, "EEG 32"),
    "ica-eeg64": Row(ICA, "EEG 64", budget=(300, 10)),
    "ica-eeg64-restarts": Row(_with_restarts(ICA, 16), "EEG 64"),
    "ica-graded64": Row(ICA, "graded", (64, 10**6), scale=10),
    "ica-graded256": Row(ICA, "graded", (256, 10**6), (3_000, 0), scale=5),
    "infomax-eeg64": Row(Infomax, "EEG 64", budget=(300, 10)),
    "infomax-graded64": Row(Infomax, "graded", (64, 180_000)),
    "mixture-eeg32": Row(partial(MixtureICA, 3), "EEG 32", budget=(300, 10)),
    "jade-eeg32": Row(JADE, "EEG 32", budget=(689, 0)),
    "sobi-eeg64": Row(SOBI, "EEG 64", budget=(1_113, 0)),
    "genetic-2": Row(GeneticICA, "Laplace", (2, 40_000), (1_262, 0)),
    "genetic-6": Row(GeneticICA, "Laplace", (6, 200_000), (18_005, 0), scale=10),
    "complex-6": Row(ComplexICA, "radio", (6, 20_000), (300, 10)),
    "convolutive-3": Row(ConvolutiveICA, "echoes", (3, 160_000), (300, 10)),
    "subband-4": Row(SubbandICA, "drifting", (4, 100_000), (6_917, 0)),
}


@contextmanager
def scale_sizes(n_samples, scale):
    """Give `n_samples` the tile count and the subsamples of `scale` times as many samples."""
    get_tile_length, plan_subsamples = tiles._get_tile_length, fastica._plan_subsamples
    # The saddle-point test reads a fixed fraction of a long input.
    scaled_lengths = {n_samples, -(-n_samples // saddle._MAX_SCREENING_STRIDE)}

    def get_scaled_tile_length(samples, footprint):
        length = get_tile_length(samples, footprint)
        is_scaled = not scaled_lengths.isdisjoint(samples.shape) and not isinstance(
            samples, np.ndarray
        )
        return -(-length // scale) if is_scaled else length

    def plan_scaled_subsamples(whitened, criteria):
        if whitened.shape[1] != n_samples:
            return plan_subsamples(whitened, criteria)
        full_size = np.broadcast_to(np.float32(0), (whitened.shape[0], n_samples * scale))
        plans = plan_subsamples(full_size, criteria)
        return [(max(2, stride // scale), *rest) for stride, *rest in plans]

    patches = [
        (tiles, "_get_tile_length", get_scaled_tile_length),
        (fastica, "_plan_subsamples", plan_scaled_subsamples),
        (selection, "_GPU_VALUES_PER_CHUNK", selection._GPU_VALUES_PER_CHUNK // scale),
    ]
    with ExitStack() as stack:
        for patch in patches if scale > 1 else ():
            stack.enter_context(mock.patch.object(*patch))
        yield


def load_input(row):
    if row.shape is None:
        return load_eeg(row.data)
    return _GENERATORS[row.data](row.shape[0], row.shape[1] // row.scale)[0]


def measure_row(row):
    """Count one fit of float64 samples that are already on the device."""
    X, model = load_input(row), row.estimator()
    with use_stand_in() as cupy, scale_sizes(len(X), row.scale), warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # about convergence and identifiability
        X = cupy.asarray(X)
        COUNTS.reset_counts()
        model.fit(X)
    budget = None if row.budget is None else row.budget[0] + row.budget[1] * model.n_iter_
    n_operations, n_kernels = COUNTS.operations.total(), len(COUNTS.compiled_kernels)
    return Measurement(model.n_iter_, n_operations, COUNTS.synchronizations, n_kernels, budget)
