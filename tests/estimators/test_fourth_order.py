"""JADE and KurtosisICA, against their definitions and known sources."""

import numpy as np
import pytest
from scipy.linalg import expm

from ica_engine import JADE, KurtosisICA
from ica_engine.backends.arrays import to_host
from ica_engine.backends.memory import memory_budget
from ica_engine.metrics import amari_index, kurtosis
from ica_engine.reductions.cumulants import compute_cumulants
from ica_engine.reductions.packed import pack_symmetric, unpack_symmetric
from ica_engine.solvers import whiten
from ica_engine.solvers._interface import SolverOptions, StoppingCriteria
from ica_engine.solvers._joint_diagonalization import joint_diagonalize

from ..support import assert_recovers, make_mixture

parametrize_estimator = pytest.mark.parametrize("estimator_class", [JADE, KurtosisICA])
SAMPLERS = {
    "uniform": lambda rng, size: rng.uniform(-(3**0.5), 3**0.5, size),
    "binary": lambda rng, size: rng.choice([-1.0, 1.0], size),
    "laplace": lambda rng, size: rng.laplace(0, 0.5**0.5, size),
    "logistic": lambda rng, size: rng.logistic(0, 3**0.5 / np.pi, size),
    "normal": lambda rng, size: rng.normal(size=size),
}


def draw_sources(densities, n_samples=20_000):
    """Return (n_samples, n_sources) unit-variance sources, one per word of `densities`."""
    rng = np.random.default_rng(0)
    return np.column_stack([SAMPLERS[density](rng, n_samples) for density in densities.split()])


def compute_reference_cumulants(whitened):
    """Return the fourth-order cumulant tensor of (n_samples, n) data, of shape (n, n, n, n)."""
    moments = np.einsum("ti,tj,tk,tl->ijkl", whitened, whitened, whitened, whitened) / len(whitened)
    identity = np.eye(whitened.shape[1])
    return moments - sum(
        np.einsum(f"{ij}->ijkl", identity, identity) for ij in ("ij,kl", "ik,jl", "il,jk")
    )


@pytest.mark.parametrize("n_sources", [1, 4, 9])
def test_cumulants_follow_their_definition(n_sources):
    whitened = whiten(make_mixture(n_sources, 200).X).white
    packed = compute_cumulants(np.ascontiguousarray(whitened.T))
    half_unpacked = unpack_symmetric(packed, n_sources).reshape(-1, n_sources**2).T
    actual = unpack_symmetric(half_unpacked, n_sources).reshape([n_sources] * 4)
    np.testing.assert_allclose(actual, compute_reference_cumulants(whitened), atol=1e-10)


@pytest.mark.parametrize(
    ("estimator_class", "criterion"),
    [
        (JADE, lambda Y: np.sum(np.einsum("iikl->ikl", compute_reference_cumulants(Y)) ** 2)),
        (KurtosisICA, lambda Y: np.sum(np.hypot(1, kurtosis(Y)))),
    ],
)
def test_no_small_rotation_improves_the_criterion(estimator_class, criterion):
    sources = estimator_class().fit_transform(make_mixture(4, 1000).X)
    for i, j in zip(*np.nonzero(1 - np.eye(4)), strict=True):
        generator = np.zeros((4, 4))
        generator[i, j] = 5e-4
        assert criterion(sources @ expm(generator - generator.T)) < criterion(sources)


def test_commuting_matrices_are_diagonalized_exactly(asarray):
    rng = np.random.default_rng(0)
    eigenvectors = np.linalg.qr(rng.normal(size=(12, 12))).Q
    matrices = eigenvectors * rng.normal(size=(30, 1, 12)) @ eigenvectors.T
    options = SolverOptions(StoppingCriteria(1e-10, 20))
    result = joint_diagonalize(asarray(pack_symmetric(matrices)), 12, options)
    assert amari_index(to_host(result.unmixing)[0], eigenvectors) < 1e-9


@pytest.mark.parametrize(
    "densities",
    [
        "uniform uniform",
        "laplace laplace",
        "binary laplace",
        "uniform logistic",  # whose kurtoses cancel
        "uniform normal",
        "laplace normal",
    ],
)
def test_two_sources_need_one_rotation_at_any_angle(densities):
    S = draw_sources(densities)
    for angle in np.linspace(0, np.pi / 2, 7):
        X = S @ expm(np.array([[0, angle], [-angle, 0]])) * [2, 1]
        model = KurtosisICA(max_iter=1).fit(X)
        assert_recovers(model.transform(X), S, above=0.999)
        assert model.converged_
        assert model.identifiable_.all()
    np.testing.assert_allclose(model.components_, JADE().fit(X).components_, atol=1e-4)


@parametrize_estimator
def test_only_mixtures_of_gaussian_sources_are_unidentifiable(estimator_class):
    S = draw_sources("uniform laplace binary logistic normal normal")
    X = S @ make_mixture(6).mixing.T
    model = estimator_class().fit(X)
    assert model.identifiable_.sum() == 4
    assert_recovers(model.transform(X)[:, model.identifiable_], S[:, :4])


@parametrize_estimator
@pytest.mark.parametrize("seed", range(3))
def test_extreme_kurtosis_does_not_mask_other_sources(estimator_class, seed):
    cauchy = np.random.default_rng(seed).standard_cauchy(100_000)
    S = np.c_[cauchy, draw_sources("uniform uniform laplace laplace", len(cauchy))]
    assert_recovers(
        estimator_class(max_iter=20).fit_transform(S @ make_mixture(5, seed=seed).mixing.T), S
    )


@parametrize_estimator
def test_streamed_fit_equals_in_memory_fit(estimator_class, tmp_path):
    X = make_mixture(5, 150_001).X
    np.save(tmp_path / "X.npy", X)
    with memory_budget(2e6):
        streamed = estimator_class().fit(np.load(tmp_path / "X.npy", mmap_mode="r"))
    np.testing.assert_allclose(
        streamed.components_, estimator_class().fit(X).components_, atol=1e-3
    )


def test_jade_raises_memory_error_for_too_many_components():
    message = r"cumulants for \d+ components needs about [\d,.]+ GB.*Lower n_components"
    X_nan = np.broadcast_to(np.nan, (5000, 2000))  # reading it would raise ValueError instead
    for X in X_nan, np.random.default_rng(0).normal(size=(600, 500)):
        with pytest.raises(MemoryError, match=message):
            JADE().fit(X)
    assert JADE().fit(make_mixture(3, n_channels=300).X).n_components_ == 3
