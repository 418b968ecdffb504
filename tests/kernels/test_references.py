"""Each kernel against its Array API reference, at sizes that leave partial tiles."""

import numpy as np
import pytest
import scipy.linalg

from ica_engine.backends import linalg
from ica_engine.backends.arrays import asarray_like, to_host
from ica_engine.cli._check import KERNELS, check_kernels
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments.dispatch import Samples, compute_moments

CONTRASTS = [Contrast(), Contrast("logcosh", 1.7), Contrast("exp"), Contrast("cube")]
# dtype, tensor cores, restarts, rows of each, channels, samples
SHAPES = [
    *(("float32", False, *size) for size in [(1, 1, 1, 1), (1, 2, 2, 127), (30, 3, 3, 1301)]),
    *(("float32", False, *size) for size in [(2, 5, 5, 128), (1, 9, 9, 513), (3, 1, 17, 700)]),
    *(("float32", False, *size) for size in [(1, 64, 64, 131), (1, 65, 65, 300)]),
    *(("float64", False, *size) for size in [(1, 4, 4, 129), (5, 7, 7, 1025), (1, 16, 16, 77)]),
    *(("float64", False, *size) for size in [(2, 32, 32, 200), (1, 33, 33, 2311)]),
    *(("float32", True, *size) for size in [(1, 9, 9, 1301), (15, 10, 10, 1031)]),
    *(("float32", True, *size) for size in [(2, 17, 17, 1183), (1, 64, 64, 1025)]),
    *(("float32", True, *size) for size in [(1, 1, 65, 1100), (1, 70, 128, 1057)]),
    *(("float32", True, *size) for size in [(1, 33, 129, 1001), (2, 3, 257, 2311)]),
]


def make_problem(dtype, n_restarts, n_rows, n_channels, n_samples):
    rng = np.random.default_rng(n_samples)
    rows = rng.normal(size=(n_restarts, n_rows, n_channels))
    rows /= np.linalg.norm(rows, axis=-1, keepdims=True)
    return rng.laplace(size=(n_channels, n_samples), scale=0.7).astype(dtype), rows.astype(dtype)


def assert_matches_reference(reference, dtype, tensor_cores, shape, contrast, with_likelihood):
    whitened, rows = make_problem(dtype, *shape)
    expected = compute_moments(
        Samples(whitened.astype(float)), rows.astype(float), contrast, with_likelihood
    )
    samples = Samples(asarray_like(whitened, reference), tensor_cores)
    actual = compute_moments(samples, asarray_like(rows, reference), contrast, with_likelihood)
    tolerance = 1e-3 if tensor_cores else 1e-5 if dtype == "float32" else 1e-13
    assert (actual.mean_contrast is not None) == with_likelihood
    for actual_field, expected_field in zip(actual, expected, strict=True):
        if expected_field is not None:
            assert np.abs(to_host(actual_field) - expected_field).max() <= tolerance * max(
                1, np.abs(expected_field).max()
            )
    return actual


@pytest.mark.parametrize("case", SHAPES, ids=str)
def test_moments_match_the_reference(on_gpu, case):
    dtype, tensor_cores, *shape = case
    index = SHAPES.index(case)
    for offset, with_likelihood in enumerate([False, True]):
        contrast = CONTRASTS[(index + 2 * offset) % 4]
        assert_matches_reference(on_gpu[1], dtype, tensor_cores, shape, contrast, with_likelihood)


def test_every_instantiation_passes_verification(on_gpu, capsys):
    assert check_kernels(*on_gpu)
    assert len(capsys.readouterr().out.splitlines()) == len(KERNELS)


@pytest.mark.kernels
@pytest.mark.parametrize("case", [SHAPES[2], SHAPES[12], SHAPES[13]], ids=str)
def test_sums_do_not_depend_on_the_thread_schedule(emulate, case):
    dtype, tensor_cores, *shape = case
    results = set()
    for schedule in range(4):
        _, reference = emulate(schedule=schedule)
        actual = assert_matches_reference(reference, dtype, tensor_cores, shape, Contrast(), True)
        results.add(b"".join(to_host(field).tobytes() for field in actual))
    assert len(results) == 1


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 2e-4), ("float64", 1e-12)])
@pytest.mark.parametrize("size", [1, 2, 17, 64, 65])
def test_orthogonalize_matches_the_polar_decomposition(on_gpu, size, dtype, tolerance):
    matrices = np.random.default_rng(size).normal(size=(3, size, size)).astype(dtype)
    matrices[1, 0, 0] = np.nan
    actual = to_host(linalg.orthogonalize(asarray_like(matrices, on_gpu[1])))
    assert np.isnan(actual[1]).all()
    for i in 0, 2:
        expected = scipy.linalg.polar(matrices[i].astype(float))[0]
        np.testing.assert_allclose(actual[i], expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize("size", [12, 70])
def test_orthogonalize_converges_on_ill_conditioned_matrices(on_gpu, size):
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=(size, size)))
    matrix = u * np.logspace(0, -9, size) @ vt
    actual = to_host(linalg.orthogonalize(asarray_like(matrix[None], on_gpu[1])))[0]
    np.testing.assert_allclose(actual @ actual.T, np.eye(size), atol=1e-13)
    np.testing.assert_allclose(actual, u @ vt, atol=1e-6)
