"""The solver of `ICA`: maximum likelihood with learned source densities."""
