// The log-spline density of each histogram, with one block per histogram.
// Reference: fit_density in ica_engine/solvers/adaptive/density.py, which explains each step.
//
// The fit is a sequence of phases. Each writes only values that no other thread of it reads.
//
// histograms: (gridDim.x, BINS). location_scale: (gridDim.x, 2). scores: (gridDim.x, n_knots).
// prior_variance: (gridDim.x, n_knots - 2). had_point_mass: (gridDim.x, 1).
// results: in each row, the new values of those four, and then the table of shape (3, BINS).

constexpr int BINS = ScoreTable<double>::BINS;
constexpr int MAX_KNOTS = 32, TRIALS = 5;

// As from pack_constants.
struct Constants {
  double n_samples, tail, ridge, neighbor_weight, min_variance, max_variance;
  double point_mass_width, min_point_mass, point_mass_log_likelihood;
  double edges[BINS + 1];
  double smoothing[BINS];  // by distance in bins, not normalized
  double step_sizes[TRIALS];
};

template <class Body>
__device__ __forceinline__ void run_phase(int count, Body body) {
  for (int index = threadIdx.x; index < count; index += blockDim.x) body(index);
  __syncthreads();
}

template <class Term>
__device__ __forceinline__ double sum_terms(int count, Term term) {
  double total = 0;
#pragma unroll 4
  for (int index = 0; index < count; index++) total += term(index);
  return total;
}

// The block's shared memory. The odd row lengths avoid bank conflicts.
struct SplineFit {
  double basis[MAX_KNOTS][BINS + 1], hessian[MAX_KNOTS][MAX_KNOTS + 1], masses[TRIALS][BINS + 1];
  double histogram[BINS], cdf[BINS];
  double knots[MAX_KNOTS], spacing[MAX_KNOTS], scores[MAX_KNOTS], variance[MAX_KNOTS];
  double differences[MAX_KNOTS][3];  // the three diagonals of D
  double trials[TRIALS][MAX_KNOTS], first[MAX_KNOTS], second[MAX_KNOTS], mean[MAX_KNOTS];
  double max_logit[TRIALS], total[TRIALS], loss[TRIALS], median, deviation, central_mass;

  __device__ __forceinline__ double get_slope_change(int i, const double* values) const {
    return sum_terms(3, [&](int j) { return differences[i][j] * values[i + j]; });
  }

  __device__ __forceinline__ double get_entropy(int trial) const {
    return max_logit[trial] + log(total[trial]);
  }

  __device__ __forceinline__ void smooth_histogram(const double* raw, const Constants& c) {
    run_phase(BINS, [&](int b) {
      cdf[b] = raw[b] / sum_terms(BINS, [&](int j) { return c.smoothing[abs(b - j)]; });
    });
    run_phase(BINS, [&](int b) {
      histogram[b] = sum_terms(BINS, [&](int j) { return cdf[j] * c.smoothing[abs(b - j)]; });
    });
    run_phase(BINS, [&](int b) { cdf[b] = sum_terms(b + 1, [&](int j) { return histogram[j]; }); });
  }

  __device__ __forceinline__ void select_knots(int n_knots, const Constants& c) {
    double *warped = masses[0], *slack = first;
    run_phase(BINS - 1, [&](int b) {
      const double q = fmin(fmax(cdf[b], c.tail), 1 - c.tail);
      warped[b] = 6 * q + 0.6 * log(q / (1 - q)) + asinh(c.edges[b + 1]);
    });
    run_phase(n_knots, [&](int k) {
      const int start = sum_terms(BINS - 1, [&](int b) { return cdf[b] < c.tail; });
      const int stop = sum_terms(BINS - 1, [&](int b) { return cdf[b] <= 1 - c.tail; });
      const double low = warped[min(start, BINS - 2)];
      const double high = warped[min(max(stop - 1, start), BINS - 2)];
      const double level = fmin(low + (high - low) * (k / (n_knots - 1.0)), high);
      slack[k] = 1 + sum_terms(BINS - 1, [&](int b) { return warped[b] < level; }) - k;
    });
    run_phase(n_knots, [&](int k) {
      double upper = slack[k], lower = slack[k];
      for (int j = 0; j < k; j++) upper = fmax(upper, slack[j]);
      for (int j = k + 1; j < n_knots; j++) lower = fmin(lower, slack[j]);
      knots[k] = c.edges[min(max(int(upper + lower) / 2, 1), BINS - n_knots) + k];
    });
    run_phase(n_knots, [&](int k) {
      const int left = max(k - 1, 0), right = min(k + 1, n_knots - 1);
      spacing[k] = (knots[right] - knots[left]) / (right - left);
    });
  }

  __device__ __forceinline__ void build_basis(int n_knots, const Constants& c) {
    run_phase(n_knots * BINS, [&](int index) {
      const int k = index / BINS, b = index % BINS;
      const double x = (c.edges[b] + c.edges[b + 1]) / 2;
      double integral = k == 0 ? fmin(x - knots[k], 0.0) : 0;
      if (k == n_knots - 1) integral += fmax(x - knots[k], 0.0);
      for (int i = max(k - 1, 0); i <= min(k, n_knots - 2); i++) {
        const double gap = knots[i + 1] - knots[i], inside = fmin(fmax(x - knots[i], 0.0), gap);
        const double rising = inside * inside * (0.5 / gap);
        integral += i < k ? rising : inside - rising;
      }
      basis[k][b] = integral / spacing[k];
    });
    run_phase(n_knots, [&](int k) {
      mean[k] = sum_terms(BINS, [&](int b) { return basis[k][b] * histogram[b]; });
      if (k >= n_knots - 2) return;
      const double left = knots[k + 1] - knots[k], right = knots[k + 2] - knots[k + 1];
      differences[k][0] = right / spacing[k];
      differences[k][1] = -(left + right) / spacing[k + 1];
      differences[k][2] = left / spacing[k + 2];
    });
    run_phase(n_knots * BINS, [&](int i) { basis[i / BINS][i % BINS] -= mean[i / BINS]; });
  }

  // The unnormalized bin `masses` and their `total`, for rows of MAX_KNOTS scores.
  __device__ __forceinline__ void compute_softmax(const double* rows, int n_rows, int n_knots,
                                                  const Constants& c) {
    run_phase(n_rows * BINS, [&](int index) {
      const int t = index / BINS, b = index % BINS;
      masses[t][b] = log(c.edges[b + 1] - c.edges[b]) - sum_terms(n_knots, [&](int k) {
                       return rows[t * MAX_KNOTS + k] * basis[k][b];
                     });
    });
    run_phase(n_rows, [&](int t) {
      double maximum = masses[t][0];
      for (int b = 1; b < BINS; b++) maximum = fmax(maximum, masses[t][b]);
      max_logit[t] = maximum;
    });
    run_phase(n_rows * BINS, [&](int index) {
      double& mass = masses[index / BINS][index % BINS];
      mass = exp(fmax(mass - max_logit[index / BINS], -60.0));
    });
    run_phase(n_rows,
              [&](int t) { total[t] = sum_terms(BINS, [&](int b) { return masses[t][b]; }); });
  }

  __device__ __forceinline__ double get_penalty(int i, int j, int n_knots,
                                                const Constants& c) const {
    double penalty = i == j ? c.ridge : 0;
    for (int r = max(max(i, j) - 2, 0); r <= min(min(i, j), n_knots - 3); r++)
      penalty += differences[r][i - r] * differences[r][j - r] / variance[r];
    return penalty / c.n_samples;
  }

  // Gauss-Jordan elimination in place. The Hessian is positive definite, so it needs no pivoting.
  __device__ __forceinline__ void invert_hessian(int n_knots) {
    double *row = first, *column = second;
    for (int p = 0; p < n_knots; p++) {
      run_phase(n_knots, [&](int k) {
        row[k] = (k == p ? 1 : hessian[p][k]) / hessian[p][p];
        column[k] = hessian[k][p];
      });
      run_phase(n_knots * n_knots, [&](int index) {
        const int i = index / n_knots, j = index % n_knots;
        hessian[i][j] = i == p ? row[j] : (j == p ? 0 : hessian[i][j]) - column[i] * row[j];
      });
    }
  }

  __device__ __forceinline__ void update_scores(int n_knots, const Constants& c) {
    compute_softmax(scores, 1, n_knots, c);
    run_phase(n_knots, [&](int k) {
      mean[k] = sum_terms(BINS, [&](int b) { return basis[k][b] * masses[0][b]; }) / total[0];
    });
    run_phase(n_knots * n_knots, [&](int index) {
      const int i = index / n_knots, j = index % n_knots;
      const auto term = [&](int b) { return basis[i][b] * basis[j][b] * masses[0][b]; };
      hessian[i][j] =
          sum_terms(BINS, term) / total[0] - mean[i] * mean[j] + get_penalty(i, j, n_knots, c);
    });
    invert_hessian(n_knots);
    run_phase(n_knots, [&](int k) {
      mean[k] -=
          sum_terms(n_knots, [&](int j) { return get_penalty(k, j, n_knots, c) * scores[j]; });
    });
    run_phase(n_knots, [&](int k) {
      const double direction = sum_terms(n_knots, [&](int j) { return mean[j] * hessian[j][k]; });
      for (int t = 0; t < TRIALS; t++) trials[t][k] = scores[k] + c.step_sizes[t] * direction;
    });
    compute_softmax(trials[0], TRIALS, n_knots, c);
    run_phase(TRIALS, [&](int t) {
      const double roughness = sum_terms(n_knots - 2, [&](int i) {
        return get_slope_change(i, trials[t]) * get_slope_change(i, trials[t]) / variance[i];
      });
      const double norm = sum_terms(n_knots, [&](int k) { return trials[t][k] * trials[t][k]; });
      loss[t] = get_entropy(t) + (roughness + c.ridge * norm) / (2 * c.n_samples);
    });
    run_phase(n_knots, [&](int k) {
      int best = 0;
      for (int t = 1; t < TRIALS; t++) best = loss[t] < loss[best] ? t : best;
      scores[k] = trials[best][k];
    });
  }

  __device__ __forceinline__ void update_variance(int n_knots, const Constants& c) {
    double *squares = first, *dof = second;
    run_phase(n_knots - 2, [&](int i) {
      const double spread = sum_terms(
          3, [&](int j) { return differences[i][j] * get_slope_change(i, hessian[i + j]); });
      squares[i] = get_slope_change(i, scores) * get_slope_change(i, scores);
      dof[i] = fmax(1 - spread / (c.n_samples * variance[i]), 1e-6);
    });
    run_phase(n_knots - 2, [&](int i) {
      double numerator = squares[i], denominator = dof[i], weight = 1;
      for (int distance = 1; distance < n_knots - 2; distance++) {
        weight *= c.neighbor_weight;
        for (int j = i - distance; j <= i + distance; j += 2 * distance)
          if (0 <= j && j < n_knots - 2)
            numerator += weight * squares[j], denominator += weight * dof[j];
      }
      variance[i] = fmin(fmax(numerator / denominator, c.min_variance), c.max_variance);
    });
  }

  // The median and mean absolute deviation, and the Laplace scores of a point mass.
  __device__ __forceinline__ void measure_spread(double had_point_mass, int n_knots,
                                                 const Constants& c) {
    const auto get_center = [&](int b) { return (c.edges[b] + c.edges[b + 1]) / 2; };
    run_phase(1, [&](int) {
      median = get_center(int(sum_terms(BINS - 1, [&](int b) { return cdf[b] < 0.5; })));
      deviation =
          sum_terms(BINS, [&](int b) { return fabs(get_center(b) - median) * histogram[b]; });
      central_mass = had_point_mass + sum_terms(BINS, [&](int b) {
                       return 2 * fabs(get_center(b) - median) < c.point_mass_width * deviation
                                  ? histogram[b]
                                  : 0;
                     });
    });
    run_phase(central_mass > c.min_point_mass ? n_knots : 0, [&](int k) {
      const double width = c.point_mass_width * deviation;
      scores[k] = spacing[k] * tanh((knots[k] - median) / width) / deviation;
    });
  }

  __device__ __forceinline__ void write_table(double* table, double scale, int n_knots,
                                              const Constants& c) const {
    const double bonus = central_mass > c.min_point_mass ? c.point_mass_log_likelihood : 0;
    const double entropy = get_entropy(0) - bonus + log(scale);
    run_phase(BINS, [&](int b) {
      const double x = (c.edges[b] + c.edges[b + 1]) / 2;
      const int segment = sum_terms(n_knots, [&](int k) { return x > knots[k]; });
      const int left = max(segment - 1, 0), right = min(segment, n_knots - 1);
      const double score = scores[left] / spacing[left];
      const double slope =
          left == right ? 0
                        : (scores[right] / spacing[right] - score) / (knots[right] - knots[left]);
      const double linear = score - slope * knots[left];
      const double value = sum_terms(n_knots, [&](int k) { return scores[k] * basis[k][b]; });
      table[b] = value + entropy - x * (linear + slope * x / 2);
      table[BINS + b] = linear / scale;
      table[2 * BINS + b] = slope / (scale * scale);
    });
  }
};

template <int NEWTON_STEPS, int SHARED_BYTES>
__global__ void __launch_bounds__(128, 1)
    spline_density(const double* __restrict__ histograms, const double* __restrict__ location_scale,
                   const double* __restrict__ scores, const double* __restrict__ prior_variance,
                   const double* __restrict__ had_point_mass, const double* __restrict__ constants,
                   double* __restrict__ results, int n_knots) {
  static_assert(sizeof(SplineFit) <= SHARED_BYTES);
  const Constants& c = *reinterpret_cast<const Constants*>(constants);
  SplineFit& fit = *shared_memory<SplineFit>();
  const long long row = blockIdx.x;
  run_phase(n_knots, [&](int k) {
    fit.scores[k] = scores[row * n_knots + k];
    if (k < n_knots - 2) fit.variance[k] = prior_variance[row * (n_knots - 2) + k];
  });
  fit.smooth_histogram(histograms + row * BINS, c);
  fit.select_knots(n_knots, c);
  fit.build_basis(n_knots, c);
#pragma unroll 1
  for (int step = 0; step < NEWTON_STEPS; step++) {
    fit.update_scores(n_knots, c);
    fit.update_variance(n_knots, c);
  }
  fit.measure_spread(had_point_mass[row], n_knots, c);
  fit.compute_softmax(fit.scores, 1, n_knots, c);

  const double location = location_scale[2 * row], scale = location_scale[2 * row + 1];
  double* out = results + row * (2 * n_knots + 1 + 3 * BINS);
  run_phase(n_knots, [&](int k) {
    if (k == 0) out[0] = location + scale * fit.median, out[1] = scale * fit.deviation;
    if (k == 0) out[2 * n_knots] = fit.central_mass > c.min_point_mass;
    out[2 + k] = fit.scores[k];
    if (k < n_knots - 2) out[2 + n_knots + k] = fit.variance[k];
  });
  fit.write_table(out + 2 * n_knots + 1, scale, n_knots, c);
}
