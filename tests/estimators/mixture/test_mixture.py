"""`MixtureICA` against known regimes, formulas and the other backends."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

from asv_bench.accuracy.mixture_eeg import split_recording
from asv_bench.launch_count.arrays import COUNTS
from asv_bench.launch_count.stand_in import use_stand_in
from ica_engine import MixtureICA, fit_many, load, plot
from ica_engine.backends.arrays import to_host

from ...support import SAVED_MODELS, assert_recovers, get_data_file
from .regimes import compute_true_densities, make_regimes, match_models

X, S, MIXING, LABELS = make_regimes()


@pytest.fixture(scope="module")
def model():
    return MixtureICA().fit(X)


@pytest.mark.parametrize("layout", ["blocks", "interleaved"])
@pytest.mark.parametrize("seed", range(2))
def test_two_regimes_are_recovered_and_assigned(layout, seed):
    X, _, mixing, labels = make_regimes(8, 60_000, layout, seed)
    model = MixtureICA().fit(X)
    models, error = match_models(model, mixing)
    assert error < 0.015
    assert np.mean(model.predict(X) == models[labels]) > 0.9
    assert model.converged_
    assert model.identifiable_.all()


def test_smoothing_assigns_regimes_with_equal_covariances():
    X, _, mixing, labels = make_regimes(4, 20_000, transform_mixing=lambda A: np.linalg.qr(A).Q)
    model = MixtureICA().fit(X)
    models, error = match_models(model, mixing)
    assert error < 0.03
    assert np.mean(model.predict(X) == models[labels]) < 0.8
    assert np.mean(model.predict(X, smooth=201) == models[labels]) > 0.97
    assert_allclose(model.predict_proba(X, smooth=10**9).sum(axis=1), 1)


def test_density_integrates_to_one():
    rng = np.random.default_rng(0)
    sources = np.c_[rng.exponential(size=4000), rng.uniform(-2, 2, 4000)]
    mixing = np.array([[[1, 0.5], [-0.3, 1]], [[-2, 1], [0.5, 1.5]]])
    model = MixtureICA().fit(np.einsum("tij,tj->ti", mixing[LABELS], sources) + LABELS[:, None])
    axis, step = np.linspace(-20, 20, 600, retstep=True)
    grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
    assert np.exp(model.score_samples(grid)).sum() * step**2 == pytest.approx(1, abs=0.01)


def test_held_out_score_approaches_the_true_likelihood_and_selects_two_models():
    X, _, mixing, _ = make_regimes(3, 16_000, "interleaved")
    training, held_out = np.split(X, 2)
    densities = compute_true_densities(held_out, mixing)
    one, two, three = (MixtureICA(n).fit(training).score(held_out) for n in (1, 2, 3))
    assert two == pytest.approx(np.log(densities.mean(axis=0)).mean(), abs=0.02)
    assert one + 0.05 < two > three - 0.005


def test_transform_gives_unit_variance_sources_in_each_regime(model):
    models, sources = match_models(model, MIXING)[0], model.transform(X, smooth=21)
    for regime, index in enumerate(models):
        rows = regime == LABELS
        assert_recovers(sources[rows], S[rows], above=0.97)
        expected = (X - model.means_[index]) @ model.components_[index].T
        assert_allclose(model.transform(X, labels=index), expected, atol=1e-10)
        assert_allclose(expected[rows].std(axis=0), 1, atol=0.05)
    assert_allclose(model.inverse_transform(model.transform(X), model.predict(X)), X, atol=1e-9)
    assert_allclose(model.predict_proba(X).mean(axis=0), model.weights_, atol=0.01)


def test_remove_subtracts_each_models_components_by_its_probability(model):
    expected, probabilities = X.copy(), model.predict_proba(X)
    for index, component in (0, 1), (1, 2):
        source = probabilities[:, index] * model.transform(X, labels=index)[:, component]
        expected -= np.outer(source, model.mixing_[index, :, component])
    assert_allclose(model.remove(X, {0: 1, 1: [2]}), expected, atol=1e-9)
    assert_allclose(model.remove(X, np.eye(2, 3, 1, dtype=bool)), expected, atol=1e-9)
    assert_array_equal(model.remove(X, []), X)


def test_shared_source_has_one_index_and_is_removed_from_both_regimes():
    def share_first_column(mixing):
        mixing[1, :, 0] = mixing[0, :, 0]
        return mixing

    X, S, mixing, _ = make_regimes(5, 10_000, transform_mixing=share_first_column)
    model = MixtureICA().fit(X)
    index = abs(S[:, 0] @ model.transform(X, smooth=31)).argmax()
    artifact = np.outer(S[:, 0], mixing[0, :, 0])
    assert np.std(model.remove(X, index, smooth=31) - (X - artifact)) < 0.15 * np.std(artifact)


def test_skew_sign_and_restarts():
    X = np.einsum("tij,tj->ti", MIXING[LABELS], abs(S))
    model = MixtureICA(sign="skew", n_restarts=2).fit(X)
    for index in range(2):
        sources = model.transform(X[model.predict(X) == index], labels=index)
        assert np.mean(sources**3, axis=0).min() > 1


def test_every_backend_agrees_with_numpy(model, asarray):
    data = asarray(X)
    actual = MixtureICA().fit(data)
    assert type(actual.components_) is type(actual.predict_proba(data)) is type(data)
    assert actual.score(data) == pytest.approx(model.score(X), abs=2e-3)
    assert np.mean(to_host(actual.predict(data, smooth=5)) == model.predict(X, smooth=5)) > 0.99
    assert_allclose(to_host(model.remove(data, [0])), model.remove(X, [0]), atol=1e-9)
    assert_allclose(to_host(model.transform(data)), model.transform(X), atol=1e-9)


def test_cupy_route_agrees_with_numpy_within_the_operation_budget(model):
    with use_stand_in() as cupy:
        data = cupy.asarray(X)
        COUNTS.reset_counts()
        actual = MixtureICA().fit(data)
        assert COUNTS.operations["mixture_terms"] >= actual.n_iter_
        assert COUNTS.operations.total() <= 300 + 10 * actual.n_iter_
        assert np.mean(actual.predict(data, smooth=5).get() == model.predict(X, smooth=5)) > 0.99
        assert np.std(actual.remove(data, [0]).get() - model.remove(X, [0])) < 0.05


def test_fit_many_and_saving_reproduce_the_fit(model, tmp_path):
    fit_many(MixtureICA(), [X[:1000], X])[1].save(tmp_path / "model.npz")
    assert_array_equal(load(tmp_path / "model.npz").predict_proba(X), model.predict_proba(X))


def test_format_1_file_assigns_the_regimes_that_it_was_fitted_to():
    loaded = load(SAVED_MODELS / "mixtureica-format-1.npz")
    # It was fitted to Laplace sources, mixed by the identity and then by [[3, 3], [-1, 1]] plus 10.
    assert loaded.predict([[0.0, 0.0], [10.0, 10.0]]).tolist() == [0, 1]
    assert match_models(loaded, [np.eye(2), np.array([[3, 3], [-1, 1]])])[1] < 0.03
    assert loaded.score([[0.0, 0.0]]) == pytest.approx(np.log(0.6 / 4), abs=0.3)


def test_plot_stacks_the_mean_probabilities_over_time():
    probabilities = np.repeat([[0.25, 0.75], [np.nan, np.nan], [1, 0]], 1000, axis=0)
    ax = plot.model_probabilities(probabilities, fs=100, ax=Figure().subplots())
    points = [(5, 0.2), (5, 0.3), (15, 0.1), (25, 0.9)]
    first_area = ax.collections[0].get_paths()[0]
    assert first_area.contains_points(points).tolist() == [True, False, False, True]
    with pytest.raises(ValueError, match="rows that sum to 1"):
        plot.model_probabilities(probabilities.T[:, :1000], ax=ax)


def test_three_models_generalize_on_eeg():
    get_data_file("eeglab_data.set")
    training, held_out = split_recording()
    # jamica 0.4.0 gives -0.284 after 1,000 iterations.
    assert MixtureICA(3).fit(training).score(held_out) > -0.284
