import tracemalloc

import numpy as np
import pytest

from ica_engine.dsp.convolution import convolve_valid
from ica_engine.dsp.regressors import Regressors


@pytest.mark.parametrize("taps_shape", [(1, 5, 2), (3, 5, 9), (1, 5, 40), (1, 5, 41), (2, 9, 65)])
def test_filter_bank_equals_the_sum_of_convolutions(taps_shape):
    rng = np.random.default_rng(0)
    x, taps = rng.normal(size=(taps_shape[1], 700)), rng.normal(size=taps_shape)
    expected = [
        sum(np.convolve(signal, row, "valid") for signal, row in zip(x, rows, strict=True))
        for rows in taps
    ]
    np.testing.assert_allclose(convolve_valid(x, taps), expected, atol=1e-11)


@pytest.mark.parametrize("rows", [np.r_[:2000, 2100:5000], np.arange(0, 5000, 2)])
def test_reading_one_masked_column_does_not_copy_the_other_columns(rows):
    data = np.random.default_rng(0).normal(size=(5000, 100))
    regressors = Regressors.from_data(data, rows, np.ones(100), np.full(100, 2.0))
    tracemalloc.start()
    try:
        values = regressors.select_terms(np.arange(100) == 7).read_slice(0, len(rows))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(values, [(data[rows, 7] - 1) / 2])
    assert peak_bytes < data.nbytes / 10
