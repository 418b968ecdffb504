// The nearest orthogonal matrix to each of `matrices`: (gridDim.x, size, size), with size <= 64.

#include "block_matrix.cuh"

template <class Real>
__global__ void __launch_bounds__(THREADS, 1)
    orthogonalize(const Real* __restrict__ matrices, Real* __restrict__ results, int size) {
  const long long offset = (long long)blockIdx.x * size * size;
  auto x = BlockMatrix<Real, 4>::load_global(matrices + offset, size);
  orthogonalize_block(x, size, shared_memory<Real>());
  x.visit_entries(size, [&](int i, int j, int row, int column) {
    results[offset + row * size + column] = x.at[i][j];
  });
}
