// One Newton-Schulz step, linear X - cubic (X X') X, for matrices too large for one block.
//
// A block computes ROWS rows of one matrix. Each matrix is stored with its transpose, so that both
// products read coalesced rows. input, output: (gridDim.y, 2, n, n).

template <class Real, int ROWS>
__global__ void newton_schulz(const Real* __restrict__ input, Real* __restrict__ output, int n,
                              Real linear, Real cubic) {
  Real* rows = shared_memory<Real>();  // (n, ROWS), as is `gram`
  Real* gram = rows + n * ROWS;
  const int first_row = blockIdx.x * ROWS;
  input += 2LL * blockIdx.y * n * n, output += 2LL * blockIdx.y * n * n;
  const auto multiply_rows = [&](const Real* left, const Real* right, auto store) {
    for (int column = threadIdx.x; column < n; column += blockDim.x) {
      Real sums[ROWS] = {};
#pragma unroll 16
      for (int k = 0; k < n; k++) {
        const Real value = right[k * n + column];
#pragma unroll
        for (int r = 0; r < ROWS; r++) sums[r] += left[k * ROWS + r] * value;
      }
#pragma unroll
      for (int r = 0; r < ROWS; r++) store(r, column, sums[r]);
    }
  };

  for (int i = threadIdx.x; i < n * ROWS; i += blockDim.x)
    rows[i] = first_row + i % ROWS < n ? input[(first_row + i % ROWS) * n + i / ROWS] : 0;
  __syncthreads();
  multiply_rows(rows, input + n * n,
                [&](int r, int column, Real sum) { gram[column * ROWS + r] = sum; });
  __syncthreads();
  multiply_rows(gram, input, [&](int r, int column, Real sum) {
    const int row = first_row + r;
    if (row < n)
      output[row * n + column] = output[(n + column) * n + row] =
          linear * rows[column * ROWS + r] - cubic * sum;
  });
}
