// The elementwise step between the two cuBLAS products of a moments pass that has too many channels
// for the fused kernels. Replaces each output y by g(y), and accumulates the row's RowSums.
//
// A block is one warp, and processes a strided subset of one row.
// outputs: (gridDim.x, n_samples). partials: (gridDim.y, gridDim.x, ROW_SUMS).

template <class Real>
__global__ void __launch_bounds__(32)
    contrast_rows(Real* __restrict__ outputs, Real* __restrict__ partials, int n_samples, int kind,
                  Real alpha, int with_likelihood, const Real* __restrict__ location_scale,
                  const Real* __restrict__ pieces) {
  constexpr int BATCH = 8;  // loads in flight for each thread
  const Contrast<Real> contrast{kind, alpha, with_likelihood != 0};
  const ScoreTable<Real> table{location_scale, pieces};
  Real* row = outputs + (long long)blockIdx.x * n_samples;
  RowSums<Real> sums;
  for (int first = blockIdx.y * 32 * BATCH + threadIdx.x; first < n_samples;
       first += gridDim.y * 32 * BATCH) {
    const int valid = (n_samples - first + 31) / 32;
    Real y[BATCH];
#pragma unroll
    for (int i = 0; i < BATCH; i++) y[i] = i < valid ? row[first + 32 * i] : 0;
    if (kind != TABLE) apply_contrast(contrast, y, valid, sums);
#pragma unroll
    for (int i = 0; i < BATCH; i++)
      if (i < valid)
        row[first + 32 * i] = kind == TABLE ? table.apply(blockIdx.x, y[i], sums) : y[i];
  }
  sums.template reduce_lanes<32>();
  if (threadIdx.x == 0)
    sums.store(partials + ((long long)blockIdx.y * gridDim.x + blockIdx.x) * ROW_SUMS);
}
