from ica_engine.reductions.mixture import compute_reference_terms
from ica_engine.reductions.score_table import ScoreTable


def run_kernel(launch, outputs, location_scale, pieces, log_factors, blend, terms, *sizes):
    table = ScoreTable(location_scale, pieces)
    terms[...] = compute_reference_terms(outputs, table, log_factors, blend)
