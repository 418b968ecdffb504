// The sum of |joint - product of marginals| over each histogram, with one block per histogram.
//
// Multiplied by n_samples^2, every term is an integer, so the sum is exact.
//
// counts: (gridDim.x, n_bins, n_bins). scores: (gridDim.x).

template <int THREADS>
__global__ void __launch_bounds__(THREADS)
    histogram_score(const int* __restrict__ counts, float* __restrict__ scores, int n_samples,
                    int n_bins) {
  constexpr int WARPS = THREADS / 32;
  long long* warp_totals = shared_memory<long long>();
  int* row_totals = reinterpret_cast<int*>(warp_totals + WARPS);
  int* column_totals = row_totals + n_bins;
  const int* joint = counts + (long long)blockIdx.x * n_bins * n_bins;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;

  for (int column = threadIdx.x; column < n_bins; column += THREADS) {
    int total = 0;
#pragma unroll 8
    for (int row = 0; row < n_bins; row++) total += joint[row * n_bins + column];
    column_totals[column] = total;
  }
  for (int row = warp; row < n_bins; row += WARPS) {
    int total = 0;
    for (int column = lane; column < n_bins; column += 32) total += joint[row * n_bins + column];
    total = sum_over_lanes<32>(total);
    if (lane == 0) row_totals[row] = total;
  }
  __syncthreads();

  long long sum = 0;
  for (int row = warp; row < n_bins; row += WARPS)
    for (int column = lane; column < n_bins; column += 32) {
      const long long difference = (long long)n_samples * joint[row * n_bins + column] -
                                   (long long)row_totals[row] * column_totals[column];
      sum += difference < 0 ? -difference : difference;
    }
  sum = sum_over_lanes<32>(sum);
  if (lane == 0) warp_totals[warp] = sum;
  __syncthreads();

  sum = sum_over_lanes<32>(lane < WARPS ? warp_totals[lane] : 0);
  if (threadIdx.x == 0) scores[blockIdx.x] = float(double(sum) / n_samples / n_samples);
}
