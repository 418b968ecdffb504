"""Reductions over the samples. The layers above access samples only through these."""
