"""Separate a synthetic mixture."""

import time
from argparse import ArgumentParser, Namespace

from .._options import add_common_options

_N_SAMPLES, _N_CHANNELS, _N_RESTARTS = 100_000, 8, 10


def add_arguments(parser: ArgumentParser) -> None:
    add_common_options(parser, "--backend")


def run(options: Namespace) -> int:
    import numpy as np

    from ...estimators import FastICA
    from ...metrics import amari_index

    rng, t = np.random.default_rng(0), np.arange(_N_SAMPLES) / 1000
    sources = {
        "mains hum": np.sin(2 * np.pi * 50.1 * t),
        "square wave": np.sign(np.sin(2 * np.pi * 3.3 * t)),
        "heartbeat": np.exp(-(((1.2 * t % 1 - 0.5) / 0.02) ** 2)),
        "bursts of noise": rng.normal(size=_N_SAMPLES) * np.sin(t) ** 2,
    }
    S = np.stack([source / source.std() for source in sources.values()])
    mixing = rng.normal(size=(_N_CHANNELS, len(sources)))
    X = S.T @ mixing.T

    start = time.perf_counter()
    model = FastICA(n_restarts=_N_RESTARTS, backend=options.backend).fit(X)
    elapsed = time.perf_counter() - start
    print(
        f"Mixed {len(sources)} sources into {_N_CHANNELS} channels of {_N_SAMPLES:,} samples.\n"
        f"Found {model.n_components_} components, with {_N_RESTARTS} restarts, in {elapsed:.2f} s "
        f"on {options.backend}.\n\n"
        "Correlation with    best channel  best component"
    )
    estimates = model.transform(X)
    for name, source in zip(sources, S, strict=True):
        before, after = (np.abs(np.corrcoef(source, Y.T)[0, 1:]).max() for Y in (X, estimates))
        print(f"{name:<18}  {before:>12.4f}  {after:>14.4f}")
    print(f"\nAmari index: {amari_index(model.components_, mixing):.4f} (0 is perfect)")
    return 0
