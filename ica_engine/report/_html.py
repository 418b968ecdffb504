"""Rendering of the HTML report."""

import math
import os
import shlex
from collections.abc import Sequence
from functools import cache
from typing import Any

import jinja2
import numpy as np

from .._files import open_atomic
from ..backends.arrays import to_host
from ..validation.parameters import parse_component_indices
from . import _figures as figures
from . import _media as media
from ._rejection import describe_rejected_spans, draw_rejected_spans
from ._statistics import ComponentStatistics, compute_statistics, unmix_window
from ._summary import Summary, build_summaries
from ._topomap import SensorLayout, interpolate_topomaps

_MAX_AUDIO_SECONDS = 20
_MAX_AUDIO_SAMPLES = 2**22  # over all components
_N_TOP_CHANNELS = 4
_SVG_UNITS_PER_METER = 10_000


def write(
    path: str | os.PathLike[str],
    model: Any,
    X: Any,
    *,
    fs: float | None = None,
    channel_names: Sequence[str] | None = None,
    info: Any = None,
    audio: bool = False,
    image_shape: tuple[int, ...] | None = None,
    title: str = "Components",
    notes: Sequence[str] = (),
    command: Sequence[str | os.PathLike[str]] | None = None,
    selected: Sequence[int] = (),
    dropped_spans: Any = None,
    X_full: Any = None,
    epoch_times: Any = None,
) -> list[Summary]:
    """Write an HTML report of the components, with the command that removes the selected ones.

    The report is a single file, and needs no network access.

    Parameters
    ----------
    path : path
        An existing file is replaced.
    model : fitted estimator
    X : array of shape (n_samples, n_channels)
        It is read in blocks, so it may be larger than memory.
    fs : float, optional
        The sampling rate in Hz.
    channel_names : sequence of str, optional
        With MNE installed, names of the 10-05 system give scalp maps.
    info : mne.Info, optional
        Gives scalp maps from its positions. Its channels are matched to `channel_names`.
    audio : bool
        Whether each component gets an audio player. It requires `fs`.
    image_shape : (height, width) or (height, width, 3), optional
        Shows the components as images, where each column of `X` is a flattened image.
    title : str
    notes : sequence of str
        Sentences for the top of the page.
    command : sequence of str, optional
        The unquoted arguments of a command, to which the page appends `--components` and the
        selected indices. By default the page shows the Python call.
    selected : sequence of int
        The components that are initially selected for removal.
    dropped_spans : array of shape (n_spans, 2), optional
        The `[start, stop)` rows of the recording that are absent from `X`, such as bad segments.
        The page then shows the recording's times.
    X_full : array of shape (n_rows, n_channels), optional
        The recording with all its rows. It adds excerpts of the model's `rejected_spans_`.
    epoch_times : array of shape (epoch_length,), optional
        `epochs.times`, if the recording is concatenated epochs. It adds the trial figures.

    Returns
    -------
    list of Summary
        The result of `summarize`.

    Examples
    --------
    >>> import numpy as np, pathlib, tempfile
    >>> from ica_engine import FastICA, report
    >>> X = np.random.default_rng(0).laplace(size=(2000, 2)) @ [[1, 2], [3, 1]]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     len(report.write(pathlib.Path(directory, "report.html"), FastICA().fit(X), X, fs=250))
    2
    """
    if audio and fs is None:
        raise ValueError("audio=True requires the sampling rate, but fs=None.")
    if image_shape is not None and math.prod(image_shape) != len(X):
        raise ValueError(f"X has {len(X)} rows, which do not fill image_shape={image_shape}.")
    stats = compute_statistics(model, X, fs, channel_names, info, dropped_spans, epoch_times)
    selected_indices = parse_component_indices(selected, len(stats.sources))
    fs, timeline, layout = stats.fs, stats.timeline, stats.layout
    if X_full is not None and X_full.shape != (shape := (timeline.n_rows, len(stats.mixing))):
        raise ValueError(f"X_full has shape {X_full.shape}, but X and dropped_spans give {shape}.")
    summaries = build_summaries(model, X, info, stats)
    cards = [_create_card(stats, index, summary) for index, summary in enumerate(summaries)]
    if image_shape is not None:
        for card, source in zip(cards, unmix_window(model, X, 0, len(X)), strict=True):
            card["image"] = media.encode_thumbnail(source.reshape(image_shape))
    else:
        if len(stats.window_starts) > 1:
            for card, path_data in zip(
                cards, figures.draw_overviews(model, X, timeline), strict=True
            ):
                card["overview"] = path_data
        for index, card in enumerate(cards):
            card |= figures.draw_detail(model, stats, index, X)
            card["spectrum"] = figures.draw_spectrum(stats.frequencies, stats.power[index])
            if audio and fs:
                card["audio"] = _encode_excerpt(model, X, index, len(cards), card["first_row"], fs)
    if (times := timeline.epoch_times) is not None:
        for card, epochs in zip(
            cards, figures.draw_epochs(model, X, timeline, len(times)), strict=True
        ):
            card["epochs"] = epochs
    if layout:
        for card, values in zip(cards, interpolate_topomaps(layout, stats.mixing), strict=True):
            card["topomap"] = media.encode_heatmap(values)

    rejected_excerpts = []
    if len(rejected_spans := to_host(getattr(model, "rejected_spans_", ()))):
        epoch_length = 0 if times is None else len(times)
        notes = [*notes, describe_rejected_spans(rejected_spans, fs, epoch_length)]
        if X_full is not None:
            rejected_excerpts = draw_rejected_spans(rejected_spans, X_full, stats.channel_names)

    html = _load_template().render(
        title=title,
        notes=notes,
        rejected_excerpts=rejected_excerpts,
        method=type(model).__name__,
        converged=getattr(model, "converged_", True),
        n_channels=len(stats.channel_names),
        n_samples=len(X),
        fs=fs,
        timeline=timeline,
        selected=set(map(int, selected_indices)),
        frequency_ticks=figures.compute_frequency_ticks(stats.frequencies),
        time_ticks=None if times is None else figures.compute_time_ticks(times),
        layout=layout and _draw_layout(layout),
        command=command and _quote_command([os.fspath(argument) for argument in command]),
        cards=cards,
    )
    with open_atomic(path) as file:
        file.write(html.encode(errors="replace"))
    return summaries


@cache
def _load_template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__, ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template("report.html")


def _quote_command(arguments: list[str]) -> str:
    if os.name != "nt":
        return shlex.join(arguments)
    return " ".join(arg if shlex.quote(arg) == arg else f'"{arg}"' for arg in arguments)


def _create_card(stats: ComponentStatistics, index: int, summary: Summary) -> dict[str, Any]:
    ratios = stats.variance_ratios[:, index]
    channels = np.argsort(-ratios)[:_N_TOP_CHANNELS]
    top_channels = [(stats.channel_names[i], min(ratios[i], 1)) for i in channels]
    return summary._asdict() | {"index": index, "top_channels": top_channels}


def _encode_excerpt(model: Any, X: Any, index: int, n_sources: int, center: int, fs: float) -> str:
    """Audio data URI of source `index` around sample `center`."""
    length = min(round(_MAX_AUDIO_SECONDS * fs), _MAX_AUDIO_SAMPLES // n_sources, len(X))
    start = min(max(center - length // 2, 0), len(X) - length)
    return media.encode_audio(unmix_window(model, X, start, length)[index], fs)


def _draw_layout(layout: SensorLayout) -> dict[str, Any]:
    """The map radius and the sensor markers in SVG coordinates, whose y axis points down."""
    positions = layout.positions * [_SVG_UNITS_PER_METER, -_SVG_UNITS_PER_METER]
    sensors = "".join(f"M{x:.0f} {y:.0f}h0" for x, y in positions)
    return {"radius": round(_SVG_UNITS_PER_METER * layout.radius), "sensors": sensors}
