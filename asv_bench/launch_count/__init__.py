"""Counts the device operations of whole fits on a NumPy stand-in for CuPy, without a GPU."""
