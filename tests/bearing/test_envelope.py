"""The zero-padded transform of envelopes, with and without decimation."""

import numpy as np
import pytest
from scipy.signal.windows import hann

from ica_engine.bearing._envelope import transform_envelopes


@pytest.mark.parametrize("n_bins", [100, 1001, 8000])
@pytest.mark.parametrize("length", [17_000, 20_000])
def test_transform_matches_zero_padded_fft(length, n_bins):
    envelopes = np.random.default_rng(0).exponential(size=(2, length))
    window = hann(length, sym=False)
    centered = envelopes - np.average(envelopes, axis=1, weights=window)[:, None]
    expected = np.fft.rfft(centered * window * 2 / window.sum(), 40_000)[:, :n_bins]
    actual = transform_envelopes(envelopes, 40_000, n_bins)
    np.testing.assert_allclose(actual, expected, atol=0.01 * abs(expected).mean())
