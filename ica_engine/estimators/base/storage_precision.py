"""The rounding error of the format in which samples were stored, inferred from their values."""

import math

import numpy as np

from ..diagnostics.identifiability import estimate_quantization_steps, measure_gaps

_N_FORMAT_ROWS = 256  # suffice to recognize a decimal format
_N_STEP_ROWS = 4096  # to average the step of a floating-point format, which varies with the value
_MAX_DIGITS = 13  # beyond this, the error of float64 hides the decimal grid
_MAX_RELATIVE_ERROR = 2e-15  # of a parsed decimal value after scaling by a power of ten


def may_have_grid(samples: np.ndarray, scale: np.ndarray, singular: float) -> bool:
    """Whether `samples` may have a step that accounts for the standardized `singular` value.

    With n channels, that step is above `singular / n**1.5` standard deviations, even after an
    average reference. Then m rows have at least 0.14 m² step equal pairs, so `n_rows` has none with
    a probability below exp(-14).
    """
    if (n_rows := math.ceil(10 * math.sqrt(len(scale) ** 1.5 / singular))) > len(samples):
        return True
    return not measure_gaps(samples, scale, n_rows)[0].all()


def estimate_rounding_std(samples: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Each channel's rounding error, or zero if `samples`, (n_samples, n_channels), have no grid.

    The grids are: integers times any gain plus any offset, a number of decimal places or of
    significant digits, float16 and float32. Rounding to a step has a variance of step² / 12.
    """
    scale = np.where(scale > 0, scale, 1)
    integer_step = estimate_quantization_steps(samples, scale, len(samples))
    if not integer_step.any():  # after an average reference, channel differences keep a common step
        differences = samples - np.roll(samples, 1, axis=1)
        integer_step += np.median(estimate_quantization_steps(differences, scale))
    rows = samples[:: max(1, len(samples) // _N_STEP_ROWS)]
    steps = np.broadcast_to(integer_step, rows.shape)
    exponents = np.floor(np.log10(np.where(rows == 0, scale, abs(rows)))).astype(int)
    lowest = exponents.min()  # a lookup is ten times as fast as a power
    decades = (10.0 ** np.arange(lowest, exponents.max() + 1)).take(exponents - lowest)
    for unit in (decades, decades.max(axis=0)):
        mantissas = (rows / unit)[:: max(1, len(rows) // _N_FORMAT_ROWS)]
        steps = np.maximum(steps, unit * _find_decimal_step(mantissas))
    for dtype in (np.float16, np.float32):
        if (is_exact := (rows[0].astype(dtype) == rows[0])).any():
            is_exact &= ((rounded := rows.astype(dtype)) == rows).all(axis=0)
            steps = np.where(is_exact, np.maximum(steps, np.spacing(np.abs(rounded))), steps)
    return np.asarray(scale * np.sqrt(np.mean((steps / scale) ** 2, axis=0) / 12))


def _find_decimal_step(mantissas: np.ndarray) -> np.ndarray:
    """For each column of values below 10, the largest power of ten that divides all, or zero."""
    step = np.zeros(mantissas.shape[1])
    for n_decimals in range(_MAX_DIGITS - 1, 0, -1):
        counts = mantissas * 10.0**n_decimals
        is_multiple = (abs(counts - np.rint(counts)) <= _MAX_RELATIVE_ERROR * abs(counts)).all(
            axis=0
        )
        if not is_multiple.any():
            break
        step[is_multiple] = 10.0**-n_decimals
    return step
