"""The moments pass: its Array API reference, its CUDA kernels, and the dispatch to either."""
