"""The histogram pass: the fitness of the genetic search, for whole populations in one call."""

from ...backends import cuda
from ...backends.arrays import Array
from ...backends.host_state import offload_to_samples
from . import cuda as histogram_cuda
from . import reference
from .reference import Pairs


@offload_to_samples
def compute_dependence(pairs: Pairs, candidates: Array) -> Array:
    """The dependence under each of `(n_pairs, population, 2, 2)` finite float32 matrices."""
    gpu = cuda.get_gpu(pairs.samples)
    if gpu is None:
        return reference.compute_dependence(pairs, candidates)
    gpu.verify_kernel(histogram_cuda.COUNT, candidates)  # this verifies all three kernels
    return histogram_cuda.compute_dependence(gpu, pairs.samples, candidates, gpu.max_shared_bytes)
