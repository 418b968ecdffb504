"""The CPU for which kernels are compiled and loaded. This imports llvmlite, but not Numba."""

from typing import Any

import llvmlite
from llvmlite import binding

_CPU_NAME, _FEATURES = binding.get_host_cpu_name(), binding.get_host_cpu_features()
VECTOR_BYTES = 64 if _FEATURES.get("avx512f") else 32
DESCRIPTION = f"{llvmlite.__version__} {binding.get_process_triple()} {_CPU_NAME} {_FEATURES}"

_engines: list[Any] = []  # each owns the memory of its code


def create_target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(_CPU_NAME, _FEATURES.flatten(), opt=3, jit=True)


def load_function(code: bytes, symbol: str) -> int:
    """Link the object `code` into this process, and return the address of `symbol`."""
    binding.check_jit_execution()  # raises OSError where a security policy forbids it
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), create_target_machine())
    _engines.append(engine)
    engine.add_object_file(binding.ObjectFileRef.from_data(code))
    engine.finalize_object()
    return int(engine.get_function_address(symbol))
