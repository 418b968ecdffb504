"""The Numba kernel of the joint histograms against NumPy's `histogram2d`."""

import numpy as np
import pytest

from ica_engine.reductions.histogram import reference


@pytest.mark.parametrize("n_samples", [1, 47, 385, 5003])
def test_kernel_and_reference_count_every_cell(n_samples, monkeypatch):
    rng = np.random.default_rng(0)
    # Small integers and dyadic fractions have exact products, so no rounding can move a sample.
    samples = np.float32([*rng.integers(-8, 9, (2, n_samples)), np.ones(n_samples)])
    transforms = np.float32(rng.integers([-4, -4, 64], [5, 5, 70], (5, 2, 3)) / 8)
    expected = [np.histogram2d(*outputs, np.arange(18))[0] for outputs in transforms @ samples]
    results = [reference.count_reference_cells(samples, transforms, 17)]
    monkeypatch.delattr(reference, "count_reference_cells")  # so that a fallback to it fails
    results.append(reference.count_cells(samples, transforms, 17))
    for counts in results:
        np.testing.assert_array_equal(counts, np.ravel(expected))


def test_kernel_keeps_invalid_samples_in_range():
    samples = np.float32([[np.nan, np.inf, -np.inf, 1e30], [0, 0, 0, 0], [1, 1, 1, 1]])
    assert reference.count_cells(samples, np.ones((1, 2, 3), np.float32), 3).sum() == 4
