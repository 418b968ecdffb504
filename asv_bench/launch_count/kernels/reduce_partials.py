def run_kernel(launch, partials, totals, n_parts, size, n_lanes, weight):
    totals[...] = partials.sum(axis=0, dtype=float) * weight
