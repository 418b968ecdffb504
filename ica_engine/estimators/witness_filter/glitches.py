"""The distinction between a witness's glitch and a transient that couples to the target.

Each transient of the witnesses is replaced by interpolation. It couples if restoring it lowers the
energy of the whitened residual, and is a glitch if that raises it. Energies are in units of the
residual's variance.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from statistics import median_low
from typing import NamedTuple

import numpy as np

from ...backends.arrays import to_host
from ...dsp.regressors import NO_PAIRS, Patch, Regressors
from ...dsp.segments import Segments
from . import transients
from .transients import NoiseModel

_WITNESS_ORDER = 8
RESIDUAL_ORDER = 32
# Restoring a transient of energy e changes the residual's by -e ± 2√e if it couples. That exceeds
# +25 with a probability of at most Φ(-5), which is reached at e = 25.
MIN_ENERGY_CHANGE = 25.0
_MIN_GAIN_RATIO = 0.25  # to the median of a coupled group: half its amplitude


class Event(NamedTuple):
    """Overlapping transients of one or more witnesses, from position `start` to `stop`."""

    start: int
    stop: int
    patches: list[Patch]
    leverage: float


class Candidates(NamedTuple):
    events: list[Event]
    models: dict[int, NoiseModel]  # by column, in the units of the data


class EventTests(NamedTuple):
    gains: np.ndarray  # (n_events,): the energy that restoring each event removes
    repairs: dict[int, Event]  # the glitches by index, with their most probable values
    model: NoiseModel  # of the residual


class _Residual(NamedTuple):
    values: np.ndarray  # (n_positions,)
    errors: np.ndarray  # `values`, whitened where `is_valid`
    whitening: np.ndarray
    is_valid: np.ndarray

    def align_noise(self, noise: np.ndarray, first: int) -> tuple[slice, np.ndarray, np.ndarray]:
        """The positions that `noise` affects from `first` on, and its values and errors there."""
        change = np.convolve(noise, self.whitening)
        span = slice(max(first, 0), min(first + len(change), len(self.values)))
        crop = slice(span.start - first, span.stop - first)
        noise = np.pad(noise, (0, len(change) - len(noise)))
        return span, noise[crop], change[crop] * self.is_valid[span]

    def subtract(self, span: slice, noise: np.ndarray, change: np.ndarray) -> None:
        self.values[span] -= noise
        self.errors[span] -= change


def find_candidates(regressors: Regressors, is_suspect: np.ndarray) -> Candidates:
    """The transients of the linear terms in the mask `is_suspect`."""
    rows, models, found = regressors.rows, {}, []
    is_valid = Segments.from_rows(rows).get_interior_mask(_WITNESS_ORDER, 0)
    for column in regressors.columns[is_suspect].tolist():
        x = read_column(regressors, column, 0, len(rows))
        if (model := transients.fit_noise_model(x, is_valid, _WITNESS_ORDER)) is None:
            continue
        (spans, energies), models[column] = transients.find_transients(x, model, is_valid), model
        if len(spans):
            x = transients.interpolate_spans(x, spans, model, is_valid)
        for (start, stop), energy in zip(spans.tolist(), energies, strict=True):
            patch = Patch(column, rows[start:stop], x[start:stop].copy())
            found.append(Event(start, stop, [patch], energy))
    events: list[Event] = []
    for event in sorted(found, key=lambda event: event.start):
        if events and event.start < events[-1].stop:
            start, stop, patches, leverage = events.pop()
            stop, leverage = max(stop, event.stop), max(leverage, event.leverage)
            event = Event(start, stop, patches + event.patches, leverage)
        events.append(event)
    return Candidates(events, models)


def examine_events(
    regressors: Regressors,
    candidates: Candidates,
    taps: np.ndarray,
    values: np.ndarray,
    is_valid: np.ndarray,
) -> EventTests | None:
    """Test each event against one target, and repair those that subtraction would add to it.

    `values`, of shape `(n_positions,)`, is the residual of the `(n_terms, n_taps)` `taps` with all
    events interpolated. It is updated to the residual with only the glitches replaced. The result
    is None if it has no noise model.
    """
    if (model := transients.fit_noise_model(values, is_valid, RESIDUAL_ORDER)) is None:
        return None
    residual = _Residual(values, model.whiten_signal(values, is_valid), model.whitening, is_valid)
    columns, lags = set(regressors.factors.columns.tolist()), taps.shape[1] // 2
    gains, glitches = np.zeros(len(candidates.events)), {}
    for index, event in enumerate(candidates.events):
        if columns.isdisjoint(patch.column for patch in event.patches):
            continue
        rows, patched = regressors.rows[event.start : event.stop], apply_events(regressors, [event])
        excess = to_host(regressors.read_rows(rows) - patched.read_rows(rows))
        span, noise, change = residual.align_noise(
            np.sum(list(map(np.convolve, excess, taps)), axis=0), event.start - lags
        )
        errors = residual.errors[span]
        gains[index] = change @ (2 * errors - change)
        # A transient of the target itself shows that the event couples, if not as `taps` predict.
        own_energy = max(errors @ errors - np.count_nonzero(is_valid[span]), 0)
        if -gains[index] > MIN_ENERGY_CHANGE + own_energy:
            glitches[index] = event
        else:
            residual.subtract(span, noise, change)
    patched, repairs = apply_events(regressors, glitches.values()), {}
    for index, event in glitches.items():
        patches = [_impute_patch(patched, p, candidates, taps, residual) for p in event.patches]
        repairs[index] = event._replace(patches=patches)
    return EventTests(gains, repairs, model)


def find_coupled_events(
    events: list[Event], gains: np.ndarray, excess: np.ndarray, threshold: float
) -> np.ndarray:
    """Mask the events whose `excess` gain is above `threshold`, alone or as a recurring group.

    `threshold` bounds what the taps gain by fitting noise. Events of the same witnesses, such as
    heartbeats, share their taps, so it applies once to the group's total. That total is estimated
    by the lower median, which a few coupled events among glitches do not raise.
    """
    is_coupled, groups = excess > threshold, defaultdict(list)
    for index, event in enumerate(events):
        groups[frozenset(patch.column for patch in event.patches)].append(index)
    for indices in groups.values():
        if len(indices) * median_low(excess[indices]) > threshold:
            is_coupled[indices] |= gains[indices] > _MIN_GAIN_RATIO * median_low(gains[indices])
    return is_coupled


def _impute_patch(
    patched: Regressors, patch: Patch, candidates: Candidates, taps: np.ndarray, residual: _Residual
) -> Patch:
    """The most probable values, given the adjacent samples and the noise in the target."""
    column, length, model = patch.column, len(patch.rows), candidates.models[patch.column]
    if column not in patched.columns or column in patched.pairs:
        return patch
    start, order = int(patched.rows.searchsorted(patch.rows[0])), len(model.whitening) - 1
    x, scale = (
        read_column(patched, column, start - order, start + length + order),
        patched.scale[column],
    )
    prior = scale * model.whitening, np.convolve(x - model.center, model.whitening, "valid")
    response, first = taps[patched.columns.searchsorted(column)], start - taps.shape[1] // 2
    errors = residual.errors[max(first, 0) : first + length + len(response) + RESIDUAL_ORDER]
    evidence = -np.convolve(response, residual.whitening), np.pad(errors, (max(-first, 0), 0))
    correction = transients.solve_correction(length, prior, evidence)
    residual.subtract(*residual.align_noise(np.convolve(response, correction), first))
    return patch._replace(values=patch.values + scale * correction)


def get_spans(events: Iterable[Event]) -> np.ndarray:
    return np.array([event[:2] for event in events], dtype=np.int64).reshape(-1, 2)


def apply_events(regressors: Regressors, events: Iterable[Event]) -> Regressors:
    return regressors.with_patches(patch for event in events for patch in event.patches)


def read_column(regressors: Regressors, column: int, start: int, stop: int) -> np.ndarray:
    """In the units of the data: centering by a mean that includes a glitch would round them."""
    zeros = np.zeros_like(regressors.mean)
    single = replace(regressors, mean=zeros, scale=zeros + 1, columns=np.array([column]))
    return to_host(single.with_pairs(NO_PAIRS).read_slice(start, stop)).ravel()
