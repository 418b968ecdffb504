"""Dense linear algebra on small matrices, mainly batched orthogonalization for each backend."""

import math

import numpy as np
from scipy.linalg import eigh
from scipy.linalg.lapack import dgeqrf, dgesvd, dorgqr, dsyev

from . import blas, cuda, threads
from .arrays import Array, asarray_like, get_device, get_namespace, is_numpy, to_host
from .elementwise import normalize_rows
from .newton_schulz import orthogonalize_iteratively

_ENTRIES_PER_JOB = 3000
_MAX_DIRECT_LAPACK_ENTRIES = 16 * 16  # NumPy's wrappers would add 13% to FastICA at 3,100 × 5
_MIN_PARTIAL_EIGH_SIZE = 64
_MIN_GPU_EIGH_SIZE = 384
_KERNEL_MAX_SIZE = 64
_KERNEL_SCRATCH_VALUES = 32
BLOCK_MATRIX_THREADS = 256


def get_identity(size: int, reference: Array) -> Array:
    return get_namespace(reference).eye(size, dtype=reference.dtype, device=get_device(reference))


def host_eigh(
    matrix: np.ndarray, count: int, reference: Array = None
) -> tuple[np.ndarray, np.ndarray]:
    """The largest `count` eigenvalues of a symmetric matrix, descending, and their vectors.

    A large matrix is decomposed on the GPU of `reference`, if it has one. `matrix` may be a stack.
    """
    size, is_solved = matrix.shape[-1], False
    if matrix.ndim > 2:
        values, vectors = np.linalg.eigh(matrix)
        return values[..., ::-1][..., :count], vectors[..., ::-1][..., :count]
    if size >= _MIN_GPU_EIGH_SIZE and cuda.get_gpu(reference) is not None:
        values, vectors = get_namespace(reference).linalg.eigh(asarray_like(matrix, reference))
        return to_host(values)[::-1][:count], to_host(vectors[:, size - count :])[:, ::-1]
    if matrix.size <= _MAX_DIRECT_LAPACK_ENTRIES:
        values, vectors, info = dsyev(matrix)
        is_solved = not info
    if size >= _MIN_PARTIAL_EIGH_SIZE and 8 * count <= size:
        with blas.limit_to_one_thread():  # SciPy's threads would contend with NumPy's, which spin
            values, vectors = eigh(matrix, subset_by_index=(size - count, size - 1))
    elif not is_solved:
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def gram_schmidt(matrices: Array) -> Array:
    """Orthonormalize the rows of `(n_batch, n_rows, n)` by QR. Trailing zero rows remain zero."""
    xp = get_namespace(matrices)
    if matrices.shape[-2] == 1:
        return normalize_rows(matrices)
    if is_numpy(matrices) and len(matrices) == 1:  # in a third of the time of NumPy's wrapper
        reflectors, tau, _, _ = dgeqrf(matrices[0].T)
        return (dorgqr(reflectors, tau)[0] * np.sign(reflectors.diagonal())).T[None]
    q, r = xp.linalg.qr(matrices.mT)
    return q.mT * xp.sign(xp.linalg.diagonal(r))[..., None]


def orthogonalize(matrices: Array) -> Array:
    """The polar factor (nearest orthogonal matrix) of each of `(n_batch, n, n)` matrices.

    A non-finite matrix gives NaN, and does not affect the others.
    """
    gpu, size = cuda.get_gpu(matrices), matrices.shape[-1]
    if is_numpy(matrices):
        return _orthogonalize_numpy(matrices)
    if not cuda.is_on_gpu(matrices):
        return _orthogonalize_svd(matrices)
    # cuSOLVER's batched factorizations loop over large matrices, and synchronize.
    if gpu is None or size > _KERNEL_MAX_SIZE or _get_shared_bytes(matrices) > gpu.max_shared_bytes:
        return orthogonalize_iteratively(matrices)
    kernel = KERNELS[cuda.get_dtype_name(matrices)]
    gpu.verify_kernel(kernel, matrices)
    return launch_orthogonalize(gpu, kernel, matrices)


def _orthogonalize_svd(matrices: Array) -> Array:
    xp = get_namespace(matrices)
    # LAPACK would raise for the whole batch if one matrix contained NaN.
    is_finite = xp.all(xp.isfinite(matrices), axis=(-2, -1), keepdims=True)
    u, _, vt = xp.linalg.svd(xp.where(is_finite, matrices, 0.0))
    return xp.where(is_finite, u @ vt, xp.nan)


def _orthogonalize_numpy(matrices: Array) -> Array:
    """Choose the fastest method by size and finiteness, which needs no synchronization here."""
    if not math.isfinite(np.vdot(matrices, matrices)):
        return _orthogonalize_svd(matrices)
    if len(matrices) == 1 and matrices.size <= _MAX_DIRECT_LAPACK_ENTRIES:
        u, _, vt, info = dgesvd(matrices[0])  # in half the time of NumPy's wrapper
        return _orthogonalize_svd(matrices) if info else (u @ vt)[None]
    n_jobs = min(matrices.size // _ENTRIES_PER_JOB // 2 * 2, len(matrices), threads.MAX_THREADS)
    if n_jobs < 2:
        return _orthogonalize_eigh(matrices)
    groups = np.array_split(matrices, n_jobs)
    return np.concatenate(list(threads.parallel_map(_orthogonalize_eigh, groups)))


def _orthogonalize_eigh(matrices: Array) -> Array:
    """`(W W')^(-1/2) W`: a third faster than the SVD, but it squares the condition number."""
    values, vectors = np.linalg.eigh(matrices @ matrices.mT)
    well_conditioned = values[:, 0] > 1e-6 * values[:, -1]
    polar = (vectors / np.sqrt(abs(values[:, None, :]))) @ (vectors.mT @ matrices)
    if not well_conditioned.all():
        polar[~well_conditioned] = _orthogonalize_svd(matrices[~well_conditioned])
    return polar


def get_block_matrix_bytes(width: int, dtype: str) -> int:
    """The shared memory for two matrices of `kernels/block_matrix.cuh`, and its reductions."""
    return (2 * width * (width + 4) + _KERNEL_SCRATCH_VALUES) * np.dtype(dtype).itemsize


def _get_shared_bytes(matrices: Array) -> int:
    return get_block_matrix_bytes(_KERNEL_MAX_SIZE, cuda.get_dtype_name(matrices))


def launch_orthogonalize(gpu: cuda.Gpu, kernel: cuda.Kernel, matrices: Array) -> Array:
    """Run `kernels/orthogonalize.cu`, with one block for each matrix."""
    result = gpu.allocate_array(matrices.shape, matrices)
    arguments = (gpu.make_contiguous(matrices), result, matrices.shape[-1])
    grid = (math.prod(matrices.shape[:-2]), 1)
    gpu.launch_kernel(kernel, grid, BLOCK_MATRIX_THREADS, _get_shared_bytes(matrices), arguments)
    return result


def _measure_error(gpu: cuda.Gpu, kernel: cuda.Kernel, reference: Array) -> float:
    matrices = np.random.default_rng(0).normal(size=(3, 19, 19)).astype(kernel.parameters[0][:-1])
    result = launch_orthogonalize(gpu, kernel, asarray_like(matrices, reference))
    return cuda.compute_max_error(result, _orthogonalize_svd(matrices.astype(np.float64)))


def _define_kernel(dtype: str, tolerance: float) -> cuda.Kernel:
    parameters = (f"{dtype}*", f"{dtype}*", "int32")
    return cuda.Kernel("orthogonalize", cuda.C_TYPES[dtype], parameters, _measure_error, tolerance)


KERNELS = {"float32": _define_kernel("float32", 1e-4), "float64": _define_kernel("float64", 1e-12)}
