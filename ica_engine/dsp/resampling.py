"""Band-limited resampling of one signal to another uniform time grid, on the host."""

import math
from fractions import Fraction

import numpy as np
import scipy.signal
from scipy.special import i0

_HALF_WIDTH = 32  # zero crossings of the sinc on each side
_KAISER_BETA = 12.0  # 118 dB of attenuation, and a passband to 88% of the lower Nyquist frequency
_MAX_FACTOR = 2**16
_TIME_TOLERANCE = 1e-3  # in output samples


def resample_signal(
    x: np.ndarray, rate: float, new_rate: float, offset: float, n_samples: int
) -> np.ndarray:
    """`n_samples` values at `new_rate`, of which the first lies `offset` seconds after `x[0]`.

    If the grids coincide, the result is a view. Otherwise NaN spreads over the filter's length.
    """
    ratio = Fraction(new_rate / rate).limit_denominator(_MAX_FACTOR)
    up, down, first = ratio.numerator, ratio.denominator, offset * rate
    if not 0 < up <= _MAX_FACTOR or abs(ratio * rate / new_rate - 1) * n_samples > 0.1:
        raise ValueError(
            f"The ratio of the sampling rates {rate:.12g} Hz and {new_rate:.12g} Hz is not a "
            f"fraction of integers up to {_MAX_FACTOR:,}. Resample the channel first."
        )
    if up == down and abs(first - round(first)) < _TIME_TOLERANCE:
        return x[round(first) : round(first) + n_samples]
    factor = max(up, down)
    radius = _HALF_WIDTH * factor
    start = max(math.floor(first - radius / up), 0)
    x = np.asarray(x[start : math.ceil(first + (n_samples * down + radius) / up) + 1], dtype=float)
    # The filter's delay is chosen so that output `n_skipped` lies exactly at `first`.
    position = (first - start) * up
    n_skipped = math.ceil((position + radius) / down)
    times = (np.arange(2 * radius + down + 1) - (n_skipped * down - position)) / radius
    window = i0(_KAISER_BETA * np.sqrt(np.maximum(1 - times**2, 0))) * (abs(times) <= 1)
    taps = np.sinc(_HALF_WIDTH * times) * window
    level = x[np.isfinite(x).argmax()]  # the filter's ripple would modulate a large offset
    filtered = scipy.signal.upfirdn(up * taps / taps.sum(), x - level, up, down, mode="antireflect")
    return np.asarray(filtered[n_skipped : n_skipped + n_samples] + level)
