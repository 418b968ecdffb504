"""The implementation of `ica-engine clean`."""
