"""ConvolutiveICA, AuxIVA and ILRMA in simulated rooms."""

import time
from functools import partial

import numpy as np

from ica_engine import ConvolutiveICA, metrics

from ..benchmarks import data
from ..benchmarks.rooms import separate_with_peer, simulate_room

N_ROOMS = 24
_FILTER_LENGTH = 512
_METHODS = {
    "ConvolutiveICA": lambda X: ConvolutiveICA().fit_transform(X),
    "AuxIVA": partial(separate_with_peer, method="auxiva"),
    "ILRMA": partial(separate_with_peer, method="ilrma"),
}


def measure_room(room):
    """The mean SDR of the mixture and of each method, and each method's CPU seconds."""
    ratios = [np.mean([_compute_sdr(room.X[:, :1], image[:, None]) for image in room.images.T])]
    seconds = []
    for separate in _METHODS.values():
        start = time.process_time()
        sources = separate(room.X)
        seconds.append(time.process_time() - start)
        ratios.append(_compute_sdr(sources, room.images))
    return ratios, seconds


def _compute_sdr(sources, images):
    return metrics.sdr(sources, images, _FILTER_LENGTH).mean()


def tabulate_rooms():
    sounds = data.load_audio()
    rooms = (simulate_room(sounds, seed) for seed in range(N_ROOMS))
    results = [(room.images.shape[1], *measure_room(room)) for room in rooms]
    yield from summarize_rooms(*map(np.array, zip(*results, strict=True)))


def summarize_rooms(n_sources, ratios, seconds):
    """The table's rows, from one row of each array for each room."""
    yield "Sources", "Mixture", *_METHODS, "Better peer", "Least gain", "Speedup"
    groups = {str(n): n_sources == n for n in np.unique(n_sources)} | {"All": n_sources > 0}
    for name, selected in groups.items():
        sdr, times = ratios[selected], seconds[selected]
        values = *sdr.mean(axis=0), sdr[:, 2:].max(axis=1).mean(), (sdr[:, 1] - sdr[:, 0]).min()
        speedup = times[:, 1:].min(axis=1).sum() / times[:, 0].sum()
        yield name, *(f"{value:.1f} dB" for value in values), f"{speedup:.1f}×"
