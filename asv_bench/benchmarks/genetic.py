"""The GeneticICA experiments, and an independent implementation of its fitness function."""

import numpy as np
import soundfile

from .data import get_data_file

WEAK_SOURCE_MIXING = [[5, 0.001], [7, 0.008]]


def make_experiments(n_samples=40_000):
    """Return `{name: (sources, mixing)}` for the experiments of Li et al. (2013)."""
    first, second = (
        soundfile.read(get_data_file(name), n_samples)[0]
        for name in ("speech_198.wav", "speech_3436.wav")
    )
    sine = first.std() * np.sin(2 * np.pi * 440 / 16_000 * np.arange(n_samples))
    return {
        "speech and sine": (np.c_[first, sine], np.array([[0.44, -0.53], [0.8, 0.3]])),
        "strong and weak speech": (np.c_[first, second], np.array(WEAK_SOURCE_MIXING)),
        "speech and weak sine": (np.c_[first, sine], np.array(WEAK_SOURCE_MIXING)),
    }


def compute_reference_dependence(Z, candidates):
    """Return each candidate's histogram dependence, computed with `numpy.histogram2d`.

    `Z` is `(n_samples, 2)`, `candidates` is `(population, 2, 2)`, and the result `(population,)`.
    """
    n_bins, scores = 1.87 * (len(Z) - 1) ** 0.4, []
    steps = np.arange(np.ceil(n_bins) + 1) / n_bins
    for candidate in candidates:
        outputs = candidate @ Z.T
        edges = [output.min() + np.ptp(output) * steps for output in outputs]
        joint = np.histogram2d(*outputs, edges)[0] / len(Z)
        scores.append(np.abs(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum())
    return np.array(scores)
