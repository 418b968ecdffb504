import numpy as np
import pytest
from scipy.signal import ShortTimeFFT

from ica_engine.backends.arrays import to_host
from ica_engine.dsp.stft import imdct, istft, mdct, stft


@pytest.mark.parametrize(("n_samples", "length"), [(1000, 64), (5, 16)])
def test_istft_inverts_stft(asarray, n_samples, length):
    x = np.random.default_rng(0).normal(size=(3, n_samples)).astype(np.float32)
    reconstructed = to_host(istft(stft(asarray(x), length), n_samples))
    np.testing.assert_allclose(reconstructed, x, atol=2e-6, strict=True)


def test_stft_matches_scipy():
    x = np.random.default_rng(0).normal(size=(2, 640))
    window = np.sin(np.pi * (np.arange(64) + 0.5) / 64) / 8
    expected = ShortTimeFFT(window, 32, 1, phase_shift=None).stft(x)
    np.testing.assert_allclose(stft(x, 64), expected.mT, atol=1e-12)


def test_mdct_matches_formula_and_imdct_inverts_it(asarray):
    x = np.random.default_rng(0).normal(size=(2, 50))
    time, frequency = np.arange(16)[:, None] + 0.5, np.arange(8) + 0.5
    basis = np.sin(np.pi * time / 16) * np.cos(np.pi / 8 * (time + 4) * frequency) / 2
    spectra = mdct(asarray(x), 16)
    np.testing.assert_allclose(to_host(spectra)[:, 1], x[:, :16] @ basis)
    np.testing.assert_allclose(to_host(imdct(spectra, 50)), x)
