"""Scalp topographies: sensor positions from MNE, and one RBF interpolation for all components."""

from typing import Any, NamedTuple

import numpy as np
import scipy  # imports its subpackages lazily

from ..mne.labels.positions import locate_standard_names

_MIN_SENSORS = 4
_GRID_SIZE = 48
_TESLA_PER_METER = 201  # the FIF unit of planar gradiometers
_HEAD_RADIUS, _FADE_DISTANCE = 0.095, 0.05  # meters


class SensorLayout(NamedTuple):
    """Sensors projected to 2-D, in meters, viewed from above with the nose along +y."""

    picks: list[int]  # indices of the channels that have a position
    positions: np.ndarray  # (n_sites, 2)
    sites: np.ndarray  # (len(picks),) indices of `positions`; planar gradiometers share one
    radius: float  # of the map: the head radius, or more if sensors lie outside the outline


def find_layout(names: list[str], info: Any) -> SensorLayout | None:
    """Locate the channels from the `mne.Info` positions, or else from their 10-05 labels."""
    sensors = _locate_from_info(names, info) if info is not None else None
    sensors = sensors or locate_standard_names(names)
    return sensors and _project_sensors(*sensors)


def _locate_from_info(names: list[str], info: Any) -> tuple[list[int], Any] | None:
    channels = dict(zip(info.ch_names, info["chs"], strict=True))
    types = dict(zip(info.ch_names, info.get_channel_types(), strict=True))
    for channel_type in ("eeg", "mag", "grad"):
        indices = [pick for pick, name in enumerate(names) if types.get(name) == channel_type]
        picks = [pick for pick in indices if np.linalg.norm(channels[names[pick]]["loc"][:3]) > 0]
        if len(picks) >= _MIN_SENSORS:
            return picks, [channels[names[pick]] for pick in picks]
    return None


def _project_sensors(picks: list[int], sensors: list[Any]) -> SensorLayout | None:
    """Azimuthal equidistant projection about the vertex, as in MNE. None if sensors coincide."""
    locations = np.array([sensor["loc"][:3] for sensor in sensors])
    nearest = (scipy.spatial.distance.cdist(locations, locations) < 1e-10).argmax(axis=1)
    unique, sites = np.unique(nearest, return_inverse=True)
    is_planar = all(sensor["unit"] == _TESLA_PER_METER for sensor in sensors)
    if len(unique) < (_MIN_SENSORS if is_planar else len(sensors)):
        return None
    locations = locations[unique]
    x, y, z = locations.T
    radii = np.linalg.norm(locations, axis=1) * np.arctan2(np.hypot(x, y), z) / (np.pi / 2)
    azimuths = np.arctan2(y, x)
    positions = radii[:, None] * np.c_[np.cos(azimuths), np.sin(azimuths)]
    return SensorLayout(picks, positions, sites, max(_HEAD_RADIUS, 1.01 * radii.max()))


def interpolate_topomaps(layout: SensorLayout, mixing: np.ndarray) -> np.ndarray:
    """`(n_components, height, width)` maps in [-1, 1], faded to zero far from any sensor."""
    axis = np.linspace(-layout.radius, layout.radius, _GRID_SIZE)
    x, y = np.meshgrid(axis, -axis)
    grid, patterns = np.c_[x.ravel(), y.ravel()], mixing[layout.picks]
    if len(layout.positions) < len(layout.picks):  # the RMS of each pair of planar gradiometers
        is_at_site = np.arange(len(layout.positions))[:, None] == layout.sites
        patterns = np.sqrt(is_at_site @ patterns**2 / is_at_site.sum(axis=1, keepdims=True))
    patterns = patterns / np.maximum(abs(patterns).max(axis=0), 1e-300)
    interpolator = scipy.interpolate.RBFInterpolator
    values = interpolator(layout.positions, patterns, kernel="linear", smoothing=1e-9)(grid)
    distances = scipy.spatial.distance.cdist(grid, layout.positions).min(axis=1)
    fading = np.clip(4 - 3 * distances / _FADE_DISTANCE, 0, 1)
    return np.asarray((np.clip(values.T, -1, 1) * fading).reshape(-1, _GRID_SIZE, _GRID_SIZE))
