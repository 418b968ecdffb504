"""A `Gpu` that runs the `.cu` sources on the CPU. Its memory is array-api-strict's device1."""

import hashlib
import os
import subprocess
from pathlib import Path

import array_api_strict
import numpy as np

from ica_engine.backends import cuda

DEVICE = array_api_strict.Device("device1")
RUNTIME = Path(__file__).with_name("emulator.hpp")
FLAGS = [
    "-std=c++17",
    "-O1",
    "-fsanitize=address,undefined,float-cast-overflow",
    "-fno-sanitize-recover=all",
    "--param=asan-stack=0",  # it cannot follow the switches between the threads' stacks
    "-fno-strict-aliasing",
]


class KernelFault(Exception):
    """A sanitizer, or the emulator's own checks, stopped a kernel."""


def get_buffer(array):
    return array._array


class EmulatedGpu(cuda.Gpu):
    def __init__(self, directory, kernels, schedule=0, edit=str, has_tensor_cores=True):
        super().__init__(
            multiprocessors=2, has_tensor_cores=has_tensor_cores, max_shared_bytes=227 * 1024
        )
        self.directory, self.kernels, self.schedule, self.edit = directory, kernels, schedule, edit
        self.launched, self.environment = [], {"ASAN_OPTIONS": "symbolize=0"}

    def allocate_array(self, shape, reference, dtype=None):
        array = super().allocate_array(shape, reference, dtype)
        # Set bits are NaN in every float format, which exposes any entry that no thread writes.
        get_buffer(array).reshape(-1).view(np.uint8)[:] = 0xFF
        return array

    def run_half_gemm(self, left, right, transposed, product):
        assert self.is_contiguous(left)
        assert self.is_contiguous(right)
        left, right = (get_buffer(x).view(np.float16).astype(np.float32) for x in (left, right))
        np.matmul(left, right.T if transposed else right, out=get_buffer(product))

    def make_contiguous(self, x):
        assert x.device == DEVICE
        return array_api_strict.asarray(np.ascontiguousarray(get_buffer(x)), device=DEVICE)

    def is_contiguous(self, x):
        return getattr(x, "device", None) == DEVICE and get_buffer(x).flags.c_contiguous

    def run_kernel(self, kernel, grid, n_threads, shared_bytes, args):
        self.launched.append(kernel)
        message = [np.array([*grid, n_threads, shared_bytes, self.schedule], np.uint64)]
        arrays = []
        for argument in args:
            if argument is None:
                message.append(np.array([True, 0, 0, 0], np.uint64))
                continue
            value = argument if isinstance(argument, np.generic) else get_buffer(argument)
            if value is not argument:
                arrays.append(value)
            header = [value is not argument, value.dtype.kind == "f", value.itemsize, value.nbytes]
            message += [np.array(header, np.uint64), value]
        process = subprocess.run(
            [self._build_program(kernel), kernel.expression],
            input=b"".join(part.tobytes() for part in message),
            capture_output=True,
            env=self.environment,
        )
        if process.returncode:
            raise KernelFault(f"{kernel.expression}: {process.stderr.decode()[:1500]}")
        offset = 0
        for array in arrays:
            updated = np.frombuffer(process.stdout, array.dtype, array.size, offset)
            if updated.tobytes() != array.tobytes():  # inputs may be read-only
                array[...] = updated.reshape(array.shape)
            offset += array.nbytes

    def _build_program(self, kernel):
        # Kernels outside `self.kernels` run unedited: a verification may launch several.
        kernels, edit = (self.kernels, self.edit) if kernel in self.kernels else ([kernel], str)
        dispatch = "".join(
            f'if (!strcmp(argv[1], "{k.expression}")) return emulator::launch({k.expression});\n'
            for k in kernels
            if k.name == kernel.name
        )
        source = (
            f"{RUNTIME.read_text()}{edit(cuda.read_source(kernel.name))}\n"
            f"int main(int, char** argv) {{\n{dispatch}return 2;\n}}"
        )
        program = self.directory / hashlib.sha256(source.encode()).hexdigest()[:16]
        if not program.exists():
            # Other xdist workers may build the same program concurrently.
            temporary_path = program.with_suffix(f".{os.getpid()}")
            command = ["g++", *FLAGS, "-x", "c++", "-", "-o", temporary_path]
            subprocess.run(command, input=source.encode(), check=True)
            temporary_path.replace(program)
        return program
