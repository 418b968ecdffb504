"""A NumPy model of each CUDA kernel, in a module that has the kernel's name.

`run_kernel(launch, *arguments)` takes the kernel's arguments as NumPy arrays and scalars, and
writes its outputs in place. `launch` has the fields `expression`, `grid` and `n_threads`. A model
calls the kernel's Array API reference, and may put a whole sum in the first of its partial sums.
"""
