// Rounds samples to float16, in the zero-padded, sample-major layout that tensor cores read.
//
// A thread converts CHANNELS channels of one sample, so that a warp's reads are coalesced.
// samples: (n_sets, n_channels, n_samples), of which `count` from `start` on are converted.
// packed: (n_sets, n_packed, gridDim.y * CHANNELS).

template <int CHANNELS>
__global__ void pack_half(const float* __restrict__ samples, unsigned short* __restrict__ packed,
                          int n_channels, long long n_samples, long long start, long long count,
                          long long n_packed) {
  const int set_blocks = (n_packed + blockDim.x - 1) / blockDim.x, set = blockIdx.x / set_blocks;
  const long long sample = (long long)(blockIdx.x % set_blocks) * blockDim.x + threadIdx.x;
  if (sample >= n_packed) return;
  const int first_channel = blockIdx.y * CHANNELS;
  samples += (long long)set * n_channels * n_samples + start;
  packed += ((set * n_packed + sample) * gridDim.y + blockIdx.y) * CHANNELS;
#pragma unroll
  for (int octet = 0; octet < CHANNELS / 8; octet++) {
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; i++) {
      const int channel = first_channel + 8 * octet + i;
      values[i] = sample < count && channel < n_channels ? samples[channel * n_samples + sample] : 0;
    }
    store_halves(packed + 8 * octet, values);
  }
}
