"""Detection of a recording that is one excerpt in a loop.

Its repeats add frames but no information, so the likelihood would favor frames that are too long.
"""

import numpy as np

from ...backends.arrays import Array, to_host
from ...backends.elementwise import row_dot
from ...dsp.convolution import convolve_valid

_PROBE_LENGTH = 4096  # also the shortest period
_MAX_SEARCHED_SAMPLES = 2**21  # a longer period supports every frame length
_MIN_CORRELATION = 0.9
_PEAK_TOLERANCE = 0.01


def find_period(signals: Array) -> int | None:
    """The lag at which every row of the centered `(rank, n_samples)` signals repeats, if any."""
    if signals.shape[1] < 4 * _PROBE_LENGTH:
        return None
    # Differencing narrows the correlation's peaks, which low frequencies would widen.
    values = np.diff(to_host(signals[0, : min(signals.shape[1], _MAX_SEARCHED_SAMPLES)]))
    blocks = values[: len(values) // 4 // _PROBE_LENGTH * _PROBE_LENGTH + _PROBE_LENGTH]
    blocks = blocks.reshape(-1, _PROBE_LENGTH)
    index = int(np.vecdot(blocks, blocks).argmax())
    probe, following = blocks[index], values[(index + 1) * _PROBE_LENGTH :]
    cumulative = np.concatenate([[0], np.cumsum(following * following, dtype=float)])
    energies = cumulative[_PROBE_LENGTH:] - cumulative[:-_PROBE_LENGTH]
    products = convolve_valid(following[None], probe[::-1])[0]
    similarities = 2 * products / (energies + probe @ probe)
    if not (peak := similarities.max()) > _MIN_CORRELATION:
        return None
    lag = _PROBE_LENGTH + int((similarities >= peak - _PEAK_TOLERANCE).argmax())
    earlier, later = signals[:, :-lag], signals[:, lag:]
    energy = row_dot(earlier, earlier) + row_dot(later, later)
    is_repeated = to_host(2 * row_dot(earlier, later) > _MIN_CORRELATION * energy).all()
    # Only a period that covers the recording twice is established.
    return lag if is_repeated and 2 * lag <= signals.shape[1] else None
