"""The stability index (`stability_`), its bootstrap variant, and `stability_sweep`."""

import tracemalloc

import numpy as np
import pytest
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from ica_engine import FastICA, IdentifiabilityWarning, MixtureICA, RankWarning, stability_sweep
from ica_engine.estimators.diagnostics.stability import compute_stability

from ...support import compute_correlations, make_mixture


def make_half_gaussian_mixture(seed):
    """Return a mixture of four Laplace and four Gaussian sources, and the Laplace sources."""
    rng = np.random.default_rng(seed)
    S = np.hstack([rng.laplace(size=(5000, 4)), rng.normal(size=(5000, 4))])
    return S @ rng.normal(size=(8, 8)), S[:, :4]


@pytest.mark.parametrize("seed", range(3))
def test_only_nongaussian_components_are_identifiable_and_they_are_stable(seed):
    X, laplace_sources = make_half_gaussian_mixture(seed)
    ica = FastICA(n_restarts=20).fit(X)
    is_laplace = compute_correlations(ica.transform(X), laplace_sources).max(axis=0) > 0.95
    assert is_laplace.sum() == 4
    np.testing.assert_array_equal(ica.identifiable_, is_laplace)
    assert ica.stability_[is_laplace].min() > 0.9


def test_gaussian_data_warns_and_has_low_stability():
    X = np.random.default_rng(0).normal(size=(3000, 8))
    with pytest.warns(UserWarning, match="No component is identifiable"):
        ica = FastICA(n_restarts=10).fit(X)
    assert 0 <= ica.stability_.min() <= ica.stability_.mean() < 0.8


def test_stability_equals_icasso_index_for_separated_clusters():
    rng = np.random.default_rng(0)
    runs = np.eye(5) + rng.normal(size=(30, 5, 5)) * np.linspace(0.02, 0.15, 5)[:, None]
    runs[0] = np.eye(5)
    runs /= np.linalg.norm(runs, axis=2, keepdims=True)
    runs[1:] = [rng.permutation(run) * rng.choice([-1, 1], (5, 1)) for run in runs[1:]]
    similarity = abs(np.concatenate(runs) @ np.concatenate(runs).T)
    labels = cut_tree(linkage(squareform(1 - similarity, checks=False), "average"), 5)[:, 0]
    expected = [
        similarity[np.ix_(in_cluster, in_cluster)].mean()
        - similarity[np.ix_(in_cluster, ~in_cluster)].mean()
        for in_cluster in labels == labels[:5, None]
    ]
    np.testing.assert_allclose(compute_stability(runs[0], runs[1:]), expected, atol=0.01)


def test_components_found_only_by_the_selected_run_are_unstable():
    rotated = np.eye(3)
    rotated[:2, :2] = np.array([[1, 1], [1, -1]]) / 2**0.5
    other_runs = np.stack([rotated] * 30 + [np.full((3, 3), np.nan)])
    stability = compute_stability(np.eye(3), other_runs)
    assert stability[:2].max() < 0.75
    assert stability[2] == pytest.approx(1, abs=1e-5)


def test_single_restart_sets_no_stability_attribute():
    X = make_mixture().X
    assert not hasattr(FastICA(n_restarts=2).fit(X).set_params(n_restarts=1).fit(X), "stability_")


@pytest.mark.parametrize(("seed", "max_components"), [(0, 10), (1, 7), (2, 6)])
def test_sweep_finds_six_sources_in_twenty_noisy_channels(seed, max_components):
    X = make_mixture(6, 4000, 20, seed).X + 0.5 * np.random.default_rng(9).normal(size=(4000, 20))
    sweep = stability_sweep(FastICA(n_restarts=8), X, range(2, max_components + 1))
    assert sweep.best == sweep.n_reliable.max() == 6
    assert sweep.n_components.tolist() == list(range(2, max_components + 1))


def test_sweep_stops_at_the_rank_and_warns_if_no_component_is_reliable():
    with pytest.warns(RankWarning):
        sweep = stability_sweep(FastICA(n_restarts=4), make_mixture(3, 2000, 6).X, [2, 5, 9])
    assert (sweep.best, sweep.n_components.tolist()) == (3, [2, 3])
    noise = np.random.default_rng(0).normal(size=(2000, 6))
    with pytest.warns(IdentifiabilityWarning, match="No component is reliable"):
        assert stability_sweep(FastICA(n_restarts=4), noise, range(1, 4)).best == 0
    with pytest.raises(ValueError, match="n_restarts must be above 1"):
        stability_sweep(FastICA(), noise, [2, 3])
    with pytest.raises(ValueError, match="has no stability_"):
        stability_sweep(MixtureICA(n_restarts=2), noise, [2, 3])


def test_bootstrap_lowers_the_stability_of_gaussian_components_only(monkeypatch):
    """With two Laplace and two Gaussian sources, restarts agree on a sampling artifact.

    Laplace components: with tanh, FastICA's asymptotic variance is 3.27 / n_samples toward each
    Gaussian source and 1.26 / n_samples toward the other Laplace source (Tichavský, Koldovský and
    Oja, 2006). At 3,000 samples, the agreement between resamples is then 0.997 and their mean
    absolute correlation with the other components 0.033, so the expected stability is 0.964.

    Gaussian components: their stability depends on the accidental structure of each sample, so only
    the mean over seeds can be bounded. Over 300 seeds it is 0.94 ± 0.09 from restarts and
    0.72 ± 0.08 from the bootstrap (mean ± standard deviation). With 16 seeds, both means are at
    least four standard errors from 0.8, the threshold of `stability_sweep`.
    """
    options = {"n_restarts": 40, "tol": 1e-6}
    laplace_bootstrap, gaussian_bootstrap, gaussian_restarts, batching_errors = [], [], [], []
    for seed in range(16):
        rng = np.random.default_rng(seed)
        S = np.hstack([rng.laplace(size=(3000, 2)), rng.normal(size=(3000, 2))])
        X = S @ rng.normal(size=(4, 4))
        restarted = FastICA(**options).fit(X)
        batched = FastICA(bootstrap=True, **options).fit(X)
        with monkeypatch.context() as patch:
            patch.setattr(FastICA, "_traits", batched._traits._replace(supports_batches=False))
            sequential = FastICA(bootstrap=True, **options).fit(X)
        np.testing.assert_array_equal(batched.components_, restarted.components_)
        is_laplace = restarted.identifiable_
        assert is_laplace.sum() == 2
        assert batched.stability_[is_laplace].min() > batched.stability_[~is_laplace].max()
        laplace_bootstrap.append(batched.stability_[is_laplace])
        gaussian_bootstrap.append(batched.stability_[~is_laplace])
        gaussian_restarts.append(restarted.stability_[~is_laplace])
        batching_errors.append(abs(batched.stability_ - sequential.stability_).max())

    assert np.mean(laplace_bootstrap) == pytest.approx(0.964, abs=0.01)
    assert np.min(laplace_bootstrap) > 1 - 2 * (1 - 0.964)
    assert np.mean(gaussian_bootstrap) < 0.8 < np.mean(gaussian_restarts)
    # Batching changes only the rounding. For one seed in ten, that sends a run to another fixed
    # point in the Gaussian plane. One of 41 runs rotated by 45° changes the index by up to 0.035.
    assert np.median(batching_errors) < 1e-3
    assert max(batching_errors) < 2 * 0.035
    with pytest.raises(ValueError, match="above 1 for a bootstrap"):
        FastICA(bootstrap=True).fit(X)


def test_stability_memory_is_linear_in_the_restart_count():
    def measure_peak_bytes(restart_count):
        others = np.tile(np.eye(2), (restart_count, 1, 1))
        tracemalloc.start()
        try:
            np.testing.assert_allclose(compute_stability(np.eye(2), others), 1)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_bytes(4000) < 5 * measure_peak_bytes(1000)
