import numpy as np

from ica_engine.reductions.moments.wide import correct_rounding

from . import moments_plain


def run_kernel(launch, rows, packed, partials, active, *arguments):
    (_, n_channels, n_samples), with_likelihood = arguments[:3], arguments[8]
    samples = packed.view(np.float16)[..., :n_samples, :n_channels].astype(np.float32).mT
    rows = rows.reshape(-1, n_channels)
    rounded = rows.astype(np.float16)
    moments_plain.run_kernel(launch, rounded, samples, partials, active, *arguments)
    partials[0] = correct_rounding(partials[0].astype(float), rows, rows - rounded, with_likelihood)
