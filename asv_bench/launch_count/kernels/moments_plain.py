import numpy as np

from ica_engine.chunking.batches import PaddedBatch
from ica_engine.reductions.moments.reference import sum_moments

from .contrast_rows import decode_contrast


def run_kernel(launch, rows, samples, partials, active, *arguments):
    kind, alpha, with_likelihood, *table = arguments[6:]
    rows = rows.reshape(-1, rows.shape[-1]).astype(samples.dtype)
    samples = PaddedBatch(samples) if samples.ndim == 3 else samples
    sums = sum_moments(samples, rows, decode_contrast(kind, alpha, *table), with_likelihood)
    totals = np.column_stack(sums)
    partials[...] = 0
    partials[0, :, : totals.shape[1]] = totals
