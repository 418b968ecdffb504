// The elementwise step between the two float16 cuBLAS products of a pass over many channels.
// Writes g(y) in float16, and accumulates the RowSums. A block processes one row.
//
// outputs: (gridDim.x, n_padded), zero from `n_samples` on. scores: the same shape.
// partials: (gridDim.x, WARPS, ROW_SUMS).
// units: (gridDim.x,), by which a row's scores are divided, if g is unbounded.

template <int WARPS>
__global__ void __launch_bounds__(32 * WARPS)
    contrast_half(const float* __restrict__ outputs, unsigned short* __restrict__ scores,
                  float* __restrict__ partials, float* __restrict__ units, int n_samples,
                  int n_padded, int kind, float alpha, int with_likelihood,
                  const float* __restrict__ location_scale, const float* __restrict__ pieces) {
  const Contrast<float> contrast{kind, alpha, with_likelihood != 0};
  const ScoreTable<float> table{location_scale, pieces};
  const int row = blockIdx.x, warp = threadIdx.x / 32;
  const long long offset = (long long)row * n_padded;
  const auto compute_scores = [&](int first, float(&y)[8], RowSums<float>& sums) {
    const Pack<float>* source = reinterpret_cast<const Pack<float>*>(outputs + offset + first);
    const Pack<float> packs[2] = {source[0], source[1]};
#pragma unroll
    for (int i = 0; i < 8; i++) y[i] = packs[i / 4].at[i % 4];
    apply_approximate<true>(contrast, table, row, y, n_samples - first, sums);
  };

  float y[8], unit = 1;
  if (!is_bounded(kind)) {
    float peak = 0, *warp_peaks = shared_memory<float>();
    RowSums<float> unused;
    for (int first = 8 * threadIdx.x; first < n_padded; first += 8 * 32 * WARPS) {
      compute_scores(first, y, unused);
      peak = fmaxf(peak, compute_max_abs(y));
    }
    peak = max_over_lanes<32>(peak);
    if (threadIdx.x % 32 == 0) warp_peaks[warp] = peak;
    __syncthreads();
    for (int i = 0; i < WARPS; i++) unit = fmaxf(unit, warp_peaks[i] / MAX_HALF_SCORE);
    if (threadIdx.x == 0) units[row] = unit;
  }

  RowSums<float> sums;
  const float gain = 1 / unit;
  for (int first = 8 * threadIdx.x; first < n_padded; first += 8 * 32 * WARPS) {
    compute_scores(first, y, sums);
#pragma unroll
    for (int i = 0; i < 8; i++) y[i] *= gain;
    store_halves(scores + offset + first, y);
  }
  sums.reduce_lanes<32>();
  if (threadIdx.x % 32 == 0) sums.store(partials + ((long long)row * WARPS + warp) * ROW_SUMS);
}
