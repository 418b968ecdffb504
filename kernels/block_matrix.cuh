// A square matrix that is distributed over the registers of one block, and its orthogonalization.

constexpr int SIDE = 16;  // the threads form a SIDE x SIDE square
constexpr int THREADS = SIDE * SIDE;

// A thread's SPAN x SPAN entries of a matrix that is zero-padded to WIDTH x WIDTH.
template <class Real, int SPAN>
struct BlockMatrix {
  static constexpr int WIDTH = SIDE * SPAN;
  static constexpr int STRIDE = WIDTH + 4;  // of a row in shared memory
  static constexpr int SIZE = WIDTH * STRIDE;
  // A thread's indices come in runs of RUN, which one instruction loads without bank conflicts.
  static constexpr int RUN = SPAN < Pack<Real>::SIZE ? SPAN : Pack<Real>::SIZE;
  struct alignas(RUN * sizeof(Real)) Run {
    Real at[RUN];
  };

  Real at[SPAN][SPAN] = {};

  static __device__ __forceinline__ int get_row(int i) {
    return (i / RUN * SIDE + threadIdx.x / SIDE) * RUN + i % RUN;
  }
  static __device__ __forceinline__ int get_column(int j) {
    return (j / RUN * SIDE + threadIdx.x % SIDE) * RUN + j % RUN;
  }

  static __device__ __forceinline__ bool is_diagonal(int i, int j, int size) {
    return i == j && threadIdx.x / SIDE == threadIdx.x % SIDE && get_row(i) < size;
  }

  // Calls visit(i, j) for each at[i][j], the padding included.
  template <class Visit>
  static __device__ __forceinline__ void visit_all(Visit visit) {
#pragma unroll
    for (int entry = 0; entry < SPAN * SPAN; entry++) visit(entry / SPAN, entry % SPAN);
  }

  // Calls visit(i, j, row, column) for each at[i][j] in the leading `size` x `size` submatrix.
  template <class Visit>
  static __device__ __forceinline__ void visit_entries(int size, Visit visit) {
    visit_all([&](int i, int j) {
      if (get_row(i) < size && get_column(j) < size) visit(i, j, get_row(i), get_column(j));
    });
  }

  // Reads a row-major `size` x `size` matrix from global memory.
  template <class Source>
  static __device__ __forceinline__ BlockMatrix load_global(const Source* source, int size) {
    BlockMatrix matrix;
    visit_entries(size, [&](int i, int j, int row, int column) {
      matrix.at[i][j] = source[row * size + column];
    });
    return matrix;
  }

  template <bool TRANSPOSE = false>
  __device__ __forceinline__ void store_shared(Real* destination) const {
#pragma unroll
    for (int entry = 0; entry < SPAN * SPAN; entry += RUN) {
      const int major = entry / SPAN, minor = entry % SPAN;
      Run run;
#pragma unroll
      for (int r = 0; r < RUN; r++)
        run.at[r] = TRANSPOSE ? at[minor + r][major] : at[major][minor + r];
      const int offset = TRANSPOSE ? get_column(major) * STRIDE + get_row(minor)
                                   : get_row(major) * STRIDE + get_column(minor);
      *reinterpret_cast<Run*>(destination + offset) = run;
    }
  }

  // Adds the first `n_rows` rows of A' B, where A and B have `depth` rows in shared memory.
  __device__ __forceinline__ void add_product(const Real* a, const Real* b, int n_rows, int depth) {
    if (get_row(0) >= n_rows) return;
#pragma unroll(SPAN <= 4 ? 8 : 2)
    for (int k = 0; k < depth; k++) {
      Run left[SPAN / RUN], right[SPAN / RUN];
#pragma unroll
      for (int s = 0; s < SPAN; s += RUN) {
        left[s / RUN] = *reinterpret_cast<const Run*>(a + k * STRIDE + get_row(s));
        right[s / RUN] = *reinterpret_cast<const Run*>(b + k * STRIDE + get_column(s));
      }
      visit_all([&](int i, int j) {
        at[i][j] += left[i / RUN].at[i % RUN] * right[j / RUN].at[j % RUN];
      });
    }
  }
};

template <class Real>
__device__ __forceinline__ Real max_or_nan(Real a, Real b) {
  return a > b || a != a ? a : b;
}

// All-reduces `values`, which are equal within each row of the square of threads: the first
// N_MAXIMA by their maximum, and the others by their sum. `scratch` has COUNT * SIDE entries, and
// the caller must pass a barrier before it is used again.
template <int N_MAXIMA, int COUNT, class Real>
__device__ __forceinline__ void reduce_thread_rows(Real (&values)[COUNT], Real* scratch) {
  if (threadIdx.x % SIDE == 0)
#pragma unroll
    for (int v = 0; v < COUNT; v++) scratch[v * SIDE + threadIdx.x / SIDE] = values[v];
  __syncthreads();
#pragma unroll
  for (int v = 0; v < COUNT; v++) {
    values[v] = scratch[v * SIDE];
#pragma unroll
    for (int r = 1; r < SIDE; r++) {
      const Real other = scratch[v * SIDE + r];
      values[v] = v < N_MAXIMA ? max_or_nan(values[v], other) : values[v] + other;
    }
  }
}

// A Newton-Schulz step with the scaling of Chen and Chow (2014), for singular values in [low, 1].
template <class Real>
struct NewtonSchulzStep {
  static constexpr int MAX_STEPS = 128;  // unscaled, a small singular value grows by 1.5 a step
  // Convergence is quadratic, so the step from this ||I - X X'|| ends at rounding level.
  static constexpr Real NORM_TOLERANCE = sizeof(Real) == 4 ? 1e-3 : 1e-8;
  Real linear, cubic, next_low;

  __device__ __forceinline__ explicit NewtonSchulzStep(Real low) {
    // The uncapped gain of sqrt(3) would send the largest singular value to zero.
    const Real gain = fmin(sqrt(3 / (1 + low + low * low)), Real(1.69));
    linear = 3 * gain / 2, cubic = gain * gain * gain / 2;
    next_low = (linear - cubic * low * low) * low;
  }

  // The new entry of X, from the old one and that of (I - X X') X.
  __device__ __forceinline__ Real apply(Real x, Real correction) const {
    return (linear - cubic) * x + cubic * correction;
  }

  // The bound on the entries of I - X X'. It stays above their rounding error.
  static __device__ __forceinline__ Real get_tolerance(int size) {
    return NORM_TOLERANCE / min(size, 100);
  }

  // An estimate of `low`, from the bound on X X' and the largest inverse of its diagonal.
  static __device__ __forceinline__ Real estimate_low(Real upper_bound, Real max_inverse) {
    return fmax(Real(0.7) / sqrt(upper_bound * max_inverse), Real(1e-4));
  }
};

// From X X': an upper bound on the squared singular values of X (Gershgorin's), and an estimate of
// the ratio of its extreme singular values, from its shortest row.
template <class Real, int SPAN>
__device__ __forceinline__ void estimate_spectrum(const BlockMatrix<Real, SPAN>& gram, int size,
                                                  Real* scratch, Real& upper_bound, Real& ratio) {
  Real row_sums[SPAN] = {}, diagonal[SPAN] = {}, maxima[2] = {};
  gram.visit_all([&](int i, int j) {
    row_sums[i] += fabs(gram.at[i][j]);
    if (gram.is_diagonal(i, j, size)) diagonal[i] = 1 / gram.at[i][j];
  });
#pragma unroll
  for (int i = 0; i < SPAN; i++) {
    maxima[0] = max_or_nan(maxima[0], sum_over_lanes<SIDE>(row_sums[i]));
    maxima[1] = max_or_nan(maxima[1], diagonal[i]);
  }
  maxima[1] = sum_over_lanes<SIDE>(maxima[1]);  // one thread of the row has the diagonal entries
  reduce_thread_rows<2>(maxima, scratch);
  upper_bound = maxima[0];
  ratio = NewtonSchulzStep<Real>::estimate_low(maxima[0], maxima[1]);
}

// Replaces `x` by its nearest orthogonal matrix. The steps run to a tolerance, so a wrong estimate
// of the spectrum only adds some. A matrix that is not finite, or is exactly singular, yields NaN.
//
// `shared` has room for two matrices and 2 * SIDE scalars, and is free again on return.
template <class Real, int SPAN>
__device__ __forceinline__ void orthogonalize_block(BlockMatrix<Real, SPAN>& x, int size,
                                                    Real* shared) {
  using Matrix = BlockMatrix<Real, SPAN>;
  using Step = NewtonSchulzStep<Real>;
  const Real tolerance = Step::get_tolerance(size);
  Real *right = shared, *left = shared + Matrix::SIZE, min_singular_value = 1;
  bool is_converged = false;
#pragma unroll 1
  for (int step = 0; step < Step::MAX_STEPS && !is_converged; step++) {
    x.store_shared(right);
    x.template store_shared<true>(left);
    __syncthreads();

    Matrix residual;
    residual.add_product(left, left, size, size);
    Real norm2 = 1;
    if (step == 0)
      estimate_spectrum(residual, size, left + Matrix::SIZE, norm2, min_singular_value);
    const Real scale2 = 1 / norm2;
    bool exceeds_tolerance = false;
    Matrix::visit_all([&](int i, int j) {
      residual.at[i][j] = Matrix::is_diagonal(i, j, size) - scale2 * residual.at[i][j];
      exceeds_tolerance |= fabs(residual.at[i][j]) > tolerance;
    });
    is_converged = !__syncthreads_or(exceeds_tolerance);
    residual.store_shared(left);
    __syncthreads();

    const Step scaled(is_converged ? 1 : min_singular_value);
    const Real scale = sqrt(scale2);
    min_singular_value = scaled.next_low;
    x = Matrix();
    x.add_product(left, right, size, size);
    Matrix::visit_all([&](int i, int j) {
      const Real previous = right[Matrix::get_row(i) * Matrix::STRIDE + Matrix::get_column(j)];
      x.at[i][j] = scale * scaled.apply(previous, x.at[i][j]);
    });
    __syncthreads();
  }
  if (!is_converged) Matrix::visit_all([&](int i, int j) { x.at[i][j] = sqrt(-tolerance); });
}
