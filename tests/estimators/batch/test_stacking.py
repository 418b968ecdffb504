"""Stacks of recordings of one shape, against individual fits of the same recordings."""

import numpy as np
import pytest
from sklearn.base import clone

from ica_engine import ICA, FastICA, Infomax, fit_many
from ica_engine.estimators.batch import scheduler, stacking
from ica_engine.estimators.batch.fit_many import fit_recordings
from ica_engine.validation.warnings import capture_warnings

from ...support import assert_recovers

N_SAMPLES = 4500


def make_mixture(seed, n_sources=3, n_channels=3):
    rng = np.random.default_rng(seed)
    mixing = np.eye(n_sources, n_channels) + 0.4 * rng.normal(size=(n_sources, n_channels))
    return rng.laplace(size=(N_SAMPLES, n_sources)) @ mixing + rng.normal(size=n_channels)


def make_irregular_recordings():
    """Clean recordings, interleaved with one that fails each screening test."""
    rng = np.random.default_rng(0)
    glitch, dropout, constant, delayed = (make_mixture(seed) for seed in range(10, 14))
    glitch[700] += [300, -200, 100]
    dropout[1000:1600] = 0
    constant[:, 0] = 5
    delayed += 0.8 * np.roll(delayed, 7, axis=0)[:, [1, 2, 0]]
    rank_deficient = make_mixture(14, n_sources=2)
    irregular = [
        glitch,
        dropout,
        constant,
        delayed,
        rank_deficient,
        np.round(30 * rank_deficient),
        make_mixture(15) * [1e-9, 1, 1e9],
        make_mixture(16) * 1e200,
        rng.laplace(size=(N_SAMPLES, 2)) ** 3 @ rng.normal(size=(2, 3)) + make_mixture(17) ** 3,
    ]
    return [X for seed, other in enumerate(irregular) for X in (make_mixture(seed), other)]


@pytest.fixture
def stacked_indices(monkeypatch):
    """The indices of the recordings that remain in each stack."""
    indices, preprocess_stacks = [], scheduler.preprocess_stacks

    def record_indices(*arguments):
        stacks = preprocess_stacks(*arguments)
        indices.extend(stack.indices for stack in stacks)
        return stacks

    monkeypatch.setattr(scheduler, "preprocess_stacks", record_indices)
    return indices


def assert_equal_to_individual_fits(estimator, recordings):
    for X, outcome in zip(recordings, fit_recordings(estimator, recordings), strict=True):
        with capture_warnings() as warnings:
            expected, model = clone(estimator).fit(X), outcome.result
        assert list(map(repr, outcome.warnings)) == list(map(repr, warnings))
        assert vars(model).keys() == vars(expected).keys()
        np.testing.assert_array_equal(model.rejected_spans_, expected.rejected_spans_)
        np.testing.assert_array_equal(model.identifiable_, expected.identifiable_)
        np.testing.assert_allclose(model.mean_, expected.mean_, rtol=1e-6)
        np.testing.assert_allclose(model.restarts_.score, expected.restarts_.score, rtol=0.01)
        assert model.components_.dtype == expected.components_.dtype
        for product in (model.components_ @ expected.mixing_, expected.components_ @ model.mixing_):
            np.testing.assert_allclose(product, np.eye(len(product)), atol=5e-3)


@pytest.mark.parametrize(
    "estimator",
    [
        FastICA(tol=1e-7),
        FastICA(2, n_restarts=3, tol=1e-7),
        FastICA(reject=None, tol=1e-9),
        Infomax(n_restarts=2),
        ICA(),
        ICA(reject=None, n_restarts=2),
    ],
    ids=repr,
)
def test_irregular_recordings_get_the_results_of_fit(estimator, stacked_indices):
    assert_equal_to_individual_fits(estimator, make_irregular_recordings())
    assert 9 <= len(stacked_indices[0]) < 18


def test_weak_source_stays_in_the_stack_and_rounding_noise_leaves_it(stacked_indices):
    weak = make_mixture(0) @ np.array([[1, 1, 1], [1, -1, 1], [0, 0, 2e-3]])
    recordings = [make_mixture(1), weak, np.round(300 * make_mixture(2, n_sources=2))]
    assert_equal_to_individual_fits(FastICA(tol=1e-7), recordings)
    assert stacked_indices == [[0, 1]]


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_stack_keeps_the_dtype_of_fit(dtype, stacked_indices):
    recordings = [(500 * make_mixture(seed, 9, 9)).astype(dtype) for seed in range(3)]
    assert_equal_to_individual_fits(FastICA(tol=1e-7), recordings)
    assert stacked_indices == [[0, 1, 2]]


def test_stack_reports_model_violations_and_gaussian_outputs(stacked_indices):
    gaussian = np.random.default_rng(0).normal(size=(N_SAMPLES, 3))
    recordings = [make_mixture(0), make_irregular_recordings()[7], gaussian]
    clean, delayed, noise = fit_recordings(FastICA(), recordings)
    assert stacked_indices == [[0, 1, 2]]
    assert not clean.warnings
    assert clean.result.identifiable_.all()
    assert "ConvolutiveICA" in str(delayed.warnings[0])
    assert "Gaussian" in str(noise.warnings[0])


@pytest.mark.parametrize("has_kernels", [True, False])
def test_ica_batches_only_equal_lengths(has_kernels, monkeypatch):
    lengths, stack_recordings = [], scheduler.stack_recordings

    def record_lengths(arrays, *arguments):
        lengths.append([array.shape[1] for array in arrays])
        return stack_recordings(arrays, *arguments)

    monkeypatch.setattr(scheduler, "stack_recordings", record_lengths)
    if not has_kernels:
        monkeypatch.setattr("ica_engine.backends.native.get_kernel", lambda *_: None)
    recordings = [make_mixture(seed)[:length] for seed, length in enumerate([2000, 2010, 2000])]
    assert_equal_to_individual_fits(ICA(), recordings)
    assert lengths == [[2000, 2000], [2010]]


def test_ica_batch_rotates_the_pairs_that_fastica_cannot_separate():
    rng = np.random.default_rng(0)
    # A Bernoulli variable with this probability has zero kurtosis.
    sources = (rng.random((6, 3000, 3)) < 0.2113) + 0.3 * rng.normal(size=(6, 3000, 3))
    sources[::2] = rng.laplace(size=(3, 3000, 3))
    recordings = sources @ rng.normal(size=(6, 3, 3))
    for model, X, S in zip(fit_many(ICA(), recordings), recordings, sources, strict=True):
        assert_recovers(model.transform(X), S)


def test_solver_error_fails_only_its_recording():
    class SubGaussianErrorICA(ICA):
        def _solve(self, whitened, options):
            if (whitened.reference**4).mean(axis=(1, 2)).min() < 3:
                raise np.linalg.LinAlgError("Singular matrix")
            return super()._solve(whitened, options)

    uniform = np.random.default_rng(0).uniform(size=(N_SAMPLES, 3))
    outcomes = fit_recordings(SubGaussianErrorICA(), [make_mixture(0), uniform, make_mixture(1)])
    assert [isinstance(outcome.result, Exception) for outcome in outcomes] == [False, True, False]
    assert outcomes[2].result.converged_


def test_generator_may_overwrite_its_buffer():
    sources = np.random.default_rng(0).laplace(size=(4, N_SAMPLES, 3))
    recordings = sources @ np.random.default_rng(1).normal(size=(4, 3, 3))
    buffer = np.empty((N_SAMPLES, 3))
    models = fit_many(FastICA(), (np.add(X, 0, out=buffer) for X in recordings))
    for model, X, S in zip(models, recordings, sources, strict=True):
        assert_recovers(model.transform(X), S)


def test_several_stacks_keep_the_order_and_isolate_an_invalid_recording(monkeypatch):
    monkeypatch.setattr(stacking, "_STACK_VALUES", 3 * 3 * N_SAMPLES)
    recordings = [make_mixture(seed) for seed in range(10)]
    recordings[4][5, 1] = np.inf
    outcomes = fit_recordings(FastICA(), recordings)
    assert "infinity, first at row 5, column 1" in str(outcomes.pop(4).result)
    for outcome, X in zip(outcomes, recordings[:4] + recordings[5:], strict=True):
        np.testing.assert_allclose(
            outcome.result.components_, FastICA().fit(X).components_, atol=1e-4
        )
