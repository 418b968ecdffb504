"""`while_loop` narrows a `PaddedBatch` operand as the batch elements finish."""

from typing import NamedTuple

import numpy as np
import pytest

from ica_engine.backends.arrays import Array, to_host
from ica_engine.backends.loop import while_loop
from ica_engine.chunking.batches import stack_recordings
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments.dispatch import Samples, compute_moments

N_CHANNELS = 3
# No order by index, ties, and elements that are finished before the first step of either loop.
OUTER_STEPS = np.array([2, 0, 4, 1, 4, 3])
INNER_STEPS = np.array([3, 2, 1, 4, 0, 2])


class State(NamedTuple):
    rows: Array  # (n_batch, 2, N_CHANNELS)
    remaining_steps: Array  # (n_batch,), as is `inner_steps`
    inner_steps: Array


def has_remaining_steps(state):
    return state.remaining_steps > 0


def step_inner(state, samples):
    mean_g_z = compute_moments(samples, state.rows, Contrast()).mean_g_z
    return State(state.rows + mean_g_z, state.remaining_steps - 1, state.inner_steps)


def step_outer(state, samples):
    inner = state._replace(remaining_steps=state.inner_steps)
    rows = while_loop(step_inner, inner, has_remaining_steps, operands=[samples]).rows
    # The inner loop must leave `samples` at the outer loop's batch size.
    rows = rows * compute_moments(samples, rows, Contrast()).mean_g_prime[..., None]
    return State(rows, state.remaining_steps - 1, state.inner_steps)


def solve_element(whitened, rows, n_outer_steps, n_inner_steps):
    for _ in range(n_outer_steps):
        for _ in range(n_inner_steps):
            rows = rows + np.tanh(rows @ whitened) @ whitened.T / whitened.shape[1]
        rows = rows * np.mean(1 - np.tanh(rows @ whitened) ** 2, axis=1, keepdims=True)
    return rows


@pytest.mark.parametrize(
    ("lengths", "n_copies"),
    [([50] * 6, 1), ([50, 31, 64, 17, 40, 63], 1), ([31, 64, 17], 2)],
    ids=["unpadded", "padded", "padded with restarts"],
)
def test_nested_loops_match_a_loop_over_the_elements(asarray, lengths, n_copies):
    rng = np.random.default_rng(0)
    recordings = [rng.laplace(size=(N_CHANNELS, length)) for length in lengths]
    rows = rng.normal(size=(len(OUTER_STEPS), 2, N_CHANNELS))
    elements = [whitened for whitened in recordings for _ in range(n_copies)]
    expected = list(map(solve_element, elements, rows, OUTER_STEPS, INNER_STEPS))

    initial = State(*map(asarray, (rows, OUTER_STEPS, INNER_STEPS)))
    samples = Samples(stack_recordings(recordings, n_copies, initial.rows))
    actual = while_loop(step_outer, initial, has_remaining_steps, operands=[samples])

    np.testing.assert_allclose(to_host(actual.rows), expected, rtol=1e-10)
    np.testing.assert_array_equal(to_host(actual.remaining_steps), 0)
    np.testing.assert_array_equal(to_host(actual.inner_steps), INNER_STEPS)
