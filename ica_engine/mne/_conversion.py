"""Conversion of a fitted linear model to an `mne.preprocessing.ICA`."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from .. import estimators
from ..backends.arrays import to_host
from ..validation.models import check_single_model, is_determined
from ..validation.parameters import is_real

_MAX_OBLIQUITY = 1e-5  # above the rounding error of a float32 model


def to_mne(model: Any, info: Any) -> Any:
    """Convert a fitted model to an `mne.preprocessing.ICA`, without refitting.

    `get_sources` of the result equals `model.transform`, and `apply` equals `model.remove`.

    Parameters
    ----------
    model : fitted estimator
        Fitted to data in MNE's SI units, as `ica-engine separate` does.
    info : mne.Info
        Of the recording. Its channels are matched to `model.feature_names_in_`. A model without
        names takes all of them, or else the data channels that are not marked bad.

    Returns
    -------
    mne.preprocessing.ICA
        Its `estimator_` is `model`, and its `exclude` is empty.

    Examples
    --------
    >>> import mne, numpy as np
    >>> from ica_engine import FastICA
    >>> from ica_engine.mne import to_mne
    >>> rng = np.random.default_rng(0)
    >>> volts = 1e-5 * rng.laplace(size=(5000, 4)) @ rng.normal(size=(4, 4))
    >>> raw = mne.io.RawArray(volts.T, mne.create_info(4, 250, "eeg"), verbose=False)
    >>> model = FastICA().fit(volts)
    >>> np.allclose(to_mne(model, raw.info).get_sources(raw).get_data().T, model.transform(volts))
    True
    """
    mne = import_mne("to_mne")
    if not isinstance(info, mne.Info):
        raise TypeError(f"info must be an mne.Info such as raw.info, not a {type(info).__name__}.")
    check_is_fitted(model)
    check_single_model(model)
    check_real_estimator(model)
    if not is_determined(model):
        raise TypeError(f"MNE needs an unmixing matrix, and {type(model).__name__} has none.")
    picks = _match_channels(model, info)
    order = np.argsort(picks)  # `ICA.apply` takes the channels in the order of the recording
    unmixing = to_host(model.components_).astype(float)[:, order]
    mixing = to_host(model.mixing_).astype(float)[order]
    mixing = mixing @ np.linalg.inv(unmixing @ mixing)  # rounded matrices are not exact inverses
    mean = to_host(model.mean_).astype(float)[order]

    ica = mne.preprocessing.ICA()
    ica.info = mne.pick_info(info, picks[order], verbose="error")
    with ica.info._unlock():
        ica.info.update(projs=[], comps=[], bads=[])  # MNE would apply them before the model
    ica.ch_names, ica.current_fit, ica.reject_ = ica.info.ch_names, "raw", None
    ica.n_samples_ = None  # a model does not store it
    whitener = _set_pre_whitener(ica, unmixing, mixing)
    mixing = whitener @ mixing
    set_pca_matrices(ica, mixing, mixing @ mixing.T, whitener @ mean)
    set_fit_attributes(ica, model)
    return ica


def check_real_estimator(estimator: Any) -> None:
    if isinstance(estimator, estimators.ComplexICA):
        raise TypeError("MNE needs a real unmixing matrix, and that of ComplexICA is complex.")


def import_mne(function_name: str, extra: str = "mne") -> Any:
    try:
        import mne
    except ModuleNotFoundError as error:
        raise ImportError(
            f"{function_name} needs MNE-Python. In a clone of ica-engine, run: "
            f'pip install ".[{extra}]"'
        ) from error
    return mne


def _match_channels(model: Any, info: Any) -> np.ndarray:
    """The index in `info` of each of the model's channels."""
    import mne

    from ..io._channel_names import find_channels

    if (names := getattr(model, "feature_names_in_", None)) is not None:
        return np.array(find_channels(list(names), info.ch_names, "info", by_index=False))
    if (n_channels := len(model.mean_)) == len(info.ch_names):
        return np.arange(n_channels)
    data_types = dict.fromkeys(("meg", "eeg", "csd", "seeg", "ecog", "dbs", "fnirs"), True)
    if len(picks := mne.pick_types(info, ref_meg=False, **data_types)) != n_channels:
        raise ValueError(
            f"The model has {n_channels} unnamed channels, but info has {len(info.ch_names)}, of "
            f"which {len(picks)} are good data channels. Select the model's with mne.pick_info."
        )
    return np.asarray(picks)


def _set_pre_whitener(ica: Any, unmixing: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    """Set `ica.pre_whitener_`, and return it as an (n_channels, n_channels) matrix.

    MNE projects orthogonally on the components' span, but a reduced model of standardized channels
    projects obliquely. A full pre-whitener, which MNE applies if `noise_cov` is set, expresses
    that. It is the identity on the span, so it leaves the scalp maps undistorted.
    """
    import mne

    types = np.array(ica.info.get_channel_types())
    scale = np.empty(len(types))
    for channel_type in set(types):
        rows = mixing[types == channel_type]
        scale[types == channel_type] = np.linalg.norm(rows) / np.sqrt(len(rows)) or 1.0
    basis = np.linalg.qr(mixing / scale[:, None])[0]
    obliquity = (mixing / scale[:, None]) @ (unmixing * scale) - basis @ basis.T
    if len(unmixing) == len(scale) or abs(obliquity).max() < _MAX_OBLIQUITY:
        ica.pre_whitener_ = scale[:, None]
        return np.diag(1 / scale)
    identity = np.eye(len(scale))
    ica.pre_whitener_ = (identity + obliquity) / scale
    inverse = scale[:, None] * (identity - obliquity)  # the square of `obliquity` is zero
    ica.noise_cov = mne.Covariance(inverse @ inverse.T, ica.ch_names, [], [], 0, verbose="error")
    return np.asarray(ica.pre_whitener_)


def set_pca_matrices(ica: Any, mixing: np.ndarray, covariance: Any, mean: np.ndarray) -> None:
    """Express `mixing` as a square mixing of the leading axes of a PCA. All are pre-whitened.

    `ica.apply` preserves the data along the remaining axes, so the basis must be complete.
    """
    rank = mixing.shape[1]
    spaces = np.split(np.linalg.qr(mixing, mode="complete")[0], [rank], axis=1)
    axes = np.vstack([(s @ np.linalg.eigh(s.T @ covariance @ s)[1]).T[::-1] for s in spaces])
    ica.mixing_matrix_ = axes[:rank] @ mixing
    ica.unmixing_matrix_ = np.linalg.inv(ica.mixing_matrix_)
    ica.pca_explained_variance_ = compute_output_variances(axes, covariance)
    ica.n_components_, ica.pca_components_, ica.pca_mean_ = rank, axes, mean


def compute_output_variances(filters: np.ndarray, covariance: np.ndarray) -> Any:
    return np.maximum(np.vecdot(filters @ covariance, filters), 0)


def set_fit_attributes(ica: Any, model: Any) -> None:
    ica.estimator_, ica.method = model, type(model).__name__.lower()
    ica.n_components = ica.n_components_ if ica.n_components_ > 1 else None  # MNE rejects 1
    ica.n_iter_ = int(getattr(model, "n_iter_", 0))
    ica.fit_params = {
        name: np.array(value).item()
        for name, value in model.get_params(deep=False).items()
        if isinstance(value, bool | str) or is_real(value)  # the types that MNE can save
    }
    ica.max_iter = ica.fit_params.get("max_iter", ica.max_iter)
    ica._update_ica_names()
