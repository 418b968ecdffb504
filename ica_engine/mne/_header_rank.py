"""The rank that Maxwell filtering leaves, which MNE's measurement info records."""

from typing import Any

import numpy as np

from ..backends.linalg import host_eigh
from ..backends.settings import configure_backend
from ..reductions.covariance import compute_covariance

_MIN_VARIANCE_GAP = 100  # between the signal and the directions beyond the header's rank


def project_to_header_rank(X: np.ndarray, info: Any) -> np.ndarray:
    """`X`, (n_samples, n_channels), without the MEG directions beyond the SSS rank in `info`.

    The data must confirm that rank by a gap in its variances: concatenated runs with different
    head positions have a higher rank than their header states. `X` is not modified.
    """
    import mne

    columns = mne.pick_types(info, meg=True, ref_meg=False, exclude=())
    records = [record.get("max_info", {}).get("sss_info", {}) for record in info["proc_history"]]
    rank = min((record["nfree"] for record in records if "nfree" in record), default=len(columns))
    if not 0 < rank < min(len(columns), len(X) - 1):
        return X
    meg = X[:, columns]
    with configure_backend(meg, len(columns)):
        std = meg.std(axis=0)
        std[std == 0] = 1
        _, correlation = compute_covariance(meg, mean := meg.mean(axis=0), 1 / std)
        variances, axes = host_eigh(correlation, rank + 1)
        # Projectors that were applied after the Maxwell filter lower the rank further.
        rank = int(np.count_nonzero(variances[:-1] > _MIN_VARIANCE_GAP * abs(variances[-1])))
        if rank == 0 or variances[rank - 1] < _MIN_VARIANCE_GAP * variances[rank]:
            return X
        projected = X.copy(order="K")
        axes = axes[:, :rank]
        projected[:, columns] = (meg - mean) @ (axes / std[:, None]) @ (axes.T * std) + mean
    return projected
