// The built-in contrasts G, with g = G'. Reference: ica_engine/reductions/contrasts.py.

enum ContrastKind { LOGCOSH = 0, EXP = 1, CUBE = 2, TABLE = 3 };

template <class Real>
struct Contrast {
  int kind;
  Real alpha;
  bool with_likelihood;
};

// Each row of a moments kernel's output holds the sums of g(y) z, followed by the RowSums.
constexpr int ROW_SUMS = 3;

template <class Real>
struct RowSums {
  Real g_prime = 0;    // g'(y)
  Real value = 0;      // G(y)
  Real curvature = 0;  // g'(y) y^2

  __device__ __forceinline__ void store(Real* out) const {
    out[0] = g_prime;
    out[1] = value;
    out[2] = curvature;
  }

  template <int LANES>
  __device__ __forceinline__ void reduce_lanes() {
    g_prime = sum_over_lanes<LANES>(g_prime);
    value = sum_over_lanes<LANES>(value);
    curvature = sum_over_lanes<LANES>(curvature);
  }
};

// Replaces samples of one row by g(y), and adds to the row's sums. Entries from `valid` on are
// padding and must be zero. They need no branch: each term is accumulated relative to y = 0.
template <int KIND, bool FAST_MATH, bool LIKELIHOOD, int COUNT, class Real>
__device__ __forceinline__ void apply_builtin(Real alpha, Real (&y)[COUNT], int valid,
                                              RowSums<Real>& sums) {
  constexpr Real AT_ZERO = KIND != CUBE;  // g'(y) is gain * (AT_ZERO + delta)
  const Real gain = KIND == LOGCOSH ? alpha : 1;
  Real g_prime_sum = AT_ZERO * min(max(valid, 0), COUNT);
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    const Real square = y[i] * y[i];
    Real g, delta, value;
    if constexpr (KIND == LOGCOSH) {
      const Real scaled = alpha * y[i];
      if constexpr (FAST_MATH) {
        g = approx_tanh(scaled);
        value = fabs(y[i]) - approx_divide(approx_log(1 + fabs(g)), alpha);
      } else {
        g = tanh(scaled);
        value = (fabs(scaled) - log(1 + fabs(g))) / alpha;
      }
      delta = -g * g;
    } else if constexpr (KIND == EXP) {
      Real gaussian;
      if constexpr (FAST_MATH) gaussian = approx_exp(-square / 2);
      else gaussian = exp(-square / 2);
      g = y[i] * gaussian;
      value = 1 - gaussian;
      delta = -value - square * gaussian;
    } else {
      g = y[i] * square;
      delta = 3 * square;
      value = square * square / 4;
    }
    y[i] = g;
    g_prime_sum += delta;
    if constexpr (LIKELIHOOD) {
      sums.value += value;
      sums.curvature += gain * (AT_ZERO + delta) * square;
    }
  }
  sums.g_prime += gain * g_prime_sum;
}

template <int VALUE>
struct Kind {
  static constexpr int KIND = VALUE;
};

// Calls `body` with a built-in kind as a compile-time constant. The dispatch is at run time because
// the branch is uniform across threads, so tripling the instantiations would gain nothing.
template <class Body>
__device__ __forceinline__ void dispatch_kind(int kind, Body body) {
  if (kind == LOGCOSH) body(Kind<LOGCOSH>{});
  else if (kind == EXP) body(Kind<EXP>{});
  else body(Kind<CUBE>{});
}

// `apply_builtin`, for the kind of `contrast`.
template <bool FAST_MATH = false, int COUNT, class Real>
__device__ __forceinline__ void apply_contrast(Contrast<Real> contrast, Real (&y)[COUNT],
                                               int valid, RowSums<Real>& sums) {
  dispatch_kind(contrast.kind, [&](auto kind_tag) {
    constexpr int KIND = decltype(kind_tag)::KIND;
    if (contrast.with_likelihood)
      apply_builtin<KIND, FAST_MATH, true>(contrast.alpha, y, valid, sums);
    else apply_builtin<KIND, FAST_MATH, false>(contrast.alpha, y, valid, sums);
  });
}

// Each row's learned contrast, a quadratic spline. Reference: ica_engine/reductions/score_table.py.
// location_scale: (n_rows, 2). pieces: (n_rows, 3, BINS).
template <class Real>
struct ScoreTable {
  static constexpr int BINS = 256;
  const Real* __restrict__ location_scale;
  const Real* __restrict__ pieces;

  template <bool FAST_MATH = false>
  __device__ __forceinline__ Real apply(int row, Real y, RowSums<Real>& sums) const {
    const Real d = y - location_scale[2 * row];
    const Real denominator = fabs(d) + location_scale[2 * row + 1];
    const Real warped = FAST_MATH ? approx_divide(d, denominator) : d / denominator;
    const Real position = warped * Real(BINS / 2 - 0.5) + BINS / 2;
    const int bin = position > 0 ? int(position) : 0;  // NaN must not index outside the table
    const Real* piece = pieces + (long long)row * 3 * BINS + bin;
    const Real linear = piece[BINS], quadratic = piece[2 * BINS];
    sums.g_prime += quadratic;
    sums.value += piece[0] + d * (linear + d * quadratic / 2);
    sums.curvature += quadratic * y * y;
    return linear + d * quadratic;
  }
};

// `apply_contrast` or `table.apply`, with hardware approximations, for float16 passes.
template <bool ALLOWS_TABLE, int COUNT>
__device__ __forceinline__ void apply_approximate(Contrast<float> contrast, ScoreTable<float> table,
                                                  int row, float (&y)[COUNT], int valid,
                                                  RowSums<float>& sums) {
  if (!ALLOWS_TABLE || contrast.kind != TABLE) return apply_contrast<true>(contrast, y, valid, sums);
  if (valid >= COUNT) {  // without a branch for each sample, the gathers overlap
#pragma unroll
    for (int i = 0; i < COUNT; i++) y[i] = table.apply<true>(row, y[i], sums);
  } else {
#pragma unroll
    for (int i = 0; i < COUNT; i++)
      if (i < valid) y[i] = table.apply<true>(row, y[i], sums);
  }
}

// The other kinds of g may exceed the range of float16, so a pass scales them to MAX_HALF_SCORE.
__device__ __forceinline__ bool is_bounded(int kind) { return kind == LOGCOSH || kind == EXP; }
constexpr float MAX_HALF_SCORE = 32768;

// The rows of this block in a fused pass. Each set of samples, such as a recording, has `set_rows`
// consecutive rows, and blocks of its own.
struct RowBlock {
  int set, first, count;

  __device__ __forceinline__ RowBlock(int set_rows, int block_rows) {
    const int set_blocks = (set_rows + block_rows - 1) / block_rows;
    const int offset = blockIdx.x % set_blocks * block_rows;
    set = blockIdx.x / set_blocks;
    first = set * set_rows + offset;
    count = min(block_rows, set_rows - offset);
  }

  // `active` is null, or has a flag for every `flag_rows` rows.
  __device__ __forceinline__ bool is_active(const int* active, int flag_rows) const {
    if (!active) return true;
    for (int i = first / flag_rows; i * flag_rows < first + count; i++)
      if (active[i]) return true;
    return false;
  }
};
