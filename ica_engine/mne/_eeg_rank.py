"""Quantization noise in EEG that was filtered or re-referenced after loading.

Both destroy the grid of the stored values, but the noise stays white in the passband, at the
spectral density that the file's quantization step gives. EEG has no white direction below a gap.
"""

from typing import Any, NamedTuple

import numpy as np

from ..backends.settings import configure_backend
from ..estimators.base import signal_statistics as statistics
from ..estimators.base.direction_evidence import Evidence
from ..estimators.base.rounding_noise import MIN_GAP, MIN_GRID_GAP
from ..estimators.base.storage_precision import estimate_rounding_std
from ..reductions.covariance import compute_covariance
from ..solvers.whitening.decomposition import ChannelStatistics
from ..validation.warnings import RankWarning, emit_warning
from ._conversion import compute_output_variances

_MIN_CHANNELS = 4
_MIN_ROWS = 512  # for a spectrum whose ripple separates white noise from EEG
_N_GRID_ROWS = 4096
_NULL_VARIANCE = 1e-13  # relative to the total; the estimators drop such directions themselves
# Bounds on the density relative to step² / 12. Resampling lowers it by the ratio of the rates, and
# a reference electrode raises it by the square of its weight in an interpolation.
_MIN_DENSITY, _MAX_DENSITY = 0.1, 1.5
# Without a known step. A step of 1 µV gives 0.29 µV of noise: 1.5% of a channel with 20 µV, and a
# third of the weakest direction of scalp EEG. More noise directions suggest sensor noise.
_MAX_RELATIVE_STD, _MIN_UNCONFIRMED_GAP, _MAX_UNCONFIRMED_FRACTION = 0.05, 2, 1 / 3


class _Sample(NamedTuple):
    """The EEG channels, in units of their rounding error if that is known."""

    probe: np.ndarray  # (n_rows, n_channels), contiguous and centered
    covariance: np.ndarray  # of all rows
    has_known_steps: bool
    stride: int  # a decimation that preserves the passband

    def describe_directions(self, axes: np.ndarray) -> Evidence:
        """The statistics of the outputs of `axes`, (n_channels, n_directions)."""
        ones = np.ones(len(axes))
        std = np.sqrt(compute_output_variances(axes.T, self.covariance))
        channels = ChannelStatistics(0 * ones, ones, ones, None)
        return Evidence(self.probe[:: self.stride], channels, axes, std)

    def matches_step(self, axis: np.ndarray, variance: float) -> bool:
        """Whether `axis` outputs white noise of at most `variance` before any filter."""
        if not self.has_known_steps or axis @ self.covariance @ axis > _MAX_DENSITY * variance:
            return False
        output = self.probe @ axis
        spectrum = statistics.compute_spectra(statistics.standardize_rows(output[None]))[0]
        density = output.var() * np.mean(spectrum**2)  # the power-weighted mean of the spectrum
        if not _MIN_DENSITY < density / variance < _MAX_DENSITY:
            return False
        evidence = self.describe_directions(axis[:, None])
        return not (evidence.is_colored or evidence.is_sparse)

    def resembles_noise(self, axes: np.ndarray, signal_axes: np.ndarray) -> bool:
        """Whether each of `axes` is weak, white and nearly Gaussian, unlike the `signal_axes`."""
        max_variance = _MAX_RELATIVE_STD**2 * np.median(self.covariance.diagonal())
        if compute_output_variances(axes.T, self.covariance).max() > max_variance:
            return False
        weak = (self.describe_directions(axis[:, None]) for axis in axes.T)
        if any(evidence.is_colored or evidence.is_strongly_nongaussian for evidence in weak):
            return False
        return self.describe_directions(signal_axes).is_colored


def read_quantization_steps(inst: Any, names: list[str]) -> np.ndarray:
    """The step in volts with which the file of `inst` stores each of `names`, or zero."""
    picks = np.array([inst.ch_names.index(name) for name in names])
    files = list(
        zip(getattr(inst, "_raw_extras", ()), getattr(inst, "_read_picks", ()), strict=True)
    )
    if files and all({"cal", "units"} <= extras.keys() for extras, _ in files):
        # MNE's EDF reader keeps its gains outside `info`. An added channel is beyond them.
        gains = [np.append(abs(extras["cal"] * extras["units"]), 0) for extras, _ in files]
        steps = [
            g.take(rows[picks], mode="clip") for g, (_, rows) in zip(gains, files, strict=True)
        ]
        return np.asarray(np.max(steps, axis=0))
    if getattr(inst, "orig_format", None) in ("single", "double"):
        return np.zeros(len(picks))
    return np.array([abs(inst.info["chs"][i]["cal"] * inst.info["chs"][i]["range"]) for i in picks])


def remove_quantization_noise(
    X: np.ndarray, info: Any, steps: np.ndarray, keep_doubtful: bool = False
) -> np.ndarray:
    """`X`, (n_samples, n_channels), without the EEG directions that hold only rounding noise.

    `steps` are the channels' quantization steps in the units of `X`. A direction that they do not
    confirm is dropped with a warning, unless `keep_doubtful`. `X` is not modified.
    """
    is_eeg = np.array(info.get_channel_types()) == "eeg"
    columns = np.flatnonzero(is_eeg & (X[0] != X).any(axis=0))  # a reference electrode stays zero
    if len(columns) < _MIN_CHANNELS or len(X) < max(_MIN_ROWS, 4 * len(columns)):
        return X
    eeg = X if len(columns) == X.shape[1] else X[:, columns]
    with configure_backend(eeg, len(columns)):
        if len(probe := statistics.read_probe(eeg)) < _MIN_ROWS:
            return X
        _, covariance = compute_covariance(eeg, mean := eeg.mean(axis=0))
        std = np.sqrt(covariance.diagonal())
        # A calibration that exceeds the signal is a unit, and not a step.
        errors = np.where(steps[columns] < std, steps[columns], 0) / np.sqrt(12)
        if np.count_nonzero(errors) < len(errors) / 2:
            errors = estimate_rounding_std(probe[:_N_GRID_ROWS], std)
        has_known_steps = bool(np.count_nonzero(errors) >= len(errors) / 2)
        if has_known_steps:
            errors = np.where(errors > 0, errors, np.median(errors[errors > 0]))
        else:
            errors = np.ones(len(errors))
        stride = max(min(int(info["sfreq"] / (4 * info["lowpass"])), len(probe) // _MIN_ROWS), 1)
        covariance = covariance / errors / errors[:, None]
        sample = _Sample((probe - mean) / errors, covariance, has_known_steps, stride)
        axes, n_doubtful = _find_noise_axes(sample, errors, keep_doubtful)
        if not axes.size:
            return X
        basis = np.linalg.qr(axes / errors[:, None])[0]
        projected = X.copy(order="K")
        projected[:, columns] -= (eeg @ basis - mean @ basis) @ basis.T
    if n_doubtful:
        emit_warning(
            f"{n_doubtful} direction(s) of the EEG resemble the rounding noise of interpolated or "
            f"re-referenced channels and are dropped, which leaves {len(columns) - basis.shape[1]} "
            "EEG directions. If they are weak sources, pass an integer n_components.",
            RankWarning,
        )
    return projected


def _classify_average(sample: _Sample, average: np.ndarray) -> tuple[bool, bool]:
    """`is_noise` and `is_certain` for the channel mean, whose filter is `average`.

    Subtracting an average from integers gives all channels the same rounding error. It adds up
    along the channel mean, which therefore need not lie below a gap.
    """
    covariance, squared_norm = sample.covariance, float(average @ average)
    if (variance := average @ covariance @ average) <= _NULL_VARIANCE * covariance.trace():
        return False, True
    if sample.matches_step(average, 1) or sample.matches_step(average, squared_norm):
        return True, True
    if not sample.resembles_noise(average[:, None], np.eye(len(average))):
        return False, True
    return True, MIN_GAP**2 * variance / squared_norm < np.median(np.linalg.eigvalsh(covariance))


def _find_noise_axes(
    sample: _Sample, errors: np.ndarray, keep_doubtful: bool
) -> tuple[np.ndarray, int]:
    """The filters to remove, (n_channels, n_filters), and how many of them are doubtful."""
    covariance, average = sample.covariance, errors / errors.sum()
    drops_average, is_certain = _classify_average(sample, average)
    drops_average &= bool(is_certain or not keep_doubtful)
    n_doubtful = int(drops_average and not is_certain)
    if drops_average:
        projector = np.eye(len(errors)) - np.outer(average, average) / (average @ average)
        covariance = projector @ covariance @ projector

    variances, axes = np.linalg.eigh(covariance)
    n_null = int(np.count_nonzero(variances <= _NULL_VARIANCE * covariance.trace()))
    gaps = np.sqrt(variances[n_null + 1 :] / variances[n_null:-1])
    for offset in np.flatnonzero(gaps > MIN_GRID_GAP)[::-1]:
        stop, gap = n_null + offset + 1, gaps[offset]
        weakest, strongest = axes[:, n_null], axes[:, stop - 1]
        # An error that the other channels share adds to that of each interpolated one.
        if sample.matches_step(strongest, 1) or (
            sample.matches_step(strongest, 2) and sample.matches_step(weakest, 1)
        ):
            return axes[:, :stop], n_doubtful
        if gap < _MIN_UNCONFIRMED_GAP or stop > _MAX_UNCONFIRMED_FRACTION * len(errors):
            continue
        if sample.resembles_noise(axes[:, n_null:stop][:, ::-1], axes[:, stop : stop + 3]):
            if gap > MIN_GAP or sample.matches_step(weakest, 2):
                return axes[:, :stop], n_doubtful
            if not keep_doubtful:
                return axes[:, :stop], n_doubtful + int(stop) - n_null
    return axes[:, : n_null * drops_average], n_doubtful
