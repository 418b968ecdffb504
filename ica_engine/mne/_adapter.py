"""MNE has no hook for a solver, so its `ICA` object is populated from a fitted estimator."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone

from .. import estimators
from ..backends.settings import configure_backend
from ..chunking.row_selection import drop_rows
from ..chunking.spans import NO_SPANS
from ..estimators.base.estimator import BaseModel
from ..estimators.base.transformer import BaseLinearModel
from ..reductions.covariance import compute_covariance
from ..validation.parameters import get_requested_count
from ._conversion import (
    check_real_estimator,
    compute_output_variances,
    import_mne,
    set_fit_attributes,
    set_pca_matrices,
)
from ._eeg_rank import read_quantization_steps, remove_quantization_noise
from ._header_rank import project_to_header_rank

_MAX_SCALE_SAMPLES = 2**15


def fit_ica(
    raw: Any,
    estimator: Any = None,
    *,
    noise_cov: Any = None,
    allow_ref_meg: bool = False,
    **selection: Any,
) -> Any:
    """Fit an estimator to raw data or epochs, and return it as an `mne.preprocessing.ICA`.

    MNE selects the channels and samples, so bad channels, bad annotations and projectors are
    handled as in MNE. `raw` is not modified.

    Parameters
    ----------
    raw : mne.io.Raw or mne.Epochs
    estimator : estimator, optional
        By default, `ICA()`. A clone is fitted, to channels that are scaled per channel type.
    noise_cov : mne.Covariance, optional
        Whitens the channels, instead of that scaling.
    allow_ref_meg : bool
    **selection
        `picks`, `start`, `stop`, `decim`, `reject`, `flat`, `tstep`, `reject_by_annotation`
        and `verbose`, as for `mne.preprocessing.ICA.fit`.

    Returns
    -------
    mne.preprocessing.ICA
        Its `estimator_` is the fitted clone, whose components have the same order. MNE does not
        save that attribute. Its `rejected_spans_` count the samples that MNE selected.

    Examples
    --------
    >>> import mne, numpy as np
    >>> from ica_engine.mne import fit_ica
    >>> rng = np.random.default_rng(0)
    >>> volts = 1e-5 * rng.normal(size=(4, 4)) @ rng.laplace(size=(4, 5000))
    >>> raw = mne.io.RawArray(volts, mne.create_info(4, 250, "eeg"), verbose=False)
    >>> fit_ica(raw.filter(1, None, verbose=False), verbose=False).n_components_
    4
    """
    mne = import_mne("fit_ica")
    model = _clone_for_mne(estimators.ICA() if estimator is None else estimator)
    ica = mne.preprocessing.ICA(noise_cov=noise_cov, allow_ref_meg=allow_ref_meg)
    with mne.use_log_level(selection.pop("verbose", None)):
        X = _pre_whiten(ica, _select_data(ica, raw, selection)).T
    X_signal = project_to_header_rank(X, ica.info)
    if noise_cov is None:  # whose whitener mixes the channels' errors
        steps = read_quantization_steps(raw, ica.ch_names) / ica.pre_whitener_[:, 0]
        has_count = bool(get_requested_count(getattr(model, "n_components", None)))
        X_signal = remove_quantization_noise(X_signal, ica.info, steps, keep_doubtful=has_count)
    model.fit(X_signal)
    _set_matrices(ica, model, drop_rows(X, getattr(model, "rejected_spans_", NO_SPANS)))
    set_fit_attributes(ica, model)
    return ica


def _clone_for_mne(estimator: Any) -> Any:
    if not isinstance(estimator, BaseEstimator):
        raise TypeError(f"estimator must be an instance such as FastICA(20), not {estimator!r}.")
    if isinstance(estimator, BaseModel) and not isinstance(estimator, BaseLinearModel):
        raise TypeError(f"MNE needs an unmixing matrix, and {type(estimator).__name__} has none.")
    check_real_estimator(estimator)
    # Pre-whitening already equalizes the units, and MNE can represent only an unscaled PCA.
    params = estimator.get_params()
    names = [name for name in params if name.endswith("standardize") and params[name] == "auto"]
    return clone(estimator).set_params(**dict.fromkeys(names, False))


class _DataSelected(Exception):
    """Aborts MNE's `fit` where its solver would start, and carries the selected data."""


def _select_data(ica: Any, raw: Any, selection: dict[str, Any]) -> np.ndarray:
    """MNE's copy of the selected data, of shape `(n_channels, n_samples)`.

    No public function rejects segments as `fit` does, so `fit` is run up to its solver.
    """

    def intercept_fit(data: np.ndarray, fit_type: str) -> None:
        raise _DataSelected(data, fit_type)

    ica._fit = intercept_fit
    try:
        ica.fit(raw, **selection)
    except _DataSelected as selected:
        data, ica.current_fit = selected.args
    del ica._fit
    if ica.current_fit == "epochs":
        ica.reject_ = raw.reject and dict(raw.reject)
    if data.shape[1] < 2:
        raise ValueError("No samples are left to fit: check the bad annotations, start and stop.")
    is_finite = np.isfinite(data.sum(axis=1))
    if not is_finite.all():
        raise ValueError(
            f"Channel {ica.ch_names[is_finite.argmin()]!r} holds NaN or infinity. Mark the channel "
            "as bad, or the segment with mne.preprocessing.annotate_nan."
        )
    return np.asarray(data)


def _pre_whiten(ica: Any, data: np.ndarray) -> np.ndarray:
    """Set `ica.pre_whitener_` and apply it, as MNE will, to `(n_channels, n_samples)` data."""
    import mne

    if ica.noise_cov is not None:
        ica.pre_whitener_, _ = mne.cov.compute_whitener(ica.noise_cov, ica.info, ica.ch_names)
        return np.asarray(ica.pre_whitener_ @ data)
    stride, types = data.shape[1] // _MAX_SCALE_SAMPLES + 1, np.array(ica.info.get_channel_types())
    if active := [projection for projection in ica.info["projs"] if projection["active"]]:
        info, subset = mne.create_info(ica.ch_names, 1, list(types)), data[:, ::stride]
        projector = mne.io.RawArray(np.eye(len(data)), info).add_proj(active).apply_proj()[:][0]
        # MNE reapplies active projectors, restricted to the picked channels. If channels were
        # dropped after the projection, that would change the data with no component excluded.
        if np.any((projector @ subset - subset).std(1) > 1e-4 * subset.std(1)):
            ica.info["projs"].clear()
        else:
            data = projector @ data
    stds = {ch_type: data[types == ch_type, ::stride].std() or 1.0 for ch_type in set(types)}
    ica.pre_whitener_ = np.array([[stds[ch_type]] for ch_type in types])
    data /= ica.pre_whitener_
    return data


def _set_matrices(ica: Any, model: Any, X: np.ndarray) -> None:
    """Express `model` in MNE's form, and check that it gives the same sources of `X`."""
    name, rank = type(model).__name__, len(model.components_)
    with configure_backend(X, X.shape[1]):
        _, covariance = compute_covariance(X, model.mean_)
        set_pca_matrices(ica, model.mixing_, covariance, model.mean_)
        errors = ica.unmixing_matrix_ @ ica.pca_components_[:rank] - model.components_
        variances = compute_output_variances(model.components_, covariance)
        if np.any(compute_output_variances(errors, covariance) > 1e-4 * variances):
            raise ValueError(
                f"MNE cannot represent this {name}, whose {rank} components do not span principal "
                "axes of the data. Leave standardize at its default, or keep every component."
            )
