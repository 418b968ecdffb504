// The elementwise step between the two products of an ICA mixture's pass, with a thread per sample.
// Reference: compute_reference_terms in ica_engine/reductions/mixture.py.
//
// outputs: (n_models * n, n_samples). location_scale, pieces: the score table of those rows.
// log_factors: (n_models,). blend: (1,). terms: (n_models * n + n_models + 1, n_samples), whose
// rows are the weighted scores g(y), each model's sample weight, and the objective.

template <class Real>
__global__ void __launch_bounds__(128)
    mixture_terms(const Real* __restrict__ outputs, const Real* __restrict__ location_scale,
                  const Real* __restrict__ pieces, const Real* __restrict__ log_factors,
                  const Real* __restrict__ blend, Real* __restrict__ terms, int n_samples,
                  int n_models, int n, Real inverse_temperature) {
  const long long stride = n_samples, sample = (long long)blockIdx.x * blockDim.x + threadIdx.x;
  if (sample >= n_samples) return;
  const ScoreTable<Real> table{location_scale, pieces};
  Real* scores = terms + sample;
  Real* weights = scores + n_models * n * stride;

  Real largest = 0;
  for (int model = 0; model < n_models; model++) {
    RowSums<Real> sums;
    for (int row = model * n; row < (model + 1) * n; row++)
      scores[row * stride] = table.apply(row, outputs[row * stride + sample], sums);
    const Real log_joint = log_factors[model] - sums.value;
    weights[model * stride] = log_joint;
    if (model == 0 || log_joint > largest) largest = log_joint;
  }

  Real total = 0, tempered_total = 0;
  for (int model = 0; model < n_models; model++) {
    const Real log_ratio = weights[model * stride] - largest;
    total += exp(log_ratio);
    tempered_total += exp(inverse_temperature * log_ratio);
  }
  const Real plain = 1 - *blend;
  weights[n_models * stride] =
      largest + plain * log(total) + *blend / inverse_temperature * log(tempered_total);
  for (int model = 0; model < n_models; model++) {
    const Real log_ratio = weights[model * stride] - largest;
    const Real weight = plain * exp(log_ratio) / total +
                        *blend * exp(inverse_temperature * log_ratio) / tempered_total;
    weights[model * stride] = weight;
    for (int row = model * n; row < (model + 1) * n; row++) scores[row * stride] *= weight;
  }
}
