"""The test of whether a component is dominated by quantization noise."""

import numpy as np

from ...backends.arrays import Array, may_have_true, to_host
from ...chunking.stacks import apply_where, slice_rows

_N_PROBE_SAMPLES = 1024


def find_quantization_noise(X: Array, components: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Mask the unit-variance `components` of which over half is quantization error.

    `X` may be a stack.
    """

    def test_components(X: Array, components: np.ndarray, scale: np.ndarray) -> np.ndarray:
        return _is_dominated(components, estimate_quantization_steps(X, scale))

    # Only a weak direction can be dominated, and a few rows bound each channel's step from above.
    # These two cheap tests exclude most data.
    is_suspect: Array = _is_dominated(components, scale / 8).any(axis=-1)
    if may_have_true(is_suspect):
        is_suspect &= _is_dominated(components, measure_gaps(X, scale, 32)[1]).any(axis=-1)
    is_noise = np.zeros(components.shape[:-1], dtype=bool)
    return np.asarray(apply_where(is_suspect, test_components, (X, components, scale), is_noise))


def _is_dominated(components: np.ndarray, step: np.ndarray) -> np.ndarray:
    # Quantization adds a variance of step² / 12, and each component's variance is one.
    errors = components * step[..., None, :]
    return np.asarray(np.vecdot(errors, errors) > 12 * 0.5)


def estimate_quantization_steps(
    X: Array, scale: np.ndarray, n_rows: int = _N_PROBE_SAMPLES
) -> np.ndarray:
    """Each channel's quantization step, of shape (n_channels,), or zero if it is not quantized."""
    gaps, step = measure_gaps(X, scale, n_rows)
    multiples, n_distinct = gaps / step[:, None], np.count_nonzero(gaps, axis=1)
    is_quantized = np.abs(multiples - np.round(multiples)).sum(axis=1) < 0.05 * n_distinct
    return np.where(is_quantized & (n_distinct >= 8), step, 0.0)


def measure_gaps(X: Array, scale: np.ndarray, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The gaps between each channel's sorted values in `n_rows` rows, and the smallest nonzero."""
    rows = to_host(slice_rows(X, np.s_[:: max(1, X.shape[-2] // n_rows)]))
    values = np.array(rows.mT, dtype=float, order="C")
    values.sort()
    gaps = values[..., 1:] - values[..., :-1]
    gaps *= gaps > 1e-11 * scale[..., None]  # equal values may differ by float64's rounding error
    return gaps, np.where(gaps > 0, gaps, scale[..., None]).min(axis=-1, initial=np.inf)
