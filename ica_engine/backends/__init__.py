"""Everything that differs between NumPy, JAX and CuPy: transfers, loops, threads and kernels."""
