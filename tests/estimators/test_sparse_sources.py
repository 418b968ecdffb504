"""Spike trains and spatial maps, whose contrasts have plateaus and misleading optima."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.optimize import linear_sum_assignment
from sklearn import decomposition

from ica_engine import ICA, FastICA, metrics


def generate_spike_trains(seed, channel_count, density, noise=0.0, laplace_count=0):
    """Return the mixture and the mixing matrix of unit-variance sources."""
    rng = np.random.default_rng(seed)
    shape = (12_000, channel_count)
    sources = (rng.random(shape) < density) * rng.normal(size=shape)
    sources[:, :laplace_count] = rng.laplace(size=(shape[0], laplace_count))
    sources = sources / sources.std(axis=0) + noise * rng.normal(size=shape)
    mixing = rng.normal(size=(channel_count, channel_count))
    return sources @ mixing.T, mixing


@pytest.mark.parametrize(
    ("channel_count", "density", "noise", "laplace_count"),
    [(3, 0.002, 0, 0), (12, 0.002, 0, 0), (6, 0.002, 0.005, 0), (6, 0.005, 0, 3), (6, 0.3, 0, 0)],
)
def test_ica_separates_spike_trains(channel_count, density, noise, laplace_count):
    for seed in range(20, 23):
        X, mixing = generate_spike_trains(seed, channel_count, density, noise, laplace_count)
        model = ICA().fit(X)
        assert metrics.amari_index(model.components_, mixing) < 0.015
        assert model.n_iter_ < 400


@pytest.mark.parametrize("algorithm", ["parallel", "deflation"])
@pytest.mark.parametrize(("channel_count", "laplace_count"), [(4, 0), (12, 0), (6, 3)])
def test_exp_contrast_separates_spike_trains(algorithm, channel_count, laplace_count):
    for seed in range(20, 23):
        X, mixing = generate_spike_trains(seed, channel_count, 0.002, 0, laplace_count)
        model = FastICA(fun="exp", algorithm=algorithm).fit(X)
        assert metrics.amari_index(model.components_, mixing) < 0.03


def compute_worst_correlation(estimates, sources):
    count = sources.shape[1]
    matrix = abs(np.corrcoef(estimates.T, sources.T)[:count, count:])
    return matrix[linear_sum_assignment(-matrix)].min()


@pytest.mark.parametrize("seed", range(4))
def test_fastica_matches_scikit_learn_on_overlapping_maps(seed):
    """The sum and difference of two overlapping maps have the larger sum of squared contrasts."""
    rng, shape = np.random.default_rng(seed), (110, 110)
    pixels = np.indices(shape).reshape(2, -1).T
    centers = np.array([[20, 20], [23, 23], [60, 30], [30, 80], [80, 80], [90, 40]])
    maps = np.exp(-((pixels[:, None] - centers) ** 2).sum(axis=2) / 14)
    time_courses = gaussian_filter(rng.normal(size=(60, 6)), (1, 0))
    X = 3 * maps @ (time_courses / time_courses.std(axis=0)).T + rng.normal(size=(len(pixels), 60))
    peer = decomposition.FastICA(6, tol=1e-7, max_iter=1000, random_state=0).fit_transform(X)
    expected = compute_worst_correlation(peer, maps)
    assert compute_worst_correlation(FastICA(6).fit_transform(X), maps) > expected - 0.05


@pytest.mark.parametrize("seed", [18, 20])
def test_rounding_of_a_point_mass_loss_does_not_stall_the_line_search(seed):
    model = ICA().fit(generate_spike_trains(seed, 3, 0.002)[0])
    assert model.converged_
    assert model.n_iter_ < 400
