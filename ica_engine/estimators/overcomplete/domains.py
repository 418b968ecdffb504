"""Sparsifying transforms, and the channels' scatter matrices in small time-frequency regions."""

import math
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from ...backends.arrays import Array, asarray_like, get_namespace, get_widest_float
from ...backends.elementwise import column_dot
from ...backends.settings import jit_if_jax
from ...chunking.subsampling import N_BLOCKS, subsample_blocks
from ...dsp.stft import imdct, istft, mdct, stft

DomainName: TypeAlias = Literal["stft", "dct"]

_REGION_SIZE = 3  # in frames, and in bins
_FRAME_LENGTHS = [2**power for power in range(5, 14)]
_MAX_SCATTER_VALUES = 2**23


class Domain(NamedTuple):
    """Maps `(n_channels, n_samples)` to real `(n_channels, n_parts, n_frames, n_bins)`, and back.

    The STFT has two parts, real and imaginary: a real mixing matrix acts on both alike.
    """

    name: DomainName
    frame_length: int  # 1 gives the identity transform

    def forward_transform(self, x: Array) -> Array:
        if self.frame_length == 1:
            return x[:, None, None, :]
        if self.name == "dct":
            return mdct(x, self.frame_length)[:, None, ...]
        xp, spectra = get_namespace(x), stft(x, self.frame_length)
        return xp.stack([xp.real(spectra), xp.imag(spectra)], axis=1)

    def inverse_transform(self, coefficients: Array, n_samples: int) -> Array:
        real = coefficients[:, 0, ...]
        if self.frame_length == 1:
            return real[:, 0, :]
        if self.name == "dct":
            return imdct(real, n_samples)
        return istft(real + coefficients[:, 1, ...] * 1j, n_samples)

    @property
    def noise_gain(self) -> float:
        """The variance of a coefficient of white noise with unit variance."""
        return 0.25 if self.name == "stft" and self.frame_length > 1 else 1.0


def select_frame_length(whitened: np.ndarray, name: DomainName) -> int:
    """Minimize the L1 norm of the coefficients of `whitened`, `(n_channels, n_samples)`."""

    def compute_l1_norm(length: int) -> float:
        domain = Domain(name, length)
        values = domain.forward_transform(whitened)
        magnitudes = np.sqrt(np.einsum("i...,i...->...", values, values) / domain.noise_gain)
        # The first and last frames are half zero padding.
        return float(magnitudes.sum() / (len(magnitudes) * (whitened.shape[1] + length // 4)))

    lengths = [length for length in _FRAME_LENGTHS if 8 * length <= whitened.shape[1]]
    norms = {length: compute_l1_norm(length) for length in lengths[::2]}
    if not norms:
        return 1
    coarse = min(norms, key=norms.__getitem__)
    norms |= {n: compute_l1_norm(n) for n in (coarse // 2, coarse * 2) if n in lengths}
    # Regions determine directions far better than single samples do, so penalize the identity.
    norms[1] = 1.1 * compute_l1_norm(1)
    return int(min(norms, key=norms.__getitem__))


def is_sparse(centered: np.ndarray, domain: Domain) -> np.ndarray:
    """Which rows of `(n_channels, n_samples)` have super-Gaussian coefficients in whole frames."""
    values = domain.forward_transform(centered)[:, :, 1:-2] if domain.frame_length > 1 else centered
    values = abs(values.reshape(len(centered), -1))
    ratios = values.sum(axis=1) / np.sqrt(np.vecdot(values, values) * values.shape[1])
    sparse: np.ndarray = ratios < math.sqrt(2 / math.pi) - 0.002 - 1 / math.sqrt(centered.shape[1])
    return sparse


@jit_if_jax("domain")
def compute_region_scatter(x: Array, domain: Domain) -> Array:
    """Scatter matrices `(n_channels, n_channels, n_regions)` of `(n_channels, n_samples)`.

    Without frames, a region is one sample. Otherwise shorter and longer frames add their regions,
    since a source may be isolated only in a transient, or only in a tone.
    """
    xp = get_namespace(x)
    max_samples = max(_MAX_SCATTER_VALUES // x.shape[0] ** 2 // N_BLOCKS, 1024) * N_BLOCKS
    block_length = x.shape[1] if x.shape[1] <= max_samples else max_samples // N_BLOCKS
    x = subsample_blocks(x, max_samples)
    if domain.frame_length == 1:
        x = xp.astype(x, get_widest_float(x))
        return x[:, None, :] * x
    # Pre-emphasis keeps an offset and strong low frequencies from leaking into the other bins.
    # The FFTs' rounding error in float32 is far below the noise floor of `find_directions`.
    differences = xp.astype(x[:, 1:] - x[:, :-1], xp.float32, copy=False)
    # Taper each block: a discontinuity is an impulse along one direction, and resembles a source.
    ramp = np.sin(np.linspace(0, np.pi / 2, min(domain.frame_length, block_length // 8))) ** 2
    taper = np.r_[ramp, np.ones(block_length - 2 * len(ramp)), ramp[::-1]]
    differences *= asarray_like(np.tile(taper, x.shape[1] // block_length)[1:], x, xp.float32)
    lengths = {max(8, domain.frame_length // 8 * 2), domain.frame_length, 4 * domain.frame_length}
    domains = [Domain(domain.name, n) for n in sorted(lengths) if n < 2 * differences.shape[1]]
    return xp.concat([_compute_framed_scatter(differences, each) for each in domains], axis=2)


def _compute_framed_scatter(x: Array, domain: Domain) -> Array:
    """The scatter matrices at one frame length, with the pre-emphasis gain of `x` removed."""
    xp, n_channels, values = get_namespace(x), x.shape[0], domain.forward_transform(x)
    n_times, n_bands = values.shape[2] // _REGION_SIZE, values.shape[3] // _REGION_SIZE
    values = values[:, :, : n_times * _REGION_SIZE, : n_bands * _REGION_SIZE]
    values = xp.reshape(values, (n_channels, -1, n_times, _REGION_SIZE, n_bands, _REGION_SIZE))
    values = xp.permute_dims(values, (0, 1, 3, 5, 2, 4))
    values = xp.astype(xp.reshape(values, (n_channels, -1, n_times * n_bands)), get_widest_float(x))
    rows = [column_dot(values[i, ...], values[: i + 1, ...]) for i in range(n_channels)]
    scatter = xp.stack(
        [rows[max(i, j)][min(i, j), :] for i, j in np.ndindex(n_channels, n_channels)]
    )
    scatter = xp.reshape(scatter, (-1, n_times, n_bands))
    gain = 2 * np.sin(np.pi * (np.arange(n_bands) + 0.5) * _REGION_SIZE / domain.frame_length)
    scatter = scatter / asarray_like(gain**2, scatter, scatter.dtype)
    return xp.reshape(scatter, (n_channels, n_channels, -1))
