"""Source separation with other libraries. The optional ones are imported on first use.

Each `fit_*` function takes `X`, `(n_samples, n_channels)`, and returns the unmixing matrix.
"""

import numpy as np
from scipy import signal
from scipy.optimize import differential_evolution
from sklearn.cluster import KMeans
from sklearn.decomposition import FastICA

from ica_engine.metrics import amari_index

from .genetic import compute_reference_dependence


def fit_sklearn(X, seed=0, **options):
    return FastICA(random_state=seed, **options).fit(X).components_


def fit_picard(X, seed=0, *, ortho=False, extended=True, **options):
    from picard import picard

    K, W, _ = picard(X.T, ortho=ortho, extended=extended, random_state=seed, **options)
    return W if K is None else W @ K


def fit_jamica(X, seed=0):
    from jamica import amica

    K, W, _ = amica(X.T, whiten=True, max_iter=1000, random_state=seed)
    return W @ K


def fit_otica(X):
    from otica import OTICA

    return OTICA(random_state=0).fit(X).components_


def whiten_data(X):
    """Return the whitened data, `(n_channels, n_samples)`, and the whitening matrix."""
    centered = X - X.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(centered.T @ centered / len(X))
    whitening = (eigenvectors / np.sqrt(eigenvalues)).T
    return whitening @ centered.T, whitening


# No peer implements JADE, SOBI or time-frequency ICA in full. The `compute_*` functions map
# whitened data `z`, `(n, n_samples)`, to `(n_matrices, n, n)`, and the `run_*` functions pass
# those matrices to a peer's joint diagonalization.


def fit_joint_diagonalization(compute_matrices, diagonalize, X):
    whitened, whitening = whiten_data(X)
    return diagonalize(compute_matrices(whitened)) @ whitening


def compute_cumulants(z):
    n_components, (first, second) = len(z), np.triu_indices(len(z))
    pairs = z[first] * z[second]
    matrices = np.empty((len(first), n_components, n_components))
    matrices[:, first, second] = matrices[:, second, first] = pairs @ pairs.T / z.shape[1]
    matrices[first == second] -= np.eye(n_components)
    matrices[np.arange(len(first)), first, second] -= 1
    matrices[np.arange(len(first)), second, first] -= 1
    return matrices * np.where(first == second, 1, 2**0.5)[:, None, None]


def compute_autocovariances(z):
    products = np.array([z[:, lag:] @ z[:, :-lag].T for lag in range(1, 101)])
    return (products + products.mT) / (2 * z.shape[1])


def compute_cell_covariances(z):
    spectra = signal.stft(z, nperseg=512, boundary=None, padded=False)[2][:, :256]
    tiles = spectra[..., : spectra.shape[2] // 8 * 8].reshape(len(z), 32, 8, -1, 8)
    tiles = tiles.transpose(1, 3, 0, 2, 4).reshape(-1, len(z), 64)
    return np.ascontiguousarray((tiles @ tiles.conj().mT).real)


def run_rjd(matrices):
    from pyriemann.geometry.ajd import rjd

    return rjd(matrices, eps=1e-4, n_iter_max=1000)[0].T


def run_uwedge(matrices):
    from coroica.uwedge import uwedge

    return uwedge(np.r_[np.eye(len(matrices[0]))[None], matrices], eps=1e-4)[0]


def run_qndiag(matrices):
    from qndiag import qndiag

    return qndiag(matrices, tol=1e-4)[0]


def fit_differential_evolution(X):
    """Minimize GeneticICA's fitness on two channels with SciPy, using a population of 60."""
    whitened, whitening = whiten_data(X)

    def to_unmixing(angles):
        return np.c_[np.cos(angles), np.sin(angles)]

    def compute_fitness(angles):
        return compute_reference_dependence(whitened.T, [to_unmixing(angles)])[0]

    result = differential_evolution(
        compute_fitness, [(0, np.pi)] * 2, popsize=30, polish=False, seed=0
    )
    return to_unmixing(result.x) @ whitening


def fit_per_band(X):
    """Fit FastICA to 8 Butterworth bands. Return one of the two fits closest in Amari index."""
    edges = np.linspace(0.001, 0.999, 9)
    filters = [signal.butter(4, edges[i : i + 2], "band", output="sos") for i in range(8)]
    fits = [fit_sklearn(signal.sosfilt(sos, X, axis=0)) for sos in filters]
    distances = amari_index(np.array(fits)[:, None], np.linalg.inv(fits)) + np.eye(8)
    return fits[distances.min(axis=1).argmin()]


def separate_by_masking(X, n_sources):
    """Return sources, `(n_samples, n_sources)`, by k-means on STFT bins and binary masking."""
    spectra = signal.stft(X.T, nperseg=1024)[2]
    points = spectra.real.reshape(len(spectra), -1).T
    magnitudes = np.linalg.norm(points, axis=1)
    is_large = magnitudes > np.quantile(magnitudes, 0.98)
    points = points[is_large] / magnitudes[is_large, None] * np.sign(points[is_large, :1])
    directions = KMeans(n_sources, random_state=0).fit(points).cluster_centers_
    projections = np.tensordot(directions, spectra, 1)
    projections *= abs(projections).argmax(axis=0) == np.arange(n_sources)[:, None, None]
    return signal.istft(projections)[1].T[: len(X)]
