"""`to_mne` gives the model's sources, scalp maps and cleaned data, also after saving."""

import mne
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from ica_engine import QSVD, SOBI, ComplexICA, FastICA, OvercompleteICA
from ica_engine.mne import to_mne

from ..support import get_data_file, make_mixture

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(autouse=True)
def silence_mne():
    with mne.use_log_level("error"):
        yield


def assert_equivalent(model, raw, names, path, tolerance=1e-7):
    to_mne(model, raw.info).save(path / "model-ica.fif")
    ica, X = mne.preprocessing.read_ica(path / "model-ica.fif"), raw.get_data(names).T
    sources = ica.get_sources(raw).get_data().T
    np.testing.assert_allclose(sources, model.transform(X), atol=10 * tolerance)
    cleaned = ica.apply(raw.copy(), exclude=[0, 2]).get_data(names).T
    assert (abs(cleaned - model.remove(X, [0, 2])) < 10 * tolerance * X.std(axis=0)).all()
    maps = ica.get_components()[[ica.ch_names.index(name) for name in names]]
    types = np.array(raw.get_channel_types(names))
    for rows in (types == channel_type for channel_type in set(types)):
        actual, expected = (x[rows] / np.linalg.norm(x[rows]) for x in (maps, model.mixing_))
        np.testing.assert_allclose(actual, expected, atol=tolerance)


@pytest.mark.parametrize(
    "model", [FastICA(), FastICA(4), FastICA(4, standardize=True), SOBI(), QSVD(3)], ids=repr
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_conversion_matches_channels_by_name(tmp_path, model, dtype):
    names = ["Fz", "C3", "O1", "Pz", "C4", "T7"]
    X = 1e-5 * (make_mixture(6, 2000).X * [1, 2, 3, 4, 5, 6] + 3)
    model.fit(X.astype(dtype), np.arange(len(X)) % 2)
    model.feature_names_in_ = np.array([f"{name.upper()}." for name in names], dtype=object)
    info = mne.create_info(["trigger", *names[::-1]], 100, ["stim"] + 6 * ["eeg"])
    raw = mne.io.RawArray(np.c_[np.zeros(len(X)), X[:, ::-1]].T, info)
    assert_equivalent(model, raw, names, tmp_path, 1e-7 if dtype == np.float64 else 1e-5)


@pytest.mark.parametrize("picks", [["meg"], ["meg", "eeg"]])
def test_reduced_model_of_several_units_applies_to_data_outside_its_span(tmp_path, picks):
    raw = mne.io.read_raw(get_data_file("meg_maxfiltered_raw_sss.fif"), preload=True)
    names = raw.copy().pick(picks, exclude="bads").ch_names
    model = FastICA(max_iter=2).fit(raw.get_data(names).T)
    model.feature_names_in_ = np.array(names, dtype=object)
    rng = np.random.default_rng(0)
    raw.apply_function(lambda x: x + 0.1 * x.std() * rng.normal(size=len(x)), picks=names)
    assert_equivalent(model, raw, names, tmp_path)


def test_unnamed_model_takes_good_data_channels_and_no_projector(tmp_path):
    X = 1e-5 * make_mixture(6, 2000).X
    raw = mne.io.RawArray(X.T, mne.create_info(6, 100, 5 * ["eeg"] + ["eog"]))
    raw.set_eeg_reference(projection=True).apply_proj().info["bads"] = ["1"]
    names = ["0", "2", "3", "4"]
    assert_equivalent(FastICA().fit(raw.get_data(names).T), raw, names, tmp_path)


def test_invalid_arguments_are_named():
    X, info = make_mixture().X, mne.create_info(5, 100, "eeg")
    with pytest.raises(NotFittedError):
        to_mne(FastICA(), info)
    with pytest.raises(TypeError, match="ComplexICA is complex"):
        to_mne(ComplexICA(2).fit(X), info)
    with pytest.raises(TypeError, match="OvercompleteICA has none"):
        to_mne(OvercompleteICA(3).fit(X[:, :2]), info)
    with pytest.raises(TypeError, match=r"raw\.info, not a dict"):
        to_mne(model := FastICA().fit(X), {})
    with pytest.raises(ValueError, match="4 unnamed channels, but info has 5"):
        to_mne(model, info)
    model.feature_names_in_ = np.array(["0", "1", "2", "Cz"], dtype=object)
    with pytest.raises(ValueError, match="info has no channel 'Cz'"):
        to_mne(model, info)
