// Each output's histogram over the bins of a score table, with one block per output.
// Reference: count_output_bins in ica_engine/reductions/score_table.py.
//
// outputs: (gridDim.x, n_samples). location_scale: (gridDim.x, 2). counts: (gridDim.x, BINS).
// weights: null, or (gridDim.x / group_rows, n_samples) in [0, 1]. They are added in fixed point, so
// that the sum does not depend on the thread order, which limits n_samples to 2^18.

template <class Real>
__global__ void __launch_bounds__(512)
    output_histogram(const Real* __restrict__ outputs, const Real* __restrict__ location_scale,
                     const Real* __restrict__ weights, double* __restrict__ counts, int n_samples,
                     int group_rows) {
  constexpr int BINS = ScoreTable<Real>::BINS;
  const int unit = weights ? 1 << 12 : 1;
  int* histogram = shared_memory<int>();
  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x) histogram[bin] = 0;
  __syncthreads();

  const Real* row = outputs + (long long)blockIdx.x * n_samples;
  const Real location = location_scale[2 * blockIdx.x], scale = location_scale[2 * blockIdx.x + 1];
  if (weights) weights += (long long)(blockIdx.x / group_rows) * n_samples;
#pragma unroll 4
  for (int s = threadIdx.x; s < n_samples; s += blockDim.x) {
    const Real d = row[s] - location;
    const Real position = d / (fabs(d) + scale) * Real(BINS / 2 - 0.5) + BINS / 2;
    const int count = weights ? int(fmax(weights[s], Real(0)) * unit + Real(0.5)) : 1;
    atomicAdd(histogram + (position > 0 && position < BINS ? int(position) : 0), count);
  }
  __syncthreads();

  for (int bin = threadIdx.x; bin < BINS; bin += blockDim.x)
    counts[(long long)blockIdx.x * BINS + bin] = double(histogram[bin]) / unit;
}
