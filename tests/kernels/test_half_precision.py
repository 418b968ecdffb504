"""The float16 passes: range, rounding of the weights, chunks, and skipping of finished restarts."""

import numpy as np
import pytest
from scipy.linalg import hadamard

from asv_bench.launch_count.arrays import COUNTS
from asv_bench.launch_count.stand_in import use_stand_in
from ica_engine import ICA, Infomax
from ica_engine.backends.arrays import asarray_like, to_host
from ica_engine.metrics import amari_index
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.moments import wide
from ica_engine.reductions.moments.dispatch import (
    Samples,
    compute_moments,
    enable_tensor_cores,
    prepare_pass,
)
from ica_engine.reductions.score_table import N_BINS, ScoreTable
from ica_engine.solvers import _precision

from ..support import make_mixture

FUSED_AND_WIDE = pytest.mark.parametrize("n_channels", [12, 260])


def make_samples(n_channels, n_samples):
    """White Laplace samples that float16 holds exactly."""
    samples = np.random.default_rng(0).laplace(size=(n_samples, n_channels))
    return (np.linalg.qr(samples)[0].T * n_samples**0.5).astype(np.float16).astype(np.float32)


def compute_both_moments(reference, whitened, rows, contrast):
    """The likelihood moments on tensor cores, and in float64 on the host."""
    expected = compute_moments(Samples(whitened.astype(float)), rows, contrast, True)
    samples = enable_tensor_cores(Samples(asarray_like(whitened, reference)))
    return compute_moments(samples, rows, contrast, True), expected


@FUSED_AND_WIDE
@pytest.mark.parametrize("kind", ["cube", "table"])
def test_scores_beyond_float16_keep_their_relative_accuracy(on_gpu, monkeypatch, n_channels, kind):
    monkeypatch.setattr(wide, "_MAX_CHUNK_LENGTH", 256)
    whitened, rows = make_samples(n_channels, 601), np.eye(3, n_channels)[None]
    whitened[:2, 300] = 1000, 42  # their cubes overflow float16, and so does the table's g
    whitened[2:, 300] = 0  # so that the other samples alone determine these columns
    pieces = np.zeros((3, 3, N_BINS), np.float32)
    pieces[:, 2] = 1e5  # a Gaussian with a standard deviation of 0.003
    table = ScoreTable(np.float32([[0, 1]] * 3), pieces)
    contrast = Contrast("cube") if kind == "cube" else table
    actual, expected = compute_both_moments(on_gpu[1], whitened, rows, contrast)
    for actual_field, expected_field in zip(actual, expected, strict=True):
        scale = abs(expected_field).reshape(3, -1).max(axis=1, keepdims=True)
        assert (abs(actual_field - expected_field).reshape(3, -1) < 1e-3 * scale).all()
    small_columns = np.s_[0, :, 2:]
    tolerance = 1e-3 * (1 if kind == "cube" else 1e5)
    np.testing.assert_allclose(
        actual.mean_g_z[small_columns], expected.mean_g_z[small_columns], atol=tolerance, rtol=1e-3
    )


@FUSED_AND_WIDE
def test_moments_follow_weight_changes_below_float16_resolution(on_gpu, n_channels):
    whitened = make_samples(n_channels, 1000)
    whitened[:4] = (hadamard(4) / 2 @ whitened[:4]).astype(np.float16)  # the rows extract source 0
    rows = np.zeros((1, 2, n_channels))
    rows[..., :4] = 0.5
    rows[0, 1, :2] += 2.4e-4, -1.2e-4  # both round to 0.5
    actual, expected = compute_both_moments(on_gpu[1], whitened, rows, Contrast())
    for name, tolerance in ("mean_g_z", 0.1), ("mean_contrast", 0.01):
        changes = [np.diff(getattr(moments, name), axis=1) for moments in (actual, expected)]
        assert abs(changes[0] - changes[1]).max() < tolerance * abs(changes[1]).max()


@pytest.mark.parametrize("tensor_cores", [False, True])
def test_inactive_restarts_are_skipped(on_gpu, tensor_cores):
    whitened, reference = make_samples(16, 200), on_gpu[1]
    rows = np.random.default_rng(0).normal(size=(16, 16, 16)) / 4
    active = np.int32(np.arange(16) == 9)
    samples = Samples(asarray_like(whitened, reference), tensor_cores)
    operands = [asarray_like(array, reference) for array in (rows, active)]
    fused_pass = prepare_pass(samples, operands[0], Contrast(), active=operands[1])
    fused_pass.partials[...] = 0.0
    fused_pass.launch_pass()
    fused_pass.launch_reduction()
    means = to_host(fused_pass.means).reshape(16, 16, -1)
    expected = np.tanh(rows[9] @ whitened) @ whitened.T / 200
    np.testing.assert_allclose(means[9, :, :16], expected, atol=1e-3)
    assert not means[:8].any()  # they share no block with the active restart


@pytest.mark.parametrize("estimator_class", [ICA, Infomax])
def test_likelihood_fit_starts_in_float16_and_ends_in_full_precision(monkeypatch, estimator_class):
    monkeypatch.setattr(_precision, "_MIN_HALF_PASS_COST", 0)
    X = make_mixture(10, 5000).X
    with use_stand_in() as cupy:
        names = []
        monkeypatch.setattr(COUNTS, "on_operation", lambda name, _: names.append(name))
        model = estimator_class().fit(cupy.asarray(X))
        components = to_host(model.components_)
    assert model.converged_
    assert 1 <= names.count("moments_plain") < names.count("moments_half")
    assert amari_index(components, estimator_class().fit(X).mixing_) < 3e-4


@pytest.mark.parametrize(
    ("n_channels", "expected"),
    [
        (64, {"moments_half": 1, "reduce_partials": 1}),
        (300, {"gemmEx": 2, "pack_half": 2, "contrast_half": 1}),
    ],
)
def test_pass_through_the_cupy_launcher(n_channels, expected):
    whitened = make_samples(n_channels, 1000)
    rows = np.random.default_rng(0).normal(size=(2, 5, n_channels)) / n_channels**0.5
    with use_stand_in() as cupy:
        samples, on_device = (
            enable_tensor_cores(Samples(cupy.asarray(whitened))),
            cupy.asarray(rows),
        )
        COUNTS.reset_counts()
        moments = compute_moments(samples, on_device, Contrast())
        operations, actual = +COUNTS.operations, moments.mean_g_z.get()
    assert operations.items() >= expected.items()
    assert n_channels > 256 or operations.total() == 2
    np.testing.assert_allclose(actual, np.tanh(rows @ whitened) @ whitened.T / 1000, atol=1e-4)
