// Device intrinsics. The test emulator supplies a CPU model of those under __CUDACC__.
// Nothing is #included anywhere: a user with only a driver and NVRTC has no headers.

constexpr unsigned FULL_MASK = 0xffffffffu;

#ifdef __CUDACC__

template <class T>
__device__ __forceinline__ T* shared_memory() {
  extern __shared__ __align__(16) unsigned char launch_bytes[];
  return reinterpret_cast<T*>(launch_bytes);
}

// Rounds two values to float16, with `low` at the lower address.
__device__ __forceinline__ unsigned pack_halves(float low, float high) {
  unsigned bits;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

__device__ __forceinline__ float round_to_half(float x) {
  asm("{.reg .f16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h;}" : "+f"(x));
  return x;
}

// Hardware approximations, at least about as accurate as float16.
__device__ __forceinline__ float approx_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
__device__ __forceinline__ float approx_exp(float x) { return __expf(x); }
__device__ __forceinline__ float approx_log(float x) { return __logf(x); }
__device__ __forceinline__ float approx_divide(float x, float y) { return __fdividef(x, y); }

// The warp computes C (16 x 8) += A (16 x 16) B (16 x 8), with float16 operands. Let g = lane / 4
// and q = lane % 4. A lane's operand registers hold pairs along the inner axis: of A from (g, 2q),
// (g + 8, 2q), (g, 2q + 8) and (g + 8, 2q + 8), and of B from (2q, g) and (2q + 8, g).
// `upper` and `lower` are the pairs of C from (g, 2q) and (g + 8, 2q).
__device__ __forceinline__ void mma_half(float* upper, float* lower, const unsigned (&a)[4],
                                         unsigned b0, unsigned b1) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(upper[0]), "+f"(upper[1]), "+f"(lower[0]), "+f"(lower[1])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// The warp loads four 8 x 8 matrices from shared memory. Lanes 8i to 8i + 7 pass the rows of matrix
// i, and pairs[i] receives its (g, 2q) and (g, 2q + 1), or with TRANSPOSE (2q, g) and (2q + 1, g).
template <bool TRANSPOSE>
__device__ __forceinline__ void load_matrices(unsigned (&pairs)[4], const unsigned short* row) {
  const unsigned address = __cvta_generic_to_shared(row);
  if constexpr (TRANSPOSE)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
}

// Starts a copy of 16 aligned bytes from global to shared memory.
__device__ __forceinline__ void copy_async(void* target, const void* source) {
  const unsigned address = __cvta_generic_to_shared(target);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(source) : "memory");
}

// Waits for this thread's copies.
__device__ __forceinline__ void wait_for_copies() {
  asm volatile("cp.async.wait_all;" ::: "memory");
}

#endif

// A 16-byte vector, which one instruction loads from or stores to shared memory.
template <class Real>
struct alignas(16) Pack {
  static constexpr int SIZE = 16 / sizeof(Real);
  Real at[SIZE];
};

// Butterfly all-reduce: sums over each aligned group of LANES lanes, in a fixed order.
template <int LANES, class Real>
__device__ __forceinline__ Real sum_over_lanes(Real x) {
#pragma unroll
  for (int offset = LANES / 2; offset > 0; offset /= 2) x += __shfl_xor_sync(FULL_MASK, x, offset);
  return x;
}

// Butterfly all-reduce: the maximum over each aligned group of LANES lanes.
template <int LANES>
__device__ __forceinline__ float max_over_lanes(float x) {
#pragma unroll
  for (int offset = LANES / 2; offset > 0; offset /= 2)
    x = fmaxf(x, __shfl_xor_sync(FULL_MASK, x, offset));
  return x;
}

__device__ __forceinline__ float max_over_warp(float x) { return max_over_lanes<32>(x); }

template <int COUNT>
__device__ __forceinline__ float compute_max_abs(const float (&values)[COUNT]) {
  float result = 0;
#pragma unroll
  for (int i = 0; i < COUNT; i++) result = fmaxf(result, fabsf(values[i]));
  return result;
}

// Rounds to float16, and stores at a 16-byte boundary with one instruction.
template <class Half>
__device__ __forceinline__ void store_halves(Half* target, const float (&values)[8]) {
  Pack<unsigned> pairs;
#pragma unroll
  for (int i = 0; i < 4; i++) pairs.at[i] = pack_halves(values[2 * i], values[2 * i + 1]);
  *reinterpret_cast<Pack<unsigned>*>(target) = pairs;
}
