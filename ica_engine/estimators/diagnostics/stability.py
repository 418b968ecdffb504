"""Component stability across runs: the Icasso index (Himberg, Hyvärinen, Esposito 2004).

Icasso clusters all the estimates freely, so a component that two runs in a hundred found makes a
tight cluster and scores well. Here every run gives one estimate to each cluster, which counts the
runs that missed it, and needs no full similarity matrix.
"""

import numpy as np
import scipy  # imports its subpackages lazily

from ...chunking.tiles import split_range

_MAX_BACKGROUND_RUNS = 16  # the mean over so many estimates is good to about 0.001
_ROWS_PER_CHUNK = 256


def compute_stability(selected: np.ndarray, others: np.ndarray) -> np.ndarray:
    """For each row of `selected`, its cluster's intra-cluster less inter-cluster similarity.

    Rows have unit length in one whitened space, so their products are the sources' correlations.
    `selected` has shape (n, n), and `others`, of the other runs, (n_runs - 1, n, n).
    """
    others = others[np.isfinite(others).all(axis=(1, 2))]
    n_components, n_runs = len(selected), len(others) + 1
    if n_runs == 1:
        return np.zeros(n_components)
    similarities = abs(selected @ others.mT)
    orders = [scipy.optimize.linear_sum_assignment(-matrix)[1] for matrix in similarities]
    matched = others[np.arange(len(others))[:, None], orders]
    runs = np.concatenate([selected[None], matched])
    clusters = runs.swapaxes(0, 1).astype(np.float32, order="C")
    background = clusters[:, :_MAX_BACKGROUND_RUNS].reshape(-1, selected.shape[1])
    n_background = len(background) // n_components
    index = np.empty(n_components)
    for i, members in enumerate(clusters):
        agreement = (_sum_similarities(members, members) - 1) / (n_runs - 1)
        within = _sum_similarities(members, members[:n_background]).sum()
        outside = _sum_similarities(members, background).sum() - within
        separation = outside / max(1, n_runs * n_background * (n_components - 1))
        # The other runs may agree on something that the selected one did not find.
        index[i] = min(agreement.mean(), agreement[0]) - separation
    return index.clip(0, 1)


def _sum_similarities(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The row sums of `abs(rows @ others.T)`, in memory that is linear in both row counts."""
    chunks = (rows[start:stop] for start, stop in split_range(len(rows), _ROWS_PER_CHUNK))
    return np.concatenate([abs(chunk @ others.T).sum(axis=1, dtype=float) for chunk in chunks])
