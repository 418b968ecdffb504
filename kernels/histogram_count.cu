// Each candidate's joint histogram, counted in shared memory.
//
// A histogram too large for shared memory is split into bands of `band_rows` rows. The grid is
// (candidate, band) by chunks of samples; a block counts its chunk's samples that fall in its
// band, and adds them to `counts`. Counts are 32-bit integers, so one bin can hold every sample,
// and the result does not depend on the order of the atomic additions.
//
// samples, candidates: as for histogram_range, which wrote `n_parts` extremes for each candidate.
// counts: (n_pairs * population, n_bins, n_bins), zero on entry.

// The affine map from a sample (x, y) to its bin index along one output.
struct Axis {
  float scale_x, scale_y, shift;
  int last_bin;

  __device__ int get_bin(float x, float y) const {
    return min(max(int(scale_x * x + scale_y * y + shift), 0), last_bin);
  }
};

__device__ __forceinline__ Axis make_axis(const float* row, const float* extremes, int n_parts,
                                          float bins_per_range, int n_bins) {
  float high = extremes[0], neg_low = extremes[1];
  for (int part = threadIdx.x % 32; part < n_parts; part += 32) {
    high = fmaxf(high, extremes[4 * part]);
    neg_low = fmaxf(neg_low, extremes[4 * part + 1]);
  }
  neg_low = max_over_warp(neg_low);
  const float range = max_over_warp(high) + neg_low;
  const float gain = range > 0 ? bins_per_range / range : 0;
  return {gain * row[0], gain * row[1], gain * neg_low, n_bins - 1};
}

template <int THREADS>
__global__ void __launch_bounds__(THREADS)
    histogram_count(const float* __restrict__ samples, const float* __restrict__ candidates,
                    const float* __restrict__ extremes, int* __restrict__ counts, int population,
                    int n_samples, int n_parts, float bins_per_range, int n_bins, int band_rows) {
  const int n_bands = (n_bins + band_rows - 1) / band_rows;
  const int candidate = blockIdx.x / n_bands, first_row = blockIdx.x % n_bands * band_rows;
  const int n_cells = min(band_rows, n_bins - first_row) * n_bins;
  int* band = shared_memory<int>();
  for (int cell = threadIdx.x; cell < n_cells; cell += THREADS) band[cell] = 0;

  const float* x = samples + 3LL * (candidate / population) * n_samples;
  const float* w = candidates + 4LL * candidate;
  const float* parts = extremes + 4LL * candidate * n_parts;
  const Axis u = make_axis(w, parts, n_parts, bins_per_range, n_bins);
  const Axis v = make_axis(w + 2, parts + 2, n_parts, bins_per_range, n_bins);
  __syncthreads();

#pragma unroll 4
  for (long long s = blockIdx.y * THREADS + threadIdx.x; s < n_samples; s += gridDim.y * THREADS) {
    const float a = x[s], b = x[n_samples + s];
    const int cell = (u.get_bin(a, b) - first_row) * n_bins + v.get_bin(a, b);
    if (0 <= cell && cell < n_cells) atomicAdd(band + cell, 1);
  }
  __syncthreads();

  int* global_band = counts + ((long long)candidate * n_bins + first_row) * n_bins;
  for (int cell = threadIdx.x; cell < n_cells; cell += THREADS)
    if (band[cell]) atomicAdd(global_band + cell, band[cell]);
}
