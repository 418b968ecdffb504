import numpy as np


def run_kernel(launch, samples, candidates, extremes, counts, population, *sizes):
    _, _, bins_per_range, n_bins, _ = sizes
    maxima = extremes.max(axis=1).reshape(-1, 2, 2)
    ranges = maxima.sum(axis=2, keepdims=True)
    gains = bins_per_range / np.where(ranges > 0, ranges, np.inf)
    transforms = gains * np.concatenate([candidates.reshape(-1, 2, 2), maxima[..., 1:]], axis=2)
    for index, transform in enumerate(transforms):
        first, second = (transform @ samples[index // population]).astype(np.int32)
        histogram = np.bincount(first * n_bins + second, minlength=n_bins**2)
        counts[index] += histogram.reshape(n_bins, n_bins)
