// Completes an iteration of symmetric FastICA after a moments pass, for up to SIDE * SPAN channels.
//
// The blocks (slot, *) add the partial sums of one restart, in a fixed order, and the last of them
// to finish updates that restart. A slot is a position in the pass's rows, and restarts[slot] is
// the index into the arrays that the host does not compact.
//
// partials: (n_parts, n_slots, n, partial_stride). sums: (n_slots, n, n + 1), a workspace.
// If `padded_length` and `g_prime_at_zero` are zero, `partials` holds means.
// active: (n_slots,), cleared when a restart finishes. tickets: (n_slots,), zero between launches.
// A block's threads are `part_lanes` lanes over the parts, times consecutive entries of `sums`.

#include "block_matrix.cuh"
#include "fixed_point.cuh"

template <class Real, int SPAN>
__global__ void __launch_bounds__(THREADS, 1)
    fastica_update(double* lookaheads, double* unmixings, double* momenta, double* statuses,
                   const double* covariances, int covariance_stride, int n, double tol,
                   double max_iter, const Real* __restrict__ partials, int n_parts,
                   int partial_stride, int part_lanes, double padded_length, double g_prime_at_zero,
                   double* sums, int* active, int* tickets, const int* restarts) {
  const long long slot = blockIdx.x, part_stride = (long long)gridDim.x * n * partial_stride;
  if (!active[slot]) return;
  const int n_entries = n * (n + 1), block_entries = THREADS / part_lanes;
  const int entry = blockIdx.y * block_entries + threadIdx.x % block_entries;
  const int lane = threadIdx.x / block_entries;
  sums += slot * n_entries;

  double total = 0;
  if (entry < n_entries) {
    const Real* source = partials + (slot * n + entry / (n + 1)) * partial_stride + entry % (n + 1);
#pragma unroll 8
    for (int part = lane; part < n_parts; part += part_lanes) total += source[part * part_stride];
  }
  double* lane_totals = shared_memory<double>();
  lane_totals[threadIdx.x] = total;
  __syncthreads();

  const bool is_writer = lane == 0 && entry < n_entries;
  if (is_writer) {
    for (int i = 1; i < part_lanes; i++) total += lane_totals[i * block_entries + threadIdx.x];
    sums[entry] = total;
  }
  if (!is_last_block(is_writer, n_entries, tickets + slot)) return;

  const Restart restart(n, slot, restarts[slot], lookaheads, unmixings, momenta, statuses,
                        covariances, covariance_stride);
  const double length = padded_length ? restart.status[LENGTH] : 1;
  const double padding_g_prime = (padded_length - length) * g_prime_at_zero;
  update_restart<Real, SPAN>(restart, {sums, length, padding_g_prime}, shared_memory<Real>());
  if (threadIdx.x == 0) tickets[slot] = 0, active[slot] = restart.should_continue(tol, max_iter);
}
