// Adds a pass's partial sums in float64, in a fixed order, and multiplies the totals by `weight`.
//
// A block's threads are entries times `lanes`, which partition the parts.
// partials: (n_parts, size). totals: (size,).

template <class Real>
__global__ void reduce_partials(const Real* __restrict__ partials, double* __restrict__ totals,
                                int n_parts, long long size, int lanes, double weight) {
  double* lane_sums = shared_memory<double>();
  const int entries = blockDim.x / lanes, lane = threadIdx.x / entries;
  const long long index = (long long)blockIdx.x * entries + threadIdx.x % entries;
  double sum = 0;
#pragma unroll 8
  for (int part = index < size ? lane : n_parts; part < n_parts; part += lanes)
    sum += partials[part * size + index];
  lane_sums[threadIdx.x] = sum;
  __syncthreads();
  if (lane > 0 || index >= size) return;
  for (int other = 1; other < lanes; other++) sum += lane_sums[other * entries + threadIdx.x];
  totals[index] = sum * weight;
}
