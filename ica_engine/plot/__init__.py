"""Plots on matplotlib. Each draws on the axes `ax`, or on a new figure, and returns the axes."""

from .._lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "._signals": ["before_after", "histograms", "pair", "signals", "spectra"],
        "._models": [
            "bases",
            "classes",
            "convergence",
            "fitness",
            "mixing",
            "stability",
            "stability_sweep",
        ],
        "._detection": ["envelope_spectrum", "snr_scan", "taps", "transfer_functions"],
    },
)
