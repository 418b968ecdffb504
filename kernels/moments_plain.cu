// The fused moments pass in full precision, for up to WIDTH channels.
//
// A thread keeps one row of the stacked unmixing matrices, and that row's sums, in registers.
// The block's 128 threads are `block_rows` rows times the lanes that partition each tile of
// samples. Every warp writes separate partial sums, so the result is deterministic.
//
// rows: (n_rows, n_channels). samples: (n_sets, n_channels, n_samples).
// `active` and the sets are as for RowBlock. A block whose rows are all inactive writes nothing.
// partials: (gridDim.y * WARPS, n_rows, n_channels + ROW_SUMS).

constexpr int TILE = 128, WARPS = TILE / 32;

template <class Real, int WIDTH>
__global__ void __launch_bounds__(TILE, 1)
    moments_plain(const double* __restrict__ rows, const Real* __restrict__ samples,
                  Real* __restrict__ partials, const int* __restrict__ active, int n_rows,
                  int n_channels, long long n_samples, int set_rows, int block_rows, int flag_rows,
                  int kind, Real alpha, int with_likelihood,
                  const Real* __restrict__ location_scale, const Real* __restrict__ pieces) {
  constexpr int PACKED = Pack<Real>::SIZE;
  constexpr int PACKS = WIDTH / PACKED;
  constexpr int STRIDE = PACKS | 1;  // odd, so that neighboring samples use different banks
  Pack<Real>* tile = shared_memory<Pack<Real>>();
  const Contrast<Real> contrast{kind, alpha, with_likelihood != 0};
  const ScoreTable<Real> table{location_scale, pieces};
  const RowBlock block(set_rows, block_rows);
  if (!block.is_active(active, flag_rows)) return;
  samples += (long long)block.set * n_channels * n_samples;
  const int thread = threadIdx.x;
  const int lanes = TILE / block_rows, lane = thread / block_rows;
  const int row = block.first + thread % block_rows, end_row = block.first + block.count;

  Real weights[WIDTH], g_z[WIDTH];
  RowSums<Real> sums;
#pragma unroll
  for (int c = 0; c < WIDTH; c++) {
    weights[c] = row < end_row && c < n_channels ? Real(rows[(long long)row * n_channels + c]) : 0;
    g_z[c] = 0;
  }

  for (long long first = (long long)blockIdx.y * TILE; first < n_samples;
       first += (long long)gridDim.y * TILE) {
    const int valid = n_samples - first < TILE ? int(n_samples - first) : TILE;
    const Real* source = samples + first + thread;
    const int n_loads = thread < valid ? n_channels : 0;
#pragma unroll 4
    for (int p = 0; p < PACKS; p++) {
      Pack<Real> pack;
#pragma unroll
      for (int i = 0; i < PACKED; i++, source += n_samples)
        pack.at[i] = p * PACKED + i < n_loads ? *source : 0;
      tile[thread * STRIDE + p] = pack;
    }
    __syncthreads();

    for (int s = lane; s < valid; s += lanes) {
      Pack<Real> z[PACKS], dot = {};  // independent accumulators, so that the FMAs pipeline
#pragma unroll
      for (int p = 0; p < PACKS; p++) {
        z[p] = tile[s * STRIDE + p];
#pragma unroll
        for (int i = 0; i < PACKED; i++) dot.at[i] += weights[p * PACKED + i] * z[p].at[i];
      }
      Real y[1] = {dot.at[0]};
#pragma unroll
      for (int i = 1; i < PACKED; i++) y[0] += dot.at[i];
      if (kind != TABLE) apply_contrast(contrast, y, 1, sums);
      else if (row < end_row) y[0] = table.apply(row, y[0], sums);
#pragma unroll
      for (int c = 0; c < WIDTH; c++) g_z[c] += y[0] * z[c / PACKED].at[c % PACKED];
    }
    __syncthreads();
  }

#pragma unroll 1
  for (int offset = 16; offset >= block_rows; offset /= 2) {  // adds the lanes of each warp
    const auto add_other_lane = [&](Real& sum) { sum += __shfl_xor_sync(FULL_MASK, sum, offset); };
#pragma unroll
    for (int c = 0; c < WIDTH; c++) add_other_lane(g_z[c]);
    add_other_lane(sums.g_prime), add_other_lane(sums.value), add_other_lane(sums.curvature);
  }
  if (row >= end_row || thread % 32 >= block_rows) return;
  Real* out = partials + (((long long)blockIdx.y * WARPS + thread / 32) * n_rows + row) *
                             (n_channels + ROW_SUMS);
#pragma unroll
  for (int c = 0; c < WIDTH; c++)
    if (c < n_channels) out[c] = g_z[c];
  sums.store(out + n_channels);
}
