// The fused moments pass on float16 tensor cores (sm_80 and later), for up to WIDTH channels.
//
// A warp keeps BANDS bands of 16 rows, and their float32 sums, in registers. For each quarter of a
// tile it forms Y = W Z and applies the contrast. The result has the layout of a left operand, so
// it enters g(Y) Z' without changing lanes. Meanwhile the next tile is copied to shared memory.
// The block's warps are `block_rows` rows times the lanes that partition a tile's quarters.
//
// samples: (n_sets, n_samples rounded up to SET_ALIGNMENT, WIDTH), from pack_half.
// partials: (gridDim.y * lanes, n_rows, n_channels + ROW_SUMS).
// The other arrays are as for moments_plain. Shared memory holds two tiles and any score table.

constexpr int SET_ALIGNMENT = 128;

// Corrects one row's sums to first order for the rounding of its weights. Otherwise a solver, which
// has the exact weights, would stall. The four lanes that share the row each take every fourth pair
// of channels. Reference: `correct_rounding` in ica_engine/reductions/moments/wide.py.
template <bool LIKELIHOOD>
__device__ __forceinline__ void correct_rounding(const double* weights, float* sum_g_z,
                                                 int n_channels, RowSums<float>& sums) {
  const auto visit_channels = [&](auto visit) {
#pragma unroll 1
    for (int c = 2 * (threadIdx.x % 4); c < n_channels; c += c % 2 ? 7 : 1) {
      const float weight = weights[c];
      visit(c, weight, weight - round_to_half(weight));
    }
  };
  float radial = 0;
  if constexpr (LIKELIHOOD) {
    float norm2 = 0, overlap = 0, change = 0;
    visit_channels([&](int c, float weight, float residual) {
      norm2 += weight * weight;
      overlap += weight * residual;
      change += sum_g_z[c] * residual;
    });
    norm2 = fmaxf(sum_over_lanes<4>(norm2), 1e-30f);
    radial = sum_over_lanes<4>(overlap) / norm2 * (sums.curvature / norm2 - sums.g_prime);
    sums.value += sum_over_lanes<4>(change);
  }
  visit_channels([&](int c, float weight, float residual) {
    sum_g_z[c] += sums.g_prime * residual + radial * weight;
  });
}

template <int WIDTH, int BANDS, int WARPS, int TILE, int MIN_BLOCKS, bool LIKELIHOOD>
__global__ void __launch_bounds__(32 * WARPS, MIN_BLOCKS)
    moments_half(const double* __restrict__ rows, const unsigned short* __restrict__ samples,
                 float* __restrict__ partials, const int* __restrict__ active, int n_rows,
                 int n_channels, long long n_samples, int set_rows, int block_rows, int flag_rows,
                 int kind, float alpha, int with_likelihood,
                 const float* __restrict__ location_scale, const float* __restrict__ pieces) {
  constexpr int GROUP = TILE / 4, STEPS = WIDTH / 16, THREADS = 32 * WARPS;
  constexpr int STRIDE = WIDTH + 8;        // keeps ldmatrix free of bank conflicts
  constexpr int THREAD_ROWS = 2 * BANDS;   // a thread processes every eighth row from first_row
  constexpr int THREAD_SAMPLES = GROUP / 4;
  const RowBlock block(set_rows, block_rows);
  if (!block.is_active(active, flag_rows)) return;
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, q = lane % 4;
  const int row_warps = block_rows / (16 * BANDS), lanes = WARPS / row_warps;
  const int first_row = warp % row_warps * 16 * BANDS + lane / 4;  // within the block
  const int n_tiles = (n_samples + TILE - 1) / TILE;
  samples += block.set * ((n_samples + SET_ALIGNMENT - 1) / SET_ALIGNMENT) * SET_ALIGNMENT * WIDTH;

  unsigned short* tiles = shared_memory<unsigned short>();
  const auto prefetch_tile = [&](int tile, int stage) {
    if (tile >= n_tiles) return;
    const unsigned short* source = samples + (long long)tile * TILE * WIDTH + 8 * threadIdx.x;
    unsigned short* target = tiles + (stage * TILE + threadIdx.x / (WIDTH / 8)) * STRIDE +
                             threadIdx.x % (WIDTH / 8) * 8;
#pragma unroll
    for (int i = 0; i < TILE * WIDTH; i += 8 * THREADS)
      copy_async(target + i / WIDTH * STRIDE, source + i);
  };
  prefetch_tile(blockIdx.y, 0);

  // The table is gathered at random, which would be limited by L2 if it stayed in global memory.
  constexpr int ROW_PIECES = 3 * ScoreTable<float>::BINS;
  float* block_pieces = reinterpret_cast<float*>(tiles + 2 * TILE * STRIDE);
  float* block_frames = block_pieces + block_rows * ROW_PIECES;
  if (LIKELIHOOD && kind == TABLE) {
    for (int i = threadIdx.x; i < block_rows * ROW_PIECES; i += THREADS)
      block_pieces[i] =
          i < block.count * ROW_PIECES ? pieces[(long long)block.first * ROW_PIECES + i] : 0;
    for (int i = threadIdx.x; i < 2 * block_rows; i += THREADS)
      block_frames[i] = i < 2 * block.count ? location_scale[2 * block.first + i] : 1;
  }
  const Contrast<float> contrast{kind, alpha, LIKELIHOOD};
  const ScoreTable<float> table{block_frames, block_pieces};

  // Entry [r][o] holds row first_row + 8r at channels 8o + 2q and 8o + 2q + 1.
  unsigned weights[THREAD_ROWS][2 * STEPS];
  float g_z[THREAD_ROWS][2 * STEPS][2] = {};
  float gains[THREAD_ROWS];  // by which each row's g and g_z are scaled, so that g fits float16
  RowSums<float> sums[THREAD_ROWS];
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    const int row = first_row + 8 * r, n_loads = row < block.count ? n_channels : 0;
    const auto load_weight = [&](int c) {
      return c < n_loads ? float(rows[(long long)(block.first + row) * n_channels + c]) : 0;
    };
#pragma unroll
    for (int o = 0; o < 2 * STEPS; o++)
      weights[r][o] = pack_halves(load_weight(8 * o + 2 * q), load_weight(8 * o + 2 * q + 1));
    gains[r] = 1;
  }

  for (int tile = blockIdx.y, stage = 0; tile < n_tiles; tile += gridDim.y, stage ^= 1) {
    wait_for_copies();
    __syncthreads();
    prefetch_tile(tile + gridDim.y, stage ^ 1);
    const int valid = tile < n_tiles - 1 ? TILE : int(n_samples - (long long)tile * TILE);
#pragma unroll 1
    for (int start = warp / row_warps * GROUP; start < valid; start += lanes * GROUP) {
      // Matrix i of a load has 8 samples from 8 (i / 2) on, and 8 channels from 8 (i % 2) on.
      const unsigned short* corner =
          tiles + (stage * TILE + start + lane % 8 + lane / 16 * 8) * STRIDE + lane / 8 % 2 * 8;
      unsigned z[4];
      // y[r][i] belongs to the group's sample 8 (i / 2) + 2q + i % 2.
      float y[THREAD_ROWS][THREAD_SAMPLES] = {};
#pragma unroll
      for (int k = 0; k < STEPS; k++)
#pragma unroll
        for (int i = 0; i < THREAD_SAMPLES; i += 4) {
          load_matrices<false>(z, corner + 4 * i * STRIDE + 16 * k);
#pragma unroll
          for (int r = 0; r < THREAD_ROWS; r += 2) {
            const unsigned w[4] = {weights[r][2 * k], weights[r + 1][2 * k], weights[r][2 * k + 1],
                                   weights[r + 1][2 * k + 1]};
            mma_half(y[r] + i, y[r + 1] + i, w, z[0], z[1]);
            mma_half(y[r] + i + 2, y[r + 1] + i + 2, w, z[2], z[3]);
          }
        }

      const int remaining = valid - start;
      const int thread_valid = remaining / 8 * 2 + min(max(remaining % 8 - 2 * q, 0), 2);
#pragma unroll
      for (int r = 0; r < THREAD_ROWS; r++)
        apply_approximate<LIKELIHOOD>(contrast, table, first_row + 8 * r, y[r], thread_valid,
                                      sums[r]);
      if (!is_bounded(kind)) {
#pragma unroll
        for (int r = 0; r < THREAD_ROWS; r++) {
          const float peak = max_over_lanes<4>(compute_max_abs(y[r])) * gains[r];
          if (peak > MAX_HALF_SCORE) {
            const float factor = approx_divide(MAX_HALF_SCORE / 16, peak);  // so that this is rare
            gains[r] *= factor;
#pragma unroll
            for (int c = 0; c < 4 * STEPS; c++) g_z[r][c / 2][c % 2] *= factor;
          }
#pragma unroll
          for (int i = 0; i < THREAD_SAMPLES; i++) y[r][i] *= gains[r];
        }
      }

#pragma unroll
      for (int i = 0; i < THREAD_SAMPLES; i += 4) {
        unsigned g[BANDS][4];
#pragma unroll
        for (int e = 0; e < 4 * BANDS; e++) {
          const float* pair = y[e / 4 * 2 + e % 2] + i + e % 4 / 2 * 2;
          g[e / 4][e % 4] = pack_halves(pair[0], pair[1]);
        }
#pragma unroll
        for (int k = 0; k < STEPS; k++) {
          load_matrices<true>(z, corner + 4 * i * STRIDE + 16 * k);
#pragma unroll
          for (int r = 0; r < THREAD_ROWS; r += 2) {
            mma_half(g_z[r][2 * k], g_z[r + 1][2 * k], g[r / 2], z[0], z[2]);
            mma_half(g_z[r][2 * k + 1], g_z[r + 1][2 * k + 1], g[r / 2], z[1], z[3]);
          }
        }
      }
    }
  }

  const long long part = (long long)blockIdx.y * lanes + warp / row_warps;
  const auto get_row = [&](int r) { return block.first + min(first_row + 8 * r, block.count - 1); };
  const auto get_width = [&](int r) { return first_row + 8 * r < block.count ? n_channels : 0; };
  const auto get_output = [&](int r) {
    return partials + (part * n_rows + get_row(r)) * (n_channels + ROW_SUMS);
  };
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    const float unit = approx_divide(1, gains[r]);
#pragma unroll
    for (int e = 0; e < 4 * STEPS; e++) {
      const int c = e / 2 * 8 + 2 * q + e % 2;
      if (c < get_width(r)) get_output(r)[c] = g_z[r][e / 2][e % 2] * unit;
    }
  }
#pragma unroll
  for (int r = 0; r < THREAD_ROWS; r++) {
    sums[r].template reduce_lanes<4>();
    const double* exact = rows + (long long)get_row(r) * n_channels;
    correct_rounding<LIKELIHOOD>(exact, get_output(r), get_width(r), sums[r]);
    if (q == 0 && get_width(r)) sums[r].store(get_output(r) + n_channels);
  }
}
