// fastica_update for up to THREADS channels, which one block would orthogonalize too slowly.
//
// Block (slot, panel) has PANEL rows of a restart's matrix X, and each thread one column. A launch
// advances every restart by one phase: the unnormalized update, the estimate of its spectrum, and
// then each Newton-Schulz step. The last block to finish records the progress, and after the last
// step applies the momentum. `active` is clear from the first phase until the next pass is due, so
// the host may launch too many phases for a pass, or too few.
//
// partials: (n_parts, n_slots, n, partial_stride), sums over `n_samples`.
// matrices: (n_slots, 2, 2, n, n), a double buffer for X and its transpose.
// progress: (n_slots, PANEL_RESULTS + 2 * gridDim.y), initially zero.

#include "block_matrix.cuh"
#include "fixed_point.cuh"

constexpr int PANEL = 8;
enum Phase { TARGET = 0, SPECTRUM = 1, FIRST_STEP = 2 };
enum ProgressColumn { PHASE = 0, NORM2 = 1, LOW = 2, PANEL_RESULTS = 3 };

template <class Real>
struct alignas(16) PanelColumn {
  Real at[PANEL] = {};

  // This thread's column of A B, where the block's threads hold the columns of the panel A.
  template <class Source>
  __device__ __forceinline__ PanelColumn multiply(const Source* b, int n,
                                                  PanelColumn* shared) const {
    shared[threadIdx.x] = *this;
    __syncthreads();
    PanelColumn product;
    if (threadIdx.x < n)
#pragma unroll 16
      for (int k = 0; k < n; k++) {
        const Real factor = b[k * n + threadIdx.x];
        const PanelColumn left = shared[k];
#pragma unroll
        for (int i = 0; i < PANEL; i++) product.at[i] += left.at[i] * factor;
      }
    return product;
  }

  // Calls visit(i, row) for the entries within the n x n matrix.
  template <class Visit>
  static __device__ __forceinline__ void visit_entries(int n, Visit visit) {
#pragma unroll
    for (int i = 0; i < PANEL; i++)
      if (const int row = blockIdx.y * PANEL + i; row < n && threadIdx.x < n) visit(i, row);
  }

  template <class Source>
  static __device__ __forceinline__ PanelColumn load_global(const Source* source, int n) {
    PanelColumn column;
    visit_entries(n, [&](int i, int row) { column.at[i] = source[row * n + threadIdx.x]; });
    return column;
  }

  __device__ __forceinline__ void store_with_transpose(Real* destination, int n) const {
    visit_entries(n, [&](int i, int row) {
      destination[row * n + threadIdx.x] = destination[(n + threadIdx.x) * n + row] = at[i];
    });
  }
};

template <int COUNT, class Real>
__device__ __forceinline__ void sum_over_block(Real (&values)[COUNT], Real* scratch) {
#pragma unroll
  for (int v = 0; v < COUNT; v++) values[v] = sum_over_lanes<SIDE>(values[v]);
  reduce_thread_rows<0>(values, scratch);
}

// The counterpart of compute_target. `partials` starts at the restart's first row.
template <class Real>
__device__ __forceinline__ PanelColumn<Real> compute_panel_target(
    const Restart& restart, const Real* partials, int n_parts, int partial_stride, double n_samples,
    PanelColumn<Real>* shared, Real* scratch) {
  const int n = restart.n;
  const auto rows = PanelColumn<Real>::load_global(restart.lookahead, n);
  auto target = restart.covariance ? rows.multiply(restart.covariance, n, shared) : rows;
  double g_z[PANEL] = {}, g_prime[PANEL] = {};
#pragma unroll 2
  for (int part = 0; part < n_parts; part++, partials += (long long)gridDim.x * n * partial_stride)
#pragma unroll
    for (int i = 0; i < PANEL; i++) {
      const Real* sums = partials + min(int(blockIdx.y) * PANEL + i, n - 1) * partial_stride;
      g_z[i] += sums[min(int(threadIdx.x), n)], g_prime[i] += sums[n];
    }
  Real nongaussianity[PANEL] = {};
  rows.visit_entries(n, [&](int i, int) {
    target.at[i] = g_z[i] / n_samples - (g_prime[i] / n_samples - G_PRIME_OFFSET) * target.at[i];
    nongaussianity[i] = target.at[i] * rows.at[i];
  });
  sum_over_block(nongaussianity, scratch);
  rows.visit_entries(n, [&](int i, int row) {
    target.at[i] *= nongaussianity[i] < 0 ? -1 : 1;
    if (threadIdx.x == 0) restart.status[NONGAUSSIANITY + row] = nongaussianity[i];
  });
  return target;
}

// Stores the panel's largest absolute row sum of X X', and the largest inverse of its diagonal.
template <class Real>
__device__ __forceinline__ void bound_panel(const PanelColumn<Real>& gram, int n, Real* scratch,
                                            volatile double* results) {
  Real sums[2 * PANEL] = {}, maxima[2] = {};
  gram.visit_entries(n, [&](int i, int row) {
    sums[i] = fabs(gram.at[i]), sums[PANEL + i] = row == threadIdx.x ? 1 / gram.at[i] : 0;
  });
  sum_over_block(sums, scratch);
#pragma unroll
  for (int v = 0; v < 2 * PANEL; v++) maxima[v / PANEL] = max_or_nan(maxima[v / PANEL], sums[v]);
  if (threadIdx.x == 0) results[0] = maxima[0], results[1] = maxima[1];
}

// Shared memory: two panels of THREADS columns, and 2 * PANEL * SIDE scalars.
template <class Real>
__global__ void __launch_bounds__(THREADS, 1)
    fastica_panels(double* lookaheads, double* unmixings, double* momenta, double* statuses,
                   const double* covariances, int covariance_stride, int n, double tol,
                   double max_iter, const Real* __restrict__ partials, int n_parts,
                   int partial_stride, double n_samples, int follows_pass, Real* matrices,
                   double* progresses, int* active, int* tickets, const int* restarts) {
  using Column = PanelColumn<Real>;
  using Step = NewtonSchulzStep<Real>;
  const long long slot = blockIdx.x;
  volatile double* progress = progresses + slot * (PANEL_RESULTS + 2 * gridDim.y);
  volatile double* results = progress + PANEL_RESULTS;
  const int phase = progress[PHASE];
  if (phase == TARGET && !(follows_pass && active[slot])) return;
  const Real low = progress[LOW], scale2 = phase == FIRST_STEP ? 1 / progress[NORM2] : 1;
  const Restart restart(n, slot, restarts[slot], lookaheads, unmixings, momenta, statuses,
                        covariances, covariance_stride);
  Column* shared = shared_memory<Column>();
  Real* scratch = reinterpret_cast<Real*>(shared + 2 * THREADS);
  // SPECTRUM and FIRST_STEP both read what TARGET wrote.
  const Real* current = matrices + (2 * slot + (phase > SPECTRUM && phase % 2)) * 2 * n * n;
  Real* next = matrices + (2 * slot + (phase > SPECTRUM && phase % 2 == 0)) * 2 * n * n;

  if (phase == TARGET) {
    partials += slot * n * partial_stride;
    compute_panel_target(restart, partials, n_parts, partial_stride, n_samples, shared, scratch)
        .store_with_transpose(next, n);
  } else {
    Column x = Column::load_global(current, n), residual = x.multiply(current + n * n, n, shared);
    if (phase == SPECTRUM) {
      bound_panel(residual, n, scratch, results + 2 * blockIdx.y);
    } else {
      bool exceeds_tolerance = false;
      x.visit_entries(n, [&](int i, int row) {
        residual.at[i] = (row == threadIdx.x) - scale2 * residual.at[i];
        exceeds_tolerance |= fabs(residual.at[i]) > Step::get_tolerance(n);
      });
      const Column correction = residual.multiply(current, n, shared + THREADS);
      // A last step that has not converged yields NaN.
      const bool has_failed = exceeds_tolerance && phase > Step::MAX_STEPS;
      const Real scale = sqrt(has_failed ? -1 : scale2);
      const Step step(low);
#pragma unroll
      for (int i = 0; i < PANEL; i++) x.at[i] = scale * step.apply(x.at[i], correction.at[i]);
      x.store_with_transpose(next, n);
      exceeds_tolerance = __syncthreads_or(exceeds_tolerance);
      if (threadIdx.x == 0) results[2 * blockIdx.y] = exceeds_tolerance;
    }
  }
  if (!is_last_block(true, gridDim.y * THREADS, tickets + slot)) return;

  double maxima[2] = {};
  for (int i = 0; phase != TARGET && i < 2 * gridDim.y; i += 2) {
    maxima[0] = max_or_nan(maxima[0], double(results[i]));
    maxima[1] = max_or_nan(maxima[1], double(results[i + 1]));
  }
  const bool is_converged = phase >= FIRST_STEP && !maxima[0] && 1 - low < Step::NORM_TOLERANCE;
  const bool is_complete = is_converged || phase > Step::MAX_STEPS;
  if (is_complete) apply_momentum(restart, next, n, scratch);
  if (threadIdx.x) return;
  tickets[slot] = 0;
  active[slot] = is_complete && restart.should_continue(tol, max_iter);
  progress[PHASE] = is_complete ? TARGET : phase + 1;
  progress[NORM2] = maxima[0];
  progress[LOW] = phase == SPECTRUM ? Step::estimate_low(maxima[0], maxima[1]) : Step(low).next_low;
}
