"""Radio signals at an antenna array, and the reference method for complex sources."""

import numpy as np


def draw_circular_normal(rng, shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


def _draw_qam(rng, n_samples, levels):
    return rng.choice(levels, n_samples) + 1j * rng.choice(levels, n_samples)


SOURCES = {
    "BPSK": lambda rng, n: rng.choice([-1 + 0j, 1], n),
    "QPSK": lambda rng, n: _draw_qam(rng, n, [-1, 1]),
    "16-QAM": lambda rng, n: _draw_qam(rng, n, [-3, -1, 1, 3]),
    "FM": lambda rng, n: np.exp(1j * np.cumsum(rng.normal(0.2, 0.3, n))),
    "Laplace": lambda rng, n: rng.gamma(2, size=n) * np.exp(2j * np.pi * rng.random(n)),
}


def make_radio_sources(rng, n_samples, names=tuple(SOURCES)):
    """Return unit-variance sources of shape (n_samples, len(names))."""
    sources = np.column_stack([SOURCES[name](rng, n_samples) for name in names])
    return sources / sources.std(axis=0)


def make_radio_mixture(n_channels, n_samples, seed=0, noise_std=0.0):
    """Mix `n_channels - 1` sources, which cycle through `SOURCES`. Return X and the matrix."""
    rng = np.random.default_rng(seed)
    sources = make_radio_sources(rng, n_samples, np.resize(list(SOURCES), n_channels - 1))
    mixing = draw_circular_normal(rng, (n_channels, n_channels - 1))
    noise = noise_std * draw_circular_normal(rng, (n_samples, n_channels))
    return sources @ mixing.T + noise, mixing


def fit_noncircular_fastica(X, n_components, tol=1e-6):
    """Symmetric FastICA with the pseudo-covariance term, and the contrast log(0.1 + |y|²)."""
    centered = X - X.mean(axis=0)
    values, vectors = np.linalg.eigh(centered.T @ centered.conj() / len(X))
    whitening = (vectors[:, -n_components:] / np.sqrt(values[-n_components:])).conj().T
    z, unmixing = whitening @ centered.T, np.eye(n_components, dtype=complex)
    pseudo_covariance = z @ z.T / len(X)
    for _ in range(200):
        y = unmixing @ z
        power = abs(y) ** 2
        g = 1 / (0.1 + power)
        updated = np.mean(g - power * g * g, axis=1)[:, None] * unmixing
        updated -= (g * y) @ z.conj().T / len(X)
        updated -= np.mean((g * y) ** 2, axis=1)[:, None] * (unmixing @ pseudo_covariance).conj()
        u, _, vh = np.linalg.svd(updated)
        unmixing, previous = u @ vh, unmixing
        if 1 - abs(np.vecdot(unmixing, previous)).min() < tol:
            break
    return unmixing @ whitening
