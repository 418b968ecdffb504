"""The check of a fit's size beforehand, and the warnings about its result."""

import numpy as np

from ...backends.memory import check_available_memory
from ...dsp.segments import Segments
from ...validation.warnings import IdentifiabilityWarning, emit_warning
from .fitting import FilterFit

_UNREMOVED_POWER_WARNING_THRESHOLD = 0.2
_MAX_EDGE_FRACTION, _MAX_EDGE_SAMPLES = 0.01, 256  # a shorter edge is an ordinary filter transient


def check_problem_size(
    shape: tuple[int, ...], segments: Segments, lags: int | None, is_weighted: bool, bilinear: bool
) -> None:
    """`shape` is that of the witnesses. `lags` is None for "auto", which limits its own taps."""
    (n_samples, n_witnesses), n_taps = shape, 2 * (lags or 0) + 1
    # A weighted fit adds products stepwise, and fits only as many terms as the samples determine.
    n_coefs, min_rows = n_witnesses * n_taps, 2 * n_taps + 6
    if not is_weighted and lags is not None:
        n_coefs += bilinear * n_witnesses * (n_witnesses + 1) // 2 * n_taps
        min_rows = n_coefs + 2
    if (n_rows := segments.count_positions(n_taps - 1)) < max(min_rows, n_witnesses + 2):
        raise ValueError(
            f"The fit needs at least {max(min_rows, n_witnesses + 2):,} samples that lie "
            f"lags={lags or 0} or more from any gap or end, and has {n_rows:,}. Lower lags, or "
            "use a longer recording." + " Is witnesses transposed?" * (n_samples < n_witnesses)
        )
    hint = "Lower lags, or use fewer witnesses."
    check_available_memory(8 * 4 * n_coefs**2, f"Fitting {n_coefs:,} taps", hint)


def emit_fit_warnings(fit: FilterFit, lags: int | None, names: list[str], taps: np.ndarray) -> None:
    """`names` are those of the terms, and `taps` is the estimator's `taps_`."""
    result, leftover = fit.result, fit.leftover
    setting, advice = f"lags={lags}", 'Raise lags, or pass lags="auto" (--lags auto).'
    if lags is None:
        setting, advice = 'lags="auto"', "A longer gap-free recording allows a longer filter."
    if not (result.taps.any() or result.held_back.any()):
        if leftover is not None:
            advice = f"{names[leftover.term]} couples at a delay of {leftover.delay}. {advice}"
        elif lags is not None:
            advice = 'If the coupling has a longer delay, raise lags or pass lags="auto".'
        emit_warning(
            "No coupling is identifiable: the witnesses explain no significant part of target "
            f"with {setting}. {advice}",
            IdentifiabilityWarning,
        )
    elif result.unremoved_power_fraction > _UNREMOVED_POWER_WARNING_THRESHOLD:
        emit_warning(
            f"{result.unremoved_power_fraction:.0%} of the cleaned target's power is noise "
            f"that the witnesses predict, but {setting} cannot remove it without "
            f"increasing the power in another band. {advice}",
            UserWarning,
        )
    elif leftover is not None:
        emit_warning(
            f"With {setting}, the cleaned target keeps a coherence of up to "
            f"{leftover.coherence:.2f} with {names[leftover.term]}, which peaks at a delay of "
            f"{leftover.delay} samples. {advice}",
            UserWarning,
        )
    if not np.isfinite(taps).all():
        emit_warning(
            f"taps_ overflows {taps.dtype}. Predictions are unaffected. To get finite "
            "taps, rescale witnesses toward the scale of target.",
            UserWarning,
        )


def warn_about_edge(taps: np.ndarray, n_samples: int) -> None:
    """Warn if the delay of the largest of `(..., n_taps)` `taps` leaves a long edge uncleaned."""
    limit, lags = max(_MAX_EDGE_FRACTION * n_samples, _MAX_EDGE_SAMPLES), taps.shape[-1] // 2
    if lags <= limit or not taps.any():
        return
    delay = int(abs(taps).argmax()) % taps.shape[-1] - lags
    if abs(delay) > limit:
        emit_warning(
            f"The {'first' if delay > 0 else 'last'} {min(abs(delay), n_samples):,} of "
            f"{n_samples:,} samples keep their noise: at a delay of {delay} samples, it comes from "
            "outside the witnesses' recording. Discard them, or subtract over a longer span.",
            UserWarning,
        )
