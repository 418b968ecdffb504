"""Measures of how well a mixture was separated."""

from .._lazy import exports

__all__, __getattr__, __dir__ = exports(
    __name__,
    {
        "._amari": ["amari_index"],
        "._global_matrix": ["global_matrix_test"],
        "._r_sn": ["r_sn"],
        "._separation": ["sar", "sdr", "sir", "snr"],
        "._structure": ["kurtosis", "mutual_information_reduction", "negentropy"],
    },
)
