"""CUDA sources, installed as `ica_engine.kernels` and compiled by NVRTC on first use."""
