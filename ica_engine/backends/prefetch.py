"""Reads the next block, and copies it to the GPU, while the current block is processed."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import TypeVar

from .arrays import Array, asarray_like, is_cupy

S = TypeVar("S")


def prefetch_blocks(
    read: Callable[[S], Array], items: Sequence[S], reference: Array
) -> Generator[Array]:
    """Yield each `read(item)` on the device of `reference`. Closing this joins its thread."""
    cuda = import_module("cupy").cuda if is_cupy(reference) else None
    copy_stream = cuda and cuda.Stream(non_blocking=True)

    def load_block(item: S) -> Array:
        if not copy_stream:
            return asarray_like(read(item), reference)
        with reference.device, copy_stream:
            block = asarray_like(read(item), reference)
            copy_stream.synchronize()
        return block

    with ThreadPoolExecutor(1, "ica-engine-read") as reader:
        future = reader.submit(load_block, items[0])
        for next_index in range(1, len(items) + 1):
            block = future.result()
            if next_index < len(items):
                future = reader.submit(load_block, items[next_index])
            yield block
            if cuda:  # or the next copy could reuse this block's memory while kernels read it
                cuda.get_current_stream().synchronize()
