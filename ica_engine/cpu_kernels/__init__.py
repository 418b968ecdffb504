"""The Numba kernels. Only the compiler process, which `backends.native` starts, imports them.

A kernel takes pointers and integers, allocates nothing and raises nothing, so its object code runs
without Numba's runtime.
"""
