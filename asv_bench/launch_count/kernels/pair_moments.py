import numpy as np

from ica_engine.chunking.batches import PaddedBatch
from ica_engine.reductions.moments import reference


def run_kernel(launch, unmixing, partners, samples, partials, n, n_samples, samples_stride):
    whitened = PaddedBatch(samples) if samples_stride else samples
    partials[...] = 0
    if np.ndim(partners):  # a null pointer is a scalar
        means = reference.compute_fourth_moments(whitened, unmixing, partners)
        partials[0, ..., :: partials.shape[-1] // 3] = n_samples * np.stack(means, axis=-1)
        return
    mean_abs = np.stack(
        [
            abs(matrix @ (samples[index] if samples_stride else samples)).mean(axis=1, dtype=float)
            for index, matrix in enumerate(unmixing)
        ]
    )
    covariance = reference.compute_abs_covariance(whitened, unmixing)
    partials[0, ..., :n] = n_samples * (covariance + mean_abs[..., None] * mean_abs[:, None])
    partials[0, ..., n] = n_samples * mean_abs
