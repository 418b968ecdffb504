"""Source distributions for the accuracy benchmarks. A sampler takes `(rng, size)`."""

import numpy as np


def _make_gmm_sampler(weights, means, stds):
    """Return a sampler of a one-dimensional Gaussian mixture model."""

    def draw_samples(rng, size):
        components = rng.choice(len(weights), size, p=np.divide(weights, sum(weights)))
        return rng.normal(np.take(means, components), np.broadcast_to(stds, len(means))[components])

    return draw_samples


# Modeled on Bach and Jordan (2002). Many of these are close to Gaussian.
SMOOTH = {
    "Student 3": lambda rng, size: rng.standard_t(3, size),
    "Student 5": lambda rng, size: rng.standard_t(5, size),
    "Laplace": lambda rng, size: rng.laplace(size=size),
    "uniform": lambda rng, size: rng.uniform(size=size),
    "exponential": lambda rng, size: rng.exponential(size=size),
    "two Laplaces": lambda rng, size: rng.laplace(rng.choice([-1, 1], size), 0.35),
    "2 even, apart": _make_gmm_sampler([1, 1], [-0.5, 0.5], 0.15),
    "2 even, touching": _make_gmm_sampler([1, 1], [-0.5, 0.5], 0.4),
    "2 even, merged": _make_gmm_sampler([1, 1], [-0.5, 0.5], 0.5),
    "2 skewed, apart": _make_gmm_sampler([1, 3], [-0.5, 0.5], 0.15),
    "2 skewed, touching": _make_gmm_sampler([1, 2], [-0.7, 0.5], 0.4),
    "2 skewed, merged": _make_gmm_sampler([1, 2], [-0.7, 0.5], 0.5),
    "4 even, apart": _make_gmm_sampler([1, 2, 2, 1], [-1, -0.33, 0.33, 1], 0.16),
    "4 even, touching": _make_gmm_sampler([1, 2, 2, 1], [-1, -0.2, 0.2, 1], [0.2, 0.3, 0.3, 0.2]),
    "4 even, merged": _make_gmm_sampler([1, 2, 2, 1], [-0.7, -0.2, 0.2, 0.7], [0.2, 0.3, 0.3, 0.2]),
    "4 skewed, apart": _make_gmm_sampler([1, 1, 2, 1], [-1, 0.3, -0.3, 1.1], 0.2),
    "4 skewed, touching": _make_gmm_sampler([2, 6, 4, 1], [-1, -0.2, 0.3, 1], [0.2, 0.3, 0.2, 0.2]),
    "4 skewed, merged": _make_gmm_sampler(
        [1, 2, 2, 1], [-0.8, -0.2, 0.2, 0.5], [0.22, 0.3, 0.3, 0.2]
    ),
}
# Skewed, bounded, discrete, sparse and heavy-tailed.
SHARP = {
    "gamma": lambda rng, size: rng.gamma(6, size=size),
    "chi-squared": lambda rng, size: rng.chisquare(1, size),
    "log-normal": lambda rng, size: rng.lognormal(size=size),
    "beta": lambda rng, size: rng.beta(2, 5, size),
    "sinusoid": lambda rng, size: np.sin(rng.uniform(0, 2 * np.pi, size)),
    "binary": lambda rng, size: rng.choice([-1.0, 1.0], size),
    "Poisson": lambda rng, size: rng.poisson(2, size),
    "sparse": lambda rng, size: rng.normal(size=size) * (rng.random(size) < 0.1),
    "spikes": lambda rng, size: rng.normal(rng.exponential(rng.random(size) < 0.05), 0.02),
    "Cauchy": lambda rng, size: rng.standard_cauchy(size),
}
DENSITIES = SMOOTH | SHARP


def make_problem(names, n_sources, n_samples, seed):
    """Return `X`, its mixing matrix for unit-variance sources, and each source's density name."""
    rng = np.random.default_rng([n_sources, n_samples, seed])
    source_names = rng.choice(list(names), n_sources)
    sources = np.column_stack([DENSITIES[name](rng, n_samples) for name in source_names])
    mixing = rng.normal(size=(n_sources, n_sources))
    return (sources / sources.std(axis=0)) @ mixing.T, mixing, source_names
