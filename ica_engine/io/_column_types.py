"""Detection of time, index, label and trigger columns, and of the sampling rate."""

import re
from collections.abc import Sequence

import numpy as np

# A name alone is rarely conclusive: "T" may be a temperature, and "target" a signal.
_TIME = re.compile(
    r"t(?![a-z0-9])|.*(time|zeit|temps|date|clock|tick|stamp|elapsed)"
    r"|(milli|micro)?sec|(m?s|millis|micros|minutes|hours|days)$",
    re.I,
)
_INDEX = re.compile(
    r"(samples?|frame|row|id|unnamed)(?![a-z])|.*(index|idx|count|packet|seq)", re.I
)
_LABEL = re.compile(r"label|class|target|epoch|trial|subject|session|condition|categor", re.I)
_TRIGGER = re.compile(r"(?<![a-z])(trig|stim|sti ?\d|event|marker|status)", re.I)
_SECONDS_PER_UNIT = {
    r"ns(ec)?|nano(sec(ond)?)?s?": 1e-9,
    r"[uµμ]s(ec)?|micro(sec(ond)?)?s?": 1e-6,
    r"ms(ec)?|milli(sec(ond)?)?s?": 1e-3,
    r"s|se[ck](ond|unde)?[sn]?": 1,
    r"min(ute)?[sn]?": 60,
    r"h|hrs?|hours?|stunden": 3600,
    r"d|days?|tage|m?jd": 86_400,
}

_SCREENING_ROWS, _MAX_TIME_ROWS, _MAX_SCANNED_BYTES = 2**10, 2**15, 2**28
_MIN_MONOTONIC_ROWS = 16  # fewer rows may increase by chance
_MAX_CLASSES = 12


def find_non_signals(names: Sequence[str], data: np.ndarray) -> dict[int, str]:
    """Map each non-signal column of `data` (n_samples, len(names)) to its type, ignoring NaN."""
    if not data.size:
        return {}
    data = data[: max(_SCREENING_ROWS, _MAX_SCANNED_BYTES // data[0].nbytes)]
    types, is_oscillating = {}, _find_oscillating(data[:_SCREENING_ROWS])
    for index, name in enumerate(names):
        if is_oscillating[index] and not (_TRIGGER.search(name) or _LABEL.search(name)):
            continue
        head = data[:_SCREENING_ROWS, index]
        candidate = _classify_column(name, head, index) if (head != head[0]).any() else "constant"
        n_rows = _MAX_TIME_ROWS if candidate in ("time", "index") else None
        if candidate and (column_type := _classify_column(name, data[:n_rows, index], index)):
            types[index] = column_type
    discrete = [index for index, column_type in types.items() if column_type == "discrete"]
    # Discrete columns are labels only if the signals outnumber them; otherwise they are signals.
    if len(discrete) < len(names) - len(types):
        return types | dict.fromkeys(discrete, "label")
    return {index: column_type for index, column_type in types.items() if index not in discrete}


def _find_oscillating(head: np.ndarray) -> np.ndarray:
    """Return a mask of the columns that only their name could make `_classify_column` flag.

    A clock or a counter falls in under a fifth of its steps. Labels are integers from -1 up.
    """
    if head.dtype.kind not in "if" or len(head) < _MIN_MONOTONIC_ROWS:
        return np.zeros(head.shape[1], bool)
    head = np.asarray(head)
    first, n_falls = head[:_MIN_MONOTONIC_ROWS], (head[1:] < head[:-1]).sum(axis=0, dtype=np.int16)
    may_be_label = ((first == np.rint(first)) & (first >= -1) | ~np.isfinite(first)).all(axis=0)
    return np.asarray((n_falls > len(head) // 5) & ~may_be_label)


def _classify_column(name: str, column: np.ndarray, index: int) -> str | None:
    """Return "trigger", "label", "time", "index" or "discrete", or None for a signal."""
    values = column[np.isfinite(column)].real.astype(float)
    if len(values) < 3 or (np.iscomplexobj(column) and column.imag.any()):
        return None
    steps, is_integer = np.diff(values), bool((values == np.rint(values)).all())
    by_name = "trigger" if _TRIGGER.search(name) else "label" if _LABEL.search(name) else None
    max_unique = 100 if is_integer else _MAX_CLASSES
    if by_name and (np.mean(steps == 0) > 0.5 or _is_discrete(values, max_unique)):
        return by_name
    if re.fullmatch(r"trig(ger)?[\W_]*\d*", name, re.I):  # even with amplifier noise
        return "trigger"
    is_counter = is_integer and np.mean(steps == 1) > 0.9
    is_wrapping = _is_wrapping(values, steps)
    is_increasing = is_wrapping or _is_mostly_increasing(steps)
    if _TIME.match(name) and is_increasing:
        return "time"
    if is_counter or (is_integer and (is_wrapping or (is_increasing and _INDEX.match(name)))):
        return "index"
    is_sorted = len(values) >= _MIN_MONOTONIC_ROWS and steps.min() >= 0 and values[-1] > values[0]
    if is_sorted and (index == 0 or _measure_nonlinearity(values) < 0.02):
        return "label" if _is_discrete(values, _MAX_CLASSES) else "time"
    if is_integer and steps.any() and values.min() >= -1 and _is_discrete(values, _MAX_CLASSES):
        return "discrete"
    return None


def _is_mostly_increasing(steps: np.ndarray) -> bool:
    """Return whether a column with these differences increases, apart from occasional resets."""
    return bool(np.sum(steps > 0) > 20 * np.sum(steps < 0))


def _is_wrapping(values: np.ndarray, steps: np.ndarray) -> bool:
    """Return whether `values` rise by near-equal steps, and fall only by most of their range."""
    rises, falls = steps[steps > 0], steps[steps < 0]
    if not 0 < 4 * len(falls) < len(rises) or falls.max() > -0.5 * np.ptp(values):
        return False
    step = np.median(rises)
    return bool(np.mean(np.abs(rises - step) <= 0.5 * step) > 0.9)


def _is_discrete(values: np.ndarray, max_unique: int) -> bool:
    return len(np.unique(values)) <= min(max_unique, len(values) // 4)


def _measure_nonlinearity(values: np.ndarray) -> float:
    """Return the maximum deviation from the line through the end points, relative to its rise."""
    line = np.linspace(values[0], values[-1], len(values))
    return float(np.abs(values - line).max() / (values[-1] - values[0]))


def infer_rate(
    names: Sequence[str], data: np.ndarray, types: dict[int, str], units: Sequence[str] = ()
) -> float | None:
    """Return the rate in Hz of the first time column with uniform steps and a known unit."""
    for index in (index for index, column_type in types.items() if column_type == "time"):
        column = data[:_MAX_TIME_ROWS, index]
        times = column[np.isfinite(column)].real.astype(float)
        if len(times) < 3 or times.min() == times.max():
            continue
        steps = np.diff(times)
        step, rtol = float(np.median(steps)), 1e-6
        if steps.min() >= 0 and (deviation := _measure_nonlinearity(times)) < 3 / len(times):
            step, rtol = float(steps.mean()), max(rtol, 2 * deviation)  # the times may be rounded
        elif len(regular := steps[np.abs(steps - step) < 0.4 * step]) >= 0.9 * len(steps):
            step = float(regular.mean())  # without wraps and dropped samples
            rtol = max(rtol, 3 * float(regular.std()) / step / np.sqrt(len(regular)))
        else:
            continue
        unit = units[index].strip("()[]") if index < len(units) else ""
        label = f"{names[index]} ({unit})" if unit.strip("-") else names[index]
        if seconds_per_unit := _infer_time_unit(label, times[0], step):
            rate = 1 / (step * seconds_per_unit)
            return float(round(rate) if abs(rate - round(rate)) <= rtol * rate else f"{rate:.6g}")
    return None


def _infer_time_unit(name: str, start: float, step: float) -> float | None:
    """Return the seconds per unit of a time column, or None if the unit is ambiguous."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])|(?<=^t)(?=[A-Z])", " ", name))
    for word in reversed(words):
        for pattern, seconds in _SECONDS_PER_UNIT.items():
            if re.fullmatch(rf"(time(stamp)?(?!s$))?({pattern})", word, re.I):
                return seconds
    for scale in 1, 1e3, 1e6, 1e9:  # Unix time between 2001 and 2096
        if 1e9 <= start / scale < 4e9 and (scale > 1 or step < 0.25):
            return 1 / scale
    # Spreadsheets, MATLAB and astronomers count days, with these serial numbers for recent dates.
    is_date, step_seconds = 2e4 < start < 3e6, 86_400 * step
    if step_seconds < 1.01 and abs(1 / step_seconds - round(1 / step_seconds)) < 0.01:
        return 86_400
    is_whole_seconds = step_seconds > 1 and abs(step_seconds - round(step_seconds)) < 1e-3
    may_be_days = is_date and (
        step < 1e-4 or (is_whole_seconds and 3600 % round(step_seconds) == 0)
    )
    has_other_unit = re.search(r"[\[(].+[\])]", name)
    # A larger step may equally be in milliseconds or samples.
    return None if may_be_days or has_other_unit or step >= 0.25 else 1
