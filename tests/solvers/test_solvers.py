"""The public solver functions: update formulas, batching, tracing and the saddle-point test."""

import itertools

import jax
import numpy as np
import pytest
import scipy.linalg
from sklearn.decomposition import fastica

from ica_engine import solvers
from ica_engine.backends.arrays import to_host
from ica_engine.metrics import amari_index
from ica_engine.reductions.moments import cpu
from ica_engine.solvers.fixed_point import update

from ..support import assert_recovers, make_mixture

ALGORITHMS = pytest.mark.parametrize("algorithm", ["parallel", "deflation"])


def make_whitened(seed=0, n_sources=3, n_samples=2000):
    return solvers.whiten(make_mixture(n_sources, n_samples, seed=seed).X).white


def make_w_init(*batch_shape, n_components=3):
    return np.random.default_rng(1).normal(size=(*batch_shape, n_components, n_components))


def test_fastica_step_matches_hyvarinen_update():
    Z, W = make_whitened(), scipy.linalg.polar(make_w_init())[0]
    g = np.tanh(Z @ W.T)
    expected = scipy.linalg.polar(g.T @ Z / len(Z) - np.mean(1 - g**2, axis=0)[:, None] * W)[0]
    result = solvers.fastica(Z, W, max_iter=1)
    np.testing.assert_allclose(np.abs(result.unmixing @ expected.T), np.eye(3), atol=1e-4)
    assert (result.n_iter, result.converged) == (1, False)


def test_fastica_tight_tol_reaches_fixed_point_in_float64():
    Z = make_whitened()
    result = solvers.fastica(Z, make_w_init(), tol=1e-24)
    Y = Z @ result.unmixing.T
    products = np.tanh(Y).T @ Y / len(Y)
    assert result.converged
    np.testing.assert_allclose(products, products.T, atol=1e-12)
    nongaussianity = np.mean(Y * np.tanh(Y) - 1 + np.tanh(Y) ** 2, axis=0)
    assert result.objective == pytest.approx(nongaussianity @ nongaussianity, rel=1e-9)


@pytest.mark.parametrize(
    ("data_batch", "init_batch"),
    [((), (4,)), ((2,), ()), ((2,), (2,)), ((2, 1), (3,)), ((2,), (3, 1)), ((1, 2), (2, 3, 1))],
)
def test_fastica_broadcasts_batch_axes(asarray, data_batch, init_batch):
    Z = np.reshape(
        [make_whitened(i) for i in range(np.prod(data_batch, dtype=int))], (*data_batch, -1, 3)
    )
    W = make_w_init(*init_batch)
    result = [to_host(field) for field in solvers.fastica(asarray(Z), asarray(W))]
    batch = np.broadcast_shapes(data_batch, init_batch)
    assert [field.shape for field in result] == [(*batch, 3, 3), batch, batch, batch]
    Z, W = np.broadcast_to(Z, (*batch, 2000, 3)), np.broadcast_to(W, (*batch, 3, 3))
    for index in np.ndindex(batch):
        for actual, expected in zip(result, solvers.fastica(Z[index], W[index]), strict=True):
            np.testing.assert_allclose(actual[index], expected, atol=1e-4)


@ALGORITHMS
def test_whiten_and_fastica_trace_under_jit_and_vmap(algorithm):
    problems = [make_mixture(3, 50_000, n_channels=5, seed=seed) for seed in range(2)]

    def fit(X, W):
        whitened = solvers.whiten(X, 3)
        result = jax.vmap(lambda w: solvers.fastica(whitened.white, w, algorithm=algorithm))(W)
        return result.unmixing @ whitened.whitening, result.converged

    X = np.float32([problem.X * 1e-21 for problem in problems])
    components, converged = jax.jit(jax.vmap(fit, (0, None)))(X, np.float32(make_w_init(4)))
    assert components.dtype == np.float32
    assert converged.all()
    for actual, problem in zip(np.asarray(components), problems, strict=True):
        assert amari_index(actual, problem.mixing).max() < 0.01


def test_vmap_accepts_unmapped_numpy_argument():
    Z, W = make_whitened(), make_w_init(2)
    mapped_over_init = jax.vmap(solvers.fastica, (None, 0))(Z, W).unmixing
    mapped_over_data = jax.vmap(solvers.fastica, (0, None))(Z[None], W[0]).unmixing
    expected = solvers.fastica(Z, W).unmixing
    np.testing.assert_allclose(mapped_over_init, expected, atol=1e-4)
    np.testing.assert_allclose(mapped_over_data, expected[:1], atol=1e-4)


def test_jax_matmuls_use_highest_precision():
    def fit(X, W):
        return solvers.fastica(solvers.whiten(X).white, W)

    X, W = np.float32(make_mixture(3, 50_000).X), np.float32(make_w_init())
    program = jax.jit(fit).lower(X, W).as_text()
    products = [line for line in program.splitlines() if "dot_general" in line]
    assert products
    assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)


@ALGORITHMS
def test_nan_restart_does_not_affect_other_restarts(asarray, algorithm):
    W = make_w_init(3)
    W[1, 0, 0] = np.nan
    result = solvers.fastica(asarray(make_whitened()), asarray(W), algorithm=algorithm)
    assert to_host(result.converged).tolist() == [True, False, True]


def test_converged_restarts_are_removed_from_batch(monkeypatch):
    batch_sizes, compute_moments = [], update.compute_moments

    def record_batch_size(samples, unmixing, contrast):
        batch_sizes.append(len(unmixing))
        return compute_moments(samples, unmixing, contrast)

    monkeypatch.setattr(update, "compute_moments", record_batch_size)
    monkeypatch.setattr("ica_engine.solvers.fixed_point.cpu._MAX_COMPONENTS", 0)  # no kernel loop
    result = solvers.fastica(make_whitened(n_sources=6), make_w_init(20, n_components=6))
    assert np.ptp(result.n_iter) > 0
    assert sum(batch_sizes) == result.n_iter.sum()


def make_symmetric_sources(n_sources, draw):
    """White sources, invariant under permutations and sign flips, so saddle points are exact."""
    base = draw(np.random.default_rng(0), (40_000 // 4**n_sources, n_sources))
    S = np.concatenate(
        [
            base[:, order] * signs
            for order in itertools.permutations(range(n_sources))
            for signs in itertools.product([1, -1], repeat=n_sources)
        ]
    )
    return np.random.default_rng(1).permutation(S / S.std())


def draw_laplace(rng, shape):
    return rng.laplace(size=shape)


SADDLES = {
    "pair": (scipy.linalg.hadamard(2), draw_laplace),
    "sub-Gaussian pair": (scipy.linalg.hadamard(2), lambda rng, shape: rng.uniform(size=shape)),
    "binary pair": (scipy.linalg.hadamard(2), lambda rng, shape: np.ones(shape)),
    "two pairs": (np.kron(np.eye(2), scipy.linalg.hadamard(2)), draw_laplace),
    "all four": (scipy.linalg.hadamard(4), draw_laplace),
}


@ALGORITHMS
@pytest.mark.parametrize("saddle", SADDLES)
def test_fastica_escapes_initial_saddle_point(algorithm, saddle):
    w_init, draw = SADDLES[saddle]
    S = make_symmetric_sources(len(w_init), draw)
    result = solvers.fastica(S, w_init, algorithm=algorithm, subsample=False)
    assert result.converged
    assert_recovers(S @ result.unmixing.T, S)


def test_restart_ending_on_saddle_point_is_not_converged(asarray):
    S = make_symmetric_sources(2, draw_laplace)
    W = np.array([scipy.linalg.hadamard(2), np.eye(2)])
    stopped = solvers.fastica(asarray(S), asarray(W), max_iter=1)
    assert to_host(stopped.converged).tolist() == [False, True]
    finished = solvers.fastica(asarray(S), asarray(W))
    assert amari_index(to_host(finished.unmixing), np.eye(2)).max() < 1e-3


@pytest.mark.parametrize("fun", ["logcosh", "exp"])
@ALGORITHMS
def test_fastica_separates_sparse_pair_from_every_angle(asarray, algorithm, fun):
    rng = np.random.default_rng(0)
    S = rng.normal(size=(20_000, 2)) * (rng.random((20_000, 2)) < 0.01)
    whitened = solvers.whiten(S)
    angles = np.linspace(0, np.pi / 2, 46)
    rotations = np.array([[np.cos(angles), np.sin(angles)], [-np.sin(angles), np.cos(angles)]]).T
    result = solvers.fastica(
        asarray(whitened.white), asarray(rotations), algorithm=algorithm, fun=fun
    )
    assert to_host(result.converged).all()
    for unmixing in to_host(result.unmixing):
        assert_recovers(whitened.white @ unmixing.T, S)


@pytest.mark.parametrize("n_rows", [10, 13, 25])
def test_block_deflation_reaches_fixed_point_of_row_deflation(asarray, n_rows):
    Z = solvers.whiten(make_mixture(n_rows, 3000).X).white
    w_init = np.random.default_rng(0).normal(size=(2, n_rows, n_rows))
    result = solvers.fastica(asarray(Z), w_init, algorithm="deflation", tol=1e-12)
    assert to_host(result.converged).all()
    for W in to_host(result.unmixing):
        expected = fastica(Z, algorithm="deflation", whiten=False, w_init=W, tol=1e-12)[1]
        np.testing.assert_allclose(abs(expected @ W.T), np.eye(n_rows), atol=1e-4)


def test_long_well_separated_mixture_needs_one_full_pass(monkeypatch):
    Z = solvers.whiten(make_mixture(3, 1_000_000).X).white
    sample_counts, sum_moments = [], cpu.sum_moments

    def record_sample_count(whitened, *args):
        sample_counts.append(whitened.shape[1])
        return sum_moments(whitened, *args)

    monkeypatch.setattr(cpu, "sum_moments", record_sample_count)
    W = solvers.fastica(Z, np.eye(3)).unmixing
    assert sample_counts.count(len(Z)) == 1
    expected = fastica(Z, whiten=False, w_init=W, tol=1e-10)[1]
    np.testing.assert_allclose(abs(expected @ W.T), np.eye(3), atol=1e-4)  # sampling error is 1e-3
