"""Fitting one estimator to each of many recordings."""

import math
from collections.abc import Iterable, Mapping
from importlib import import_module
from itertools import groupby
from typing import Any, TypeVar

from sklearn.base import clone

from ...validation.warnings import emit_warning
from .scheduler import FitArguments, FitOutcome, fit_each

E = TypeVar("E")

_MAX_LISTED_ERRORS = 20
_TASKS_PER_THREAD = 4


class FitManyError(ValueError):
    """Some recordings could not be fitted. It holds the results of the others.

    Attributes
    ----------
    results : list
        The fitted estimators in the order of the recordings, with None for each failure.
    errors : dict
        The exception of each recording that failed, by its index.
    """

    def __init__(self, results: list[Any], errors: dict[int, Exception]) -> None:
        super().__init__(results, errors)
        self.results, self.errors = results, errors

    def __str__(self) -> str:
        lines = [f"recording {i}: {type(e).__name__}: {e}" for i, e in self.errors.items()]
        if len(lines) > _MAX_LISTED_ERRORS:
            lines[_MAX_LISTED_ERRORS:] = [
                f"and recordings {list(self.errors)[_MAX_LISTED_ERRORS:]}"
            ]
        return "\n  ".join(
            [
                f"{len(self.errors)} of {len(self.results)} recordings could not be fitted "
                "(counting from 0). The others' models are in this error's `results`.",
                *lines,
            ]
        )


def fit_many(
    estimator: E, recordings: Iterable[Any], y: Iterable[Any] | None = None, *, client: Any = None
) -> list[E]:
    """Fit a copy of `estimator` to each recording. Small ones are solved together, as batches.

    Parameters
    ----------
    estimator : estimator
        It is not modified.
    recordings : iterable of arrays of shape (n_samples, n_channels)
        They may differ in length, channels and rank.
    y : iterable, optional
        The second argument of `fit` for each recording: labels, or a target.
    client : distributed.Client, optional
        A Dask cluster to spread the recordings over. They may then be futures or delayed values,
        which its workers load.

    Returns
    -------
    list
        The fitted estimators, in order.

    Raises
    ------
    FitManyError
        Once, at the end, if any recording failed. It names them, and holds the other results.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import FastICA, fit_many
    >>> rng = np.random.default_rng(0)
    >>> recordings = [rng.laplace(size=(n, 3)) @ rng.normal(size=(3, 3)) for n in (2000, 3000)]
    >>> [model.n_components_ for model in fit_many(FastICA(), recordings)]
    [3, 3]
    """
    return _collect_results(fit_recordings(estimator, recordings, y, client))


def fit_recordings(
    estimator: Any, recordings: Iterable[Any], y: Iterable[Any] | None = None, client: Any = None
) -> list[FitOutcome]:
    """`fit_many`, with each recording's exception and warnings returned instead of raised."""
    if isinstance(recordings, Mapping | str) or getattr(recordings, "ndim", 3) == 2:
        raise TypeError(
            "recordings must be a list of arrays, or an array of shape (n_recordings, n_samples, "
            f"n_channels), not one {type(recordings).__name__}."
        )
    prototype = clone(estimator)
    if hasattr(prototype, "_check_parameters"):  # once, instead of for every recording
        prototype._check_parameters()
    if y is None:
        arguments: Iterable[FitArguments] = ((X,) for X in recordings)
        if isinstance(recordings, list | tuple):
            arguments = list(arguments)
    else:
        recordings, y = list(recordings), list(y)
        if len(recordings) != len(y):
            raise ValueError(f"There are {len(recordings)} recordings, but y has {len(y)} entries.")
        arguments = list(zip(recordings, y, strict=True))
    if client is None:
        return fit_each(prototype, arguments)
    return _fit_on_cluster(client, prototype, list(arguments))


def _fit_on_cluster(client: Any, prototype: Any, arguments: list[FitArguments]) -> list[FitOutcome]:
    """Send arrays in groups, which workers batch. Each future or delayed value is its own task."""
    dask, future_type = import_module("dask"), import_module("distributed").Future
    n_threads = max(1, sum(client.nthreads().values()))
    group_size = math.ceil(len(arguments) / (_TASKS_PER_THREAD * n_threads))

    def is_remote(argument: Any) -> bool:
        return isinstance(argument, future_type) or dask.is_dask_collection(argument)

    groups: list[list[FitArguments]] = []
    for remote, adjacent in groupby(arguments, lambda args: any(map(is_remote, args))):
        items, max_size = list(adjacent), 1 if remote else group_size
        groups += [items[i : i + max_size] for i in range(0, len(items), max_size)]
    futures = client.compute([dask.delayed(fit_each)(prototype, group) for group in groups])
    outcomes = []
    try:
        for group, future in zip(groups, futures, strict=True):
            try:
                outcomes += future.result()
            except Exception as error:  # it could not be loaded, or its workers kept dying
                outcomes += [FitOutcome(error, [])] * len(group)
    finally:
        client.cancel(futures)  # those that are pending after Ctrl-C
    return outcomes


def _collect_results(outcomes: list[FitOutcome]) -> list[Any]:
    errors: dict[int, Exception] = {}
    for index, outcome in enumerate(outcomes):
        result = outcome.result
        try:
            for warning in outcome.warnings:
                emit_warning(f"Recording {index}: {warning}", type(warning))
        except Warning as error:  # a warnings filter with the action "error"
            result = error
        if isinstance(result, Exception):
            errors[index] = result
    results = [None if i in errors else outcome.result for i, outcome in enumerate(outcomes)]
    if errors:
        raise FitManyError(results, errors) from next(iter(errors.values()))
    return results
