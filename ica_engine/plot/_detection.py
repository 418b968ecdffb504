"""Plots of witness-based noise subtraction and of bearing diagnosis."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from ..backends.arrays import to_host
from ._axes import BLUE, add_legend, as_signals, get_axes, get_fitted, get_freq_label, make_labels

_N_HARMONICS = 4


def snr_scan(frequencies: Any, snr: Any, ax: Axes | None = None) -> Axes:
    """Plot the result of `witness.snr_scan`, or a dict of named results, and mark each peak."""
    rows, names = as_signals(snr)
    ax, frequencies, lines = get_axes(ax), to_host(frequencies), []
    for row in rows:
        lines += ax.plot(frequencies, row, "-o", markevery=[np.nanargmax(row)], linewidth=1)
    ax.set(xlabel="Frequency (Hz)", ylabel="SNR", ylim=(0, None))
    add_legend(ax, lines, names)
    return ax


def taps(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the taps of each term that a `WitnessFilter` uses, normalized to unit peak."""
    rows, names = _select_nonzero_terms(model, get_fitted(model, "taps_"))
    max_lag = rows.shape[1] // 2
    delays = np.arange(-max_lag, max_lag + 1) / (model.get_sampling_rate() or 1)
    ax = get_axes(ax)
    lines = ax.plot(delays, rows.T / abs(rows).max(axis=1), ".-", linewidth=1)
    ax.set(
        xlabel="Delay (s)" if model.get_sampling_rate() else "Delay (samples)",
        ylabel="Relative tap",
    )
    add_legend(ax, lines, names)
    return ax


def transfer_functions(model: Any, ax: Axes | None = None) -> Axes:
    """Plot the gain from each term that a `WitnessFilter` uses to the target."""
    frequencies, response = model.transfer_function()
    gains, names = _select_nonzero_terms(model, abs(response))
    ax = get_axes(ax)
    lines = ax.semilogy(frequencies, gains.T, linewidth=1)
    ax.set(xlabel=get_freq_label(model.get_sampling_rate()), ylabel="Gain")
    add_legend(ax, lines, names)
    return ax


def _select_nonzero_terms(model: Any, values: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """The nonzero rows of `([n_targets,] n_terms, n_values)`, and their labels."""
    names = list(model.term_names())
    if values.ndim == 3:
        names = [f"{name} to target {target}" for target in range(len(values)) for name in names]
    rows = values.reshape(len(names), -1)
    nonzero = np.flatnonzero(rows.any(axis=1))
    return rows[nonzero], make_labels([names[row] for row in nonzero], len(nonzero))


def envelope_spectrum(diagnosis: Any, ax: Axes | None = None) -> Axes:
    """Plot the envelope spectrum of `bearing.diagnose`, with each fault's expected frequency.

    The harmonics of each suspected fault are marked.
    """
    frequencies, amplitude, _ = diagnosis.spectrum
    max_expected = max(evidence.expected for evidence in diagnosis.evidence.values())
    in_range = frequencies <= (_N_HARMONICS + 0.2) * max_expected
    ax, handles = get_axes(ax), []
    ax.plot(frequencies[in_range], amplitude[in_range], color=BLUE, linewidth=0.8)
    for index, (fault, evidence) in enumerate(diagnosis.evidence.items(), 1):
        color = f"C{index}"
        handles.append(ax.axvline(evidence.expected, color=color, linestyle=":", zorder=0))
        if fault in diagnosis.suspects:
            heights = np.interp(evidence.harmonics, frequencies, amplitude)
            ax.plot(evidence.harmonics, heights, "v", color=color)
    ax.set(xlabel="Frequency (Hz)", ylabel="Envelope amplitude", ylim=(0, None))
    ax.set_xlim(0, frequencies[in_range][-1])
    add_legend(ax, handles, list(diagnosis.evidence))
    return ax
