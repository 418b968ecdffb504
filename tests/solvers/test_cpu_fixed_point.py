"""The Numba loops of FastICA against their Array API references, the two `step` functions."""

from functools import partial

import numpy as np
import pytest

from ica_engine import solvers
from ica_engine.backends.loop import while_loop
from ica_engine.chunking.batches import stack_recordings
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments.dispatch import Samples
from ica_engine.reductions.moments.reference import compute_second_moments
from ica_engine.solvers._interface import StoppingCriteria
from ica_engine.solvers.fixed_point import cpu, deflation, symmetric
from ica_engine.solvers.fixed_point.update import FastICAState


def make_whitened(n, n_samples, seed=0, envelope=0.0):
    """A shared `envelope` makes the sources dependent, so that convergence needs momentum."""
    rng = np.random.default_rng(seed)
    scale = np.exp(envelope * rng.normal(size=(n_samples, 1)))
    X = scale * rng.laplace(size=(n_samples, n)) @ rng.normal(size=(n, n))
    return np.ascontiguousarray(solvers.whiten(X).white.T, np.float32)


def make_state(n_batch, n):
    unmixing = np.linalg.qr(np.random.default_rng(1).normal(size=(n_batch, n, n)))[0]
    n_iter, error = np.zeros(n_batch, np.int32), np.ones(n_batch)
    return symmetric.init(FastICAState(unmixing, 0 * unmixing[..., 0], n_iter, error), None, False)


def assert_steps_match(samples, contrast, n_batch, n_steps):
    """Compare one step at a time from the same state. Return each step's gain from momentum."""
    state, gains = make_state(n_batch, samples.whitened.shape[0]), []
    for max_iter in range(1, n_steps + 1):
        criteria = StoppingCriteria(0.0, max_iter)
        actual = cpu.advance_state(state, samples, contrast, criteria, None)
        state = symmetric.step(state, samples, contrast, criteria)
        pairs = zip(sum(map(tuple, actual), ()), sum(map(tuple, state), ()), strict=True)
        for array, expected in pairs:
            np.testing.assert_allclose(array, expected, atol=2e-3)
        _, update, step = state.momentum
        gains.append(np.linalg.norm(step, axis=(1, 2)) / np.linalg.norm(update, axis=(1, 2)))
    return np.array(gains)


@pytest.mark.parametrize("n", [1, 2, 5, 16, 37, 40])
@pytest.mark.parametrize(
    "contrast", [Contrast(), Contrast("logcosh", 1.5), Contrast("exp"), Contrast("cube")], ids=repr
)
def test_steps_match_reference(n, contrast):
    with np.errstate(invalid="ignore"):  # one component has no update
        assert_steps_match(Samples(make_whitened(n, 1001)), contrast, 3, 3)


@pytest.mark.parametrize(
    ("n", "envelope", "max_iter"), [(1, 0, 9), (2, 0, 9), (7, 0, 3), (9, 1, 12)]
)
def test_deflation_matches_reference(n, envelope, max_iter):
    arrays = [make_whitened(n, length, length, envelope) for length in (1001, 900)]
    samples, criteria = (
        Samples(stack_recordings(arrays, 1, arrays[0])),
        StoppingCriteria(1e-4, max_iter),
    )
    initial = make_state(2, n).iterate
    actual = cpu.solve_deflation(initial, samples, Contrast(), criteria, None)
    expected = while_loop(
        partial(deflation.step, contrast=Contrast(), criteria=criteria),
        deflation.init(initial, criteria, False),
        partial(deflation.should_continue, criteria=criteria),
        operands=[samples],
    )
    for array, expected_array in zip(actual, expected.iterate, strict=True):
        np.testing.assert_allclose(array, expected_array, atol=2e-3)


def test_deflation_leaves_finished_and_invalid_elements_unchanged():
    state, samples = make_state(3, 4).iterate, Samples(make_whitened(4, 2000))
    state.unmixing[0, 2, 0], state.convergence_error[1] = np.nan, 0
    result = cpu.solve_deflation(state, samples, Contrast(), StoppingCriteria(1e-4, 200), None)
    np.testing.assert_array_equal(result.unmixing[:2], state.unmixing[:2])
    assert result.n_iter.astype(bool).tolist() == [False, False, True]


def test_momentum_and_damping_match_reference():
    gaussian = solvers.whiten(np.random.default_rng(0).normal(size=(500, 8))).white.T
    arrays = [make_whitened(8, 500, envelope=1.0), gaussian.astype(np.float32)]
    gains = assert_steps_match(Samples(stack_recordings(arrays, 2, gaussian)), Contrast(), 4, 14)
    assert gains.max() > 1.5
    assert gains.min() == pytest.approx(0.5)


def test_padded_subsamples_match_reference():
    arrays = [make_whitened(4, 2 * length, length)[:, ::2] for length in (900, 1000, 777)]
    batch = stack_recordings(arrays, 1, arrays[0])
    assert_steps_match(Samples(batch, covariance=compute_second_moments(batch)), Contrast(), 3, 4)


def test_elements_stop_independently_and_report_steps():
    state, samples, steps = make_state(3, 4), Samples(make_whitened(4, 2000)), []
    state.momentum.lookahead[1, 0, 0] = np.nan
    criteria = StoppingCriteria(1e-6, 100)
    final = cpu.advance_state(state, samples, Contrast(), criteria, lambda: steps.append(1)).iterate
    assert (final.convergence_error < 1e-6).tolist() == [True, False, True]
    assert final.n_iter[1] == 0
    assert len(steps) == final.n_iter.max() < 20
