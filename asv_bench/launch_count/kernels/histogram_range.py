import numpy as np

from ica_engine.reductions.histogram.reference import prepare_pairs


def run_kernel(launch, samples, candidates, extremes, population, n_samples):
    pairs = zip(candidates, prepare_pairs(samples[:, :2]).outermost, strict=True)
    outputs = [matrices @ outermost for matrices, outermost in pairs]
    maxima = [np.stack([y.max(axis=2), -y.min(axis=2)], axis=2) for y in outputs]
    extremes[...] = np.reshape(maxima, (-1, 1, 4))
