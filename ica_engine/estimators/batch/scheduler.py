"""Fitting many recordings in one process. Small ones are queued and solved in batches."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy, deepcopy
from dataclasses import dataclass
from itertools import accumulate, groupby, islice, pairwise
from operator import itemgetter
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ...backends.arrays import Array, to_backend, to_host
from ...backends.loop import tree_map
from ...backends.memory import get_memory_budget
from ...backends.settings import configure_backend, enable_float64
from ...backends.tensors import convert_fitted_state, find_device
from ...backends.utils import uses_host_memory
from ...chunking.batches import stack_recordings
from ...solvers._interface import SolverResult
from ...validation.arrays import is_out_of_core
from ...validation.parameters import get_requested_count
from ...validation.warnings import capture_warnings
from ..base.finalization import Solution, select_solution, store_solution
from ..base.fitting import FitInput, prepare_fit, solve_restarts, validate_fit_input
from ..base.ica import BaseICA
from ..base.preprocessing import PreprocessedData
from .stacking import (
    get_batch_capacity,
    get_stackable_count,
    preprocess_stacks,
    select_solutions,
    take_recordings,
)

_MAX_LENGTH_RATIO = 1.15  # within a batch; it bounds the work that is wasted on padding

FitArguments: TypeAlias = tuple[Any, ...]


@dataclass
class FitOutcome:
    result: Any  # the estimator, or the exception that stopped its fit
    warnings: list[Warning]

    @contextmanager
    def capture_diagnostics(self) -> Iterator[None]:
        """Store the block's exception and warnings instead of raising them."""
        with capture_warnings() as captured:
            try:
                yield
            except Exception as error:
                self.result = error
        self.warnings += captured


class _Recording(NamedTuple):
    outcome: FitOutcome
    fit_input: FitInput
    samples: np.ndarray  # `fit_input.X` on the host
    reference: Array  # an array on the device that will solve the batch

    @property
    def device_key(self) -> tuple[type, str]:
        return type(self.reference), str(self.reference.device)


class _Group(NamedTuple):
    """Preprocessed recordings: a stack, or a single one whose arrays have no leading axis."""

    recordings: list[_Recording]
    X: np.ndarray
    data: PreprocessedData

    def get_data(self, index: int) -> PreprocessedData:
        return take_recordings(self.data, index) if self.X.ndim > 2 else self.data

    @property
    def n_bytes(self) -> int:
        """The inputs, their copies and the whitened samples."""
        return 2 * self.X.nbytes + int(self.data.whitened.nbytes)


class _BatchQueues:
    """Groups that wait for others of their size. A queue is solved once it fills a batch."""

    def __init__(self) -> None:
        self._n_bytes = 0
        self._queues: dict[tuple[Any, ...], list[_Group]] = defaultdict(list)
        self._counts: Counter[tuple[Any, ...]] = Counter()

    def add_group(self, group: _Group) -> None:
        shape, first = group.data.whitened.shape[-2:], group.recordings[0]
        estimator, length_class = first.outcome.result, int(math.log(shape[1], _MAX_LENGTH_RATIO))
        may_pad = estimator._traits.supports_batches
        key = (shape[0], length_class if may_pad else shape[1], first.device_key)
        self._queues[key].append(group)
        self._counts[key] += len(group.recordings)
        self._n_bytes += group.n_bytes
        batch_size = get_batch_capacity(estimator, shape, first.reference)
        if self._counts[key] + len(group.recordings) > batch_size:  # no room for another such group
            self._solve_queue(key)
        while self._n_bytes > get_memory_budget() // 2:
            self._solve_queue(self._counts.most_common(1)[0][0])

    def solve_remaining(self) -> None:
        for key in list(self._queues):
            self._solve_queue(key)

    def _solve_queue(self, key: tuple[Any, ...]) -> None:
        groups = self._queues.pop(key)
        del self._counts[key]
        self._n_bytes -= sum(group.n_bytes for group in groups)
        _solve_batch(groups)


def fit_each(prototype: Any, arguments: Iterable[FitArguments]) -> list[FitOutcome]:
    """Fit a copy of `prototype` with each tuple of `arguments`."""
    outcomes: list[FitOutcome] = []
    queues = _BatchQueues()
    recordings = _iter_batchable_recordings(prototype, arguments, outcomes)
    for _, adjacent in groupby(recordings, _get_stack_key):
        for first in adjacent:
            count = get_stackable_count(prototype, first.samples)
            others = islice(adjacent, count - 1)  # noqa: B031
            for group in _preprocess_recordings([first, *others]):
                queues.add_group(group)
    queues.solve_remaining()
    return outcomes


def _get_stack_key(recording: _Recording) -> tuple[Any, ...]:
    return recording.samples.shape, recording.samples.dtype, recording.device_key


def _iter_batchable_recordings(
    prototype: Any, arguments: Iterable[FitArguments], outcomes: list[FitOutcome]
) -> Iterator[_Recording]:
    """Append an outcome for each tuple of `arguments`, and fit those that no batch can hold."""
    # A deep copy would take a tenth of a small fit.
    is_flat = all(isinstance(value, str | int | float | None) for value in vars(prototype).values())
    # A subclass that overrides `fit` must have it called.
    can_batch = type(prototype).fit is BaseICA.fit and (
        prototype._traits.supports_batches or prototype._traits.supports_stacks
    )
    copy_estimator = deepcopy if not is_flat else _copy_attributes if can_batch else copy
    for fit_arguments in arguments:
        outcome, recording = FitOutcome(copy_estimator(prototype), []), None
        outcomes.append(outcome)
        with outcome.capture_diagnostics():
            recording = _validate_for_batch(outcome, fit_arguments[0]) if can_batch else None
            if recording is None:
                outcome.result.fit(*fit_arguments)
        if recording is None:
            continue
        if not isinstance(arguments, list):  # a generator may overwrite its array before the fit
            recording = recording._replace(samples=recording.samples.copy(order="K"))
        yield recording


def _copy_attributes(estimator: BaseICA) -> BaseICA:
    """`copy`, without scikit-learn's pickling hooks, which take five times as long."""
    duplicate = object.__new__(type(estimator))
    duplicate.__dict__ = dict(vars(estimator))
    return duplicate


def _validate_for_batch(outcome: FitOutcome, X: Any) -> _Recording | None:
    estimator = outcome.result
    # `select` reads X again at the end, and a generator may have overwritten it by then.
    if is_out_of_core(X) or estimator.select is not None:
        return None
    fit_input = validate_fit_input(estimator, X)
    n_samples, n_channels = fit_input.X.shape
    reference = to_backend(fit_input.X[:0, :], estimator.backend)
    if not (estimator._traits.supports_batches or uses_host_memory(reference)):
        return None
    max_components = min(get_requested_count(estimator.n_components) or n_channels, n_channels)
    if get_batch_capacity(estimator, (max_components, n_samples), reference) < 2:
        return None
    return _Recording(outcome, fit_input, to_host(fit_input.X), reference)


def _preprocess_recordings(recordings: list[_Recording]) -> Iterator[_Group]:
    """Whiten small recordings on the host: on a device, launches would dominate."""
    estimator, arrays = recordings[0].outcome.result, [item.samples for item in recordings]
    stacks = preprocess_stacks(estimator, arrays) if len(arrays) > 1 else []
    stacked = {index for stack in stacks for index in stack.indices}
    for index, recording in enumerate(recordings):
        if index not in stacked:
            group, outcome, X = None, recording.outcome, recording.samples
            with outcome.capture_diagnostics(), prepare_fit(outcome.result, X, "numpy") as data:
                group = _Group([recording], X, data)
            if group is not None:
                yield group
    for stack in stacks:
        members = [recordings[i]._replace(samples=X) for i, X in zip(*stack[:2], strict=True)]
        yield _Group(members, stack.X, stack.data)


def _solve_batch(groups: list[_Group]) -> None:
    outcome, _, _, reference = groups[0].recordings[0]
    estimator, shared = outcome.result, FitOutcome(None, [])
    n_restarts, arrays = int(estimator.n_restarts), list[np.ndarray]()
    for _, X, data in groups:
        arrays.extend(data.whitened if X.ndim > 2 else [data.whitened])
    with shared.capture_diagnostics(), enable_float64(reference):
        whitened = stack_recordings(arrays, n_restarts, reference)
        with configure_backend(whitened, whitened.shape[0], n_restarts * len(arrays)):
            shared.result = solve_restarts(estimator, whitened, {})
    if isinstance(shared.result, Exception):
        if len(arrays) == 1:
            outcome.result = shared.result
            return
        for group in groups:  # one at a time, so that only those at fault fail
            for index, recording in enumerate(group.recordings):
                _solve_batch([_Group([recording], recording.samples, group.get_data(index))])
        return
    stops = accumulate((n_restarts * len(group.recordings) for group in groups), initial=0)
    results = [_slice_restarts(shared.result, *span) for span in pairwise(stops)]
    stacks = [
        (recordings[0].fit_input._replace(X=X), data, result)
        for (recordings, X, data), result in zip(groups, results, strict=True)
        if X.ndim > 2
    ]
    solutions = iter(select_solutions(estimator, stacks) if stacks else ())
    with np.errstate(all="ignore"):
        for group, result in zip(groups, results, strict=True):
            _finalize_group(group, result, next(solutions) if group.X.ndim > 2 else None)


def _finalize_group(group: _Group, result: SolverResult, solutions: list[Solution] | None) -> None:
    n_restarts = len(result.n_iter) // len(group.recordings)
    for index, (outcome, fit_input, X, _) in enumerate(group.recordings):
        data = group.get_data(index)
        restarts = _slice_restarts(result, index * n_restarts, (index + 1) * n_restarts)
        with outcome.capture_diagnostics(), enable_float64(fit_input.X):
            if solutions is None:
                solution = select_solution(outcome.result, fit_input._replace(X=X), data, restarts)
            else:
                solution = solutions[index]
            store_solution(outcome.result, fit_input, data, restarts, solution)
            convert_fitted_state(outcome.result, find_device(fit_input.original))


def _slice_restarts(result: SolverResult, start: int, stop: int) -> SolverResult:
    take, (*arrays, statistics) = itemgetter(slice(start, stop)), result
    return SolverResult._make([*map(take, arrays), tree_map(take, statistics)])
