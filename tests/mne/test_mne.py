"""`fit_ica` returns a fully functional `mne.preprocessing.ICA`."""

import sys

import matplotlib.pyplot as plt
import mne
import numpy as np
import pytest

from ica_engine import ICA, ComplexICA, FastICA, Infomax, OvercompleteICA
from ica_engine.mne import fit_ica

from ..support import assert_recovers, compute_correlations, get_data_file, make_mixture

NAMES = ["Fp1", "Fp2", "F3", "F4", "C3", "C4", "O1", "O2"]


@pytest.fixture(autouse=True)
def headless_quiet_mne():
    plt.switch_backend("agg")
    with mne.use_log_level("warning"):
        yield
    plt.close("all")


def make_raw(data, ch_types="eeg"):
    info = mne.create_info(NAMES[: len(data)], 100, ch_types)
    with info._unlock():
        info["highpass"] = 1.0
    return mne.io.RawArray(data, info)


def make_eeg(n_sources=8):
    X, S, _ = make_mixture(n_sources, 6000, 8)
    return make_raw(1e-5 * X.T + 3e-5), S


def assert_unchanged(ica, raw):
    """Compare per channel type, since MNE's products spread rounding error over its channels."""
    applied = ica.apply(raw.copy(), exclude=[])
    for ch_type in raw.get_channel_types(unique=True):
        before, after = raw.get_data(ch_type), applied.get_data(ch_type)
        assert abs(after - before).max() < 1e-12 * abs(before).max()


def get_sources(ica, raw):
    return ica.get_sources(raw).get_data().T


@pytest.mark.parametrize("estimator", [None, FastICA(), Infomax()], ids=repr)
def test_fit_ica_recovers_and_removes_sources(estimator):
    X, S, mixing = make_mixture(8, 6000)
    raw = make_raw(1e-5 * X.T)
    ica = fit_ica(raw, estimator)
    assert type(ica) is mne.preprocessing.ICA
    assert type(ica.estimator_) is type(estimator or ICA())
    assert not hasattr(estimator, "components_")
    np.testing.assert_array_equal(raw.get_data(), 1e-5 * X.T)
    assert_recovers(get_sources(ica, raw), S)
    assert_unchanged(ica, raw)
    index = compute_correlations(get_sources(ica, raw), S)[0].argmax()
    cleaned = 1e5 * ica.apply(raw, exclude=[index]).get_data().T
    assert np.std(cleaned - S[:, 1:] @ mixing[:, 1:].T) < 0.06 * X.std()


@pytest.mark.parametrize("n_components", [1, 3, 0.9])
def test_reduced_fit_preserves_residual_subspace(n_components, tmp_path):
    raw, _ = make_eeg()
    ica = fit_ica(raw, FastICA(n_components))
    assert_unchanged(ica, raw)
    expected = ica.estimator_.transform((raw.get_data() / ica.pre_whitener_).T)
    np.testing.assert_allclose(get_sources(ica, raw), expected, atol=1e-6)
    reference = mne.preprocessing.ICA(2, method="infomax", max_iter=1).fit(raw)
    np.testing.assert_allclose(ica.pca_explained_variance_, reference.pca_explained_variance_, 1e-3)
    ica.save(tmp_path / "a-ica.fif")
    assert mne.preprocessing.read_ica(tmp_path / "a-ica.fif").n_components_ == ica.n_components_


def test_fit_ica_handles_mixed_types_bad_channels_and_picks():
    X, S, _ = make_mixture(4, 6000, 8)
    X[:, 7] = np.nan
    units = np.array([1e-5] * 3 + [1e-13] * 2 + [1e-11] * 2 + [1e-5])
    raw = make_raw((X * units).T, ["eeg"] * 3 + ["mag"] * 2 + ["grad"] * 2 + ["eeg"])
    with pytest.raises(ValueError, match="Channel 'O2' holds NaN"):
        fit_ica(raw, FastICA())
    raw.info["bads"] = ["O2"]
    ica = fit_ica(raw, FastICA())
    assert ica.ch_names == NAMES[:7]
    assert len(np.unique(ica.pre_whitener_)) == 3
    assert_recovers(get_sources(ica, raw.drop_channels("O2")), S)
    assert_unchanged(ica, raw)
    assert fit_ica(raw, FastICA(), picks="meg").ch_names == NAMES[3:7]


def test_nearly_flat_channel_does_not_enable_standardization():
    raw, _ = make_eeg()
    raw.apply_function(lambda x: 1e-7 * x, picks=[2])
    assert_unchanged(fit_ica(raw, FastICA(4)), raw)
    with pytest.raises(ValueError, match="Leave standardize at its default"):
        fit_ica(raw, FastICA(4, standardize=True))


def test_bad_annotations_are_excluded():
    raw, S = make_eeg()
    raw[:, 1000:1500] = np.random.default_rng(1).standard_cauchy((8, 500))
    raw.set_annotations(mne.Annotations(10, 5, "BAD_movement"))
    ica = fit_ica(raw, FastICA())
    assert ica.n_samples_ == 5500
    assert_recovers(get_sources(ica, raw)[1500:], S[1500:])
    assert fit_ica(raw, FastICA(), start=20.0, decim=2).n_samples_ == 2000
    with pytest.raises(ValueError, match="No samples are left"):
        fit_ica(raw.set_annotations(mne.Annotations(0, 60, "BAD")), FastICA())


def test_only_active_projectors_reduce_rank():
    raw, _ = make_eeg()
    raw.set_eeg_reference(projection=True)
    assert fit_ica(raw, FastICA()).n_components_ == 8  # as in MNE, only active ones count
    ica = fit_ica(raw.apply_proj(), FastICA())
    assert (ica.n_components_, len(ica.info["projs"])) == (7, 1)
    assert_unchanged(ica, raw)
    raw.info["bads"] = ["C3"]
    assert_unchanged(fit_ica(raw, FastICA()), raw)
    assert len(raw.info["projs"]) == 1


def test_noise_covariance_sets_pre_whitener():
    raw, S = make_eeg()
    ica = fit_ica(raw, FastICA(), noise_cov=mne.make_ad_hoc_cov(raw.info), verbose="error")
    assert ica.pre_whitener_.shape == (8, 8)
    assert_recovers(get_sources(ica, raw), S)
    assert_unchanged(ica, raw)


def test_fit_on_epochs_round_trips_through_fif(tmp_path):
    raw, S = make_eeg()
    epochs = mne.make_fixed_length_epochs(raw, 2, preload=True)
    ica = fit_ica(epochs, FastICA(np.int64(8), fun_args={"alpha": 1.5}, select=np.max))
    assert ica.current_fit == "epochs"
    assert_recovers(np.hstack(ica.get_sources(epochs).get_data()).T, S)
    assert_unchanged(ica, epochs)
    ica.exclude = [1]
    ica.save(tmp_path / "a-ica.fif")
    loaded = mne.preprocessing.read_ica(tmp_path / "a-ica.fif")
    assert (loaded.method, loaded.exclude, loaded.fit_params) == ("fastica", [1], ica.fit_params)
    assert "fastica" in repr(loaded)
    cleaned = [model.apply(raw.copy()).get_data() for model in (ica, loaded)]
    np.testing.assert_allclose(*cleaned, atol=1e-15)


def test_invalid_arguments_and_missing_mne_raise(monkeypatch):
    raw, _ = make_eeg()
    with pytest.raises(TypeError, match="Raw or Epochs"):
        fit_ica(raw.get_data())
    with pytest.raises(TypeError, match="such as FastICA"):
        fit_ica(raw, "fastica")
    with pytest.raises(TypeError, match="ComplexICA is complex"):
        fit_ica(raw, ComplexICA(2))
    with pytest.raises(TypeError, match="OvercompleteICA has none"):
        fit_ica(raw, OvercompleteICA(9))
    monkeypatch.setitem(sys.modules, "mne", None)
    with pytest.raises(ImportError, match=r"\[mne\]"):
        fit_ica(raw)


def test_fit_ica_removes_blinks_from_recorded_eeg():
    raw = mne.io.read_raw(get_data_file("eeglab_data.set"), preload=True, verbose="error")
    raw.filter(1, None).set_channel_types({"EOG1": "eog", "EOG2": "eog"})
    ica = fit_ica(raw, ICA(15))
    assert "EOG1" not in ica.ch_names
    ica.exclude = ica.find_bads_eog(raw, ch_name="FPz")[0][:1]
    assert ica.ch_names[abs(ica.get_components()[:, ica.exclude[0]]).argmax()] == "FPz"
    assert ica.plot_components(picks=ica.exclude, show=False).axes
    assert ica.plot_properties(raw, picks=ica.exclude, show=False)[0].axes
    assert np.ptp(ica.apply(raw.copy()).get_data("FPz")) < 0.5 * np.ptp(raw.get_data("FPz"))
