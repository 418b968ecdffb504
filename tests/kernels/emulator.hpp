// Runs one CUDA kernel launch on the CPU, as a program built with the sanitizers.
//
// Each thread of a block is a coroutine. A warp runs on alone until it meets a block barrier,
// and a lane until it meets any barrier or collective, so a missing barrier shows as a wrong
// result in at least one order of warps and lanes. Arrays and shared memory are heap blocks of
// the exact size, which lets AddressSanitizer see any access outside them.
//
// Standard input: the launch, then each argument. Standard output: each array, afterwards.

#include <math.h>
#include <ucontext.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct Index {
  unsigned x = 0, y = 0;
};
inline Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int WARP = 32, FINISHED = -1, AT_COLLECTIVE = -2;
constexpr size_t STACK_BYTES = 1 << 16;
using Payload = std::array<unsigned char, 48>;

using JumpBuffer = void* [5];

struct Thread {
  ucontext_t context;  // only to start the thread
  JumpBuffer resume_point = {};
  int stopped_at = 0;  // the line of a block barrier, or one of the two constants above
  unsigned collectives = 0, votes = 0;
  bool predicates[2];   // of `__syncthreads_or`, double-buffered like the payloads
  Payload payloads[2];  // a lane may publish its next value before the others have read its last
  std::vector<std::pair<void*, const void*>> copies;  // the pending targets and sources
};

inline std::vector<Thread> threads;
inline JumpBuffer scheduler;
inline std::function<void()> kernel_call;
inline void* block_memory;
inline unsigned schedule;
inline std::mt19937 rng;

[[noreturn]] inline void fail(const std::string& message) {
  fprintf(stderr, "%s\n", message.c_str());
  _Exit(1);
}

// swapcontext makes a system call for the signal mask, which would double the emulator's time.
__attribute__((noipa, no_sanitize("address"))) void jump_to(JumpBuffer target) {
  __builtin_longjmp(target, 1);
}

__attribute__((noipa, no_sanitize("address"))) void switch_stack(JumpBuffer from, JumpBuffer to,
                                                                ucontext_t* start = nullptr) {
  if (__builtin_setjmp(from)) return;
  if (to[1]) jump_to(to);  // the address at which to resume
  setcontext(start);
}

inline void yield_at(int location) {
  Thread& self = threads[threadIdx.x];
  self.stopped_at = location;
  switch_stack(self.resume_point, scheduler);
}

// Publishes `local` to the warp, and returns a function from a lane index to its value.
template <class T>
auto exchange_values(const T& local) {
  static_assert(sizeof(T) <= sizeof(Payload));
  const unsigned first = threadIdx.x / WARP * WARP, parity = threads[threadIdx.x].collectives++ % 2;
  memcpy(threads[threadIdx.x].payloads[parity].data(), &local, sizeof local);
  yield_at(AT_COLLECTIVE);
  return [=](unsigned lane) {
    T received;
    memcpy(&received, threads[first + lane].payloads[parity].data(), sizeof received);
    return received;
  };
}

inline int vote_at_barrier(int line, bool predicate) {
  const unsigned parity = threads[threadIdx.x].votes++ % 2;
  threads[threadIdx.x].predicates[parity] = predicate;
  yield_at(line);
  const auto is_set = [=](const Thread& thread) { return thread.predicates[parity]; };
  return std::any_of(threads.begin(), threads.end(), is_set);
}

// Schedule 0 counts up, 1 counts down, and any other is the seed of a shuffle.
inline std::vector<unsigned> get_run_order(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0u);
  if (schedule == 1) std::reverse(order.begin(), order.end());
  if (schedule > 1) std::shuffle(order.begin(), order.end(), rng);
  return order;
}

inline void run_warp_to_barrier(unsigned warp) {
  const std::vector<unsigned> lanes = get_run_order(WARP);
  for (int n_waiting = WARP; n_waiting == WARP;) {
    n_waiting = 0;
    for (unsigned lane : lanes) {
      Thread& thread = threads[threadIdx.x = warp * WARP + lane];
      switch_stack(scheduler, thread.resume_point, &thread.context);
      n_waiting += thread.stopped_at == AT_COLLECTIVE;
    }
    if (n_waiting % WARP) fail("only part of a warp reached a collective");
  }
}

inline void run_block(size_t shared_bytes) {
  static std::vector<char> stacks(blockDim.x * STACK_BYTES);
  block_memory = memset(malloc(shared_bytes), 0xff, shared_bytes);  // NaN until it is written
  threads.assign(blockDim.x, Thread{});
  for (unsigned t = 0; t < blockDim.x; t++) {
    ucontext_t& context = threads[t].context;
    getcontext(&context);
    context.uc_stack.ss_sp = &stacks[t * STACK_BYTES];
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, +[] { kernel_call(), yield_at(FINISHED); }, 0);
  }
  do {
    for (unsigned warp : get_run_order(blockDim.x / WARP)) run_warp_to_barrier(warp);
    for (const Thread& thread : threads)
      if (thread.stopped_at != threads[0].stopped_at) fail("threads diverged at a barrier");
  } while (threads[0].stopped_at != FINISHED);
  free(block_memory);
}

inline void read_bytes(void* buffer, size_t bytes) {
  if (fread(buffer, 1, bytes, stdin) != bytes) fail("too few arguments");
}

inline std::vector<std::pair<void*, size_t>> arrays;

// An argument arrives as: is it an array, is it floating, the item's size, and the bytes.
// A null pointer is an array with an item size of zero.
template <class Parameter>
Parameter read_argument() {
  using Item = std::remove_cv_t<std::remove_pointer_t<Parameter>>;
  uint64_t header[4];
  read_bytes(header, sizeof header);
  if (std::is_pointer_v<Parameter> && header[0] && !header[2]) return Parameter{};
  if (header[0] != std::is_pointer_v<Parameter> || header[1] != std::is_floating_point_v<Item> ||
      header[2] != sizeof(Item))
    fail("an argument does not have the type of the kernel's parameter");
  if constexpr (std::is_pointer_v<Parameter>) {
    arrays.push_back({malloc(header[3]), header[3]});
    read_bytes(arrays.back().first, header[3]);
    return static_cast<Parameter>(arrays.back().first);
  } else {
    Parameter value;
    read_bytes(&value, sizeof value);
    return value;
  }
}

template <class... Parameters>
int launch(void (*kernel)(Parameters...)) {
  uint64_t header[5];
  read_bytes(header, sizeof header);
  gridDim = {unsigned(header[0]), unsigned(header[1])};
  blockDim = {unsigned(header[2]), 1};
  rng.seed(schedule = header[4]);
  if (blockDim.x % WARP) fail("a block must be whole warps");
  const std::tuple<Parameters...> arguments{read_argument<Parameters>()...};
  if (getchar() != EOF) fail("too many arguments");
  kernel_call = [&] { std::apply(kernel, arguments); };
  for (unsigned block : get_run_order(gridDim.x * gridDim.y)) {
    blockIdx = {block % gridDim.x, block / gridDim.x};
    run_block(header[3]);
  }
  for (auto [start, bytes] : arrays) fwrite(start, 1, bytes, stdout);
  fflush(stdout);
  _Exit(0);
}

inline float unpack_half(unsigned pair, unsigned index) {
  const unsigned bits = pair >> 16 * index, exponent = bits >> 10 & 31, mantissa = bits & 1023;
  const float subnormal = mantissa * 0x1p-24f, special = mantissa ? NAN : INFINITY;
  const float normal = (1024 + mantissa) * 0x1p-25f * (1u << exponent);
  return (exponent == 0 ? subnormal : exponent == 31 ? special : normal) * (bits & 0x8000 ? -1 : 1);
}

// The bits of the nearest float16, with ties to even.
inline unsigned pack_half(float x) {
  const unsigned sign = std::signbit(x) ? 0x8000 : 0;
  if (!(fabsf(x) < 65520)) return sign | (x == x ? 0x7c00 : 0x7fff);
  const int exponent = std::max(x ? ilogbf(x) : -14, -14);
  return sign | (((exponent + 14) << 10) + unsigned(nearbyintf(ldexpf(fabsf(x), 10 - exponent))));
}

inline void check_alignment(const void* address) {
  if (reinterpret_cast<uintptr_t>(address) % 16) fail("an address is not aligned to 16 bytes");
}

}  // namespace emulator

#define __syncthreads() emulator::yield_at(__LINE__)
#define __syncthreads_or(predicate) emulator::vote_at_barrier(__LINE__, predicate)
inline void __threadfence() {}  // blocks run one at a time

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int offset) {
  if (mask != 0xffffffffu) emulator::fail("only whole-warp shuffles are modeled");
  const unsigned other = threadIdx.x % emulator::WARP ^ offset;
  return emulator::exchange_values(value)(other);
}

// Threads change only at barriers and collectives, so a plain addition would pass here too:
// test_compilation.py looks for the atomics in the compiled code.
template <class T>
T atomicAdd(T* address, std::common_type_t<T> value) {
  return std::exchange(*address, *address + value);
}

using std::max, std::min;

// Models of kernels/intrinsics.cuh, from the PTX manual's definitions.

template <class T>
T* shared_memory() {
  return static_cast<T*>(emulator::block_memory);
}

inline unsigned pack_halves(float low, float high) {
  return emulator::pack_half(low) | emulator::pack_half(high) << 16;
}
inline float round_to_half(float x) { return emulator::unpack_half(emulator::pack_half(x), 0); }
inline float approx_tanh(float x) { return round_to_half(tanhf(x)); }  // the documented error
inline float approx_exp(float x) { return expf(x); }
inline float approx_log(float x) { return logf(x); }
inline float approx_divide(float x, float y) { return x / y; }

inline void mma_half(float* upper, float* lower, const unsigned (&a)[4], unsigned b0, unsigned b1) {
  const unsigned pairs[6] = {a[0], a[1], a[2], a[3], b0, b1};
  std::array<float, 12> local;
  for (unsigned i = 0; i < 12; i++) local[i] = emulator::unpack_half(pairs[i / 2], i % 2);
  const unsigned g = threadIdx.x % emulator::WARP / 4, q = threadIdx.x % 4;
  const auto get_lane = emulator::exchange_values(local);
  for (unsigned k = 0; k < 4; k++) {  // the lanes that hold inner indices 2k, 2k + 1, 2k + 8, 2k + 9
    const auto left = get_lane(4 * g + k);
    for (unsigned column = 0; column < 2; column++) {
      const auto right = get_lane(4 * (2 * q + column) + k);
      upper[column] += left[0] * right[8] + left[1] * right[9];
      upper[column] += left[4] * right[10] + left[5] * right[11];
      lower[column] += left[2] * right[8] + left[3] * right[9];
      lower[column] += left[6] * right[10] + left[7] * right[11];
    }
  }
}

template <bool TRANSPOSE>
void load_matrices(unsigned (&pairs)[4], const unsigned short* row) {
  emulator::check_alignment(row);
  std::array<unsigned short, 8> local;
  memcpy(local.data(), row, sizeof local);
  const unsigned g = threadIdx.x % emulator::WARP / 4, q = threadIdx.x % 4;
  const auto get_row = emulator::exchange_values(local);
  for (unsigned i = 0; i < 4; i++) {
    const auto get_entry = [&](unsigned k) -> unsigned {
      return TRANSPOSE ? get_row(8 * i + k)[g] : get_row(8 * i + g)[k];
    };
    pairs[i] = get_entry(2 * q) | get_entry(2 * q + 1) << 16;
  }
}

// The target holds NaN from the start of a copy until its thread waits for it.
inline void copy_async(void* target, const void* source) {
  emulator::check_alignment(target), emulator::check_alignment(source);
  emulator::threads[threadIdx.x].copies.push_back({memset(target, 0xff, 16), source});
}

inline void wait_for_copies() {
  for (auto [target, source] : std::exchange(emulator::threads[threadIdx.x].copies, {}))
    memcpy(target, source, 16);
}
