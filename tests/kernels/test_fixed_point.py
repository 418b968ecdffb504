"""The kernels of symmetric FastICA and of its saddle-point test, against the Array API solver."""

import numpy as np
import pytest

from ica_engine import solvers
from ica_engine.backends.arrays import asarray_like, to_host
from ica_engine.backends.cuda import Gpu
from ica_engine.backends.host_state import download_tree
from ica_engine.chunking.batches import stack_recordings
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments import pairs, reference
from ica_engine.solvers._interface import StoppingCriteria
from ica_engine.solvers.fixed_point import cuda, cuda_launch, solver

from ..support import make_mixture

CRITERIA = StoppingCriteria(1e-6, 200)


@pytest.fixture(autouse=True)
def skip_verification(monkeypatch):
    """test_references.py runs it once for each kernel. Here it would double the time."""
    monkeypatch.setattr(Gpu, "verify_kernel", lambda *_: None)


@pytest.fixture(params=["fastica_solve", "fastica_update"])
def kernel_name(request):
    if request.param == "fastica_update":
        request.getfixturevalue("separate_passes")
    return request.param


def make_whitened(n_channels, n_samples, seed=0):
    X = make_mixture(n_channels, n_samples, seed=seed).X
    return np.ascontiguousarray(solvers.whiten(X).white.T, np.float32)


def draw_initial(n_restarts, n_channels):
    return np.random.default_rng(1).normal(size=(n_restarts, n_channels, n_channels))


def solve_on(device_array, whitened, initial, criteria=CRITERIA, **options):
    if isinstance(whitened, list):
        whitened = stack_recordings(whitened, 1, device_array)
    else:
        whitened = asarray_like(whitened, device_array)
    options = solver.FastICAOptions(criteria, **options)
    return download_tree(solver.solve(whitened, asarray_like(initial, device_array), options))


def assert_same_iterates(device_array, *args, **options):
    """Both routes take the same steps, so only float32 rounding separates their results."""
    actual = solve_on(device_array, *args, **options)
    expected = solve_on(np.zeros(1), *args, **options)
    np.testing.assert_array_equal(actual.n_iter, expected.n_iter)
    np.testing.assert_allclose(actual.unmixing, expected.unmixing, atol=1e-4)
    np.testing.assert_allclose(actual.objective, expected.objective, rtol=1e-4)
    return actual


def list_launches(gpu):
    return [kernel.name for kernel in gpu.launched]


def test_restarts_that_finish_at_different_iterations_follow_the_reference(on_gpu, kernel_name):
    # So few samples converge slowly, which takes the steps with momentum.
    result = assert_same_iterates(on_gpu[1], make_whitened(6, 150), draw_initial(3, 6))
    assert result.n_iter.min() + 4 < result.n_iter.max()
    products = result.unmixing @ result.unmixing.mT
    np.testing.assert_allclose(products, np.broadcast_to(np.eye(6), products.shape), atol=1e-11)


@pytest.mark.parametrize("contrast", [Contrast("logcosh", 2.0), Contrast("cube")], ids=str)
def test_padding_of_a_batch_does_not_count(on_gpu, kernel_name, contrast):
    recordings = [make_whitened(3, length, seed=length) for length in (700, 333)]
    assert_same_iterates(on_gpu[1], recordings, draw_initial(2, 3), contrast=contrast)


def test_panels_follow_the_reference_across_passes(on_gpu, monkeypatch):
    panels = {key: value for key, value in cuda.STAGE_KERNELS.items() if value.has_panels}
    monkeypatch.setattr(cuda, "STAGE_KERNELS", panels)
    gpu, device_array = on_gpu
    monkeypatch.setattr(gpu, "has_tensor_cores", False)
    # With too few phases for an update, the restarts get out of step and skip passes.
    monkeypatch.setattr(cuda_launch, "_PHASES_PER_PASS", 8)
    criteria = StoppingCriteria(1e-7, 2)
    assert_same_iterates(device_array, make_whitened(9, 700), draw_initial(2, 9), criteria)


def test_subsample_uses_its_covariance(on_gpu, kernel_name):
    assert_same_iterates(on_gpu[1], make_whitened(4, 17_000), draw_initial(1, 4))


def test_callable_contrast_uses_the_update_kernel(on_gpu):
    contrast = Contrast(lambda y: (y**3, 3 * y**2))
    assert_same_iterates(on_gpu[1], make_whitened(3, 500), draw_initial(2, 3), contrast=contrast)


def test_nan_restart_stops_and_leaves_the_others(on_gpu, kernel_name):
    recordings = [make_whitened(3, 400, seed) for seed in range(2)]
    recordings[0][1, 7] = np.nan
    result = solve_on(on_gpu[1], recordings, draw_initial(2, 3))
    assert np.isnan(result.convergence_error[0])
    assert result.n_iter[0] == 1
    assert result.convergence_error[1] < CRITERIA.tol


def test_max_iter_bounds_the_iterations_and_the_callbacks(on_gpu, kernel_name, monkeypatch):
    monkeypatch.setattr(cuda_launch, "_MAX_STEPS_PER_LAUNCH", 4)
    steps, arguments = [], (make_whitened(2, 200), draw_initial(2, 2), StoppingCriteria(0, 6))
    result = solve_on(on_gpu[1], *arguments, on_step=lambda: steps.append(None))
    assert result.n_iter.tolist() == [6, 6]
    assert len(steps) == 6


@pytest.mark.kernels
def test_iteration_is_at_most_two_launches(emulate, kernel_name):
    gpu, device_array = emulate()

    def count_launches(max_iter):
        gpu.launched.clear()
        solve_on(device_array, whitened, draw_initial(1, 2), StoppingCriteria(1e-7, max_iter))
        assert kernel_name in list_launches(gpu)
        return len(gpu.launched)

    whitened = make_whitened(2, 200)
    assert count_launches(2) - count_launches(1) == (2 if kernel_name == "fastica_update" else 0)


@pytest.mark.parametrize(
    ("n_channels", "lengths"),
    [(1, [1]), (5, [1025]), (64, [129]), (131, [70]), (3, [300, 257])],
    ids=str,
)
def test_pair_moments_match_the_reference(on_gpu, n_channels, lengths):
    rng = np.random.default_rng(0)
    arrays = [rng.laplace(size=(n_channels, length)).astype(np.float32) for length in lengths]
    unmixing = draw_initial(2, n_channels) / n_channels**0.5
    partner = np.tile(np.arange(n_channels), (2, 1))
    for row in partner:
        first, second = rng.permutation(n_channels)[: 2 * (n_channels // 3)].reshape(2, -1)
        row[first], row[second] = second, first
    host, device = arrays[0], asarray_like(arrays[0], on_gpu[1])
    if len(arrays) > 1:
        host, device = (stack_recordings(arrays, 1, array) for array in (host, device))
    actual, expected = (
        (
            module.compute_abs_covariance(whitened, unmixing),
            *module.compute_fourth_moments(whitened, unmixing, partner),
        )
        for module, whitened in ((pairs, device), (reference, host))
    )
    for actual_field, expected_field in zip(actual, expected, strict=True):
        np.testing.assert_allclose(to_host(actual_field), expected_field, rtol=1e-4, atol=1e-5)
