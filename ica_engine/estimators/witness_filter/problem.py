"""The inputs of a Wiener filter's fit: regressors, targets, and their time-frequency grid."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from ...backends.arrays import Array, to_host
from ...dsp.regressors import Regressors, slice_clamped
from ...dsp.segments import Segments
from ...dsp.welch import select_frame_length, transform_frames
from .design_matrix import apply_taps, compute_design_gram, compute_ragged_gram

_N_TRENDS = 4  # polynomial degrees 0 to 3
_MAX_FRAME_LENGTH = 8192
_MIN_FRAMES = 8  # without overlap; the hop gives four times as many

DelayRanges = dict[int, tuple[int, int]]  # term index -> (first delay, last delay)


@dataclass(frozen=True)
class AnalysisGrid:
    """The sample positions, Welch frames and frequency bins that all targets and terms share."""

    segments: Segments
    lags: int = 0
    band: tuple[float, float] | None = None  # in cycles per sample

    @cached_property
    def n_rows(self) -> int:
        return self.segments.count_positions(2 * self.lags)

    @cached_property
    def frame_length(self) -> int:
        max_length = min(self.n_rows / _MIN_FRAMES, _MAX_FRAME_LENGTH)
        return select_frame_length(self.segments, max_length, self.lags)

    @cached_property
    def frame_starts(self) -> np.ndarray:
        hop = max(self.frame_length // 4, 1)
        return self.segments.get_frame_starts(self.frame_length, hop, self.lags)

    @cached_property
    def in_band(self) -> np.ndarray:
        """The mask of the bins that overlap `band`, of shape `(n_bins,)`."""
        return self.get_band_mask(self.frame_length)

    def get_band_mask(self, frame_length: int) -> np.ndarray:
        low, high = self.band or (0, 1)
        bins = np.arange(frame_length // 2 + 1)
        return (bins + 0.5 >= low * frame_length) & (bins - 0.5 <= high * frame_length)

    def fill_trend_basis(self, start: int, stop: int, out: np.ndarray) -> np.ndarray:
        """Fill `out`, of shape `(n_trends, stop - start)`, with powers of time scaled to ±1."""
        rows, out[0] = self.segments.rows, 1
        if len(out) > 1:
            np.subtract(slice_clamped(rows, start, stop), (rows[0] + rows[-1]) / 2, out[1])
            out[1] *= 2 / max(rows[-1] - rows[0], 1)
        for degree in range(2, len(out)):
            np.multiply(out[degree - 1], out[1], out[degree])
        return out

    @cached_property
    def _trend_projection(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mask = self.segments.get_interior_mask(self.lags, self.lags)
        basis = self.fill_trend_basis(0, len(mask), np.empty((_N_TRENDS, len(mask))))
        masked_basis = basis * mask if self.lags else basis
        gram = np.vecdot(masked_basis[:, None], basis)
        return masked_basis, np.linalg.lstsq(gram, np.eye(_N_TRENDS))[0], basis

    def fit_trend(self, x: np.ndarray) -> np.ndarray:
        """The least-squares cubic polynomial of `x`. Both have shape `(n_positions,)`."""
        masked_basis, inverse_gram, basis = self._trend_projection
        return np.asarray(inverse_gram @ (masked_basis @ x) @ basis)

    def compute_stft(self, x: np.ndarray) -> Array:
        """The STFT of the detrended `x`, of shape `(n_frames, n_bins)`."""
        return transform_frames(x - self.fit_trend(x), self.frame_starts, self.frame_length)


@dataclass(frozen=True)
class WienerProblem:
    regressors: Regressors
    targets: np.ndarray  # (n_targets, n_positions), standardized
    grid: AnalysisGrid
    delay_ranges: np.ndarray | None = None  # (n_terms, 2), inclusive; by default `-lags` to `lags`

    @property
    def n_taps(self) -> int:
        return 2 * self.grid.lags + 1

    @property
    def n_coefs(self) -> int:
        return int(self.lengths.sum())

    @property
    def lengths(self) -> np.ndarray:
        """Each term's number of free taps."""
        if self.delay_ranges is None:
            return np.full(self.regressors.n_terms, self.n_taps)
        return np.asarray(self.delay_ranges[:, 1] - self.delay_ranges[:, 0] + 1)

    def select_terms(self, terms: Sequence[int] | np.ndarray) -> Self:
        mask = np.isin(np.arange(self.regressors.n_terms), terms)
        return replace(self, regressors=self.regressors.select_terms(mask))

    def with_delay_ranges(self, ranges: DelayRanges) -> Self:
        """Only the terms in `ranges`, in ascending order, with the least `lags` to cover them."""
        bounds = np.array([ranges[term] for term in sorted(ranges)])
        grid = replace(self.grid, lags=int(abs(bounds).max()))
        return replace(self.select_terms(list(ranges)), grid=grid, delay_ranges=bounds)

    def scatter_coefs(self, coefs: np.ndarray) -> np.ndarray:
        """From the `n_coefs` free taps, in the Gram matrix's order, to `(n_terms, n_taps)`."""
        taps = np.zeros((self.regressors.n_terms, self.n_taps))
        if self.delay_ranges is None:
            return coefs.reshape(taps.shape)
        delays = np.arange(self.n_taps) - self.grid.lags
        taps[(delays >= self.delay_ranges[:, :1]) & (delays <= self.delay_ranges[:, 1:])] = coefs
        return taps

    def with_pairs(self, pairs: np.ndarray) -> Self:
        return replace(self, regressors=self.regressors.with_pairs(pairs))

    def subsample_blocks(self, n_positions: int) -> Self:
        positions = self.grid.segments.subsample_blocks(n_positions)
        if isinstance(positions, slice):
            return self
        grid = replace(self.grid, segments=Segments.from_rows(self.regressors.rows[positions]))
        if grid.n_rows < n_positions // 4:
            return self
        regressors = self.regressors.with_rows(grid.segments.rows)
        return replace(self, regressors=regressors, targets=self.targets[:, positions], grid=grid)

    def compute_gram(self, whitening: np.ndarray, with_trends: bool) -> np.ndarray:
        """The Gram matrix of the delayed terms, a constant, any trends, and the targets."""
        segments, lags = self.grid.segments, self.grid.lags
        n_trends = _N_TRENDS if with_trends else 1
        if self.delay_ranges is not None:
            lags = max(-int(self.delay_ranges.min()), 0)

        def read_series(start: int, stop: int) -> np.ndarray:
            values = np.empty((n_trends + len(self.targets), stop - start))
            self.grid.fill_trend_basis(start, stop, values[:n_trends])
            # Delaying the target by `lags` maps delays 0 to `2 * lags` to `-lags` to `lags`.
            values[n_trends:] = slice_clamped(self.targets, start - lags, stop - lags)
            return values

        if self.delay_ranges is None:
            return compute_design_gram(self.regressors, read_series, segments, 2 * lags, whitening)
        ranges = self.delay_ranges + lags
        return compute_ragged_gram(self.regressors, read_series, segments, ranges, lags, whitening)

    def predict_noise(self, taps: np.ndarray) -> np.ndarray:
        """Shape `(n_positions,)`, from `(n_terms, n_taps)` taps. Invalid near a segment's ends."""
        active = taps.any(axis=1)
        if not active.any():
            return np.zeros(self.targets.shape[1])
        return to_host(apply_taps(self.regressors.select_terms(active), taps[None, active]))[0, :]
