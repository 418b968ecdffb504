"""Chunked execution over the samples: tiles, streams, Dask arrays and batches of recordings."""
