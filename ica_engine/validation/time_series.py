"""gwpy's time series and Astropy's quantities at the public interface.

Nothing here imports either library: a program that passes their objects has done so already.
"""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.arrays import Array, to_host

_TIME_TOLERANCE = 1e-6  # seconds: a GPS time in float64 resolves 0.24 µs


class TimeGrid(NamedTuple):
    start: float  # in seconds
    rate: float
    n_samples: int

    @classmethod
    def from_series(cls, series: Any) -> "TimeGrid":
        return cls(series.t0.to_value("s"), series.sample_rate.to_value("Hz"), len(series))

    @property
    def stop(self) -> float:
        return self.start + self.n_samples / self.rate


class AlignedInputs(NamedTuple):
    """Witnesses and a target, as arrays if they were time series, and otherwise unchanged."""

    witnesses: Any
    target: Any
    grid: TimeGrid | None
    names: list[str] | None  # of the witnesses, if they are a mapping of time series
    units: dict[str, list[str]]  # under "witnesses" and "target", for those that are time series


def is_quantity(value: Any) -> bool:
    return "astropy.units" in sys.modules and isinstance(
        value, sys.modules["astropy.units"].Quantity
    )


def as_hertz(value: Any, name: str) -> Any:
    """A quantity, or a pair of them, as numbers in Hz. Other values are unchanged."""
    if isinstance(value, tuple | list) and any(map(is_quantity, value)):
        return tuple(as_hertz(item, name) for item in value)
    if not is_quantity(value):
        return value
    if not value.unit.is_equivalent("Hz"):
        raise ValueError(f"{name} must be a frequency, but its unit is {str(value.unit)!r}.")
    return np.asarray(value.to_value("Hz")).tolist()


def list_series(value: Any) -> list[Any]:
    """The members of a `TimeSeries`, or of a mapping or sequence of them. Otherwise none."""
    if (module := sys.modules.get("gwpy.timeseries")) is None:
        return []
    members = value.values() if isinstance(value, Mapping) else value
    members = members if isinstance(value, Mapping | list | tuple) else [value]
    return list(members) if all(isinstance(x, module.TimeSeriesBase) for x in members) else []


def align_inputs(
    witnesses: Any, target: Any, fs: float | None, names: Sequence[str] | None = None
) -> AlignedInputs:
    """Resample time series to the target's time grid, or without one to `fs` over their overlap.

    `names` selects and orders the members of a mapping of witnesses.
    """
    sources, targets = list_series(witnesses), list_series(target)
    if not (sources or targets):
        return AlignedInputs(witnesses, target, None, None, {})
    keys = [str(key) for key in witnesses] if sources and isinstance(witnesses, Mapping) else None
    if keys and names is not None:
        if missing := [name for name in names if name not in keys]:
            raise ValueError(f"witnesses lacks the fitted channels {missing}. It has {keys}.")
        sources, keys = [sources[keys.index(name)] for name in names], list(names)
    grid = _get_target_grid(targets, fs) if targets else _get_overlap(sources, fs)
    units = {}
    for name, members in (("witnesses", sources), ("target", targets)):
        if members:
            units[name] = [str(series.unit) for series in members]
    witnesses = stack_series(sources, grid) if sources else witnesses
    if targets:
        target = targets[0].value if targets[0] is target else stack_series(targets, grid)
    return AlignedInputs(witnesses, target, grid, keys, units)


def _get_target_grid(targets: list[Any], fs: float | None) -> TimeGrid:
    grid, *others = map(TimeGrid.from_series, targets)
    if any(other != grid for other in others):
        raise ValueError(
            "The channels of target must have the same start time, sampling rate and length. "
            "Fit one filter for each."
        )
    if fs is not None and not np.isclose(grid.rate, fs, rtol=1e-9, atol=0):
        raise ValueError(f"target is sampled at {grid.rate:g} Hz, but fs is {fs:g} Hz.")
    return grid


def _get_overlap(sources: list[Any], fs: float | None) -> TimeGrid:
    grids = list(map(TimeGrid.from_series, sources))
    start, rate = max(grid.start for grid in grids), fs or max(grid.rate for grid in grids)
    if (n_samples := int((min(grid.stop for grid in grids) - start + _TIME_TOLERANCE) * rate)) < 1:
        raise ValueError("The channels of witnesses have no time interval in common.")
    return TimeGrid(start, rate, n_samples)


def stack_series(members: Sequence[Any], grid: TimeGrid) -> np.ndarray:
    """The values of `members` at the times of `grid`, of shape `(n_samples, len(members))`."""
    from ..dsp.resampling import resample_signal  # it imports scipy.signal

    dtype = np.result_type(np.float32, *(series.dtype for series in members))
    values = np.empty((grid.n_samples, len(members)), dtype, order="F")
    for column, series in enumerate(members):
        source = TimeGrid.from_series(series)
        tolerance = _TIME_TOLERANCE + (source.rate != grid.rate) / min(source.rate, grid.rate)
        if max(source.start - grid.start, grid.stop - source.stop) > tolerance:
            raise ValueError(
                f"Channel {series.name or column} covers {source.start:.6f} to {source.stop:.6f} "
                f"s, but {grid.start:.6f} to {grid.stop:.6f} s is required. Crop the others to it."
            )
        offset = grid.start - source.start
        if abs(offset - (rounded := round(offset * source.rate) / source.rate)) < _TIME_TOLERANCE:
            offset = rounded
        values[:, column] = resample_signal(
            series.value, source.rate, grid.rate, offset, len(values)
        )
    return values


def restore_series(values: Array, like: Any) -> Any:
    """`values` with the container and the metadata of `like`, if that holds time series."""
    if not (members := list_series(like)):
        return values
    columns = to_host(values).reshape(-1, len(members)).T
    restored = [
        type(x)(column, unit=x.unit, t0=x.t0, dt=x.dt, name=x.name, channel=x.channel)
        for x, column in zip(members, columns, strict=True)
    ]
    if isinstance(like, Mapping):
        return sys.modules["gwpy.timeseries"].TimeSeriesDict(zip(like, restored, strict=True))
    return restored[0] if members[0] is like else restored


def create_series(values: Array, grid: TimeGrid, units: Sequence[str] | None) -> Any:
    """A `TimeSeries` of 1-D `values`, or else a list with one for each column."""
    columns = to_host(values).reshape(grid.n_samples, -1).T
    create = sys.modules["gwpy.timeseries"].TimeSeries
    members = [
        create(column, unit=unit, t0=grid.start, sample_rate=grid.rate)
        for column, unit in zip(columns, units or [""] * len(columns), strict=True)
    ]
    return members[0] if values.ndim == 1 else members
