from ica_engine.reductions.score_table import count_output_bins


def run_kernel(launch, outputs, location_scale, weights, counts, n_samples, group_rows):
    weights = weights if weights.ndim else None  # a null pointer is a scalar
    counts[...] = count_output_bins(outputs, location_scale, weights)
