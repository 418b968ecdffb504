"""Per-component summary statistics and rule-based artifact labels."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..backends.arrays import to_host
from ..dsp.pulses import find_regular_pulses
from ..metrics._nongaussianity import kurtosis
from ..mne.labels import ARTIFACT_NAMES, Label, get_stored_labels, label_components
from ._statistics import ComponentStatistics, compute_statistics

_MAINS_HZ = (50, 60)


class Summary(NamedTuple):
    """Summary statistics of one component. An unavailable value is None."""

    variance: float | None
    """Explained fraction of the variance of the standardized channels."""
    kurtosis: float
    """Excess kurtosis: 0 for Gaussian noise, and large for spikes."""
    peak_hz: float | None
    """Frequency of the spectral maximum."""
    channel: str
    """The channel in which it explains the largest fraction of the variance."""
    rate_per_minute: float | None
    """Pulse rate, if the component has regular pulses such as heartbeats."""
    stability: float | None
    identifiable: bool | None
    hints: list[str]
    """Signs of an artifact, such as "blink, 98% (ICLabel)" or "Regular pulses, 75 a minute"."""
    label: Label | None = None
    """The `name`, `probability` and `origin` of the class of an EEG or MEG component."""


def summarize(
    model: Any,
    X: Any,
    fs: float | None = None,
    channel_names: Sequence[str] | None = None,
    info: Any = None,
) -> list[Summary]:
    """Compute the statistics that the report shows for each component.

    Parameters
    ----------
    model : fitted estimator
    X : array of shape (n_samples, n_channels)
        A long recording is analyzed in evenly spaced windows.
    fs : float, optional
        The sampling rate in Hz.
    channel_names : sequence of str, optional
    info : mne.Info, optional
        As for `write`.

    Examples
    --------
    >>> import numpy as np
    >>> from ica_engine import FastICA, report
    >>> hum = np.sin(2 * np.pi * 50 * np.arange(5000) / 500)
    >>> X = np.c_[hum, np.random.default_rng(0).laplace(size=5000)] @ [[9, 7], [1, -1]]
    >>> report.summarize(FastICA().fit(X), X, fs=500)[0].peak_hz
    50.0
    """
    return build_summaries(model, X, info, compute_statistics(model, X, fs, channel_names, info))


def build_summaries(model: Any, X: Any, info: Any, stats: ComponentStatistics) -> list[Summary]:
    labels = get_stored_labels(model) or label_components(
        model, X, stats.fs, stats.channel_names, info
    )

    def get_fitted_value(name: str, index: int) -> Any:
        values = getattr(model, name, None)
        return None if values is None else to_host(values)[index].item()

    def summarize_component(index: int) -> Summary:
        source = stats.sources[index].ravel()
        pulses = find_regular_pulses(source, stats.fs) if stats.fs else None
        pulse_rate = pulses.rate_per_minute if pulses else None
        label = labels[index] if labels and labels[index].probability is not None else None
        return Summary(
            get_fitted_value("explained_variance_ratio_", index),
            float(np.nan_to_num(kurtosis(source))),
            float(stats.frequencies[stats.power[index].argmax()]) if stats.fs else None,
            stats.channel_names[stats.variance_ratios[:, index].argmax()],
            pulse_rate,
            get_fitted_value("stability_", index),
            get_fitted_value("identifiable_", index),
            list(_iter_hints(stats, index, pulse_rate, label)),
            label,
        )

    return [summarize_component(index) for index in range(len(stats.sources))]


def _iter_hints(
    stats: ComponentStatistics, index: int, pulse_rate: float | None, label: Label | None
) -> Iterator[str]:
    """Yield the hints of component `index`. Each rule favors precision over recall."""
    frequencies, power = stats.frequencies, stats.power[index]
    ratios = stats.variance_ratios[:, index]
    if label and label.name in ARTIFACT_NAMES:
        yield label.format_text()
    if pulse_rate:
        yield f"Regular pulses, {pulse_rate:.0f} a minute"
    if label and label.name != "other":
        return
    if stats.fs and frequencies[0] <= 2:
        for mains in _MAINS_HZ:
            if power[abs(frequencies - mains) <= 1.5 * frequencies[0]].sum() > 0.5 * power.sum():
                yield f"Looks like mains hum at {mains} Hz"
    if len(ratios) >= 8 and ratios.max() > 20 * np.sort(ratios)[-2]:
        yield f"Only in channel {stats.channel_names[ratios.argmax()]}"
