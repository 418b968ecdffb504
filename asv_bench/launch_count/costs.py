"""How many kernels and copies each CuPy call issues, and whether it synchronizes.

A call that is not listed costs one operation, or none if it returns a view. The costs of the
cuSOLVER calls are estimates, since they depend on the library's version.
"""

import numpy as np

PRECOMPILED = {"matmul", "zeros", "zeros_like"}  # cuBLAS and memset
_ALLOCATIONS = {"empty", "empty_like"}
_MAX_CONCATENATED_BY_COPIES = 8
_FIXED_COSTS = {
    "argsort": 8,
    "bincount": 9,
    "cumprod": 3,
    "cumsum": 3,
    "diag": 2,
    "eye": 2,
    "inv": 9,
    "slogdet": 17,
    "solve": 9,
    "sort": 6,
    "std": 3,
    "take_along_axis": 9,
    "tril": 2,
    "triu": 4,
    "var": 2,
}
_COSTS_PER_COLUMN = {"eigh": 2, "qr": 1, "svd": 4}  # each also has a fixed cost of 20
_SYNCHRONIZATIONS = {"bincount": 2, "eigh": 1, "flatnonzero": 1, "nonzero": 1, "qr": 1, "svd": 1}


def count_operations(name, operands, result):
    """The device operations of the call `name`, given the NumPy arrays that it read and wrote."""
    if name in _ALLOCATIONS:
        return 0
    if name in _FIXED_COSTS:
        return _FIXED_COSTS[name]
    if name in _COSTS_PER_COLUMN:
        return 20 + _COSTS_PER_COLUMN[name] * min(operands[0].shape[-2:])
    if name in ("concatenate", "stack"):
        return len(operands) if len(operands) <= _MAX_CONCATENATED_BY_COPIES else 3
    if name == "matmul":
        return _count_matmul_operations(*operands[:2])
    return int(np.size(result) > 0)


def count_synchronizations(name):
    return _SYNCHRONIZATIONS.get(name, 0)


def _count_matmul_operations(a, b):
    """cuBLAS accepts a transposed matrix, but CuPy first copies a batch that is not in C order."""
    dtype, is_batched = np.result_type(a, b), max(a.ndim, b.ndim) > 2
    n_copies = sum(
        x.dtype != dtype or not (x.flags.c_contiguous or (x.flags.f_contiguous and not is_batched))
        for x in (a, b)
    )
    return 1 + n_copies
