"""FFT convolution (overlap-save) and cross-correlation of long signals, which are rows.

SciPy's routines run only on the host, and take one pair of signals at a time.
"""

import scipy.fft

from ..backends.arrays import Array, asarray_like, get_namespace
from ..backends.elementwise import apply_inplace
from ..backends.settings import jit_if_jax
from ..backends.signal import get_fft_module, split_blocks, try_convolve_direct
from ..backends.utils import ceil_div
from .stft import pad_zeros

_MIN_BLOCK_LENGTH = 128


def get_block_length(n_taps: int) -> int:
    """An FFT length at which the overlap of `n_taps` between blocks costs little."""
    return int(scipy.fft.next_fast_len(max(6 * n_taps, _MIN_BLOCK_LENGTH), real=True))


def _pad_and_split(x: Array, hop: int, overlap: int) -> Array:
    n_hops = ceil_div(x.shape[1] - overlap, hop) + bool(overlap)
    return split_blocks(pad_zeros(x, 0, n_hops * hop - x.shape[1]), hop, overlap)


@jit_if_jax()
def convolve_valid(x: Array, taps: Array) -> Array:
    """Convolve `x`, of shape `(n_signals, n_samples)`, in "valid" mode.

    1-D `taps` filter each row. Shape `(n_outputs, n_signals, n_taps)` sums the filtered rows.
    """
    xp, fft, taps = get_namespace(x), get_fft_module(x), asarray_like(taps, x)
    order = taps.shape[-1] - 1
    if not order:
        return x * taps if taps.ndim == 1 else taps[..., 0] @ x
    if (direct := try_convolve_direct(x, taps)) is not None:
        return direct
    n_fft = min(get_block_length(order), scipy.fft.next_fast_len(x.shape[1] + order, real=True))
    spectra, gains = fft.rfft(_pad_and_split(x, n_fft - order, order)), fft.rfft(taps, n=n_fft)
    if taps.ndim == 1:
        spectra *= gains
    else:
        spectra = xp.stack([xp.sum(spectra * g[:, None, :], axis=0) for g in xp.unstack(gains)])
    valid = fft.irfft(spectra, n=n_fft)[..., order:]
    return xp.reshape(valid, (valid.shape[0], -1))[:, : x.shape[1] - order]


def correlate_valid(a: Array, b: Array) -> Array:
    """`sum(a[i, t] * b[j, t + lag])`, indexed `[lag, i, j]`, for lags up to the length difference.

    The blocks' cross-spectra are summed, so each pair of signals needs one short inverse FFT.
    """
    xp, fft, max_lag = get_namespace(a), get_fft_module(a), b.shape[1] - a.shape[1]
    n_fft = get_block_length(max_lag)
    hop = n_fft - max_lag
    a_fft = fft.rfft(xp.permute_dims(_pad_and_split(a, hop, 0), (2, 0, 1)), n=n_fft, axis=0)
    b_fft = fft.rfft(xp.permute_dims(_pad_and_split(b, hop, max_lag), (2, 1, 0)), axis=0)
    products = fft.irfft(apply_inplace(xp.conj, a_fft) @ b_fft, n=n_fft, axis=0)
    return xp.asarray(products[: max_lag + 1, ...], copy=True)  # a view would retain all the lags
