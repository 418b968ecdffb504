"""GeneticICA against known sources."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import check_estimator

from asv_bench.benchmarks.genetic import compute_reference_dependence, make_experiments
from ica_engine import ICA, FastICA, GeneticICA, load
from ica_engine.estimators.genetic.solver import schedule_round_robin
from ica_engine.metrics import amari_index, r_sn

from ...support import SAVED_MODELS, assert_recovers, get_data_file, make_mixture

MIXING = np.array([[0.44, -0.53], [0.8, 0.3]])


def compute_snr(S, model=None):
    return r_sn((model or GeneticICA()).fit_transform(S @ MIXING.T), S)


def make_bursts_and_sine(n_samples=4000):
    rng = np.random.default_rng(0)
    bursts = rng.normal(size=n_samples) * np.repeat(rng.uniform(size=n_samples // 100) ** 4, 100)
    return np.c_[bursts, np.sin(np.arange(n_samples))]


def test_r_sn_matches_its_formula():
    rng = np.random.default_rng(0)
    S = rng.laplace(size=(500, 2)) + 3
    outputs = -7 * (S + rng.normal(size=S.shape) * [0.01, 2])
    s, y = S - S.mean(axis=0), outputs - outputs.mean(axis=0)
    error = s - y * (s * y).sum(axis=0) / (y * y).sum(axis=0)
    expected = 10 * np.log10((s**2).mean(axis=0) / (error**2).mean(axis=0))
    np.testing.assert_allclose(r_sn(outputs[:, ::-1], S), expected, rtol=1e-6)


@pytest.mark.parametrize("index", range(3))
def test_snr_on_the_experiments_of_the_paper(index):
    get_data_file("speech_198.wav")
    S, mixing = list(make_experiments().values())[index]
    X = S @ mixing.T
    snr = [r_sn(GeneticICA(random_state=seed).fit_transform(X), S) for seed in range(20)]
    assert np.min(snr) > 30
    assert np.median(snr, axis=0).min() > 45


def test_six_sub_and_super_gaussian_sources():
    rng, t = np.random.default_rng(0), np.arange(20_000)
    heavy_tailed = rng.laplace(size=len(t)), rng.standard_t(5, len(t)), rng.exponential(size=len(t))
    S = np.c_[
        *heavy_tailed, rng.uniform(size=len(t)), np.sin(0.31 * t), np.sign(np.sin(0.0173 * t))
    ]
    assert_recovers(GeneticICA().fit_transform(S @ rng.normal(size=(6, 6))), S)


@pytest.mark.parametrize("seed", range(3))
def test_unassisted_search_separates_two_sources(seed):
    assert (
        compute_snr(make_bursts_and_sine(), GeneticICA(assisted=False, random_state=seed)).min()
        > 30
    )


def test_unassisted_sweeps_separate_three_sources():
    S = np.c_[make_bursts_and_sine(), np.sign(np.sin(0.0173 * np.arange(4000)))]
    X = S @ make_mixture(3).mixing
    assert_recovers(GeneticICA(assisted=False).fit_transform(X), S)


@pytest.mark.parametrize("n_rows", [2, 5, 8])
def test_round_robin_has_each_pair_once_in_disjoint_rounds(n_rows):
    rounds = schedule_round_robin(n_rows)
    assert all(len(np.unique(pairs)) == pairs.size for pairs in rounds)
    assert sorted(map(tuple, rounds.reshape(-1, 2))) == list(combinations(range(n_rows), 2))


def test_correlated_sources_are_not_decorrelated():
    S = make_bursts_and_sine()
    is_large = abs(S[:, 0]) > 0.3
    S[is_large, 0] += 0.5 * S[is_large, 1]
    assert np.corrcoef(S.T)[0, 1] > 0.1
    assert compute_snr(S).min() > compute_snr(S, FastICA()).min() + 10


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["short", "outliers", "rounded"])
def test_search_does_not_degrade_the_initial_solution(kind, seed):
    rng = np.random.default_rng(seed)
    first = rng.standard_cauchy(2000) if kind == "outliers" else rng.laplace(size=2000)
    S = np.c_[first, rng.uniform(-2, 2, 2000)]
    X = np.round(8 * S @ [[1, 0.3], [0.05, 1]]) if kind == "rounded" else S @ MIXING.T
    actual, initial = (r_sn(model.fit_transform(X), S).min() for model in (GeneticICA(), ICA()))
    assert actual > min(initial - 3, 30)


@pytest.mark.parametrize("seed", range(3))
def test_phase_locked_sources_are_recovered(seed):
    t = np.arange(2000) / 250
    harmonics = np.c_[np.sin(10 * np.pi * t), np.sin(20 * np.pi * t + 1)]
    waves = np.c_[np.sin(2 * t), np.sign(np.sin(3 * t)), t % 1]
    for S in harmonics, waves:
        assert_recovers(
            GeneticICA().fit_transform(S @ make_mixture(S.shape[1], seed=seed).mixing), S
        )


def test_sources_without_kurtosis_are_separated():
    rng = np.random.default_rng(0)
    S = (rng.uniform(size=(4000, 2)) < 0.2113) + 0.2 * rng.normal(size=(4000, 2))  # no kurtosis
    assert compute_snr(S).min() > 28
    with pytest.warns(UserWarning):  # noqa: PT030
        assert compute_snr(S, FastICA(fun="cube")).min() < 20


@pytest.mark.parametrize("n_sources", [2, 3, 4])
@pytest.mark.parametrize(
    "draw",
    [
        lambda rng, shape: rng.binomial(4, 0.5, shape),
        lambda rng, shape: rng.poisson(1, shape),
        lambda rng, shape: rng.random(shape) < 0.05,
    ],
    ids=["binomial", "Poisson", "rare events"],
)
def test_sums_of_discrete_sources_are_not_selected(draw, n_sources):
    rng = np.random.default_rng(0)
    S = draw(rng, (2000, n_sources)) * 1.0
    model = GeneticICA()
    assert r_sn(model.fit_transform(S @ rng.normal(size=(n_sources, n_sources))), S).min() > 30
    assert model.identifiable_.all()


def test_discrete_sources_with_integer_mixtures_are_recovered():
    S = np.random.default_rng(0).choice([-3.0, -1, 1, 3], (2000, 2))
    assert r_sn(GeneticICA().fit_transform(S @ [[2, 1], [1, 1]]), S).min() > 40


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("stay_in_jax", [False, True])
def test_jax_agrees_with_numpy(monkeypatch, stay_in_jax):
    X, model = make_mixture(2).X, GeneticICA(population=4, max_iter=3, assisted=False)
    expected = model.fit(X).components_
    if stay_in_jax:
        monkeypatch.setattr("ica_engine.backends.utils.is_jax_on_cpu", lambda *_: False)
    actual = model.set_params(backend="jax").fit(X).components_
    np.testing.assert_allclose(actual, expected, rtol=1e-4)


def test_the_bootstrap_helps_short_signals():
    def compute_mean_snr(**options):
        model = GeneticICA(assisted=False, population=20, **options)
        return np.mean([compute_snr(make_mixture(2, 200, seed=seed).S, model) for seed in range(6)])

    assert compute_mean_snr(bootstrap_length=5000) > compute_mean_snr() + 2


def test_history_decreases_to_the_fitness_of_the_result():
    X = make_bursts_and_sine() @ MIXING.T
    model = GeneticICA(assisted=False).fit(X)
    history = model.fitness_history_
    assert history.shape == (model.n_iter_,)
    assert (np.diff(history) <= 0).all()
    # Bins start at an output's minimum, so the fitness depends a little on its sign.
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])[..., None]
    assert (
        abs(compute_reference_dependence(X, signs * model.components_) - history[-1]).min() < 1e-3
    )


def test_output_correlation_is_bounded_with_an_outlier():
    X = make_mixture(2).X
    X[0] = 1e4
    for seed in range(3):
        actual = GeneticICA(assisted=False, reject=None, random_state=seed).fit_transform(X)
        assert abs(np.corrcoef(actual.T)[0, 1]) < 0.801


@pytest.mark.parametrize("length", [16, 120])
def test_chromosome_lengths(length):
    assert compute_snr(make_bursts_and_sine(), GeneticICA(chromosome_length=length)).min() > 30


def test_restarts_report_nonconvergence_at_max_iter():
    with pytest.warns(ConvergenceWarning, match="max_iter=2 "):
        model = GeneticICA(max_iter=2, n_restarts=3).fit(make_mixture(3).X)
    assert model.restarts_.converged.tolist() == [False] * 3
    assert model.fitness_history_.shape == (2,)
    assert model.stability_.shape == (3,)
    assert amari_index(model.restarts_.components, model.mixing_).max() < 1e-3


@pytest.mark.parametrize(
    "option",
    [
        {"population": 1},
        {"chromosome_length": 42},
        {"crossover": 1.1},
        {"mutation": "0.1"},
        {"bootstrap_length": True},
        {"assisted": "no"},
    ],
    ids=str,
)
def test_invalid_parameters_are_named(option):
    with pytest.raises(ValueError, match=f"{next(iter(option))} must be"):
        GeneticICA(**option).fit(make_mixture().X)


def test_oversized_population_raises_memory_error():
    with pytest.raises(MemoryError, match="population"):
        GeneticICA(population=10**8).fit(make_mixture().X)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_scikit_learn_checks():
    check_estimator(GeneticICA(2, population=4, max_iter=2))


def test_format_1_file_loads():
    model = load(SAVED_MODELS / "geneticica-format-1.npz")
    X, S, _ = make_mixture(2)
    assert_recovers(model.transform(X), S)
    assert model.fitness_history_.shape == (model.n_iter_,)
