// One step of symmetric FastICA for one restart, from the sums of a pass, by one block.
// Reference: `step` in ica_engine/solvers/fixed_point/symmetric.py.

// The columns of `status`. LENGTH is the number of samples without padding.
enum StatusColumn { N_ITER = 0, CONVERGENCE_ERROR = 1, LENGTH = 2, NONGAUSSIANITY = 3 };

// Those of ica_engine/solvers/fixed_point/update.py.
constexpr int STEPS_WITHOUT_MOMENTUM = 6;
constexpr double MOMENTUM = 0.7, OVERRELAXATION = 0.6, MAX_ERROR_FOR_MOMENTUM = 0.1;
constexpr double SLOW_RATE = 0.5, OSCILLATING_RATE = -0.6, G_PRIME_OFFSET = 1e-12;

// One restart's arrays in global memory.
struct Restart {
  int n;
  double* lookahead;         // (n, n), the rows of the next pass
  double* unmixing;          // (n, n)
  double* last_update;       // (n, n), followed by the last step
  double* status;            // (NONGAUSSIANITY + n,)
  const double* covariance;  // (n, n), or null for white samples

  __device__ __forceinline__ Restart(int n, long long slot, long long index, double* lookaheads,
                                     double* unmixings, double* momenta, double* statuses,
                                     const double* covariances, int covariance_stride)
      : n(n),
        lookahead(lookaheads + slot * n * n),
        unmixing(unmixings + index * n * n),
        last_update(momenta + index * 2 * n * n),
        status(statuses + index * (NONGAUSSIANITY + n)),
        covariance(covariances ? covariances + index * covariance_stride : nullptr) {}

  __device__ __forceinline__ bool should_continue(double tol, double max_iter) const {
    return status[CONVERGENCE_ERROR] >= tol && status[N_ITER] < max_iter;
  }
};

// A pass's sums. Each row has those of g(y) z, and then that of g'(y).
struct Sums {
  const volatile double* values;  // (n, n + 1), which other blocks may have written
  double n_samples;
  double padding_g_prime;  // the contribution of zero padding
};

// The unnormalized update.
template <class Real, int SPAN>
__device__ __forceinline__ BlockMatrix<Real, SPAN> compute_target(const Restart& restart, Sums sums,
                                                                  Real* shared) {
  using Matrix = BlockMatrix<Real, SPAN>;
  const int n = restart.n;
  const Matrix rows = Matrix::load_global(restart.lookahead, n);
  Matrix target = rows;
  if (restart.covariance) {
    rows.template store_shared<true>(shared);
    Matrix::load_global(restart.covariance, n).store_shared(shared + Matrix::SIZE);
    __syncthreads();
    target = Matrix();
    target.add_product(shared, shared + Matrix::SIZE, n, n);
    __syncthreads();
  }
  const double scale = 1 / sums.n_samples;
#pragma unroll
  for (int i = 0; i < SPAN; i++) {
    const int row = Matrix::get_row(i);
    const volatile double* row_sums = sums.values + min(row, n - 1) * (n + 1);
    const double mean_g_prime = (row_sums[n] - sums.padding_g_prime) * scale - G_PRIME_OFFSET;
    Real nongaussianity = 0;
#pragma unroll
    for (int j = 0; j < SPAN; j++)
      if (const int column = Matrix::get_column(j); row < n && column < n) {
        target.at[i][j] = row_sums[column] * scale - mean_g_prime * target.at[i][j];
        nongaussianity += target.at[i][j] * rows.at[i][j];
      }
    nongaussianity = sum_over_lanes<SIDE>(nongaussianity);
    if (row < n && threadIdx.x % SIDE == 0) restart.status[NONGAUSSIANITY + row] = nongaussianity;
#pragma unroll
    for (int j = 0; j < SPAN; j++) target.at[i][j] *= nongaussianity < 0 ? -1 : 1;
  }
  return target;
}

// Stores the new unmixing, whose rows are `stride` apart in `source`, the next lookahead, the
// iteration count and the convergence error. `scratch` has 5 * SIDE entries.
template <class Real>
__device__ __forceinline__ void apply_momentum(const Restart& restart, const volatile Real* source,
                                               int stride, Real* scratch) {
  enum { MAX_NORM2, STEP_NORM2, SECANT, ALIGNMENT, LAST_NORM2, COUNT };
  constexpr int BATCH = 4;  // columns whose loads are in flight together
  struct Entry {
    Real value, update, last_update, last_step;
  };
  const int n = restart.n;
  const double n_iter = restart.status[N_ITER] + 1;
  double *last_updates = restart.last_update, *last_steps = last_updates + n * n;
  const auto visit_row = [&](int row, auto visit) {
    for (int first = threadIdx.x % SIDE; row < n && first < n; first += BATCH * SIDE) {
      Entry entries[BATCH];
#pragma unroll
      for (int b = 0; b < BATCH; b++) {
        const int column = first + b * SIDE < n ? first + b * SIDE : first;
        const int index = row * n + column;
        const Real value = source[row * stride + column];
        entries[b] = {value, value - Real(restart.lookahead[index]), Real(last_updates[index]),
                      Real(last_steps[index])};
      }
#pragma unroll
      for (int b = 0; b < BATCH; b++)
        if (first + b * SIDE < n) visit(entries[b], row * n + first + b * SIDE);
    }
  };

  Real totals[COUNT] = {};
  for (int first_row = 0; first_row < n; first_row += SIDE) {
    Real norm2 = 0;
    visit_row(first_row + threadIdx.x / SIDE, [&](Entry entry, int) {
      norm2 += entry.update * entry.update;
      totals[STEP_NORM2] += entry.last_step * entry.last_step;
      totals[SECANT] += (entry.update - entry.last_update) * entry.last_step;
      totals[ALIGNMENT] += entry.update * entry.last_update;
      totals[LAST_NORM2] += entry.last_update * entry.last_update;
    });
    totals[MAX_NORM2] = max_or_nan(totals[MAX_NORM2], sum_over_lanes<SIDE>(norm2));
  }
#pragma unroll
  for (int v = STEP_NORM2; v < COUNT; v++) totals[v] = sum_over_lanes<SIDE>(totals[v]);
  reduce_thread_rows<1>(totals, scratch);

  const Real error = totals[MAX_NORM2] / 2, residual = totals[STEP_NORM2] + totals[SECANT];
  const bool is_enabled = n_iter > STEPS_WITHOUT_MOMENTUM;
  const bool is_slow = is_enabled && totals[ALIGNMENT] > SLOW_RATE * totals[LAST_NORM2] &&
                       residual > SLOW_RATE * totals[STEP_NORM2] && error < MAX_ERROR_FOR_MOMENTUM;
  const bool is_oscillating = is_enabled && residual < OSCILLATING_RATE * totals[STEP_NORM2];
  const Real step_gain = is_slow ? MOMENTUM : 0;
  const Real update_gain = is_slow ? OVERRELAXATION : is_oscillating ? -0.5 : 0;
  for (int row = threadIdx.x / SIDE; row < n; row += SIDE)
    visit_row(row, [&](Entry entry, int index) {
      const Real correction = step_gain * entry.last_step + update_gain * entry.update;
      restart.unmixing[index] = entry.value;
      restart.lookahead[index] = entry.value + correction;
      last_updates[index] = entry.update;
      last_steps[index] = entry.update + correction;
    });
  if (threadIdx.x == 0) restart.status[N_ITER] = n_iter, restart.status[CONVERGENCE_ERROR] = error;
}

// `shared` has room for two matrices and 2 * SIDE scalars.
template <class Real, int SPAN>
__device__ __forceinline__ void update_restart(const Restart& restart, Sums sums, Real* shared) {
  auto x = compute_target<Real, SPAN>(restart, sums, shared);
  orthogonalize_block(x, restart.n, shared);
  x.store_shared(shared + x.SIZE);
  __syncthreads();
  apply_momentum(restart, shared + x.SIZE, x.STRIDE, shared);
}

// Whether this block is the last of those that share `ticket`, and so sees the writes of all
// `n_writers` threads with `has_written`. The last block must reset `ticket` to zero.
__device__ __forceinline__ bool is_last_block(bool has_written, int n_writers, int* ticket) {
  __threadfence();
  const bool is_last = __syncthreads_or(has_written && atomicAdd(ticket, 1) == n_writers - 1);
  __threadfence();
  return is_last;
}
