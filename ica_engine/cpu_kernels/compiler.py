"""The compiler process: `python -m ica_engine.cpu_kernels.compiler DIRECTORY NAME...`.

For each of the kernel names, it writes a file of that name: a SHA-256 digest, and the object code.
"""

import hashlib
import inspect
import os
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from llvmlite import binding

from .machine import create_target_machine


def _get_signature(function: Any, dtype: str) -> Any:
    """The parameter types, from annotations that are `int` or a pointer alias of `simd`."""
    parameter_types: list[Any] = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.annotation is int:
            parameter_types.append(numba.intp)
        else:
            element = parameter.annotation.__metadata__[0] or dtype
            parameter_types.append(numba.types.CPointer(getattr(numba, element)))
    return tuple(parameter_types)


def compile_kernel(name: str) -> bytes:
    """The object code of a kernel in `KERNEL_NAMES`, which exports only the symbol `name`.

    It has Numba's calling convention, because the wrapper of a `cfunc` needs Numba's runtime.
    """
    module_name, function_name, dtype = name.split(".")
    kernel = getattr(import_module(f".{module_name}", __package__), function_name)
    signature = _get_signature(kernel.py_func, dtype)
    kernel.compile(signature)
    module = binding.parse_assembly(kernel.inspect_llvm(signature))
    symbol = kernel.overloads[signature].fndesc.mangled_name
    for value in (*module.functions, *module.global_variables):
        if value.name == symbol:
            value.name = name
        elif not value.is_declaration:
            value.linkage = "internal"
        elif value.name.startswith(("numba", "NRT", "Py")):  # loading it would abort the process
            raise RuntimeError(f"Kernel {name} needs the runtime symbol {value.name}.")
    code: bytes = create_target_machine().emit_object(module)
    return code


def _write_missing_kernels(directory: Path, names: list[str]) -> None:
    with FileLock(directory / "compiler.lock"):  # so that concurrent processes share one compiler
        for name in names:
            if not (directory / name).exists():
                code, temporary_path = compile_kernel(name), directory / f"{os.getpid()}.tmp"
                temporary_path.write_bytes(hashlib.sha256(code).digest() + code)
                temporary_path.replace(directory / name)


if __name__ == "__main__":
    _write_missing_kernels(Path(sys.argv[1]), sys.argv[2:])
