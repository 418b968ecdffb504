// The extremes of each candidate's two outputs u and v, which determine its bin edges.
//
// The grid is candidates by chunks of samples. Each warp writes its maxima of u, -u, v and -v.
//
// samples: (n_pairs, 3, n_samples). candidates: (n_pairs, population, 2, 2).
// extremes: (n_pairs * population, gridDim.y * warps, 4).

template <int THREADS>
__global__ void __launch_bounds__(THREADS)
    histogram_range(const float* __restrict__ samples, const float* __restrict__ candidates,
                    float* __restrict__ extremes, int population, int n_samples) {
  const float* x = samples + 3LL * (blockIdx.x / population) * n_samples;
  const float* w = candidates + 4LL * blockIdx.x;
  constexpr float LOWEST = -3e38f;
  float maxima[4] = {LOWEST, LOWEST, LOWEST, LOWEST};
#pragma unroll 4
  for (long long s = blockIdx.y * THREADS + threadIdx.x; s < n_samples; s += gridDim.y * THREADS) {
#pragma unroll
    for (int row = 0; row < 2; row++) {
      const float output = w[2 * row] * x[s] + w[2 * row + 1] * x[n_samples + s];
      maxima[2 * row] = fmaxf(maxima[2 * row], output);
      maxima[2 * row + 1] = fmaxf(maxima[2 * row + 1], -output);
    }
  }

  const long long block = (long long)blockIdx.x * gridDim.y + blockIdx.y;
  float* out = extremes + 4 * ((block * THREADS + threadIdx.x) / 32);
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const float warp_max = max_over_warp(maxima[i]);
    if (threadIdx.x % 32 == 0) out[i] = warp_max;
  }
}
