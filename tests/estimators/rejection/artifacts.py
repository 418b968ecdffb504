"""Artifacts to add to a mixture. Each function modifies `X` in place."""

import numpy as np
from scipy.signal import lfilter


def add_glitches(X, rng):
    X[rng.choice(len(X), 4, replace=False)] += 100 * X.std() * rng.normal(size=(4, X.shape[1]))


def add_missing_data_code(X, rng):
    X[rng.choice(len(X), 6, replace=False)] = -9999


def add_loud_segment(X, rng):
    start, length = len(X) // 3, len(X) // 12
    noise = lfilter([0.3], [1, -0.95], rng.normal(size=(length, X.shape[1])), axis=0)
    X[start : start + length] += 10 * X.std() * noise


def add_padding(X, rng):
    X[len(X) // 2 :] = 0


def add_lost_packets(X, rng):
    X[rng.random(len(X)) < 0.1] = 0


def add_held_packets(X, rng):
    for start in range(100, len(X) - 50, 400):
        X[start : start + 50] = X[start]


def add_dead_sensor(X, rng):
    X[len(X) * 2 // 3 :, 1] = 0


def add_sensor_dropouts(X, rng):
    X[np.arange(len(X)) % 300 < 6, 1] = 0


ARTIFACTS = {
    "glitches": add_glitches,
    "missing-data code": add_missing_data_code,
    "loud segment": add_loud_segment,
    "padding": add_padding,
    "lost packets": add_lost_packets,
    "held packets": add_held_packets,
    "dead sensor": add_dead_sensor,
    "sensor dropouts": add_sensor_dropouts,
}


def make_corrupted_mixture(kind, X):
    """Return a copy of `X` with an artifact, and the mask of its unchanged rows."""
    corrupted = X.copy()
    ARTIFACTS[kind](corrupted, np.random.default_rng(len(X)))
    return corrupted, (corrupted == X).all(axis=1)
