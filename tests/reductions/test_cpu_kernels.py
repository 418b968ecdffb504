"""The Numba kernels against their Array API references, on sizes that leave partial vectors."""

import numpy as np
import pytest

from ica_engine.backends import threads
from ica_engine.backends.loop import tree_map
from ica_engine.chunking.batches import stack_recordings
from ica_engine.reductions import mixture, strips
from ica_engine.reductions.contrasts import Contrast
from ica_engine.reductions.histogram.outputs import compute_bin_fractions
from ica_engine.reductions.moments import cpu, reference
from ica_engine.reductions.score_table import N_BINS, ScoreTable, count_output_bins
from ica_engine.solvers.adaptive.density import fit_density, init_density
from ica_engine.solvers.adaptive.density_cpu import fit_on_cpu

CONTRASTS = [Contrast(), Contrast("logcosh", 1.5), Contrast("exp"), Contrast("cube"), "table"]
SHAPES = [(1, 1, 1), (3, 5, 47), (7, 2, 385), (34, 37, 5003), (strips.MAX_CHANNELS, 3, 770)]


def make_table(rng, n_rows, dtype):
    """A table whose adjacent bins differ little, since rounding may move a sample between them."""
    pieces = np.sin(rng.normal(size=(n_rows, 3, 1)) + np.linspace(0, 0.1, N_BINS))
    location_scale = rng.uniform([-1, 0.5], [1, 2], size=(n_rows, 2))
    return ScoreTable(location_scale.astype(dtype), pieces.astype(dtype))


def make_pass(n_channels, n_rows, n_samples, dtype=np.float32, contrast="table"):
    rng = np.random.default_rng(0)
    samples = rng.laplace(size=(n_channels, n_samples)).astype(dtype)
    rows = (rng.normal(size=(n_rows, n_channels)) / n_channels**0.5).astype(dtype)
    return samples, rows, make_table(rng, n_rows, dtype) if contrast == "table" else contrast


def assert_matches_reference(samples, rows, contrast, with_likelihood=True, tolerance=1e-5):
    expected = reference.sum_moments(samples, rows, contrast, with_likelihood)
    with pytest.MonkeyPatch.context() as patch, threads.use_thread_pool():
        patch.delattr(reference, "sum_moments")  # so that a fallback to it fails
        actual = cpu.sum_moments(samples, rows, contrast, with_likelihood)
    for actual_sum, expected_sum in zip(actual, expected, strict=True):
        scale = max(samples.shape[1], abs(expected_sum).max())
        np.testing.assert_allclose(actual_sum, expected_sum, 0, tolerance * scale, strict=True)


@pytest.mark.parametrize("contrast", CONTRASTS, ids=str)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_moments_match_the_reference(contrast, dtype, tolerance):
    for shape in SHAPES:
        for with_likelihood in False, True:
            inputs = make_pass(*shape, dtype, contrast)
            assert_matches_reference(*inputs, with_likelihood, tolerance)


@pytest.mark.parametrize("contrast", CONTRASTS, ids=str)
def test_moments_handle_outliers_and_propagate_nan(contrast):
    samples, rows, contrast = make_pass(3, 5, 500, contrast=contrast)
    samples[:, 7] *= 1e4
    with np.errstate(all="ignore"):
        assert_matches_reference(samples, rows, contrast)
    rows[1, 0], rows[2, 0] = np.nan, np.inf
    cross_sums, *_ = cpu.sum_moments(samples, rows, contrast, True)
    assert np.isnan(cross_sums[1]).all()
    assert np.isfinite(cross_sums[[0, 3, 4]]).all()


@pytest.mark.parametrize(
    "make_view",
    [np.asfortranarray, np.flipud, np.fliplr, lambda x: x[:, ::3], lambda x: x[:, 1:-2]],
)
def test_moments_accept_any_memory_layout(make_view):
    samples, rows, table = make_pass(5, 5, 1000)
    assert_matches_reference(make_view(samples), np.asfortranarray(rows), table)


@pytest.mark.parametrize("contrast", [Contrast(), "table"], ids=str)
def test_moments_of_a_padded_batch_match_the_reference(contrast):
    samples, rows, contrast = make_pass(6, 35, 9000, contrast=contrast)
    recordings = [samples[:, 100 * i :] for i in range(7)]
    assert_matches_reference(stack_recordings(recordings, 1, samples), rows, contrast)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_histograms_match_the_reference(shape):
    samples, rows, table = make_pass(*shape)
    counts = np.round(compute_bin_fractions(samples, rows, table.location_scale) * shape[2])
    expected = count_output_bins(rows @ samples, table.location_scale)
    np.testing.assert_array_equal(counts.sum(axis=1), shape[2])
    # Rounding may move a sample to the adjacent bin.
    assert abs(np.cumsum(counts - expected, axis=1)).sum() <= 1e-3 * shape[1] * shape[2]


@pytest.mark.parametrize("n_samples", [9, 500, 50_001])
def test_density_fit_matches_the_reference(n_samples):
    rng = np.random.default_rng(0)
    noise = rng.normal(size=n_samples)
    spikes = noise * np.where(rng.random(n_samples) < 0.1, 3, 1e-3)
    heavy, skewed = rng.standard_cauchy(n_samples), rng.gamma(3, size=n_samples) - 2
    outputs = np.stack([np.sign(noise), np.tanh(noise), heavy, 0 * noise, spikes, skewed, noise])
    density = init_density(np.tile([0.1, 0.8], (7, 1)), n_samples)
    density.has_point_mass[2] = 1
    for _ in range(2):  # the second fit starts from the first
        histogram = count_output_bins(outputs, density.location_scale) / n_samples
        actual = fit_on_cpu(histogram, density, n_samples)
        density, table = fit_density(histogram, density, n_samples)
        for pair in zip((*actual[0], *actual[1]), (*density, *table), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("n_samples", [1, 805])
def test_mixture_moments_match_the_reference(n_samples):
    samples, rows, table = make_pass(3, 6, n_samples)
    table.location_scale[:, 0] = 0
    samples[:, 0] *= 30  # one model takes all of this sample's weight
    constants = tree_map(np.float32, (np.array([0.3, -1, 2]), np.array([0.2])))
    operands = mixture.MixtureOperands(rows, table, *constants)
    expected = mixture.compute_reference_terms(rows @ samples, *operands[1:]) @ samples.T
    actual = mixture.sum_weighted_moments(samples, operands)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4 * n_samples)
