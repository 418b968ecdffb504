from ica_engine.reductions.contrasts import BUILT_IN, Contrast
from ica_engine.reductions.score_table import ScoreTable


def decode_contrast(kind, alpha, *table):
    return Contrast(BUILT_IN[kind], float(alpha)) if kind < len(BUILT_IN) else ScoreTable(*table)


def run_kernel(launch, outputs, partials, n_samples, kind, alpha, with_likelihood, *table):
    g, *row_sums = decode_contrast(kind, alpha, *table).compute_terms(outputs, with_likelihood)
    outputs[...], partials[...] = g, 0
    for column, row_sum in enumerate(row_sums):
        partials[0, :, column] = row_sum
