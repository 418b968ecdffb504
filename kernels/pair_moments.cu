// The sums over the samples that FastICA's saddle-point test needs.
// References: compute_abs_covariance and compute_fourth_moments in reductions/moments/reference.py.
//
// A block projects every gridDim.y-th tile of samples on a group of SIDE * SPAN rows of one matrix.
// unmixing: (n_matrices, n, n). samples: (n, n_samples), `samples_stride` apart for each matrix.
// partials: (gridDim.y, n_matrices, n, n_columns). A sum over a row's output u has LANES columns.
//   Without `partners`: the n sums of |u| |v|, and the sum of |u|. A matrix must be one group.
//   With `partners`: the sums of u^4, u^3 v and u^2 v^2. A row's partner v must be in its group.

#include "block_matrix.cuh"

template <int SPAN>
__global__ void __launch_bounds__(THREADS, 2)
    pair_moments(const float* __restrict__ unmixing, const int* __restrict__ partners,
                 const float* __restrict__ samples, float* __restrict__ partials, int n,
                 long long n_samples, long long samples_stride) {
  using Matrix = BlockMatrix<float, SPAN>;
  constexpr int TILE = Matrix::WIDTH, LANES = THREADS / TILE;
  float* weights = shared_memory<float>();     // (channel, row)
  float* tile = weights + n * Matrix::STRIDE;  // (channel, sample)
  float* outputs = tile + n * Matrix::STRIDE;  // (sample, row)
  const int n_groups = (n + TILE - 1) / TILE;
  const long long matrix = blockIdx.x / n_groups;
  const int index = threadIdx.x % TILE, lane = threadIdx.x / TILE;
  const int own_row = blockIdx.x % n_groups * TILE + index;
  const int partner = partners && own_row < n ? partners[matrix * n + own_row] % TILE : 0;
  samples += matrix * samples_stride;
  for (int c = lane; c < n; c += LANES)
    weights[c * Matrix::STRIDE + index] =
        own_row < n ? unmixing[(matrix * n + own_row) * n + c] : 0;

  Matrix products;
  float sums[3] = {};
  for (long long first = (long long)blockIdx.y * TILE; first < n_samples;
       first += (long long)gridDim.y * TILE) {
#pragma unroll 8
    for (int c = lane; c < n; c += LANES)
      tile[c * Matrix::STRIDE + index] =
          first + index < n_samples ? samples[c * n_samples + first + index] : 0;
    __syncthreads();

    Matrix u;
    u.add_product(tile, weights, TILE, n);
    if (!partners) u.visit_all([&](int i, int j) { u.at[i][j] = fabs(u.at[i][j]); });
    u.store_shared(outputs);
    __syncthreads();

    if (!partners) products.add_product(outputs, outputs, n, TILE);
#pragma unroll 4
    for (int s = lane; s < TILE; s += LANES) {
      const float own = outputs[s * Matrix::STRIDE + index];
      const float square = own * own, cross = own * outputs[s * Matrix::STRIDE + partner];
      sums[0] += partners ? square * square : own;
      sums[1] += square * cross;
      sums[2] += cross * cross;
    }
  }

  const int n_columns = partners ? 3 * LANES : n + LANES;
  partials += ((long long)blockIdx.y * (gridDim.x / n_groups) + matrix) * n * n_columns;
  if (!partners)
    Matrix::visit_entries(n, [&](int i, int j, int row, int column) {
      partials[row * n_columns + column] = products.at[i][j];
    });
  if (own_row >= n) return;
  float* out = partials + own_row * n_columns + lane;
  if (partners) out[0] = sums[0], out[LANES] = sums[1], out[2 * LANES] = sums[2];
  else out[n] = sums[0];
}
