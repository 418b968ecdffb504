// Up to `max_steps` iterations of symmetric FastICA, passes included, for up to WIDTH channels.
// Each block runs one restart, so this suits short recordings, or many restarts and recordings.
//
// samples: (n, padded_length) at an offset of `samples_stride` for each restart.
// A block's threads are n rows, times the lanes that partition the samples.

#include "block_matrix.cuh"
#include "fixed_point.cuh"

// Stores the thread's sums of g(y) z and g'(y) in its column of `partials`: (n + 1, THREADS).
template <int WIDTH>
__device__ __forceinline__ void sum_row_moments(const Restart& restart, const float* samples,
                                                int padded_length, Contrast<float> contrast,
                                                float* partials) {
  constexpr int COUNT = 32 / WIDTH;  // samples in flight
  const int n = restart.n, length = restart.status[LENGTH], lanes = THREADS / n;
  const int row = threadIdx.x / lanes;
  if (row >= n) return;
  float weights[WIDTH], g_z[WIDTH] = {};
  RowSums<float> sums;
#pragma unroll
  for (int c = 0; c < WIDTH; c++) weights[c] = c < n ? restart.lookahead[row * n + c] : 0;

  for (int first = threadIdx.x % lanes; first < length; first += COUNT * lanes) {
    float z[COUNT][WIDTH], y[COUNT] = {};
    int valid = 0;
#pragma unroll
    for (int s = 0; s < COUNT; s++) {
      const int sample = first + s * lanes;
      valid += sample < length;
#pragma unroll
      for (int c = 0; c < WIDTH; c++) {
        z[s][c] = c < n && sample < length ? samples[c * padded_length + sample] : 0;
        y[s] += weights[c] * z[s][c];
      }
    }
    apply_contrast(contrast, y, valid, sums);
#pragma unroll
    for (int s = 0; s < COUNT; s++)
#pragma unroll
      for (int c = 0; c < WIDTH; c++) g_z[c] += y[s] * z[s][c];
  }
#pragma unroll
  for (int c = 0; c < WIDTH; c++)
    if (c < n) partials[c * THREADS + threadIdx.x] = g_z[c];
  partials[n * THREADS + threadIdx.x] = sums.g_prime;
}

// Shared memory: the sums, the threads' partial sums, and the workspace of update_restart.
template <int WIDTH>
__global__ void __launch_bounds__(THREADS, 2)
    fastica_solve(double* lookaheads, double* unmixings, double* momenta, double* statuses,
                  const double* covariances, int covariance_stride, int n, double tol,
                  double max_iter, const float* __restrict__ samples, long long samples_stride,
                  int padded_length, int kind, float alpha, int max_steps) {
  double* sums = shared_memory<double>();
  float* partials = reinterpret_cast<float*>(sums + WIDTH * (WIDTH + 1));
  float* workspace = partials + (WIDTH + 1) * THREADS;
  const Restart restart(n, blockIdx.x, blockIdx.x, lookaheads, unmixings, momenta, statuses,
                        covariances, covariance_stride);
  samples += blockIdx.x * samples_stride;
  const int lanes = THREADS / n;

  for (int step = 0; step < max_steps && restart.should_continue(tol, max_iter); step++) {
    sum_row_moments<WIDTH>(restart, samples, padded_length, {kind, alpha, false}, partials);
    __syncthreads();

    for (int entry = threadIdx.x; entry < n * (n + 1); entry += THREADS) {
      const float* source = partials + entry % (n + 1) * THREADS + entry / (n + 1) * lanes;
      double total = 0;
      for (int lane = 0; lane < lanes; lane++) total += source[lane];
      sums[entry] = total;
    }
    __syncthreads();

    update_restart<float, 1>(restart, {sums, restart.status[LENGTH], 0}, workspace);
    __syncthreads();
  }
}
