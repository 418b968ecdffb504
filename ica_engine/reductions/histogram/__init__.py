"""The histogram pass: its Array API reference, its CUDA kernels, and the dispatch to either."""
